//! Order statistics: the median, a quantile, the trimmed mean and the mean near the median. One NaN makes them NaN.

use alloc::{boxed::Box, format, vec::Vec};
use core::ops::Range;

use super::{
    exact_sum::ExactSum,
    signature::{RowType, Signature},
    statistic::Statistic,
};
use crate::{
    Accumulator, DType, Description, Factory, Intrinsic, Level, Registry, Result, Size,
    StateReader, StateWriter, Tile, Unrounded,
    dtype::by_dtype,
    error::require,
    kernels::{Key, Keyed, Network, Sorted, prefetch},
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

/// An intrinsic of an order statistic that was found well formed.
#[derive(Clone, Copy)]
pub(super) struct OrderSpec {
    pub dtype: DType,
    pub width: usize,
    pub statistic: Statistic,
}

impl Order {
    pub fn check(&self, intrinsic: &Intrinsic) -> Result<OrderSpec> {
        let parameter = match self {
            Self::Median => None,
            Self::Quantile => Some("q"),
            Self::TrimmedMean => Some("trim_count"),
            Self::MeanNearMedian => Some("count"),
        };
        let RowType { dtype, width } =
            Signature { parameter, ..Signature::default() }.check(intrinsic)?;
        let number = parameter.and_then(|name| intrinsic.number(name)).unwrap_or(0.5);
        let is_count = (0.0..1e18).contains(&number) && libm::floor(number) == number;
        let statistic = match self {
            Self::Median | Self::Quantile => {
                require!((0.0..=1.0).contains(&number), "q must be between 0 and 1, not {number}");
                Statistic::Quantile(number)
            }
            Self::TrimmedMean => {
                require!(is_count, "trim_count must be a number of rows, not {number}");
                Statistic::TrimmedMean(number as usize)
            }
            Self::MeanNearMedian => {
                require!(is_count && number > 0.0, "count must be a number of rows, not {number}");
                Statistic::MeanNearMedian(number as usize)
            }
        };
        Ok(OrderSpec { dtype, width, statistic })
    }
}

impl Factory for Order {
    fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description> {
        let OrderSpec { dtype, statistic, .. } = self.check(intrinsic)?;
        let column = rows.saturating_mul(dtype.size() as u64);
        let ranks = statistic.ranks(rows as usize)?;
        let kept = ranks.len() as f64 / rows as f64;
        let fits_network = rows as usize <= Network::MAX_ROWS;
        let scratch_bytes;
        let ordering;
        if fits_network {
            let comparisons = Network::new(rows as usize, ranks).comparisons();
            scratch_bytes = Network::bytes(rows as usize) as u64;
            ordering = (2.0 + comparisons / 2.0) * dtype.size() as f64 / 4.0;
        } else {
            let at_once = gathered_columns(rows as usize, dtype.size());
            scratch_bytes = column.saturating_mul(at_once as u64);
            ordering = 50.0 + 60.0 * kept + 100.0 / at_once as f64;
        }
        let has_rounds = !fits_network && !matches!(self, Self::MeanNearMedian);
        let state = Size::new(size_of::<KeptRows<u8>>() as u64, column);
        Ok(Description {
            mergeable: false,
            scratch_bytes,
            reads_tiles_in_place: true,
            notices_non_finite: true,
            in_rounds: has_rounds.then(|| format!("{}_in_rounds", intrinsic.uri)),
            ..Description::new(state, ordering + 2.0 * kept)
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let spec = self.check(intrinsic)?;
        let level = registry.level();
        Ok(by_dtype!(spec.dtype, T,
            float => Box::new(KeptRows::<T>::new(level, spec)),
            integer => Box::new(KeptRows::<T>::new(level, spec))))
    }
}

/// Appends the mean of a column whose first value is its least and whose last is its greatest.
fn push_exact_mean(column: &Tile<'_>, result: &mut Unrounded) {
    let mut sum = ExactSum::ZERO;
    let count = column.rows();
    for row in 0..count {
        sum.add(column, row, 0, 1);
    }
    let ends = [column.row_bytes(0), column.row_bytes(count - 1)];
    let ends = Tile::listed(column.dtype(), &ends, 1).expect("two rows of a tile");
    sum.push_mean(count as u64, &ends, result);
}

/// Keeps every row, since any of them may turn out to matter.
struct KeptRows<T> {
    level: Level,
    dtype: DType,
    width: usize,
    statistic: Statistic,
    count: usize,
    values: Vec<T>,
}

impl<T: Keyed> KeptRows<T> {
    fn new(level: Level, OrderSpec { dtype, width, statistic }: OrderSpec) -> Self {
        Self { level, dtype, width, statistic, count: 0, values: Vec::new() }
    }

    fn compute(&self, tile: &Tile<'_>, result: &mut Unrounded) -> Result<()> {
        let rows = tile.rows();
        let ranks = self.statistic.ranks(tile.rows())?;
        result.reserve(self.width, !self.dtype.is_float());
        let mut take = |sorted: Sorted<'_>| {
            let first = result.floats.len();
            match self.statistic {
                Statistic::TrimmedMean(_) if rows > Network::MAX_ROWS => {
                    push_exact_mean(&sorted.ranks, result)
                }
                statistic => statistic.push(self.level, rows, &sorted.ranks, result),
            }
            if sorted.suspect {
                result.suspect = true;
                for column in first..result.floats.len() {
                    if (0..rows).any(|row| tile.float(row, column).is_nan()) {
                        result.floats[column] = f64::NAN;
                    }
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
        for key in wanted.iter_mut() {
            *key = T::ENCODING.toggle(*key);
        }
        let ranks = Tile::strided(self.dtype, bytemuck::cast_slice(wanted), ranks.len(), 1, 1)?;
        Ok(Sorted { ranks, suspect })
    }
}

impl<T: Keyed + Send> Accumulator for KeptRows<T> {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        self.count += inputs[0].rows();
        for row in 0..inputs[0].rows() {
            self.values.extend_from_slice(inputs[0].row(row));
        }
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
        let count = state.count()?;
        let bytes = state.bytes()?;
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
