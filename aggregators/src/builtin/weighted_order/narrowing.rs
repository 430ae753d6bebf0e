//! Finds the keys at some positions of the line of weights, in a few rounds and a fixed amount of memory.
//!
//! Each round adds up the weights in equal parts of a range of keys, and goes on with the part that has the position.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{keys::Extremes, window::Run};
use crate::{Result, StateReader, StateWriter, error::require};

/// They take 64 KiB, and the open ranges of a column share them.
const LEAST_CELLS: usize = 1 << 11;
/// A long list has more cells, so that each round still finds six bits of every key.
const LEAST_CELLS_OF_TARGET: usize = 1 << 6;
/// For so few ranges, a scan each is faster than a search for each key.
const MOST_SCANS: usize = 4;

/// The key of one row in a column, and its weight.
#[derive(Clone, Copy)]
pub(super) struct Weighted {
    pub key: u64,
    pub units: u128,
}

/// What a round has found in one part of a range.
#[derive(Clone, Copy)]
struct Cell {
    units: u128,
    keys: Extremes,
}

impl Cell {
    const EMPTY: Self = Self { units: 0, keys: Extremes::NONE };
}

/// What is known of the key at one position. The ranges of two targets are the same or lie apart.
#[derive(Clone, Copy)]
struct Target {
    low: u64,
    high: u64,
    /// Where the keys from `low` to `high` start on the line.
    start: u128,
    /// Where they end, once they are only one.
    end: Option<u128>,
}

/// Keys that some target is still among, cut into cells.
#[derive(Clone, Copy)]
struct OpenRange {
    low: u64,
    span: u64,
    /// A cell has `2^shift` keys.
    shift: u32,
    first_cell: usize,
}

impl OpenRange {
    #[inline(always)]
    fn take(&self, row: Weighted, cells: &mut [Cell]) {
        let offset = row.key.wrapping_sub(self.low);
        if offset <= self.span && row.units != 0 {
            let cell = &mut cells[self.first_cell + (offset >> self.shift) as usize];
            cell.units = cell.units.wrapping_add(row.units);
            cell.keys = cell.keys.with(row.key);
        }
    }

    /// The target within the cell that has its position. Rows that changed between rounds give some key, and no panic.
    fn narrowed(&self, target: Target, position: u128, cells: &[Cell]) -> Target {
        let used = (self.span >> self.shift) as usize + 1;
        let mut start = target.start;
        for (index, cell) in cells[self.first_cell..][..used].iter().enumerate() {
            let end = start.saturating_add(cell.units);
            if position < end {
                let cell_low = self.low + ((index as u64) << self.shift);
                let cell_high = cell_low.saturating_add((1 << self.shift) - 1);
                let low = cell.keys.least.clamp(cell_low, cell_high);
                let high = cell.keys.greatest.clamp(low, cell_high);
                return Target { low, high, start, end: (low == high).then_some(end) };
            }
            start = end;
        }
        Target { high: target.low, end: Some(target.start), ..target }
    }
}

/// The search for some positions in one column.
pub(super) struct Narrowing {
    targets: Box<[Target]>,
    /// In the order of their keys.
    open: Vec<OpenRange>,
    cells: Box<[Cell]>,
}

impl Narrowing {
    fn cell_count(targets: usize) -> usize {
        (targets * LEAST_CELLS_OF_TARGET).max(LEAST_CELLS)
    }

    /// The heap of one with so many targets.
    pub fn bytes(targets: usize) -> usize {
        let of_target = size_of::<Target>() + size_of::<OpenRange>();
        targets * of_target + Self::cell_count(targets) * size_of::<Cell>()
    }

    /// About how many rounds it takes to tell apart keys that differ in so many bits.
    pub fn rounds(targets: usize, bits: u32) -> u32 {
        let of_first = Self::cell_count(targets).ilog2();
        let of_later = (Self::cell_count(targets) / targets).ilog2();
        1 + bits.saturating_sub(of_first).div_ceil(of_later)
    }

