//! One value of a table that has types, as Parquet and data frames do: its number, and its text as a key.

use std::io::Write;

use aggplan_aggregators::MISSING;
use chrono::{DateTime, NaiveDate, NaiveTime};

/// The field of a key that is null, which is a group apart from the empty text. It is no UTF-8.
pub(crate) const NULL_KEY: &[u8] = &[0xfe];
const NANOSECONDS: i128 = 1_000_000_000;
/// The days from the year 0 to the year 9999, counted from 1970.
const DATES: std::ops::Range<i64> = -719_528..2_932_897;
/// Every integer below this is an f64.
pub(super) const EXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// An integer that an f64 cannot hold, for a message.
#[derive(Clone, Copy)]
pub(crate) enum LongInteger {
    Exactly(i128),
    About(f64),
}

impl std::fmt::Display for LongInteger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exactly(integer) => write!(f, "{integer}"),
            Self::About(near) => write!(f, "all digits of about {near:e}"),
        }
    }
}

/// A value, with what its type says of it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Cell<'v> {
    /// A missing value.
    Null,
    /// As a number it is 0 or 1.
    Boolean(bool),
    /// An integer of any width.
    Integer(i128),
    /// A NaN is a value, and not a missing one.
    Float(f64),
    /// As a key it has just the digits that tell it from any other f32.
    Single(f32),
    /// An exact decimal number.
    Decimal {
        /// Its digits.
        units: i128,
        /// How many of them follow the point.
        scale: i32,
    },
    /// The f64 near a decimal whose digits overflow an i128. It cannot be a key.
    WideDecimal(f64),
    /// Bytes that must be UTF-8 to be a key.
    Text(&'v [u8]),
    /// Bytes that are no text. As a key they are written in hexadecimal.
    Binary(&'v [u8]),
    /// The 16 bytes of a UUID.
    Uuid(&'v [u8]),
    /// Days since 1970.
    Date(i64),
    /// Nanoseconds since midnight.
    Time(i128),
    /// A date with a time.
    Timestamp {
        /// Since 1970.
        nanoseconds: i128,
        /// Whether it is an instant, and not the reading of some clock.
        is_utc: bool,
    },
    /// Nanoseconds.
    Duration(i128),
}

impl Cell<'_> {
    /// The decimal whose digits are this integer in two's complement, from its highest byte down.
    pub fn decimal(mut bytes: &[u8], scale: i32) -> Self {
        // A byte that only repeats the sign adds nothing.
        while let [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..] = bytes {
            bytes = &bytes[1..];
        }
        let Some((&first, rest)) = bytes.split_first() else { return Self::Null };
        let first = first as i8;
        if rest.len() < 16 {
            let units = rest.iter().fold(first.into(), |high, &low| high << 8 | i128::from(low));
            return Self::Decimal { units, scale };
        }
        let units = rest.iter().fold(f64::from(first), |high, &low| high * 256.0 + f64::from(low));
        Self::WideDecimal(units / 10f64.powi(scale))
    }

    /// The nearest f64. What is no number is missing.
    #[inline(always)]
    pub fn number(self) -> f64 {
        match self {
            Self::Boolean(truth) => truth.into(),
            // The processor converts an i64, and an i128 takes a call.
            Self::Integer(integer) => match i64::try_from(integer) {
                Ok(short) => short as f64,
                Err(_) => integer as f64,
            },
            Self::Float(float) | Self::WideDecimal(float) => float,
            Self::Single(float) => float.into(),
            Self::Decimal { units, scale } => of_decimal(units, scale),
            _ => MISSING,
        }
    }

    /// Its value, if it is an integer that [`number`](Self::number) rounds.
    #[inline(always)]
    pub(crate) fn rounded_integer(self) -> Option<LongInteger> {
        let integer = match self {
            Self::WideDecimal(near) if near.abs() >= EXACT_INTEGERS => {
                return Some(LongInteger::About(near));
            }
            Self::Integer(integer) => integer,
            Self::Decimal { units, scale } if units.unsigned_abs() > 1 << 53 => {
                let one = 10i128.checked_pow(scale.try_into().ok()?)?;
                (units % one == 0).then_some(units / one)?
            }
            _ => return None,
        };
        let magnitude = integer.unsigned_abs();
        let is_exact = magnitude <= 1 << 53
            || magnitude.ilog2() - magnitude.trailing_zeros() < f64::MANTISSA_DIGITS;
        (!is_exact).then_some(LongInteger::Exactly(integer))
    }

    /// The same value, without the zeros that end a decimal's fraction.
    pub(super) fn trimmed(self) -> Self {
        let Self::Decimal { mut units, mut scale } = self else { return self };
        while scale > 0 && units % 10 == 0 {
            units /= 10;
            scale -= 1;
        }
        Self::Decimal { units, scale }
    }

    /// Appends its text as a key, which two values of one type share only if they are equal.
    /// The error ends a sentence that starts with "a key".
    #[inline(always)]
    pub fn write_key(self, text: &mut Vec<u8>) -> Result<(), &'static str> {
        match self {
            Self::Text(bytes) => {
                text.extend_from_slice(bytes);
                std::str::from_utf8(bytes).map(drop).map_err(|_| "is not UTF-8")
            }
            Self::Integer(integer) => {
                let mut buffer = itoa::Buffer::new();
                // Digits of 128 bits take several times as long.
                let digits = match i64::try_from(integer) {
                    Ok(short) => buffer.format(short),
                    Err(_) => buffer.format(integer),
                };
                text.extend_from_slice(digits.as_bytes());
                Ok(())
            }
            _ => self.write_rare_key(text),
        }
    }

    fn write_rare_key(self, text: &mut Vec<u8>) -> Result<(), &'static str> {
        let written = match self {
            Self::Text(_) | Self::Integer(_) => return self.write_key(text),
            Self::WideDecimal(_) => return Err("has over 38 digits"),
            Self::Null => text.write_all(NULL_KEY),
            Self::Boolean(truth) => write!(text, "{truth}"),
            // 7.0 is the key 7, and -0.0 the key 0.
            Self::Float(float) if float.fract() == 0.0 => write!(text, "{:.0}", float + 0.0),
            Self::Float(float) => write!(text, "{float}"),
            Self::Single(float) if float.fract() == 0.0 => write!(text, "{:.0}", float + 0.0),
            Self::Single(float) => write!(text, "{float}"),
            Self::Decimal { units, scale } => write_decimal(units, scale, text),
            Self::Binary(bytes) => write_hexadecimal(bytes, &[], text),
            Self::Uuid(bytes) => write_hexadecimal(bytes, &[4, 6, 8, 10], text),
            Self::Date(days) => match date(days) {
                Some(date) => write!(text, "{date}"),
                None => write!(text, "{days}"),
            },
            Self::Time(nanoseconds) => match time(nanoseconds) {
                Some(time) => write!(text, "{time}"),
                None => write!(text, "{nanoseconds}"),
            },
            Self::Timestamp { nanoseconds, is_utc } => write_timestamp(nanoseconds, is_utc, text),
            Self::Duration(nanoseconds) => {
                Self::Decimal { units: nanoseconds, scale: 9 }.trimmed().write_rare_key(text)?;
                write!(text, "s")
            }
        };
        written.expect("a vector takes any bytes");
        Ok(())
    }
}

