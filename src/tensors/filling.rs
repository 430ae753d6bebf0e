//! Copies stored values into a block's buffer, in as few reads as their order allows.

use std::ops::Range;

use aggplan_aggregators::Buffer;
use aggplan_planner::geometry::{CONVERSION_BYTES, SHORT_RUN_BYTES};
use itertools::Itertools;

use super::{
    Entry, View,
    decoder::{Decoder, Fetch},
    encoding::StorageOrder,
    transpose,
};
use crate::{DType, Result, layout::Piece};

/// Some rows of one part, on their way into a buffer.
pub(super) struct Target<'t> {
    pub view: &'t View<'t>,
    pub part: usize,
    pub rows: Range<u64>,
    pub stride: usize,
    pub dtype: DType,
}

impl Target<'_> {
    pub fn fill(
        &self,
        pieces: impl Iterator<Item = Piece>,
        into: &mut [u8],
        decoder: &mut Decoder<'_>,
    ) -> Result<()> {
        let size = self.dtype.size();
        for piece in pieces.coalesce(|left, right| self.joined(left, right)) {
            let entry = self.view.entry(self.part, piece.segment);
            let into = &mut into[piece.column * size..];
            if self.view.has_many_rows {
                self.fill_rows(entry, piece, into, decoder)?;
            } else {
                decoder.read(entry, piece.start, self.dtype, &mut into[..piece.len * size])?;
            }
        }
        Ok(())
    }

    /// Copies a piece of an array's rows to the front of its place in each row, and decodes it there.
    fn fill_rows(
        &self,
        entry: &Entry,
        piece: Piece,
        into: &mut [u8],
        decoder: &mut Decoder<'_>,
    ) -> Result<()> {
        let stored = entry.stored_size();
        let fetch: &mut Fetch<'_> = decoder.fetch;
        let mut fetch_values = |index: u64, into: &mut [u8]| {
            fetch(entry.store, entry.offset + index * stored as u64, into)
        };
        if entry.encoding.order == StorageOrder::ColumnMajor {
            let columns = piece.start..piece.start + piece.len as u64;
            let conversion = decoder.conversion.reuse(CONVERSION_BYTES);
            let mut source = transpose::ColumnMajor { entry, fetch: &mut fetch_values, conversion };
            source.copy(self.rows.clone(), columns, into, self.stride)?;
        } else {
            self.copy_rows(piece, stored, into, &mut fetch_values, decoder.conversion)?;
        }
        if entry.needs_conversion(self.dtype) {
            for row in into.chunks_mut(self.stride) {
                let row = &mut row[..piece.len * self.dtype.size()];
                decoder.convert(entry, piece.start, self.dtype, row)?;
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
        if row_bytes == self.stride && piece.len as u64 == row_len {
            return fetch(self.rows.start * row_len, into);
        }
        if row_bytes > SHORT_RUN_BYTES {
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
}
