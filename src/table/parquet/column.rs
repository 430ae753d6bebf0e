//! One column of a Parquet file, as numbers or as the text of keys.

use aggplan_aggregators::MISSING;
use parquet::{
    basic::{ConvertedType, LogicalType, Type},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::DataType,
    errors::{ParquetError, Result},
    schema::types::ColumnDescriptor,
};

use crate::{f16, table::Strings};

/// Those of a decimal of 256 bits.
const MOST_DIGITS: i32 = 76;
/// The days from the year 0 to the year 9999.
const DATES: std::ops::Range<i128> = -719_528..2_932_897;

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
    /// Lists, times and the like.
    Other,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType as C;
        let is_plain = matches!(column.logical_type_ref(), None | Some(LogicalType::Integer(_)));
        match (column.physical_type(), column.converted_type()) {
            _ if column.max_rep_level() > 0 => Self::Other,
            _ if column.logical_type_ref() == Some(&LogicalType::Float16) => Self::Half,
            _ if column.logical_type_ref() == Some(&LogicalType::Uuid) => Self::Uuid,
            _ if column.logical_type_ref() == Some(&LogicalType::Unknown) => Self::Nothing,
            (_, C::DECIMAL) if !(0..=MOST_DIGITS).contains(&column.type_scale()) => Self::Other,
            (_, C::DECIMAL) => Self::Decimal(column.type_scale()),
            (Type::BOOLEAN, _) => Self::Boolean,
            (Type::BYTE_ARRAY, _) => Self::Text,
            (Type::INT32, C::DATE) => Self::Date,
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

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Number | Self::Unsigned | Self::Decimal(_) | Self::Half)
    }
}

/// One stored value.
enum Value<'v> {
    Null,
    Integer(i128),
    Float(f64),
    /// An f32, which as a key is written with the digits that tell it from any other.
    Single(f32),
    Bytes(&'v [u8]),
}

pub(super) struct Column {
    pub reader: ColumnReader,
    pub meaning: Meaning,
    /// The definition level of a value that is not null.
    pub defined: i16,
}

/// The definition levels of the next `rows` values, and those that are not null.
fn read<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    rows: usize,
) -> Result<(Vec<i16>, Vec<T::T>)> {
    let (mut levels, mut values) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
    if reader.read_records(rows, Some(&mut levels), None, &mut values)?.0 < rows {
        return Err(ParquetError::General("it has fewer rows than its footer claims".into()));
    }
    Ok((levels, values))
}

fn visit<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    (rows, defined): (usize, i16),
    mut visit: impl FnMut(Option<&T::T>),
) -> Result<()> {
    let (levels, values) = read(reader, rows)?;
    let mut values = values.iter();
    match values.len() == rows {
        true => values.for_each(|value| visit(Some(value))),
        false => levels
            .iter()
            .for_each(|&level| visit(if level == defined { values.next() } else { None })),
    }
    Ok(())
}

fn of_bytes(meaning: Meaning, mut bytes: &[u8]) -> Value<'_> {
    match (meaning, bytes) {
        (Meaning::Half, &[low, high]) => Value::Float(f16::from_le_bytes([low, high]).into()),
        (Meaning::Decimal(_), [_, ..]) => {
            // A byte that only repeats the sign adds nothing.
            while let [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..] = bytes {
                bytes = &bytes[1..];
            }
            let (first, rest) = (bytes[0] as i8, bytes[1..].iter().copied());
            match rest.len() {
                ..16 => {
                    Value::Integer(rest.fold(first.into(), |high, low| high << 8 | i128::from(low)))
                }
                _ => {
                    Value::Float(rest.fold(first.into(), |high, low| high * 256.0 + f64::from(low)))
                }
            }
        }
        _ => Value::Bytes(bytes),
    }
}

/// The f64 that is nearest to a decimal. One division gives it only if both its operands are exact.
fn of_decimal(units: i128, scale: i32) -> f64 {
    match i64::try_from(units) {
        Ok(units) if units.unsigned_abs() <= 1 << 53 && scale <= 15 => {
            units as f64 / 10i64.pow(scale as u32) as f64
        }
        _ => format!("{units}e-{scale}").parse().expect("it is a number"),
    }
}

fn decimal_text(units: i128, scale: usize) -> String {
    let digits = format!("{:01$}", units.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}.{fraction}", if units < 0 { "-" } else { "" })
}

