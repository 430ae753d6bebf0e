//! Fetches a block of an input: borrowed where it lies if possible, and otherwise into a buffer.

use std::ops::Range;

use aggplan_aggregators::{Buffer, Level, Tile, internal::SparseRows};
use aggplan_planner::geometry::row_stride;
use itertools::Itertools;

use super::{Selection, Store, View, decoder::Decoder, filling::Target};
use crate::{DType, Result, layout::Piece, storage::OpenFiles};

/// The last block that was fetched into it. Its memory is reused for the next.
#[derive(Default)]
pub(crate) struct Block<'r> {
    buffer: Buffer,
    listed: Vec<&'r [u8]>,
    held: Option<Held<'r>>,
}

enum Held<'r> {
    Borrowed(Tile<'r>),
    Listed { dtype: DType, columns: usize },
    Buffered { dtype: DType, rows: usize, columns: usize, stride: usize },
}

impl<'r> Block<'r> {
    /// A block that allocates nothing more, as long as what it fetches takes at most `buffer_bytes`, or
    /// lists at most so many borrowed rows.
    pub fn with_room(buffer_bytes: usize, listed_rows: usize) -> Self {
        Self {
            buffer: Buffer::with_room(buffer_bytes),
            listed: Vec::with_capacity(listed_rows),
            held: None,
        }
    }

    pub fn borrow(&mut self, tile: Tile<'r>) {
        self.held = Some(Held::Borrowed(tile));
    }

    /// Room for rows that lie side by side, which the caller fills.
    pub fn buffer(&mut self, dtype: DType, rows: usize, columns: usize) -> &mut [u8] {
        self.held = Some(Held::Buffered { dtype, rows, columns, stride: columns * dtype.size() });
        self.buffer.reuse(rows * columns * dtype.size())
    }

