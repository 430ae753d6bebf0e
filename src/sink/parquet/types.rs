//! The type that each column is written in. That of a key is the input's, or else one that all keys fit.

use parquet::{
    basic::{LogicalType, Repetition, TimeUnit, Type as Physical},
    errors::ParquetError,
    schema::types::Type,
};

use crate::{
    DType, Result,
    error::invalid,
    stage::Keys,
    table::{KeyType, KeyWidth, frame::Cell},
};

/// Those of a decimal in 32, 64 and 128 bits.
const INT32_DIGITS: i32 = 9;
const INT64_DIGITS: i32 = 18;
const MOST_DIGITS: i32 = 38;
/// Each with its nanoseconds, from the coarsest on.
const TIME_UNITS: [(TimeUnit, i32); 3] =
    [(TimeUnit::MILLIS, 1_000_000), (TimeUnit::MICROS, USUAL_UNIT), (TimeUnit::NANOS, 1)];
/// Every reader takes microseconds, and Spark takes nothing finer.
const USUAL_UNIT: i32 = 1000;

pub(super) struct ColumnType {
    physical: Physical,
    logical: Option<LogicalType>,
    /// What the [`integer`] of a cell is divided by.
    pub unit: i128,
    /// The bytes of the longest text.
    pub longest: usize,
}

/// The integer that stands for a cell, if one does.
pub(super) fn integer(cell: Cell<'_>) -> Option<i128> {
    match cell {
        Cell::Boolean(truth) => Some(truth.into()),
        Cell::Integer(integer) | Cell::Decimal { units: integer, .. } => Some(integer),
        Cell::Date(days) => Some(days.into()),
        Cell::Time(nanoseconds) | Cell::Duration(nanoseconds) => Some(nanoseconds),
        Cell::Timestamp { nanoseconds, .. } => Some(nanoseconds),
        Cell::Uuid(bytes) => bytes.try_into().ok().map(i128::from_be_bytes),
        _ => None,
    }
}

/// What one field of all keys has.
#[derive(Clone, Default)]
struct Extent {
    least: i128,
    most: i128,
    /// How many of the [`TIME_UNITS`] are too coarse.
    coarse_units: usize,
    longest: usize,
    /// Whether it has an integer that no f64 is.
    has_long_integer: bool,
}

impl Extent {
    fn add(&mut self, cell: Cell<'_>) {
        if let Cell::Text(text) = cell {
            self.longest = self.longest.max(text.len());
        }
        let Some(integer) = integer(cell) else { return };
        self.least = self.least.min(integer);
        self.most = self.most.max(integer);
        self.has_long_integer |= cell.rounded_integer().is_some();
        if matches!(cell, Cell::Time(_) | Cell::Timestamp { .. }) {
            while integer % i128::from(TIME_UNITS[self.coarse_units].1) != 0 {
                self.coarse_units += 1;
            }
        }
    }

    fn fits(&self, bits: u8, is_signed: bool) -> bool {
        let least = if is_signed { -1 << (bits - 1) } else { 0 };
        least <= self.least && self.most < least + (1 << bits)
    }

    fn digits(&self) -> i32 {
        let largest = self.least.unsigned_abs().max(self.most.unsigned_abs());
        largest.checked_ilog10().unwrap_or(0) as i32 + 1
    }
}

impl ColumnType {
    fn new(physical: Physical, logical: impl Into<Option<LogicalType>>) -> Self {
        Self { physical, logical: logical.into(), unit: 1, longest: 0 }
    }

    pub fn text(longest: usize) -> Self {
        Self { longest, ..Self::new(Physical::BYTE_ARRAY, LogicalType::String) }
    }

    fn integer(bits: u8, is_signed: bool) -> Self {
        let physical = if bits > 32 { Physical::INT64 } else { Physical::INT32 };
        Self::new(physical, LogicalType::integer(bits as i8, is_signed))
    }

    pub fn of_values(dtype: DType) -> Self {
        let bits = 8 * dtype.size() as u8;
        match dtype {
            DType::F64 => Self::new(Physical::DOUBLE, None),
            // Few readers take f16, and none bf16.
            _ if dtype.is_float() => Self::new(Physical::FLOAT, None),
            DType::Bool => Self::new(Physical::BOOLEAN, None),
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => Self::integer(bits, false),
            _ => Self::integer(bits, true),
        }
    }

    fn of_integers(extent: &Extent, width: Option<KeyWidth>) -> Option<Self> {
        match width {
            Some(KeyWidth::Bits { bits, is_signed }) if extent.fits(bits, is_signed) => {
                Some(Self::integer(bits, is_signed))
            }
            _ if extent.fits(64, true) => Some(Self::integer(64, true)),
            _ if extent.fits(64, false) => Some(Self::integer(64, false)),
            _ => Self::of_decimals(0, extent, None),
        }
    }

