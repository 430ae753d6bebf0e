//! Every group of a [`Rule`] in one accumulator, one value at a time.

use alloc::{boxed::Box, vec, vec::Vec};
use core::{marker::PhantomData, ops::Range};

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::columns::{Rule, check_total, column, validate_weights};
use crate::{
    AnyTile, Buffer, DType, GroupedAccumulator, GroupedRows, Grouping, Level, Result, SparseTile,
    Tile, Unrounded, dispatch,
    error::require,
    is_missing,
    kernels::{LANES, Lanes, Step, fold_columns, prefetch},
};

/// The state of a row's group is asked for this many rows ahead, if all of it is larger than this.
const AHEAD_ROWS: usize = 24;
const CACHED_VALUES: usize = 1 << 15;

pub(super) struct Cells<R, const K: usize> {
    level: Level,
    width: usize,
    has_missing: bool,
    /// For each group, `K` rows of running values, and then the total of the weights: one for each
    /// column if values can be missing.
    state: Vec<f64>,
    rule: PhantomData<R>,
}

impl<R: Rule<K> + Step<K>, const K: usize> Cells<R, K> {
    pub fn boxed(
        level: Level,
        width: usize,
        Grouping { groups, has_missing }: Grouping,
    ) -> Box<dyn GroupedAccumulator> {
        let mut cells = Self { level, width, has_missing, state: Vec::new(), rule: PhantomData };
        cells.state = vec![0.0; groups * cells.stride()];
        cells.reset();
        Box::new(cells)
    }

    fn stride(&self) -> usize {
        K * self.width + if self.has_missing { self.width } else { 1 }
    }

    /// Folds rows of one group in which no value is missing, while all its columns have the same total.
    fn fold_whole(&mut self, tile: &Tile<'_>, weight_of: impl Fn(usize) -> f64) {
        let (rows, totals) = split::<K>(&mut self.state, self.width);
        let mut total = totals[0];
        for start in (0..self.width).step_by(4 * LANES) {
            let (len, mut cells) =
                ((self.width - start).min(4 * LANES), [[Lanes([0.0; LANES]); K]; 4]);
            let places = || (0..K).flat_map(|k| (0..len).map(move |at| (k, at)));
            places().for_each(|(k, at)| cells[at / LANES][k].0[at % LANES] = rows[k][start + at]);
            total = totals[0];
            fold_columns::<R, K>(
                self.level,
                &tile.part(0..tile.rows(), start..start + len),
                &mut cells[..len.div_ceil(LANES)],
                |row| {
                    let weight = weight_of(row);
                    total += weight;
                    (weight != 0.0).then(|| R::factor(weight, total))
                },
            );
            places().for_each(|(k, at)| rows[k][start + at] = cells[at / LANES][k].0[at % LANES]);
        }
        totals[..self.width].fill(total);
    }

    /// The range of a column cannot be kept without visiting every 0, so it is opened wide.
    fn fold_sparse(&mut self, tile: &SparseTile<'_>, of_row: impl Fn(usize) -> (usize, f64)) {
        let (stride, width) = (self.stride(), self.width);
        for row in 0..tile.rows() {
            let ((group, weight), (columns, values)) = (of_row(row), tile.row(row));
            let Some(state) =
                self.state.get_mut(group * stride..(group + 1) * stride).filter(|_| weight != 0.0)
            else {
                continue;
            };
            if state[K * width] == 0.0 {
                state
                    .chunks_mut(width)
                    .zip([0.0, f64::NEG_INFINITY, f64::INFINITY])
                    .take(K)
                    .for_each(|(cells, start)| cells.fill(start));
            }
            state[K * width] += weight;
            for (&at, value) in columns.iter().zip(values).filter(|_| R::READS_VALUES) {
                state[at as usize] += value * weight;
            }
        }
    }
}

