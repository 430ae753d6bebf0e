//! Kernels that look at each value of a tile once.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::{Float, Key, Keyed, LANES, Lanes, prefetch::prefetch_lanes};
use crate::{Buffer, DType, Level, Tile, dispatch, dtype::by_dtype};

const STRIP_AHEAD_BYTES: usize = 2 << 10;

impl<'a> Tile<'a> {
    /// Writes the values as f64, row after row. Panics if `out` has another length.
    pub fn widen(&self, level: Level, out: &mut [f64]) {
        assert_eq!(out.len(), self.rows() * self.columns());
        widen(level, &self.flattened(), out);
    }

    /// Writes as many values of a row as `out` holds as f64, from a column on.
    #[doc(hidden)]
    #[inline]
    pub fn widen_row(&self, level: Level, row: usize, column: usize, out: &mut [f64]) {
        widen_row(level, self, row, column, out);
    }

    /// The values as f64: this very tile if they are, and otherwise a copy in `buffer`.
    #[inline]
    pub fn widened(&self, level: Level, buffer: &'a mut Buffer) -> Self {
        if self.dtype() == DType::F64 {
            return *self;
        }
        let values = buffer.reuse_as::<f64>(self.rows() * self.columns());
        self.widen(level, values);
        self.with_floats(values)
    }

    /// Whether no value is NaN or infinite.
    pub fn is_finite(&self, level: Level) -> bool {
        is_finite(level, &self.flattened())
    }
}

fn widen(level: Level, tile: &Tile<'_>, out: &mut [f64]) {
    if tile.dtype() == DType::I64 {
        return dispatch!(level, simd => widen_computed_integers(simd, tile, out));
    }
    let rows = out.chunks_exact_mut(tile.columns().max(1)).enumerate();
    by_dtype!(tile.dtype(), T,
    float => dispatch!(level, simd => widen_floats::<_, T>(simd, tile, out)),
    integer => for (row, out) in rows {
        for (out, &value) in out.iter_mut().zip(tile.row::<T>(row)) {
            *out = value as f64;
        }
    })
}

/// Every computed integer is an i64, and only AVX-512 and Neon convert a vector of those.
#[simd]
fn widen_computed_integers<S: Simd>(_: S, tile: &Tile<'_>, out: &mut [f64]) {
    for (row, out) in out.chunks_exact_mut(tile.columns().max(1)).enumerate() {
        for (out, &value) in out.iter_mut().zip(tile.row::<i64>(row)) {
            *out = value as f64;
        }
    }
}

fn widen_row(level: Level, tile: &Tile<'_>, row: usize, column: usize, out: &mut [f64]) {
    by_dtype!(tile.dtype(), T,
    float => {
        let values = &tile.row::<T>(row)[column..column + out.len()];
        dispatch!(level, simd => widen_values::<_, T>(simd, values, out))
    },
    integer => widen(level, &tile.part(row..row + 1, column..column + out.len()), out))
}

#[simd]
fn widen_values<S: Simd, T: Float>(simd: S, values: &[T], out: &mut [f64]) {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let (of_vectors, of_rest) = out.as_chunks_mut::<LANES>();
    for (values, out) in vectors.iter().zip(of_vectors) {
        // The strips of several rows take turns, which a processor's own prefetcher follows late.
        prefetch_lanes(values, 0, STRIP_AHEAD_BYTES);
        let [low, high] = T::load_exact(simd, values);
        low.store_slice(&mut out[..LANES / 2]);
        high.store_slice(&mut out[LANES / 2..]);
    }
    if !rest.is_empty() {
        let mut lanes = Lanes([0.0; LANES]);
        lanes.store(T::load(simd, rest, 0));
        of_rest.copy_from_slice(&lanes.0[..rest.len()]);
    }
}

#[simd]
fn widen_floats<S: Simd, T: Float>(simd: S, tile: &Tile<'_>, out: &mut [f64]) {
    let mut lanes = Lanes([0.0; LANES]);
    for row in 0..tile.rows() {
        let values = tile.row_onward::<T>(row);
        for start in (0..tile.columns()).step_by(LANES) {
            lanes.store(T::load(simd, values, start));
            // What spills past this row's end is overwritten by the next row.
            let out = &mut out[row * tile.columns() + start..];
            match out.first_chunk_mut() {
                Some(out) => *out = lanes.0,
                None => out.copy_from_slice(&lanes.0[..out.len()]),
            }
        }
    }
}

fn is_finite(level: Level, tile: &Tile<'_>) -> bool {
    by_dtype!(tile.dtype(), T,
        float => dispatch!(level, simd => has_finite_exponents::<_, T>(simd, tile)),
        integer => true)
}

#[simd]
fn has_finite_exponents<S: Simd, T: Keyed>(_: S, tile: &Tile<'_>) -> bool {
    // Few processors have a maximum of 64 bits.
    if size_of::<T>() == size_of::<f64>() {
        let mut odd = 0;
        for row in 0..tile.rows() {
            for value in tile.row::<f64>(row) {
                odd |= (value * 0.0).to_bits() << 1;
            }
        }
        return odd == 0;
    }
    let mut largest = T::Key::ZERO;
    for row in 0..tile.rows() {
        for &bits in tile.row::<T::Key>(row) {
            largest = largest.max(bits & T::Key::LARGEST);
        }
    }
    !T::ENCODING.is_non_finite(largest)
}

/// The least and the greatest value of a row, as a tile. If there is a NaN, one of them is.
pub(crate) fn row_ends<'e>(
    level: Level,
    tile: &Tile<'_>,
    row: usize,
    ends: &'e mut [u64; 2],
) -> Tile<'e> {
    fn store<T: Keyed>(level: Level, row: &[T::Key], ends: &mut [u64; 2]) {
        bytemuck::cast_slice_mut(ends)[..2]
            .copy_from_slice(&dispatch!(level, simd => ends_of::<_, T>(simd, row)));
    }
    by_dtype!(tile.dtype(), T,
        float => store::<T>(level, tile.row(row), ends),
        integer => store::<T>(level, tile.row(row), ends));
    Tile::strided(tile.dtype(), bytemuck::cast_slice(ends), 1, 2, 2)
        .expect("two values of 64 bits or fewer")
}

#[simd]
fn ends_of<S: Simd, T: Keyed>(_: S, row: &[T::Key]) -> [T::Key; 2] {
    let first = T::ENCODING.toggle(row[0]);
    let mut least = first;
    let mut greatest = first;
    for &bits in row {
        least = least.min(T::ENCODING.toggle(bits));
        greatest = greatest.max(T::ENCODING.toggle(bits));
    }
    [least, greatest].map(|key| T::ENCODING.toggle(key))
}
