//! The structs of Arrow's C data and C stream interfaces.
//!
//! All `unsafe` here rests on their contract: until a struct is released, its pointers are valid, and its
//! buffers are as long as its format, offset and length say.
#![expect(unsafe_code)]

use std::{
    borrow::Cow,
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
};

use pyo3::{prelude::*, types::PyCapsule};

#[repr(C)]
pub struct Schema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const u8,
    flags: i64,
    n_children: i64,
    children: *const *const Schema,
    dictionary: *const Schema,
    release: Option<unsafe extern "C" fn(*mut Schema)>,
    private_data: *mut c_void,
}

#[repr(C)]
pub struct Array {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *const *const u8,
    children: *const *const Array,
    dictionary: *const Array,
    release: Option<unsafe extern "C" fn(*mut Array)>,
    private_data: *mut c_void,
}

#[repr(C)]
pub struct Stream {
    get_schema: Option<unsafe extern "C" fn(*mut Stream, *mut Schema) -> c_int>,
    get_next: Option<unsafe extern "C" fn(*mut Stream, *mut Array) -> c_int>,
    get_last_error: Option<unsafe extern "C" fn(*mut Stream) -> *const c_char>,
    release: Option<unsafe extern "C" fn(*mut Stream)>,
    private_data: *mut c_void,
}

// SAFETY: nothing writes to an exported array, and the interface binds neither struct to a thread.
unsafe impl Send for Array {}
unsafe impl Sync for Array {}
unsafe impl Send for Stream {}

macro_rules! released_on_drop {
    ($($owner:ty),*) => {$(
        impl Drop for $owner {
            fn drop(&mut self) {
                if let Some(release) = self.release {
                    // SAFETY: only a struct that we own is dropped, and it has not been released.
                    unsafe { release(self) }
                }
            }
        }
    )*};
}

released_on_drop!(Schema, Array, Stream);

/// # Safety
/// The pointer is null, or leads to a C string that outlives `'t`.
unsafe fn text<'t>(pointer: *const c_char) -> Cow<'t, str> {
    if pointer.is_null() { "".into() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy() }
}

/// Takes a number of a schema's metadata off its front.
///
/// # Safety
/// An i32 starts at the pointer.
unsafe fn take_length(at: &mut *const u8) -> usize {
    let length = unsafe { at.cast::<i32>().read_unaligned() };
    *at = at.wrapping_add(4);
    length.max(0) as usize
}

/// # Safety
/// An i32 starts at the pointer, and so many bytes follow that outlive `'m`.
unsafe fn take_bytes<'m>(at: &mut *const u8) -> &'m [u8] {
    let length = unsafe { take_length(at) };
    let bytes = unsafe { std::slice::from_raw_parts(*at, length) };
    *at = at.wrapping_add(length);
    bytes
}

impl Schema {
    pub fn format(&self) -> Cow<'_, str> {
        // SAFETY: by the contract.
        unsafe { text(self.format) }
    }

    pub fn name(&self) -> Cow<'_, str> {
        // SAFETY: by the contract.
        unsafe { text(self.name) }
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: it has so many.
        (0..self.n_children as usize).map(|at| unsafe { &**self.children.add(at) })
    }

    pub fn dictionary(&self) -> Option<&Self> {
        // SAFETY: it is null or valid.
        unsafe { self.dictionary.as_ref() }
    }

    /// The name of its extension type, if it has one.
    pub fn extension(&self) -> Option<&[u8]> {
        let mut at = self.metadata;
        if at.is_null() {
            return None;
        }
        // SAFETY: metadata is a count, and then so many keys and values, each after its length.
        unsafe {
            for _ in 0..take_length(&mut at) {
                let key = take_bytes(&mut at);
                let value = take_bytes(&mut at);
                if key == b"ARROW:extension:name" {
                    return Some(value);
                }
            }
        }
        None
    }
}

impl Array {
    pub fn len(&self) -> usize {
        self.length as usize
    }

    /// The slot of its first value.
    pub fn offset(&self) -> usize {
        self.offset as usize
    }

    pub fn buffer_count(&self) -> usize {
        self.n_buffers as usize
    }

    pub fn child(&self, at: usize) -> Option<&Self> {
        // SAFETY: it has so many.
        (at < self.n_children as usize).then(|| unsafe { &**self.children.add(at) })
    }

    pub fn dictionary(&self) -> Option<&Self> {
        // SAFETY: it is null or valid.
        unsafe { self.dictionary.as_ref() }
    }

    #[inline(always)]
    fn buffer(&self, buffer: usize) -> *const u8 {
        assert!(buffer < self.buffer_count(), "an Arrow array lacks a buffer");
        // SAFETY: it has so many.
        unsafe { *self.buffers.add(buffer) }
    }

    /// Some bytes of a buffer, which need not be aligned.
    ///
    /// # Safety
    /// The array's format gives the buffer these bytes.
    #[inline(always)]
    pub unsafe fn bytes(&self, buffer: usize, start: usize, len: usize) -> &[u8] {
        // The pointer of an empty buffer may be null.
        if len == 0 {
            return &[];
        }
        unsafe { std::slice::from_raw_parts(self.buffer(buffer).add(start), len) }
    }

    /// A bit for each slot, which is 0 for a null, unless it has none. Its format must have such bits.
    #[inline(always)]
    pub fn validity(&self) -> Option<&[u8]> {
        if self.null_count == 0 || self.buffer(0).is_null() {
            return None;
        }
        // SAFETY: a first buffer always has a bit for each slot, if not a byte.
        Some(unsafe { self.bytes(0, 0, (self.offset() + self.len()).div_ceil(8)) })
    }
}

impl Stream {
    /// Moves the stream out of what `__arrow_c_stream__` returned.
    pub fn take(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let inside = capsule.pointer_checked(Some(c"arrow_array_stream"))?.cast::<Self>().as_ptr();
        // SAFETY: a capsule of this name holds a stream. Marked as released, it is left alone by the capsule.
        unsafe {
            let stream = ptr::read(inside);
            (*inside).release = None;
            Ok(stream)
        }
    }

    /// Lets a callback of the stream fill in a struct, of which all zeros are a released one.
    fn fetch<T>(
        &mut self,
        callback: Option<unsafe extern "C" fn(*mut Self, *mut T) -> c_int>,
    ) -> Result<T, String> {
        let (Some(callback), Some(_)) = (callback, self.release) else {
            return Err("its stream has been read".into());
        };
        // SAFETY: `T` is a schema or an array, whose fields are numbers and pointers, and the stream is live.
        unsafe {
            let mut fetched = std::mem::MaybeUninit::<T>::zeroed();
            if callback(self, fetched.as_mut_ptr()) == 0 {
                return Ok(fetched.assume_init());
            }
            Err(text(self.get_last_error.map_or(ptr::null(), |get| get(self))).into())
        }
    }

    pub fn schema(&mut self) -> Result<Schema, String> {
        self.fetch(self.get_schema)
    }

    pub fn next_batch(&mut self) -> Result<Option<Array>, String> {
        let batch = self.fetch(self.get_next)?;
        Ok(batch.release.is_some().then_some(batch))
    }
}
