//! Reads adjacent values of one tensor, whatever its encoding.

use aggplan_aggregators::{Buffer, Level, Tile, internal::round_floats};
use aggplan_planner::geometry::CONVERSION_BYTES;

use super::{Entry, encoding::StorageOrder, strided::Strided, transpose};
use crate::{DType, Result};

/// Copies bytes of one part: the store, the offset within its data, and where to.
pub(super) type Fetch<'f> = dyn FnMut(usize, u64, &mut [u8]) -> Result<()> + 'f;

pub(super) struct Decoder<'d> {
    pub fetch: &'d mut Fetch<'d>,
    /// For values that change dtype or order.
    pub conversion: &'d mut Buffer,
    pub level: Level,
}

impl Decoder<'_> {
    /// Fills `into` with values of `dtype` in row-major order, from the one at `start` on.
    pub fn read(&mut self, entry: &Entry, start: u64, dtype: DType, into: &mut [u8]) -> Result<()> {
        let Some(tail) = &entry.tail else { return self.read_own(entry, start, dtype, into) };
        let count = (into.len() / dtype.size()) as u64;
        let own_count = tail.start.saturating_sub(start).min(count);
        let (own, rest) = into.split_at_mut(own_count as usize * dtype.size());
        self.read_own(entry, start, dtype, own)?;
        self.read(&tail.entry, start + own_count, dtype, rest)
    }

    fn read_own(&mut self, entry: &Entry, start: u64, dtype: DType, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return Ok(());
        }
        if let Some(low_rank) = &entry.low_rank {
            // Zeros are the only such values that may have any dtype.
            if low_rank.is_zero() {
                into.fill(0);
                return Ok(());
            }
            let level = self.level;
            let fetch = &mut |store, offset, into: &mut [u8]| {
                (self.fetch)(entry.store + store, offset, into)
            };
            let mut inner = Decoder { fetch, conversion: self.conversion, level };
            let read =
                &mut |entry: &Entry, start, into: &mut [f64]| inner.floats(entry, start, into);
            return low_rank.make(start, bytemuck::cast_slice_mut(into), level, read);
        }
        let stored_bytes = into.len() / dtype.size() * entry.stored_size();
        copy_stored(entry, start, &mut into[..stored_bytes], self.fetch, self.conversion)?;
        if entry.needs_conversion(dtype) {
            self.convert(entry, start, dtype, into)?;
        }
        Ok(())
    }

    pub fn floats(&mut self, entry: &Entry, start: u64, into: &mut [f64]) -> Result<()> {
        self.read(entry, start, DType::F64, bytemuck::cast_slice_mut(into))
    }

    /// Turns the stored values at the front of `values` into the values of `dtype` that fill it.
    pub fn convert(
        &mut self,
        entry: &Entry,
        start: u64,
        dtype: DType,
        values: &mut [u8],
    ) -> Result<()> {
        let decoded_bytes = values.len() / dtype.size() * entry.dtype.size();
        let decoded = &mut values[..decoded_bytes];
        entry.encoding.values.decode(entry.dtype, decoded);
        if let Some(scales) = &entry.scales {
            let mut read = |tensor: &Entry, start, into: &mut [u8]| {
                copy_stored(tensor, start, into, self.fetch, self.conversion)
            };
            scales.apply(entry, start, bytemuck::cast_slice_mut(decoded), &mut read)?;
        }
        if entry.dtype != dtype {
            self.widen(entry.dtype, dtype, values)?;
        }
        Ok(())
    }

    /// It goes from the back, so that nothing is overwritten before it is read.
    fn widen(&mut self, narrow: DType, wide: DType, values: &mut [u8]) -> Result<()> {
        let wide_floats = self.conversion.reuse_as::<f64>(CONVERSION_BYTES / 8);
        let mut end = values.len() / wide.size();
        while end > 0 {
            // From here on, the place of each wide value is behind all the narrow ones that are left.
            let clear = (end * narrow.size()).div_ceil(wide.size());
            let is_direct = wide == DType::F64 && end - clear >= 64;
            let start = if is_direct { clear } else { end.saturating_sub(wide_floats.len()) };
            let len = end - start;
            let stored = start * narrow.size()..end * narrow.size();
            if is_direct {
                let (front, back) = values[..end * wide.size()].split_at_mut(start * wide.size());
                let tile = Tile::strided(narrow, &front[stored], 1, len, len)?;
                tile.widen(self.level, bytemuck::cast_slice_mut(back));
            } else {
                let tile = Tile::strided(narrow, &values[stored], 1, len, len)?;
                tile.widen(self.level, &mut wide_floats[..len]);
                let into = &mut values[start * wide.size()..end * wide.size()];
                round_floats(&wide_floats[..len], wide, into).expect("widening is exact");
            }
            end = start;
        }
        Ok(())
    }
}

/// Copies the stored values of a tensor from the one at `start` on, in row-major order.
pub(super) fn copy_stored(
    entry: &Entry,
    start: u64,
    into: &mut [u8],
    fetch: &mut Fetch<'_>,
    conversion: &mut Buffer,
) -> Result<()> {
    let size = entry.stored_size();
    let fetch = &mut |index: u64, into: &mut [u8]| {
        fetch(entry.store, entry.offset + index * size as u64, into)
    };
    match &entry.encoding.order {
        StorageOrder::RowMajor => fetch(start, into),
        StorageOrder::Strided(strides) => {
            let conversion = conversion.reuse(CONVERSION_BYTES);
            let mut source = Strided { shape: &entry.shape, strides, size, fetch, conversion };
            source.copy(start as usize, into)
        }
        StorageOrder::ColumnMajor => {
            let conversion = conversion.reuse(CONVERSION_BYTES);
            let values = start..start + (into.len() / size) as u64;
            transpose::ColumnMajor { entry, fetch, conversion }.copy_flat(values, into)
        }
    }
}
