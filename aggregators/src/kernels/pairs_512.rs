//! The inner loop of `pairs` in the AVX-512 of Skylake and Cascade Lake, for which fearless_simd has no level.
//! It runs twice as fast there as AVX2, and gives the same bits.

use core::arch::x86_64::{__m512d, _mm512_fmadd_pd, _mm512_set1_pd, _mm512_sub_pd};

use bytemuck::{bytes_of, cast, cast_slice, cast_slice_mut, pod_read_unaligned};
use fearless_simd::Simd;

use super::{PANEL, pairs::Rows};

/// Proof that the processor has AVX-512F.
#[derive(Clone, Copy)]
pub(super) struct Wider(());

impl Wider {
    /// If the kernels run with AVX2, and the processor has more.
    #[inline(always)]
    pub fn than<S: Simd>() -> Option<Self> {
        (size_of::<S::f64s>() == 32 && std::is_x86_feature_detected!("avx512f")).then_some(Self(()))
    }

    #[inline(always)]
    pub fn add_columns<const SQUARED: bool, const ROWS: usize>(
        self,
        rows: impl Rows,
        panel: &[[f64; PANEL]],
        sums: &mut [f64],
        stride: usize,
    ) {
        #[expect(unsafe_code, reason = "the instructions are chosen at run time")]
        // SAFETY: a `Wider` is made only where the processor has AVX-512F.
        unsafe {
            add_columns::<SQUARED, ROWS>(rows, panel, sums, stride)
        }
    }
}

#[target_feature(enable = "avx512f")]
fn add_columns<const SQUARED: bool, const ROWS: usize>(
    rows: impl Rows,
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
        for row in 0..ROWS {
            let value = _mm512_set1_pd(rows.value(row, column));
            cells[row] = if SQUARED {
                let difference = _mm512_sub_pd(partners, value);
                _mm512_fmadd_pd(difference, difference, cells[row])
            } else {
                _mm512_fmadd_pd(partners, value, cells[row])
            };
        }
    }
    for row in 0..ROWS {
        cast_slice_mut(&mut sums[row * stride..][..PANEL]).copy_from_slice(bytes_of(&cells[row]));
    }
}
