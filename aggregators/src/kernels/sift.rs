//! Counts the values around a bracket, and keeps those inside it.

use alloc::vec::Vec;

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::{Level, dispatch};

/// The values whose places inside a bracket make one word.
pub(crate) const SIFTED_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Bracket {
    pub low: f64,
    pub high: f64,
}

impl Bracket {
    pub const ALL: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub below: u64,
    pub up_to_low: u64,
    pub up_to_high: u64,
    pub has_nan: bool,
}

/// Counts values, and appends those strictly inside a bracket to `kept`. It stops once that has more than
/// `room`, and returns the values that are left.
pub(crate) fn sift<'v>(
    level: Level,
    values: &'v [f64],
    bracket: Bracket,
    counts: &mut Counts,
    kept: &mut Vec<f64>,
    room: usize,
) -> &'v [f64] {
    let taken = dispatch!(level, simd => keep(simd, values, bracket, kept, room));
    let (taken, rest) = values.split_at(taken);
    dispatch!(level, simd => count(simd, taken, bracket, counts));
    rest
}

#[simd]
fn count<S: Simd>(_: S, values: &[f64], Bracket { low, high }: Bracket, counts: &mut Counts) {
    let mut below = 0;
    let mut up_to_low = 0;
    let mut up_to_high = 0;
    let mut nans = 0;
    for &value in values {
        below += u64::from(value < low);
        up_to_low += u64::from(value <= low);
        up_to_high += u64::from(value <= high);
        nans += u64::from(value.is_nan());
    }
    counts.below += below;
    counts.up_to_low += up_to_low;
    counts.up_to_high += up_to_high;
    counts.has_nan |= nans > 0;
}

/// Few values are inside, and which ones cannot be predicted. So they are found a word at a time.
/// Returns how many values it has looked at.
#[simd]
fn keep<S: Simd>(
    _: S,
    values: &[f64],
    Bracket { low, high }: Bracket,
    kept: &mut Vec<f64>,
    room: usize,
) -> usize {
    let is_inside = |value: f64| (low < value) & (value < high);
    let (whole, rest) = values.as_chunks::<SIFTED_AT_ONCE>();
    for (index, values) in whole.iter().enumerate() {
        let mut inside = 0u64;
        for (at, &value) in values.iter().enumerate() {
            inside |= u64::from(is_inside(value)) << at;
        }
        while inside != 0 {
            kept.push(values[inside.trailing_zeros() as usize % SIFTED_AT_ONCE]);
            inside &= inside - 1;
        }
        if kept.len() > room {
            return (index + 1) * SIFTED_AT_ONCE;
        }
    }
    kept.extend(rest.iter().filter(|&&value| is_inside(value)));
    values.len()
}
