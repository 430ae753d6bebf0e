//! Weights in fixed point, whose sums are exact and so the same in any order.
//!
//! The unit is the least power of two that keeps the total within [`TOTAL_BITS`]. For a billion rows, that loses
//! nothing of a weight which is at least 2^-43 of the greatest.

use crate::{Result, StateReader, StateWriter, error::require};

pub(super) const TOTAL_BITS: u32 = 126;
/// No positive weight has fewer units, and no window. With two, a window can still lie across a boundary.
pub(super) const LEAST_UNITS: u128 = 2;

/// What must be known of all the positive weights before any can be turned into units.
#[derive(Clone, Copy)]
pub(super) struct WeightSummary {
    pub rows: u64,
    pub least: f64,
    pub greatest: f64,
    pub are_whole: bool,
}

impl WeightSummary {
    pub const NONE: Self = Self { rows: 0, least: f64::MAX, greatest: 0.0, are_whole: true };

    #[inline]
    pub fn add(&mut self, weight: f64) {
        if weight > 0.0 {
            self.rows += 1;
            self.least = self.least.min(weight);
            self.greatest = self.greatest.max(weight);
            self.are_whole = self.are_whole && weight as i64 as f64 == weight;
        }
    }

    pub fn scale(&self) -> Scale {
        let (_, weight_bits) = libm::frexp(self.greatest);
        let row_bits = u64::BITS - self.rows.leading_zeros();
        Scale { exponent: (TOTAL_BITS - row_bits) as i32 - weight_bits }
    }

    pub fn save(&self, state: &mut StateWriter) {
        state.count(self.rows);
        state.float(self.least);
        state.float(self.greatest);
        state.count(self.are_whole.into());
    }

    pub fn load(state: &mut StateReader<'_>) -> Result<Self> {
        let rows = state.count()?;
        let least = state.float()?;
        let greatest = state.float()?;
        let are_whole = state.count()? != 0;
        let are_weights = [least, greatest].iter().all(|it| (0.0..=f64::MAX).contains(it));
        require!(rows < 1 << 62 && are_weights, "the state holds impossible weights");
        Ok(Self { rows, least, greatest, are_whole })
    }
}

/// A weight of 1 has `2^exponent` units.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    exponent: i32,
}

impl Scale {
    #[inline]
    pub fn units(self, weight: f64) -> u128 {
        if weight == 0.0 {
            return 0;
        }
        let Binary { digits, exponent } = Binary::of(weight);
        shifted(digits.into(), exponent + self.exponent).max(LEAST_UNITS)
    }
}

/// `units * share`, rounded down, for a share from 0 to 1.
pub(super) fn share_of(units: u128, share: f64) -> u128 {
    let Binary { digits, exponent } = Binary::of(share);
    let high = (units >> 64) * u128::from(digits);
    let low = u128::from(units as u64) * u128::from(digits);
    let carried = high + (low >> 64);
    shifted(carried, exponent + 64) + shifted((low as u64).into(), exponent)
}

/// The magnitude of a finite float, as `digits * 2^exponent`.
struct Binary {
    digits: u64,
    exponent: i32,
}

impl Binary {
    #[inline(always)]
    fn of(number: f64) -> Self {
        let bits = number.abs().to_bits();
        let biased = (bits >> 52) as i32;
        let leading_one = u64::from(biased > 0) << 52;
        Self { digits: bits & ((1 << 52) - 1) | leading_one, exponent: biased.max(1) - 1075 }
    }
}

/// `number * 2^exponent`, without the bits that leave at either end.
#[inline(always)]
fn shifted(number: u128, exponent: i32) -> u128 {
    let distance = exponent.unsigned_abs();
    if exponent >= 0 { number.unbounded_shl(distance) } else { number.unbounded_shr(distance) }
}
