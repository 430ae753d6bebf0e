//! Rows that store only their values that are not 0, as f64.

use core::ops::Range;

use crate::{Result, Tile, error::require};

/// Some rows in either format. There will be no third.
#[derive(Debug, Clone, Copy)]
pub enum AnyTile<'a> {
    /// Every value is stored.
    Dense(Tile<'a>),
    /// Only the values that are not 0 are stored.
    Sparse(SparseTile<'a>),
}

impl AnyTile<'_> {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        match self {
            Self::Dense(tile) => tile.rows(),
            Self::Sparse(tile) => tile.rows(),
        }
    }
}

/// Some whole rows that store only their values that are not 0.
#[derive(Debug, Clone, Copy)]
pub struct SparseTile<'a> {
    pub(crate) width: usize,
    /// The first of these is where `columns` and `values` begin.
    pub(crate) starts: &'a [usize],
    pub(crate) columns: &'a [u32],
    pub(crate) values: &'a [f64],
}

impl<'a> SparseTile<'a> {
    /// Borrows rows. `starts` has where each begins and the last ends, counted from any number. The
    /// columns of a row must ascend and be under `width`, or a kernel may panic.
    pub fn new(
        width: usize,
        starts: &'a [usize],
        columns: &'a [u32],
        values: &'a [f64],
    ) -> Result<Self> {
        let span = match (starts.first(), starts.last()) {
            (Some(first), Some(last)) if starts.is_sorted() => Some(last - first),
            _ => None,
        };
        require!(
            span == Some(values.len()) && columns.len() == values.len(),
            "the starts of the rows do not fit their values"
        );
        Ok(Self { width, starts, columns, values })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of columns, with those that hold 0.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The stored values, row after row.
    pub fn values(&self) -> &'a [f64] {
        self.values
    }

    /// The column of each stored value.
    pub fn columns(&self) -> &'a [u32] {
        self.columns
    }

    /// Where some rows lie among the stored values.
    #[inline]
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        self.starts[rows.start] - self.starts[0]..self.starts[rows.end] - self.starts[0]
    }

    /// The columns and the values of a row. Panics if there is no such row.
    #[inline]
    pub fn row(&self, row: usize) -> (&'a [u32], &'a [f64]) {
        let span = self.span(row..row + 1);
        (&self.columns[span.clone()], &self.values[span])
    }

    /// Some of its rows. Like slicing, it panics if the range is out of bounds.
    #[inline]
    pub fn part(&self, rows: Range<usize>) -> Self {
        let span = self.span(rows.clone());
        let starts = &self.starts[rows.start..=rows.end];
        Self { starts, columns: &self.columns[span.clone()], values: &self.values[span], ..*self }
    }

    /// How many of the first rows have at most `values` stored values among them.
    #[doc(hidden)]
    pub fn rows_within(&self, values: usize) -> usize {
        self.starts[1..].partition_point(|&end| end - self.starts[0] <= values)
    }

    /// The same places with other values. Panics if their number differs.
    #[doc(hidden)]
    pub fn with_values(&self, values: &'a [f64]) -> Self {
        assert_eq!(values.len(), self.values.len());
        Self { values, ..*self }
    }
}