/// The f64 that is nearest to a decimal. One division gives it only if both its operands are exact.
fn of_decimal(units: i128, scale: i32) -> f64 {
    match i64::try_from(units) {
        Ok(units) if units.unsigned_abs() <= 1 << 53 && (0..=15).contains(&scale) => {
            units as f64 / 10i64.pow(scale as u32) as f64
        }
        _ => format!("{units}e{}", -i64::from(scale)).parse().expect("it is a number"),
    }
}

/// A dash stands before the bytes at these places.
fn write_hexadecimal(bytes: &[u8], dashes: &[usize], text: &mut Vec<u8>) -> std::io::Result<()> {
    for (at, byte) in bytes.iter().enumerate() {
        if dashes.contains(&at) {
            text.push(b'-');
        }
        write!(text, "{byte:02x}")?;
    }
    Ok(())
}

fn write_decimal(units: i128, scale: i32, text: &mut Vec<u8>) -> std::io::Result<()> {
    if scale <= 0 {
        let zeros = if units == 0 { 0 } else { scale.unsigned_abs() as usize };
        return write!(text, "{units}{}", "0".repeat(zeros));
    }
    let places = scale as usize;
    let digits = format!("{:01$}", units.unsigned_abs(), places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    let sign = if units < 0 { "-" } else { "" };
    write!(text, "{sign}{whole}.{fraction}")
}

fn date(days: i64) -> Option<NaiveDate> {
    if !DATES.contains(&days) {
        return None;
    }
    DateTime::from_timestamp(days * 86_400, 0).map(|midnight| midnight.date_naive())
}

fn time(nanoseconds: i128) -> Option<NaiveTime> {
    let seconds = nanoseconds.div_euclid(NANOSECONDS).try_into().ok()?;
    NaiveTime::from_num_seconds_from_midnight_opt(
        seconds,
        nanoseconds.rem_euclid(NANOSECONDS) as u32,
    )
}

/// As ISO 8601, or as its count if it lies outside the calendar.
fn write_timestamp(nanoseconds: i128, is_utc: bool, text: &mut Vec<u8>) -> std::io::Result<()> {
    const DAY: i128 = 86_400 * NANOSECONDS;
    let day = i64::try_from(nanoseconds.div_euclid(DAY)).ok().and_then(date);
    let zone = if is_utc { "Z" } else { "" };
    match day.zip(time(nanoseconds.rem_euclid(DAY))) {
        Some((day, time)) => write!(text, "{day}T{time}{zone}"),
        None => write!(text, "{nanoseconds}"),
    }
}
