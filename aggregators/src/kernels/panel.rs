//! The operands of the kernels for pairs: partners packed into panels, and the rows that meet them.

use fearless_simd::{f32x16, f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{
    Float, LANES,
    prefetch::{AHEAD_BYTES, prefetch, prefetch_lanes},
};
use crate::{Level, Tile, dispatch, dtype::by_dtype};

/// The partners that one vector holds.
pub(crate) const PANEL: usize = 8;

/// The rows that a panel is paired with.
pub(super) trait PairedRows: Copy {
    /// Cut to so many columns, which spares a loop over those its checks of bounds.
    fn cut(self, columns: usize) -> Self;

    fn value(&self, row: usize, column: usize) -> f64;

    fn ask_ahead(&self, _column: usize) {}
}

/// Rows that each lie side by side.
#[derive(Clone, Copy)]
pub(super) struct SeparateRows<'r, const ROWS: usize> {
    pub rows: [&'r [f64]; ROWS],
    /// How far the place to prefetch moves with each column.
    pub prefetch_step: usize,
}

impl<const ROWS: usize> PairedRows for SeparateRows<'_, ROWS> {
    #[inline(always)]
    fn cut(mut self, columns: usize) -> Self {
        for row in 0..ROWS {
            self.rows[row] = &self.rows[row][..columns];
        }
        self
    }

    #[inline(always)]
    fn value(&self, row: usize, column: usize) -> f64 {
        self.rows[row][column]
    }

    #[inline(always)]
    fn ask_ahead(&self, column: usize) {
        prefetch(self.rows[0], AHEAD_BYTES / size_of::<f64>() + column * self.prefetch_step);
    }
}

/// The rows of a panel from `FIRST` on.
#[derive(Clone, Copy)]
pub(super) struct PackedRows<'p, const FIRST: usize>(pub &'p [[f64; PANEL]]);

impl<const FIRST: usize> PairedRows for PackedRows<'_, FIRST> {
    #[inline(always)]
    fn cut(self, columns: usize) -> Self {
        Self(&self.0[..columns])
    }

    #[inline(always)]
    fn value(&self, row: usize, column: usize) -> f64 {
        self.0[column][FIRST + row]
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
        let (ae_low, ae_high) = a.interleave(e);
        let (bf_low, bf_high) = b.interleave(f);
        let (cg_low, cg_high) = c.interleave(g);
        let (dh_low, dh_high) = d.interleave(h);
        [ae_low, ae_high, bf_low, bf_high, cg_low, cg_high, dh_low, dh_high]
    }
    *vectors = shuffled(shuffled(shuffled(*vectors)));
}
