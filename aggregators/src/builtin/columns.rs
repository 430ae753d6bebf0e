//! The accumulator behind every aggregator that keeps a few f64 for each column.

use alloc::{vec, vec::Vec};
use core::marker::PhantomData;

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::no_contributions;
use crate::{
    Accumulator, AnyTile, DType, Description, Error, ErrorKind, Level, Result, Size, SparseTile,
    StateReader, StateWriter, Tile, Unrounded, dispatch,
    error::require,
    kernels::{LANES, Lanes, Step, fold_columns},
};

/// An aggregate of floats with `K` running values for each column. `total` is the sum of the
/// weights so far, which without weights is the number of rows.
pub(super) trait Rule<const K: usize>: Send + 'static {
    const START: [f64; K];
    /// The result of no rows, if there is one.
    const OF_NOTHING: Option<f64> = None;

    /// Whether the first cell is a weighted sum, to which a 0 adds nothing. Any others are the
    /// least and the greatest value, which sparse rows keep only while all of them are the same.
    const TAKES_SPARSE: bool = false;

    const READS_VALUES: bool = true;

    /// What [`Step::step`] does in one lane.
    fn step_one(cells: [f64; K], value: f64, factor: f64) -> [f64; K];

    /// The number that the step is given for a row, which `total` includes.
    fn factor(weight: f64, _total: f64) -> f64 {
        weight
    }

    /// Combines two states, neither of them empty.
    fn merge(cells: [f64; K], total: f64, later: [f64; K], later_total: f64) -> [f64; K];

    fn finish(cells: [f64; K], total: f64) -> f64;

    /// Whether these cells may come from a NaN or an infinity.
    fn is_suspect(_cells: [f64; K], result: f64) -> bool {
        !result.is_finite()
    }
}

/// Takes a row's number as a factor of its values, and not as their weight.
struct Scaled<R>(PhantomData<R>);

impl<R: Step<K>, const K: usize> Step<K> for Scaled<R> {
    const UNSETTLED: usize = R::UNSETTLED;

    #[inline(always)]
    fn is_settled<S: Simd>(cells: &[f64x8<S>; K], _: f64) -> bool {
        R::is_settled(cells, 1.0)
    }

    #[inline(always)]
    fn step_settled<S: Simd>(cells: &mut [f64x8<S>; K], value: f64x8<S>, factor: f64x8<S>) {
        R::step_settled(cells, value * factor, f64x8::splat(value.simd, 1.0));
    }

    #[inline(always)]
    fn step<S: Simd>(cells: &mut [f64x8<S>; K], value: f64x8<S>, factor: f64x8<S>) {
        R::step(cells, value * factor, f64x8::splat(value.simd, 1.0));
    }
}

pub(super) struct Columns<R, const K: usize> {
    level: Level,
    width: usize,
    total: f64,
    /// While every sparse row so far was the same, the values that each stored.
    repeated_values: Option<usize>,
    cells: Vec<[Lanes; K]>,
    rule: PhantomData<R>,
}

impl<R: Rule<K>, const K: usize> Columns<R, K> {
    const EMPTY: [Lanes; K] = {
        let (mut cells, mut k) = ([Lanes([0.0; LANES]); K], 0);
        while k < K {
            cells[k] = Lanes([R::START[k]; LANES]);
            k += 1;
        }
        cells
    };

    pub fn new(level: Level, width: usize) -> Self {
        let cells = vec![Self::EMPTY; width.div_ceil(LANES)];
        Self { level, width, total: 0.0, repeated_values: None, cells, rule: PhantomData }
    }

    pub fn describe(operations: f64) -> Description {
        let state = Size::new((size_of::<Self>() + size_of::<[Lanes; K]>()) as u64, 8 * K as u64);
        let plain = Description::new(state, operations);
        Description {
            notices_non_finite: true,
            takes_sparse: R::TAKES_SPARSE,
            takes_factors: R::TAKES_SPARSE,
            grouped_bytes: Some(8 * K as u64),
            ..plain
        }
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0.0
    }

    #[inline(always)]
    fn get(&self, column: usize) -> [f64; K] {
        core::array::from_fn(|k| self.cells[column / LANES][k].0[column % LANES])
    }

