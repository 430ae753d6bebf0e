//! Order statistics: the median, a quantile, the trimmed mean and the mean near the median. One NaN makes them NaN.
//!
//! A parameter that is a list gives each column a result for each number, all from one selection.

use alloc::{boxed::Box, format, vec::Vec};

use super::{
    exact_sum::ExactSum,
    signature::{RowType, Signature},
    statistic::{Statistic, Statistics},
    weighted_order::WeightedOrder,
};
use crate::{
    Accumulator, DType, Description, Factory, Intrinsic, Level, Registry, Result, Size,
    StateReader, StateWriter, Tile, Unrounded,
    dtype::by_dtype,
    error::{invalid, require},
    kernels::{Key, Keyed, Network, Sorted, prefetch},
};

/// Columns that are too long for a network are copied out this many bytes at a time, or one at a time.
const GATHERED_BYTES: usize = 2 << 20;
const AHEAD_ROWS: usize = 16;
/// With fewer columns, as the groups of a table often have, most lanes of a network would be idle.
pub(super) const LEAST_NETWORK_COLUMNS: usize = 5;
/// For more ranks than this, sorting a column is faster than splitting it at each.
const MOST_SELECTED_RANKS: usize = 32;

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
pub(super) struct OrderSpec {
    pub dtype: DType,
    pub width: usize,
    pub statistics: Statistics,
}

impl Order {
    /// Whether it takes weights, and is given some.
    pub fn is_weighted(&self, intrinsic: &Intrinsic) -> bool {
        matches!(self, Self::Median | Self::Quantile) && intrinsic.inputs.len() > 1
    }

    pub fn check(&self, intrinsic: &Intrinsic) -> Result<OrderSpec> {
        let parameter = match self {
            Self::Median => None,
            Self::Quantile => Some("q"),
            Self::TrimmedMean => Some("trim_count"),
            Self::MeanNearMedian => Some("count"),
        };
        let is_weighted = self.is_weighted(intrinsic);
        let RowType { dtype, width } =
            Signature { is_weighted, parameter, ..Signature::default() }.check(intrinsic)?;
        let one = [parameter.and_then(|name| intrinsic.number(name)).unwrap_or(0.5)];
        let numbers = parameter.and_then(|name| intrinsic.list(name)).unwrap_or(&one);
        let [first, others @ ..] = numbers else {
            return Err(invalid!("`{}` takes no empty list", intrinsic.uri));
        };
        let first = self.statistic(*first)?;
        let others = others.iter().map(|&number| self.statistic(number)).collect::<Result<_>>()?;
        Ok(OrderSpec { dtype, width, statistics: Statistics { first, others } })
    }

    fn statistic(&self, number: f64) -> Result<Statistic> {
        let is_count = (0.0..1e18).contains(&number) && libm::floor(number) == number;
        Ok(match self {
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
        })
    }
}

impl Factory for Order {
    fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description> {
        if self.is_weighted(intrinsic) {
            return WeightedOrder::new(self, intrinsic)?.describe(&intrinsic.uri, rows);
        }
        let OrderSpec { dtype, statistics, .. } = self.check(intrinsic)?;
        let column = rows.saturating_mul(dtype.size() as u64);
        let ranks = statistics.span(rows as usize)?;
        let of_each = statistics.iter().flat_map(|it| it.ranks(rows as usize));
        let kept = of_each.map(|ranks| ranks.len() as f64).sum::<f64>() / rows as f64;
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
            // Each doubling of the ranks splits the whole column once more.
            let splits = 1 + statistics.count().min(MOST_SELECTED_RANKS).ilog2();
            ordering = 50.0 * f64::from(splits) + 60.0 * kept.min(1.0) + 100.0 / at_once as f64;
        }
        let has_rounds = !fits_network && !matches!(self, Self::MeanNearMedian);
        let state = Size::new(size_of::<KeptRows<u8>>() as u64 + statistics.heap_bytes(), column);
        Ok(Description {
            mergeable: false,
            scratch_bytes: scratch_bytes.saturating_add(2 * statistics.heap_bytes()),
            reads_tiles_in_place: true,
            notices_non_finite: true,
            in_rounds: has_rounds.then(|| format!("{}_in_rounds", intrinsic.uri)),
            ..Description::new(state, ordering + 2.0 * kept)
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        if self.is_weighted(intrinsic) {
            return Ok(WeightedOrder::new(self, intrinsic)?.create(registry.level()));
        }
        let spec = self.check(intrinsic)?;
        let level = registry.level();
        Ok(by_dtype!(spec.dtype, T,
            float => Box::new(KeptRows::<T>::new(level, spec)),
            integer => Box::new(KeptRows::<T>::new(level, spec))))
    }
}

/// Appends the mean of a column whose first value is its least and whose last is its greatest.
fn push_exact_mean(level: Level, column: &Tile<'_>, result: &mut Unrounded) {
    let mut sum = ExactSum::ZERO;
    let count = column.rows();
    sum.add_row(level, &column.reshaped(1, count).expect("selected values lie side by side"));
    let ends = [column.row_bytes(0), column.row_bytes(count - 1)];
    let ends = Tile::listed(column.dtype(), &ends, 1).expect("two rows of a tile");
    sum.push_mean(count as u64, &ends, result);
}

/// Puts the keys of some ranks, which ascend, in their places, and each other key between the right two.
/// `keys` are those from the rank `first` on.
fn place_ranks<K: Ord>(keys: &mut [K], first: usize, ranks: &[usize]) {
    let (lower_ranks, [rank, higher_ranks @ ..]) = ranks.split_at(ranks.len() / 2) else { return };
    let (lower, _, higher) = keys.select_nth_unstable(rank - first);
    place_ranks(lower, first, lower_ranks);
    place_ranks(higher, rank + 1, higher_ranks);
}

/// Keeps every row, since any of them may turn out to matter.
struct KeptRows<T> {
    level: Level,
    dtype: DType,
    width: usize,
    statistics: Statistics,
    count: usize,
    values: Vec<T>,
}

impl<T: Keyed> KeptRows<T> {
    fn new(level: Level, OrderSpec { dtype, width, statistics }: OrderSpec) -> Self {
        Self { level, dtype, width, statistics, count: 0, values: Vec::new() }
    }

