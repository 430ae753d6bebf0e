//! Sums over the columns of each pair of a row and a partner, as in a product of matrices.

use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{AHEAD_BYTES, prefetch};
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
    let mut row = 0;
    while row < tile.rows() {
        let sums = &mut sums[row * stride..];
        row += match tile.rows() - row {
            8.. if is_one_register::<S>() => {
                add::<S, SQUARED, 8>(simd, tile, row, panel, sums, stride)
            }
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
    let mut rows = [&[][..]; ROWS];
    for (row, values) in rows.iter_mut().enumerate() {
        *values = &tile.row_onward::<f64>(first_row + row)[..panel.len()];
    }
    // Short rows follow each other, so the next ones can arrive while these are worked on.
    let step = if tile.reshaped(1, tile.rows() * tile.columns()).is_some() { ROWS } else { 0 };
    let values = |column: usize| {
        prefetch(rows[0], AHEAD_BYTES / size_of::<f64>() + column * step);
        core::array::from_fn(
            #[inline(always)]
            |row| rows[row][column],
        )
    };
    add_columns::<S, SQUARED, ROWS>(simd, values, panel, sums, stride);
    ROWS
}

/// Like [`add_pairs`], for rows that are a panel themselves.
pub(crate) fn add_panels(
    level: Level,
    squares_differences: bool,
    rows: &[[f64; PANEL]],
    panel: &[[f64; PANEL]],
    (sums, stride): (&mut [f64], usize),
) {
    match squares_differences {
        true => dispatch!(level, simd => add_packed::<_, true>(simd, rows, panel, sums, stride)),
        false => dispatch!(level, simd => add_packed::<_, false>(simd, rows, panel, sums, stride)),
    }
}

#[simd]
fn add_packed<S: Simd, const SQUARED: bool>(
    simd: S,
    rows: &[[f64; PANEL]],
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) {
    let rows = &rows[..panel.len()];
    if is_one_register::<S>() {
        return add_columns::<S, SQUARED, PANEL>(
            simd,
            #[inline(always)]
            |column| rows[column],
            panel,
            sums,
            stride,
        );
    }
    for half in 0..2 {
        let values = |column: usize| rows[column].as_chunks().0[half];
        add_columns::<S, SQUARED, 4>(simd, values, panel, &mut sums[4 * half * stride..], stride);
    }
}

/// Eight registers of sums hide the latency of an addition, and leave room for the operands.
#[inline(always)]
fn is_one_register<S: Simd>() -> bool {
    size_of::<S::f64s>() == size_of::<[f64; PANEL]>()
}

#[inline(always)]
fn add_columns<S: Simd, const SQUARED: bool, const ROWS: usize>(
    simd: S,
    values: impl Fn(usize) -> [f64; ROWS],
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) {
    let mut cells = [f64x8::splat(simd, 0.0); ROWS];
    for row in 0..ROWS {
        cells[row] = f64x8::from_slice(simd, &sums[row * stride..][..PANEL]);
    }
    for (column, partners) in panel.iter().enumerate() {
        let (partners, values) = (f64x8::from_slice(simd, partners), values(column));
        for row in 0..ROWS {
            let value = f64x8::splat(simd, values[row]);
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
}

/// Writes up to [`PANEL`] rows of f64 column by column, with zeros for the rows that are missing.
pub(crate) fn pack_panel(level: Level, tile: &Tile<'_>, panel: &mut [[f64; PANEL]]) {
    dispatch!(level, simd => pack(simd, tile, panel));
}

#[simd]
fn pack<S: Simd>(simd: S, tile: &Tile<'_>, panel: &mut [[f64; PANEL]]) {
    let rows: [&[f64]; PANEL] =
        core::array::from_fn(|row| if row < tile.rows() { tile.row(row) } else { &[] });
    let (squares, rest) = panel.as_chunks_mut::<PANEL>();
    for (index, square) in squares.iter_mut().enumerate() {
        let mut vectors = [f64x8::splat(simd, 0.0); PANEL];
        for row in 0..PANEL {
            if let Some(values) = rows[row].get(index * PANEL..(index + 1) * PANEL) {
                vectors[row] = f64x8::from_slice(simd, values);
            }
        }
        // Three perfect shuffles transpose eight by eight.
        for _ in 0..3 {
            let old = vectors;
            for pair in 0..PANEL / 2 {
                (vectors[2 * pair], vectors[2 * pair + 1]) =
                    old[pair].interleave(old[pair + PANEL / 2]);
            }
        }
        for column in 0..PANEL {
            vectors[column].store_slice(&mut square[column]);
        }
    }
    for (out, column) in rest.iter_mut().zip(squares.len() * PANEL..) {
        *out = rows.map(|row| row.get(column).copied().unwrap_or(0.0));
    }
}
