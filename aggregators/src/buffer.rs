use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct CacheLine([u8; 64]);

/// Bytes aligned to a cache line, so that they can be viewed as any dtype.
///
/// It never allocates more than was asked for, rounded up to 64 bytes, which is what lets a memory
/// estimate be an upper bound.
#[derive(Clone, Default)]
pub struct Buffer {
    lines: Vec<CacheLine>,
    len: usize,
    has_fixed_room: bool,
}

impl Buffer {
    /// Makes `len` zero bytes.
    pub fn zeroed(len: usize) -> Self {
        let mut buffer = Self::default();
        buffer.reuse(len);
        buffer
    }

    /// Makes an empty buffer that can grow to `bytes` without allocating again, and is never to
    /// grow further. Its memory is not touched until then.
    #[doc(hidden)]
    pub fn with_room(bytes: usize) -> Self {
        Self { lines: Vec::with_capacity(bytes.div_ceil(64)), len: 0, has_fixed_room: true }
    }

    /// Makes `len` zero bytes in lines that have room for them.
    pub(crate) fn zeroed_in(lines: Vec<CacheLine>, len: usize) -> Self {
        let mut buffer = Self { lines, len: 0, has_fixed_room: false };
        buffer.reuse(len);
        buffer
    }

    /// Sets the length and returns the bytes to be overwritten. What they hold is unspecified.
    pub fn reuse(&mut self, len: usize) -> &mut [u8] {
        let lines = len.div_ceil(64);
        if lines > self.lines.capacity() {
            let room = 64 * self.lines.capacity();
            debug_assert!(!self.has_fixed_room, "{len} bytes in a buffer with room for {room}");
            // Freed first, so that the old and the new allocation are never held together.
            self.lines = Vec::new();
            self.lines.reserve_exact(lines);
        }
        if lines > self.lines.len() {
            self.lines.resize(lines, CacheLine::zeroed());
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