    /// Appends the results of the next columns of `all`. `sorted` has their ranks from `first_rank` on.
    fn push(&self, all: &Tile<'_>, sorted: Sorted<'_>, first_rank: usize, result: &mut Unrounded) {
        let rows = all.rows();
        let count = self.statistics.count();
        let first = result.floats.len();
        for statistic in self.statistics.iter() {
            let ranks = statistic.ranks(rows).expect("the span of all ranks is known");
            let ranks = ranks.start - first_rank..ranks.end - first_rank;
            let ranks = sorted.ranks.part(ranks, 0..sorted.ranks.columns());
            match statistic {
                Statistic::TrimmedMean(_) if rows > Network::MAX_ROWS => {
                    push_exact_mean(self.level, &ranks, result)
                }
                _ => statistic.push(self.level, rows, &ranks, result),
            }
        }
        result.transpose(first, count);
        if sorted.suspect {
            result.suspect = true;
            for (results, column) in result.floats[first..].chunks_mut(count).zip(first / count..) {
                if (0..rows).any(|row| all.float(row, column).is_nan()) {
                    results.fill(f64::NAN);
                }
            }
        }
    }

    fn compute(&self, tile: &Tile<'_>, result: &mut Unrounded) -> Result<()> {
        let rows = tile.rows();
        let ranks = self.statistics.span(rows)?;
        let first_rank = ranks.start;
        result.reserve(self.width * self.statistics.count(), !self.dtype.is_float());
        let mut take = |sorted: Sorted<'_>| self.push(tile, sorted, first_rank, result);
        if rows <= Network::MAX_ROWS && self.width >= LEAST_NETWORK_COLUMNS {
            Network::new(rows, ranks).sort(self.level, tile, T::ENCODING, &mut take);
            return Ok(());
        }
        let ends = self.statistics.ends(rows)?;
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
                take(self.select(keys, &ends)?);
            }
        }
        Ok(())
    }

    /// The ranks from the first of `ends` to the last. Only those come out in their places, unless all are needed there.
    fn select<'k>(&self, keys: &'k mut [T::Key], ends: &[usize]) -> Result<Sorted<'k>> {
        let extremes =
            keys.iter().fold([keys[0]; 2], |[low, high], &key| [low.min(key), high.max(key)]);
        let suspect =
            extremes.iter().any(|&key| T::ENCODING.is_non_finite(T::ENCODING.toggle(key)));
        let needs_all = match self.statistics.first {
            Statistic::Quantile(_) => false,
            // So few values are added in their order, as after a network.
            Statistic::TrimmedMean(_) => keys.len() <= Network::MAX_ROWS,
            Statistic::MeanNearMedian(_) => true,
        };
        if needs_all || ends.len() > MOST_SELECTED_RANKS {
            keys.sort_unstable();
        } else {
            place_ranks(keys, 0, ends);
        }
        let ranks = ends[0]..ends[ends.len() - 1] + 1;
        let wanted = &mut keys[ranks.clone()];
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