    /// Makes one that looks for nothing until it is [started](Self::start).
    pub fn new(targets: usize) -> Self {
        Self {
            targets: vec![Target { low: 0, high: 0, start: 0, end: Some(0) }; targets].into(),
            open: Vec::with_capacity(targets),
            cells: vec![Cell::EMPTY; Self::cell_count(targets)].into(),
        }
    }

    /// Starts over, among the keys between these two.
    pub fn start(&mut self, keys: Extremes) {
        let high = keys.greatest.max(keys.least);
        self.targets.fill(Target { low: keys.least, high, start: 0, end: None });
        self.begin_round();
    }

    fn begin_round(&mut self) {
        self.open.clear();
        for target in self.targets.iter().filter(|target| target.end.is_none()) {
            let span = target.high - target.low;
            self.open.push(OpenRange { low: target.low, span, shift: 0, first_cell: 0 });
        }
        self.open.sort_unstable_by_key(|range| range.low);
        self.open.dedup_by_key(|range| range.low);
        let cell_bits = (self.cells.len() / self.open.len().max(1)).ilog2();
        for (index, range) in self.open.iter_mut().enumerate() {
            range.shift = (u64::BITS - range.span.leading_zeros()).saturating_sub(cell_bits);
            range.first_cell = index << cell_bits;
        }
        self.cells.fill(Cell::EMPTY);
    }

    #[inline(always)]
    pub fn take(&mut self, rows: impl Iterator<Item = Weighted> + Clone) {
        if self.open.len() <= MOST_SCANS {
            for &range in &self.open {
                for row in rows.clone() {
                    range.take(row, &mut self.cells);
                }
            }
            return;
        }
        for row in rows {
            range_of(&self.open, row.key).take(row, &mut self.cells);
        }
    }

    /// Ends a round. There is a position for each target, and always the same.
    pub fn narrow(&mut self, positions: impl Iterator<Item = u128>) {
        if self.is_done() {
            return;
        }
        for (target, position) in self.targets.iter_mut().zip(positions) {
            if target.end.is_none() {
                *target = range_of(&self.open, target.low).narrowed(*target, position, &self.cells);
            }
        }
        self.begin_round();
    }

    pub fn is_done(&self) -> bool {
        self.open.is_empty()
    }

    /// What a target has found, once it [is done](Self::is_done).
    pub fn run(&self, target: usize) -> Run {
        let Target { low, start, end, .. } = self.targets[target];
        Run { key: low, start, end: end.unwrap_or(start) }
    }

    pub fn save(&self, state: &mut StateWriter) {
        for target in &self.targets {
            state.count(target.low);
            state.count(target.high);
            state.integer(target.start as i128);
            state.count(target.end.is_some().into());
            state.integer(target.end.unwrap_or(0) as i128);
        }
        // Most cells are empty, and all of them between rounds.
        let filled = self.cells.iter().enumerate().filter(|(_, cell)| cell.units != 0);
        state.count(filled.clone().count() as u64);
        for (index, cell) in filled {
            state.count(index as u64);
            state.integer(cell.units as i128);
            state.count(cell.keys.least);
            state.count(cell.keys.greatest);
        }
    }

    pub fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for target in &mut self.targets {
            let low = state.count()?;
            let high = state.count()?;
            let start = state.integer()? as u128;
            let is_found = state.count()? != 0;
            let end = state.integer()? as u128;
            require!(low <= high, "the state holds an impossible selection");
            *target = Target { low, high, start, end: is_found.then_some(end) };
        }
        self.begin_round();
        for _ in 0..state.count()? {
            let index = state.count()?;
            let units = state.integer()? as u128;
            let keys = Extremes { least: state.count()?, greatest: state.count()? };
            require!(index < self.cells.len() as u64, "the state holds an impossible selection");
            self.cells[index as usize] = Cell { units, keys };
        }
        Ok(())
    }
}

/// The only one of some ranges that may have this key.
#[inline(always)]
fn range_of(open: &[OpenRange], key: u64) -> &OpenRange {
    &open[open.partition_point(|range| range.low <= key).saturating_sub(1)]
}
