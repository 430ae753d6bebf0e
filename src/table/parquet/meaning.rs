//! What the stored values of a column stand for.

use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit, Type},
    schema::types::ColumnDescriptor,
};

use crate::{
    f16,
    table::{KeyWidth, cell::Cell},
};

/// Those of a decimal of 256 bits.
const MOST_DIGITS: i32 = 76;
const MILLISECOND: i32 = 1_000_000;
const MICROSECOND: i32 = 1000;

/// What a column's stored values stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Number,
    Unsigned,
    /// An integer that is to be divided by this power of ten.
    Decimal(i32),
    Half,
    Boolean,
    Text,
    Uuid,
    /// A column of nulls that has no type.
    Nothing,
    /// Days since 1970.
    Date,
    /// Units of so many nanoseconds since midnight.
    Time(i32),
    /// Units of so many nanoseconds since 1970.
    Timestamp {
        unit: i32,
        is_utc: bool,
    },
    /// Lists and the like.
    Other,
}

fn nanoseconds(unit: &TimeUnit) -> i32 {
    match unit {
        TimeUnit::MILLIS => MILLISECOND,
        TimeUnit::MICROS => MICROSECOND,
        TimeUnit::NANOS => 1,
    }
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        match column.logical_type_ref() {
            _ if column.max_rep_level() > 0 => Self::Other,
            Some(LogicalType::Float16) => Self::Half,
            Some(LogicalType::Uuid) => Self::Uuid,
            Some(LogicalType::Unknown) => Self::Nothing,
            Some(LogicalType::Time(time)) => Self::Time(nanoseconds(&time.unit)),
            Some(LogicalType::Timestamp(time)) => {
                Self::Timestamp { unit: nanoseconds(&time.unit), is_utc: time.is_adjusted_to_u_t_c }
            }
            _ => Self::of_converted_type(column),
        }
    }

    /// By the older annotation, which the library derives from the newer one where it can.
    fn of_converted_type(column: &ColumnDescriptor) -> Self {
        use ConvertedType as C;
        let is_plain = matches!(column.logical_type_ref(), None | Some(LogicalType::Integer(_)));
        match (column.physical_type(), column.converted_type()) {
            (_, C::DECIMAL) if !(0..=MOST_DIGITS).contains(&column.type_scale()) => Self::Other,
            (_, C::DECIMAL) => Self::Decimal(column.type_scale()),
            (Type::BOOLEAN, _) => Self::Boolean,
            (Type::BYTE_ARRAY, _) => Self::Text,
            (Type::INT32, C::DATE) => Self::Date,
            (Type::INT32, C::TIME_MILLIS) => Self::Time(MILLISECOND),
            (Type::INT64, C::TIME_MICROS) => Self::Time(MICROSECOND),
            (Type::INT64, C::TIMESTAMP_MILLIS) => {
                Self::Timestamp { unit: MILLISECOND, is_utc: true }
            }
            (Type::INT64, C::TIMESTAMP_MICROS) => {
                Self::Timestamp { unit: MICROSECOND, is_utc: true }
            }
            (Type::INT96, _) => Self::Timestamp { unit: 1, is_utc: false },
            (Type::INT32 | Type::INT64, C::UINT_8 | C::UINT_16 | C::UINT_32 | C::UINT_64) => {
                Self::Unsigned
            }
            (Type::INT32 | Type::INT64, C::NONE | C::INT_8 | C::INT_16 | C::INT_32 | C::INT_64)
                if is_plain =>
            {
                Self::Number
            }
            (Type::FLOAT | Type::DOUBLE, _) => Self::Number,
            _ => Self::Other,
        }
    }

    /// The width of the column that it is the meaning of.
    pub fn width(self, column: &ColumnDescriptor) -> Option<KeyWidth> {
        use ConvertedType as C;
        let bits = match (column.physical_type(), column.converted_type()) {
            (_, C::INT_8 | C::UINT_8) => Some(8),
            (_, C::INT_16 | C::UINT_16) => Some(16),
            (Type::INT32, _) => Some(32),
            (Type::INT64, _) => Some(64),
            _ => None,
        };
        match self {
            Self::Number => Some(KeyWidth::Bits { bits: bits?, is_signed: true }),
            Self::Unsigned => Some(KeyWidth::Bits { bits: bits?, is_signed: false }),
            Self::Decimal(_) => Some(KeyWidth::Digits(column.type_precision())),
            // Spark stores microseconds in this way, and could not read them back as nanoseconds.
            Self::Timestamp { .. } if column.physical_type() == Type::INT96 => None,
            Self::Time(unit) | Self::Timestamp { unit, .. } => Some(KeyWidth::Unit(unit)),
            _ => None,
        }
    }

    /// Whether it is data unless the job says otherwise.
    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Number | Self::Unsigned | Self::Decimal(_) | Self::Half)
    }

    /// Whether keys of both meanings have one type, as those of a column that was widened do.
    pub fn is_like(self, other: Self) -> bool {
        match (self, other) {
            (Self::Timestamp { is_utc, .. }, Self::Timestamp { is_utc: other, .. }) => {
                is_utc == other
            }
            (Self::Time(_), Self::Time(_)) => true,
            (Self::Number | Self::Unsigned, Self::Number | Self::Unsigned) => true,
            _ => self == other,
        }
    }

    pub fn has_numbers(self) -> bool {
        self.is_numeric() || self == Self::Boolean
    }

    #[inline(always)]
    pub fn of_i32(self, stored: i32) -> Cell<'static> {
        self.of_integer(stored.into(), (stored as u32).into())
    }

    #[inline(always)]
    pub fn of_i64(self, stored: i64) -> Cell<'static> {
        self.of_integer(stored, stored as u64)
    }

    /// `unsigned` has the same bits as `signed`.
    #[inline(always)]
    fn of_integer(self, signed: i64, unsigned: u64) -> Cell<'static> {
        let integer = i128::from(signed);
        match self {
            Self::Unsigned => Cell::Integer(unsigned.into()),
            Self::Decimal(scale) => Cell::Decimal { units: integer, scale },
            Self::Date => Cell::Date(signed),
            Self::Time(unit) => Cell::Time(integer * i128::from(unit)),
            Self::Timestamp { unit, is_utc } => {
                Cell::Timestamp { nanoseconds: integer * i128::from(unit), is_utc }
            }
            _ => Cell::Integer(integer),
        }
    }

    #[inline(always)]
    pub fn of_bytes(self, bytes: &[u8]) -> Cell<'_> {
        match (self, bytes) {
            (Self::Half, &[low, high]) => Cell::Float(f16::from_le_bytes([low, high]).into()),
            (Self::Decimal(scale), _) => Cell::decimal(bytes, scale),
            (Self::Uuid, _) => Cell::Uuid(bytes),
            _ => Cell::Text(bytes),
        }
    }
}

/// Spark's and Impala's timestamp: the nanoseconds of the day, and the Julian day.
pub(super) fn of_int96(words: [u32; 3]) -> Cell<'static> {
    const JULIAN_DAY_OF_1970: i128 = 2_440_588;
    let of_day = i128::from(words[1]) << 32 | i128::from(words[0]);
    let days = i128::from(words[2]) - JULIAN_DAY_OF_1970;
    Cell::Timestamp { nanoseconds: days * 86_400_000_000_000 + of_day, is_utc: false }
}
