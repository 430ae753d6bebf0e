//! A sum that does not round, and so does not depend on the order of its terms.

use crate::{Level, Result, StateReader, StateWriter, Tile, Unrounded, error::require};

/// Digits of 32 bits, for the 2,098 bits of all f64 and the 62 of a count.
const DIGITS: usize = 69;

/// The sum of so many floats at one digit has three digits.
const VALUES_AT_ONCE: usize = 1024;

/// The first digit that a float reaches, and its magnitude from that digit on.
#[inline(always)]
fn placed(value: f64) -> (usize, u128) {
    let bits = value.to_bits();
    let exponent = (bits >> 52 & 0x7ff) as usize;
    let fraction = bits & ((1 << 52) - 1);
    let position = exponent.saturating_sub(1);
    (position / 32, u128::from(fraction | u64::from(exponent > 0) << 52) << (position % 32))
}

/// Of fewer than 2^62 finite floats, or as many integers.
#[derive(Clone)]
pub(super) struct ExactSum {
    /// Carries wait until the end. A sum of integers is the first digit alone.
    digits: [i128; DIGITS],
}

impl ExactSum {
    pub const ZERO: Self = Self { digits: [0; DIGITS] };

    /// Adds one value of a tile so many times.
    #[inline]
    pub fn add(&mut self, tile: &Tile<'_>, row: usize, column: usize, times: u64) {
        if let Some(integer) = tile.integer(row, column) {
            self.digits[0] += integer * i128::from(times);
            return;
        }
        self.add_float(tile.float(row, column), times);
    }

    /// Adds all the values of a tile of one row.
    pub fn add_row(&mut self, level: Level, row: &Tile<'_>) {
        if !row.dtype().is_float() {
            self.digits[0] += (0..row.columns()).filter_map(|at| row.integer(0, at)).sum::<i128>();
            return;
        }
        let mut values = [0.0; VALUES_AT_ONCE];
        for start in (0..row.columns()).step_by(VALUES_AT_ONCE) {
            let values = &mut values[..VALUES_AT_ONCE.min(row.columns() - start)];
            row.part(0..1, start..start + values.len()).widen(level, values);
            // So few values of 84 bits cannot overflow, so each takes one addition.
            let mut sums = [0i128; DIGITS];
            for &value in &*values {
                let (digit, wide) = placed(value);
                sums[digit] +=
                    if value.is_sign_negative() { -(wide as i128) } else { wide as i128 };
            }
            for (digit, &sum) in sums.iter().enumerate().filter(|&(_, &sum)| sum != 0) {
                self.add_at(digit, sum.unsigned_abs(), sum.signum() as i64);
            }
        }
    }

    #[inline]
    pub fn add_float(&mut self, value: f64, times: u64) {
        let (digit, wide) = placed(value);
        self.add_at(
            digit,
            wide,
            if value.is_sign_negative() { -(times as i64) } else { times as i64 },
        );
    }

    /// Adds a number of three digits so many times, from one digit on.
    #[inline]
    fn add_at(&mut self, first: usize, wide: u128, times: i64) {
        for (part, digit) in self.digits[first..][..3].iter_mut().enumerate() {
            *digit += i128::from((wide >> (32 * part)) as u32) * i128::from(times);
        }
    }

    /// Appends the mean of `count` values, whose least and greatest are the two rows of `ends`.
    pub fn push_mean(&self, count: u64, ends: &Tile<'_>, result: &mut Unrounded) {
        if !ends.dtype().is_float() {
            return result.push_ratio(self.digits[0], count.into());
        }
        let least = ends.float(0, 0);
        let greatest = ends.float(1, 0);
        let mean = if least.to_bits() == greatest.to_bits() {
            least
        } else if !least.is_finite() || !greatest.is_finite() {
            least + greatest
        } else {
            self.divided_by(count).max(least).min(greatest)
        };
        result.floats.push(mean);
    }

    pub fn add_sum(&mut self, other: &Self) {
        for (digit, more) in self.digits.iter_mut().zip(other.digits) {
            *digit = digit.wrapping_add(more);
        }
    }

    /// For a count of 1 it is correctly rounded.
    pub fn divided_by(&self, count: u64) -> f64 {
        let carried = |sign: i128| {
            let mut carry = 0;
            let digits = self.digits.map(|digit| {
                let total = sign * digit + carry;
                carry = total >> 32;
                total as u32
            });
            (carry >= 0).then_some((sign as f64, digits))
        };
        let (sign, digits) = carried(1).or_else(|| carried(-1)).unwrap_or((f64::NAN, [1; _]));
        let start = digits.iter().rposition(|&digit| digit != 0).unwrap_or(0).saturating_sub(3);
        let top = digits[start..][..4].iter().rfold(0, |top, &it| top << 32 | u128::from(it));
        // Whatever lies below must still break a tie.
        let top = top | u128::from(digits[..start].iter().any(|&digit| digit != 0));
        libm::scalbn(sign * top as f64 / count as f64, 32 * start as i32 - 1074)
    }

    pub fn save(&self, state: &mut StateWriter) {
        for &digit in &self.digits {
            state.integer(digit);
        }
    }

    pub fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for digit in &mut self.digits {
            *digit = state.integer()?;
            require!(digit.unsigned_abs() < 1 << 126, "the state holds an impossible sum");
        }
        Ok(())
    }
}
