//! The accumulator behind every aggregator that keeps a few f64 for each column.

use alloc::{vec, vec::Vec};
use core::marker::PhantomData;

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{
    at_once::Rows,
    rule::ColumnRule,
    weights::{check_total, column, validate_weights},
};
use crate::{
    Accumulator, AnyTile, Description, Level, Result, Size, SparseTile, StateReader, StateWriter,
    Tile, Unrounded, dispatch,
    error::{invalid, require},
    kernels::{LANES, Lanes, Step, fold_columns, prefetch},
};

/// A larger state is not in a core's own cache, so the cells of sparse rows are asked for ahead of their turn.
const CACHED_STATE_BYTES: usize = 512 << 10;
const CELLS_AHEAD: usize = 64;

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

/// What the least and the greatest value of each column mean for the next sparse row.
#[derive(Clone, Copy)]
enum Ranges {
    /// There are no rows yet, or the ranges are wide open. No sparse row changes that.
    Untracked,
    /// Every row so far was the same sparse one, which stores so many values.
    OfOneRow { stored: usize },
    /// They come from dense rows, a merge or a saved state. No sparse row is taken to repeat those.
    OfOtherRows,
}

/// The two numbers that a row can come with, of which one is 1.
struct RowScale {
    weight: f64,
    factor: f64,
}

pub(super) struct Columns<R, const K: usize> {
    level: Level,
    width: usize,
    total: f64,
    ranges: Ranges,
    cells: Vec<[Lanes; K]>,
    /// While the zeros of sparse rows are put off, the rows that each column has taken in. Otherwise empty.
    folded: Vec<f64>,
    rule: PhantomData<R>,
}

impl<R: ColumnRule<K>, const K: usize> Columns<R, K> {
    const EMPTY: [Lanes; K] = {
        let mut cells = [Lanes([0.0; LANES]); K];
        let mut k = 0;
        while k < K {
            cells[k] = Lanes([R::START[k]; LANES]);
            k += 1;
        }
        cells
    };

    pub fn new(level: Level, width: usize) -> Self {
        let cells = vec![Self::EMPTY; width.div_ceil(LANES)];
        let ranges = Ranges::Untracked;
        Self { level, width, total: 0.0, ranges, cells, folded: Vec::new(), rule: PhantomData }
    }

