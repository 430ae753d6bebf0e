//! Where the values of a column come from.

use std::{ops::Range, path::Path};

use aggplan_aggregators::{Buffer, Tile};

use crate::{
    DType, Result, layout::Segment, sink::OutputLayout, stage::KeyReader, storage::Spool,
    table::frame::Cell,
};

pub(super) trait Cells {
    /// Visits the next `count`.
    fn next(&mut self, count: usize, visit: &mut dyn FnMut(Cell<'_>)) -> Result<()>;
}

pub(super) struct KeyField<'k> {
    pub reader: KeyReader<'k>,
    pub field: usize,
}

impl Cells for KeyField<'_> {
    fn next(&mut self, count: usize, visit: &mut dyn FnMut(Cell<'_>)) -> Result<()> {
        for _ in 0..count {
            self.reader.next_cells(|field, cell| {
                if field == self.field {
                    visit(cell);
                }
            })?;
        }
        Ok(())
    }
}

/// The numbers of a list, once for each group.
pub(super) struct ListNumbers<'l>(pub std::iter::Cycle<std::slice::Iter<'l, f64>>);

impl Cells for ListNumbers<'_> {
    fn next(&mut self, count: usize, visit: &mut dyn FnMut(Cell<'_>)) -> Result<()> {
        for &number in self.0.by_ref().take(count) {
            visit(Cell::Float(number));
        }
        Ok(())
    }
}

pub(super) struct TensorNames<'l>(pub std::slice::Iter<'l, Segment>);

impl Cells for TensorNames<'_> {
    fn next(&mut self, count: usize, visit: &mut dyn FnMut(Cell<'_>)) -> Result<()> {
        for tensor in self.0.by_ref().take(count) {
            visit(Cell::Text(tensor.name.as_bytes()));
        }
        Ok(())
    }
}

/// The values of some rows, column after column.
pub(super) struct Transposed {
    spool: Spool,
    dtype: DType,
    offset: u64,
    buffer: Buffer,
}

/// Cuts a range into parts of at most this length.
fn parts(all: Range<u64>, len: u64) -> impl Iterator<Item = Range<u64>> {
    all.clone().step_by(len as usize).map(move |first| first..all.end.min(first + len))
}

impl Transposed {
    /// What is turned at once. A square keeps both the reads and the writes long.
    pub const TILE_BYTES: u64 = 8 * Self::TILE_SIDE * Self::TILE_SIDE;
    const TILE_SIDE: u64 = 128;

    /// `values` has the output row after row. The result is in `folder` if it exceeds `room`.
    pub fn new(
        output: &OutputLayout,
        values: &Spool,
        rows: Range<u64>,
        room: u64,
        folder: &Path,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let dtype = output.dtype(0);
        let size = dtype.size() as u64;
        let width = output.table_width();
        let height = rows.end - rows.start;
        let bytes = height * width * size;
        let mut spool = Spool::new(if bytes <= room { bytes } else { 0 }, folder);
        let tile_width = width.clamp(1, Self::TILE_SIDE);
        let mut tile = Vec::new();
        let mut strip = Vec::new();
        for tile_rows in parts(rows.clone(), Self::TILE_BYTES / 8 / tile_width) {
            go_on()?;
            for columns in parts(0..width, tile_width) {
                let line_bytes = ((columns.end - columns.start) * size) as usize;
                tile.resize((tile_rows.end - tile_rows.start) as usize * line_bytes, 0);
                // Whole rows are adjacent.
                let read_bytes = if tile_width == width { tile.len() } else { line_bytes };
                for (row, line) in tile_rows.clone().zip(tile.chunks_mut(read_bytes)) {
                    values.read_at((row * width + columns.start) * size, line)?;
                }
                for (at, column) in columns.enumerate() {
                    strip.clear();
                    for line in tile.chunks_exact(line_bytes) {
                        strip.extend_from_slice(&line[at * dtype.size()..][..dtype.size()]);
                    }
                    spool.write_at(
                        (column * height + tile_rows.start - rows.start) * size,
                        &strip,
                    )?;
                }
            }
        }
        spool.flush()?;
        Ok(Self { spool, dtype, offset: 0, buffer: Buffer::default() })
    }
}

impl Cells for Transposed {
    fn next(&mut self, count: usize, visit: &mut dyn FnMut(Cell<'_>)) -> Result<()> {
        let bytes = count * self.dtype.size();
        self.spool.read_at(self.offset, self.buffer.reuse(bytes))?;
        self.offset += bytes as u64;
        let tile = Tile::strided(self.dtype, &self.buffer, 1, count, count)?;
        for at in 0..count {
            visit(
                tile.integer(0, at).map_or_else(|| Cell::Float(tile.float(0, at)), Cell::Integer),
            );
        }
        Ok(())
    }
}
