//! The AVX-512 of Skylake and Cascade Lake, for which fearless_simd has no level. Pairs and sorting networks are
//! bound by arithmetic, and run up to twice as fast in it as in AVX2, with the same bits.
#![expect(unsafe_code, reason = "the instructions are chosen at run time")]

use core::arch::x86_64::*;

use bytemuck::{bytes_of, cast, cast_slice, cast_slice_mut, pod_read_unaligned};
use fearless_simd::Simd;

use super::{Encoding, Key, KeyVectors, PANEL, panel::PairedRows};
use crate::{Level, level::proof};

/// Proof that the processor has AVX-512 F and BW.
#[derive(Clone, Copy)]
pub(super) struct Wider(());

impl Wider {
    /// If the level is AVX2, and the processor has more.
    pub fn at(level: Level) -> Option<Self> {
        if matches!(proof(level), fearless_simd::Level::Avx2(_)) { Self::detect() } else { None }
    }

    /// The same, inside a kernel.
    #[inline(always)]
    pub fn than<S: Simd>() -> Option<Self> {
        if size_of::<S::f64s>() == 32 { Self::detect() } else { None }
    }

    #[inline(always)]
    fn detect() -> Option<Self> {
        (std::is_x86_feature_detected!("avx512f") && std::is_x86_feature_detected!("avx512bw"))
            .then_some(Self(()))
    }

    /// Compiles a closure that is always inlined with those instructions.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512f,avx512bw")]
        fn run<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` proves that the processor has them.
        unsafe { run(work) }
    }

    #[inline(always)]
    pub fn add_columns<const SQUARED: bool, const ROWS: usize>(
        self,
        rows: impl PairedRows,
        panel: &[[f64; PANEL]],
        sums: &mut [f64],
        stride: usize,
    ) {
        // SAFETY: `self` proves that the processor has AVX-512F.
        unsafe { add_columns::<SQUARED, ROWS>(rows, panel, sums, stride) }
    }
}

#[target_feature(enable = "avx512f")]
fn add_columns<const SQUARED: bool, const ROWS: usize>(
    rows: impl PairedRows,
    panel: &[[f64; PANEL]],
    sums: &mut [f64],
    stride: usize,
) {
    let mut cells = [_mm512_set1_pd(0.0); ROWS];
    for row in 0..ROWS {
        cells[row] = pod_read_unaligned(cast_slice(&sums[row * stride..][..PANEL]));
    }
    let rows = rows.cut(panel.len());
    for (column, &partners) in (0..panel.len()).zip(panel) {
        let partners: __m512d = cast(partners);
        rows.ask_ahead(column);
        for (row, cell) in cells.iter_mut().enumerate() {
            let value = _mm512_set1_pd(rows.value(row, column));
            *cell = if SQUARED {
                let difference = _mm512_sub_pd(partners, value);
                _mm512_fmadd_pd(difference, difference, *cell)
            } else {
                _mm512_fmadd_pd(partners, value, *cell)
            };
        }
    }
    for row in 0..ROWS {
        cast_slice_mut(&mut sums[row * stride..][..PANEL]).copy_from_slice(bytes_of(&cells[row]));
    }
}

/// Calls the instruction for keys of 8, 16, 32 or 64 bits.
macro_rules! by_size {
    ($K:ty: $i8:expr, $i16:expr, $i32:expr, $i64:expr) => {
        // SAFETY: each use has a `Wider`, and these instructions touch no memory.
        unsafe {
            match size_of::<$K>() {
                1 => $i8,
                2 => $i16,
                4 => $i32,
                _ => $i64,
            }
        }
    };
}

impl<K: Key> KeyVectors<K> for Wider {
    type Vector = __m512i;
    const LEN: usize = size_of::<__m512i>() / size_of::<K>();

    #[inline(always)]
    fn splat(self, key: K) -> __m512i {
        let key: i64 = key.into();
        by_size!(K: _mm512_set1_epi8(key as i8), _mm512_set1_epi16(key as i16),
            _mm512_set1_epi32(key as i32), _mm512_set1_epi64(key))
    }

    #[inline(always)]
    fn load(self, keys: &[K]) -> __m512i {
        pod_read_unaligned(cast_slice(keys))
    }

    #[inline(always)]
    fn store(self, vector: __m512i, keys: &mut [K]) {
        cast_slice_mut(keys).copy_from_slice(bytes_of(&vector));
    }

    /// Only one port takes minima and maxima, and two take the exclusive or of three that finds the other key.
    #[inline(always)]
    fn ordered(self, a: __m512i, b: __m512i) -> (__m512i, __m512i) {
        let low = by_size!(K: _mm512_min_epi8(a, b), _mm512_min_epi16(a, b),
            _mm512_min_epi32(a, b), _mm512_min_epi64(a, b));
        // SAFETY: as in `by_size`.
        (low, unsafe { _mm512_ternarylogic_epi32::<0x96>(a, b, low) })
    }

    #[inline(always)]
    fn toggled<const IS_FLOAT: bool>(self, bits: __m512i, encoding: &Encoding<K>) -> __m512i {
        let signs = by_size!(K: _mm512_movm_epi8(_mm512_movepi8_mask(bits)), _mm512_srai_epi16::<15>(bits),
            _mm512_srai_epi32::<31>(bits), _mm512_srai_epi64::<63>(bits));
        // SAFETY: as in `by_size`.
        unsafe {
            if IS_FLOAT {
                _mm512_xor_si512(bits, _mm512_and_si512(signs, self.splat(encoding.if_negative)))
            } else {
                _mm512_xor_si512(bits, self.splat(encoding.always))
            }
        }
    }
}
