//! The short decimal numbers that fill most files, eight digits at a time and without a branch on the sign.

use super::numbers::is_rounded_integer;

const ONES: u64 = u64::MAX / 255;
const POWERS: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// The value of the digits that start these bytes, and how many there are.
#[inline(always)]
fn digits(bytes: &[u8], at: usize) -> Option<(u64, usize)> {
    let word = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?) ^ (ONES * u64::from(b'0'));
    // A carry spoils only the bytes after the first that is no digit.
    let count = ((word.wrapping_add(ONES * 0x76) | word) & (ONES * 0x80)).trailing_zeros() / 8;
    let word = word.unbounded_shl(64 - 8 * count);
    let pairs = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize))
}

/// A number at the start of a text.
pub(super) struct Leading {
    pub value: f64,
    pub len: usize,
    pub has_point: bool,
}

/// With up to 15 digits, both sides of the division are exact, so it rounds correctly.
#[inline(always)]
fn short(text: &[u8]) -> Option<Leading> {
    let text: &[u8; 24] = text.first_chunk()?;
    let sign = usize::from(text[0] == b'-');
    let (whole, count @ 1..8) = digits(text, sign)? else { return None };
    let has_point = text[sign + count] == b'.';
    let (fraction, places) = if has_point { digits(text, sign + count + 1)? } else { (0, 0) };
    let len = sign + count + usize::from(has_point) + places;
    let unsigned = (whole * POWERS[places] + fraction) as i64 as f64 / POWERS[places] as i64 as f64;
    let value = f64::from_bits(unsigned.to_bits() | (sign as u64) << 63);
    (!text.get(len)?.is_ascii_alphanumeric()).then_some(Leading { value, len, has_point })
}

/// The number at the start of a text, unless it is an integer that would be rounded.
#[inline(always)]
pub(super) fn leading(text: &[u8]) -> Option<Leading> {
    short(text).or_else(|| any(text))
}

#[inline(never)]
fn any(text: &[u8]) -> Option<Leading> {
    let (value, len) = fast_float2::parse_partial(text).ok()?;
    let number = &text[..len];
    let has_point =
        number.iter().find(|byte| !matches!(byte, b'0'..=b'9' | b'-' | b'+')) == Some(&b'.');
    (!is_rounded_integer(number, value)).then_some(Leading { value, len, has_point })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_short_number_is_what_any_number_is() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut short = 0;
        for _ in 0..200_000 {
            let text: Vec<u8> = (0..30)
                .map(|_| random.choice(*b"0123456789012345..--,e/:\xba\xff").unwrap())
                .collect();
            let bits = |it: super::Leading| (it.value.to_bits(), it.len, it.has_point);
            assert_eq!(
                super::leading(&text).map(bits),
                super::any(&text).map(bits),
                "{}",
                text.escape_ascii()
            );
            short += usize::from(super::short(&text).is_some());
        }
        assert!(short > 50_000);
    }
}
