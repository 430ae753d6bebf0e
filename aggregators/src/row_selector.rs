use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::{Level, builtin::seeker::Seeker, dispatch};

/// Finds the value of one rank among the values of a row, exactly and in a fixed amount of memory.
///
/// It is given all the values again for as long as [`next_round`](Self::next_round) is true. One NaN
/// makes the result NaN.
pub struct RowSelector {
    seeker: Seeker,
    has_nan: bool,
}

/// Turns the bits of an f64 into a key of the same order.
#[inline(always)]
fn key(value: f64) -> u64 {
    value.to_bits() ^ ((value.to_bits() as i64 >> 63) as u64 | 1 << 63)
}

fn value(key: u64) -> f64 {
    f64::from_bits(key ^ (!(key as i64 >> 63) as u64 | 1 << 63))
}

/// After the first round few keys are in range, and which ones cannot be predicted. So they are
/// found a vector at a time.
#[simd]
fn feed<S: Simd>(_: S, seeker: &mut Seeker, values: &[f64]) {
    let (low, span) = seeker.range();
    let (whole, rest) = if span == u64::MAX { (&[][..], values) } else { values.as_chunks::<64>() };
    for values in whole {
        let mut inside = 0u64;
        for (at, &value) in values.iter().enumerate() {
            inside |= u64::from(key(value).wrapping_sub(low) <= span) << at;
        }
        let next = || {
            let value = values.get(inside.trailing_zeros() as usize)?;
            inside &= inside - 1;
            Some(key(*value))
        };
        seeker.take(core::iter::from_fn(next));
    }
    seeker.take(rest.iter().map(|&value| key(value)));
}

impl RowSelector {
    /// Makes one with 8 bytes for each cell. So many values take one round. Panics unless `cells` is a power of two, over 1.
    pub fn new(cells: usize) -> Self {
        assert!(cells.is_power_of_two() && cells > 1);
        Self { seeker: Seeker::with_cells(64, cells), has_nan: false }
    }

    /// Starts on `count` values, to find the one that has `rank` of them before it.
    pub fn begin(&mut self, count: u64, rank: u64) {
        self.has_nan = false;
        self.seeker.restart(count, rank);
    }

    /// Takes some of the values of this round.
    pub fn feed(&mut self, level: Level, values: &[f64]) {
        if self.seeker.found().is_none() {
            dispatch!(level, simd => feed(simd, &mut self.seeker, values));
        }
    }

    /// Ends a round, and returns whether another is needed.
    pub fn next_round(&mut self) -> bool {
        if self.seeker.found().is_none() {
            self.has_nan |= self.seeker.seen > 0
                && [self.seeker.least, self.seeker.greatest].iter().any(|&end| value(end).is_nan());
            self.seeker.narrow();
        }
        self.seeker.found().is_none()
    }

    /// The value, once no round is needed.
    pub fn value(&self) -> f64 {
        self.seeker.found().filter(|_| !self.has_nan).map_or(f64::NAN, value)
    }
}

impl core::fmt::Debug for RowSelector {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "RowSelector({})", self.value())
    }
}
