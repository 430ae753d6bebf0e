//! Numbers of about 106 bits, as the sum of two f64, for fractions of 64-bit integers.

use core::ops::{Add, Mul};

use crate::Unrounded;

#[derive(Debug, Clone, Copy)]
pub(super) struct DoubleDouble {
    pub high: f64,
    pub low: f64,
}

impl DoubleDouble {
    pub const ZERO: Self = Self { high: 0.0, low: 0.0 };

    /// Exact below 2^85 in magnitude.
    #[inline(always)]
    pub fn from_integer(value: i128) -> Self {
        Self::sum((value >> 32) as i64 as f64 * 4_294_967_296.0, f64::from(value as u32))
    }

    /// The sum and its rounding error (Knuth).
    #[inline(always)]
    pub fn sum(a: f64, b: f64) -> Self {
        let high = a + b;
        let part_of_b = high - a;
        Self { high, low: (a - (high - part_of_b)) + (b - part_of_b) }
    }

    /// The product and its rounding error (Dekker).
    #[inline(always)]
    pub fn product(a: f64, b: f64) -> Self {
        let split = |value: f64| {
            let spread = value * 134_217_729.0;
            let high = spread - (spread - value);
            (high, value - high)
        };
        let high = a * b;
        let (a1, a0) = split(a);
        let (b1, b0) = split(b);
        Self { high, low: ((a1 * b1 - high) + a1 * b0 + a0 * b1) + a0 * b0 }
    }

    /// Appends `self / divisor`, for a positive divisor.
    pub fn push_quotient(self, divisor: Self, result: &mut Unrounded) {
        let remainder = |quotient: i128| {
            let quotient = Self::from_integer(quotient);
            self + divisor * -quotient.high + divisor * -quotient.low
        };
        let estimate = |dividend: Self| libm::rint(dividend.high / divisor.high) as i128;
        // An f64 estimate can be off by thousands, so what remains is divided again.
        let rough = estimate(self);
        let quotient = rough.saturating_add(estimate(remainder(rough)));
        let rest = remainder(quotient);
        let direction = if rest.high < 0.0 { -1 } else { 1 };
        let past_half = (rest * f64::from(2 * direction) + divisor * -1.0).high;
        let is_away = past_half > 0.0 || (past_half == 0.0 && quotient & 1 == 1);
        result.floats.push((Self::from_integer(quotient) + (rest.high / divisor.high).into()).high);
        result.integers.push(quotient.saturating_add(if is_away { direction.into() } else { 0 }));
    }
}

impl From<f64> for DoubleDouble {
    fn from(high: f64) -> Self {
        Self { high, low: 0.0 }
    }
}

impl Add for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let highs = Self::sum(self.high, other.high);
        let lows = Self::sum(self.low, other.low);
        let partial = Self::sum(highs.high, highs.low + lows.high);
        Self::sum(partial.high, partial.low + lows.low)
    }
}

impl Mul<f64> for DoubleDouble {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f64) -> Self {
        let product = Self::product(self.high, factor);
        Self::sum(product.high, product.low + self.low * factor)
    }
}
