//! How the cells of a CSV spell numbers and missing values.

use aggplan_aggregators::MISSING;

use crate::{
    Diagnostic, Error,
    error::{JobOption, diagnostic},
    table::{TableOptions, numbers::parse},
};

const MISSING_WORDS: [&str; 6] = ["", "NA", "N/A", "#N/A", "<NA>", "null"];

/// What one cell is, by its look alone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Missing,
    Text,
    Number(Mark),
}

/// What a number shows of its decimal mark.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    /// It is the same with both, as `12` is.
    None,
    Point,
    Comma,
    /// Such as `1.234`, which may be over a thousand.
    DoubtfulPoint,
    /// Such as `1,234`.
    DoubtfulComma,
}

/// The decimal mark of a column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    Point,
    Comma,
    /// No cell has shown it yet. Only between semicolons is `1.234` as likely to be a thousand.
    Unknown {
        has_semicolons: bool,
    },
}

fn is_missing(cell: &[u8], others: &[String]) -> bool {
    let cell = cell.trim_ascii();
    MISSING_WORDS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(cell))
        || others.iter().any(|it| it.trim().as_bytes() == cell)
}

pub(super) fn boolean(cell: &[u8]) -> Option<f64> {
    if cell.eq_ignore_ascii_case(b"true") {
        Some(1.0)
    } else {
        cell.eq_ignore_ascii_case(b"false").then_some(0.0)
    }
}

/// Such as `192.168.100.200`, which has the form of a number with points between its thousands.
fn is_ip_address(cell: &[u8]) -> bool {
    str::from_utf8(cell).is_ok_and(|text| text.parse::<std::net::Ipv4Addr>().is_ok())
}

/// The number in a cell with a decimal point, and with a decimal comma.
pub(super) fn readings(cell: &[u8]) -> [Option<f64>; 2] {
    match fast_float2::parse(cell) {
        Ok(value) if !cell.contains(&b'.') => [Some(value); 2],
        Ok(value) if cell.len() > 8 || cell.starts_with(b"0") => [Some(value), None],
        _ => match str::from_utf8(cell) {
            Ok(text) => ['.', ','].map(|decimal| parse(text.trim(), decimal)),
            Err(_) => [None; 2],
        },
    }
}

impl Kind {
    pub fn of(cell: &[u8], options: &TableOptions) -> Self {
        if is_missing(cell, &options.na) {
            return Self::Missing;
        }
        Self::Number(match readings(cell) {
            [None, None] => return Self::Text,
            [None, Some(_)] if options.decimal != Some(',') && is_ip_address(cell) => {
                return Self::Text;
            }
            [None, Some(_)] => Mark::Comma,
            [Some(_), None] => Mark::Point,
            [Some(one), Some(other)] if one.total_cmp(&other).is_eq() => Mark::None,
            _ if cell.contains(&b',') => Mark::DoubtfulComma,
            _ => Mark::DoubtfulPoint,
        })
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Number(_))
    }
}

/// What the last digit of a number is worth, such as 0.01 for `2.50`.
pub(super) fn last_digit(cell: &[u8], decimal: u8) -> f64 {
    let mut parts = cell.split(|byte| byte.eq_ignore_ascii_case(&b'e'));
    let digits = parts.next().unwrap_or_default();
    let exponent: f64 = parts.next().and_then(|it| fast_float2::parse(it).ok()).unwrap_or(0.0);
    let places = digits.iter().rev().position(|&byte| byte == decimal).unwrap_or(0);
    10f64.powf(exponent - places as f64)
}

/// The usual number with a decimal comma, without an allocation.
fn short_with_comma(cell: &[u8]) -> Option<f64> {
    let mut buffer = [0; 32];
    let digits = buffer.get_mut(..cell.len())?;
    if cell.contains(&b'.') || cell.ends_with(b",") {
        return None;
    }
    for (digit, &byte) in digits.iter_mut().zip(cell) {
        *digit = if byte == b',' { b'.' } else { byte };
    }
    fast_float2::parse(digits).ok()
}

impl Spelling {
    /// Whether a number as programs write it means what it does there.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Point | Self::Unknown { has_semicolons: false })
    }

    /// The value of a cell, or what is wrong with it.
    pub fn read(self, cell: &[u8], options: &TableOptions) -> Result<f64, Diagnostic> {
        if is_missing(cell, &options.na) {
            return Ok(MISSING);
        }
        if self == Self::Comma
            && let Some(value) = short_with_comma(cell)
        {
            return Ok(value);
        }
        match (self, readings(cell)) {
            (Self::Point, [Some(value), _]) | (Self::Comma, [_, Some(value)]) => Ok(value),
            (Self::Unknown { has_semicolons }, [Some(one), Some(other)])
                if one.total_cmp(&other).is_ne() && (has_semicolons || cell.contains(&b',')) =>
            {
                Err(diagnostic!(
                    format!("may be {one} or {other}; say which with "),
                    JobOption::Decimal.set_to("."),
                    " or ",
                    JobOption::Decimal.set_to(",")
                ))
            }
            (Self::Unknown { .. }, [Some(value), _]) => Ok(value),
            (Self::Unknown { .. }, [_, Some(value)]) if !is_ip_address(cell) => Ok(value),
            (Self::Point, [_, Some(_)]) if !is_ip_address(cell) => Err(stray_comma()),
            (Self::Comma, [Some(_), _]) => {
                Err("has a decimal point, but its column a decimal comma".into())
            }
            _ => boolean(cell).ok_or_else(|| {
                diagnostic!(
                    "is not a number; correct it, name it with ",
                    JobOption::Na,
                    ", or use ",
                    JobOption::ExcludeColumns
                )
            }),
        }
    }
}

/// What is wrong with a number that has a decimal comma among others that have a point.
pub(super) fn stray_comma() -> Diagnostic {
    diagnostic!(
        "has a decimal comma, but its column a decimal point; ",
        "if its points only set thousands apart, give ",
        JobOption::Decimal.set_to(",")
    )
}

#[cold]
pub(super) fn not_utf8(place: Diagnostic) -> Error {
    Error::invalid(diagnostic!(
        place,
        ": this is not UTF-8; name its encoding with ",
        JobOption::Encoding
    ))
}
