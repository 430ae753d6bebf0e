//! Reads an array that is stored in Fortran order as if it were in C order.

use std::ops::Range;

use aggplan_planner::geometry::SHORT_RUN_BYTES;

use super::Entry;
use crate::Result;

/// An array as a matrix: its first axis is the rows, and the rest, in C order, are the columns.
/// Each column is stored in one piece.
pub(super) struct ColumnMajor<'c> {
    pub entry: &'c Entry,
    /// Copies stored values, from the one at this index on.
    pub fetch: &'c mut dyn FnMut(u64, &mut [u8]) -> Result<()>,
    pub conversion: &'c mut [u8],
}

impl ColumnMajor<'_> {
    /// Copies a rectangle into rows that are `stride` bytes apart.
    pub fn copy(
        &mut self,
        rows: Range<u64>,
        columns: Range<u64>,
        into: &mut [u8],
        stride: usize,
    ) -> Result<()> {
        let size = self.entry.stored_size();
        let height = self.entry.shape[0];
        let first = rows.start as usize;
        let len = (rows.end - rows.start) as usize;
        let offset = |column: u64| (column - columns.start) as usize * size;
        if has_short_columns(self.entry) {
            let at_once = self.conversion.len() / (height * size);
            for start in columns.clone().step_by(at_once) {
                let stored = &mut self.conversion
                    [..at_once.min((columns.end - start) as usize) * height * size];
                (self.fetch)(start * height as u64, stored)?;
                for (column, values) in (start..).zip(stored.chunks_exact(height * size)) {
                    scatter(
                        &values[first * size..][..len * size],
                        size,
                        &mut into[offset(column)..],
                        stride,
                    );
                }
            }
            return Ok(());
        }
        let at_once = self.conversion.len() / size;
        for column in columns.clone() {
            let top = self.stored_column(column) * height as u64 + rows.start;
            for done in (0..len).step_by(at_once) {
                let values = &mut self.conversion[..at_once.min(len - done) * size];
                (self.fetch)(top + done as u64, values)?;
                scatter(values, size, &mut into[done * stride + offset(column)..], stride);
            }
        }
        Ok(())
    }

    /// Copies a range of all the values: the end of a row, some whole rows, and the start of one.
    pub fn copy_flat(&mut self, mut values: Range<u64>, mut into: &mut [u8]) -> Result<()> {
        let size = self.entry.stored_size();
        let width = self.entry.len() / self.entry.shape[0] as u64;
        while !values.is_empty() {
            let row = values.start / width;
            let column = values.start % width;
            let left = values.end - values.start;
            let rows = if column == 0 { (left / width).max(1) } else { 1 };
            let columns = left.min(width - column);
            self.copy(row..row + rows, column..column + columns, into, width as usize * size)?;
            values.start += rows * columns;
            into = &mut into[(rows * columns) as usize * size..];
        }
        Ok(())
    }

    /// The last axis runs fastest in `column`, and slowest in storage.
    fn stored_column(&self, mut column: u64) -> u64 {
        let mut stored = 0;
        for &length in self.entry.shape[1..].iter().rev() {
            stored = stored * length as u64 + column % length as u64;
            column /= length as u64;
        }
        stored
    }
}

/// Whether neighboring columns lie side by side, and are read together.
pub(super) fn has_short_columns(entry: &Entry) -> bool {
    entry.shape.len() == 2 && entry.shape[0] * entry.stored_size() <= SHORT_RUN_BYTES
}

fn scatter(values: &[u8], size: usize, into: &mut [u8], stride: usize) {
    fn sized<const SIZE: usize>(values: &[u8], into: &mut [u8], stride: usize) {
        let (values, _) = values.as_chunks::<SIZE>();
        for (row, value) in values.iter().enumerate() {
            into[row * stride..][..SIZE].copy_from_slice(value);
        }
    }
    match size {
        1 => sized::<1>(values, into, stride),
        2 => sized::<2>(values, into, stride),
        4 => sized::<4>(values, into, stride),
        _ => sized::<8>(values, into, stride),
    }
}
