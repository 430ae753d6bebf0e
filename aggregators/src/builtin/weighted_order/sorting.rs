//! Finds the windows of short columns by sorting them.
//!
//! A sorting network moves nothing beside its keys, so the number of the row takes the place of a key's last bits.
//! The rare column that those bits would have put in another order is sorted again by itself.

use alloc::{vec, vec::Vec};

use super::{
    WeightedOrder,
    keys::{Extremes, read_keys},
    units::WeightSummary,
    window::{Blend, Goal, Mean, Run, Window, push_pair},
};
use crate::{
    DType, Level, Result, Tile, Unrounded,
    builtin::{order::LEAST_NETWORK_COLUMNS, weights},
    kernels::{Keyed, Network, Sorted},
};

const ROW_MASK: u64 = Network::MAX_ROWS.next_power_of_two() as u64 - 1;
/// The keys of a block of columns, unless the least block has more.
const BLOCK_VALUES: usize = 8192;
/// The columns of the widest vector.
const LEAST_BLOCK_COLUMNS: usize = 8;

fn block_columns(rows: usize) -> usize {
    (BLOCK_VALUES / rows / LEAST_BLOCK_COLUMNS).max(1) * LEAST_BLOCK_COLUMNS
}

/// What [`push_results`] allocates for at most so many rows, beside the windows.
pub(super) fn scratch_bytes(rows: usize) -> usize {
    let block = BLOCK_VALUES.max(rows * LEAST_BLOCK_COLUMNS) * size_of::<u64>();
    let row = size_of::<u32>() + size_of::<&[u8]>() + size_of::<Entry>() + 2 * size_of::<u128>();
    2 * block + rows * row + Network::bytes(rows)
}

pub(super) fn operations(goal: &Goal, rows: usize) -> f64 {
    let of_result = match goal {
        Goal::Median => 350.0,
        Goal::Quantiles(_) => 800.0,
    };
    let sorting = 2.0 * Network::new(rows, 0..rows).comparisons();
    25.0 + sorting + of_result * goal.count() as f64 / rows as f64
}

/// Appends the results of at most [`Network::MAX_ROWS`] rows.
pub(super) fn push_results(
    level: Level,
    order: &WeightedOrder,
    values: &Tile<'_>,
    weights: &Tile<'_>,
    result: &mut Unrounded,
) -> Result<()> {
    let weight_of = weights::column(weights);
    let mut summary = WeightSummary::NONE;
    let mut weighty = Vec::with_capacity(values.rows());
    for row in (0..values.rows()).filter(|&row| weight_of(row) > 0.0) {
        summary.add(weight_of(row));
        weighty.push(row as u32);
    }
    let scale = summary.scale();
    let units: Vec<_> = weighty.iter().map(|&row| scale.units(weight_of(row as usize))).collect();
    let windows = order.goal.windows(&summary, units.iter().sum())?;

    let rows = weighty.len();
    let mut list = Vec::with_capacity(rows);
    let values = values.picked(&weighty, &mut list);
    let mut column = Column::new(order.dtype, units, windows);
    if order.width < LEAST_NETWORK_COLUMNS {
        push_narrow(&values, &mut column, result);
        Ok(())
    } else {
        push_wide(level, &values, &mut column, result)
    }
}

fn push_narrow(values: &Tile<'_>, column: &mut Column, result: &mut Unrounded) {
    let mut keys = vec![0; values.rows()];
    for index in 0..values.columns() {
        read_keys(&values.part(0..values.rows(), index..index + 1), &mut keys);
        column.fill(keys.iter().enumerate().map(|(row, &key)| Entry { key, row }));
        column.push(result);
    }
}

fn push_wide(
    level: Level,
    values: &Tile<'_>,
    column: &mut Column,
    result: &mut Unrounded,
) -> Result<()> {
    let rows = values.rows();
    let network = Network::new(rows, 0..rows);
    let at_once = block_columns(rows).min(values.columns());
    let mut keys = vec![0; rows * at_once];
    let mut tagged = vec![0; rows * at_once];
    for start in (0..values.columns()).step_by(at_once) {
        let width = at_once.min(values.columns() - start);
        let keys = &mut keys[..rows * width];
        let tagged = &mut tagged[..rows * width];
        read_keys(&values.part(0..rows, start..start + width), keys);
        tag_with_rows(values.dtype(), keys, width, tagged);
        let mut done = 0;
        let mut take = |Sorted { ranks, .. }: Sorted<'_>| {
            let all = ranks.row_onward::<u64>(0);
            let stride = ranks.stride().expect("sorted ranks lie in one buffer") / size_of::<u64>();
            for lane in 0..ranks.columns() {
                column.fill((0..rows).map(|rank| {
                    let row = (all[rank * stride + lane] & ROW_MASK) as usize;
                    Entry { key: keys[row * width + done + lane], row }
                }));
                column.push(result);
            }
            done += ranks.columns();
        };
        network.sort(level, &Tile::new(tagged, rows, width)?, u64::ENCODING, &mut take);
    }
    Ok(())
}

