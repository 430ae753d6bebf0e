//! Results are computed wide and rounded once, here.

use alloc::vec::Vec;

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::{DType, Level, dispatch, dtype::by_dtype, kernels::Float};

/// An aggregator's result before it is rounded to a dtype.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Unrounded {
    /// The values.
    pub floats: Vec<f64>,
    /// For integer inputs, the nearest integer to each exact value (ties to even), which an f64
    /// cannot tell past 2^53. Otherwise empty.
    pub integers: Vec<i128>,
    /// For a result that is to be correctly rounded: each value rounded to an odd f64 unless it is exact, which
    /// a narrower float can take without rounding twice.
    pub(crate) odd_floats: Vec<f64>,
    /// Whether an input may have been NaN or infinite. An overflow looks the same.
    pub suspect: bool,
}

impl Unrounded {
    /// Empties the result, and keeps its allocations.
    pub fn clear(&mut self) {
        self.floats.clear();
        self.integers.clear();
        self.odd_floats.clear();
        self.suspect = false;
    }

    /// Makes room for exactly `len` values in all, so that pushing them does not allocate more.
    pub fn reserve(&mut self, len: usize, integers: bool) {
        self.floats.reserve_exact(len.saturating_sub(self.floats.len()));
        if integers {
            self.integers.reserve_exact(len.saturating_sub(self.integers.len()));
        }
    }

    /// Appends the values of `later`.
    pub fn append(&mut self, later: &Self) {
        self.floats.extend_from_slice(&later.floats);
        self.integers.extend_from_slice(&later.integers);
        if !later.odd_floats.is_empty() {
            self.odd_floats.reserve_exact(self.floats.capacity() - self.odd_floats.len());
        }
        self.odd_floats.extend_from_slice(&later.odd_floats);
        self.suspect |= later.suspect;
    }

    /// Takes the values from `first` on as so many rows, and turns those into columns.
    #[doc(hidden)]
    pub fn transpose(&mut self, first: usize, rows: usize) {
        transpose(&mut self.floats, first, rows);
        transpose(&mut self.integers, first, rows);
        transpose(&mut self.odd_floats, first, rows);
    }

    /// Appends the nearest f64 to a number, which is about `rest` more.
    pub(crate) fn push_nearest(&mut self, nearest: f64, rest: f64) {
        let is_kept = rest == 0.0 || !nearest.is_finite() || nearest.to_bits() & 1 == 1;
        self.floats.push(nearest);
        self.odd_floats.push(if is_kept {
            nearest
        } else if rest > 0.0 {
            nearest.next_up()
        } else {
            nearest.next_down()
        });
    }

    /// Appends an exact integer.
    pub fn push_integer(&mut self, value: i128) {
        self.floats.push(value as f64);
        self.integers.push(value);
    }

    /// Appends `numerator / denominator`, for a denominator that is a count of rows.
    pub(crate) fn push_ratio(&mut self, numerator: i128, denominator: i128) {
        let division = Division::of(numerator, denominator);
        let Division { whole, rest, .. } = division;
        let twice_rest = 2 * i128::from(rest.abs());
        let is_away = twice_rest > denominator || twice_rest == denominator && whole & 1 == 1;
        self.floats.push(division.whole_as_float + rest as f64 / denominator as i64 as f64);
        self.integers.push(whole + i128::from(if is_away { rest.signum() } else { 0 }));
    }

    /// Rounds the values into `out`, which must be aligned for `dtype` and hold as many.
    pub fn round(&self, dtype: DType, out: &mut [u8]) -> Result<(), Unrepresentable> {
        if dtype != DType::F64 && self.odd_floats.len() == self.floats.len() {
            round_floats(&self.odd_floats, dtype, out)
        } else if dtype.is_float() || self.integers.is_empty() {
            round_floats(&self.floats, dtype, out)
        } else {
            round_integers(self.integers.iter().copied(), dtype, out)
        }
    }
}

fn transpose<T: Copy>(values: &mut [T], first: usize, rows: usize) {
    let Some(values) = values.get_mut(first..) else { return };
    if rows <= 1 || values.len() <= rows {
        return;
    }
    let columns = values.len() / rows;
    let old = values.to_vec();
    for (column, line) in values.chunks_exact_mut(rows).enumerate() {
        for (row, value) in line.iter_mut().enumerate() {
            *value = old[row * columns + column];
        }
    }
}

