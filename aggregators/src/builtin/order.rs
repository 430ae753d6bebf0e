//! Order statistics: the median, a quantile, the trimmed mean and the mean near the median. One NaN makes them NaN.

use alloc::{boxed::Box, format, vec::Vec};
use core::ops::Range;

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::{
    double_double::DoubleDouble, exact_sum::ExactSum, no_contributions, signature::Signature,
};
use crate::{
    Accumulator, DType, Description, Error, ErrorKind, Factory, Intrinsic, Level, Registry, Result,
    Size, StateReader, StateWriter, Tile, Unrounded, dispatch,
    dtype::by_dtype,
    error::require,
    kernels::{Float, Key, Keyed, LANES, Lanes, Network, Sorted, prefetch},
};

/// Columns that are too long for a network are copied out this many bytes at a time, or one at a time.
const GATHERED_BYTES: usize = 2 << 20;
const AHEAD_ROWS: usize = 16;

/// The columns that one walk down the rows copies out. A cache line has them all.
fn gathered_columns(rows: usize, value_bytes: usize) -> usize {
    (GATHERED_BYTES / value_bytes / rows).clamp(1, 32 / value_bytes)
}

pub(super) enum Order {
    Median,
    Quantile,
    TrimmedMean,
    MeanNearMedian,
}

impl Order {
    pub fn check(&self, intrinsic: &Intrinsic) -> Result<(DType, usize, Statistic)> {
        let parameter = match self {
            Self::Median => None,
            Self::Quantile => Some("q"),
            Self::TrimmedMean => Some("trim_count"),
            Self::MeanNearMedian => Some("count"),
        };
        let (dtype, width) = Signature { parameter, ..Signature::default() }.check(intrinsic)?;
        let number = parameter.and_then(|name| intrinsic.number(name)).unwrap_or(0.5);
        let is_count = (0.0..1e18).contains(&number) && libm::floor(number) == number;
        if let Self::MeanNearMedian = self {
            require!(is_count && number > 0.0, "count must be a number of rows, not {number}");
            return Ok((dtype, width, Statistic::MeanNearMedian(number as usize)));
        } else if let Self::TrimmedMean = self {
            require!(is_count, "trim_count must be a number of rows, not {number}");
            return Ok((dtype, width, Statistic::TrimmedMean(number as usize)));
        }
        require!((0.0..=1.0).contains(&number), "q must be between 0 and 1, not {number}");
        Ok((dtype, width, Statistic::Quantile(number)))
    }
}

