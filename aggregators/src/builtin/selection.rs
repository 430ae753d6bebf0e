//! Order statistics in several rounds, with a state that does not grow with the rows.
//!
//! For more rows than a sorting network takes, the bits are those of `order`.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use super::{
    exact_sum::ExactSum,
    order::{Order, OrderSpec},
    statistic::Statistic,
};
use crate::{
    Accumulator, DType, Description, Error, ErrorKind, Factory, Intrinsic, Level, Registry, Result,
    Size, StateReader, StateWriter, Tile, Unrounded,
    dtype::by_dtype,
    error::{invalid, require},
    kernels::Keyed,
    seeker::{CELLS, Seeker},
};

pub(super) struct InRounds(pub Order);

impl Factory for InRounds {
    fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description> {
        let OrderSpec { dtype, statistic, .. } = self.0.check(intrinsic)?;
        statistic.ranks(rows as usize)?;
        let is_trimmed = matches!(statistic, Statistic::TrimmedMean(_));
        let narrowing_rounds = dtype.size().ilog2() + 1;
        let rounds = if is_trimmed { narrowing_rounds + 1 } else { narrowing_rounds };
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
        let OrderSpec { dtype, width, statistic } = self.0.check(intrinsic)?;
        let columns = (0..width).map(|_| Column::new(dtype)).collect();
        Ok(Box::new(Selection {
            level: registry.level(),
            dtype,
            statistic,
            phase: Phase::First,
            rows: 0,
            columns,
        }))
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
    least: u64,
    greatest: u64,
    /// The number of keys up to that of the first rank.
    up_to_first: u64,
    /// The number of keys below that of the last rank.
    below_last: u64,
    between: ExactSum,
}

impl Column {
    fn new(dtype: DType) -> Self {
        let seeker = Seeker::new(8 * dtype.size() as u32);
        let seekers = [seeker.clone(), seeker];
        Self {
            seekers,
            least: 0,
            greatest: 0,
            up_to_first: 0,
            below_last: 0,
            between: ExactSum::ZERO,
        }
    }

    /// The keys of the first and the last rank, once both are known.
    fn found(&self) -> Option<[u64; 2]> {
        Some([self.seekers[0].found()?, self.seekers[1].found()?])
    }
}

struct Selection {
    level: Level,
    dtype: DType,
    statistic: Statistic,
    phase: Phase,
    rows: u64,
    columns: Vec<Column>,
}

/// Half of the range of the keys of a type.
const fn middle<T>() -> u64 {
    1 << (8 * size_of::<T>() - 1)
}

/// An unsigned number that sorts as the value with these bits does.
#[inline(always)]
fn key_of<T: Keyed>(bits: T::Key) -> u64 {
    (Into::<i64>::into(T::ENCODING.toggle(bits)) as u64).wrapping_add(middle::<T>())
}

/// Writes the values that have these keys, side by side.
fn write_values<T: Keyed>(keys: [u64; 4], values: &mut [u64; 4]) {
    for (value, key) in bytemuck::cast_slice_mut(values).iter_mut().zip(keys) {
        let signed = T::Key::try_from(key.wrapping_sub(middle::<T>()) as i64);
        *value = T::ENCODING.toggle(signed.unwrap_or(bytemuck::Zeroable::zeroed()));
    }
}

impl Selection {
    fn fold_as<T: Keyed>(&mut self, tile: &Tile<'_>) {
        let flat = tile.reshaped(1, tile.rows()).map(|flat| flat.row::<T::Key>(0));
        for (index, column) in self.columns.iter_mut().enumerate() {
            let keys = || (0..tile.rows()).map(|row| key_of::<T>(tile.row_onward(row)[index]));
            if self.phase == Phase::Summing
                && let Some([first, last]) = column.found()
            {
                for (row, key) in keys().enumerate() {
                    column.up_to_first += u64::from(key <= first);
                    column.below_last += u64::from(key < last);
                    if first < key && key < last {
                        column.between.add(tile, row, index, 1);
                    }
                }
            }
            let distinct = if column.seekers[0].is_like(&column.seekers[1]) { 1 } else { 2 };
            for seeker in column.seekers[..distinct].iter_mut().filter(|it| it.found().is_none()) {
                match flat {
                    Some(flat) => seeker.take(flat.iter().map(|&bits| key_of::<T>(bits))),
                    None => seeker.take(keys()),
                }
            }
        }
    }

