//! How a key is stored: its fields as bytes, and the types that say what they stand for.

use serde::{Deserialize, Serialize};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::table::cell::{Cell, NULL_KEY};

/// It stands between the fields of a key, and in no UTF-8.
pub(crate) const FIELD_SEPARATOR: u8 = 0xff;
/// It starts a field that is an integer. Digits of seven bits follow, so none is a separator.
const INTEGER_MARK: u8 = 0xfd;

/// What the fields of one column of keys stand for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum KeyType {
    /// Also bytes in hexadecimal, and a column whose type differs between files.
    Text,
    Boolean,
    Integer,
    /// A whole float is stored as an integer, so that 7.0 is the key 7. Any other is its text.
    Single,
    Float,
    Decimal {
        scale: i32,
    },
    Uuid,
    Date,
    Time,
    Timestamp {
        is_utc: bool,
    },
    Duration,
}

/// The key of one row.
#[derive(Clone, Copy)]
pub(crate) enum Key<'k> {
    /// One field, which is an integer.
    Integer(i64),
    /// Any other.
    Joined(&'k [u8]),
}

#[inline]
pub(super) fn write_integer(integer: i128, bytes: &mut Vec<u8>) {
    bytes.push(INTEGER_MARK);
    // The sign goes to the lowest bit, so that small numbers of either sign are short.
    let mut digits = (integer << 1 ^ integer >> 127) as u128;
    while digits > 0 {
        bytes.push(digits as u8 & 0x7f);
        digits >>= 7;
    }
}

#[inline]
fn read_integer(field: &[u8]) -> Option<i128> {
    let [INTEGER_MARK, digits @ ..] = field else { return None };
    if !digits.is_ascii() {
        return None;
    }
    let digits = digits.iter().rfold(0, |high, &low| high << 7 | u128::from(low));
    Some((digits >> 1) as i128 ^ -((digits & 1) as i128))
}

impl<'k> Key<'k> {
    #[inline]
    pub fn of(bytes: &'k [u8]) -> Self {
        match read_integer(bytes).map(i64::try_from) {
            Some(Ok(integer)) => Self::Integer(integer),
            _ => Self::Joined(bytes),
        }
    }

    /// Appends the bytes that [`of`](Self::of) takes.
    #[inline]
    pub fn write(self, bytes: &mut Vec<u8>) {
        match self {
            Self::Integer(integer) => write_integer(integer.into(), bytes),
            Self::Joined(joined) => bytes.extend_from_slice(joined),
        }
    }

    /// Its bytes in Unicode's composed form, NFC, unless it has that form.
    #[inline]
    pub fn composed(self) -> Option<Vec<u8>> {
        let Self::Joined(key) = self else { return None };
        let is_plain = key.iter().all(|&byte| byte.is_ascii() || byte >= INTEGER_MARK);
        if is_plain || key.utf8_chunks().all(|chunk| is_nfc(chunk.valid())) {
            return None;
        }
        let mut composed = Vec::with_capacity(key.len());
        // The bytes that are no UTF-8 are separators and marks.
        for chunk in key.utf8_chunks() {
            composed.extend(chunk.valid().nfc().collect::<String>().into_bytes());
            composed.extend(chunk.invalid());
        }
        Some(composed)
    }
}

impl KeyType {
    /// The type of a cell, and the integer that stands for it in a key if one does. A null has no type.
    #[inline(always)]
    pub(super) fn of(cell: Cell<'_>) -> Option<(Self, Option<i128>)> {
        let whole = |float: f64| Some(float as i128).filter(|&it| is_exactly(it, float));
        Some(match cell {
            Cell::Null => return None,
            Cell::Text(_) | Cell::Binary(_) | Cell::WideDecimal(_) => (Self::Text, None),
            Cell::Boolean(truth) => (Self::Boolean, Some(truth.into())),
            Cell::Integer(integer) => (Self::Integer, Some(integer)),
            Cell::Single(float) => (Self::Single, whole(float.into())),
            Cell::Float(float) => (Self::Float, whole(float)),
            Cell::Decimal { units, scale } => (Self::Decimal { scale }, Some(units)),
            Cell::Uuid(bytes) => (Self::Uuid, bytes.try_into().ok().map(i128::from_be_bytes)),
            Cell::Date(days) => (Self::Date, Some(days.into())),
            Cell::Time(nanoseconds) => (Self::Time, Some(nanoseconds)),
            Cell::Timestamp { nanoseconds, is_utc } => {
                (Self::Timestamp { is_utc }, Some(nanoseconds))
            }
            Cell::Duration(nanoseconds) => (Self::Duration, Some(nanoseconds)),
        })
    }

    /// The type of a column that has keys of both types, if there is one.
    pub fn with(self, other: Self) -> Option<Self> {
        let is_number = |it| matches!(it, Self::Integer | Self::Single | Self::Float);
        if self == other {
            return Some(self);
        }
        (is_number(self) && is_number(other)).then_some(Self::Float)
    }

    /// The value of a field. A whole float is an integer, and any other is its text. A UUID is put in `uuid`.
    pub fn cell<'f>(self, field: &'f [u8], uuid: &'f mut [u8; 16]) -> Cell<'f> {
        if field == NULL_KEY {
            return Cell::Null;
        }
        let Some(integer) = read_integer(field) else { return Cell::Text(field) };
        match self {
            Self::Text | Self::Integer | Self::Single | Self::Float => Cell::Integer(integer),
            Self::Boolean => Cell::Boolean(integer != 0),
            Self::Decimal { scale } => Cell::Decimal { units: integer, scale },
            Self::Uuid => {
                *uuid = integer.to_be_bytes();
                Cell::Uuid(uuid)
            }
            Self::Date => Cell::Date(integer as i64),
            Self::Time => Cell::Time(integer),
            Self::Timestamp { is_utc } => Cell::Timestamp { nanoseconds: integer, is_utc },
            Self::Duration => Cell::Duration(integer),
        }
    }
}

/// A cast saturates, so the ends stand for larger floats too.
fn is_exactly(integer: i128, float: f64) -> bool {
    integer as f64 == float && integer != i128::MAX && integer != i128::MIN
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_integer_comes_back_and_holds_no_separator() {
        let ends = [i128::MIN, i64::MIN.into(), -129, -1, 0, 1, 127, u64::MAX.into(), i128::MAX];
        for integer in ends {
            let mut field = Vec::new();
            write_integer(integer, &mut field);
            assert!(!field.contains(&FIELD_SEPARATOR));
            assert_eq!(read_integer(&field), Some(integer));
            assert_eq!(matches!(Key::of(&field), Key::Integer(_)), i64::try_from(integer).is_ok());
        }
    }
}
