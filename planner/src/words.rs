//! Numbers and names as people read them.

use std::fmt;

use itertools::Itertools;

/// Shows a number of bytes in binary units, to three digits.
#[derive(Debug, Clone, Copy)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog2() / 10;
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        write!(f, "{} {unit}", significant(self.0 as f64 / 1024f64.powi(power as i32)))
    }
}

/// Shows a count with its thousands apart.
#[derive(Debug, Clone, Copy)]
pub struct Count(pub u64);

impl Count {
    /// The count and a noun that agrees with it.
    pub fn of(self, noun: &str) -> String {
        match self.0 {
            1 => format!("1 {noun}"),
            _ if noun.ends_with('s') => format!("{self} {noun}es"),
            _ => format!("{self} {noun}s"),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.0.to_string();
        let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
        write!(f, "{}", groups.format(","))
    }
}

/// Shows a time in the units that suit it.
#[derive(Debug, Clone, Copy)]
pub struct Seconds(pub f64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.round() as u64;
        let minutes = (self.0 / 60.0).round() as u64;
        match self.0 {
            ..1e-3 => write!(f, "{} us", significant(self.0 * 1e6)),
            ..1.0 => write!(f, "{} ms", significant(self.0 * 1e3)),
            _ if seconds < 60 => write!(f, "{} s", significant(self.0)),
            _ if seconds < 3600 => write!(f, "{} min {} s", seconds / 60, seconds % 60),
            _ => write!(f, "{} h {} min", Count(minutes / 60), minutes % 60),
        }
    }
}

pub(crate) fn significant(value: f64) -> f64 {
    let scale = match value {
        ..10.0 => 100.0,
        ..100.0 => 10.0,
        _ => 1.0,
    };
    (value * scale).round() / scale
}

/// The candidate that `typed` is most likely a slip for, if any is close.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.chars().take(64).collect::<String>().to_lowercase();
    let distance = |name: &str| strsim::osa_distance(&typed, &name.to_lowercase());
    let near = known.into_iter().filter(|name| name.len() <= 64);
    let (distance, name) = near.map(|name| (distance(name), name)).min()?;
    (distance <= typed.len().div_ceil(3) && distance < typed.len().max(name.len())).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::Seconds;

    #[test]
    fn long_times_read_as_minutes_and_hours() {
        let shown = [0.25, 59.4, 59.6, 754.0, 3599.7, 45_296.0].map(|it| Seconds(it).to_string());
        let expected = ["250 ms", "59.4 s", "1 min 0 s", "12 min 34 s", "1 h 0 min", "12 h 35 min"];
        assert_eq!(shown, expected);
    }
}
