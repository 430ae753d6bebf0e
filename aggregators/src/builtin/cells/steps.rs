//! Folds rows into the running values of their groups, and merges those.

use fearless_simd::{f64x8, prelude::*, u64x8};
use fearless_simd_macros::simd;

use crate::{
    MISSING, Tile,
    builtin::rule::ColumnRule,
    is_missing,
    kernels::{Step, prefetch},
};

/// The state of a row's group is asked for this many rows ahead, if all of it is larger than this.
const AHEAD_ROWS: usize = 24;
const CACHED_VALUES: usize = 1 << 13;
/// So many values of it are asked for. The processor sees the rest coming.
const PREFETCHED_VALUES: usize = 64;

/// The states of all groups, of which each is `stride` long, and has the first `used` values in use.
pub(super) struct AllCells<'c> {
    pub state: &'c mut [f64],
    pub width: usize,
    pub stride: usize,
    pub used: usize,
}

#[simd]
pub(super) fn fold_dense<
    S: Simd,
    R: ColumnRule<K> + Step<K>,
    const K: usize,
    F: Fn(usize) -> f64,
>(
    simd: S,
    cells: AllCells<'_>,
    values: &Tile<'_>,
    presence: Option<&Tile<'_>>,
    groups: Option<&[u32]>,
    weight_of: &F,
) {
    let AllCells { state, width, stride, used } = cells;
    // The groups of the rows further on, whose states are prefetched.
    let ahead = match groups {
        Some(groups) if state.len() > CACHED_VALUES => groups.get(AHEAD_ROWS..).unwrap_or_default(),
        _ => &[],
    };
    // One column that lies side by side needs no loop over the columns.
    if let Some(flat) = values.reshaped(1, values.rows())
        && presence.is_none()
        && let Some(groups) = groups
    {
        fold_one_column::<R, K>(state, flat.row(0), groups, ahead, weight_of);
        return;
    }
    let ask_ahead = |state: &[f64], row: usize| {
        let Some(&later) = ahead.get(row) else { return };
        let mut at = 0;
        while at < used.min(PREFETCHED_VALUES) {
            prefetch(state, later as usize * stride + at);
            at += 8;
        }
    };
    // Rows that lie side by side need not be found one by one.
    if let Some(flat) = values.reshaped(1, values.rows() * width)
        && presence.is_none()
        && width > 0
        && let Some(groups) = groups
    {
        for (row, (values, &group)) in flat.row(0).chunks_exact(width).zip(groups).enumerate() {
            ask_ahead(state, row);
            let start = group as usize * stride;
            let weight = weight_of(row);
            if let Some(state) = state.get_mut(start..start + K * width + 1)
                && weight != 0.0
            {
                fold_row::<S, R, K>(simd, state, values, weight);
            }
        }
        return;
    }
    for row in 0..values.rows() {
        ask_ahead(state, row);
        let start = groups.map_or(0, |groups| groups[row] as usize * stride);
        let weight = weight_of(row);
        if let Some(state) = state.get_mut(start..start + stride)
            && weight != 0.0
        {
            let values = &values.row(row)[..width];
            match presence {
                Some(presence) => fold_present::<S, R, K>(
                    simd,
                    state,
                    values,
                    &presence.row(row)[..width],
                    weight,
                ),
                None => fold_row::<S, R, K>(simd, state, values, weight),
            }
        }
    }
}

/// It is a function of its own so that its few pointers stay in registers.
#[inline(never)]
fn fold_one_column<R: ColumnRule<K>, const K: usize>(
    state: &mut [f64],
    values: &[f64],
    groups: &[u32],
    ahead: &[u32],
    weight_of: &impl Fn(usize) -> f64,
) {
    for (row, (&value, &group)) in values.iter().zip(groups).enumerate() {
        if let Some(&later) = ahead.get(row) {
            prefetch(state, later as usize * (K + 1));
        }
        let start = group as usize * (K + 1);
        let weight = weight_of(row);
        if let Some(state) = state.get_mut(start..start + K + 1)
            && weight != 0.0
        {
            state[K] += weight;
            let next =
                R::step_one(core::array::from_fn(|k| state[k]), value, R::factor(weight, state[K]));
            state[..K].copy_from_slice(&next);
        }
    }
}

/// The `K` rows of running values of a group's state, and what follows them.
#[inline(always)]
pub(super) fn split<const K: usize>(
    mut state: &mut [f64],
    width: usize,
) -> ([&mut [f64]; K], &mut [f64]) {
    let mut rows = [const { None }; K];
    for row in &mut rows {
        let (front, rest) = state.split_at_mut(width);
        *row = Some(front);
        state = rest;
    }
    (rows.map(|row| &mut row.expect("each was set")[..width]), state)
}

