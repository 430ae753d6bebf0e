//! Folds a few rows and finishes them in one step, with the cells of each column in registers.

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{rule::ColumnRule, weights::check_total};
use crate::{
    Level, ROWS_AT_ONCE, Result, Tile, dispatch,
    dtype::by_dtype,
    kernels::{Float, LANES, Step},
};

/// The rows of a tile that count.
#[derive(Default)]
pub(super) struct FewRows {
    rows: [usize; ROWS_AT_ONCE],
    /// What the step is given with each.
    factors: [f64; ROWS_AT_ONCE],
    len: usize,
    /// Of their weights.
    pub total: f64,
}

impl FewRows {
    pub fn push(&mut self, row: usize, weight: f64, factor: f64) {
        self.rows[self.len] = row;
        self.factors[self.len] = factor;
        self.len += 1;
        self.total += weight;
    }

    /// Gives the bits that the accumulator of `R` would, if it took its steps by `P`. Returns whether one is suspect.
    pub fn fold<R: ColumnRule<K>, P: Step<K>, const K: usize>(
        &self,
        level: Level,
        tile: &Tile<'_>,
        results: &mut [f64],
    ) -> Result<bool> {
        if self.len == 0
            && let Some(value) = R::OF_NOTHING
        {
            results.fill(value);
            return Ok(false);
        }
        check_total(self.total)?;
        Ok(by_dtype!(tile.dtype(), T,
            float => self.fold_floats::<T, R, P, K>(level, tile, results),
            integer => unreachable!("integers have accumulators of their own")))
    }

    fn fold_floats<T: Float, R: ColumnRule<K>, P: Step<K>, const K: usize>(
        &self,
        level: Level,
        tile: &Tile<'_>,
        results: &mut [f64],
    ) -> bool {
        let fold = |rows: &[&[[T; LANES]]], results: &mut [[f64; LANES]]| dispatch!(level, simd => fold_vectors::<_, T, R, P, K>(simd, rows, self, results));
        let (whole, rest) = results.as_chunks_mut::<LANES>();
        let rows = self.rows.map(|row| tile.row::<T>(row).as_chunks::<LANES>());
        let mut is_suspect = fold(&rows.map(|(vectors, _)| vectors)[..self.len], whole);
        if !rest.is_empty() {
            let padded = rows.map(|(_, rest)| {
                [core::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(T::zeroed()))]
            });
            let mut last = [[0.0; LANES]];
            is_suspect |= fold(&padded.each_ref().map(|it| &it[..])[..self.len], &mut last);
            rest.copy_from_slice(&last[0][..rest.len()]);
        }
        is_suspect
    }
}

#[simd]
fn fold_vectors<S: Simd, T: Float, R: ColumnRule<K>, P: Step<K>, const K: usize>(
    simd: S,
    rows: &[&[[T; LANES]]],
    few: &FewRows,
    results: &mut [[f64; LANES]],
) -> bool {
    let total = few.total;
    // It stays 0 as long as the results are finite.
    let mut probe = f64x8::splat(simd, 0.0);
    for (index, results) in results.iter_mut().enumerate() {
        let [low, high] = fold_lanes::<S, T, R, P, K, true>(simd, rows, few, index);
        let finished = match (R::finish_settled(low, total), R::finish_settled(high, total)) {
            (Some(low), Some(high)) => [low, high],
            _ => {
                let [low, high] = fold_lanes::<S, T, R, P, K, false>(simd, rows, few, index);
                [R::finish_lanes(low, total), R::finish_lanes(high, total)]
            }
        };
        probe += finished[0] * 0.0 + finished[1] * 0.0;
        finished[0].store_slice(&mut results[..LANES / 2]);
        finished[1].store_slice(&mut results[LANES / 2..]);
    }
    !probe.is_finite().all_true()
}

/// The cells of the two halves of one vector of columns.
#[inline(always)]
fn fold_lanes<
    S: Simd,
    T: Float,
    R: ColumnRule<K>,
    P: Step<K>,
    const K: usize,
    const SETTLES: bool,
>(
    simd: S,
    rows: &[&[[T; LANES]]],
    few: &FewRows,
    index: usize,
) -> [[f64x8<S>; K]; 2] {
    let mut low = [f64x8::splat(simd, 0.0); K];
    for (cell, start) in low.iter_mut().zip(R::START) {
        *cell = f64x8::splat(simd, start);
    }
    let mut high = low;
    let values = T::load_exact(simd, &rows[0][index]);
    P::step(&mut low, values[0], f64x8::splat(simd, few.factors[0]));
    P::step(&mut high, values[1], f64x8::splat(simd, few.factors[0]));
    for (row, &factor) in rows[1..].iter().zip(&few.factors[1..]) {
        let values = T::load_exact(simd, &row[index]);
        let factor = f64x8::splat(simd, factor);
        if SETTLES {
            P::step_settled(&mut low, values[0], factor);
            P::step_settled(&mut high, values[1], factor);
        } else {
            P::step(&mut low, values[0], factor);
            P::step(&mut high, values[1], factor);
        }
    }
    [low, high]
}
