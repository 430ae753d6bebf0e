//! The floats of eight bits. Each decodes exactly to an f32.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// So many codes are set aside at a time, since their values overwrite them.
const CODES_AT_ONCE: usize = 256;

/// Named by the bits of the exponent and of the mantissa.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Float8 {
    /// It has no infinity, and reaches 448.
    E4M3,
    /// The upper byte of an f16.
    E5M2,
    /// It has no infinity, and its only NaN is in the place of -0.
    E4M3Fnuz,
    /// Likewise.
    E5M2Fnuz,
    /// A power of two without a sign, for scales.
    E8M0,
}

impl Float8 {
    const ALL: [Self; 5] = [Self::E4M3, Self::E5M2, Self::E4M3Fnuz, Self::E5M2Fnuz, Self::E8M0];

    /// Turns the codes at the front of `values` into the f32 values that fill it.
    pub fn decode(self, values: &mut [u8]) {
        let table = self.table();
        let count = values.len() / size_of::<f32>();
        let mut room = [0; CODES_AT_ONCE];
        // From the back, so that no code is overwritten before it is read.
        for start in (0..count).step_by(CODES_AT_ONCE).rev() {
            let codes = &mut room[..CODES_AT_ONCE.min(count - start)];
            codes.copy_from_slice(&values[start..][..codes.len()]);
            let (decoded, _) = values[start * size_of::<f32>()..].as_chunks_mut();
            for (value, &code) in decoded.iter_mut().zip(&*codes) {
                *value = table[usize::from(code)].to_ne_bytes();
            }
        }
    }

    /// The value of each code.
    fn table(self) -> &'static [f32; 256] {
        static TABLES: LazyLock<[[f32; 256]; 5]> = LazyLock::new(|| {
            Float8::ALL.map(|format| std::array::from_fn(|code| format.value(code as u8) as f32))
        });
        &TABLES[self as usize]
    }

    fn value(self, code: u8) -> f64 {
        match (self, code) {
            (Self::E4M3, 0x7f | 0xff) => f64::NAN,
            (Self::E4M3, _) => finite(code, 3, 7),
            (Self::E5M2, _) => crate::f16::from_bits(u16::from(code) << 8).to_f64(),
            (Self::E4M3Fnuz | Self::E5M2Fnuz, 0x80) => f64::NAN,
            (Self::E4M3Fnuz, _) => finite(code, 3, 8),
            (Self::E5M2Fnuz, _) => finite(code, 2, 16),
            (Self::E8M0, 0xff) => f64::NAN,
            (Self::E8M0, _) => 2f64.powi(i32::from(code) - 127),
        }
    }
}

/// The value of a sign, an exponent and a mantissa.
fn finite(code: u8, mantissa_bits: u32, bias: i32) -> f64 {
    let steps = 1 << mantissa_bits;
    let exponent = i32::from((code & 0x7f) / steps);
    let fraction = f64::from(code % steps) / f64::from(steps);
    let magnitude = match exponent {
        0 => fraction * 2f64.powi(1 - bias),
        _ => (1.0 + fraction) * 2f64.powi(exponent - bias),
    };
    if code < 0x80 { magnitude } else { -magnitude }
}
