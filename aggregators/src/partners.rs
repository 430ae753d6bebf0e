//! The rows that each row of a pairwise reduction is paired with, laid out for its kernel.

use alloc::vec::Vec;

use crate::{
    Buffer, Level, Tile,
    kernels::{PANEL, pack_panel},
};

/// Partners are widened this many columns at a time.
const PACKED_AT_ONCE: usize = 512;

/// One column of [`PANEL`] partners.
pub(crate) type PanelColumn = [f64; PANEL];

/// Rows, stored column by column in panels of eight.
#[derive(Debug, Default)]
pub struct Partners {
    panels: Buffer,
    columns: usize,
    /// The squared norm of each partner, once they have been needed.
    squares: Vec<PanelColumn>,
}

impl Partners {
    /// Takes the rows of a tile in place of the old ones. `scratch` grows to one f64 for each
    /// value, and to 4,096 at most.
    pub fn pack(&mut self, level: Level, tile: &Tile<'_>, scratch: &mut Buffer) {
        self.columns = tile.columns();
        self.squares.clear();
        let panels = self.panels.reuse_as(tile.rows().div_ceil(PANEL) * self.columns);
        for (index, panel) in panels.chunks_exact_mut(self.columns.max(1)).enumerate() {
            let rows = index * PANEL..tile.rows().min((index + 1) * PANEL);
            for (piece, out) in panel.chunks_mut(PACKED_AT_ONCE).enumerate() {
                let start = piece * PACKED_AT_ONCE;
                let part = tile.part(rows.clone(), start..start + out.len());
                if part.dtype().is_float() {
                    pack_panel(level, &part, out);
                } else {
                    pack_panel(level, &part.widened(level, scratch), out);
                }
            }
        }
    }

    pub(crate) fn panels(&self) -> impl Iterator<Item = &[PanelColumn]> + Clone {
        bytemuck::cast_slice(&self.panels).chunks_exact(self.columns.max(1))
    }

    /// Works out the [`squares`](Self::squares), unless they are known.
    pub(crate) fn square(&mut self) {
        if !self.squares.is_empty() {
            return;
        }
        let add = |sums: PanelColumn, values: &PanelColumn| {
            core::array::from_fn(|lane| sums[lane] + values[lane] * values[lane])
        };
        self.squares = self.panels().map(|panel| panel.iter().fold([0.0; PANEL], add)).collect();
    }

    /// For each panel, the squared norms of its partners.
    pub(crate) fn squares(&self) -> &[PanelColumn] {
        &self.squares
    }
}