#[simd]
fn fold_dense<S: Simd, R: Rule<K> + Step<K>, const K: usize, F: Fn(usize) -> f64>(
    simd: S,
    cells: &mut Cells<R, K>,
    (values, presence): (&Tile<'_>, Option<&Tile<'_>>),
    groups: Option<&[u32]>,
    weight_of: &F,
) {
    let (stride, width, state) = (cells.stride(), cells.width, &mut cells.state[..]);
    let ahead = groups
        .and_then(|groups| groups.get(AHEAD_ROWS..))
        .filter(|_| state.len() > CACHED_VALUES)
        .unwrap_or_default();
    if let (Some(flat), None, Some(groups)) = (values.reshaped(1, values.rows()), presence, groups)
    {
        for (row, (&value, &group)) in flat.row::<f64>(0).iter().zip(groups).enumerate() {
            ahead.get(row).inspect(|&&later| prefetch(state, later as usize * (K + 1)));
            let (start, weight) = (group as usize * (K + 1), weight_of(row));
            if let Some(state) = state.get_mut(start..start + K + 1).filter(|_| weight != 0.0) {
                state[K] += weight;
                let next = R::step_one(
                    core::array::from_fn(|k| state[k]),
                    value,
                    R::factor(weight, state[K]),
                );
                state[..K].copy_from_slice(&next);
            }
        }
        return;
    }
    for row in 0..values.rows() {
        ahead.get(row).inspect(|&&later| prefetch(state, later as usize * stride));
        let (start, weight) =
            (groups.map_or(0, |groups| groups[row] as usize * stride), weight_of(row));
        match (state.get_mut(start..start + stride).filter(|_| weight != 0.0), presence) {
            (Some(state), Some(presence)) => fold_present::<R, K>(
                state,
                &values.row(row)[..width],
                &presence.row(row)[..width],
                weight,
            ),
            (Some(state), None) => {
                fold_row::<S, R, K>(simd, state, &values.row(row)[..width], weight)
            }
            (None, _) => {}
        }
    }
}

#[inline(always)]
fn split<const K: usize>(mut state: &mut [f64], width: usize) -> ([&mut [f64]; K], &mut [f64]) {
    let mut rows = [const { None }; K];
    for row in &mut rows {
        let (front, rest) = state.split_at_mut(width);
        (*row, state) = (Some(front), rest);
    }
    (rows.map(|row| &mut row.expect("each was set")[..width]), state)
}

#[inline(always)]
fn fold_row<S: Simd, R: Rule<K> + Step<K>, const K: usize>(
    simd: S,
    state: &mut [f64],
    values: &[f64],
    weight: f64,
) {
    let (mut rows, total) = split::<K>(state, values.len());
    total[0] += weight;
    let factor = R::factor(weight, total[0]);
    let Some(last) = values.len().checked_sub(8) else {
        for (at, &value) in values.iter().enumerate().take(7) {
            let next = R::step_one(core::array::from_fn(|k| rows[k][at]), value, factor);
            (0..K).for_each(|k| rows[k][at] = next[k]);
        }
        return;
    };
    // The last vector overlaps the one before it, so it is worked out before that one is stored.
    let end = stepped::<S, R, K>(simd, &rows, values, last, factor);
    for at in (0..last).step_by(8) {
        let next = stepped::<S, R, K>(simd, &rows, values, at, factor);
        store(&mut rows, at, next);
    }
    store(&mut rows, last, end);
}

#[inline(always)]
fn stepped<S: Simd, R: Step<K>, const K: usize>(
    simd: S,
    rows: &[&mut [f64]; K],
    values: &[f64],
    at: usize,
    factor: f64,
) -> [f64x8<S>; K] {
    let mut cells = [f64x8::splat(simd, 0.0); K];
    for k in 0..K {
        cells[k] = f64x8::from_slice(simd, &rows[k][at..at + 8]);
    }
    R::step(&mut cells, f64x8::from_slice(simd, &values[at..at + 8]), f64x8::splat(simd, factor));
    cells
}

#[inline(always)]
fn store<S: Simd, const K: usize>(rows: &mut [&mut [f64]; K], at: usize, cells: [f64x8<S>; K]) {
    for k in 0..K {
        cells[k].store_slice(&mut rows[k][at..at + 8]);
    }
}

#[inline(always)]
fn fold_present<R: Rule<K>, const K: usize>(
    state: &mut [f64],
    values: &[f64],
    presence: &[f64],
    weight: f64,
) {
    let (rows, totals) = split::<K>(state, values.len());
    let totals = &mut totals[..values.len()];
    for at in 0..values.len() {
        let (old, is_absent): ([f64; K], _) =
            (core::array::from_fn(|k| rows[k][at]), is_missing(presence[at]));
        let next = R::step_one(old, values[at], R::factor(weight, totals[at] + weight));
        (0..K).for_each(|k| rows[k][at] = if is_absent { old[k] } else { next[k] });
        totals[at] += if is_absent { 0.0 } else { weight };
    }
}

/// The running values and the total of one column of a group's state.
#[inline(always)]
fn cell<const K: usize>(state: &[f64], width: usize, at: usize) -> ([f64; K], f64) {
    let total = state[(K * width + at).min(state.len() - 1)];
    (core::array::from_fn(|k| state[k * width + at]), total)
}

#[inline(always)]
fn merge_groups<R: Rule<K>, const K: usize>(
    all: &mut [f64],
    later: &[f64],
    (width, stride): (usize, usize),
) {
    for (state, other) in all.chunks_exact_mut(stride).zip(later.chunks_exact(stride)) {
        for at in 0..width {
            let merged = match (cell(state, width, at), cell(other, width, at)) {
                ((cells, _), (_, 0.0)) | ((_, 0.0), (cells, _)) => cells,
                ((cells, total), (more, more_total)) => R::merge(cells, total, more, more_total),
            };
            (0..K).for_each(|k| state[k * width + at] = merged[k]);
        }
        state[K * width..]
            .iter_mut()
            .zip(&other[K * width..])
            .for_each(|(total, more)| *total += more);
    }
}

