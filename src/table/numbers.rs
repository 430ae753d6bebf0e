//! Numbers as spreadsheets write them, with a decimal point or comma and with thousands apart.

const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// From here on, an f64 does not hold every integer.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;

/// Reads `cell` with this decimal mark, taking the other of point and comma to set thousands apart.
pub(super) fn parse(cell: &str, decimal: char) -> Option<f64> {
    let unsigned = cell.strip_prefix(['-', '−', '+']).unwrap_or(cell);
    let starts_well = unsigned.starts_with(|it: char| it.is_ascii_digit() || it == decimal);
    // A comma at the end is punctuation.
    if !starts_well || unsigned.ends_with(',') {
        return None;
    }
    let (whole, fraction) = unsigned.split_once(decimal).unwrap_or((unsigned, ""));
    let other = if decimal == '.' { ',' } else { '.' };
    let mut plain = String::from(if cell.starts_with(['-', '−']) { "-" } else { "" });
    match whole.chars().find(|&mark| mark == other || GROUP_MARKS.contains(&mark)) {
        Some(mark) if is_grouped(whole, mark) => plain.extend(whole.split(mark)),
        Some(_) => return None,
        None => plain.push_str(whole),
    }
    if unsigned.contains(decimal) {
        plain.push('.');
        plain.push_str(fraction);
    }
    plain.replace('−', "-").parse().ok()
}

/// Whether these are digits with `mark` between their thousands.
fn is_grouped(whole: &str, mark: char) -> bool {
    let are_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let mut groups = whole.split(mark);
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len())
        && are_digits(first)
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && are_digits(group))
}

/// Whether a text that was read as `value` is an integer other than that. One with an exponent is a float.
#[inline]
pub(super) fn is_rounded_integer(text: &[u8], value: f64) -> bool {
    value.abs() >= FIRST_INEXACT && value.is_finite() && has_other_digits(text, value)
}

fn has_other_digits(text: &[u8], value: f64) -> bool {
    if text.iter().any(u8::is_ascii_alphabetic) {
        return false;
    }
    // Long ids and times in nanoseconds fill whole columns, so they are compared without a text.
    if let Some(integer) = str::from_utf8(text).ok().and_then(|it| it.parse::<i64>().ok()) {
        return i128::from(integer) != value as i128;
    }
    let held = format!("{:.0}", value.abs());
    let digits = text.iter().copied().filter(u8::is_ascii_digit);
    let digits: Vec<u8> = digits.skip_while(|&digit| digit == b'0').collect();
    let (whole, fraction) = digits.split_at(held.len().min(digits.len()));
    whole != held.as_bytes() && fraction.iter().all(|&digit| digit == b'0')
}
