//! The types of values, and dispatch on them.

use core::{fmt, str::FromStr};

use half::{bf16, f16};

use crate::{Error, error::invalid};

/// A Rust type that holds the values of one [`DType`].
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + sealed::Sealed {
    /// The dtype of this type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! dtypes {
    ($($variant:ident $type:ident,)*) => {
        /// The type of a tensor's values.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant,)*
            /// Strings of any bytes. Only the keys of a grouping have it.
            String,
        }

        impl DType {
            /// Every dtype of numbers, widest first.
            pub const ALL: &[DType] = &[$(Self::$variant,)*];

            /// The bytes of one number, or 1 for a string.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$type>(),)* Self::String => 1 }
            }

            /// The name, as in Rust.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($type),)* Self::String => "string" }
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

dtypes! {
    U64 u64, I64 i64, F64 f64, F32 f32, U32 u32, I32 i32, BF16 bf16, F16 f16, U16 u16, I16 i16,
    I8 i8, U8 u8, Bool bool,
}

impl DType {
    /// Whether this is a float. Everything else, `bool` included, counts as an integer.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The narrowest dtype that holds both exactly, if they are equal or both floats.
    pub fn widest(self, other: Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self),
            _ if !self.is_float() || !other.is_float() => None,
            (Self::F64, _) | (_, Self::F64) => Some(Self::F64),
            _ => Some(Self::F32),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| invalid!("`{name}` is not a dtype"))
    }
}

/// Evaluates one of two expressions with `$T` bound to the type that stores `$dtype`.
macro_rules! by_dtype {
    ($dtype:expr, $T:ident, float => $float:expr, integer => $integer:expr $(,)?) => {
        $crate::dtype::by_dtype!(@arms $dtype, $T,
            F16 half::f16 => $float, BF16 half::bf16 => $float, F32 f32 => $float,
            F64 f64 => $float, I8 i8 => $integer, I16 i16 => $integer, I32 i32 => $integer,
            I64 i64 => $integer, U8 u8 => $integer, U16 u16 => $integer, U32 u32 => $integer,
            U64 u64 => $integer, Bool u8 => $integer, String u8 => $integer)
    };
    (@arms $dtype:expr, $T:ident, $($variant:ident $type:ty => $body:expr),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                #[allow(dead_code, reason = "one of the two expressions may ignore the type")]
                type $T = $type;
                $body
            })*
        }
    };
}

pub(crate) use by_dtype;

/// The types that store integer dtypes.
pub(crate) trait Integer: bytemuck::Pod + Ord + Send + Into<i128> + TryFrom<i128> {}

impl<T: bytemuck::Pod + Ord + Send + Into<i128> + TryFrom<i128>> Integer for T {}