/// Writes the leading bits of each key, and then its row.
fn tag_with_rows(dtype: DType, keys: &[u64], width: usize, tagged: &mut [u64]) {
    let mut least = 0;
    let mut shift = u64::BITS - 8 * dtype.size() as u32;
    // Most integers of 64 bits differ only in their last bits.
    if shift == 0 && !dtype.is_float() {
        let extremes = keys.iter().copied().fold(Extremes::NONE, Extremes::with);
        least = extremes.least;
        shift = ((extremes.greatest - least) | 1).leading_zeros();
    }
    let rows = tagged.chunks_exact_mut(width).zip(keys.chunks_exact(width));
    for (row, (tagged, keys)) in rows.enumerate() {
        for (tagged, key) in tagged.iter_mut().zip(keys) {
            *tagged = ((key - least) << shift) & !ROW_MASK | row as u64;
        }
    }
}

#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    row: usize,
}

/// One column at a time, sorted.
struct Column {
    dtype: DType,
    /// Those of each row.
    units: Vec<u128>,
    windows: Vec<Window>,
    entries: Vec<Entry>,
    /// Where each entry ends on the line.
    ends: Vec<u128>,
}

impl Column {
    fn new(dtype: DType, units: Vec<u128>, windows: Vec<Window>) -> Self {
        let entries = vec![Entry { key: 0, row: 0 }; units.len()];
        let ends = vec![0; units.len()];
        Self { dtype, units, windows, entries, ends }
    }

    /// Takes an entry for each row. They cost least if they come in order.
    #[inline(always)]
    fn fill(&mut self, entries: impl Iterator<Item = Entry>) {
        let mut is_sorted = true;
        let mut previous = 0;
        for (place, entry) in self.entries.iter_mut().zip(entries) {
            is_sorted &= previous <= entry.key;
            previous = entry.key;
            *place = entry;
        }
        if !is_sorted {
            self.entries.sort_unstable_by_key(|entry| entry.key);
        }
        let mut sum = 0;
        for (end, entry) in self.ends.iter_mut().zip(&self.entries) {
            sum += self.units[entry.row];
            *end = sum;
        }
    }

    fn rank_at(&self, position: u128) -> usize {
        self.ends.partition_point(|&end| end <= position)
    }

    fn run_of(&self, rank: usize) -> Run {
        let key = self.entries[rank].key;
        let lesser = self.entries[..rank].iter().rposition(|entry| entry.key < key);
        let equal = self.entries[rank..].iter().take_while(|entry| entry.key == key).count();
        let start = lesser.map_or(0, |lesser| self.ends[lesser]);
        Run { key, start, end: self.ends[rank + equal - 1] }
    }

    fn push(&self, result: &mut Unrounded) {
        let first_result = result.floats.len();
        for window in &self.windows {
            let first = self.rank_at(window.first);
            // It is seldom more than a few ranks further.
            let last =
                first + self.ends[first..].iter().take_while(|&&end| end <= window.last).count();
            match window.blend {
                Blend::Pair { fraction } => {
                    let keys = [self.entries[first].key, self.entries[last].key];
                    push_pair(self.dtype, keys, fraction, result);
                }
                Blend::Mean(stretch) => {
                    let mean =
                        Mean::new(self.dtype, stretch, self.run_of(first), self.run_of(last));
                    let inner = self.entries[first..last].iter().filter(|it| mean.is_inner(it.key));
                    let terms = inner.map(|entry| mean.term(entry.key, self.units[entry.row]));
                    mean.push(terms.fold(0, i128::wrapping_add), result);
                }
            }
        }
        let least = self.entries[0].key;
        let greatest = self.entries[self.entries.len() - 1].key;
        Extremes { least, greatest }.mark(self.dtype, first_result, result);
    }
}
