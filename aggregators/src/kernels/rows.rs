//! Sums along rows, in sixteen lanes.

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{
    Float, LANES, Lanes,
    prefetch::{AHEAD_BYTES, prefetch_lanes},
};
use crate::{Level, Tile, dispatch, dtype::by_dtype};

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
    let whole = tile.columns() / LANES;
    let rest = (tile.columns() % LANES) as f64;
    let [low, high] = Lanes(core::array::from_fn(|lane| lane as f64)).load(simd);
    let is_inside = [low.simd_lt(rest), high.simd_lt(rest)];
    // The partner's whole vectors, and its last one, which is padded. Without a partner neither is used.
    let mut y: &[[f64; LANES]] = &[];
    let mut y_end = [low, high];
    for (row, lanes) in lanes.iter_mut().enumerate() {
        // Loading the end of a short partner is slow, so one that all rows share is loaded once.
        if PAIRED && row < partner.rows() {
            let own = partner.row_onward(row);
            y = &own.as_chunks().0[..whole];
            y_end = f64::load(simd, own, whole * LANES);
        }
        let x = tile.row_onward::<T>(row);
        let mut sums = lanes.load(simd);
        let y = if PAIRED { &y[..whole] } else { y };
        for (index, values) in x.as_chunks().0[..whole].iter().enumerate() {
            prefetch_lanes(values, 0, AHEAD_BYTES);
            let partners = if PAIRED { f64::load_exact(simd, &y[index]) } else { y_end };
            let [low, high] = terms::<S, PAIRED, SQUARED>(T::load_exact(simd, values), partners);
            sums = [sums[0] + low, sums[1] + high];
        }
        if rest > 0.0 {
            prefetch_lanes(x, whole * LANES, AHEAD_BYTES);
            let [low, high] = terms::<S, PAIRED, SQUARED>(T::load(simd, x, whole * LANES), y_end);
            sums[0] = is_inside[0].select(sums[0] + low, sums[0]);
            sums[1] = is_inside[1].select(sums[1] + high, sums[1]);
        }
        lanes.store(sums);
    }
}

#[inline(always)]
fn terms<S: Simd, const PAIRED: bool, const SQUARED: bool>(
    [mut low, mut high]: [f64x8<S>; 2],
    y: [f64x8<S>; 2],
) -> [f64x8<S>; 2] {
    if PAIRED && SQUARED {
        low -= y[0];
        high -= y[1];
    } else if PAIRED {
        low *= y[0];
        high *= y[1];
    }
    if SQUARED { [low * low, high * high] } else { [low, high] }
}