    fn of_decimals(scale: i32, extent: &Extent, width: Option<KeyWidth>) -> Option<Self> {
        let needed = extent.digits().max(scale);
        let digits = match width {
            Some(KeyWidth::Digits(digits)) if needed <= digits => digits.min(MOST_DIGITS),
            _ if needed <= INT64_DIGITS => INT64_DIGITS,
            _ => MOST_DIGITS,
        };
        let physical = match digits {
            ..=INT32_DIGITS => Physical::INT32,
            _ if digits <= INT64_DIGITS => Physical::INT64,
            _ => Physical::FIXED_LEN_BYTE_ARRAY,
        };
        let is_possible = scale >= 0 && needed <= digits;
        is_possible.then(|| Self::new(physical, LogicalType::decimal(scale, digits)))
    }

    fn of_times(key_type: KeyType, extent: &Extent, width: Option<KeyWidth>) -> Option<Self> {
        let wanted = if let Some(KeyWidth::Unit(unit)) = width { unit } else { USUAL_UNIT };
        let fine_enough = &TIME_UNITS[extent.coarse_units..];
        let &(unit, nanoseconds) = fine_enough.iter().find(|(_, it)| *it <= wanted)?;
        let nanoseconds = i128::from(nanoseconds);
        i64::try_from(extent.least / nanoseconds).ok()?;
        i64::try_from(extent.most / nanoseconds).ok()?;
        let own = match key_type {
            KeyType::Timestamp { is_utc } => {
                Self::new(Physical::INT64, LogicalType::timestamp(is_utc, unit))
            }
            _ if unit == TimeUnit::MILLIS => {
                Self::new(Physical::INT32, LogicalType::time(false, unit))
            }
            _ => Self::new(Physical::INT64, LogicalType::time(false, unit)),
        };
        Some(Self { unit: nanoseconds, ..own })
    }

    /// Nothing, if no type of Parquet holds them all.
    fn of_field(key_type: KeyType, extent: &Extent, width: Option<KeyWidth>) -> Option<Self> {
        match key_type {
            KeyType::Text => Some(Self::text(extent.longest)),
            KeyType::Boolean => Some(Self::new(Physical::BOOLEAN, None)),
            KeyType::Integer | KeyType::Duration => Self::of_integers(extent, width),
            KeyType::Single => Some(Self::new(Physical::FLOAT, None)),
            KeyType::Float if !extent.has_long_integer => Some(Self::new(Physical::DOUBLE, None)),
            // They are integers in one file and floats in another, and two of them could become one.
            KeyType::Float => Some(Self::text(extent.longest)),
            KeyType::Decimal { scale } => Self::of_decimals(scale, extent, width),
            KeyType::Uuid => Some(Self::new(Physical::FIXED_LEN_BYTE_ARRAY, LogicalType::Uuid)),
            KeyType::Date => {
                extent.fits(32, true).then(|| Self::new(Physical::INT32, LogicalType::Date))
            }
            KeyType::Time | KeyType::Timestamp { .. } => Self::of_times(key_type, extent, width),
        }
    }

    /// One for each field. `widths` is empty unless the keys are columns of a table.
    pub fn of_keys(keys: &Keys, widths: &[Option<KeyWidth>]) -> Result<Vec<Self>> {
        let mut extents = vec![Extent::default(); keys.types.len()];
        let mut reader = keys.in_order();
        for _ in 0..keys.count {
            reader.next_cells(|field, cell| extents[field].add(cell))?;
        }
        let of_field = |(field, extent)| {
            let name: &String = &keys.names[field];
            let width = widths.get(field).copied().flatten();
            Self::of_field(keys.types[field], extent, width).ok_or_else(|| {
                invalid!("no type of Parquet holds all keys of {name:?}; write a .csv file")
                    .with_column(name)
            })
        };
        extents.iter().enumerate().map(of_field).collect()
    }

    pub fn field(&self, name: &str) -> Result<Type, ParquetError> {
        let mut field = Type::primitive_type_builder(name, self.physical)
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(self.logical.clone());
        if self.physical == Physical::FIXED_LEN_BYTE_ARRAY {
            field = field.with_length(size_of::<i128>() as i32);
        }
        if let Some(LogicalType::Decimal(decimal)) = &self.logical {
            field = field.with_precision(decimal.precision).with_scale(decimal.scale);
        }
        field.build()
    }
}