/// A quotient that is rounded toward 0, and what remains.
#[derive(Clone, Copy)]
struct Division {
    whole: i128,
    whole_as_float: f64,
    rest: i64,
}

impl Division {
    #[inline]
    fn of(numerator: i128, denominator: i128) -> Self {
        // Dividing and converting 128 bits is several times slower, and rarely needed.
        if let Ok(numerator) = i64::try_from(numerator) {
            let denominator = denominator as i64;
            let whole = numerator / denominator;
            return Self {
                whole: whole.into(),
                whole_as_float: whole as f64,
                rest: numerator % denominator,
            };
        }
        let whole = numerator / denominator;
        Self { whole, whole_as_float: whole as f64, rest: (numerator % denominator) as i64 }
    }
}

/// The first value that is outside the range of a dtype.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
#[error("{} {dtype}", Problem(*value))]
#[non_exhaustive]
pub struct Unrepresentable {
    /// Its position.
    pub index: usize,
    /// Its value.
    pub value: f64,
    /// The dtype that cannot hold it.
    pub dtype: DType,
}

struct Problem(f64);

impl core::fmt::Display for Problem {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self.0 {
            value if value.is_nan() => write!(f, "NaN cannot be stored as"),
            value if value.abs() < 1e15 => write!(f, "{value} overflows"),
            value => write!(f, "{value:e} overflows"),
        }
    }
}

/// Rounds `values` to the nearest of `dtype`, ties to even. `out` must be aligned and hold as many.
///
/// For a float dtype all of `out` is written even on an error, with infinities where it overflowed.
pub fn round_floats(values: &[f64], dtype: DType, out: &mut [u8]) -> Result<(), Unrepresentable> {
    let unfit = |index: usize| Unrepresentable { index, value: values[index], dtype };
    if dtype == DType::F64 {
        out.copy_from_slice(bytemuck::cast_slice(values));
        return Ok(());
    }
    by_dtype!(dtype, T,
    float => dispatch!(Level::detect(), simd => narrow::<_, T>(simd, values, bytemuck::cast_slice_mut(out))).map_err(unfit),
    integer => {
        // The cast saturates, far outside every dtype, but turns NaN into 0.
        let nearest = |&x: &f64| if x.is_nan() { i128::MAX } else { libm::rint(x) as i128 };
        round_integers(values.iter().map(nearest), dtype, out).map_err(|e| unfit(e.index))
    })
}

/// One unusual value has so many rounded again.
const ROUNDED_AT_ONCE: usize = 512;

#[simd]
fn narrow<S: Simd, T: Float>(simd: S, values: &[f64], out: &mut [T]) -> Result<(), usize> {
    let mut is_any_past_limit = false;
    for (out, values) in out.chunks_mut(ROUNDED_AT_ONCE).zip(values.chunks(ROUNDED_AT_ONCE)) {
        if T::round_usual(simd, values, out) {
            continue;
        }
        for (out, &value) in out.iter_mut().zip(values) {
            *out = T::nearest(value);
            is_any_past_limit |= value.abs() > T::LARGEST;
        }
    }
    if !is_any_past_limit {
        return Ok(());
    }
    let overflowed = |(out, value): (&T, &f64)| value.is_finite() && !(*out).into().is_finite();
    match out.iter().zip(values).position(overflowed) {
        Some(index) => Err(index),
        None => Ok(()),
    }
}

/// Like [`round_floats`], for integers.
pub fn round_integers(
    values: impl Iterator<Item = i128>,
    dtype: DType,
    out: &mut [u8],
) -> Result<(), Unrepresentable> {
    let mut first_unfit = None;
    let mut note = |index, value: i128| {
        first_unfit.get_or_insert(Unrepresentable { index, value: value as f64, dtype });
    };
    by_dtype!(dtype, T,
    float => {
        let out = bytemuck::cast_slice_mut::<_, T>(out);
        for (index, (out, value)) in out.iter_mut().zip(values).enumerate() {
            *out = T::nearest(value as f64);
            if !out.is_finite() {
                note(index, value);
            }
        }
    },
    integer => {
        let out = bytemuck::cast_slice_mut::<_, T>(out);
        for (index, (out, value)) in out.iter_mut().zip(values).enumerate() {
            match T::try_from(value) {
                Ok(fitted) if dtype != DType::Bool || value <= 1 => *out = fitted,
                _ => note(index, value),
            }
        }
    });
    match first_unfit {
        Some(unfit) => Err(unfit),
        None => Ok(()),
    }
}
