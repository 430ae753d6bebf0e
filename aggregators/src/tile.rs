//! The borrowed rectangles of values that kernels work on.

use alloc::vec::Vec;
use core::ops::Range;

use bytemuck::Pod;

use crate::{
    Buffer, DType, Element, Result,
    dtype::by_dtype,
    error::require,
    lookahead::{Lookahead, Share},
};

/// A borrowed rectangle of values. Each row is one contribution, or the same part of each.
#[derive(Debug, Clone, Copy)]
pub struct Tile<'a> {
    dtype: DType,
    rows: usize,
    columns: usize,
    /// Bytes between the start of a stored row and the tile's first column.
    skip: usize,
    storage: Storage<'a>,
    lookahead: Lookahead,
}

#[derive(Debug, Clone, Copy)]
enum Storage<'a> {
    Strided { bytes: &'a [u8], stride: usize },
    Listed(&'a [&'a [u8]]),
}

fn is_aligned(dtype: DType, bytes: &[u8]) -> bool {
    (bytes.as_ptr().addr() | bytes.len()) & (dtype.size() - 1) == 0
}

impl<'a> Tile<'a> {
    /// Views `values` as rows of `columns` values each.
    pub fn new<T: Element>(values: &'a [T], rows: usize, columns: usize) -> Result<Self> {
        require!(
            rows.checked_mul(columns) == Some(values.len()),
            "{} values are not {rows} rows of {columns}",
            values.len()
        );
        Self::strided(T::DTYPE, bytemuck::cast_slice(values), rows, columns, columns)
    }

    /// Views `values` as one row.
    pub fn of_row<T: Element>(values: &'a [T]) -> Self {
        Self::one_row(T::DTYPE, bytemuck::cast_slice(values))
    }

    /// Views as many whole values as `buffer` holds as one row.
    #[doc(hidden)]
    pub fn of_buffer(dtype: DType, buffer: &'a Buffer) -> Self {
        Self::one_row(dtype, &buffer[..buffer.len() & !(dtype.size() - 1)])
    }

    fn one_row(dtype: DType, bytes: &'a [u8]) -> Self {
        let storage = Storage::Strided { bytes, stride: bytes.len() };
        Self {
            dtype,
            rows: 1,
            columns: bytes.len() / dtype.size(),
            skip: 0,
            storage,
            lookahead: Lookahead::NONE,
        }
    }

    /// Views aligned bytes whose rows start `stride` values apart.
    #[inline]
    pub fn strided(
        dtype: DType,
        bytes: &'a [u8],
        rows: usize,
        columns: usize,
        stride: usize,
    ) -> Result<Self> {
        let needed = rows.saturating_sub(1).saturating_mul(stride).saturating_add(columns);
        require!(
            is_aligned(dtype, bytes)
                && (rows == 0 || needed.saturating_mul(dtype.size()) <= bytes.len()),
            "the bytes are misaligned or too few for {rows} rows of {columns} {dtype} values"
        );
        let storage = Storage::Strided { bytes, stride: stride.saturating_mul(dtype.size()) };
        Ok(Self { dtype, rows, columns, skip: 0, storage, lookahead: Lookahead::NONE })
    }

