//! SIMD kernels. No order of reduction follows the vector width, so every SIMD level gives the same
//! bits. The exception is `pairs`, which fuses its multiply and add where the processor can.

mod float;
mod fold;
mod integer;
mod key;
mod lookahead;
mod network;
mod pages;
mod pairs;
mod rows;
mod scan;
#[cfg(all(feature = "std", target_arch = "x86_64"))]
mod skylake;

pub(crate) use float::{Float, LANES, Lanes};
pub(crate) use fold::{Step, fold_columns};
pub(crate) use integer::{add_integers, keep_extremes};
pub(crate) use key::{Encoding, Key, KeyVectors, Keyed};
pub(crate) use lookahead::Lookahead;
pub use lookahead::Share;
pub(crate) use network::{Network, Sorted};
pub use pages::prefer_large_pages;
pub(crate) use pairs::{PANEL, add_pairs, add_panels, pack_panel};
pub(crate) use rows::{RowKernel, reduce_rows};
pub(crate) use scan::{is_finite, row_ends, widen};

/// A processor's own prefetcher stops at the end of each page, so scans ask this far ahead.
const AHEAD_BYTES: usize = 8 << 10;

/// Asks for what lies `ahead` bytes past the [`LANES`] values from `start` on.
#[inline(always)]
fn prefetch_lanes<T>(values: &[T], start: usize, ahead: usize) {
    for line in 0..size_of::<[T; LANES]>().div_ceil(64) {
        prefetch(values, start + (ahead + 64 * line) / size_of::<T>());
    }
}

/// Asks for the cache line of a value that will be needed soon. It may lie past the end.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T], index: usize) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    #[expect(unsafe_code, reason = "there is no portable prefetch")]
    // SAFETY: SSE is enabled, and a prefetch neither reads nor faults, whatever its address.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(values.as_ptr().wrapping_add(index).cast());
    }
    let _ = (values, index);
}
