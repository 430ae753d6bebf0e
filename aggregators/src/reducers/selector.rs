//! Finds the value of one rank, mostly in one round over the values.
//!
//! A sample gives a bracket that very likely has the rank. A round counts the values below the bracket
//! and at its two ends, and keeps those strictly inside. So values that repeat, as differences of bf16 do,
//! take no room. If the bracket misses, or more values are inside than there is room for, a histogram
//! gives the next round a bracket that is certain.

use alloc::{vec, vec::Vec};

use crate::{
    Level,
    kernels::{Bracket, Counts, SIFTED_AT_ONCE, sift},
    reducer::Sample,
};

/// How many standard errors of the sample's rank a bracket reaches to each side.
const REACH: f64 = 3.5;
const CELLS: usize = 512;
/// Each histogram takes 9 of a value's 64 bits, so only values that change between rounds need more.
const MOST_ROUNDS: u32 = 16;

#[derive(Default)]
pub(super) struct Selector {
    count: u64,
    /// From 0.
    pub rank: u64,
    phase: Phase,
    rounds: u32,
    counts: Counts,
    /// The sample, or the values inside the bracket that are not in the histogram.
    kept: Vec<f64>,
    room: usize,
    /// It is empty until the room is used up.
    histogram: Vec<Cell>,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Idle,
    Sampling(Sample),
    Sifting(Bracket),
    Found(f64),
}

#[derive(Clone, Copy)]
struct Cell {
    count: u64,
    least: f64,
    greatest: f64,
}

/// What a selector holds beside the values that it has room for.
pub(super) fn bytes_beside_room(may_overflow: bool) -> u64 {
    let histogram = if may_overflow { CELLS * size_of::<Cell>() } else { 0 };
    (size_of::<Selector>() + 8 * SIFTED_AT_ONCE + histogram) as u64
}

