//! Folds rows into `K` running f64 values for each column.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{AHEAD_BYTES, Float, LANES, Lanes, prefetch_lanes};
use crate::{Tile, dtype::by_dtype};

/// Rows folded for each load and store of the state. Eight streams are within what hardware
/// prefetchers follow, and make the state's traffic less than that of the rows.
const ROWS_AT_ONCE: usize = 8;

/// How one value changes the running values of its column.
pub(crate) trait Step<const K: usize> {
    fn step<S: Simd>(cells: &mut [f64x8<S>; K], value: f64x8<S>, factor: f64x8<S>);
}

/// Folds the rows of a float tile in order. `factor` gives a number for each row, or skips it.
///
/// Lanes past the tile's last column take in whatever is stored there, and mean nothing.
pub(crate) fn fold_columns<R: Step<K>, const K: usize>(
    level: Level,
    tile: &Tile<'_>,
    state: &mut [[Lanes; K]],
    mut factor: impl FnMut(usize) -> Option<f64>,
) {
    by_dtype!(tile.dtype(), T,
        float => fold_groups::<T, R, K>(level, tile, state, &mut factor),
        integer => unreachable!("integers have accumulators of their own"))
}

fn fold_groups<T: Float, R: Step<K>, const K: usize>(
    level: Level,
    tile: &Tile<'_>,
    state: &mut [[Lanes; K]],
    factor: &mut impl FnMut(usize) -> Option<f64>,
) {
    let mut group: [(&[T], f64); ROWS_AT_ONCE] = [(&[], 0.0); ROWS_AT_ONCE];
    let mut len = 0;
    for row in 0..tile.rows() {
        if let Some(factor) = factor(row) {
            group[len] = (tile.row_onward(row), factor);
            len += 1;
        }
        if len == ROWS_AT_ONCE || row + 1 == tile.rows() {
            dispatch!(level, simd => fold_group::<_, T, R, K>(simd, &group[..len], state));
            len = 0;
        }
    }
}

#[simd]
fn fold_group<S: Simd, T: Float, R: Step<K>, const K: usize>(
    simd: S,
    rows: &[(&[T], f64)],
    state: &mut [[Lanes; K]],
) {
    for (index, cells) in state.iter_mut().enumerate() {
        let mut low = [f64x8::splat(simd, 0.0); K];
        let mut high = low;
        for k in 0..K {
            [low[k], high[k]] = cells[k].load(simd);
        }
        for &(row, factor) in rows {
            prefetch_lanes(row, index * LANES, AHEAD_BYTES);
            let values = T::load(simd, row, index * LANES);
            let factor = f64x8::splat(simd, factor);
            R::step(&mut low, values[0], factor);
            R::step(&mut high, values[1], factor);
        }
        for k in 0..K {
            cells[k].store([low[k], high[k]]);
        }
    }
}