    #[inline(always)]
    fn set(&mut self, column: usize, cells: [f64; K]) {
        (0..K).for_each(|k| self.cells[column / LANES][k].0[column % LANES] = cells[k]);
    }

    /// Keeps the range of each column exact as long as the rows are identical, and opens it wide
    /// at the first that differs. Tracking it further would mean visiting every 0.
    fn track_range(&mut self, columns: &[u32], values: &[f64], factor: f64) {
        let stored =
            || columns.iter().zip(values).map(|(&at, value)| (at as usize, value * factor));
        let set_ranges = |cells: &mut [[Lanes; K]], range: [f64; 2]| {
            cells.iter_mut().for_each(|it| it[1..].copy_from_slice(&range.map(|x| Lanes([x; _]))));
        };
        if self.is_empty() {
            set_ranges(&mut self.cells, [0.0; 2]);
            for (column, value) in stored() {
                self.set(column, core::array::from_fn(|k| if k == 0 { 0.0 } else { value }));
            }
            self.repeated_values = Some(values.len());
        } else if self.repeated_values.is_some_and(|count| {
            count != values.len() || stored().any(|(at, value)| self.get(at)[K - 1] != value)
        }) {
            set_ranges(&mut self.cells, [f64::NEG_INFINITY, f64::INFINITY]);
            self.repeated_values = None;
        }
    }

    /// `of_row` gives a weight and a factor, of which one is 1.
    fn fold_stored(&mut self, tile: &SparseTile<'_>, of_row: impl Fn(usize) -> (f64, f64)) {
        if self.is_empty() {
            // A sum of zeros is 0, and not the -0 that it starts from.
            self.cells.iter_mut().for_each(|cells| cells[0] = Lanes([0.0; LANES]));
        }
        for row in 0..tile.rows() {
            let ((columns, values), (weight, factor)) = (tile.row(row), of_row(row));
            if weight == 0.0 {
                continue;
            }
            if K > 1 && (self.is_empty() || self.repeated_values.is_some()) {
                self.track_range(columns, values, factor);
            }
            self.total += weight;
            let (cells, both) = (&mut self.cells[..], weight * factor);
            for (&column, &value) in columns.iter().zip(values) {
                cells[column as usize / LANES][0].0[column as usize % LANES] += value * both;
            }
        }
    }

    /// Merges `later`, after `adjust` has changed the cells of each of its columns.
    pub fn merge_adjusted(&mut self, later: &Self, adjust: impl Fn(usize, [f64; K]) -> [f64; K]) {
        if later.is_empty() {
            return;
        }
        let (total, last) = (self.total, self.width.saturating_sub(1));
        for (index, (own, more)) in self.cells.iter_mut().zip(&later.cells).enumerate() {
            for lane in 0..LANES {
                let of = |cells: &[Lanes; K]| core::array::from_fn(|k| cells[k].0[lane]);
                let more = adjust(last.min(index * LANES + lane), of(more));
                let merged =
                    if total == 0.0 { more } else { R::merge(of(own), total, more, later.total) };
                (0..K).for_each(|k| own[k].0[lane] = merged[k]);
            }
        }
        (self.total, self.repeated_values) = (self.total + later.total, Some(usize::MAX));
    }
}

