//! Loads sixteen values of any float dtype as f64.

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f32x16, f64x8, prelude::*, u16x16, u32x16, u64x8};
use half::{bf16, f16};

/// The values that a kernel takes in one step, whatever the width of the processor's vectors.
pub(crate) const LANES: usize = 16;

/// One f64 for each lane.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Lanes(pub [f64; LANES]);

impl Lanes {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> [f64x8<S>; 2] {
        f64::load_exact(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, [low, high]: [f64x8<S>; 2]) {
        low.store_slice(&mut self.0[..8]);
        high.store_slice(&mut self.0[8..]);
    }
}

pub(crate) trait Float: Pod + Into<f64> {
    const LARGEST: f64;

    /// For the dtypes whose values f32 holds.
    fn load_narrow<S: Simd>(simd: S, values: &[Self; LANES]) -> Option<f32x16<S>>;

    #[inline(always)]
    fn load_exact<S: Simd>(simd: S, values: &[Self; LANES]) -> [f64x8<S>; 2] {
        Self::load_narrow(simd, values).expect("f64 has its own way").widen().into()
    }

    /// Rounds to nearest, ties to even.
    fn nearest(value: f64) -> Self;

    /// A quicker way to round many, if it has one. Returns false if some value needs [`nearest`](Self::nearest).
    #[inline(always)]
    fn round_usual<S: Simd>(_simd: S, _values: &[f64], _out: &mut [Self]) -> bool {
        false
    }

    /// Loads from `start` on, with zeros past the end of `values`.
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self], start: usize) -> [f64x8<S>; 2] {
        match values.get(start..start + LANES).and_then(<[Self]>::as_array) {
            Some(values) => Self::load_exact(simd, values),
            None => {
                core::hint::cold_path();
                // A call here, even to memcpy, would make the kernel keep its vectors on the stack.
                let mut padded = [Self::zeroed(); LANES];
                for (lane, padded) in padded.iter_mut().enumerate() {
                    *padded = values.get(start + lane).copied().unwrap_or(Self::zeroed());
                }
                Self::load_exact(simd, &padded)
            }
        }
    }
}

impl Float for f64 {
    const LARGEST: f64 = f64::MAX;

    #[inline(always)]
    fn load_narrow<S: Simd>(_: S, _: &[f64; LANES]) -> Option<f32x16<S>> {
        None
    }

    #[inline(always)]
    fn load_exact<S: Simd>(simd: S, values: &[f64; LANES]) -> [f64x8<S>; 2] {
        [f64x8::from_slice(simd, &values[..8]), f64x8::from_slice(simd, &values[8..])]
    }

    #[inline(always)]
    fn nearest(value: f64) -> f64 {
        value
    }
}

impl Float for f32 {
    const LARGEST: f64 = f32::MAX as f64;

    #[inline(always)]
    fn load_narrow<S: Simd>(simd: S, values: &[f32; LANES]) -> Option<f32x16<S>> {
        Some(f32x16::from_slice(simd, values))
    }

    #[inline(always)]
    fn nearest(value: f64) -> f32 {
        value as f32
    }
}

impl Float for bf16 {
    const LARGEST: f64 = bf16::MAX.to_f64_const();

    #[inline(always)]
    fn load_narrow<S: Simd>(simd: S, values: &[bf16; LANES]) -> Option<f32x16<S>> {
        Some((load_bits(simd, bytemuck::cast_ref(values)) << 16).bitcast())
    }

    #[inline(always)]
    fn nearest(value: f64) -> bf16 {
        // `bf16::from_f32` branches, and so is not vectorized.
        let bits = round_to_odd(value).to_bits();
        let even = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        bf16::from_bits((if value.is_nan() { bits | 1 << 22 } else { even } >> 16) as u16)
    }

    /// Rounds the bits of each f64, which is right unless the result is subnormal, too large or NaN.
    #[inline(always)]
    fn round_usual<S: Simd>(simd: S, values: &[f64], out: &mut [bf16]) -> bool {
        const DROPPED: u32 = f64::MANTISSA_DIGITS - bf16::MANTISSA_DIGITS;
        const DROPPED_BITS: u64 = (1 << DROPPED) - 1;
        #[inline(always)]
        fn rounded<S: Simd>(values: f64x8<S>) -> f64x8<S> {
            let bits: u64x8<S> = values.bitcast();
            ((bits + DROPPED_BITS / 2 + ((bits >> DROPPED) & 1)) & !DROPPED_BITS).bitcast()
        }
        let (vectors, []) = values.as_chunks::<LANES>() else { return false };
        let out: &mut [u16] = bytemuck::cast_slice_mut(out);
        let mut all_bits = u32x16::splat(simd, 0);
        let mut magnitudes = f64x8::splat(simd, 0.0);
        for (out, values) in out.as_chunks_mut::<LANES>().0.iter_mut().zip(vectors) {
            let [low, high] = f64::load_exact(simd, values);
            magnitudes += low.abs() + high.abs();
            let bits: u32x16<S> = rounded(low).narrow(rounded(high)).bitcast();
            all_bits |= bits;
            let (low, high) = (bits >> 16).split();
            low.relaxed_narrow(high).store_slice(out);
        }
        (all_bits & 0xffff).simd_eq(0).all_true() && magnitudes.simd_le(Self::LARGEST).all_true()
    }
}

impl Float for f16 {
    const LARGEST: f64 = f16::MAX.to_f64_const();

    #[inline(always)]
    fn load_narrow<S: Simd>(simd: S, values: &[f16; LANES]) -> Option<f32x16<S>> {
        const EXPONENT: u32 = 0x1f << 23;
        const REBIAS: u32 = (127 - 15) << 23;
        const LEAST_NORMAL: u32 = REBIAS + (1 << 23);
        let bits = load_bits(simd, bytemuck::cast_ref(values));
        let magnitude = (bits & 0x7fff) << 13;
        let exponent = magnitude & EXPONENT;
        let normal = magnitude + REBIAS;
        // A subnormal is read as if it had the least normal exponent, and the implied 1 taken off.
        let subnormal =
            (magnitude + LEAST_NORMAL).bitcast::<f32x16<S>>() - f32::from_bits(LEAST_NORMAL);
        let finite = exponent.simd_eq(0).select(subnormal.bitcast(), normal);
        let unsigned = exponent.simd_eq(EXPONENT).select(normal + REBIAS, finite);
        Some((unsigned | ((bits & 0x8000) << 16)).bitcast())
    }

    #[inline(always)]
    fn nearest(value: f64) -> f16 {
        f16::from_f32(round_to_odd(value))
    }
}

#[inline(always)]
fn load_bits<S: Simd>(simd: S, bits: &[u16; LANES]) -> u32x16<S> {
    let (low, high) = u16x16::from_slice(simd, bits).widen();
    low.combine(high)
}

/// Marks an inexact f32 in its last bit, so that rounding it again is the same as rounding once.
/// The conversions from f64 in `half` round twice, or drop the low bits.
#[inline(always)]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let wide = f64::from(nearest).abs();
    let magnitude = value.abs();
    let toward_zero = nearest.to_bits() - u32::from(wide > magnitude);
    f32::from_bits(toward_zero | u32::from(wide != magnitude))
}
