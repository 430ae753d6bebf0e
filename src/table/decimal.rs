//! The short decimal numbers that fill most files, eight digits at a time and without a branch on the sign.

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

/// With up to 15 digits, both sides of the division are exact, so it rounds correctly.
#[inline(always)]
fn short(text: &[u8]) -> Option<(f64, usize)> {
    let text: &[u8; 24] = text.first_chunk()?;
    let sign = usize::from(text[0] == b'-');
    let (whole, count @ 1..8) = digits(text, sign)? else { return None };
    let ((fraction, places), mut end) = (
        if text[sign + count] == b'.' { digits(text, sign + count + 1)? } else { (0, 0) },
        sign + count,
    );
    end += usize::from(text[end] == b'.') + places;
    let value = (whole * POWERS[places] + fraction) as i64 as f64 / POWERS[places] as i64 as f64;
    (!text.get(end)?.is_ascii_alphanumeric())
        .then_some((f64::from_bits(value.to_bits() | (sign as u64) << 63), end))
}

/// The number at the start of a text, and its length.
#[inline(always)]
pub(super) fn leading(text: &[u8]) -> Option<(f64, usize)> {
    short(text).or_else(|| any(text))
}

#[inline(never)]
fn any(text: &[u8]) -> Option<(f64, usize)> {
    fast_float2::parse_partial(text).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_short_number_is_what_any_number_is() {
        let (mut random, mut short) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let text: Vec<u8> = (0..30)
                .map(|_| random.choice(*b"0123456789012345..--,e/:\xba\xff").unwrap())
                .collect();
            let bits = |(value, len): (f64, usize)| (value.to_bits(), len);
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
