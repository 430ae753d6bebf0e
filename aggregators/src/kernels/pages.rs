//! Large pages for large allocations, which then take a five-hundredth of the page faults.

use alloc::vec::Vec;

use crate::Buffer;

impl Buffer {
    /// Makes `len` zero bytes, or nothing if the allocator refuses.
    pub fn try_zeroed(len: usize) -> Option<Self> {
        let mut lines = Vec::new();
        lines.try_reserve_exact(len.div_ceil(64)).ok()?;
        prefer_large_pages(&mut lines);
        Some(Self::zeroed_in(lines, len))
    }
}

/// Asks for large pages under a vector's capacity, before it is first written. The system may decline.
pub fn prefer_large_pages<T>(values: &mut Vec<T>) {
    #[cfg(all(feature = "std", target_os = "linux"))]
    {
        const PAGE: usize = 2 << 20;
        let start = values.as_mut_ptr().cast::<u8>();
        let bytes = values.capacity() * size_of::<T>();
        if bytes >= 4 * PAGE {
            let skipped = start.align_offset(PAGE);
            #[expect(unsafe_code, reason = "std has no madvise")]
            // SAFETY: the pages lie within the allocation, and this advice changes none of their bytes.
            let _ = unsafe {
                use rustix::mm::{Advice, madvise};
                let whole = (bytes - skipped) / PAGE * PAGE;
                madvise(start.add(skipped).cast(), whole, Advice::LinuxHugepage)
            };
        }
    }
    let _ = values;
}
