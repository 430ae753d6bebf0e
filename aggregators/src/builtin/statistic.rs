//! Which ranks an order statistic needs, and how its result is made of them.

use alloc::{boxed::Box, format, vec::Vec};
use core::ops::Range;

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::{double_double::DoubleDouble, errors::no_contributions};
use crate::{
    Error, ErrorKind, Level, Result, Tile, Unrounded, dispatch,
    dtype::by_dtype,
    kernels::{Float, LANES, Lanes},
};

#[derive(Clone, Copy)]
pub(super) enum Statistic {
    /// Interpolated linearly between the two nearest ranks.
    Quantile(f64),
    TrimmedMean(usize),
    /// Of so many values. Of two that are equally near, the smaller is taken.
    MeanNearMedian(usize),
}

/// One statistic, or one for each number of a list. All are of the same kind.
pub(super) struct Statistics {
    pub first: Statistic,
    /// They are apart so that a million groups of one median allocate nothing for them.
    pub others: Box<[Statistic]>,
}

impl Statistics {
    pub fn iter(&self) -> impl Iterator<Item = Statistic> {
        core::iter::once(self.first).chain(self.others.iter().copied())
    }

    pub fn count(&self) -> usize {
        1 + self.others.len()
    }

    pub fn heap_bytes(&self) -> u64 {
        size_of_val(&*self.others) as u64
    }

    /// From the first rank that any of them needs to the last.
    pub fn span(&self, rows: usize) -> Result<Range<usize>> {
        let mut span = self.first.ranks(rows)?;
        for statistic in &self.others {
            let ranks = statistic.ranks(rows)?;
            span = span.start.min(ranks.start)..span.end.max(ranks.end);
        }
        Ok(span)
    }

    /// The first and the last rank of each, in order and without repeats.
    pub fn ends(&self, rows: usize) -> Result<Vec<usize>> {
        let mut ends = Vec::with_capacity(2 * self.count());
        for statistic in self.iter() {
            let ranks = statistic.ranks(rows)?;
            ends.extend([ranks.start, ranks.end - 1]);
        }
        ends.sort_unstable();
        ends.dedup();
        Ok(ends)
    }
}

impl Statistic {
    /// The ranks that the result is made of.
    pub fn ranks(self, rows: usize) -> Result<Range<usize>> {
        if rows == 0 {
            return Err(no_contributions());
        }
        match self {
            Self::Quantile(q) => {
                let position = q * (rows - 1) as f64;
                Ok(position as usize..libm::ceil(position) as usize + 1)
            }
            Self::MeanNearMedian(count) if count <= rows => Ok(0..rows),
            Self::MeanNearMedian(count) => Err(Error::new(
                ErrorKind::FailedPrecondition,
                format!("there are {rows} rows, fewer than the count of {count}"),
            )),
            Self::TrimmedMean(count) if count < rows.div_ceil(2) => Ok(count..rows - count),
            Self::TrimmedMean(count) => {
                let message = format!("a trim_count of {count} leaves none of the {rows} rows");
                Err(Error::new(ErrorKind::FailedPrecondition, message))
            }
        }
    }

    /// Appends the result of each column, from its wanted ranks out of `rows`.
    pub fn push(self, level: Level, rows: usize, ranks: &Tile<'_>, result: &mut Unrounded) {
        match self {
            Self::Quantile(q) => {
                let fraction = q * (rows - 1) as f64 % 1.0;
                if fraction == 0.0 || fraction == 0.5 {
                    push_mean_of_ranks(level, ranks, result);
                } else {
                    push_interpolated(ranks, fraction, result);
                }
            }
            Self::TrimmedMean(_) => push_mean_of_ranks(level, ranks, result),
            Self::MeanNearMedian(count) => {
                for column in 0..ranks.columns() {
                    let at = |rank| ranks.float(rank, column);
                    let median = at((rows - 1) / 2).midpoint(at(rows / 2));
                    let first = (0..rows - count)
                        .take_while(|&first| median - at(first) > at(first + count) - median)
                        .count();
                    let nearest = ranks.part(first..first + count, column..column + 1);
                    push_mean_of_ranks(level, &nearest, result);
                }
            }
        }
    }
}