impl<R: Rule<K> + Step<K>, const K: usize> GroupedAccumulator for Cells<R, K> {
    fn fold(&mut self, rows: &GroupedRows<'_>, scratch: &mut Buffer) -> Result<()> {
        let GroupedRows { values, groups, weights, presence } = *rows;
        let fits = |tile: &Tile<'_>, width| (tile.rows(), tile.columns()) == (values.rows(), width);
        let takes_values = match values {
            AnyTile::Dense(tile) => tile.columns() == self.width,
            AnyTile::Sparse(tile) => {
                tile.width() == self.width && R::TAKES_SPARSE && !self.has_missing
            }
        };
        require!(
            takes_values
                && groups.is_none_or(|groups| groups.len() == values.rows())
                && weights.is_none_or(|weights| fits(&weights, 1))
                && presence.map_or(!self.has_missing, |it| self.has_missing
                    && fits(&it, self.width)
                    && it.dtype() == DType::F64),
            "the rows are not what the aggregator was made for"
        );
        weights.as_ref().map_or(Ok(()), validate_weights)?;
        let (weight, width) = (weights.as_ref().map(column), self.width);
        let weight_of = |row: usize| weight.as_ref().map_or(1.0, |weight| weight(row));
        let tile = match values {
            AnyTile::Dense(tile) if R::READS_VALUES => tile.widened(self.level, scratch),
            AnyTile::Dense(tile) => stand_in(&tile, scratch)?,
            AnyTile::Sparse(tile) => {
                self.fold_sparse(&tile, |row| {
                    (groups.map_or(0, |groups| groups[row] as usize), weight_of(row))
                });
                return Ok(());
            }
        };
        let has_one_total = || {
            self.state
                .get(K * width..(K + 1) * width)
                .is_some_and(|totals| totals.iter().all(|&it| it == totals[0]))
        };
        match (groups, presence) {
            (None, Some(presence)) if has_one_total() && presence.is_finite(self.level) => {
                self.fold_whole(&tile, weight_of)
            }
            _ if weight.is_none() => {
                dispatch!(self.level, simd => fold_dense(simd, self, (&tile, presence.as_ref()), groups, &|_| 1.0))
            }
            _ => {
                dispatch!(self.level, simd => fold_dense(simd, self, (&tile, presence.as_ref()), groups, &weight_of))
            }
        }
        Ok(())
    }

    fn merge(&mut self, later: &dyn GroupedAccumulator) -> Result<()> {
        let (later, stride, width) = (later.downcast::<Self>()?, self.stride(), self.width);
        require!(
            (later.stride(), later.state.len()) == (stride, self.state.len()),
            "the aggregators differ in size"
        );
        // With constants for the commonest shape, its loops over the columns go.
        match width {
            1 => merge_groups::<R, K>(&mut self.state, &later.state, (1, K + 1)),
            _ => merge_groups::<R, K>(&mut self.state, &later.state, (width, stride)),
        }
        Ok(())
    }

    fn finish(&self, groups: Range<usize>, output: &mut Unrounded) -> Result<()> {
        output.reserve(output.floats.len() + groups.len() * self.width, false);
        for state in self.state.chunks(self.stride()).skip(groups.start).take(groups.len()) {
            for (cells, total) in (0..self.width).map(|at| cell(state, self.width, at)) {
                if total == 0.0 {
                    output.floats.push(R::OF_NOTHING.unwrap_or(f64::NAN));
                    continue;
                }
                check_total(total)?;
                let result = R::finish(cells, total);
                output.suspect |= R::is_suspect(cells, result);
                output.floats.push(result);
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        let (stride, width) = (self.stride(), self.width);
        let Some(first) = self.state.get_mut(..stride) else { return };
        let (rows, totals) = split::<K>(first, width);
        rows.into_iter().zip(R::START).for_each(|(row, start)| row.fill(start));
        totals.fill(0.0);
        let mut done = stride;
        while let more @ 1.. = done.min(self.state.len() - done) {
            self.state.copy_within(..more, done);
            done += more;
        }
    }

    fn floats(&mut self) -> Option<&mut [f64]> {
        Some(&mut self.state)
    }
}

/// Stands for a tile whose values do not matter.
fn stand_in<'s>(tile: &Tile<'_>, scratch: &'s mut Buffer) -> Result<Tile<'s>> {
    Tile::strided(
        DType::F64,
        scratch.reuse(8 * tile.rows() * tile.columns()),
        tile.rows(),
        tile.columns(),
        tile.columns(),
    )
}
