//! Sums over the columns of each pair of a row and a partner, as in a product of matrices.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use fearless_simd_macros::simd;

use crate::Tile;

/// The partners that one vector holds.
pub(crate) const PANEL: usize = 8;

/// Adds each column of an f64 tile, in order, to a sum for each of its rows and each of a panel's
/// partners. `panel` has [`PANEL`] values for each column, and the rows of `sums` are `stride` apart.
pub(crate) fn add_pairs(
    level: Level,
    squares_differences: bool,
    tile: &Tile<'_>,
    panel: &[[f64; PANEL]],
    (sums, stride): (&mut [f64], usize),
) {
    match squares_differences {
        true => dispatch!(level, simd => add_rows::<_, true>(simd, tile, panel, sums, stride)),
        false => dispatch!(level, simd => add_rows::<_, false>(simd, tile, panel, sums, stride)),
    }
}

#[simd]
fn add_rows<S: Simd, const SQUARED: bool>(
    simd: S,
    tile: &Tile<'_>,
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) {
    // Eight registers of sums hide the latency of an addition, and leave room for the operands.
    let is_one_register = size_of::<S::f64s>() == size_of::<[f64; PANEL]>();
    let mut row = 0;
    while row < tile.rows() {
        let sums = &mut sums[row * stride..];
        row += match tile.rows() - row {
            8.. if is_one_register => add::<S, SQUARED, 8>(simd, tile, row, panel, sums, stride),
            4.. => add::<S, SQUARED, 4>(simd, tile, row, panel, sums, stride),
            _ => add::<S, SQUARED, 1>(simd, tile, row, panel, sums, stride),
        };
    }
}

#[inline(always)]
fn add<S: Simd, const SQUARED: bool, const ROWS: usize>(
    simd: S,
    tile: &Tile<'_>,
    first_row: usize,
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) -> usize {
    let (mut rows, mut cells) = ([&[][..]; ROWS], [f64x8::splat(simd, 0.0); ROWS]);
    for row in 0..ROWS {
        rows[row] = &tile.row_onward::<f64>(first_row + row)[..panel.len()];
        cells[row] = f64x8::from_slice(simd, &sums[row * stride..][..PANEL]);
    }
    for (column, partners) in panel.iter().enumerate() {
        let partners = f64x8::from_slice(simd, partners);
        for row in 0..ROWS {
            let value = f64x8::splat(simd, rows[row][column]);
            cells[row] = if SQUARED {
                let difference = partners - value;
                difference.mul_add(difference, cells[row])
            } else {
                partners.mul_add(value, cells[row])
            };
        }
    }
    for row in 0..ROWS {
        cells[row].store_slice(&mut sums[row * stride..][..PANEL]);
    }
    ROWS
}

/// Writes up to [`PANEL`] rows of f64 column by column, with zeros for the rows that are missing.
pub(crate) fn pack_panel(level: Level, tile: &Tile<'_>, panel: &mut [[f64; PANEL]]) {
    dispatch!(level, simd => pack(simd, tile, panel));
}

#[simd]
fn pack<S: Simd>(_: S, tile: &Tile<'_>, panel: &mut [[f64; PANEL]]) {
    if tile.rows() < PANEL {
        panel.fill([0.0; PANEL]);
        for row in 0..tile.rows() {
            panel.iter_mut().zip(tile.row::<f64>(row)).for_each(|(out, &value)| out[row] = value);
        }
        return;
    }
    let rows: [&[f64]; PANEL] = core::array::from_fn(|row| &tile.row(row)[..panel.len()]);
    for (column, out) in panel.iter_mut().enumerate() {
        for row in 0..PANEL {
            out[row] = rows[row][column];
        }
    }
}