impl<R: Rule<K> + Step<K>, const K: usize> Accumulator for Columns<R, K> {
    fn validate(&self, inputs: &[Tile<'_>]) -> Result<()> {
        inputs.get(1).map_or(Ok(()), validate_weights)
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        // No sparse row is taken to repeat a dense one.
        self.repeated_values = Some(usize::MAX);
        let (weights, total) = (inputs.get(1), &mut self.total);
        let weight = weights.map(column);
        fold_columns::<R, K>(self.level, &inputs[0], &mut self.cells, |row| {
            let weight = weight.as_ref().map_or(1.0, |weight| weight(row));
            *total += weight;
            (weight != 0.0).then(|| R::factor(weight, *total))
        });
    }

    fn fold_sparse(&mut self, tile: &SparseTile<'_>, weights: Option<&Tile<'_>>) -> Result<()> {
        require!(R::TAKES_SPARSE, "the aggregator takes no sparse values");
        weights.map_or(Ok(()), validate_weights)?;
        self.fold_stored(tile, |row| (weights.map_or(1.0, |weights| weights.float(row, 0)), 1.0));
        Ok(())
    }

    fn fold_scaled(&mut self, values: AnyTile<'_>, factors: &[f64]) -> Result<()> {
        require!(R::TAKES_SPARSE, "the aggregator takes no factors");
        match values {
            AnyTile::Sparse(tile) => self.fold_stored(&tile, |row| (1.0, factors[row])),
            AnyTile::Dense(tile) => {
                (self.total, self.repeated_values) =
                    (self.total + factors.len() as f64, Some(usize::MAX));
                fold_columns::<Scaled<R>, K>(self.level, &tile, &mut self.cells, |row| {
                    Some(factors[row])
                });
            }
        }
        Ok(())
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        self.merge_adjusted(later.downcast()?, |_, cells| cells);
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let output = &mut outputs[0];
        output.reserve(self.width, false);
        if let Some(value) = R::OF_NOTHING.filter(|_| self.is_empty()) {
            output.floats.resize(self.width, value);
            return Ok(());
        }
        check_total(self.total)?;
        dispatch!(self.level, simd => finish_all::<_, R, K>(simd, self, output));
        Ok(())
    }

    fn reset(&mut self) {
        self.total = 0.0;
        self.cells.fill(Self::EMPTY);
    }

    fn save(&self, state: &mut StateWriter) {
        state.float(self.total);
        (0..self.width).flat_map(|column| self.get(column)).for_each(|cell| state.float(cell));
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        (self.total, self.repeated_values) = (state.float()?, Some(usize::MAX));
        require!(self.total >= 0.0, "the state has a weight of {}", self.total);
        for column in 0..self.width {
            let mut cells = R::START;
            for cell in &mut cells {
                *cell = state.float()?;
            }
            self.set(column, cells);
        }
        Ok(())
    }
}

#[simd]
fn finish_all<S: Simd, R: Rule<K>, const K: usize>(
    _: S,
    columns: &Columns<R, K>,
    output: &mut Unrounded,
) {
    let start = output.floats.len();
    output.floats.resize(start + columns.width, 0.0);
    let (whole, rest) = output.floats[start..].as_chunks_mut::<LANES>();
    let (mut suspects, total) = ([0u64; LANES], columns.total);
    for (results, cells) in whole.iter_mut().zip(&columns.cells) {
        for lane in 0..LANES {
            let cells = core::array::from_fn(|k| cells[k].0[lane]);
            results[lane] = R::finish(cells, total);
            suspects[lane] |= u64::from(R::is_suspect(cells, results[lane]));
        }
    }
    for (result, column) in rest.iter_mut().zip(whole.len() * LANES..) {
        *result = R::finish(columns.get(column), total);
        suspects[0] |= u64::from(R::is_suspect(columns.get(column), *result));
    }
    output.suspect |= suspects != [0; LANES];
}

/// The value in each row of a tile of one column, which is mostly a plain slice of f64.
pub(super) fn column<'t>(tile: &Tile<'t>) -> impl Fn(usize) -> f64 + use<'t> {
    let (tile, flat) = (*tile, tile.reshaped(1, tile.rows()).filter(|it| it.dtype() == DType::F64));
    let values: &[f64] = flat.map_or(&[], |flat| flat.row(0));
    move |row| values.get(row).copied().unwrap_or_else(|| tile.float(row, 0))
}

pub(super) fn validate_weights(weights: &Tile<'_>) -> Result<()> {
    for weight in (0..weights.rows()).map(column(weights)) {
        require!(
            weight.is_finite() && weight >= 0.0,
            "weights must be finite and not negative, but one is {weight}"
        );
    }
    Ok(())
}

/// Refuses a sum of weights by which nothing can be divided, or whose products left the range of f64.
pub(super) fn check_total(total: f64) -> Result<()> {
    if total == 0.0 {
        let message = alloc::format!("{}, or their weights are all zero", no_contributions());
        return Err(Error::new(ErrorKind::FailedPrecondition, message));
    }
    require!(
        (1e-250..1e250).contains(&total),
        "the weights add up to {total:e}; scale them to a sum between 1e-250 and 1e250"
    );
    Ok(())
}
