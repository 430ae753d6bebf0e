//! Folds rows into `K` running f64 values for each column.

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{
    Float, LANES, Lanes,
    prefetch::{AHEAD_BYTES, prefetch_lanes},
};
use crate::{Level, Tile, dispatch, dtype::by_dtype, lookahead::Lookahead};

/// Rows that lie far apart are folded so many for each load and store of the state. Eight streams are within
/// what hardware prefetchers follow, and make the state's traffic less than that of the rows.
pub(super) const FAR_ROWS_AT_ONCE: usize = 8;
/// Each of those is asked for this far ahead. At 8 KiB a mean took a third longer.
pub(super) const FAR_AHEAD_BYTES: usize = 1 << 10;
/// Rows that start within this many bytes of each other are one stream, of which more are taken at once.
const NEAR_BYTES: usize = 2 << 10;
const NEAR_ROWS_AT_ONCE: usize = 32;

#[derive(Clone, Copy)]
struct ScaledRow<'r, T> {
    /// What is stored from the start of the row on.
    values: &'r [T],
    factor: f64,
}

impl<T> ScaledRow<'_, T> {
    const EMPTY: Self = Self { values: &[], factor: 0.0 };
}

/// How many rows are folded at once, and how many bytes ahead each is prefetched.
struct Pace {
    rows_at_once: usize,
    ahead: usize,
}

impl Pace {
    #[inline]
    fn of(tile: &Tile<'_>) -> Self {
        match tile.stride() {
            Some(stride @ ..=NEAR_BYTES) => Self {
                rows_at_once: NEAR_ROWS_AT_ONCE,
                ahead: AHEAD_BYTES.max(stride * tile.rows().min(NEAR_ROWS_AT_ONCE)),
            },
            // A tile this tall is a narrow stripe, which goes on downward. What lies to its right is not needed soon.
            Some(stride) if tile.rows() > FAR_ROWS_AT_ONCE => {
                Self { rows_at_once: FAR_ROWS_AT_ONCE, ahead: FAR_ROWS_AT_ONCE * stride }
            }
            _ => Self { rows_at_once: FAR_ROWS_AT_ONCE, ahead: FAR_AHEAD_BYTES },
        }
    }
}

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
        float => fold_in_batches::<T, R, K>(level, tile, state, &mut factor),
        integer => unreachable!("integers have accumulators of their own"))
}

fn fold_in_batches<T: Float, R: Step<K>, const K: usize>(
    level: Level,
    tile: &Tile<'_>,
    state: &mut [[Lanes; K]],
    factor: &mut impl FnMut(usize) -> Option<f64>,
) {
    let Pace { rows_at_once, ahead } = Pace::of(tile);
    let fold = |rows: &[ScaledRow<'_, T>], state: &mut [[Lanes; K]]| {
        let lookahead = tile.lookahead();
        dispatch!(level, simd => fold_batch::<_, T, R, K>(simd, rows, ahead, lookahead, state))
    };
    let mut batch = [ScaledRow::EMPTY; NEAR_ROWS_AT_ONCE];
    let mut len = 0;
    // The vectors of the state for which every row of the batch stores all lanes.
    let mut whole_vectors = state.len();
    for row in 0..tile.rows() {
        if let Some(factor) = factor(row) {
            let values = tile.row_onward(row);
            batch[len] = ScaledRow { values, factor };
            whole_vectors = whole_vectors.min(values.len() / LANES);
            len += 1;
        }
        if len == rows_at_once || len > 0 && row + 1 == tile.rows() {
            let (whole, last) = state.split_at_mut(whole_vectors);
            fold(&batch[..len], whole);
            if !last.is_empty() {
                with_padding(&batch[..len], whole.len() * LANES, &mut |rows| fold(rows, last));
            }
            len = 0;
            whole_vectors = state.len();
        }
    }
}

/// Passes on one vector of each row, with zeros past the end of what is stored. To pad within the kernel would
/// take so many registers that its sums would be kept on the stack.
#[inline(never)]
fn with_padding<T: Float>(
    rows: &[ScaledRow<'_, T>],
    start: usize,
    fold: &mut dyn FnMut(&[ScaledRow<'_, T>]),
) {
    let mut vectors = [[T::zeroed(); LANES]; NEAR_ROWS_AT_ONCE];
    let mut padded = [ScaledRow::EMPTY; NEAR_ROWS_AT_ONCE];
    for ((vector, padded), row) in vectors.iter_mut().zip(&mut padded).zip(rows) {
        let rest = &row.values[start..];
        let values = if rest.len() < LANES {
            vector[..rest.len()].copy_from_slice(rest);
            vector
        } else {
            rest
        };
        *padded = ScaledRow { values, factor: row.factor };
    }
    fold(&padded[..rows.len()]);
}

#[simd]
fn fold_batch<S: Simd, T: Float, R: Step<K>, const K: usize>(
    simd: S,
    rows: &[ScaledRow<'_, T>],
    usual_ahead: usize,
    lookahead: Lookahead,
    state: &mut [[Lanes; K]],
) {
    for (index, cells) in state.iter_mut().enumerate() {
        let mut halves = [[f64x8::splat(simd, 0.0); K]; 2];
        for k in 0..K {
            [halves[0][k], halves[1][k]] = cells[k].load(simd);
        }
        let ahead = lookahead.bytes(index).unwrap_or(usual_ahead);
        let factor = rows[0].factor;
        if R::is_settled(&halves[0], factor) & R::is_settled(&halves[1], factor) {
            fold_lanes::<S, T, R, K, true>(simd, rows, index * LANES, ahead, halves, cells);
        } else {
            fold_lanes::<S, T, R, K, false>(simd, rows, index * LANES, ahead, halves, cells);
        }
    }
}

#[inline(always)]
fn fold_lanes<S: Simd, T: Float, R: Step<K>, const K: usize, const IS_SETTLED: bool>(
    simd: S,
    rows: &[ScaledRow<'_, T>],
    start: usize,
    ahead: usize,
    [mut low, mut high]: [[f64x8<S>; K]; 2],
    cells: &mut [Lanes; K],
) {
    for &ScaledRow { values: row, factor } in rows {
        prefetch_lanes(row, start, ahead);
        let (vectors, _) = row.as_chunks();
        let values = T::load_exact(simd, &vectors[start / LANES]);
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