impl Column {
    #[inline(always)]
    fn each(&mut self, rows: usize, mut take: impl FnMut(Value<'_>)) -> Result<()> {
        let (how, is_unsigned, meaning) =
            ((rows, self.defined), self.meaning == Meaning::Unsigned, self.meaning);
        macro_rules! each {
            ($reader:ident, $it:ident => $value:expr) => {
                visit($reader, how, |value| take(value.map_or(Value::Null, |$it| $value)))
            };
        }
        match &mut self.reader {
            ColumnReader::BoolColumnReader(reader) => {
                each!(reader, it => Value::Integer((*it).into()))
            }
            ColumnReader::Int32ColumnReader(reader) => {
                each!(reader, it => Value::Integer(if is_unsigned { (*it as u32).into() } else { (*it).into() }))
            }
            ColumnReader::Int64ColumnReader(reader) => {
                each!(reader, it => Value::Integer(if is_unsigned { (*it as u64).into() } else { (*it).into() }))
            }
            ColumnReader::FloatColumnReader(reader) => {
                each!(reader, it => Value::Single(*it))
            }
            ColumnReader::DoubleColumnReader(reader) => each!(reader, it => Value::Float(*it)),
            ColumnReader::ByteArrayColumnReader(reader) => {
                each!(reader, it => of_bytes(meaning, it.data()))
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                each!(reader, it => of_bytes(meaning, it.data()))
            }
            ColumnReader::Int96ColumnReader(reader) => each!(reader, _it => Value::Null),
        }
    }

    pub fn numbers(&mut self, rows: usize) -> Result<Vec<f64>> {
        if let ColumnReader::DoubleColumnReader(reader) = &mut self.reader {
            let (levels, values) = read(reader, rows)?;
            if values.len() == rows {
                return Ok(values);
            }
            let mut values = values.into_iter();
            return Ok(levels
                .into_iter()
                .map(|level| {
                    (level == self.defined).then(|| values.next()).flatten().unwrap_or(MISSING)
                })
                .collect());
        }
        let (mut numbers, meaning) = (Vec::with_capacity(rows), self.meaning);
        self.each(rows, |value| {
            numbers.push(match (value, meaning) {
                (Value::Integer(units), Meaning::Decimal(scale)) => of_decimal(units, scale),
                (Value::Float(units), Meaning::Decimal(scale)) => units / 10f64.powi(scale),
                (Value::Float(float), _) => float,
                (Value::Single(float), _) => float.into(),
                (Value::Integer(integer), _) => {
                    i64::try_from(integer).map_or_else(|_| integer as f64, |it| it as f64)
                }
                (Value::Null | Value::Bytes(_), _) => MISSING,
            })
        })?;
        Ok(numbers)
    }

    /// Its values as integers, if that is allowed and all are, and else as text.
    pub fn keys(&mut self, rows: usize, may_be_integers: bool) -> Result<(Vec<i64>, Strings)> {
        let (mut texts, meaning, mut problem) = (Strings::default(), self.meaning, None);
        let mut integers =
            (may_be_integers && meaning == Meaning::Number).then(|| Vec::with_capacity(rows));
        self.each(rows, |value| {
            if let (Some(integers), &Value::Integer(integer)) = (&mut integers, &value) {
                return integers.push(integer as i64);
            }
            for integer in integers.take().into_iter().flatten() {
                texts.write_integer(integer);
                texts.close();
            }
            match (value, meaning) {
                (Value::Null, _) => {}
                (Value::Bytes(bytes), Meaning::Uuid) => {
                    for (at, byte) in bytes.iter().enumerate() {
                        let dash = if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" };
                        texts.bytes.extend(format!("{dash}{byte:02x}").bytes());
                    }
                }
                (Value::Bytes(bytes), _) => {
                    problem =
                        problem.or(std::str::from_utf8(bytes).err().and(Some("is not UTF-8")));
                    texts.bytes.extend_from_slice(bytes);
                }
                (Value::Float(_), Meaning::Decimal(_)) => problem = Some("has over 38 digits"),
                (Value::Single(float), _) if float.fract() != 0.0 => {
                    texts.bytes.extend(float.to_string().bytes())
                }
                (Value::Single(float), _) => texts.write_number(float.into()),
                (Value::Float(float), _) => texts.write_number(float),
                (Value::Integer(truth), Meaning::Boolean) => {
                    texts.bytes.extend((truth != 0).to_string().bytes())
                }
                (Value::Integer(days), Meaning::Date) if DATES.contains(&days) => texts
                    .bytes
                    .extend(parquet::record::Field::Date(days as i32).to_string().bytes()),
                (Value::Integer(units), Meaning::Decimal(scale @ 1..)) => {
                    texts.bytes.extend(decimal_text(units, scale as usize).bytes())
                }
                (Value::Integer(integer), _) => texts.write_integer(integer),
            }
            texts.close();
        })?;
        match problem {
            None => Ok((integers.unwrap_or_default(), texts)),
            Some(problem) => Err(ParquetError::General(format!("a key {problem}"))),
        }
    }
}
