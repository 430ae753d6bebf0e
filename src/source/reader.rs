//! Fetches a block of an input: borrowed where it lies if possible, and otherwise into a buffer.

use std::{ops::Range, sync::atomic::Ordering::Relaxed};

use aggplan_aggregators::{Buffer, Level, Tile, round_floats};
use aggplan_planner::geometry::{STAGING_BYTES, row_stride};
use itertools::Itertools;

use super::{Backing, Entry, OpenFiles, Selection, View, transpose};
use crate::{DType, Result, error::invalid, prepare::Piece};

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
    pub fn borrow(&mut self, tile: Tile<'r>) {
        self.held = Some(Held::Borrowed(tile));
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

/// Copies bytes of one part: the entry, the offset within it, and where to.
pub(super) type Fetch<'f> = dyn FnMut(usize, u64, &mut [u8]) -> Result<()> + 'f;

#[derive(Clone, Copy)]
pub(crate) struct Reader<'r> {
    pub view: &'r View<'r>,
    pub files: &'r OpenFiles,
    pub selection: &'r Selection,
    pub level: Level,
}

impl<'r> Reader<'r> {
    /// `staging` is used only for values that change dtype or order.
    pub fn fetch(
        &self,
        band: usize,
        rows: Range<u64>,
        columns: Range<u64>,
        block: &mut Block<'r>,
        staging: &mut Buffer,
    ) -> Result<()> {
        let (view, dtype) = (self.view, self.view.dtypes[band]);
        let (height, width) =
            ((rows.end - rows.start) as usize, (columns.end - columns.start) as usize);
        let pieces = view.layout.pieces(band, columns.clone());
        if let Ok(piece) = pieces.clone().exactly_one()
            && let Some(held) = self.borrow(dtype, rows.clone(), &piece, &mut block.listed)?
        {
            block.held = Some(held);
            return Ok(());
        }
        let is_whole = view.has_many_rows && width as u64 == view.layout.bands[band].width;
        let stride = if is_whole { width * dtype.size() } else { row_stride(width * dtype.size()) };
        let mut rest = block.buffer.reuse(height * stride);
        for (part, rows) in view.stretches(self.selection, rows) {
            let (into, later) = rest.split_at_mut((rows.end - rows.start) as usize * stride);
            rest = later;
            self.with_part(part, |fetch| {
                let target = Target { view, part, rows, stride, dtype, level: self.level };
                target.fill(pieces.clone(), into, fetch, staging)
            })?;
        }
        block.held = Some(Held::Buffered { dtype, rows: height, columns: width, stride });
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
        let (mut block, mut staging) = (Block::default(), Buffer::default());
        let (rows, width) = (self.selection.len(), self.view.layout.bands[band].width);
        let height = (most / width.max(1)).max(1);
        for row in (0..rows).step_by(height as usize) {
            for column in (0..width).step_by(most as usize) {
                self.fetch(
                    band,
                    row..rows.min(row + height),
                    column..width.min(column + most),
                    &mut block,
                    &mut staging,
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
        let (height, row_len) =
            ((rows.end - rows.start) as usize, view.layout.segments[piece.segment].len as usize);
        listed.clear();
        for (part, rows) in view.stretches(self.selection, rows) {
            let slice = view.parts[part].slice(view.positions[part][piece.segment]);
            let Some(slice) = slice.filter(|_| view.entry(part, piece.segment).is_plain(dtype))
            else {
                return Ok(None);
            };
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

    fn with_part(
        &self,
        index: usize,
        work: impl FnOnce(&mut Fetch<'_>) -> Result<()>,
    ) -> Result<()> {
        let part = &self.view.parts[index];
        let Backing::File(file, data_start) = &part.backing else {
            return work(&mut |entry, offset, into| {
                let slice =
                    part.slice(entry).ok_or_else(|| invalid!("a described source has no data"))?;
                into.copy_from_slice(&slice[offset as usize..][..into.len()]);
                Ok(())
            });
        };
        let mut bytes = 0;
        self.files.with(index, file, |handle| {
            work(&mut |entry, offset, into| {
                bytes += into.len() as u64;
                file.read(handle, data_start + part.entries[entry].offset + offset, into)
            })
        })?;
        self.files.bytes_read.fetch_add(bytes, Relaxed);
        Ok(())
    }
}

/// Some rows of one part, on their way into a buffer.
struct Target<'t> {
    view: &'t View<'t>,
    part: usize,
    rows: Range<u64>,
    stride: usize,
    dtype: DType,
    level: Level,
}

impl Target<'_> {
    fn fill(
        &self,
        pieces: impl Iterator<Item = Piece>,
        into: &mut [u8],
        fetch: &mut Fetch<'_>,
        staging: &mut Buffer,
    ) -> Result<()> {
        let (view, size) = (self.view, self.dtype.size());
        for piece in pieces.coalesce(|left, right| self.joined(left, right)) {
            let (position, entry) =
                (view.positions[self.part][piece.segment], view.entry(self.part, piece.segment));
            let (row_len, stored) = (view.layout.segments[piece.segment].len, entry.dtype.size());
            let into = &mut into[piece.column * size..];
            let mut fetch =
                |offset: u64, into: &mut [u8]| fetch(position, offset * stored as u64, into);
            if entry.is_column_major {
                let columns = piece.start..piece.start + piece.len as u64;
                let mut source = transpose::ColumnMajor {
                    entry,
                    fetch: &mut fetch,
                    staging: staging.reuse(STAGING_BYTES),
                };
                match view.has_many_rows {
                    true => source.copy(self.rows.clone(), columns, into, self.stride)?,
                    false => source.copy_flat(columns, into)?,
                }
            } else if view.has_many_rows
                && row_len as usize * stored == self.stride
                && piece.len as u64 == row_len
            {
                fetch(self.rows.start * row_len, into)?;
            } else {
                for (row, into) in self.rows.clone().zip(into.chunks_mut(self.stride)) {
                    fetch(row * row_len + piece.start, &mut into[..piece.len * stored])?;
                }
            }
            if entry.is_big_endian || entry.dtype != self.dtype {
                for row in into.chunks_mut(self.stride) {
                    self.convert(entry, &mut row[..piece.len * size], staging)?;
                }
            }
        }
        Ok(())
    }

    /// Tensors that lie side by side in a file are one read, however small each is.
    fn joined(&self, left: Piece, right: Piece) -> Result<Piece, (Piece, Piece)> {
        let (first, next) =
            (self.view.entry(self.part, left.segment), self.view.entry(self.part, right.segment));
        let end = first.offset + (left.start + left.len as u64) * self.dtype.size() as u64;
        let is_file = matches!(self.view.parts[self.part].backing, Backing::File(..));
        if is_file && end == next.offset && first.is_plain(self.dtype) && next.is_plain(self.dtype)
        {
            Ok(Piece { len: left.len + right.len, ..left })
        } else {
            Err((left, right))
        }
    }

    /// Turns the stored values at the front of `row` into the values that fill it.
    fn convert(&self, entry: &Entry, row: &mut [u8], staging: &mut Buffer) -> Result<()> {
        let (stored, size) = (entry.dtype.size(), self.dtype.size());
        let count = row.len() / size;
        if entry.is_big_endian {
            row[..count * stored].chunks_exact_mut(stored).for_each(<[u8]>::reverse);
        }
        if entry.dtype == self.dtype {
            return Ok(());
        }
        let wide = staging.reuse_as::<f64>(STAGING_BYTES / 8);
        // From the back, so that nothing is overwritten before it is read.
        for start in (0..count).step_by(wide.len()).rev() {
            let len = wide.len().min(count - start);
            Tile::strided(entry.dtype, &row[start * stored..][..len * stored], 1, len, len)?
                .widen(self.level, &mut wide[..len]);
            round_floats(&wide[..len], self.dtype, &mut row[start * size..][..len * size])
                .expect("widening is exact");
        }
        Ok(())
    }
}
