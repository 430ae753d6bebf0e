//! Copies stored values into a block's buffer, in as few reads as their order allows.

use std::ops::Range;

use aggplan_aggregators::{Buffer, Level, Tile, internal::round_floats};
use aggplan_planner::geometry::{SHORT_RUN_BYTES, STAGING_BYTES};
use itertools::Itertools;

use super::{Entry, View, transpose};
use crate::{DType, Result, prepare::Piece};

/// Copies bytes of one part: the entry, the offset within it, and where to.
pub(super) type Fetch<'f> = dyn FnMut(&Entry, u64, &mut [u8]) -> Result<()> + 'f;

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
        for (entry, piece) in pieces
            .coalesce(|left, right| self.joined(left, right))
            .flat_map(|piece| self.split(piece))
        {
            let (row_len, stored) = (view.layout.segments[piece.segment].len, entry.dtype.size());
            let into = &mut into[piece.column * size..];
            let mut fetch =
                |offset: u64, into: &mut [u8]| fetch(entry, offset * stored as u64, into);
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
            if entry.needs_conversion(self.dtype) {
                for row in into.chunks_mut(self.stride) {
                    self.convert(entry, &mut row[..piece.len * size], staging)?;
                }
            }
        }
        Ok(())
    }

    /// The part of a piece that its own entry has, and the part that the entry's tail has.
    fn split(&self, piece: Piece) -> impl Iterator<Item = (&Entry, Piece)> {
        let entry = self.view.entry(self.part, piece.segment);
        let own = entry.tail.as_ref().map_or(piece.len, |tail| {
            tail.0.saturating_sub(piece.start).min(piece.len as u64) as usize
        });
        let rest = Piece {
            start: piece.start + own as u64,
            len: piece.len - own,
            column: piece.column + own,
            ..piece
        };
        [(entry, Piece { len: own, ..piece })]
            .into_iter()
            .chain(entry.tail.as_ref().map(|tail| (&tail.1, rest)))
            .filter(|it| it.1.len > 0)
    }

    /// Tensors that lie side by side in a file are one read, however small each is.
    fn joined(&self, left: Piece, right: Piece) -> Result<Piece, (Piece, Piece)> {
        let (first, next) =
            (self.view.entry(self.part, left.segment), self.view.entry(self.part, right.segment));
        let ends_tensor =
            first.offset + (left.start + left.len as u64) * self.dtype.size() as u64 == next.offset;
        if first.store == next.store
            && ends_tensor
            && first.is_plain(self.dtype)
            && next.is_plain(self.dtype)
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
        if entry.dtype == DType::Bool {
            row[..count].iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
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