fn push_mean_of_ranks(level: Level, ranks: &Tile<'_>, result: &mut Unrounded) {
    by_dtype!(ranks.dtype(), T,
    float => dispatch!(level, simd => push_means::<_, T>(simd, ranks, &mut result.floats)),
    integer => for column in 0..ranks.columns() {
        let sum = (0..ranks.rows()).map(|rank| i128::from(ranks.row::<T>(rank)[column])).sum();
        result.push_ratio(sum, ranks.rows() as i128);
    })
}

/// Appends for each column the value that lies this fraction of the way from its first rank to its second.
fn push_interpolated(ranks: &Tile<'_>, fraction: f64, result: &mut Unrounded) {
    for column in 0..ranks.columns() {
        if let Some(low) = ranks.integer(0, column)
            && let Some(high) = ranks.integer(1, column)
        {
            push_between_integers(low, high, fraction, result);
        } else {
            result.floats.push(interpolate(
                ranks.float(0, column),
                ranks.float(1, column),
                fraction,
            ));
        }
    }
}

pub(super) fn push_between_integers(low: i128, high: i128, fraction: f64, result: &mut Unrounded) {
    let step = DoubleDouble::from_integer(high - low) * fraction;
    (DoubleDouble::from_integer(low) + step).push_quotient(1.0.into(), result);
}

pub(super) fn interpolate(low: f64, high: f64, fraction: f64) -> f64 {
    let gap = high - low;
    if low == high {
        low
    } else if gap.is_finite() {
        low + gap * fraction
    } else {
        low * (1.0 - fraction) + high * fraction
    }
}

/// Appends the mean of each sorted column, held to the column's range.
#[simd]
fn push_means<S: Simd, T: Float>(simd: S, ranks: &Tile<'_>, means: &mut Vec<f64>) {
    use fearless_simd::prelude::*;
    let count = ranks.rows() as f64;
    let all = ranks.row_onward::<T>(0);
    let stride = ranks.stride().expect("sorted ranks lie in one buffer") / size_of::<T>();
    for start in (0..ranks.columns()).step_by(LANES) {
        let first = T::load(simd, all, start);
        let mut sums = first;
        let mut last = first;
        for rank in 1..ranks.rows() {
            last = T::load(simd, all, rank * stride + start);
            sums = [sums[0] + last[0], sums[1] + last[1]];
        }
        let mut are_finite = true;
        for half in 0..2 {
            let mean = sums[half] / count;
            are_finite &= mean.is_finite().all_true();
            let raised = mean.simd_lt(first[half]).select(first[half], mean);
            let clamped = mean.simd_gt(last[half]).select(last[half], raised);
            sums[half] = mean.is_finite().select(clamped, mean);
        }
        let mut lanes = Lanes([0.0; LANES]);
        lanes.store(sums);
        let lanes = &mut lanes.0[..LANES.min(ranks.columns() - start)];
        if !are_finite {
            redo_overflowed(&ranks.part(0..ranks.rows(), start..start + lanes.len()), lanes);
        }
        means.extend_from_slice(lanes);
    }
}

/// Dividing first cannot overflow, but rounds more, so it is only for sums that did overflow.
#[cold]
fn redo_overflowed(ranks: &Tile<'_>, means: &mut [f64]) {
    for (column, mean) in means.iter_mut().enumerate().filter(|(_, mean)| !mean.is_finite()) {
        let count = ranks.rows();
        let at = |rank| ranks.float(rank, column);
        let redone: f64 = (0..count).map(|rank| at(rank) / count as f64).sum();
        *mean = if redone.is_nan() { redone } else { redone.max(at(0)).min(at(count - 1)) };
    }
}
