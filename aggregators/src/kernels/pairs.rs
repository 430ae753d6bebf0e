//! Sums over the columns of each pair of a row and a partner, as in a product of matrices.

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::panel::{PANEL, PackedRows, PairedRows, SeparateRows};
use crate::{Level, Tile, dispatch};

/// Adds each column of an f64 tile, in order, to a sum for each of its rows and each of a panel's
/// partners. `panel` has [`PANEL`] values for each column, and the rows of `sums` are `stride` apart.
pub(crate) fn add_pairs(
    level: Level,
    squares_differences: bool,
    tile: &Tile<'_>,
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) {
    if squares_differences {
        dispatch!(level, simd => add_rows::<_, true>(simd, tile, panel, sums, stride))
    } else {
        dispatch!(level, simd => add_rows::<_, false>(simd, tile, panel, sums, stride))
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
    // Short rows follow each other, so the next ones can arrive while these are worked on.
    let is_contiguous = tile.stride() == Some(tile.columns() * size_of::<f64>());
    let mut row = 0;
    while row < tile.rows() {
        let sums = &mut sums[row * stride..];
        row += match tile.rows() - row {
            8.. if is_one_register::<S>() => {
                add::<S, SQUARED, 8>(simd, tile, row, is_contiguous, panel, sums, stride)
            }
            4.. => add::<S, SQUARED, 4>(simd, tile, row, is_contiguous, panel, sums, stride),
            _ => add::<S, SQUARED, 1>(simd, tile, row, is_contiguous, panel, sums, stride),
        };
    }
}

#[inline(always)]
fn add<S: Simd, const SQUARED: bool, const ROWS: usize>(
    simd: S,
    tile: &Tile<'_>,
    first_row: usize,
    is_contiguous: bool,
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) -> usize {
    let mut rows = [&[][..]; ROWS];
    for (row, values) in rows.iter_mut().enumerate() {
        *values = tile.row_onward::<f64>(first_row + row);
    }
    let rows = SeparateRows { rows, prefetch_step: if is_contiguous { ROWS } else { 0 } };
    add_columns::<S, SQUARED, ROWS>(simd, rows, panel, sums, stride);
    ROWS
}

/// Like [`add_pairs`], for rows that are a panel themselves.
pub(crate) fn add_panels(
    level: Level,
    squares_differences: bool,
    rows: &[[f64; PANEL]],
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) {
    if squares_differences {
        dispatch!(level, simd => add_packed::<_, true>(simd, rows, panel, sums, stride))
    } else {
        dispatch!(level, simd => add_packed::<_, false>(simd, rows, panel, sums, stride))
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
    if is_one_register::<S>() {
        return add_columns::<S, SQUARED, PANEL>(simd, PackedRows::<0>(rows), panel, sums, stride);
    }
    add_columns::<S, SQUARED, 4>(simd, PackedRows::<0>(rows), panel, sums, stride);
    add_columns::<S, SQUARED, 4>(
        simd,
        PackedRows::<4>(rows),
        panel,
        &mut sums[4 * stride..],
        stride,
    );
}

/// Eight registers of sums hide the latency of an addition, and leave room for the operands.
#[inline(always)]
fn is_one_register<S: Simd>() -> bool {
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    if super::skylake::Wider::than::<S>().is_some() {
        return true;
    }
    size_of::<S::f64s>() == size_of::<[f64; PANEL]>()
}

#[inline(always)]
fn add_columns<S: Simd, const SQUARED: bool, const ROWS: usize>(
    simd: S,
    rows: impl PairedRows,
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) {
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    if ROWS == PANEL
        && let Some(wider) = super::skylake::Wider::than::<S>()
    {
        return wider.add_columns::<SQUARED, ROWS>(rows, panel, sums, stride);
    }
    let mut cells = [f64x8::splat(simd, 0.0); ROWS];
    for row in 0..ROWS {
        cells[row] = f64x8::from_slice(simd, &sums[row * stride..][..PANEL]);
    }
    let rows = rows.cut(panel.len());
    for (column, partners) in (0..panel.len()).zip(panel) {
        let partners = f64x8::from_slice(simd, partners);
        rows.ask_ahead(column);
        for (row, cell) in cells.iter_mut().enumerate() {
            let value = f64x8::splat(simd, rows.value(row, column));
            *cell = if SQUARED {
                let difference = partners - value;
                difference.mul_add(difference, *cell)
            } else {
                partners.mul_add(value, *cell)
            };
        }
    }
    for row in 0..ROWS {
        cells[row].store_slice(&mut sums[row * stride..][..PANEL]);
    }
}
