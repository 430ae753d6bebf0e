//! One column of a row group, as numbers or as keys.

use aggplan_aggregators::MISSING;
use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit, Type},
    column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    data_type::{DataType, Int96},
    errors::{ParquetError, Result},
    file::metadata::ColumnChunkMetaData,
    schema::types::ColumnDescriptor,
};

use super::{guard, pandas::RangeIndex};
use crate::{
    f16,
    storage::FileStream,
    table::{
        KeyColumn,
        cell::{Cell, LongInteger},
    },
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
    fn of_bytes(self, bytes: &[u8]) -> Cell<'_> {
        match (self, bytes) {
            (Self::Half, &[low, high]) => Cell::Float(f16::from_le_bytes([low, high]).into()),
            (Self::Decimal(scale), _) => Cell::decimal(bytes, scale),
            (Self::Uuid, _) => Cell::Uuid(bytes),
            _ => Cell::Text(bytes),
        }
    }
}

/// Spark's and Impala's timestamp: the nanoseconds of the day, and the Julian day.
fn of_int96(value: &Int96) -> Cell<'_> {
    const JULIAN_DAY_OF_1970: i128 = 2_440_588;
    let words = value.data();
    let of_day = i128::from(words[1]) << 32 | i128::from(words[0]);
    let days = i128::from(words[2]) - JULIAN_DAY_OF_1970;
    Cell::Timestamp { nanoseconds: days * 86_400_000_000_000 + of_day, is_utc: false }
}

pub(super) struct Numbers {
    pub values: Vec<f64>,
    /// The first integer that was rounded, and its place among the values.
    pub rounded: Option<(usize, LongInteger)>,
}

#[expect(clippy::large_enum_variant, reason = "nearly all are stored")]
pub(super) enum Column {
    Stored(Stored),
    Range { next: i128, step: i128 },
}

pub(super) struct Stored {
    file: FileStream,
    chunk: ColumnChunkMetaData,
    meaning: Meaning,
    rows_left: u64,
    /// It exists only from the first row to the last, since several small row groups are under way at once.
    reader: Option<ColumnReader>,
}

/// The definition levels of the next `rows` values, and those that are not null.
fn read<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    rows: usize,
) -> Result<(Vec<i16>, Vec<T::T>)> {
    let mut levels = Vec::with_capacity(rows);
    let mut values = Vec::with_capacity(rows);
    let (records, ..) = reader.read_records(rows, Some(&mut levels), None, &mut values)?;
    if records < rows {
        return Err(ParquetError::General("it has fewer rows than its footer claims".into()));
    }
    Ok((levels, values))
}

/// `defined` is the definition level of a value that is not null.
#[inline(always)]
fn visit<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    rows: usize,
    defined: i16,
    cell: impl Fn(&T::T) -> Cell<'_>,
    mut take: impl FnMut(Cell<'_>),
) -> Result<()> {
    let (levels, values) = read(reader, rows)?;
    let mut values = values.iter();
    if values.len() == rows {
        for value in values {
            take(cell(value));
        }
        return Ok(());
    }
    for level in levels {
        let value = if level == defined { values.next() } else { None };
        take(value.map_or(Cell::Null, &cell));
    }
    Ok(())
}

