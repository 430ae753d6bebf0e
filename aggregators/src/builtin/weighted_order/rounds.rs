//! Finds the windows of long columns in several rounds, with a state that does not grow with the rows.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{
    WeightedOrder,
    keys::{Extremes, read_keys},
    narrowing::{Narrowing, Weighted},
    units::WeightSummary,
    window::{Blend, Goal, Mean, Stretch, Window, push_pair},
};
use crate::{
    Accumulator, DType, Level, Result, StateReader, StateWriter, Tile, Unrounded,
    builtin::{errors::unfinished, weights::validate_weights},
    error::{invalid, require},
};

/// The keys of so many rows and columns are read at once, and stay in the first cache.
const ROWS_AT_ONCE: usize = 256;
const COLUMNS_AT_ONCE: usize = 8;
/// So many leading bits mostly tell a key from its neighbours among millions.
const TELLING_BITS: u32 = 36;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Finds the unit of the weights, and the range of each column.
    Surveying,
    /// The first round of narrowing, which also adds up the weights.
    Weighing,
    Narrowing,
    /// Adds up the rows inside of each window, if any has some.
    Summing,
    Done,
}

struct Column {
    extremes: Extremes,
    /// For the first and the last position of each window.
    narrowing: Narrowing,
    /// The sum of the terms of each window's inner rows.
    inner: Box<[i128]>,
}

impl Column {
    fn new(results: usize) -> Self {
        let narrowing = Narrowing::new(2 * results);
        Self { extremes: Extremes::NONE, narrowing, inner: vec![0; results].into() }
    }

    /// That of the window at this place of the list.
    fn mean(&self, dtype: DType, place: usize, stretch: Stretch) -> Mean {
        Mean::new(dtype, stretch, self.narrowing.run(2 * place), self.narrowing.run(2 * place + 1))
    }

    /// The mean of a window, if it needs more than its first and its last value.
    fn mean_with_inner_rows(&self, dtype: DType, place: usize, window: &Window) -> Option<Mean> {
        let Blend::Mean(stretch) = window.blend else { return None };
        Some(self.mean(dtype, place, stretch)).filter(Mean::has_inner_rows)
    }

    fn survey(&mut self, rows: impl Iterator<Item = Weighted>) {
        let keys = rows.filter(|row| row.units != 0).map(|row| row.key);
        self.extremes = keys.fold(self.extremes, Extremes::with);
    }

    fn add_inner(
        &mut self,
        dtype: DType,
        windows: &[Window],
        rows: impl Iterator<Item = Weighted> + Clone,
    ) {
        for (place, window) in windows.iter().enumerate() {
            let Some(mean) = self.mean_with_inner_rows(dtype, place, window) else { continue };
            let inner = rows.clone().filter(|row| mean.is_inner(row.key));
            let terms = inner.map(|row| mean.term(row.key, row.units));
            self.inner[place] = terms.fold(self.inner[place], i128::wrapping_add);
        }
    }

    fn push(&self, dtype: DType, windows: &[Window], result: &mut Unrounded) {
        let first_result = result.floats.len();
        for (place, window) in windows.iter().enumerate() {
            match window.blend {
                Blend::Pair { fraction } => {
                    let keys = [2 * place, 2 * place + 1].map(|it| self.narrowing.run(it).key);
                    push_pair(dtype, keys, fraction, result);
                }
                Blend::Mean(stretch) => {
                    self.mean(dtype, place, stretch).push(self.inner[place], result);
                }
            }
        }
        self.extremes.mark(dtype, first_result, result);
    }
}

pub(super) struct Rounds {
    level: Level,
    order: WeightedOrder,
    phase: Phase,
    weights: WeightSummary,
    /// The units of all the weights.
    total: u128,
    columns: Vec<Column>,
}

impl Rounds {
    pub fn new(level: Level, order: WeightedOrder) -> Self {
        let columns = (0..order.width).map(|_| Column::new(order.goal.count())).collect();
        Self {
            level,
            order,
            phase: Phase::Surveying,
            weights: WeightSummary::NONE,
            total: 0,
            columns,
        }
    }

