//! Order statistics in several rounds, with a state that does not grow with the rows.
//!
//! For more rows than a sorting network takes, the bits are those of `order`.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{
    errors::unfinished,
    exact_sum::ExactSum,
    order::{Order, OrderSpec},
    statistic::{Statistic, Statistics},
    weighted_order::WeightedOrder,
};
use crate::{
    Accumulator, DType, Description, Factory, Intrinsic, Level, Registry, Result, Size,
    StateReader, StateWriter, Tile, Unrounded,
    dtype::by_dtype,
    error::{invalid, require},
    kernels::{Keyed, bits_of, key_of},
    seeker::Seekers,
};

pub(super) struct InRounds(pub Order);

impl Factory for InRounds {
    fn describe(&self, intrinsic: &Intrinsic, rows: u64) -> Result<Description> {
        if self.0.is_weighted(intrinsic) {
            return WeightedOrder::new(&self.0, intrinsic)?.describe_in_rounds(rows);
        }
        let OrderSpec { dtype, statistics, .. } = self.0.check(intrinsic)?;
        statistics.span(rows as usize)?;
        let count = statistics.count();
        let mut rounds = Seekers::rounds(2 * count, dtype.size());
        // With a list, each key is searched for among the ranges.
        let mut operations = 18.0 * f64::from(1 + count.ilog2());
        if is_trimmed(&statistics) {
            rounds += 1;
            operations += 18.0 * count as f64;
        }
        let column = size_of::<Column>() + Seekers::bytes(2 * count) + count * size_of::<Between>();
        let state = Size::new(256 + statistics.heap_bytes(), column as u64);
        Ok(Description {
            mergeable: false,
            scratch_bytes: (Seekers::RESET_BYTES + size_of::<Between>()) as u64,
            notices_non_finite: true,
            rounds,
            ..Description::new(state, operations)
        })
    }

    fn create(&self, intrinsic: &Intrinsic, registry: &Registry) -> Result<Box<dyn Accumulator>> {
        if self.0.is_weighted(intrinsic) {
            return Ok(WeightedOrder::new(&self.0, intrinsic)?.create_in_rounds(registry.level()));
        }
        let OrderSpec { dtype, width, statistics } = self.0.check(intrinsic)?;
        let columns = (0..width).map(|_| Column::new(dtype, statistics.count())).collect();
        Ok(Box::new(Selection {
            level: registry.level(),
            dtype,
            statistics,
            phase: Phase::First,
            rows: 0,
            columns,
        }))
    }
}

fn is_trimmed(statistics: &Statistics) -> bool {
    matches!(statistics.first, Statistic::TrimmedMean(_))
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
    /// For the first and the last rank that each result is made of.
    seekers: Seekers,
    /// The least and the greatest of all keys, which tell of any NaN or infinity.
    extremes: [u64; 2],
    /// One for each result.
    between: Vec<Between>,
}

/// What lies between the two ranks of a trimmed mean.
#[derive(Clone)]
struct Between {
    /// The number of keys up to that of the first rank.
    up_to_first: u64,
    /// The number of keys below that of the last rank.
    below_last: u64,
    sum: ExactSum,
}

impl Between {
    const NOTHING: Self = Self { up_to_first: 0, below_last: 0, sum: ExactSum::ZERO };
}

impl Column {
    fn new(dtype: DType, results: usize) -> Self {
        Self {
            seekers: Seekers::new(2 * results, 8 * dtype.size() as u32),
            extremes: [0; 2],
            between: vec![Between::NOTHING; results],
        }
    }

    /// The keys of the first and the last rank of one result, once both are known.
    fn found(&self, result: usize) -> Option<[u64; 2]> {
        Some([self.seekers.found(2 * result)?, self.seekers.found(2 * result + 1)?])
    }

    /// Takes the values of one column of a tile, which have these keys, into the sum of one result.
    fn add_between(
        &mut self,
        result: usize,
        tile: &Tile<'_>,
        column: usize,
        keys: impl Iterator<Item = u64>,
    ) {
        let Some([first, last]) = self.found(result) else { return };
        let between = &mut self.between[result];
        for (row, key) in keys.enumerate() {
            between.up_to_first += u64::from(key <= first);
            between.below_last += u64::from(key < last);
            if first < key && key < last {
                between.sum.add(tile, row, column, 1);
            }
        }
    }
}

