//! Finds the keys of some ranks in a few rounds over the same keys, in a fixed amount of memory.

use alloc::{boxed::Box, vec, vec::Vec};

use crate::{Result, StateReader, StateWriter, error::require};

/// So two seekers stay within the nearest cache.
const MOST_CELLS: usize = 1 << 11;
/// Many seekers share about so many cells, and take more rounds for it.
const SHARED_CELLS: usize = 1 << 16;
const LEAST_CELLS: usize = 1 << 6;

/// A seeker for each of some ranks. The ranges of two are the same or lie apart, so a key goes to one at most.
pub(crate) struct Seekers {
    all: Vec<Seeker>,
    /// One for each range that is still looked at, in their order.
    leaders: Vec<Leader>,
}

#[derive(Clone, Copy)]
struct Leader {
    low: u64,
    seeker: usize,
}

impl Seekers {
    fn cells_of_each(count: usize) -> usize {
        (SHARED_CELLS / count.next_power_of_two()).clamp(LEAST_CELLS, MOST_CELLS)
    }

    /// The heap of so many.
    pub fn bytes(count: usize) -> usize {
        count * (8 * Self::cells_of_each(count) + size_of::<Seeker>() + size_of::<Leader>())
    }

    /// About how many rounds so many take, for keys of so many bytes.
    pub fn rounds(count: usize, key_bytes: usize) -> u32 {
        let with_most_cells = key_bytes.ilog2() + 1;
        (with_most_cells * MOST_CELLS.ilog2()).div_ceil(Self::cells_of_each(count).ilog2())
    }

    /// Starts with every key of so many bits.
    pub fn new(count: usize, bits: u32) -> Self {
        let all = (0..count).map(|_| Seeker::new(bits, Self::cells_of_each(count))).collect();
        let mut seekers = Self { all, leaders: Vec::with_capacity(count) };
        seekers.choose_leaders();
        seekers
    }

    /// Starts again, with one seeker's cells allocated at a time.
    pub fn reset(&mut self, bits: u32) {
        let cells = Self::cells_of_each(self.all.len());
        self.all.fill_with(|| Seeker::new(bits, cells));
        self.choose_leaders();
    }

    /// What [`reset`](Self::reset) allocates.
    pub const RESET_BYTES: usize = 8 * MOST_CELLS;

    fn choose_leaders(&mut self) {
        let unfinished = self.all.iter().enumerate().filter(|(_, it)| it.found().is_none());
        self.leaders.clear();
        self.leaders.extend(unfinished.map(|(seeker, it)| Leader { low: it.low, seeker }));
        self.leaders.sort_unstable_by_key(|leader| (leader.low, leader.seeker));
        self.leaders.dedup_by_key(|leader| leader.low);
    }

    /// The seeker whose range may have this key.
    #[inline(always)]
    fn leader_of(&self, key: u64) -> Option<usize> {
        let up_to_key = self.leaders.partition_point(|leader| leader.low <= key);
        Some(self.leaders[up_to_key.checked_sub(1)?].seeker)
    }

    #[inline(always)]
    pub fn take(&mut self, keys: impl Iterator<Item = u64> + Clone) {
        // For a few, a scan each is faster than a search for each key.
        if self.leaders.len() <= 4 {
            for leader in &self.leaders {
                self.all[leader.seeker].take(keys.clone());
            }
            return;
        }
        for key in keys {
            if let Some(seeker) = self.leader_of(key) {
                self.all[seeker].take(core::iter::once(key));
            }
        }
    }

    /// Gives each seeker its rank, once the first round has counted the keys. Returns the least key and the greatest.
    pub fn aim(&mut self, ranks: impl Iterator<Item = usize>) -> [u64; 2] {
        for (seeker, rank) in self.all.iter_mut().zip(ranks) {
            seeker.rank = rank as u64;
        }
        [self.all[0].least, self.all[0].greatest]
    }

    /// Ends a round.
    pub fn narrow(&mut self) {
        for follower in 0..self.all.len() {
            if let Some(leader) = self.leader_of(self.all[follower].low)
                && let Ok([follower, leader]) = self.all.get_disjoint_mut([follower, leader])
                && follower.is_like(leader)
            {
                follower.copy_round(leader);
            }
        }
        self.all.iter_mut().for_each(Seeker::narrow);
        self.choose_leaders();
    }

    pub fn are_done(&self) -> bool {
        self.leaders.is_empty()
    }

    /// The key of one seeker, once it is known.
    pub fn found(&self, seeker: usize) -> Option<u64> {
        self.all[seeker].found()
    }

    pub fn save(&self, state: &mut StateWriter) {
        for seeker in &self.all {
            seeker.save(state);
        }
    }

    pub fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        for seeker in &mut self.all {
            seeker.load(state)?;
        }
        self.choose_leaders();
        Ok(())
    }
}

/// Each round counts the keys in equal parts of a range, and goes on with the part that has the
/// rank. Once few enough keys are left, they are collected.
struct Seeker {
    low: u64,
    high: u64,
    /// The rank among the keys in the range.
    rank: u64,
    is_collecting: bool,
    /// The number of keys that this round has found in the range, their least and their greatest.
    seen: u64,
    least: u64,
    greatest: u64,
    cells: Box<[u64]>,
}

impl Seeker {
    /// Starts with every key of so many bits. The number of cells is a power of two.
    fn new(bits: u32, cells: usize) -> Self {
        let high = u64::MAX >> (64 - bits);
        let cells = vec![0; cells].into();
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
    fn found(&self) -> Option<u64> {
        (self.low == self.high).then_some(self.low)
    }

    /// Whether `other` would make the same of every key.
    fn is_like(&self, other: &Self) -> bool {
        self.low == other.low
            && self.high == other.high
            && self.is_collecting == other.is_collecting
    }

    /// Takes over the round of one that [`is_like`](Self::is_like) it.
    fn copy_round(&mut self, other: &Self) {
        self.seen = other.seen;
        self.least = other.least;
        self.greatest = other.greatest;
        self.cells.copy_from_slice(&other.cells);
    }

    fn shift(&self) -> u32 {
        (64 - (self.high - self.low).leading_zeros()).saturating_sub(self.cells.len().ilog2())
    }

    #[inline(always)]
    fn take(&mut self, keys: impl Iterator<Item = u64>) {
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
    fn narrow(&mut self) {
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

    fn save(&self, state: &mut StateWriter) {
        let Self { low, high, rank, is_collecting, seen, least, greatest, .. } = *self;
        let numbers = [low, high, rank, is_collecting.into(), seen, least, greatest];
        for &number in numbers.iter().chain(&self.cells) {
            state.count(number);
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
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
