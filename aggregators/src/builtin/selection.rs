//! Order statistics in several rounds, with a state that does not grow with the rows.
//!
//! For more rows than a sorting network takes, the bits are those of `order`.

use alloc::{boxed::Box, vec::Vec};
use core::{marker::PhantomData, ops::Range};

use super::{
    exact_sum::ExactSum,
    order::{Order, Statistic},
    seeker::{CELLS, Seeker},
};
use crate::{
    Accumulator, DType, Description, Error, ErrorKind, Factory, Intrinsic, Level, Registry, Result,
    Size, StateReader, StateWriter, Tile, Unrounded,
    dtype::by_dtype,
    error::{invalid, require},
    kernels::Keyed,
};

pub(super) struct InRounds(pub Order);

impl Factory for InRounds {
    fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description> {
        let (dtype, _, statistic) = self.0.check(intrinsic)?;
        statistic.ranks(rows as usize)?;
        let is_trimmed = matches!(statistic, Statistic::TrimmedMean(_));
        let rounds = dtype.size().ilog2() + 1 + u32::from(is_trimmed);
        let state = Size::new(256, (2 * 8 * CELLS + size_of::<Column>()) as u64);
        Ok(Description {
            mergeable: false,
            scratch_bytes: (8 * CELLS + size_of::<Column>()) as u64,
            notices_non_finite: true,
            rounds,
            ..Description::new(state, if is_trimmed { 36.0 } else { 18.0 })
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        let ((dtype, width, statistic), level) = (self.0.check(intrinsic)?, registry.level());
        let columns = (0..width).map(|_| Column::new(dtype)).collect();
        let common = Common { level, dtype, statistic, phase: Phase::First, rows: 0, columns };
        Ok(by_dtype!(dtype, T,
            float => Box::new(Selection::<T>(common, PhantomData)),
            integer => Box::new(Selection::<T>(common, PhantomData))))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Also counts the rows.
    First,
    Narrowing,
    /// Adds up what lies between the two ranks.
    Summing,
    Done,
}

struct Column {
    /// For the first and the last rank that the result is made of.
    seekers: [Seeker; 2],
    /// The least and the greatest of all keys, which tell of any NaN or infinity.
    ends: [u64; 2],
    /// The keys up to the first rank's, and those below the last rank's.
    counts: [u64; 2],
    between: ExactSum,
}

impl Column {
    fn new(dtype: DType) -> Self {
        let seeker = Seeker::new(8 * dtype.size() as u32);
        let seekers = [seeker.clone(), seeker];
        Self { seekers, ends: [0; 2], counts: [0; 2], between: ExactSum::ZERO }
    }

    fn found(&self) -> Option<[u64; 2]> {
        Some([self.seekers[0].found()?, self.seekers[1].found()?])
    }
}

struct Common {
    level: Level,
    dtype: DType,
    statistic: Statistic,
    phase: Phase,
    rows: u64,
    columns: Vec<Column>,
}

struct Selection<T>(Common, PhantomData<T>);

impl<T: Keyed> Selection<T> {
    const MIDDLE: u64 = 1 << (8 * size_of::<T>() - 1);

    #[inline(always)]
    fn key(bits: T::Key) -> u64 {
        (Into::<i64>::into(T::ENCODING.toggle(bits)) as u64).wrapping_add(Self::MIDDLE)
    }

    fn bits(key: u64) -> T::Key {
        let signed = T::Key::try_from(key.wrapping_sub(Self::MIDDLE) as i64);
        T::ENCODING.toggle(signed.unwrap_or(bytemuck::Zeroable::zeroed()))
    }

    fn push(&self, column: &Column, ranks: Range<usize>, result: &mut Unrounded) -> Result<()> {
        let Common { level, dtype, statistic, rows, .. } = self.0;
        let [first, last] = column.found().ok_or_else(unfinished)?;
        let bits = [first, last, column.ends[0], column.ends[1]].map(Self::bits);
        let values = Tile::strided(dtype, bytemuck::cast_slice(&bits), 4, 1, 1)?;
        if let Statistic::TrimmedMean(_) = statistic {
            let mut sum = column.between.clone();
            let count = ranks.len() as u64;
            let of_first = column.counts[0].saturating_sub(ranks.start as u64).min(count);
            let of_last = (ranks.end as u64).saturating_sub(column.counts[1]);
            sum.add(&values, (0, 0), of_first);
            sum.add(&values, (1, 0), of_last.min(count - of_first));
            sum.push_mean(count, &values, result);
        } else {
            statistic.push(level, rows as usize, &values.part(0..ranks.len(), 0..1), result);
        }
        let ends = [values.float(2, 0), values.float(3, 0)];
        result.suspect |= ends.iter().any(|end| !end.is_finite());
        if let Some(value) = result.floats.last_mut().filter(|_| ends.iter().any(|x| x.is_nan())) {
            *value = f64::NAN;
        }
        Ok(())
    }
}

fn unfinished() -> Error {
    let message = "the selection needs its rows again, for as long as `next_round` says so";
    Error::new(ErrorKind::FailedPrecondition, message)
}

impl<T: Keyed + Send> Accumulator for Selection<T> {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        let (Self(Common { phase, rows, columns, .. }, _), tile) = (self, &inputs[0]);
        *rows += if *phase == Phase::First { tile.rows() as u64 } else { 0 };
        let flat = tile.reshaped(1, tile.rows()).map(|flat| flat.row::<T::Key>(0));
        for (index, column) in columns.iter_mut().enumerate() {
            let keys = || (0..tile.rows()).map(|row| Self::key(tile.row_onward(row)[index]));
            if let (Phase::Summing, Some([first, last])) = (*phase, column.found()) {
                for (row, key) in keys().enumerate() {
                    column.counts[0] += u64::from(key <= first);
                    column.counts[1] += u64::from(key < last);
                    if first < key && key < last {
                        column.between.add(tile, (row, index), 1);
                    }
                }
            }
            let distinct = if column.seekers[0].is_like(&column.seekers[1]) { 1 } else { 2 };
            for seeker in column.seekers[..distinct].iter_mut().filter(|it| it.found().is_none()) {
                match flat {
                    Some(flat) => seeker.take(flat.iter().map(|&bits| Self::key(bits))),
                    None => seeker.take(keys()),
                }
            }
        }
    }

    fn next_round(&mut self) -> bool {
        let Common { statistic, phase, rows, columns, .. } = &mut self.0;
        let Ok(ranks) = statistic.ranks(*rows as usize) else { return false };
        for Column { seekers: [first, last], ends, .. } in columns.iter_mut() {
            if first.is_like(last) {
                last.copy_round(first);
            }
            if *phase == Phase::First {
                *ends = [first.least, first.greatest];
                (first.rank, last.rank) = (ranks.start as u64, ranks.end as u64 - 1);
            }
            first.narrow();
            last.narrow();
        }
        *phase = match (*phase, statistic) {
            _ if columns.iter().any(|column| column.found().is_none()) => Phase::Narrowing,
            (Phase::First | Phase::Narrowing, Statistic::TrimmedMean(_)) => Phase::Summing,
            _ => Phase::Done,
        };
        *phase != Phase::Done
    }

    fn merge(&mut self, _: &dyn Accumulator) -> Result<()> {
        Err(invalid!("a selection in rounds cannot be merged"))
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let Common { dtype, statistic, phase, rows, columns, .. } = &self.0;
        let ranks = statistic.ranks(*rows as usize)?;
        if *phase != Phase::Done {
            return Err(unfinished());
        }
        outputs[0].reserve(columns.len(), !dtype.is_float());
        columns.iter().try_for_each(|column| self.push(column, ranks.clone(), &mut outputs[0]))
    }

    fn reset(&mut self) {
        (self.0.phase, self.0.rows) = (Phase::First, 0);
        for Column { seekers, ends, counts, between } in &mut self.0.columns {
            // One at a time, which is what its scratch space allows.
            seekers.fill_with(|| Seeker::new(8 * size_of::<T>() as u32));
            (*ends, *counts, *between) = ([0; 2], [0; 2], ExactSum::ZERO);
        }
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.0.phase as u64);
        state.count(self.0.rows);
        for Column { seekers, ends, counts, between } in &self.0.columns {
            seekers.iter().for_each(|seeker| seeker.save(state));
            ends.iter().chain(counts).for_each(|&number| state.count(number));
            between.save(state);
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        let phases = [Phase::First, Phase::Narrowing, Phase::Summing, Phase::Done];
        let (phase, rows) = (state.count()?, state.count()?);
        require!(phase < 4 && rows < 1 << 62, "the state holds an impossible selection");
        (self.0.phase, self.0.rows) = (phases[phase as usize], rows);
        for Column { seekers, ends, counts, between } in &mut self.0.columns {
            seekers.iter_mut().try_for_each(|seeker| seeker.load(state))?;
            for number in ends.iter_mut().chain(counts) {
                *number = state.count()?;
            }
            between.load(state)?;
        }
        Ok(())
    }
}
