//! Finds the key of one rank in a few rounds over the same keys, in a fixed amount of memory.

use alloc::{boxed::Box, vec};

use crate::{Result, StateReader, StateWriter, error::require};

/// So two seekers stay within the nearest cache.
pub(crate) const CELLS: usize = 1 << 11;

/// Each round counts the keys in equal parts of a range, and goes on with the part that has the
/// rank. Once few enough keys are left, they are collected.
#[derive(Clone)]
pub(crate) struct Seeker {
    low: u64,
    high: u64,
    /// The rank among the keys in the range.
    pub rank: u64,
    is_collecting: bool,
    /// The number of keys that this round has found in the range, their least and their greatest.
    pub seen: u64,
    pub least: u64,
    pub greatest: u64,
    cells: Box<[u64]>,
}

impl Seeker {
    /// Starts with every key of so many bits.
    pub fn new(bits: u32) -> Self {
        let high = u64::MAX >> (64 - bits);
        let cells = vec![0; CELLS].into();
        Self {
            low: 0,
            high,
            rank: 0,
            is_collecting: false,
            seen: 0,
            least: high,
            greatest: 0,
            cells,
        }
    }

    /// The key, once it is known.
    pub fn found(&self) -> Option<u64> {
        (self.low == self.high).then_some(self.low)
    }

    /// Whether `other` would make the same of every key.
    pub fn is_like(&self, other: &Self) -> bool {
        self.low == other.low
            && self.high == other.high
            && self.is_collecting == other.is_collecting
    }

    /// Takes over the round of one that [`is_like`](Self::is_like) it.
    pub fn copy_round(&mut self, other: &Self) {
        self.seen = other.seen;
        self.least = other.least;
        self.greatest = other.greatest;
        self.cells.copy_from_slice(&other.cells);
    }

    fn shift(&self) -> u32 {
        (64 - (self.high - self.low).leading_zeros()).saturating_sub(self.cells.len().ilog2())
    }

    #[inline(always)]
    pub fn take(&mut self, keys: impl Iterator<Item = u64>) {
        let low = self.low;
        let span = self.high - self.low;
        let shift = self.shift();
        let mut seen = self.seen;
        let mut least = self.least;
        let mut greatest = self.greatest;
        for key in keys.filter(|key| key.wrapping_sub(low) <= span) {
            if self.is_collecting {
                self.cells[seen as usize & (self.cells.len() - 1)] = key;
            } else {
                self.cells[((key - low) >> shift) as usize] += 1;
            }
            seen += 1;
            least = least.min(key);
            greatest = greatest.max(key);
        }
        self.seen = seen;
        self.least = least;
        self.greatest = greatest;
    }

    /// Ends a round. Keys that differ from those of the last round give some key, and no panic.
    pub fn narrow(&mut self) {
        let shift = self.shift();
        let cells = self.cells.len();
        let used = if self.is_collecting { cells.min(self.seen as usize) } else { cells };
        if self.found().is_some() || self.rank >= self.seen {
            self.high = self.low;
        } else if self.is_collecting {
            let keys = &mut self.cells[..used];
            let (_, &mut key, _) = keys.select_nth_unstable(self.rank as usize % cells);
            self.low = key;
            self.high = self.low;
        } else {
            let mut cell = 0;
            while cell + 1 < cells && self.rank >= self.cells[cell] {
                self.rank -= self.cells[cell];
                cell += 1;
            }
            let start = self.low.saturating_add((cell as u64) << shift);
            self.low = start.max(self.least);
            self.high = start.saturating_add((1 << shift) - 1).min(self.greatest).max(self.low);
            self.is_collecting = self.cells[cell] <= cells as u64;
        }
        self.seen = 0;
        self.least = u64::MAX;
        self.greatest = 0;
        self.cells[..used].fill(0);
    }

    pub fn save(&self, state: &mut StateWriter) {
        let Self { low, high, rank, is_collecting, seen, least, greatest, .. } = *self;
        let numbers = [low, high, rank, is_collecting.into(), seen, least, greatest];
        for &number in numbers.iter().chain(&self.cells) {
            state.count(number);
        }
    }

    pub fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        self.low = state.count()?;
        self.high = state.count()?;
        self.rank = state.count()?;
        self.is_collecting = state.count()? != 0;
        self.seen = state.count()?;
        self.least = state.count()?;
        self.greatest = state.count()?;
        for cell in &mut self.cells {
            *cell = state.count()?;
        }
        let are_counts = self.is_collecting || self.cells.iter().all(|&cell| cell <= self.seen);
        require!(
            self.low <= self.high && self.seen < 1 << 62 && are_counts,
            "the state holds an impossible selection"
        );
        Ok(())
    }
}