    /// Views the first `columns` values of rows that lie apart.
    pub fn listed(dtype: DType, rows: &'a [&'a [u8]], columns: usize) -> Result<Self> {
        require!(
            rows.iter().all(|row| is_aligned(dtype, row) && row.len() / dtype.size() >= columns),
            "a row is misaligned or too short for {columns} {dtype} values"
        );
        Ok(Self {
            dtype,
            rows: rows.len(),
            columns,
            skip: 0,
            storage: Storage::Listed(rows),
            lookahead: Lookahead::NONE,
        })
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of values in a row.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// A part of this tile. Like slicing, it panics if a range is out of bounds.
    #[inline]
    pub fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let storage = match self.storage {
            Storage::Strided { bytes, stride } => {
                Storage::Strided { bytes: &bytes[(rows.start * stride).min(bytes.len())..], stride }
            }
            Storage::Listed(list) => Storage::Listed(&list[rows.clone()]),
        };
        let skip = self.skip + columns.start * self.dtype.size();
        Self { rows: rows.len(), columns: columns.len(), skip, storage, ..*self }
    }

    /// The same values in another shape, if they lie side by side and their number is the same.
    #[inline]
    pub fn reshaped(&self, rows: usize, columns: usize) -> Option<Self> {
        let size = self.dtype.size();
        let is_contiguous = self.rows == 1
            || matches!(self.storage, Storage::Strided { stride, .. } if stride == self.columns * size);
        let is_same_size = rows.checked_mul(columns) == Some(self.rows * self.columns);
        (self.rows > 0 && is_contiguous && is_same_size).then(|| {
            let storage = Storage::Strided { bytes: self.row_onward(0), stride: columns * size };
            Self { dtype: self.dtype, rows, columns, skip: 0, storage, lookahead: Lookahead::NONE }
        })
    }

    /// The bytes of a row. Panics if there is no such row.
    #[inline(always)]
    pub fn row_bytes(&self, row: usize) -> &'a [u8] {
        assert!(row < self.rows);
        &self.row_onward(row)[..self.columns * self.dtype.size()]
    }

    /// The values of a row. Panics if there is no such row, or `T` has another size than the dtype.
    #[inline(always)]
    pub fn row<T: Pod>(&self, row: usize) -> &'a [T] {
        assert_eq!(size_of::<T>(), self.dtype.size());
        bytemuck::cast_slice(self.row_bytes(row))
    }

    /// The bytes from one row to the next, if they are evenly spaced.
    pub(crate) fn stride(&self) -> Option<usize> {
        if let Storage::Strided { stride, .. } = self.storage { Some(stride) } else { None }
    }

    /// Has a fold of its columns ask for a share of the rows that lie `rows` further on.
    #[doc(hidden)]
    #[inline]
    pub fn looking_ahead(self, rows: usize, share: Share) -> Self {
        let lookahead = self.stride().map(|stride| Lookahead::new(rows * stride, share));
        Self { lookahead: lookahead.unwrap_or(Lookahead::NONE), ..self }
    }

    #[inline(always)]
    pub(crate) fn lookahead(&self) -> Lookahead {
        self.lookahead
    }

    /// A row and whatever is stored after it, so that kernels can load a whole vector at its end.
    #[inline(always)]
    pub(crate) fn row_onward<T: Pod>(&self, row: usize) -> &'a [T] {
        bytemuck::cast_slice(match self.storage {
            Storage::Strided { bytes, stride } => &bytes[row * stride + self.skip..],
            Storage::Listed(list) => &list[row][self.skip..],
        })
    }

    /// One value, rounded to f64 if it is a large integer.
    #[inline]
    #[allow(clippy::useless_conversion, reason = "f64 is one of the four floats")]
    pub fn float(&self, row: usize, column: usize) -> f64 {
        by_dtype!(self.dtype, T,
            float => self.row::<T>(row)[column].into(),
            integer => self.row::<T>(row)[column] as f64)
    }

    /// One value, if the dtype is an integer.
    #[inline]
    pub fn integer(&self, row: usize, column: usize) -> Option<i128> {
        by_dtype!(self.dtype, T, float => None, integer => Some(self.row::<T>(row)[column].into()))
    }

    /// Some of its rows in any order, which are listed in `list`. Panics if there is no such row.
    #[doc(hidden)]
    #[inline]
    pub fn picked<'l>(&self, rows: &[u32], list: &'l mut Vec<&'a [u8]>) -> Tile<'l> {
        assert!(rows.iter().all(|&row| (row as usize) < self.rows));
        list.clear();
        list.extend(rows.iter().map(|&row| self.row_onward::<u8>(row as usize)));
        Tile {
            rows: rows.len(),
            skip: 0,
            storage: Storage::Listed(list),
            lookahead: Lookahead::NONE,
            ..*self
        }
    }

    /// Views f64 values as rows of the same shape as its own.
    #[inline]
    pub(crate) fn with_floats(&self, values: &'a [f64]) -> Self {
        let storage =
            Storage::Strided { bytes: bytemuck::cast_slice(values), stride: 8 * self.columns };
        Self { dtype: DType::F64, skip: 0, storage, lookahead: Lookahead::NONE, ..*self }
    }

    /// The same values as one row, if they lie side by side.
    pub(crate) fn flattened(&self) -> Self {
        self.reshaped(1, self.rows * self.columns).unwrap_or(*self)
    }
}
