//! Asks memory for values before they are needed.

use super::LANES;

/// A processor's own prefetcher stops at the end of each page, so scans ask this far ahead.
pub(super) const AHEAD_BYTES: usize = 8 << 10;

/// Asks for what lies `ahead` bytes past the [`LANES`] values from `start` on.
#[inline(always)]
pub(super) fn prefetch_lanes<T>(values: &[T], start: usize, ahead: usize) {
    for line in 0..size_of::<[T; LANES]>().div_ceil(64) {
        prefetch(values, start + (ahead + 64 * line) / size_of::<T>());
    }
}

/// Asks for the cache line of a value that will be needed soon. It may lie past the end.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    #[expect(unsafe_code, reason = "there is no portable prefetch")]
    // SAFETY: SSE is enabled, and a prefetch neither reads nor faults, whatever its address.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(values.as_ptr().wrapping_add(index).cast());
    }
    let _ = (values, index);
}
