//! Exact kernels for integer tiles.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::{Level, Tile, dispatch, dtype::Integer};

const COLUMNS_AT_ONCE: usize = 64;
/// Few enough that sums of 32-bit halves cannot overflow an i64.
const ROWS_AT_ONCE: usize = 1 << 10;

pub(crate) fn add_integers<T: Integer>(level: Level, tile: &Tile<'_>, sums: &mut [i128]) {
    for first_row in (0..tile.rows()).step_by(ROWS_AT_ONCE) {
        let part = tile.part(first_row..tile.rows().min(first_row + ROWS_AT_ONCE), 0..sums.len());
        dispatch!(level, simd => add_halves::<_, T>(simd, &part, sums));
    }
}

/// There are no 128-bit lanes, so the two halves of each value are summed apart.
#[simd]
fn add_halves<S: Simd, T: Integer>(_: S, tile: &Tile<'_>, sums: &mut [i128]) {
    for (index, sums) in sums.chunks_mut(COLUMNS_AT_ONCE).enumerate() {
        let mut low = [0i64; COLUMNS_AT_ONCE];
        let mut high = [0i64; COLUMNS_AT_ONCE];
        for row in 0..tile.rows() {
            let values = &tile.row::<T>(row)[index * COLUMNS_AT_ONCE..][..sums.len()];
            for ((low, high), &value) in low.iter_mut().zip(&mut high).zip(values) {
                let value: i128 = value.into();
                *low += (value & 0xffff_ffff) as i64;
                *high += (value >> 32) as i64;
            }
        }
        for ((sum, low), high) in sums.iter_mut().zip(low).zip(high) {
            *sum += (i128::from(high) << 32) + i128::from(low);
        }
    }
}

pub(crate) fn keep_extremes<T: Integer>(
    level: Level,
    tile: &Tile<'_>,
    is_maximum: bool,
    extremes: &mut [T],
) {
    dispatch!(level, simd => compare_rows(simd, tile, is_maximum, extremes));
}

#[simd]
fn compare_rows<S: Simd, T: Integer>(_: S, tile: &Tile<'_>, is_maximum: bool, extremes: &mut [T]) {
    for row in 0..tile.rows() {
        for (extreme, &value) in extremes.iter_mut().zip(tile.row::<T>(row)) {
            *extreme = if is_maximum { value.max(*extreme) } else { value.min(*extreme) };
        }
    }
}