#[inline(always)]
fn fold_row<S: Simd, R: ColumnRule<K> + Step<K>, const K: usize>(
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
            for k in 0..K {
                rows[k][at] = next[k];
            }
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
fn fold_present<S: Simd, R: ColumnRule<K> + Step<K>, const K: usize>(
    simd: S,
    state: &mut [f64],
    values: &[f64],
    presence: &[f64],
    weight: f64,
) {
    let (mut rows, totals) = split::<K>(state, values.len());
    let totals = &mut totals[..values.len()];
    if let Some(last) = values.len().checked_sub(8) {
        // The last vector overlaps the one before it, so it is worked out before that one is stored.
        let end =
            stepped_if_present::<S, R, K>(simd, &rows, totals, values, presence, last, weight);
        for at in (0..last).step_by(8) {
            let (next, total) =
                stepped_if_present::<S, R, K>(simd, &rows, totals, values, presence, at, weight);
            store(&mut rows, at, next);
            total.store_slice(&mut totals[at..at + 8]);
        }
        store(&mut rows, last, end.0);
        return end.1.store_slice(&mut totals[last..]);
    }
    for at in 0..values.len().min(7) {
        let old: [f64; K] = core::array::from_fn(|k| rows[k][at]);
        let is_absent = is_missing(presence[at]);
        let next = R::step_one(old, values[at], R::factor(weight, totals[at] + weight));
        for k in 0..K {
            rows[k][at] = if is_absent { old[k] } else { next[k] };
        }
        totals[at] += if is_absent { 0.0 } else { weight };
    }
}

/// The running values and the totals of eight columns after a row, of which those that it lacks stay.
#[inline(always)]
fn stepped_if_present<S: Simd, R: ColumnRule<K> + Step<K>, const K: usize>(
    simd: S,
    rows: &[&mut [f64]; K],
    totals: &[f64],
    values: &[f64],
    presence: &[f64],
    at: usize,
    weight: f64,
) -> ([f64x8<S>; K], f64x8<S>) {
    let bits: u64x8<S> = f64x8::from_slice(simd, &presence[at..at + 8]).bitcast();
    let is_absent = bits.simd_eq(MISSING.to_bits());
    let total = f64x8::from_slice(simd, &totals[at..at + 8]);
    let mut factors = [0.0; 8];
    for (factor, total) in factors.iter_mut().zip(&totals[at..at + 8]) {
        *factor = R::factor(weight, total + weight);
    }
    let mut old = [total; K];
    for k in 0..K {
        old[k] = f64x8::from_slice(simd, &rows[k][at..at + 8]);
    }
    let mut next = old;
    R::step(
        &mut next,
        f64x8::from_slice(simd, &values[at..at + 8]),
        f64x8::from_slice(simd, &factors),
    );
    for k in 0..K {
        next[k] = is_absent.select(old[k], next[k]);
    }
    (next, is_absent.select(total, total + weight))
}

/// The running values and the total of one column of a group's state.
#[inline(always)]
pub(super) fn cell<const K: usize>(state: &[f64], width: usize, at: usize) -> ([f64; K], f64) {
    let total = state[(K * width + at).min(state.len() - 1)];
    (core::array::from_fn(|k| state[k * width + at]), total)
}

#[inline(always)]
pub(super) fn set_cell<const K: usize>(
    state: &mut [f64],
    width: usize,
    at: usize,
    cells: [f64; K],
) {
    for k in 0..K {
        state[k * width + at] = cells[k];
    }
}

/// The running values of two cells together, each of which comes with its total.
#[inline(always)]
pub(super) fn merged<R: ColumnRule<K>, const K: usize>(
    (cells, total): ([f64; K], f64),
    (more, more_total): ([f64; K], f64),
) -> [f64; K] {
    if more_total == 0.0 {
        cells
    } else if total == 0.0 {
        more
    } else {
        R::merge(cells, total, more, more_total)
    }
}

#[inline(always)]
pub(super) fn merge_groups<R: ColumnRule<K>, const K: usize>(
    all: &mut [f64],
    later: &[f64],
    width: usize,
    stride: usize,
    [used, later_used]: [usize; 2],
) {
    for (state, other) in all.chunks_exact_mut(stride).zip(later.chunks_exact(stride)) {
        let state = &mut state[..used];
        let other = &other[..later_used];
        // With one total on each side, no branch is left in the loop over the columns.
        if used == K * width + 1 && state[K * width] != 0.0 && other[K * width] != 0.0 {
            let (rows, total) = split::<K>(state, width);
            for at in 0..width {
                let cells = core::array::from_fn(|k| rows[k][at]);
                let more = core::array::from_fn(|k| other[k * width + at]);
                let both = R::merge(cells, total[0], more, other[K * width]);
                for k in 0..K {
                    rows[k][at] = both[k];
                }
            }
            total[0] += other[K * width];
            continue;
        }
        for at in 0..width {
            let both = merged::<R, K>(cell(state, width, at), cell(other, width, at));
            set_cell(state, width, at, both);
        }
        for at in K * width..used {
            state[at] += other[at.min(later_used - 1)];
        }
    }
}