    fn push(&self, column: &Column, ranks: Range<usize>, result: &mut Unrounded) -> Result<()> {
        let [first, last] = column.found().ok_or_else(unfinished)?;
        let keys = [first, last, column.least, column.greatest];
        let mut bits = [0; 4];
        by_dtype!(self.dtype, T,
            float => write_values::<T>(keys, &mut bits),
            integer => write_values::<T>(keys, &mut bits));
        let values = Tile::strided(self.dtype, bytemuck::cast_slice(&bits), 4, 1, 1)?;
        if let Statistic::TrimmedMean(_) = self.statistic {
            let mut sum = column.between.clone();
            let count = ranks.len() as u64;
            let of_first = column.up_to_first.saturating_sub(ranks.start as u64).min(count);
            let of_last = (ranks.end as u64).saturating_sub(column.below_last);
            sum.add(&values, 0, 0, of_first);
            sum.add(&values, 1, 0, of_last.min(count - of_first));
            sum.push_mean(count, &values, result);
        } else {
            let wanted = values.part(0..ranks.len(), 0..1);
            self.statistic.push(self.level, self.rows as usize, &wanted, result);
        }
        let ends = [values.float(2, 0), values.float(3, 0)];
        result.suspect |= ends.iter().any(|end| !end.is_finite());
        if ends.iter().any(|end| end.is_nan())
            && let Some(value) = result.floats.last_mut()
        {
            *value = f64::NAN;
        }
        Ok(())
    }
}

fn unfinished() -> Error {
    let message = "the selection needs its rows again, for as long as `next_round` says so";
    Error::new(ErrorKind::FailedPrecondition, message)
}

impl Accumulator for Selection {
    fn fold(&mut self, inputs: &[Tile<'_>]) {
        if self.phase == Phase::First {
            self.rows += inputs[0].rows() as u64;
        }
        by_dtype!(self.dtype, T,
            float => self.fold_as::<T>(&inputs[0]),
            integer => self.fold_as::<T>(&inputs[0]));
    }

    fn next_round(&mut self) -> bool {
        let Ok(ranks) = self.statistic.ranks(self.rows as usize) else { return false };
        for Column { seekers: [first, last], least, greatest, .. } in &mut self.columns {
            if first.is_like(last) {
                last.copy_round(first);
            }
            if self.phase == Phase::First {
                *least = first.least;
                *greatest = first.greatest;
                first.rank = ranks.start as u64;
                last.rank = ranks.end as u64 - 1;
            }
            first.narrow();
            last.narrow();
        }
        let is_trimmed = matches!(self.statistic, Statistic::TrimmedMean(_));
        self.phase = if self.columns.iter().any(|column| column.found().is_none()) {
            Phase::Narrowing
        } else if is_trimmed && matches!(self.phase, Phase::First | Phase::Narrowing) {
            Phase::Summing
        } else {
            Phase::Done
        };
        self.phase != Phase::Done
    }

    fn merge(&mut self, _: &dyn Accumulator) -> Result<()> {
        Err(invalid!("a selection in rounds cannot be merged"))
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let ranks = self.statistic.ranks(self.rows as usize)?;
        if self.phase != Phase::Done {
            return Err(unfinished());
        }
        outputs[0].reserve(self.columns.len(), !self.dtype.is_float());
        for column in &self.columns {
            self.push(column, ranks.clone(), &mut outputs[0])?;
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.phase = Phase::First;
        self.rows = 0;
        for column in &mut self.columns {
            // One at a time, which is what its scratch space allows.
            column.seekers.fill_with(|| Seeker::new(8 * self.dtype.size() as u32));
            column.least = 0;
            column.greatest = 0;
            column.up_to_first = 0;
            column.below_last = 0;
            column.between = ExactSum::ZERO;
        }
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.phase as u64);
        state.count(self.rows);
        for column in &self.columns {
            for seeker in &column.seekers {
                seeker.save(state);
            }
            state.count(column.least);
            state.count(column.greatest);
            state.count(column.up_to_first);
            state.count(column.below_last);
            column.between.save(state);
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        let phases = [Phase::First, Phase::Narrowing, Phase::Summing, Phase::Done];
        let phase = state.count()?;
        let rows = state.count()?;
        require!(phase < 4 && rows < 1 << 62, "the state holds an impossible selection");
        self.phase = phases[phase as usize];
        self.rows = rows;
        for column in &mut self.columns {
            for seeker in &mut column.seekers {
                seeker.load(state)?;
            }
            column.least = state.count()?;
            column.greatest = state.count()?;
            column.up_to_first = state.count()?;
            column.below_last = state.count()?;
            column.between.load(state)?;
        }
        Ok(())
    }
}
