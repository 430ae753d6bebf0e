//! How a column of a CSV spells its numbers and its missing values.

use aggplan_aggregators::MISSING;

use crate::table::numbers::parse;

const MISSING_WORDS: [&str; 5] = ["", "NA", "N/A", "#N/A", "null"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    Point,
    Comma,
    /// The sample did not tell. Only between semicolons is `1.234` as likely to be a thousand.
    Unknown {
        has_semicolons: bool,
    },
}

pub(super) fn is_missing(cell: &[u8], others: &[String]) -> bool {
    let cell = cell.trim_ascii();
    MISSING_WORDS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(cell))
        || others.iter().any(|it| it.trim().as_bytes() == cell)
}

/// The number in a cell with a decimal point, and with a decimal comma.
pub(super) fn readings(cell: &[u8]) -> [Option<f64>; 2] {
    match (fast_float2::parse(cell), std::str::from_utf8(cell)) {
        (Ok(value), _) if !cell.contains(&b'.') => [Some(value); 2],
        (Ok(value), _) if cell.len() > 8 || cell.starts_with(b"0") => [Some(value), None],
        (_, Ok(text)) if cell.iter().any(u8::is_ascii_digit) => {
            ['.', ','].map(|decimal| parse(text.trim(), decimal))
        }
        _ => [None; 2],
    }
}

impl Spelling {
    /// Whether a number as programs write it means what it does there.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Point | Self::Unknown { has_semicolons: false })
    }

    /// The value of a cell, or what is wrong with it.
    pub fn read(self, cell: &[u8], missing_words: &[String]) -> Result<f64, String> {
        if is_missing(cell, missing_words) {
            return Ok(MISSING);
        }
        let mut digits = [0; 32];
        if let (Self::Comma, Some(digits)) =
            (self, digits.get_mut(..cell.len()).filter(|_| !cell.contains(&b'.')))
        {
            digits
                .iter_mut()
                .zip(cell)
                .for_each(|(digit, &byte)| *digit = if byte == b',' { b'.' } else { byte });
            if let Ok(value) = fast_float2::parse(digits) {
                return Ok(value);
            }
        }
        match (self, readings(cell)) {
            (Self::Point, [Some(value), _]) | (Self::Comma, [_, Some(value)]) => Ok(value),
            (Self::Unknown { has_semicolons }, [Some(one), Some(other)])
                if one.total_cmp(&other).is_ne() && (has_semicolons || cell.contains(&b',')) =>
            {
                Err(format!("may be {one} or {other}; say which with --decimal . or --decimal ,"))
            }
            (Self::Unknown { .. }, [Some(value), _] | [_, Some(value)]) => Ok(value),
            (Self::Point, [_, Some(_)]) => {
                Err("has a decimal comma, but its column a decimal point".into())
            }
            (Self::Comma, [Some(_), _]) => {
                Err("has a decimal point, but its column a decimal comma".into())
            }
            _ if cell.eq_ignore_ascii_case(b"true") => Ok(1.0),
            _ if cell.eq_ignore_ascii_case(b"false") => Ok(0.0),
            _ => {
                Err("is not a number; correct it, name it with --na, or use --exclude-columns"
                    .into())
            }
        }
    }
}
