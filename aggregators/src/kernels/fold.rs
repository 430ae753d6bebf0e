//! Folds rows into `K` running f64 values for each column.

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{AHEAD_BYTES, Float, LANES, Lanes, Lookahead, prefetch_lanes};
use crate::{Level, Tile, dispatch, dtype::by_dtype};

/// Rows that lie far apart are folded so many for each load and store of the state. Eight streams are within
/// what hardware prefetchers follow, and make the state's traffic less than that of the rows.
const FAR_ROWS_AT_ONCE: usize = 8;
/// Each of those is asked for this far ahead. At 8 KiB a mean took a third longer.
const FAR_AHEAD_BYTES: usize = 1 << 10;
/// Rows that start within this many bytes of each other are one stream, of which more are taken at once.
const NEAR_BYTES: usize = 2 << 10;
const NEAR_ROWS_AT_ONCE: usize = 32;

/// What is stored from the start of a row on, and the row's factor.
type Row<'r, T> = (&'r [T], f64);

/// How one value changes the running values of its column.
pub(crate) trait Step<const K: usize> {
    /// The first cells, which are all that [`step_settled`](Self::step_settled) changes.
    const UNSETTLED: usize = K;

    fn step<S: Simd>(cells: &mut [f64x8<S>; K], value: f64x8<S>, factor: f64x8<S>);

    /// Whether, from a row with this factor on, `step_settled` leads to the same result.
    #[inline(always)]
    fn is_settled<S: Simd>(_cells: &[f64x8<S>; K], _factor: f64) -> bool {
        false
    }

    /// A step without the work that only the first rows need.
    #[inline(always)]
    fn step_settled<S: Simd>(cells: &mut [f64x8<S>; K], value: f64x8<S>, factor: f64x8<S>) {
        Self::step(cells, value, factor);
    }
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
    let (at_once, ahead) = match tile.stride() {
        Some(stride @ ..=NEAR_BYTES) => {
            (NEAR_ROWS_AT_ONCE, AHEAD_BYTES.max(stride * tile.rows().min(NEAR_ROWS_AT_ONCE)))
        }
        // A tile this tall is a narrow stripe, which goes on downward. What lies to its right is not needed soon.
        Some(stride) if tile.rows() > FAR_ROWS_AT_ONCE => {
            (FAR_ROWS_AT_ONCE, FAR_ROWS_AT_ONCE * stride)
        }
        _ => (FAR_ROWS_AT_ONCE, FAR_AHEAD_BYTES),
    };
    let fold = |rows: &[Row<'_, T>], state: &mut [[Lanes; K]]| {
        let ahead = (ahead, tile.lookahead());
        dispatch!(level, simd => fold_group::<_, T, R, K>(simd, rows, ahead, state))
    };
    let (mut group, mut len, mut stored) = ([(&[][..], 0.0); NEAR_ROWS_AT_ONCE], 0, usize::MAX);
    for row in 0..tile.rows() {
        if let Some(factor) = factor(row) {
            group[len] = (tile.row_onward(row), factor);
            stored = stored.min(group[len].0.len());
            len += 1;
        }
        if len == at_once || len > 0 && row + 1 == tile.rows() {
            let (whole, last) = state.split_at_mut(state.len().min(stored / LANES));
            fold(&group[..len], whole);
            if !last.is_empty() {
                with_padding(&group[..len], whole.len() * LANES, &mut |rows| fold(rows, last));
            }
            (len, stored) = (0, usize::MAX);
        }
    }
}

/// Passes on one vector of each row, with zeros past the end of what is stored. To pad within the kernel would
/// take so many registers that its sums would be kept on the stack.
#[inline(never)]
fn with_padding<T: Float>(rows: &[Row<'_, T>], start: usize, fold: &mut dyn FnMut(&[Row<'_, T>])) {
    let mut vectors = [[T::zeroed(); LANES]; NEAR_ROWS_AT_ONCE];
    let mut padded = [(&[][..], 0.0); NEAR_ROWS_AT_ONCE];
    for ((vector, padded), &(row, factor)) in vectors.iter_mut().zip(&mut padded).zip(rows) {
        let (rest, len) = (&row[start..], LANES.min(row.len() - start));
        if len < LANES {
            vector[..len].copy_from_slice(rest);
        }
        *padded = (if len < LANES { vector } else { rest }, factor);
    }
    fold(&padded[..rows.len()]);
}

#[simd]
fn fold_group<S: Simd, T: Float, R: Step<K>, const K: usize>(
    simd: S,
    rows: &[Row<'_, T>],
    (usual, lookahead): (usize, Lookahead),
    state: &mut [[Lanes; K]],
) {
    for (index, cells) in state.iter_mut().enumerate() {
        let mut halves = [[f64x8::splat(simd, 0.0); K]; 2];
        for k in 0..K {
            [halves[0][k], halves[1][k]] = cells[k].load(simd);
        }
        let ahead = lookahead.bytes(index).unwrap_or(usual);
        if R::is_settled(&halves[0], rows[0].1) & R::is_settled(&halves[1], rows[0].1) {
            fold_lanes::<S, T, R, K, true>(simd, rows, (index * LANES, ahead), halves, cells);
        } else {
            fold_lanes::<S, T, R, K, false>(simd, rows, (index * LANES, ahead), halves, cells);
        }
    }
}

#[inline(always)]
fn fold_lanes<S: Simd, T: Float, R: Step<K>, const K: usize, const IS_SETTLED: bool>(
    simd: S,
    rows: &[Row<'_, T>],
    (start, ahead): (usize, usize),
    [mut low, mut high]: [[f64x8<S>; K]; 2],
    cells: &mut [Lanes; K],
) {
    for &(row, factor) in rows {
        prefetch_lanes(row, start, ahead);
        let values = T::load_exact(simd, &row.as_chunks().0[start / LANES]);
        let factor = f64x8::splat(simd, factor);
        if IS_SETTLED {
            R::step_settled(&mut low, values[0], factor);
            R::step_settled(&mut high, values[1], factor);
        } else {
            R::step(&mut low, values[0], factor);
            R::step(&mut high, values[1], factor);
        }
    }
    for k in 0..if IS_SETTLED { R::UNSETTLED } else { K } {
        cells[k].store([low[k], high[k]]);
    }
}