struct Selection {
    level: Level,
    dtype: DType,
    statistics: Statistics,
    phase: Phase,
    rows: u64,
    columns: Vec<Column>,
}

/// Writes the values that have these keys, side by side.
fn write_values<T: Keyed>(keys: [u64; 4], values: &mut [u64; 4]) {
    for (value, key) in bytemuck::cast_slice_mut(values).iter_mut().zip(keys) {
        *value = bits_of::<T>(key);
    }
}

impl Selection {
    fn fold_as<T: Keyed>(&mut self, tile: &Tile<'_>) {
        let flat = tile.reshaped(1, tile.rows()).map(|flat| flat.row::<T::Key>(0));
        for (index, column) in self.columns.iter_mut().enumerate() {
            let keys = || (0..tile.rows()).map(|row| key_of::<T>(tile.row_onward(row)[index]));
            if self.phase == Phase::Summing {
                for result in 0..self.statistics.count() {
                    column.add_between(result, tile, index, keys());
                }
            }
            match flat {
                Some(flat) => column.seekers.take(flat.iter().map(|&bits| key_of::<T>(bits))),
                None => column.seekers.take(keys()),
            }
        }
    }

    /// Appends the result of a column for the statistic at this place of the list.
    fn push(
        &self,
        column: &Column,
        place: usize,
        statistic: Statistic,
        result: &mut Unrounded,
    ) -> Result<()> {
        let ranks = statistic.ranks(self.rows as usize)?;
        let [first, last] = column.found(place).ok_or_else(unfinished)?;
        let [least, greatest] = column.extremes;
        let keys = [first, last, least, greatest];
        let mut bits = [0; 4];
        by_dtype!(self.dtype, T,
            float => write_values::<T>(keys, &mut bits),
            integer => write_values::<T>(keys, &mut bits));
        let values = Tile::strided(self.dtype, bytemuck::cast_slice(&bits), 4, 1, 1)?;
        if let Statistic::TrimmedMean(_) = statistic {
            let between = &column.between[place];
            let mut sum = between.sum.clone();
            let count = ranks.len() as u64;
            let of_first = between.up_to_first.saturating_sub(ranks.start as u64).min(count);
            let of_last = (ranks.end as u64).saturating_sub(between.below_last);
            sum.add(&values, 0, 0, of_first);
            sum.add(&values, 1, 0, of_last.min(count - of_first));
            sum.push_mean(count, &values, result);
        } else {
            let wanted = values.part(0..ranks.len(), 0..1);
            statistic.push(self.level, self.rows as usize, &wanted, result);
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
        let rows = self.rows as usize;
        if self.statistics.span(rows).is_err() {
            return false;
        }
        for column in &mut self.columns {
            if self.phase == Phase::First {
                let ranks = self.statistics.iter().flat_map(|statistic| statistic.ranks(rows));
                column.extremes = column.seekers.aim(ranks.flat_map(|it| [it.start, it.end - 1]));
            }
            column.seekers.narrow();
        }
        let is_trimmed = is_trimmed(&self.statistics);
        self.phase = if self.columns.iter().any(|column| !column.seekers.are_done()) {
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
        self.statistics.span(self.rows as usize)?;
        if self.phase != Phase::Done {
            return Err(unfinished());
        }
        outputs[0].reserve(self.columns.len() * self.statistics.count(), !self.dtype.is_float());
        for column in &self.columns {
            for (place, statistic) in self.statistics.iter().enumerate() {
                self.push(column, place, statistic, &mut outputs[0])?;
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.phase = Phase::First;
        self.rows = 0;
        for column in &mut self.columns {
            column.seekers.reset(8 * self.dtype.size() as u32);
            column.extremes = [0; 2];
            column.between.fill(Between::NOTHING);
        }
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.phase as u64);
        state.count(self.rows);
        for column in &self.columns {
            column.seekers.save(state);
            for key in column.extremes {
                state.count(key);
            }
            for between in &column.between {
                state.count(between.up_to_first);
                state.count(between.below_last);
                between.sum.save(state);
            }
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
            column.seekers.load(state)?;
            column.extremes = [state.count()?, state.count()?];
            for between in &mut column.between {
                between.up_to_first = state.count()?;
                between.below_last = state.count()?;
                between.sum.load(state)?;
            }
        }
        Ok(())
    }
}