    pub fn describe(operations: f64) -> Description {
        let state = Size::new((size_of::<Self>() + size_of::<[Lanes; K]>()) as u64, 8 * K as u64);
        let plain = Description::new(state, operations);
        Description {
            notices_non_finite: true,
            takes_sparse: true,
            sparse_bytes: if R::IS_SUM { 0 } else { 8 },
            takes_factors: R::IS_SUM,
            folds_at_once: R::AT_ONCE.is_some(),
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
        for (k, cell) in cells.into_iter().enumerate() {
            self.cells[column / LANES][k].0[column % LANES] = cell;
        }
    }

    /// The cells of a column, with any zeros that were put off.
    #[inline(always)]
    fn with_zeros(&self, column: usize) -> [f64; K] {
        match self.folded.get(column) {
            Some(&folded) => R::with_zeros(self.get(column), folded, self.total),
            None => self.get(column),
        }
    }

    fn fold_zeros(&mut self) {
        for column in 0..self.folded.len() {
            self.set(column, self.with_zeros(column));
        }
        self.folded = Vec::new();
    }

    /// Folds the values that sparse rows store, and puts off their zeros.
    fn fold_without_zeros(&mut self, tile: &SparseTile<'_>) {
        if self.folded.is_empty() {
            self.folded = vec![self.total; self.width];
        }
        for (&column, &value) in tile.columns().iter().zip(tile.values()) {
            let column = column as usize;
            self.folded[column] += 1.0;
            let factor = R::factor(1.0, self.folded[column]);
            self.set(column, R::step_one(self.get(column), value, factor));
        }
        self.total += tile.rows() as f64;
    }

    /// Keeps the range of each column exact as long as the rows are identical, and opens it wide
    /// at the first that differs. Tracking it further would mean visiting every 0.
    fn track_range(&mut self, columns: &[u32], values: &[f64], factor: f64) {
        let stored =
            || columns.iter().zip(values).map(|(&at, value)| (at as usize, value * factor));
        if self.is_empty() {
            self.set_ranges(0.0, 0.0);
            for (column, value) in stored() {
                self.set(column, core::array::from_fn(|k| if k == 0 { 0.0 } else { value }));
            }
            self.ranges = Ranges::OfOneRow { stored: values.len() };
            return;
        }
        let differs = match self.ranges {
            Ranges::Untracked => false,
            Ranges::OfOneRow { stored: count } => {
                count != values.len() || stored().any(|(at, value)| self.get(at)[K - 1] != value)
            }
            Ranges::OfOtherRows => true,
        };
        if differs {
            self.set_ranges(f64::NEG_INFINITY, f64::INFINITY);
            self.ranges = Ranges::Untracked;
        }
    }

    fn set_ranges(&mut self, least: f64, greatest: f64) {
        for cells in &mut self.cells {
            cells[1..].copy_from_slice(&[Lanes([least; LANES]), Lanes([greatest; LANES])]);
        }
    }

    /// Folds the values that sparse rows store.
    fn fold_stored(&mut self, tile: &SparseTile<'_>, scale_of: impl Fn(usize) -> RowScale) {
        if self.is_empty() {
            // A sum of zeros is 0, and not the -0 that it starts from.
            for cells in &mut self.cells {
                cells[0] = Lanes([0.0; LANES]);
            }
        }
        let is_large = size_of_val(&self.cells[..]) > CACHED_STATE_BYTES;
        for row in 0..tile.rows() {
            let (columns, values) = tile.row(row);
            if is_large {
                let later = tile.columns().iter().skip(tile.span(row..row).start + CELLS_AHEAD);
                for &column in later.take(columns.len().min(CELLS_AHEAD)) {
                    prefetch(&self.cells[column as usize / LANES][0].0, column as usize % LANES);
                }
            }
            let RowScale { weight, factor } = scale_of(row);
            if weight == 0.0 {
                continue;
            }
            if K > 1 && (self.is_empty() || !matches!(self.ranges, Ranges::Untracked)) {
                self.track_range(columns, values, factor);
            }
            self.total += weight;
            let cells = &mut self.cells[..];
            let both = weight * factor;
            let mut add = |column: u32, value: f64| {
                cells[column as usize / LANES][0].0[column as usize % LANES] += value * both;
            };
            let (columns, last_columns) = columns.as_chunks::<4>();
            let (values, last_values) = values.as_chunks::<4>();
            for (columns, values) in columns.iter().zip(values) {
                for at in 0..4 {
                    add(columns[at], values[at]);
                }
            }
            for (&column, &value) in last_columns.iter().zip(last_values) {
                add(column, value);
            }
        }
    }

    /// Merges `later`, after `adjust` has changed the cells of each of its columns.
    pub fn merge_adjusted(&mut self, later: &Self, adjust: impl Fn(usize, [f64; K]) -> [f64; K]) {
        if later.is_empty() {
            return;
        }
        self.fold_zeros();
        let total = self.total;
        let last = self.width.saturating_sub(1);
        for (index, (own, more)) in self.cells.iter_mut().zip(&later.cells).enumerate() {
            for lane in 0..LANES {
                let of = |cells: &[Lanes; K]| core::array::from_fn(|k| cells[k].0[lane]);
                let column = last.min(index * LANES + lane);
                let is_put_off = !R::IS_SUM && !later.folded.is_empty();
                let more =
                    adjust(column, if is_put_off { later.with_zeros(column) } else { of(more) });
                let merged =
                    if total == 0.0 { more } else { R::merge(of(own), total, more, later.total) };
                for k in 0..K {
                    own[k].0[lane] = merged[k];
                }
            }
        }
        self.total += later.total;
        self.ranges = Ranges::OfOtherRows;
    }
}

impl<R: ColumnRule<K> + Step<K>, const K: usize> Accumulator for Columns<R, K> {
    fn validate(&self, inputs: &[Tile<'_>]) -> Result<()> {
        match inputs.get(1) {
            Some(weights) => validate_weights(weights),
            None => Ok(()),
        }
    }

    fn fold(&mut self, inputs: &[Tile<'_>]) {
        self.fold_zeros();
        self.ranges = Ranges::OfOtherRows;
        let weights = inputs.get(1);
        let total = &mut self.total;
        let weight = weights.map(column);
        fold_columns::<R, K>(self.level, &inputs[0], &mut self.cells, |row| {
            let weight = weight.as_ref().map_or(1.0, |weight| weight(row));
            *total += weight;
            (weight != 0.0).then(|| R::factor(weight, *total))
        });
    }

    fn fold_sparse(&mut self, tile: &SparseTile<'_>, weights: Option<&Tile<'_>>) -> Result<()> {
        if !R::IS_SUM {
            self.fold_without_zeros(tile);
            return Ok(());
        }
        if let Some(weights) = weights {
            validate_weights(weights)?;
        }
        self.fold_stored(tile, |row| RowScale {
            weight: weights.map_or(1.0, |weights| weights.float(row, 0)),
            factor: 1.0,
        });
        Ok(())
    }

    fn fold_scaled(&mut self, values: AnyTile<'_>, factors: &[f64]) -> Result<()> {
        require!(R::IS_SUM, "the aggregator takes no factors");
        match values {
            AnyTile::Sparse(tile) => {
                self.fold_stored(&tile, |row| RowScale { weight: 1.0, factor: factors[row] })
            }
            AnyTile::Dense(tile) => {
                self.total += factors.len() as f64;
                self.ranges = Ranges::OfOtherRows;
                fold_columns::<Scaled<R>, K>(self.level, &tile, &mut self.cells, |row| {
                    Some(factors[row])
                });
            }
        }
        Ok(())
    }

    fn fold_at_once(
        &self,
        inputs: &[Tile<'_>],
        factors: Option<&[f64]>,
        results: &mut [f64],
    ) -> Result<bool> {
        let at_once =
            R::AT_ONCE.ok_or_else(|| invalid!("the aggregator cannot fold rows at once"))?;
        if let Some(factors) = factors {
            let factor_of = |row: usize| factors[row];
            let rows = Rows::scaled(self.level, inputs[0], &factor_of);
            return rows.fold::<R, Scaled<R>, K>(at_once, results);
        }
        let weight_of = |row| inputs.get(1).map_or(1.0, |weights| weights.float(row, 0));
        Rows::weighted(self.level, inputs[0], &weight_of).fold::<R, R, K>(at_once, results)
    }

    fn merge(&mut self, later: &dyn Accumulator) -> Result<()> {
        self.merge_adjusted(later.downcast()?, |_, cells| cells);
        Ok(())
    }

    fn finish(&self, outputs: &mut [Unrounded]) -> Result<()> {
        let output = &mut outputs[0];
        output.reserve(self.width, false);
        if self.is_empty()
            && let Some(value) = R::OF_NOTHING
        {
            output.floats.resize(self.width, value);
            return Ok(());
        }
        check_total(self.total)?;
        if self.folded.is_empty() {
            dispatch!(self.level, simd => finish_all::<_, R, K>(simd, self, output));
            return Ok(());
        }
        for cells in (0..self.width).map(|column| self.with_zeros(column)) {
            let result = R::finish(cells, self.total);
            output.suspect |= R::is_suspect(cells, result);
            output.floats.push(result);
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.total = 0.0;
        self.cells.fill(Self::EMPTY);
        self.folded.clear();
    }

    fn save(&self, state: &mut StateWriter) {
        state.float(self.total);
        for column in 0..self.width {
            for cell in self.with_zeros(column) {
                state.float(cell);
            }
        }
    }

    fn load(&mut self, state: &mut StateReader<'_>) -> Result<()> {
        self.total = state.float()?;
        self.ranges = Ranges::OfOtherRows;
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
fn finish_all<S: Simd, R: ColumnRule<K>, const K: usize>(
    _: S,
    columns: &Columns<R, K>,
    output: &mut Unrounded,
) {
    let start = output.floats.len();
    output.floats.resize(start + columns.width, 0.0);
    let (whole, rest) = output.floats[start..].as_chunks_mut::<LANES>();
    let mut suspects = [0u64; LANES];
    let total = columns.total;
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
