//! Sums over the columns of each pair of a row and a partner, as in a product of matrices.

use fearless_simd::{f32x16, f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{AHEAD_BYTES, Float, LANES, prefetch, prefetch_lanes};
use crate::{Level, Tile, dispatch, dtype::by_dtype};

/// The partners that one vector holds.
pub(crate) const PANEL: usize = 8;

/// The rows that a panel is paired with.
pub(super) trait Rows: Copy {
    /// Cut to so many columns, which spares a loop over those its checks of bounds.
    fn cut(self, columns: usize) -> Self;

    fn value(&self, row: usize, column: usize) -> f64;

    fn ask_ahead(&self, _column: usize) {}
}

/// Each row by itself, and how far the place to ask for moves with each column.
impl<const ROWS: usize> Rows for ([&[f64]; ROWS], usize) {
    #[inline(always)]
    fn cut(mut self, columns: usize) -> Self {
        for row in 0..ROWS {
            self.0[row] = &self.0[row][..columns];
        }
        self
    }

    #[inline(always)]
    fn value(&self, row: usize, column: usize) -> f64 {
        self.0[row][column]
    }

    #[inline(always)]
    fn ask_ahead(&self, column: usize) {
        prefetch(self.0[0], AHEAD_BYTES / size_of::<f64>() + column * self.1);
    }
}

/// The rows of a panel from `FIRST` on.
#[derive(Clone, Copy)]
struct Packed<'p, const FIRST: usize>(&'p [[f64; PANEL]]);

impl<const FIRST: usize> Rows for Packed<'_, FIRST> {
    #[inline(always)]
    fn cut(self, columns: usize) -> Self {
        Self(&self.0[..columns])
    }

    #[inline(always)]
    fn value(&self, row: usize, column: usize) -> f64 {
        self.0[column][FIRST + row]
    }
}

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
        *values = tile.row_onward::<f64>(first_row + row);
    }
    // Short rows follow each other, so the next ones can arrive while these are worked on.
    let step = if tile.reshaped(1, tile.rows() * tile.columns()).is_some() { ROWS } else { 0 };
    add_columns::<S, SQUARED, ROWS>(simd, (rows, step), panel, sums, stride);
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
    if is_one_register::<S>() {
        return add_columns::<S, SQUARED, PANEL>(simd, Packed::<0>(rows), panel, sums, stride);
    }
    add_columns::<S, SQUARED, 4>(simd, Packed::<0>(rows), panel, sums, stride);
    add_columns::<S, SQUARED, 4>(simd, Packed::<4>(rows), panel, &mut sums[4 * stride..], stride);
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
    rows: impl Rows,
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) {
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    if let Some(wider) = super::skylake::Wider::than::<S>().filter(|_| ROWS == PANEL) {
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

/// Writes up to [`PANEL`] rows of floats column by column, with zeros for the rows that are missing.
pub(crate) fn pack_panel(level: Level, tile: &Tile<'_>, panel: &mut [[f64; PANEL]]) {
    by_dtype!(tile.dtype(), T,
        float => dispatch!(level, simd => pack::<_, T>(simd, tile, panel)),
        integer => unreachable!("integers are widened first"))
}

#[simd]
fn pack<S: Simd, T: Float>(simd: S, tile: &Tile<'_>, panel: &mut [[f64; PANEL]]) {
    let rows: [&[T]; PANEL] =
        core::array::from_fn(|row| if row < tile.rows() { tile.row(row) } else { &[] });
    let (groups, rest) = panel.as_chunks_mut::<LANES>();
    for (index, group) in groups.iter_mut().enumerate() {
        let mut narrow = [f32x16::splat(simd, 0.0); PANEL];
        let mut wide = [[f64x8::splat(simd, 0.0); PANEL]; 2];
        for row in 0..PANEL {
            let Some(values) = rows[row].as_chunks().0.get(index) else { continue };
            // The next tile is as a rule the one to the right.
            prefetch_lanes(rows[row], index * LANES, size_of_val(rows[row]));
            match T::load_narrow(simd, values) {
                Some(values) => narrow[row] = values,
                None => [wide[0][row], wide[1][row]] = T::load_exact(simd, values),
            }
        }
        // Shuffling before widening moves half as many bytes.
        if size_of::<T>() < size_of::<f64>() {
            transpose(&mut narrow);
            for pair in 0..PANEL {
                let (even, odd) = narrow[pair].widen();
                even.store_slice(&mut group[2 * pair]);
                odd.store_slice(&mut group[2 * pair + 1]);
            }
        } else {
            for half in 0..2 {
                transpose(&mut wide[half]);
                for column in 0..PANEL {
                    wide[half][column].store_slice(&mut group[half * PANEL + column]);
                }
            }
        }
    }
    for (out, column) in rest.iter_mut().zip(groups.len() * LANES..) {
        *out = rows.map(|row| row.get(column).map_or(0.0, |&value| value.into()));
    }
}

/// Three perfect shuffles turn eight rows into their columns, one after the other.
#[inline(always)]
fn transpose<S: Simd, V: SimdBase<S>>(vectors: &mut [V; PANEL]) {
    #[inline(always)]
    fn shuffled<S: Simd, V: SimdBase<S>>([a, b, c, d, e, f, g, h]: [V; PANEL]) -> [V; PANEL] {
        let (ae, bf, cg, dh) = (a.interleave(e), b.interleave(f), c.interleave(g), d.interleave(h));
        [ae.0, ae.1, bf.0, bf.1, cg.0, cg.1, dh.0, dh.1]
    }
    *vectors = shuffled(shuffled(shuffled(*vectors)));
}
