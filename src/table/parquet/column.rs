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
    /// Days since 1970.
    Date,
    /// Lists, times and the like.
    Other,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType as C;
        let is_plain = matches!(
            column.logical_type_ref(),
            None | Some(LogicalType::Integer(_) | LogicalType::Unknown)
        );
        match (column.physical_type(), column.converted_type()) {
            _ if column.max_rep_level() > 0 => Self::Other,
            _ if column.logical_type_ref() == Some(&LogicalType::Float16) => Self::Half,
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

fn of_bytes(meaning: Meaning, bytes: &[u8]) -> Value<'_> {
    match (meaning, bytes) {
        (Meaning::Half, &[low, high]) => Value::Float(f16::from_le_bytes([low, high]).into()),
        (Meaning::Decimal(_), [first, rest @ ..]) if rest.len() < 16 => Value::Integer(
            rest.iter().fold((*first as i8).into(), |high, &low| high << 8 | i128::from(low)),
        ),
        (Meaning::Decimal(_), [first, rest @ ..]) => Value::Float(
            rest.iter().fold((*first as i8).into(), |high, &low| high * 256.0 + f64::from(low)),
        ),
        _ => Value::Bytes(bytes),
    }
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
                each!(reader, it => Value::Float((*it).into()))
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
        let mut numbers = Vec::with_capacity(rows);
        self.each(rows, |value| {
            numbers.push(match value {
                Value::Float(float) => float,
                Value::Integer(integer) => {
                    i64::try_from(integer).map_or_else(|_| integer as f64, |it| it as f64)
                }
                Value::Null | Value::Bytes(_) => MISSING,
            })
        })?;
        if let Meaning::Decimal(scale) = self.meaning {
            numbers
                .iter_mut()
                .filter(|number| !number.is_nan())
                .for_each(|number| *number /= 10f64.powi(scale));
        }
        Ok(numbers)
    }

    /// Its values as integers, if that is allowed and all are, and else as text.
    pub fn keys(&mut self, rows: usize, may_be_integers: bool) -> Result<(Vec<i64>, Strings)> {
        let (mut texts, meaning, mut is_text) = (Strings::default(), self.meaning, true);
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
                (Value::Bytes(bytes), _) => {
                    is_text &= std::str::from_utf8(bytes).is_ok();
                    texts.bytes.extend_from_slice(bytes);
                }
                (Value::Float(float), _) => texts.write_number(float),
                (Value::Integer(truth), Meaning::Boolean) => {
                    texts.bytes.extend((truth != 0).to_string().bytes())
                }
                (Value::Integer(days), Meaning::Date) => texts
                    .bytes
                    .extend(parquet::record::Field::Date(days as i32).to_string().bytes()),
                (Value::Integer(units), Meaning::Decimal(scale @ 1..=38)) => {
                    let (sign, one, scale) = (
                        if units < 0 { "-" } else { "" },
                        10u128.pow(scale as u32),
                        scale as usize,
                    );
                    texts.bytes.extend(
                        format!(
                            "{sign}{}.{:0scale$}",
                            units.unsigned_abs() / one,
                            units.unsigned_abs() % one
                        )
                        .bytes(),
                    );
                }
                (Value::Integer(integer), _) => texts.write_integer(integer),
            }
            texts.close();
        })?;
        if is_text {
            Ok((integers.unwrap_or_default(), texts))
        } else {
            Err(ParquetError::General("a key is not UTF-8".into()))
        }
    }
}
