//! Finds the bins of values among equal bins, with the arithmetic of `numpy.histogram`.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::{Level, Result, dispatch, error::require};

/// Adding it rounds a smaller number to a whole one, which the low bits of the sum then hold.
const ROUNDER: f64 = (1u64 << 52) as f64;

/// Equal bins from `low` to `high`. Each includes its lower edge, and the last also `high`.
///
/// A value's *slot* is its bin, or one of two after those: for finite values outside, and for the others.
#[derive(Clone, Copy)]
pub(crate) struct Bins {
    count: usize,
    low: f64,
    high: f64,
    step: f64,
}

impl Bins {
    /// Refuses a range that cannot be cut into so many bins.
    pub fn new(count: usize, low: f64, high: f64) -> Result<Self> {
        require!(count > 0, "a histogram needs at least one bin");
        require!(
            low.is_finite() && high.is_finite() && low < high,
            "low and high must be finite, and low less than high, but they are {low:?} and {high:?}"
        );
        require!(
            (high - low).is_finite(),
            "the range from {low:?} to {high:?} is too wide for f64"
        );
        let bins = Self { count, low, high, step: (high - low) / count as f64 };
        let edges = (0..count).map(|bin| bins.edge(bin as f64)).chain([high]);
        require!(
            edges.is_sorted_by(|lower, upper| lower < upper),
            "the range from {low:?} to {high:?} is too narrow for {count} bins"
        );
        Ok(bins)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn slots(&self) -> usize {
        self.count + 2
    }

    /// The slot of NaNs and infinities.
    pub fn non_finite_slot(&self) -> usize {
        self.count + 1
    }

    /// Replaces each value with its slot, and returns those.
    pub fn find_slots<'v>(&self, level: Level, values: &'v mut [f64]) -> &'v [u64] {
        let values = bytemuck::cast_slice_mut(values);
        dispatch!(level, simd => replace_with_slots(simd, *self, values));
        values
    }

    /// The lower edge of a bin, as `numpy.linspace` has it. To compute it is faster than to gather it from a table.
    #[inline(always)]
    fn edge(&self, bin: f64) -> f64 {
        bin * self.step + self.low
    }

    /// It stays in f64 and only selects, so that a loop of it is vectorized at every level.
    #[inline(always)]
    fn slot(&self, value: f64) -> f64 {
        let count = self.count as f64;
        let last = count - 1.0;
        let position = (value - self.low) / (self.high - self.low) * count;
        let nearest = (position + ROUNDER) - ROUNDER;
        let floor = nearest - one_if(nearest > position);
        let guess = if floor < last { floor } else { last };
        // Rounding can put the guess on the wrong side of an edge.
        let is_too_high = value < self.edge(guess);
        let is_too_low = (value >= self.edge(guess + 1.0)) & (guess < last);
        let bin = guess - one_if(is_too_high) + one_if(is_too_low);
        let is_inside = (value >= self.low) & (value <= self.high);
        let outside = if value.abs() < f64::INFINITY { count } else { count + 1.0 };
        if is_inside { bin } else { outside }
    }
}

#[inline(always)]
fn one_if(condition: bool) -> f64 {
    if condition { 1.0 } else { 0.0 }
}

#[simd]
fn replace_with_slots<S: Simd>(_: S, bins: Bins, values: &mut [u64]) {
    for bits in values {
        let slot = bins.slot(f64::from_bits(*bits));
        *bits = (slot + ROUNDER).to_bits() - ROUNDER.to_bits();
    }
}