impl Stored {
    /// Lends the reader to `work`, which takes so many rows from it.
    fn with_reader<R>(
        &mut self,
        rows: usize,
        work: impl FnOnce(&mut ColumnReader) -> Result<R>,
    ) -> Result<R> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => {
                let pages = guard::pages(&self.file, &self.chunk, self.rows_left as usize)?;
                none.insert(get_column_reader(self.chunk.column_descr_ptr(), pages))
            }
        };
        let result = work(reader)?;
        self.rows_left -= rows as u64;
        if self.rows_left == 0 {
            self.reader = None;
        }
        Ok(result)
    }

    #[inline(always)]
    fn each(&mut self, rows: usize, take: impl FnMut(Cell<'_>)) -> Result<()> {
        use ColumnReader as R;
        let meaning = self.meaning;
        let defined = self.chunk.column_descr().max_def_level();
        macro_rules! each {
            ($reader:ident, $cell:expr) => {
                visit($reader, rows, defined, $cell, take)
            };
        }
        self.with_reader(rows, |reader| match reader {
            R::BoolColumnReader(reader) => each!(reader, |&it| Cell::Boolean(it)),
            R::Int32ColumnReader(reader) => {
                each!(reader, |&it| meaning.of_integer(it.into(), (it as u32).into()))
            }
            R::Int64ColumnReader(reader) => each!(reader, |&it| meaning.of_integer(it, it as u64)),
            R::Int96ColumnReader(reader) => each!(reader, of_int96),
            R::FloatColumnReader(reader) => each!(reader, |&it| Cell::Single(it)),
            R::DoubleColumnReader(reader) => each!(reader, |&it| Cell::Float(it)),
            R::ByteArrayColumnReader(reader) => each!(reader, |it| meaning.of_bytes(it.data())),
            R::FixedLenByteArrayColumnReader(reader) => {
                each!(reader, |it| meaning.of_bytes(it.data()))
            }
        })
    }

    /// The values of a column of f64, without a copy if none is null.
    fn doubles(&mut self, rows: usize) -> Result<Vec<f64>> {
        let defined = self.chunk.column_descr().max_def_level();
        let (levels, values) = self.with_reader(rows, |reader| match reader {
            ColumnReader::DoubleColumnReader(reader) => read(reader, rows),
            _ => unreachable!("the column holds doubles"),
        })?;
        if values.len() == rows {
            return Ok(values);
        }
        let mut values = values.into_iter();
        let value = |level| if level == defined { values.next() } else { None };
        Ok(levels.into_iter().map(value).map(|value| value.unwrap_or(MISSING)).collect())
    }
}

impl Column {
    pub fn stored(
        file: &FileStream,
        chunk: ColumnChunkMetaData,
        meaning: Meaning,
        rows: u64,
    ) -> Self {
        let file = file.part(0..file.file.len);
        Self::Stored(Stored { file, chunk, meaning, rows_left: rows, reader: None })
    }

    /// The index from row `first` on.
    pub fn of_range(index: RangeIndex, first: u64) -> Self {
        let step = i128::from(index.step);
        Self::Range { next: i128::from(index.start) + step * i128::from(first), step }
    }

    #[inline(always)]
    fn each(&mut self, rows: usize, mut take: impl FnMut(Cell<'_>)) -> Result<()> {
        match self {
            Self::Stored(stored) => stored.each(rows, take),
            Self::Range { next, step } => {
                for _ in 0..rows {
                    take(Cell::Integer(*next));
                    *next += *step;
                }
                Ok(())
            }
        }
    }

    pub fn numbers(&mut self, rows: usize) -> Result<Numbers> {
        if let Self::Stored(stored) = self
            && stored.chunk.column_type() == Type::DOUBLE
        {
            return Ok(Numbers { values: stored.doubles(rows)?, rounded: None });
        }
        let mut values = Vec::with_capacity(rows);
        let mut rounded = None;
        self.each(
            rows,
            #[inline(always)]
            |cell| {
                if let Some(integer) = cell.rounded_integer() {
                    rounded.get_or_insert((values.len(), integer));
                }
                values.push(cell.number());
            },
        )?;
        Ok(Numbers { values, rounded })
    }

    /// One field of the keys. If its type `is_mixed` over the files, they are text, and a decimal loses
    /// its last zeros, so that 1.5 and 1.50 are one key.
    pub fn keys(&mut self, rows: usize, is_mixed: bool) -> Result<KeyColumn> {
        let mut keys = KeyColumn::with_capacity(rows);
        self.each(
            rows,
            #[inline(always)]
            |cell| if is_mixed { keys.push_as_text(cell.trimmed()) } else { keys.push(cell) },
        )?;
        match keys.problem() {
            Some(problem) => Err(ParquetError::General(problem)),
            None => Ok(keys),
        }
    }
}