    pub fn column_bytes(goal: &Goal) -> usize {
        size_of::<Column>() + Narrowing::bytes(2 * goal.count()) + goal.count() * size_of::<i128>()
    }

    /// What [`push_results`](Self::push_results) allocates, beside the windows.
    pub fn bytes_at_once(goal: &Goal) -> usize {
        COLUMNS_AT_ONCE * Self::column_bytes(goal) + goal.heap_bytes()
    }

    /// About how many rounds there are.
    pub fn expected(order: &WeightedOrder) -> u32 {
        let bits = TELLING_BITS.min(8 * order.dtype.size() as u32);
        let surveying = 1;
        let summing = u32::from(matches!(order.goal, Goal::Quantiles(_)));
        surveying + Narrowing::rounds(2 * order.goal.count(), bits) + summing
    }

    /// The cost of a value in each round. With a list, each key is searched for among the ranges.
    pub fn operations(goal: &Goal) -> f64 {
        20.0 * f64::from(1 + goal.count().ilog2())
    }

    /// Appends the results of rows that are all at hand, by going through the rounds for a few columns at a time.
    pub fn push_results(
        level: Level,
        order: &WeightedOrder,
        values: &Tile<'_>,
        weights: &Tile<'_>,
        result: &mut Unrounded,
    ) -> Result<()> {
        for start in (0..order.width).step_by(COLUMNS_AT_ONCE) {
            let width = COLUMNS_AT_ONCE.min(order.width - start);
            let inputs = [values.part(0..values.rows(), start..start + width), *weights];
            let mut rounds = Self::new(level, WeightedOrder { width, ..order.clone() });
            rounds.fold(&inputs);
            while rounds.next_round() {
                rounds.fold(&inputs);
            }
            rounds.push(result)?;
        }
        Ok(())
    }

    fn windows(&self) -> Result<Vec<Window>> {
        self.order.goal.windows(&self.weights, self.total)
    }

    /// Writes the units of each weight, and notes what this round is to find out about them.
    fn weigh(&mut self, weights: &Tile<'_>, units: &mut [u128]) {
        let mut widened = [0.0; ROWS_AT_ONCE];
        weights.widen(self.level, &mut widened[..units.len()]);
        if self.phase == Phase::Surveying {
            for (units, &weight) in units.iter_mut().zip(&widened) {
                self.weights.add(weight);
                // There is no unit yet, and a survey only asks whether a row has any weight.
                *units = u128::from(weight > 0.0);
            }
            return;
        }
        let scale = self.weights.scale();
        for (units, &weight) in units.iter_mut().zip(&widened) {
            *units = scale.units(weight);
        }
        if self.phase == Phase::Weighing {
            self.total = units.iter().copied().fold(self.total, u128::wrapping_add);
        }
    }

    /// Takes rows that have these units. Only the round that sums needs `windows`.
    fn take(&mut self, values: &Tile<'_>, units: &[u128], windows: &[Window], keys: &mut [u64]) {
        for (block, columns) in self.columns.chunks_mut(COLUMNS_AT_ONCE).enumerate() {
            let start = block * COLUMNS_AT_ONCE;
            let width = columns.len();
            let keys = &mut keys[..units.len() * width];
            read_keys(&values.part(0..units.len(), start..start + width), keys);
            for (index, column) in columns.iter_mut().enumerate() {
                let keys = &keys[index..];
                let at = move |row: usize| Weighted { key: keys[row * width], units: units[row] };
                let rows = (0..units.len()).map(at);
                match self.phase {
                    Phase::Surveying => column.survey(rows),
                    Phase::Weighing | Phase::Narrowing => column.narrowing.take(rows),
                    Phase::Summing => column.add_inner(self.order.dtype, windows, rows),
                    Phase::Done => {}
                }
            }
        }
    }