/// Turns the bits of an f64 into a key of the same order, which both zeros share.
fn key(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

/// The value of a rank among values that are no NaN.
fn select(values: &mut [f64], rank: usize) -> f64 {
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

impl Selector {
    /// Starts on so many values, of which it may keep `room`.
    pub fn restart(&mut self, count: u64, room: usize, sample: Option<Sample>) {
        if self.kept.capacity() < room + SIFTED_AT_ONCE {
            // Freed first, so that the old and the new allocation are never held together.
            self.kept = Vec::new();
            self.kept.reserve_exact(room + SIFTED_AT_ONCE);
        }
        self.count = count;
        self.room = room;
        self.rounds = 0;
        self.begin(sample.map_or(Phase::Sifting(Bracket::ALL), Phase::Sampling));
    }

    fn begin(&mut self, phase: Phase) {
        self.phase = phase;
        self.counts = Counts::default();
        self.kept.clear();
        self.histogram.clear();
    }

    /// A zero is found as 0, whichever sign it has.
    pub fn found(&self) -> Option<f64> {
        if let Phase::Found(value) = self.phase { Some(value + 0.0) } else { None }
    }

    pub fn take(&mut self, level: Level, mut values: &[f64]) {
        match self.phase {
            Phase::Sampling(_) => self.kept.extend_from_slice(values),
            Phase::Sifting(bracket) => {
                while !values.is_empty() {
                    if self.kept.len() > self.room {
                        self.count_kept(bracket);
                    }
                    values =
                        sift(level, values, bracket, &mut self.counts, &mut self.kept, self.room);
                }
            }
            Phase::Idle | Phase::Found(_) => {}
        }
    }

    /// Moves the kept values into the histogram, whose cells are equal parts of the bracket's keys.
    fn count_kept(&mut self, bracket: Bracket) {
        if self.histogram.is_empty() {
            let empty = Cell { count: 0, least: f64::INFINITY, greatest: f64::NEG_INFINITY };
            self.histogram = Vec::new();
            self.histogram = vec![empty; CELLS];
        }
        let low = key(bracket.low);
        let shift = (64 - (key(bracket.high) - low).leading_zeros()).saturating_sub(CELLS.ilog2());
        for value in self.kept.drain(..) {
            let cell = &mut self.histogram[((key(value) - low) >> shift) as usize];
            cell.count += 1;
            cell.least = cell.least.min(value);
            cell.greatest = cell.greatest.max(value);
        }
    }

    pub fn end_round(&mut self) {
        self.rounds += 1;
        let next = match self.phase {
            Phase::Idle | Phase::Found(_) => return,
            _ if self.rounds > MOST_ROUNDS => Phase::Found(f64::NAN),
            Phase::Sampling(_) if self.kept.iter().any(|value| value.is_nan()) => {
                Phase::Found(f64::NAN)
            }
            Phase::Sampling(sample) => {
                Phase::Sifting(self.bracket_of_sample(sample.length as usize))
            }
            Phase::Sifting(bracket) => self.narrowed(bracket),
        };
        self.begin(next);
    }

    /// The sample is in stretches of so many values.
    fn bracket_of_sample(&mut self, length: usize) -> Bracket {
        let size = self.kept.len();
        let share = (self.rank as f64 + 0.5) / self.count as f64;
        let middle = ((share * size as f64) as usize).min(size - 1);
        self.kept.extend_from_within(..);
        let (in_order, copy) = self.kept.split_at_mut(size);
        let estimate = select(copy, middle);

        // Neighbors are alike, so the error follows from how much the stretches differ.
        let share_below = |stretch: &[f64]| {
            stretch.iter().filter(|&&value| value < estimate).count() as f64 / length as f64
        };
        let stretches = (size / length) as f64;
        let shares = in_order.chunks_exact(length).map(share_below);
        let mean = shares.clone().sum::<f64>() / stretches;
        let variance = shares.map(|own| (own - mean) * (own - mean)).sum::<f64>() / stretches;
        let of_values = share * (1.0 - share) / size as f64;
        let error = libm::sqrt((variance / stretches).max(of_values));
        // A rank near an end needs some values more than its error says.
        let reach = (REACH * error * size as f64) as usize + 4;

        let (below, above) = copy.split_at_mut(middle);
        Bracket {
            low: middle.checked_sub(reach).map_or(f64::NEG_INFINITY, |rank| select(below, rank)),
            high: if reach < above.len() { select(above, reach) } else { f64::INFINITY },
        }
    }

    /// What follows from a round over all the values.
    fn narrowed(&mut self, bracket: Bracket) -> Phase {
        let Counts { below, up_to_low, up_to_high, has_nan } = self.counts;
        if has_nan {
            return Phase::Found(f64::NAN);
        }
        if self.rank < below {
            return Phase::Sifting(Bracket { high: bracket.low, ..Bracket::ALL });
        }
        if self.rank < up_to_low {
            return Phase::Found(bracket.low);
        }
        if self.rank >= up_to_high {
            return Phase::Sifting(Bracket { low: bracket.high, ..Bracket::ALL });
        }
        let mut rank = self.rank - up_to_low;
        if self.histogram.is_empty() {
            let is_inside = rank < self.kept.len() as u64;
            return Phase::Found(if is_inside {
                select(&mut self.kept, rank as usize)
            } else {
                bracket.high
            });
        }
        self.count_kept(bracket);
        for cell in &self.histogram {
            match rank.checked_sub(cell.count) {
                Some(later) => rank = later,
                None if cell.least == cell.greatest => return Phase::Found(cell.least),
                None => return Phase::Sifting(Bracket { low: cell.least, high: cell.greatest }),
            }
        }
        Phase::Found(bracket.high)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value of a rank, and the rounds over all the values that it took.
    fn found(values: &[f64], rank: usize, room: usize, sampled: &[f64]) -> (f64, u32) {
        let columns = values.len() as u64;
        let sample = Sample { columns, count: sampled.len() as u64 / 8, length: 8 };
        let mut selector = Selector::default();
        selector.restart(columns, room, Some(sample));
        selector.rank = rank as u64;
        selector.take(Level::detect(), sampled);
        selector.end_round();
        while selector.found().is_none() {
            values.chunks(1000).for_each(|some| selector.take(Level::detect(), some));
            selector.end_round();
        }
        (selector.found().unwrap(), selector.rounds - 1)
    }

    fn scattered(count: u64, distinct: u64) -> Vec<f64> {
        (0..count)
            .map(|at| ((at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20) % distinct) as f64 - 9.0)
            .collect()
    }

    #[test]
    fn any_sample_and_any_room_give_the_exact_value() {
        for distinct in [1, 2, 50, 1 << 40] {
            let mut values = scattered(20_000, distinct);
            values.extend([f64::INFINITY, f64::NEG_INFINITY, -0.0, 1e-300]);
            let mut sorted = values.clone();
            sorted.sort_by(f64::total_cmp);
            for rank in [0, 1, 777, 10_000, 20_002, 20_003] {
                for sampled in [&values[..128], &sorted[..128], &sorted[19_876..]] {
                    for room in [256, 30_000] {
                        assert_eq!(found(&values, rank, room, sampled).0, sorted[rank]);
                    }
                }
            }
        }
    }

    #[test]
    fn a_fair_sample_leaves_one_round_and_repeated_values_take_no_room() {
        let values = scattered(200_000, 1 << 40);
        assert_eq!(found(&values, 150_000, 20_000, &values[..4096]).1, 1);
        let values = scattered(200_000, 5);
        assert_eq!(found(&values, 150_000, 2048, &values[..1024]).1, 1);
    }

    #[test]
    fn one_nan_is_the_result() {
        let mut values = scattered(20_000, 1000);
        values[15_000] = f64::NAN;
        assert!(found(&values, 5, 256, &values[..128]).0.is_nan());
    }
}
