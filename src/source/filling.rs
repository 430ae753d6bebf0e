//! Copies stored values into a block's buffer, in as few reads as their order allows.

use std::ops::Range;

use aggplan_aggregators::{Buffer, Level, Tile, round_floats};
use aggplan_planner::geometry::{SHORT_RUN_BYTES, STAGING_BYTES};
use itertools::Itertools;

use super::{Backing, Entry, View, transpose};
use crate::{DType, Result, prepare::Piece};

/// Copies bytes of one part: the entry, the offset within it, and where to.
pub(super) type Fetch<'f> = dyn FnMut(usize, u64, &mut [u8]) -> Result<()> + 'f;

/// Some rows of one part, on their way into a buffer.
pub(super) struct Target<'t> {
    pub view: &'t View<'t>,
    pub part: usize,
    pub rows: Range<u64>,
    pub stride: usize,
    pub dtype: DType,
    pub level: Level,
}

impl Target<'_> {
    pub fn fill(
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
            } else if view.has_many_rows && row_len as usize * stored <= SHORT_RUN_BYTES {
                let (row_bytes, wanted) =
                    (row_len as usize * stored, piece.start as usize * stored);
                let (staging, at_once) = (staging.reuse(STAGING_BYTES), STAGING_BYTES / row_bytes);
                for (row, into) in
                    self.rows.clone().step_by(at_once).zip(into.chunks_mut(at_once * self.stride))
                {
                    let rows = &mut staging[..into.len().div_ceil(self.stride) * row_bytes];
                    fetch(row * row_len, rows)?;
                    for (row, into) in
                        rows.chunks_exact(row_bytes).zip(into.chunks_mut(self.stride))
                    {
                        into[..piece.len * stored]
                            .copy_from_slice(&row[wanted..][..piece.len * stored]);
                    }
                }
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
        let is_file =
            matches!(self.view.parts[self.part].backing, Backing::File(..) | Backing::Spooled(..));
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
