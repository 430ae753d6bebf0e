//! Large pages for large allocations, which then take a five-hundredth of the page faults.

/// Asks for large pages under a vector's capacity, before it is first written. The system may decline.
pub fn prefer_large_pages<T>(values: &mut alloc::vec::Vec<T>) {
    #[cfg(all(feature = "std", target_os = "linux"))]
    {
        const PAGE: usize = 2 << 20;
        let (start, bytes) = (values.as_mut_ptr().cast::<u8>(), values.capacity() * size_of::<T>());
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
