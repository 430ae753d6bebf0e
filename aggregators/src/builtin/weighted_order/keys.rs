//! Values of any dtype as unsigned keys that sort as they do, and back.

use crate::{
    DType, Tile, Unrounded,
    dtype::by_dtype,
    kernels::{Keyed, bits_of, key_of, prefetch},
};

const AHEAD_ROWS: usize = 16;

/// Writes the keys of a tile that has columns, row after row.
pub(super) fn read_keys(tile: &Tile<'_>, keys: &mut [u64]) {
    by_dtype!(tile.dtype(), T,
        float => read_as::<T>(&tile.flattened(), keys),
        integer => read_as::<T>(&tile.flattened(), keys))
}

fn read_as<T: Keyed>(tile: &Tile<'_>, keys: &mut [u64]) {
    for (row, keys) in keys.chunks_exact_mut(tile.columns()).enumerate() {
        let ahead = (row + AHEAD_ROWS).min(tile.rows() - 1);
        prefetch(tile.row_onward::<T>(ahead), keys.len() - 1);
        for (key, &bits) in keys.iter_mut().zip(tile.row_onward(row)) {
            *key = key_of::<T>(bits);
        }
    }
}

/// The value of a key, for a dtype of floats.
#[inline]
#[allow(clippy::useless_conversion, reason = "f64 is one of the four floats")]
pub(super) fn float_of(dtype: DType, key: u64) -> f64 {
    by_dtype!(dtype, T, float => value_of::<T>(key).into(), integer => 0.0)
}

/// The value of a key, for a dtype of integers.
#[inline]
pub(super) fn integer_of(dtype: DType, key: u64) -> i128 {
    by_dtype!(dtype, T, float => 0, integer => value_of::<T>(key).into())
}

#[inline(always)]
fn value_of<T: Keyed>(key: u64) -> T {
    bytemuck::cast(bits_of::<T>(key))
}

/// The least and the greatest of some keys. NaNs sort at the two ends, so these tell of any.
#[derive(Clone, Copy)]
pub(super) struct Extremes {
    pub least: u64,
    pub greatest: u64,
}

impl Extremes {
    pub const NONE: Self = Self { least: u64::MAX, greatest: 0 };

    #[inline(always)]
    pub fn with(self, key: u64) -> Self {
        Self { least: self.least.min(key), greatest: self.greatest.max(key) }
    }

    /// Notes a NaN or an infinity in a column, whose results are those from `first` on. A NaN makes them NaN.
    #[inline]
    pub fn mark(self, dtype: DType, first: usize, result: &mut Unrounded) {
        if !dtype.is_float() {
            return;
        }
        let least = float_of(dtype, self.least);
        let greatest = float_of(dtype, self.greatest);
        result.suspect |= !least.is_finite() || !greatest.is_finite();
        if least.is_nan() || greatest.is_nan() {
            result.floats[first..].fill(f64::NAN);
        }
    }
}