    /// Ends a round of narrowing, and returns the next phase.
    fn narrow(&mut self) -> Phase {
        // `finish` reports the error.
        let Ok(windows) = self.windows() else { return Phase::Done };
        for column in &mut self.columns {
            column.narrowing.narrow(windows.iter().flat_map(|it| [it.first, it.last]));
        }
        if self.columns.iter().any(|column| !column.narrowing.is_done()) {
            return Phase::Narrowing;
        }
        for column in &self.columns {
            for (place, window) in windows.iter().enumerate() {
                if column.mean_with_inner_rows(self.order.dtype, place, window).is_some() {
                    return Phase::Summing;
                }
            }
        }
        Phase::Done
    }

    fn push(&self, result: &mut Unrounded) -> Result<()> {
        if self.weights.rows > 0 && self.phase != Phase::Done {
            return Err(unfinished());
        }
        let windows = self.windows()?;
        for column in &self.columns {
            column.push(self.order.dtype, &windows, result);
        }
        Ok(())
    }
}

impl Accumulator for Rounds {
    fn validate(&self, inputs: &[Tile<'_>]) -> Result<()> {
        validate_weights(&inputs[1])
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        let windows = match self.phase {
            Phase::Summing => self.windows().unwrap_or_default(),
            _ => Vec::new(),
        };
        let mut units = [0; ROWS_AT_ONCE];
        let mut keys = [0; ROWS_AT_ONCE * COLUMNS_AT_ONCE];
        for start in (0..inputs[0].rows()).step_by(ROWS_AT_ONCE) {
            let rows = start..inputs[0].rows().min(start + ROWS_AT_ONCE);
            let units = &mut units[..rows.len()];
            self.weigh(&inputs[1].part(rows.clone(), 0..1), units);
            self.take(&inputs[0].part(rows, 0..self.order.width), units, &windows, &mut keys);
        }
    }

    fn next_round(&mut self) -> bool {
        if self.weights.rows == 0 {
            return false;
        }
        self.phase = match self.phase {
            Phase::Surveying => {
                for column in &mut self.columns {
                    column.narrowing.start(column.extremes);
                }
                Phase::Weighing
            }
            Phase::Weighing | Phase::Narrowing => self.narrow(),
            Phase::Summing | Phase::Done => Phase::Done,
        };
        self.phase != Phase::Done
    }

    fn merge(&mut self, _: &dyn Accumulator) -> Result<()> {
        Err(invalid!("a selection in rounds cannot be merged"))
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        self.order.reserve(&mut outputs[0]);
        self.push(&mut outputs[0])
    }

    fn reset(&mut self) {
        self.phase = Phase::Surveying;
        self.weights = WeightSummary::NONE;
        self.total = 0;
        for column in &mut self.columns {
            column.extremes = Extremes::NONE;
            column.inner.fill(0);
        }
    }

    fn save(&self, state: &mut StateWriter) {
        state.count(self.phase as u64);
        self.weights.save(state);
        state.integer(self.total as i128);
        for column in &self.columns {
            state.count(column.extremes.least);
            state.count(column.extremes.greatest);
            if self.phase != Phase::Surveying {
                column.narrowing.save(state);
            }
            for &sum in &column.inner {
                state.integer(sum);
            }
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        let phases =
            [Phase::Surveying, Phase::Weighing, Phase::Narrowing, Phase::Summing, Phase::Done];
        let phase = state.count()?;
        require!(phase < phases.len() as u64, "the state holds an impossible selection");
        self.phase = phases[phase as usize];
        self.weights = WeightSummary::load(state)?;
        self.total = state.integer()? as u128;
        for column in &mut self.columns {
            column.extremes = Extremes { least: state.count()?, greatest: state.count()? };
            if self.phase != Phase::Surveying {
                column.narrowing.load(state)?;
            }
            for sum in &mut column.inner {
                *sum = state.integer()?;
            }
        }
        Ok(())
    }
}