    pub fn tile(&self) -> Result<Tile<'_>> {
        Ok(match *self.held.as_ref().expect("a block is fetched before it is used") {
            Held::Borrowed(tile) => tile,
            Held::Listed { dtype, columns } => Tile::listed(dtype, &self.listed, columns)?,
            Held::Buffered { dtype, rows, columns, stride } => {
                Tile::strided(dtype, &self.buffer, rows, columns, stride / dtype.size())?
            }
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reader<'r> {
    pub view: &'r View<'r>,
    pub files: &'r OpenFiles,
    pub selection: &'r Selection,
    pub level: Level,
}

impl<'r> Reader<'r> {
    /// `conversion` is for values that change dtype or order, and for parts of short rows.
    pub fn fetch(
        &self,
        band: usize,
        rows: Range<u64>,
        columns: Range<u64>,
        block: &mut Block<'r>,
        conversion: &mut Buffer,
    ) -> Result<()> {
        let view = self.view;
        let dtype = view.dtypes[band];
        let height = (rows.end - rows.start) as usize;
        let width = (columns.end - columns.start) as usize;
        if let Some(stored) = view.sparse() {
            let mut rest: &mut [f64] = bytemuck::cast_slice_mut(block.buffer(dtype, height, width));
            for rows in self.selection.stretches(rows) {
                let (into, later) = rest.split_at_mut((rows.end - rows.start) as usize * width);
                rest = later;
                stored.spread(rows, columns.clone(), into, conversion, &self.files.bytes_read)?;
            }
            return Ok(());
        }
        if let Ok(piece) = view.layout.pieces(band, columns.clone()).exactly_one()
            && let Some(held) = self.borrow(dtype, rows.clone(), &piece, &mut block.listed)?
        {
            block.held = Some(held);
            return Ok(());
        }
        let is_whole = view.has_many_rows && width as u64 == view.layout.bands[band].width;
        let stride = if is_whole { width * dtype.size() } else { row_stride(width * dtype.size()) };
        self.read_into(
            band,
            rows,
            columns,
            stride,
            block.buffer.reuse(height * stride),
            conversion,
        )?;
        block.held = Some(Held::Buffered { dtype, rows: height, columns: width, stride });
        Ok(())
    }

    /// Copies some dense rows, each `stride` bytes after the last.
    pub fn read_into(
        &self,
        band: usize,
        rows: Range<u64>,
        columns: Range<u64>,
        stride: usize,
        mut rest: &mut [u8],
        conversion: &mut Buffer,
    ) -> Result<()> {
        let view = self.view;
        let dtype = view.dtypes[band];
        let pieces = view.layout.pieces(band, columns);
        for (part, rows) in view.stretches(self.selection, rows) {
            let (into, later) = rest.split_at_mut((rows.end - rows.start) as usize * stride);
            rest = later;
            view.parts[part].fetching(self.files, view.first_files[part], |fetch| {
                let decoder = &mut Decoder { fetch, conversion, level: self.level };
                Target { view, part, rows, stride, dtype }.fill(pieces.clone(), into, decoder)
            })?;
        }
        Ok(())
    }

    /// Has the system start to read the tensors of some columns, in the files that are open.
    pub fn ask_ahead(&self, band: usize, columns: Range<u64>) {
        let view = self.view;
        for (part, _) in view.stretches(self.selection, 0..self.selection.len()) {
            for piece in view.layout.pieces(band, columns.clone()) {
                let Some((store, entry)) = view.entry(part, piece.segment).bulk() else { continue };
                if let Some(Store::File(_, start)) = view.parts[part].stores().get(store) {
                    let start = start + entry.offset;
                    self.files.ask_ahead(
                        view.first_files[part] + store,
                        start..start.saturating_add(entry.spanned_bytes()),
                    );
                }
            }
        }
    }

    /// Appends rows of a stack that is stored sparse, as many as fit.
    pub fn fetch_sparse(&self, rows: Range<u64>, into: &mut SparseRows) -> Result<()> {
        let stored = self.view.sparse().expect("the stack is stored sparse");
        for rows in self.selection.stretches(rows) {
            if !stored.copy(rows, into, &self.files.bytes_read)? {
                break;
            }
        }
        Ok(())
    }

    /// Visits a band in the order of its rows, in tiles of at most `most` values, with the row and
    /// the column at which each starts.
    pub fn scan(
        &self,
        band: usize,
        most: u64,
        mut visit: impl FnMut(u64, u64, &Tile<'_>) -> Result<()>,
    ) -> Result<()> {
        // Rows that can be borrowed need no room, so it is left to the first fetch.
        let mut block = Block::default();
        let mut conversion = Buffer::default();
        let rows = self.selection.len();
        let width = self.view.layout.bands[band].width;
        let height = (most / width.max(1)).max(1);
        for row in (0..rows).step_by(height as usize) {
            for column in (0..width).step_by(most as usize) {
                self.fetch(
                    band,
                    row..rows.min(row + height),
                    column..width.min(column + most),
                    &mut block,
                    &mut conversion,
                )?;
                visit(row, column, &block.tile()?)?;
            }
        }
        Ok(())
    }

    fn borrow(
        &self,
        dtype: DType,
        rows: Range<u64>,
        piece: &Piece,
        listed: &mut Vec<&'r [u8]>,
    ) -> Result<Option<Held<'r>>> {
        let view = self.view;
        let height = (rows.end - rows.start) as usize;
        let row_len = view.layout.segments[piece.segment].len as usize;
        listed.clear();
        for (part, rows) in view.stretches(self.selection, rows) {
            let entry = view.entry(part, piece.segment);
            if !entry.is_plain(dtype) {
                return Ok(None);
            }
            let Some(slice) = view.parts[part].slice(entry) else { return Ok(None) };
            let from =
                |row: u64| &slice[(row as usize * row_len + piece.start as usize) * dtype.size()..];
            if (rows.end - rows.start) as usize == height {
                let tile = Tile::strided(dtype, from(rows.start), height, piece.len, row_len)?;
                return Ok(Some(Held::Borrowed(tile)));
            }
            listed.reserve_exact(height - listed.len());
            listed.extend(rows.map(from));
        }
        Ok(Some(Held::Listed { dtype, columns: piece.len }))
    }
}