impl Factory for Order {
    fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description> {
        let (dtype, _, statistic) = self.check(intrinsic)?;
        let (size, column) = (dtype.size() as f64, rows.saturating_mul(dtype.size() as u64));
        let ranks = statistic.ranks(rows as usize)?;
        let kept = ranks.len() as f64 / rows as f64;
        let (scratch_bytes, ordering) = if rows as usize <= Network::MAX_ROWS {
            let comparisons = Network::new(rows as usize, ranks).comparisons();
            (Network::bytes(rows as usize) as u64, (2.0 + comparisons / 2.0) * size / 4.0)
        } else {
            let at_once = gathered_columns(rows as usize, dtype.size());
            (column.saturating_mul(at_once as u64), 50.0 + 60.0 * kept + 100.0 / at_once as f64)
        };
        let state = Size::new(size_of::<Rows<u8>>() as u64, column);
        Ok(Description {
            mergeable: false,
            scratch_bytes,
            reads_tiles_in_place: true,
            notices_non_finite: true,
            in_rounds: (rows as usize > Network::MAX_ROWS && !matches!(self, Self::MeanNearMedian))
                .then(|| format!("{}_in_rounds", intrinsic.uri)),
            ..Description::new(state, ordering + 2.0 * kept)
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        fn rows<T: Keyed + Send>(level: Level, of: (DType, usize, Statistic)) -> Box<Rows<T>> {
            let (dtype, width, statistic) = of;
            Box::new(Rows { level, dtype, width, statistic, count: 0, values: Vec::new() })
        }
        let (level, checked) = (registry.level(), self.check(intrinsic)?);
        Ok(by_dtype!(checked.0, T,
            float => rows::<T>(level, checked),
            integer => rows::<T>(level, checked)))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Statistic {
    /// Interpolated linearly between the two nearest ranks.
    Quantile(f64),
    TrimmedMean(usize),
    /// Of so many values. Of two that are equally near, the smaller is taken.
    MeanNearMedian(usize),
}

impl Statistic {
    /// The ranks that the result is made of.
    pub fn ranks(self, rows: usize) -> Result<Range<usize>> {
        match self {
            _ if rows == 0 => Err(no_contributions()),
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
        let fraction = match self {
            Self::Quantile(q) => {
                Some(q * (rows - 1) as f64 % 1.0).filter(|&f| f != 0.0 && f != 0.5)
            }
            Self::TrimmedMean(_) => None,
            Self::MeanNearMedian(count) => {
                return (0..ranks.columns()).for_each(|column| {
                    let at = |rank| ranks.float(rank, column);
                    let median = at((rows - 1) / 2).midpoint(at(rows / 2));
                    let first = (0..rows - count)
                        .take_while(|&first| median - at(first) > at(first + count) - median)
                        .count();
                    Self::TrimmedMean(0).push(
                        level,
                        count,
                        &ranks.part(first..first + count, column..column + 1),
                        result,
                    );
                });
            }
        };
        by_dtype!(ranks.dtype(), T,
        float => match fraction {
            None => dispatch!(level, simd => push_means::<_, T>(simd, ranks, &mut result.floats)),
            Some(fraction) => result.floats.extend((0..ranks.columns()).map(|column| {
                interpolate(ranks.float(0, column), ranks.float(1, column), fraction)
            })),
        },
        integer => for column in 0..ranks.columns() {
            let at = |rank| i128::from(ranks.row::<T>(rank)[column]);
            match fraction {
                None => result.push_ratio((0..ranks.rows()).map(at).sum(), ranks.rows() as i128),
                Some(fraction) => {
                    let step = DoubleDouble::from_integer(at(1) - at(0)) * fraction;
                    (DoubleDouble::from_integer(at(0)) + step).push_quotient(1.0.into(), result);
                }
            }
        })
    }
}

fn interpolate(low: f64, high: f64, fraction: f64) -> f64 {
    match high - low {
        _ if low == high => low,
        gap if gap.is_finite() => low + gap * fraction,
        _ => low * (1.0 - fraction) + high * fraction,
    }
}

/// Appends the mean of each sorted column, held to the column's range.
#[simd]
fn push_means<S: Simd, T: Float>(simd: S, ranks: &Tile<'_>, means: &mut Vec<f64>) {
    use fearless_simd::prelude::*;
    let (count, all) = (ranks.rows() as f64, ranks.row_onward::<T>(0));
    let stride = ranks.stride().expect("sorted ranks lie in one buffer") / size_of::<T>();
    for start in (0..ranks.columns()).step_by(LANES) {
        let first = T::load(simd, all, start);
        let (mut sums, mut last) = (first, first);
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
        let (count, at) = (ranks.rows(), |rank| ranks.float(rank, column));
        let redone: f64 = (0..count).map(|rank| at(rank) / count as f64).sum();
        *mean = if redone.is_nan() { redone } else { redone.max(at(0)).min(at(count - 1)) };
    }
}

/// Appends the mean of a column whose first value is its least and whose last is its greatest.
fn push_exact_mean(column: &Tile<'_>, result: &mut Unrounded) {
    let (mut sum, count) = (ExactSum::ZERO, column.rows());
    (0..count).for_each(|row| sum.add(column, (row, 0), 1));
    let ends = [column.row_bytes(0), column.row_bytes(count - 1)];
    let ends = Tile::listed(column.dtype(), &ends, 1).expect("two rows of a tile");
    sum.push_mean(count as u64, &ends, result);
}

/// Keeps every row, since any of them may turn out to matter.
struct Rows<T> {
    level: Level,
    dtype: DType,
    width: usize,
    statistic: Statistic,
    count: usize,
    values: Vec<T>,
}

impl<T: Keyed> Rows<T> {
    fn compute(&self, tile: &Tile<'_>, result: &mut Unrounded) -> Result<()> {
        let (rows, ranks) = (tile.rows(), self.statistic.ranks(tile.rows())?);
        result.reserve(self.width, !self.dtype.is_float());
        let mut take = |sorted: Sorted<'_>| {
            let first = result.floats.len();
            match self.statistic {
                Statistic::TrimmedMean(_) if rows > Network::MAX_ROWS => {
                    push_exact_mean(&sorted.ranks, result)
                }
                statistic => statistic.push(self.level, rows, &sorted.ranks, result),
            }
            result.suspect |= sorted.suspect;
            for column in (first..result.floats.len()).take_while(|_| sorted.suspect) {
                if (0..rows).any(|row| tile.float(row, column).is_nan()) {
                    result.floats[column] = f64::NAN;
                }
            }
        };
        if rows <= Network::MAX_ROWS {
            Network::new(rows, ranks).sort(self.level, tile, T::ENCODING, &mut take);
            return Ok(());
        }
        let at_once = gathered_columns(rows, size_of::<T>()).min(self.width).max(1);
        let mut keys = alloc::vec![<T::Key as Key>::ZERO; at_once * rows];
        for start in (0..self.width).step_by(at_once) {
            let width = at_once.min(self.width - start);
            for row in 0..rows {
                prefetch(tile.row_onward::<T>((row + AHEAD_ROWS).min(rows - 1)), start + width - 1);
                for (column, &bits) in tile.row_onward(row)[start..start + width].iter().enumerate()
                {
                    keys[column * rows + row] = T::ENCODING.toggle(bits);
                }
            }
            for keys in keys.chunks_exact_mut(rows).take(width) {
                take(self.select(keys, ranks.clone())?);
            }
        }
        Ok(())
    }

    /// Only the first and the last of the ranks come out in their places, unless all are needed there.
    fn select<'k>(&self, keys: &'k mut [T::Key], ranks: Range<usize>) -> Result<Sorted<'k>> {
        let ends =
            keys.iter().fold([keys[0]; 2], |[low, high], &key| [low.min(key), high.max(key)]);
        let suspect = ends.iter().any(|&key| T::ENCODING.is_non_finite(T::ENCODING.toggle(key)));
        keys.select_nth_unstable(ranks.start);
        let wanted = &mut keys[ranks.start..];
        if let Statistic::MeanNearMedian(_) = self.statistic {
            wanted.sort_unstable();
        } else if ranks.len() > 1 {
            wanted[1..].select_nth_unstable(ranks.len() - 2);
        }
        let wanted = &mut wanted[..ranks.len()];
        wanted.iter_mut().for_each(|key| *key = T::ENCODING.toggle(*key));
        let ranks = Tile::strided(self.dtype, bytemuck::cast_slice(wanted), ranks.len(), 1, 1)?;
        Ok(Sorted { ranks, suspect })
    }
}

impl<T: Keyed + Send> Accumulator for Rows<T> {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        self.count += inputs[0].rows();
        (0..inputs[0].rows()).for_each(|row| self.values.extend_from_slice(inputs[0].row(row)));
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        self.count += later.count;
        self.values.extend_from_slice(&later.values);
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let bytes = bytemuck::cast_slice(&self.values);
        let tile = Tile::strided(self.dtype, bytes, self.count, self.width, self.width)?;
        self.compute(&tile, &mut outputs[0])
    }

    fn reset(&mut self) {
        self.count = 0;
        self.values.clear();
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.count as u64);
        state.bytes(bytemuck::cast_slice(&self.values));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        let (count, bytes) = (state.count()?, state.bytes()?);
        let expected = count.checked_mul((self.width * size_of::<T>()) as u64);
        require!(
            count < 1 << 62 && expected == Some(bytes.len() as u64),
            "the state does not hold {count} rows"
        );
        self.count = count as usize;
        self.values
            .extend(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>));
        Ok(())
    }

    fn expect_rows(&mut self, rows: usize) {
        // Only a hint: if it cannot be met, folding grows the vector as rows really come.
        let _ = self.values.try_reserve_exact(rows.saturating_mul(self.width));
    }

    fn finish_tile(&mut self, inputs: &[Tile<'_>], outputs: &mut [Unrounded]) -> Result<()> {
        self.compute(&inputs[0], &mut outputs[0])
    }
}
