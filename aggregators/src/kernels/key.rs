//! Signed integers that sort as the values of each dtype do, with NaNs at the two ends.

use core::ops::{BitAnd, BitXor};

use bytemuck::Pod;
use fearless_simd::prelude::*;
use half::{bf16, f16};

/// A signed integer that is compared in place of a value.
pub(crate) trait Key:
    Pod
    + Ord
    + BitAnd<Output = Self>
    + BitXor<Output = Self>
    + SimdIntElement
    + Into<i64>
    + TryFrom<i64>
{
    const ZERO: Self;
    const LEAST: Self;
    const LARGEST: Self;
    type Vector<S: Simd>: SimdInt<S, Element = Self>;

    /// All ones if it is negative, and otherwise zero.
    fn sign(self) -> Self;
}

macro_rules! keys {
    ($($type:ident $vector:ident),*) => {$(
        impl Key for $type {
            const ZERO: Self = 0;
            const LEAST: Self = $type::MIN;
            const LARGEST: Self = $type::MAX;
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn sign(self) -> Self {
                self >> ($type::BITS - 1)
            }
        }
    )*};
}

keys!(i8 i8s, i16 i16s, i32 i32s, i64 i64s);

/// How the bits of a dtype turn into a key of the same size, and back.
#[derive(Clone, Copy)]
pub(crate) struct Encoding<K> {
    /// The bits to flip in a negative float.
    pub if_negative: K,
    /// The bits to flip in an unsigned integer.
    pub always: K,
    /// The bits of infinity. Any larger magnitude is NaN.
    pub infinity: Option<K>,
}

impl<K: Key> Encoding<K> {
    /// Turns a value's bits into its key, and a key back into the bits.
    #[inline(always)]
    pub fn toggle(&self, bits: K) -> K {
        bits ^ (bits.sign() & self.if_negative) ^ self.always
    }

    /// Whether these are the bits of a NaN or an infinity.
    pub fn is_non_finite(&self, bits: K) -> bool {
        self.infinity.is_some_and(|infinity| bits & K::LARGEST >= infinity)
    }
}

/// What a sorting network needs of an instruction set: vectors with a key of each of some columns.
pub(crate) trait KeyVectors<K: Key>: Copy {
    type Vector: Copy;
    const LEN: usize;

    fn splat(self, key: K) -> Self::Vector;

    /// Of exactly [`LEN`](Self::LEN) keys, as is a store.
    fn load(self, keys: &[K]) -> Self::Vector;

    fn store(self, vector: Self::Vector, keys: &mut [K]);

    /// The lesser and the greater key of each column.
    fn ordered(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, Self::Vector);

    #[inline(always)]
    fn lesser(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let (lesser, _) = self.ordered(a, b);
        lesser
    }

    #[inline(always)]
    fn greater(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let (_, greater) = self.ordered(a, b);
        greater
    }

    /// [`Encoding::toggle`] for each column.
    fn toggled<const IS_FLOAT: bool>(
        self,
        bits: Self::Vector,
        encoding: &Encoding<K>,
    ) -> Self::Vector;
}

/// The widest vectors of a level.
#[derive(Clone, Copy)]
pub(super) struct Native<S>(pub S);

impl<S: Simd, K: Key> KeyVectors<K> for Native<S> {
    type Vector = K::Vector<S>;
    const LEN: usize = K::Vector::<S>::LEN;

    #[inline(always)]
    fn splat(self, key: K) -> Self::Vector {
        Self::Vector::splat(self.0, key)
    }

    #[inline(always)]
    fn load(self, keys: &[K]) -> Self::Vector {
        Self::Vector::from_slice(self.0, keys)
    }

    #[inline(always)]
    fn store(self, vector: Self::Vector, keys: &mut [K]) {
        vector.store_slice(keys);
    }

    #[inline(always)]
    fn ordered(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, Self::Vector) {
        (a.min(b), a.max(b))
    }

    #[inline(always)]
    fn toggled<const IS_FLOAT: bool>(
        self,
        bits: Self::Vector,
        encoding: &Encoding<K>,
    ) -> Self::Vector {
        let signs = bits >> (K::BITS as u32 - 1);
        // One of the two masks is 0, so this is a shift and one three-way logical operation.
        if IS_FLOAT { bits ^ (signs & encoding.if_negative) } else { bits ^ encoding.always }
    }
}

/// A type that stores a dtype.
pub(crate) trait Keyed: Pod {
    type Key: Key;
    const ENCODING: Encoding<Self::Key>;
}

/// Half of the range of the keys of a type.
const fn middle<T>() -> u64 {
    1 << (8 * size_of::<T>() - 1)
}

/// An unsigned number that sorts as the value with these bits does.
#[inline(always)]
pub(crate) fn key_of<T: Keyed>(bits: T::Key) -> u64 {
    (Into::<i64>::into(T::ENCODING.toggle(bits)) as u64).wrapping_add(middle::<T>())
}

/// Undoes [`key_of`]. A number that is no key gives the bits of some value.
#[inline(always)]
pub(crate) fn bits_of<T: Keyed>(key: u64) -> T::Key {
    let signed = T::Key::try_from(key.wrapping_sub(middle::<T>()) as i64);
    T::ENCODING.toggle(signed.unwrap_or(Key::ZERO))
}

macro_rules! keyed {
    ($($type:ident as $key:ident: $if_negative:expr, $always:expr, $infinity:expr;)*) => {$(
        impl Keyed for $type {
            type Key = $key;
            const ENCODING: Encoding<$key> = Encoding { if_negative: $if_negative, always: $always, infinity: $infinity };
        }
    )*};
}

keyed! {
    f16 as i16: i16::MAX, 0, Some(0x7c00);
    bf16 as i16: i16::MAX, 0, Some(0x7f80);
    f32 as i32: i32::MAX, 0, Some(0xff << 23);
    f64 as i64: i64::MAX, 0, Some(0x7ff << 52);
    i8 as i8: 0, 0, None;
    i16 as i16: 0, 0, None;
    i32 as i32: 0, 0, None;
    i64 as i64: 0, 0, None;
    u8 as i8: 0, i8::MIN, None;
    u16 as i16: 0, i16::MIN, None;
    u32 as i32: 0, i32::MIN, None;
    u64 as i64: 0, i64::MIN, None;
}
