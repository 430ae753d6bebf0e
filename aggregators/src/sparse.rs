//! Rows that store only their values that are not 0, as f64.

use alloc::vec::Vec;
use core::ops::Range;

use crate::{
    Buffer, Level, Result, Tile,
    error::require,
    internal::RowReduction,
    kernels::{prefer_large_pages, prefetch},
};

/// Values are passed over this many at a time while all are 0.
const SKIPPED_AT_ONCE: usize = 8;

/// How far ahead stored values are asked for.
const AHEAD_VALUES: usize = 512;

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
        let (first, mut end) = (self.values.len(), self.values.len());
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
    width: usize,
    /// The first of these is where `columns` and `values` begin.
    starts: &'a [usize],
    columns: &'a [u32],
    values: &'a [f64],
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
        let span = starts
            .first()
            .zip(starts.last())
            .filter(|_| starts.is_sorted())
            .map(|(first, last)| last - first);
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
        let (span, starts) = (self.span(rows.clone()), &self.starts[rows.start..=rows.end]);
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

    /// Appends the [`Sum`](RowReduction::Sum) or else the [`Norm`](RowReduction::Norm) of each row.
    #[doc(hidden)]
    pub fn reduce_rows(&self, reduction: RowReduction, out: &mut Vec<f64>) {
        out.extend((0..self.rows()).map(|row| {
            let values = self.row(row).1;
            if reduction == RowReduction::Sum {
                return sum(values.len(), |at| values[at]);
            }
            match libm::sqrt(sum(values.len(), |at| values[at] * values[at])) {
                f64::INFINITY => values.iter().fold(0.0, |norm, &value| libm::hypot(norm, value)),
                norm => norm,
            }
        }));
    }

    /// Appends each row's distance to a dense row, whose squares add up to `square`.
    #[doc(hidden)]
    pub fn distances(&self, dense: &[f64], square: f64, out: &mut Vec<f64>) {
        out.extend((0..self.rows()).map(|row| {
            let (columns, values) = self.row(row);
            let total = square
                + sum(values.len(), |at| {
                    values[at] * (values[at] - 2.0 * dense[columns[at] as usize])
                });
            let differences = || self.differences(row, dense.iter().copied());
            match if keeps_digits(total, square) {
                total
            } else {
                differences().map(|it| it * it).sum()
            } {
                f64::INFINITY => differences().fold(0.0, libm::hypot),
                total => libm::sqrt(total),
            }
        }));
    }

    /// A row less a dense one, in every column.
    pub(crate) fn differences(
        &self,
        row: usize,
        dense: impl Iterator<Item = f64>,
    ) -> impl Iterator<Item = f64> {
        let (columns, values) = self.row(row);
        let mut stored = columns.iter().zip(values).peekable();
        dense.zip(0..).map(move |(other, column)| {
            stored.next_if(|it| *it.0 == column).map_or(0.0, |it| *it.1) - other
        })
    }

    /// Appends the sum of each row's products with a dense row.
    #[doc(hidden)]
    pub fn dot_rows(&self, dense: &[f64], out: &mut Vec<f64>) {
        out.extend((0..self.rows()).map(|row| {
            let (columns, values) = self.row(row);
            let product = |column: u32, value: f64| value * dense[column as usize];
            let ((columns, last_columns), (values, last_values)) =
                (columns.as_chunks::<4>(), values.as_chunks::<4>());
            let mut sums = [0.0; 4];
            for (columns, values) in columns.iter().zip(values) {
                prefetch(values, AHEAD_VALUES);
                prefetch(columns, AHEAD_VALUES);
                (0..4).for_each(|at| sums[at] += product(columns[at], values[at]));
            }
            let last = last_columns.iter().zip(last_values);
            last.fold(sums[0] + sums[1], |sum, (&column, &value)| sum + product(column, value))
                + (sums[2] + sums[3])
        }));
    }
}

/// Whether a squared distance that was made from a partner's squared norm has ten digits left.
#[inline(always)]
pub(crate) fn keeps_digits(total: f64, square: f64) -> bool {
    total >= 1e-5 * square && total < f64::INFINITY
}

/// In two lanes, so that one addition need not wait for the last.
#[inline(always)]
fn sum(len: usize, term: impl Fn(usize) -> f64) -> f64 {
    let mut sums = [if len % 2 == 1 { term(len - 1) } else { 0.0 }, 0.0];
    for pair in 0..len / 2 {
        sums = [sums[0] + term(2 * pair), sums[1] + term(2 * pair + 1)];
    }
    sums[0] + sums[1]
}
