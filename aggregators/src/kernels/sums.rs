//! Sums and means of rows that are all at hand. The results themselves hold the running sums.

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{
    Float, LANES,
    fold::{FAR_AHEAD_BYTES, FAR_ROWS_AT_ONCE},
    prefetch::prefetch_lanes,
};
use crate::{Level, Tile, dispatch, dtype::by_dtype};

/// A row of a tile, and the factor of its values.
#[derive(Clone, Copy)]
pub(crate) struct Term {
    pub row: usize,
    pub factor: f64,
}

/// Writes the sum of some terms, which are added in order. There is at least one.
pub(crate) fn sum_terms(level: Level, tile: &Tile<'_>, terms: &[Term], sums: &mut [f64]) {
    for (index, terms) in terms.chunks(FAR_ROWS_AT_ONCE).enumerate() {
        let is_first = index == 0;
        by_dtype!(tile.dtype(), T,
            float => dispatch!(level, simd => add::<_, T>(simd, tile, terms, is_first, sums)),
            integer => unreachable!("integers have accumulators of their own"))
    }
}

#[simd]
fn add<S: Simd, T: Float>(
    simd: S,
    tile: &Tile<'_>,
    terms: &[Term],
    is_first: bool,
    sums: &mut [f64],
) {
    let (vectors, rest) = sums.as_chunks_mut::<LANES>();
    let mut rows = [(&[][..], 0.0); FAR_ROWS_AT_ONCE];
    for (row, term) in rows.iter_mut().zip(terms) {
        *row = (tile.row::<T>(term.row).as_chunks::<LANES>().0, term.factor);
    }
    let rows = &rows[..terms.len()];
    let asks_ahead = tile.rows() > FAR_ROWS_AT_ONCE;
    for (index, sums) in vectors.iter_mut().enumerate() {
        let [mut low, mut high] =
            if is_first { [f64x8::splat(simd, -0.0); 2] } else { f64::load_exact(simd, sums) };
        for &(row, factor) in rows {
            if asks_ahead {
                prefetch_lanes(&row[index], 0, FAR_AHEAD_BYTES);
            }
            let values = T::load_exact(simd, &row[index]);
            low += values[0] * factor;
            high += values[1] * factor;
        }
        low.store_slice(&mut sums[..LANES / 2]);
        high.store_slice(&mut sums[LANES / 2..]);
    }
    for (sum, column) in rest.iter_mut().zip(vectors.len() * LANES..) {
        let products = terms.iter().map(|it| tile.row::<T>(it.row)[column].into() * it.factor);
        *sum = products.fold(if is_first { -0.0 } else { *sum }, |sum, product| sum + product);
    }
}

/// How near to the first term a mean counts as near.
#[derive(Clone, Copy)]
pub(crate) struct Nearness {
    pub share: f64,
    pub least: f64,
}

/// Turns sums into means. Returns whether one is near to its value of `first`, without being that value.
pub(crate) fn divide_sums(
    level: Level,
    tile: &Tile<'_>,
    first: Term,
    nearness: Option<Nearness>,
    total: f64,
    sums: &mut [f64],
) -> bool {
    let Some(nearness) = nearness else {
        dispatch!(level, simd => divide(simd, total, sums));
        return false;
    };
    by_dtype!(tile.dtype(), T,
        float => {
            let values = tile.row::<T>(first.row);
            dispatch!(level, simd => divide_and_compare(simd, values, first.factor, nearness, total, sums))
        },
        integer => unreachable!("integers have accumulators of their own"))
}

#[simd]
fn divide<S: Simd>(_: S, total: f64, sums: &mut [f64]) {
    for sum in sums {
        *sum /= total;
    }
}

#[simd]
fn divide_and_compare<S: Simd, T: Float>(
    simd: S,
    first: &[T],
    factor: f64,
    Nearness { share, least }: Nearness,
    total: f64,
    sums: &mut [f64],
) -> bool {
    let (vectors, rest) = sums.as_chunks_mut::<LANES>();
    let (first_vectors, first_rest) = first.as_chunks::<LANES>();
    let mut is_near = f64x8::splat(simd, 0.0).simd_eq(1.0);
    for (sums, first) in vectors.iter_mut().zip(first_vectors) {
        for (sums, first) in sums.as_chunks_mut::<8>().0.iter_mut().zip(T::load_exact(simd, first))
        {
            let mean = f64x8::from_slice(simd, sums) / total;
            let first = first * factor;
            let distance = (mean - first).abs();
            is_near |= distance.simd_le(first.abs() * share + least) & distance.simd_gt(0.0);
            mean.store_slice(sums);
        }
    }
    let mut is_near = is_near.any_true();
    for (sum, &first) in rest.iter_mut().zip(first_rest) {
        *sum /= total;
        let first = first.into() * factor;
        let distance = (*sum - first).abs();
        is_near |= distance <= first.abs() * share + least && distance > 0.0;
    }
    is_near
}
