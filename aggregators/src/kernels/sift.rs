//! Counts the values around a bracket, and keeps those inside it.

use alloc::vec::Vec;

use fearless_simd::prelude::*;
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

impl Counts {
    #[inline(always)]
    fn add_below(&mut self, count: u32) {
        self.below += u64::from(count);
        self.up_to_low += u64::from(count);
        self.up_to_high += u64::from(count);
    }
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
    let taken = dispatch!(level, simd => sift_words(simd, values, bracket, counts, kept, room));
    &values[taken..]
}

/// Past so many values of a word in the closed bracket, those at its ends are counted as vectors.
const MOST_VISITED: u32 = 12;

/// Few values are in the bracket, and which ones cannot be predicted. So they are found a word at a time.
/// Returns how many values it has looked at.
#[simd]
fn sift_words<S: Simd>(
    simd: S,
    values: &[f64],
    bracket: Bracket,
    counts: &mut Counts,
    kept: &mut Vec<f64>,
    room: usize,
) -> usize {
    let Bracket { low, high } = bracket;
    let (words, rest) = values.as_chunks::<SIFTED_AT_ONCE>();
    let mut own = *counts;
    for (index, word) in words.iter().enumerate() {
        let below = places(
            simd,
            word,
            #[inline(always)]
            |it| it.simd_lt(low).to_bitmask(),
        );
        let above = places(
            simd,
            word,
            #[inline(always)]
            |it| it.simd_gt(high).to_bitmask(),
        );
        own.add_below(below.count_ones());
        let mut open = !(below | above);
        if open.count_ones() > MOST_VISITED {
            let at_low = places(
                simd,
                word,
                #[inline(always)]
                |it| it.simd_eq(low).to_bitmask(),
            );
            let at_high = places(
                simd,
                word,
                #[inline(always)]
                |it| it.simd_eq(high).to_bitmask(),
            );
            own.up_to_low += u64::from(at_low.count_ones());
            own.up_to_high += u64::from((at_low | at_high).count_ones());
            open &= !(at_low | at_high);
        }
        while open != 0 {
            visit(word[open.trailing_zeros() as usize % SIFTED_AT_ONCE], bracket, &mut own, kept);
            open &= open - 1;
        }
        if kept.len() > room {
            *counts = own;
            return (index + 1) * SIFTED_AT_ONCE;
        }
    }
    for &value in rest {
        visit(value, bracket, &mut own, kept);
    }
    *counts = own;
    values.len()
}

/// A bit for each value of a word.
#[inline(always)]
fn places<S: Simd>(simd: S, word: &[f64; SIFTED_AT_ONCE], test: impl Fn(S::f64s) -> u64) -> u64 {
    let mut bits = 0;
    let lanes = size_of::<S::f64s>() / size_of::<f64>();
    for (index, values) in word.chunks_exact(lanes).enumerate() {
        bits |= test(S::f64s::from_slice(simd, values)) << (lanes * index);
    }
    bits
}

#[inline(always)]
fn visit(value: f64, Bracket { low, high }: Bracket, counts: &mut Counts, kept: &mut Vec<f64>) {
    counts.below += u64::from(value < low);
    counts.up_to_low += u64::from(value <= low);
    counts.up_to_high += u64::from(value <= high);
    counts.has_nan |= value.is_nan();
    // A branch here would be mispredicted often, since the ends are as common as any other value.
    let len = kept.len() + usize::from((low < value) & (value < high));
    kept.push(value);
    kept.truncate(len);
}

/// How many values are above a threshold, and how many equal to it.
pub(crate) struct FromThreshold {
    pub above: u64,
    pub equal: u64,
}

pub(crate) fn count_from(level: Level, values: &[f64], threshold: f64) -> FromThreshold {
    dispatch!(level, simd => count_both(simd, values, threshold))
}

#[simd]
fn count_both<S: Simd>(_: S, values: &[f64], threshold: f64) -> FromThreshold {
    let mut counts = FromThreshold { above: 0, equal: 0 };
    for &value in values {
        counts.above += u64::from(value > threshold);
        counts.equal += u64::from(value == threshold);
    }
    counts
}
