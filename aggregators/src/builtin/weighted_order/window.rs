//! Which part of the line of weights a result needs, and how it is made of the values there.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{
    keys::{float_of, integer_of},
    units::{LEAST_UNITS, TOTAL_BITS, WeightSummary, share_of},
};
use crate::{
    DType, Result, Unrounded,
    builtin::{
        double_double::DoubleDouble,
        statistic::{interpolate, push_between_integers},
        weights::no_weight,
    },
};

/// Positions that are at most 2^-51 of the total apart, or 2 to 4 of its ulps, count as the same. Rounding each weight
/// once moves the middle by an eighth of that. Whole weights need a total of 2^50 to come so near without meeting.
const TOLERANCE_BITS: u32 = 51;
/// Up to so many repeated rows, an f64 holds each rank.
const MOST_REPETITIONS: u128 = 1 << 53;
/// The bits of the greatest magnitude in a [`Mean`].
const MEAN_BITS: i32 = 125;

/// The results that each column has.
#[derive(Clone)]
pub(super) enum Goal {
    Median,
    Quantiles(Box<[f64]>),
}

impl Goal {
    pub fn count(&self) -> usize {
        match self {
            Self::Median => 1,
            Self::Quantiles(list) => list.len(),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.count() * size_of::<f64>()
    }

    /// The bytes of its windows, or of the lists that it is made from.
    pub fn scratch_bytes(&self) -> usize {
        (self.count() + 4) * size_of::<Window>()
    }

    /// One window for each result, for weights of so many units in all.
    pub fn windows(&self, weights: &WeightSummary, total: u128) -> Result<Vec<Window>> {
        if weights.rows == 0 {
            return Err(no_weight());
        }
        // Only rows that changed between rounds can be outside of these limits.
        let total = total.clamp(LEAST_UNITS, 1 << TOTAL_BITS);
        let scale = weights.scale();
        // It is less than any weight, so it never passes over a whole row.
        let tolerance = (total >> TOLERANCE_BITS).min(scale.units(weights.least) / 4);
        let Self::Quantiles(list) = self else {
            return Ok(vec![Window::of_median(total, tolerance)]);
        };
        // Shares, such as weights that add up to 1, would otherwise be one row in all, and give the mean.
        let one = scale.units(weights.least.min(1.0)).min(total);
        let are_repetitions = weights.are_whole && total / one <= MOST_REPETITIONS;
        let window = |&q: &f64| {
            if are_repetitions {
                Window::of_repetitions(q, total / one, one)
            } else {
                Window::of_mean(share_of(total - one, q), one, tolerance)
            }
        };
        Ok(list.iter().map(window).collect())
    }
}

/// What one result is made of. Positions on the line are in units.
#[derive(Clone, Copy)]
pub(super) struct Window {
    /// The position of the least value that it needs.
    pub first: u128,
    /// The position of the greatest.
    pub last: u128,
    pub blend: Blend,
}

#[derive(Clone, Copy)]
pub(super) enum Blend {
    /// So far from the first value to the last, with the arithmetic of rows that have no weights.
    Pair { fraction: f64 },
    /// The mean over a stretch of the line.
    Mean(Stretch),
}

#[derive(Clone, Copy)]
pub(super) struct Stretch {
    start: u128,
    length: u128,
}

impl Window {
    fn of_median(total: u128, tolerance: u128) -> Self {
        let first = (total - 1) / 2 - tolerance;
        let last = total / 2 + tolerance;
        Self { first, last, blend: Blend::Pair { fraction: 0.5 } }
    }

    /// That of so many rows without weights. `one` is the length of each.
    fn of_repetitions(q: f64, rows: u128, one: u128) -> Self {
        let rank = q * (rows - 1) as f64;
        let first = rank as u128 * one;
        let last = libm::ceil(rank) as u128 * one;
        Self { first, last, blend: Blend::Pair { fraction: rank % 1.0 } }
    }

