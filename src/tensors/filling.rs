//! Copies stored values into a block's buffer, in as few reads as their order allows.

use std::ops::Range;

use aggplan_aggregators::{Buffer, Level, Tile, internal::round_floats};
use aggplan_planner::geometry::{CONVERSION_BYTES, SHORT_RUN_BYTES};
use itertools::Itertools;

use super::{Entry, View, encoding::StorageOrder, transpose};
use crate::{DType, Result, layout::Piece};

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
        conversion: &mut Buffer,
    ) -> Result<()> {
        for piece in pieces.coalesce(|left, right| self.joined(left, right)) {
            let entry = self.view.entry(self.part, piece.segment);
            let Some(tail) = &entry.tail else {
                self.fill_piece(entry, piece, into, fetch, conversion)?;
                continue;
            };
            let own = tail.start.saturating_sub(piece.start).min(piece.len as u64) as usize;
            if own > 0 {
                self.fill_piece(entry, Piece { len: own, ..piece }, into, fetch, conversion)?;
            }
            if own < piece.len {
                let rest = Piece {
                    start: piece.start + own as u64,
                    len: piece.len - own,
                    column: piece.column + own,
                    ..piece
                };
                self.fill_piece(&tail.entry, rest, into, fetch, conversion)?;
            }
        }
        Ok(())
    }

    /// Copies the stored values of a piece to the front of its place in each row, and decodes them there.
    fn fill_piece(
        &self,
        entry: &Entry,
        piece: Piece,
        into: &mut [u8],
        fetch: &mut Fetch<'_>,
        conversion: &mut Buffer,
    ) -> Result<()> {
        let size = self.dtype.size();
        let stored = entry.stored_size();
        let into = &mut into[piece.column * size..];
        let mut fetch = |index: u64, into: &mut [u8]| fetch(entry, index * stored as u64, into);
        match entry.encoding.order {
            StorageOrder::RowMajor => {
                self.copy_rows(piece, stored, into, &mut fetch, conversion)?
            }
            StorageOrder::ColumnMajor => {
                let columns = piece.start..piece.start + piece.len as u64;
                let conversion = conversion.reuse(CONVERSION_BYTES);
                let mut source = transpose::ColumnMajor { entry, fetch: &mut fetch, conversion };
                if self.view.has_many_rows {
                    source.copy(self.rows.clone(), columns, into, self.stride)?;
                } else {
                    source.copy_flat(columns, into)?;
                }
            }
        }
        if entry.needs_conversion(self.dtype) {
            for row in into.chunks_mut(self.stride) {
                self.convert(entry, &mut row[..piece.len * size], conversion)?;
            }
        }
        Ok(())
    }

    /// Copies a piece of a row-major tensor whose values have `stored` bytes. `fetch` takes the index of a value.
    fn copy_rows(
        &self,
        piece: Piece,
        stored: usize,
        into: &mut [u8],
        fetch: &mut impl FnMut(u64, &mut [u8]) -> Result<()>,
        conversion: &mut Buffer,
    ) -> Result<()> {
        let row_len = self.view.layout.segments[piece.segment].len;
        let row_bytes = row_len as usize * stored;
        let piece_bytes = piece.len * stored;
        if self.view.has_many_rows && row_bytes == self.stride && piece.len as u64 == row_len {
            return fetch(self.rows.start * row_len, into);
        }
        if !self.view.has_many_rows || row_bytes > SHORT_RUN_BYTES {
            for (row, into) in self.rows.clone().zip(into.chunks_mut(self.stride)) {
                fetch(row * row_len + piece.start, &mut into[..piece_bytes])?;
            }
            return Ok(());
        }
        // Short rows are read whole and many at a time, which costs less than a read for each.
        let conversion = conversion.reuse(CONVERSION_BYTES);
        let at_once = CONVERSION_BYTES / row_bytes;
        let skipped_bytes = piece.start as usize * stored;
        let firsts = self.rows.clone().step_by(at_once);
        for (first, into) in firsts.zip(into.chunks_mut(at_once * self.stride)) {
            let rows = &mut conversion[..into.len().div_ceil(self.stride) * row_bytes];
            fetch(first * row_len, rows)?;
            for (row, into) in rows.chunks_exact(row_bytes).zip(into.chunks_mut(self.stride)) {
                into[..piece_bytes].copy_from_slice(&row[skipped_bytes..][..piece_bytes]);
            }
        }
        Ok(())
    }

    /// Tensors that lie side by side in a file are one read, however small each is.
    fn joined(&self, left: Piece, right: Piece) -> Result<Piece, (Piece, Piece)> {
        let first = self.view.entry(self.part, left.segment);
        let next = self.view.entry(self.part, right.segment);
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
    fn convert(&self, entry: &Entry, row: &mut [u8], conversion: &mut Buffer) -> Result<()> {
        let decoded = entry.dtype.size();
        let size = self.dtype.size();
        let count = row.len() / size;
        entry.encoding.values.decode(entry.dtype, &mut row[..count * decoded]);
        if entry.dtype == self.dtype {
            return Ok(());
        }
        let wide = conversion.reuse_as::<f64>(CONVERSION_BYTES / 8);
        // From the back, so that nothing is overwritten before it is read.
        for start in (0..count).step_by(wide.len()).rev() {
            let len = wide.len().min(count - start);
            Tile::strided(entry.dtype, &row[start * decoded..][..len * decoded], 1, len, len)?
                .widen(self.level, &mut wide[..len]);
            round_floats(&wide[..len], self.dtype, &mut row[start * size..][..len * size])
                .expect("widening is exact");
        }
        Ok(())
    }
}
