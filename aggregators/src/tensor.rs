//! Owned tensors, and the specs that they must meet.

use alloc::{string::String, vec::Vec};

use crate::{
    Buffer, DType, Element, Result, Tile,
    error::{invalid, require},
};

/// A dtype, a shape and dense values in row-major order. The shape `[]` holds one value.
#[derive(Debug, Clone, PartialEq)]
pub struct Tensor {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    data: Buffer,
    /// Where each string ends.
    ends: Vec<usize>,
}

fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length))
}

impl Tensor {
    /// Copies `values` into an unnamed tensor.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        let mut data = Buffer::default();
        data.reuse(size_of_val(values)).copy_from_slice(bytemuck::cast_slice(values));
        Self::from_buffer(T::DTYPE, shape, data)
    }

    /// Makes an unnamed tensor of shape `[]`.
    pub fn scalar<T: Element>(value: T) -> Self {
        let mut data = Buffer::default();
        data.reuse(size_of::<T>()).copy_from_slice(bytemuck::bytes_of(&value));
        Self { name: String::new(), dtype: T::DTYPE, shape: Vec::new(), data, ends: Vec::new() }
    }

    /// Copies strings into an unnamed tensor.
    pub fn of_strings(shape: &[usize], strings: &[impl AsRef<[u8]>]) -> Result<Self> {
        require!(
            element_count(shape) == Some(strings.len()),
            "{} strings do not have the shape {shape:?}",
            strings.len()
        );
        let mut data = Buffer::zeroed(strings.iter().map(|string| string.as_ref().len()).sum());
        let mut ends = Vec::with_capacity(strings.len());
        let mut end = 0;
        for string in strings.iter().map(AsRef::as_ref) {
            data[end..][..string.len()].copy_from_slice(string);
            end += string.len();
            ends.push(end);
        }
        Ok(Self { name: String::new(), dtype: DType::String, shape: shape.into(), data, ends })
    }

    /// The bytes of each value, be it a number or a string.
    pub fn elements(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let size = self.dtype.size();
        let is_string = self.dtype == DType::String;
        let start = move |index: usize| match index.checked_sub(1) {
            Some(before) if is_string => self.ends[before],
            _ => index * size,
        };
        let count = if is_string { self.ends.len() } else { self.data.len() / size };
        (0..count).map(move |index| &self.data[start(index)..start(index + 1)])
    }

    /// Takes values in the machine's byte order. Any byte of a `bool` but 0 is true.
    pub fn from_buffer(dtype: DType, shape: &[usize], mut data: Buffer) -> Result<Self> {
        let expected = element_count(shape).and_then(|count| count.checked_mul(dtype.size()));
        require!(
            expected == Some(data.len()) && dtype != DType::String,
            "{} bytes are not a {dtype} tensor of shape {shape:?}",
            data.len()
        );
        if dtype == DType::Bool {
            for byte in data.iter_mut() {
                *byte = u8::from(*byte != 0);
            }
        }
        Ok(Self { name: String::new(), dtype, shape: shape.into(), data, ends: Vec::new() })
    }

    /// Gives the tensor a name.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The name, which may be empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The lengths of the dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The values as bytes, in the machine's byte order.
    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    /// Gives up those bytes, without a copy.
    pub fn into_buffer(self) -> Buffer {
        self.data
    }

    /// The values, if `T` is their type.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        require!(T::DTYPE == self.dtype, "the tensor holds {}, not {}", self.dtype, T::DTYPE);
        bytemuck::checked::try_cast_slice(&self.data)
            .map_err(|_| invalid!("the tensor holds bytes that are not a {}", self.dtype))
    }

    /// The values as a tile of one row.
    pub fn as_tile(&self) -> Tile<'_> {
        Tile::of_buffer(self.dtype, &self.data)
    }
}

/// The name, dtype and shape that a tensor must have.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorSpec {
    /// The name under which the tensor is found or reported.
    pub name: String,
    /// The type of its values.
    pub dtype: DType,
    /// Its dimensions, where `None` matches any length.
    pub shape: Vec<Option<usize>>,
}

impl TensorSpec {
    /// Makes a spec whose dimensions are all known.
    pub fn new(name: impl Into<String>, dtype: DType, shape: &[usize]) -> Self {
        Self { name: name.into(), dtype, shape: shape.iter().copied().map(Some).collect() }
    }

    /// Makes the spec of a column of any length.
    pub fn column(name: impl Into<String>, dtype: DType) -> Self {
        Self { name: name.into(), dtype, shape: alloc::vec![None] }
    }

    /// Whether the dtype, the rank and every known dimension agree. One value is a column too.
    pub fn matches(&self, tensor: &Tensor) -> bool {
        self.dtype == tensor.dtype
            && (self.shape.len() == tensor.shape.len()
                || self.shape == [None] && tensor.shape.is_empty())
            && self.shape.iter().zip(&tensor.shape).all(|(own, &its)| own.is_none_or(|n| n == its))
    }

    /// The number of values, if every dimension is known and their product fits a `usize`.
    pub fn element_count(&self) -> Option<usize> {
        self.shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length?))
    }
}
