//! How a tensor's values lie in storage, apart from the dtype that they decode to.
//!
//! Everything above `tensors` sees only that dtype, in row-major order. A new way to store one value,
//! such as a narrower float, is a variant of [`ValueEncoding`]. A new way to lay values out is a variant
//! of [`StorageOrder`], and an arm in `decoder.rs` that copies it.

use serde::{Deserialize, Serialize};

use super::float8::Float8;
use crate::DType;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Encoding {
    pub values: ValueEncoding,
    pub order: StorageOrder,
}

/// How one value is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum ValueEncoding {
    /// As the machine holds it.
    Native,
    BigEndian,
    /// A `bool` that is true for any byte but 0.
    NonzeroByte,
    /// A byte that decodes to an f32.
    Float8(Float8),
}

/// In which order the values are stored.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum StorageOrder {
    /// The last axis runs fastest, as in C.
    RowMajor,
    /// The first axis runs fastest, as in Fortran.
    ColumnMajor,
    /// A step along each axis passes so many values, as in PyTorch. Only a checkpoint has such tensors.
    Strided(Box<[u64]>),
}

impl Encoding {
    /// What most formats store. No format promises that a true `bool` is 1.
    pub fn native(dtype: DType) -> Self {
        let values =
            if dtype == DType::Bool { ValueEncoding::NonzeroByte } else { ValueEncoding::Native };
        Self { values, order: StorageOrder::RowMajor }
    }

    /// The same with the bytes of each value reversed, which changes nothing for a single byte.
    pub fn big_endian(self, dtype: DType) -> Self {
        if dtype.size() > 1 { Self { values: ValueEncoding::BigEndian, ..self } } else { self }
    }

    /// The same in Fortran's order, which changes nothing if only one axis is longer than 1.
    pub fn column_major(self, shape: &[usize]) -> Self {
        let long_axes = shape.iter().filter(|&&length| length > 1).count();
        if long_axes > 1 { Self { order: StorageOrder::ColumnMajor, ..self } } else { self }
    }

    /// The same with these strides, which changes nothing if they are those of row-major order.
    pub fn strided(self, shape: &[usize], strides: &[u64]) -> Self {
        let mut row_major_stride = 1;
        for (&length, &stride) in shape.iter().zip(strides).rev() {
            if length > 1 && stride != row_major_stride {
                // An axis of one value may claim any stride.
                let taken =
                    shape.iter().zip(strides).map(|(&len, &it)| if len > 1 { it } else { 0 });
                return Self { order: StorageOrder::Strided(taken.collect()), ..self };
            }
            row_major_stride *= length as u64;
        }
        self
    }

    pub fn is_row_major(&self) -> bool {
        self.order == StorageOrder::RowMajor
    }

    pub fn is_column_major(&self) -> bool {
        self.order == StorageOrder::ColumnMajor
    }
}

impl ValueEncoding {
    pub fn is_native(self) -> bool {
        self == Self::Native
    }

    /// The bytes of a stored value that decodes to `dtype`. They are at most those of `dtype`, since
    /// values are decoded in place.
    pub fn stored_size(self, dtype: DType) -> usize {
        match self {
            Self::Native | Self::BigEndian | Self::NonzeroByte => dtype.size(),
            Self::Float8(_) => 1,
        }
    }

    /// Turns the stored values at the front of `values` into the values of `dtype` that fill it.
    pub fn decode(self, dtype: DType, values: &mut [u8]) {
        match self {
            Self::Native => {}
            Self::Float8(format) => format.decode(values),
            Self::BigEndian => {
                for value in values.chunks_exact_mut(dtype.size()) {
                    value.reverse();
                }
            }
            Self::NonzeroByte => {
                for byte in values {
                    *byte = u8::from(*byte != 0);
                }
            }
        }
    }
}
