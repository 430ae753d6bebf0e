//! Allocations that can be as large as the budget, which may be more than the system gives.

use aggplan_aggregators::Buffer;
use aggplan_planner::Bytes;

use crate::{Error, Result};

pub(crate) fn allocate(bytes: u64) -> Result<Buffer> {
    usize::try_from(bytes).ok().and_then(Buffer::try_zeroed).ok_or_else(|| refused_memory(bytes))
}

/// Zeroed by the system, so a page is first touched by the thread that writes it, and takes nothing until then.
pub(crate) fn zeroed_words(bytes: u64) -> Result<Vec<u64>> {
    let mut words =
        bytemuck::try_zeroed_vec(bytes.div_ceil(8) as usize).map_err(|()| refused_memory(bytes))?;
    aggplan_aggregators::internal::prefer_large_pages(&mut words);
    Ok(words)
}

pub(crate) fn refused_memory(bytes: u64) -> Error {
    Error::System(format!("the system refused {} of memory; lower the memory budget", Bytes(bytes)))
}

/// Tells the allocator that about so many bytes will be freed and allocated again and again.
///
/// glibc gives free memory back to the system once that is twice the largest block that it has
/// unmapped; see mallopt(3). Each reuse would then fault all its pages in again.
#[cfg(feature = "parquet")]
pub(crate) fn expect_reuse(bytes: u64) {
    let mut untouched = Vec::<u8>::new();
    // It is only a hint.
    let _ = untouched.try_reserve_exact(bytes as usize);
    std::hint::black_box(untouched);
}
