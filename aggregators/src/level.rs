//! Which SIMD instructions the kernels use.

use alloc::vec::Vec;

/// A set of SIMD instructions that the processor is known to have.
#[derive(Debug, Clone, Copy)]
pub struct Level(fearless_simd::Level);

impl Level {
    /// What the program was compiled for.
    pub const fn baseline() -> Self {
        Self(fearless_simd::Level::baseline())
    }

    /// The best that this processor has. Without the `std` feature, it is the baseline.
    pub fn detect() -> Self {
        fearless_simd::Level::try_detect().map_or(Self::baseline(), Self)
    }
}

/// Every level that this processor has, for tests.
pub fn levels() -> Vec<Level> {
    let best = Level::detect();
    let mut levels = alloc::vec![Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(best.0.as_avx2().map(|proof| Level(fearless_simd::Level::Avx2(proof))));
    levels.push(best);
    levels
}

/// What `dispatch!` chooses by.
#[inline(always)]
pub fn proof(level: Level) -> fearless_simd::Level {
    level.0
}

/// Runs an expression with a level's instructions. It leaves SSE4.2 out, as each level is one more copy of every kernel.
#[doc(hidden)]
#[macro_export]
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
macro_rules! dispatch {
    (@with $proof:ident, $simd:ident => $work:expr) => {{
        let $simd = $proof;
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $work)
    }};
    ($level:expr, $simd:ident => $work:expr) => {{
        let level = $crate::internal::proof($level);
        match (level.as_avx512(), level.as_avx2(), level.as_sse2()) {
            (Some(proof), ..) => $crate::dispatch!(@with proof, $simd => $work),
            (_, Some(proof), _) => $crate::dispatch!(@with proof, $simd => $work),
            (.., Some(proof)) => $crate::dispatch!(@with proof, $simd => $work),
            _ => unreachable!("the target has SSE2"),
        }
    }};
}

/// Runs an expression with a level's instructions.
#[doc(hidden)]
#[macro_export]
#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
macro_rules! dispatch {
    ($level:expr, $simd:ident => $work:expr) => {
        fearless_simd::dispatch!($crate::internal::proof($level), $simd => $work)
    };
}
