//! The exponential function without a branch or a table, so that a loop of it is vectorized. Unlike a
//! platform's, it gives the same bits everywhere.

use std::f64::consts::LOG2_E;

/// ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
const LN_2_HIGH: f64 = f64::from_bits(0x3fe6_2e42_fee0_0000);
const LN_2_LOW: f64 = f64::from_bits(0x3dea_39ef_3579_3c76);
/// Adding this rounds to a whole number, which the lowest bits then hold with an exponent's bias.
const ROUNDER: f64 = ((3u64 << 51) + 1023) as f64;

/// 1 / n! from n = 2 on. For |r| under ln 2 / 2 the next term is under 2^-57.
const TERMS: [f64; 12] = {
    let mut terms = [0.0; 12];
    let mut factorial = 1.0;
    let mut n = 2;
    while n < 14 {
        factorial *= n as f64;
        terms[n - 2] = 1.0 / factorial;
        n += 1;
    }
    terms
};

/// e^x, to within one unit in the last place.
#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    // Beyond these it is 0 or infinite anyway, and a NaN stays one.
    let x = x.clamp(-746.0, 710.0);
    let power = (x * LOG2_E + ROUNDER) - ROUNDER;
    let high = x - power * LN_2_HIGH;
    let low = power * LN_2_LOW;
    let r = high - low;
    // The series from r² on, by Estrin's scheme, whose steps do not wait for each other.
    let square = r * r;
    let fourth = square * square;
    let pair = |at: usize| TERMS[at] + r * TERMS[at + 1];
    let four = |at: usize| pair(at) + square * pair(at + 2);
    let tail = square * (four(0) + fourth * (four(4) + fourth * four(8)));
    // In two steps, since 2^power itself may be out of range.
    let half = (power * 0.5 + ROUNDER) - ROUNDER;
    let two_to = |power: f64| f64::from_bits((power + ROUNDER).to_bits() << 52);
    (1.0 + (high + (tail - low))) * two_to(half) * two_to(power - half)
}

#[cfg(test)]
mod tests {
    use super::exp;

    #[test]
    fn is_within_one_unit_of_libm() {
        let mut random = fastrand::Rng::with_seed(0);
        for scale in [1e-10, 1.0, 30.0, 760.0] {
            for x in (0..20_000).map(|_| (2.0 * random.f64() - 1.0) * scale) {
                assert!(exp(x).to_bits().abs_diff(libm::exp(x).to_bits()) <= 1, "{x}");
            }
        }
    }

    #[test]
    fn keeps_the_special_values() {
        let given = [0.0, -0.0, f64::NEG_INFINITY, f64::INFINITY, 709.79, -745.2, -745.0];
        assert_eq!(given.map(exp), [1.0, 1.0, 0.0, f64::INFINITY, f64::INFINITY, 0.0, 5e-324]);
        assert!(exp(f64::NAN).is_nan() && exp(709.78).is_finite());
    }
}
