use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// Bytes aligned to a cache line, so that they can be viewed as any dtype.
///
/// It never allocates more than was asked for, rounded up to 64 bytes, which is what lets a memory
/// estimate be an upper bound.
#[derive(Clone, Default)]
pub struct Buffer {
    lines: Vec<CacheLine>,
    len: usize,
}

impl Buffer {
    /// Makes `len` zero bytes.
    pub fn zeroed(len: usize) -> Self {
        let mut buffer = Self::default();
        buffer.reuse(len);
        buffer
    }

    /// Makes `len` zero bytes, or nothing if the allocator refuses.
    pub fn try_zeroed(len: usize) -> Option<Self> {
        let mut lines = Vec::new();
        lines.try_reserve_exact(len.div_ceil(64)).ok()?;
        crate::kernels::prefer_large_pages(&mut lines);
        lines.resize(len.div_ceil(64), CacheLine::zeroed());
        Some(Self { lines, len })
    }

    /// Sets the length and returns the bytes to be overwritten. What they hold is unspecified.
    pub fn reuse(&mut self, len: usize) -> &mut [u8] {
        if len.div_ceil(64) > self.lines.len() {
            // Freed first, so that the old and the new allocation are never held together.
            self.lines = Vec::new();
            self.lines = alloc::vec![CacheLine::zeroed(); len.div_ceil(64)];
        }
        self.len = len;
        self
    }

    /// Like [`reuse`](Self::reuse), for `len` values of a type.
    pub fn reuse_as<T: Pod>(&mut self, len: usize) -> &mut [T] {
        bytemuck::cast_slice_mut(self.reuse(len * size_of::<T>()))
    }
}

impl core::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }
}

impl core::ops::DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl core::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}
