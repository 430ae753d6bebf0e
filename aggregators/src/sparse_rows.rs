//! Owned storage for sparse rows, which lends them out as a [`SparseTile`].

use alloc::vec::Vec;

use crate::{Buffer, Level, Result, SparseTile, Tile, error::require, kernels::prefer_large_pages};

/// Values are passed over this many at a time while all are 0.
const SKIPPED_AT_ONCE: usize = 8;

/// Compressed sparse rows that never outgrow the room that they were made with.
#[derive(Debug, Default)]
pub struct SparseRows {
    width: usize,
    most_rows: usize,
    most_values: usize,
    /// Where each row starts, and then where the last one ends.
    starts: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl SparseRows {
    /// The bytes of each stored value, with its column.
    pub const VALUE_BYTES: usize = 12;
    /// The further bytes of each row.
    pub const ROW_BYTES: usize = 8;

    /// Makes room for `rows` rows of `width` columns, with `values` values among them.
    pub fn with_room(width: usize, rows: usize, values: usize) -> Result<Self> {
        require!(u32::try_from(width).is_ok(), "a sparse row cannot have {width} columns");
        let mut made = Self { width, most_rows: rows, most_values: values, ..Self::default() };
        let has_room = made.starts.try_reserve_exact(rows.saturating_add(1)).is_ok()
            && made.columns.try_reserve_exact(values).is_ok()
            && made.values.try_reserve_exact(values).is_ok();
        require!(has_room, "there is no memory for {values} sparse values");
        prefer_large_pages(&mut made.columns);
        prefer_large_pages(&mut made.values);
        made.starts.push(0);
        Ok(made)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    /// Forgets every row.
    pub fn clear(&mut self) {
        self.starts.truncate(1);
        self.columns.clear();
        self.values.clear();
    }

    /// Appends the rows of a dense tile as long as they fit, and returns how many did. `scratch`
    /// grows to a row of f64. Panics if the tile has another width.
    pub fn push_dense(&mut self, level: Level, tile: &Tile<'_>, scratch: &mut Buffer) -> usize {
        assert_eq!(tile.columns(), self.width);
        for row in 0..tile.rows() {
            let dense = tile.part(row..row + 1, 0..self.width).widened(level, scratch);
            if self.rows() == self.most_rows || !self.push_values(dense.row(0)) {
                let end = self.starts.last().copied().unwrap_or(0);
                self.columns.truncate(end);
                self.values.truncate(end);
                return row;
            }
            self.starts.push(self.values.len());
        }
        tile.rows()
    }

    /// Appends the values of a row that are not 0, and returns whether all fit.
    fn push_values(&mut self, row: &[f64]) -> bool {
        let (chunks, rest) = row.as_chunks::<SKIPPED_AT_ONCE>();
        let is_any = |chunk: &[f64; _]| chunk.iter().fold(0, |any, it| any | it.to_bits()) != 0;
        let chunks = chunks.iter().enumerate().filter(|(_, chunk)| is_any(chunk));
        let chunks = chunks.map(|(index, chunk)| (index * SKIPPED_AT_ONCE, &chunk[..]));
        for (start, chunk) in chunks.chain([(row.len() - rest.len(), rest)]) {
            for (column, &value) in (start..).zip(chunk).filter(|(_, value)| **value != 0.0) {
                if self.values.len() == self.most_values {
                    return false;
                }
                self.columns.push(column as u32);
                self.values.push(value);
            }
        }
        true
    }

    /// Appends the rows of a sparse tile as long as they fit, and returns how many did. Panics if
    /// the tile has another width.
    pub fn push_sparse(&mut self, tile: &SparseTile<'_>) -> usize {
        assert_eq!(tile.width, self.width);
        let rows = tile.rows_within(self.most_values - self.values.len());
        let part = tile.part(0..rows.min(self.most_rows - self.rows()));
        let end = self.values.len();
        self.starts.extend(part.starts[1..].iter().map(|start| start - part.starts[0] + end));
        self.columns.extend_from_slice(part.columns);
        self.values.extend_from_slice(part.values);
        part.rows()
    }

    /// Appends rows of so many values each, whose columns and values `fill` writes. Panics if they do not fit.
    pub fn push_filled<E>(
        &mut self,
        lengths: impl Iterator<Item = usize>,
        fill: impl FnOnce(&mut [u32], &mut [f64]) -> Result<(), E>,
    ) -> Result<(), E> {
        let first = self.values.len();
        let mut end = self.values.len();
        self.starts.extend(lengths.map(|length| {
            end += length;
            end
        }));
        assert!(end <= self.most_values && self.rows() <= self.most_rows);
        self.columns.resize(end, 0);
        self.values.resize(end, 0.0);
        fill(&mut self.columns[first..], &mut self.values[first..])
    }

    /// The rows and the values that it still has room for.
    pub fn room(&self) -> (usize, usize) {
        (self.most_rows - self.rows(), self.most_values - self.values.len())
    }

    /// All its rows.
    pub fn tile(&self) -> SparseTile<'_> {
        let starts = if self.starts.is_empty() { &[0] } else { &self.starts[..] };
        SparseTile { width: self.width, starts, columns: &self.columns, values: &self.values }
    }
}
