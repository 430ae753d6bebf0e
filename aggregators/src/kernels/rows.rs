//! Sums along rows, in sixteen lanes.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{AHEAD_BYTES, Float, LANES, Lanes, prefetch_lanes};
use crate::{Tile, dtype::by_dtype};

/// What is summed, of a value `x` and its partner `y`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum RowKernel {
    Values,
    Products,
    Squares,
    SquaredDifferences,
}

/// Adds column `c` of each row of a float tile to lane `c % 16` of that row's `lanes`.
/// `partner` is f64, with one row or as many as `tile`.
pub(crate) fn reduce_rows(
    level: Level,
    kernel: RowKernel,
    tile: &Tile<'_>,
    partner: &Tile<'_>,
    lanes: &mut [Lanes],
) {
    by_dtype!(tile.dtype(), T,
        float => dispatch!(level, simd => reduce::<_, T>(simd, kernel, tile, partner, lanes)),
        integer => unreachable!("integers are widened first"))
}

#[simd]
fn reduce<S: Simd, T: Float>(
    simd: S,
    kernel: RowKernel,
    tile: &Tile<'_>,
    partner: &Tile<'_>,
    lanes: &mut [Lanes],
) {
    match kernel {
        RowKernel::Values => add_terms::<S, T, false, false>(simd, tile, partner, lanes),
        RowKernel::Products => add_terms::<S, T, true, false>(simd, tile, partner, lanes),
        RowKernel::Squares => add_terms::<S, T, false, true>(simd, tile, partner, lanes),
        RowKernel::SquaredDifferences => add_terms::<S, T, true, true>(simd, tile, partner, lanes),
    }
}

#[inline(always)]
fn add_terms<S: Simd, T: Float, const PAIRED: bool, const SQUARED: bool>(
    simd: S,
    tile: &Tile<'_>,
    partner: &Tile<'_>,
    lanes: &mut [Lanes],
) {
    let whole = tile.columns() / LANES * LANES;
    let rest = (tile.columns() - whole) as f64;
    let [low, high] = Lanes(core::array::from_fn(|lane| lane as f64)).load(simd);
    let is_inside = [low.simd_lt(rest), high.simd_lt(rest)];
    for (row, lanes) in lanes.iter_mut().enumerate() {
        let x = tile.row_onward::<T>(row);
        let y = if PAIRED { partner.row_onward(row.min(partner.rows() - 1)) } else { &[][..] };
        let mut sums = lanes.load(simd);
        for start in (0..whole).step_by(LANES) {
            let [low, high] = terms::<S, T, PAIRED, SQUARED>(simd, x, y, start);
            sums = [sums[0] + low, sums[1] + high];
        }
        if rest > 0.0 {
            let [low, high] = terms::<S, T, PAIRED, SQUARED>(simd, x, y, whole);
            sums[0] = is_inside[0].select(sums[0] + low, sums[0]);
            sums[1] = is_inside[1].select(sums[1] + high, sums[1]);
        }
        lanes.store(sums);
    }
}

#[inline(always)]
fn terms<S: Simd, T: Float, const PAIRED: bool, const SQUARED: bool>(
    simd: S,
    x: &[T],
    y: &[f64],
    start: usize,
) -> [f64x8<S>; 2] {
    prefetch_lanes(x, start, AHEAD_BYTES);
    let [mut low, mut high] = T::load(simd, x, start);
    if PAIRED {
        let y = f64::load(simd, y, start);
        (low, high) = if SQUARED { (low - y[0], high - y[1]) } else { (low * y[0], high * y[1]) };
    }
    if SQUARED { [low * low, high * high] } else { [low, high] }
}