    fn of_mean(start: u128, length: u128, tolerance: u128) -> Self {
        // An outlier that only rounding brings into the window must not reach the result.
        let margin = tolerance.min(length >> 20);
        let first = start + margin;
        let last = start + length - 1 - margin;
        Self { first, last, blend: Blend::Mean(Stretch { start, length }) }
    }
}

/// Appends the value that lies this fraction of the way from one key to another.
#[inline]
pub(super) fn push_pair(dtype: DType, keys: [u64; 2], fraction: f64, result: &mut Unrounded) {
    let is_midpoint = fraction == 0.0 || fraction == 0.5;
    if dtype.is_float() {
        let [low, high] = keys.map(|key| float_of(dtype, key));
        let value =
            if is_midpoint { midpoint(low, high) } else { interpolate(low, high, fraction) };
        result.floats.push(value);
        return;
    }
    let [low, high] = keys.map(|key| integer_of(dtype, key));
    if is_midpoint {
        result.push_ratio(low + high, 2);
    } else {
        push_between_integers(low, high, fraction, result);
    }
}

fn midpoint(low: f64, high: f64) -> f64 {
    let sum = low + high;
    if sum.is_finite() { sum / 2.0 } else { low / 2.0 + high / 2.0 }
}

/// The part of the line that all the rows with one key have together.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub key: u64,
    pub start: u128,
    pub end: u128,
}

/// The mean over a stretch. It is a sum of terms in fixed point, so their order does not matter.
pub(super) struct Mean {
    dtype: DType,
    stretch: Stretch,
    first: Run,
    last: Run,
    /// Terms are multiplied by two to this power.
    exponent: i32,
}

impl Mean {
    /// `first` and `last` are at the two positions of the window.
    pub fn new(dtype: DType, stretch: Stretch, first: Run, last: Run) -> Self {
        let [low, high] = [first, last].map(|run| offset(dtype, first.key, run.key));
        let (_, bits) = libm::frexp(low.abs().max(high.abs()));
        Self { dtype, stretch, first, last, exponent: MEAN_BITS - bits }
    }

    /// Whether some rows lie between its first run and its last.
    pub fn has_inner_rows(&self) -> bool {
        self.first.end < self.last.start
    }

    #[inline(always)]
    pub fn is_inner(&self, key: u64) -> bool {
        (self.first.key < key) & (key < self.last.key)
    }

    /// What a value adds to the sum, if it has so many units of the stretch.
    #[inline]
    pub fn term(&self, key: u64, units: u128) -> i128 {
        let value = offset(self.dtype, self.first.key, key);
        let share = roughly(units) / roughly(self.stretch.length);
        (libm::scalbn(value, self.exponent) * share) as i128
    }

    /// Appends the mean, given the sum of the terms of the inner rows.
    pub fn push(&self, inner: i128, result: &mut Unrounded) {
        let Self { dtype, stretch, first, last, .. } = *self;
        if first.key == last.key {
            return push_pair(dtype, [first.key; 2], 0.0, result);
        }
        let of_first = self.term(first.key, first.end.saturating_sub(stretch.start));
        let end = stretch.start + stretch.length;
        let of_last = self.term(last.key, end.saturating_sub(last.start));
        let sum = inner.wrapping_add(of_first).wrapping_add(of_last);
        let mean = libm::scalbn(sum as f64, -self.exponent);
        if dtype.is_float() {
            let [low, high] = [first, last].map(|run| float_of(dtype, run.key));
            let are_finite = low.is_finite() && high.is_finite();
            result.floats.push(if are_finite { mean.max(low).min(high) } else { low + high });
            return;
        }
        let [low, high] = [first, last].map(|run| integer_of(dtype, run.key));
        if mean >= (high - low) as f64 {
            result.push_integer(high);
        } else {
            (DoubleDouble::from_integer(low) + mean.into()).push_quotient(1.0.into(), result);
        }
    }
}

/// A float itself, or how far an integer is above that of the key `first`, so that large ones keep their digits.
#[inline]
fn offset(dtype: DType, first: u64, key: u64) -> f64 {
    if dtype.is_float() { float_of(dtype, key) } else { key.saturating_sub(first) as f64 }
}

/// A number of units to within two ulps, which is several times faster than the nearest f64.
#[inline]
fn roughly(units: u128) -> f64 {
    const HALF_BITS: u32 = TOTAL_BITS / 2;
    const HALF: u64 = 1 << HALF_BITS;
    (units >> HALF_BITS) as u64 as f64 * HALF as f64 + (units as u64 % HALF) as f64
}
