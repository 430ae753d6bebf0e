//! The element-wise operators and their meaning on one value, which constant folding and the
//! runtime's kernels share.

use serde::{Deserialize, Serialize};

use crate::exponential::exp;

macro_rules! operators {
    ($(#[$doc:meta])* $enum:ident { $($variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $enum {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl $enum {
            /// Its spelling in the language.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

operators! {
    /// An element-wise operator with one operand.
    Unary {
        Negate "-", Not "not", Abs "abs", Sqrt "sqrt", Exp "exp", Log "log", Log1p "log1p",
        Floor "floor", Sign "sign", Sigmoid "sigmoid", Sin "sin", Cos "cos", Acos "acos",
        NextUp "next_up", Erfc "erfc",
    }
}

operators! {
    /// An element-wise operator with two operands.
    Binary {
        Add "+", Subtract "-", Multiply "*", Divide "/", Power "^", Less "<", LessOrEqual "<=",
        Greater ">", GreaterOrEqual ">=", Equal "==", NotEqual "!=", And "and", Or "or",
        Minimum "minimum", Maximum "maximum",
    }
}

operators! {
    /// A reduction along an axis of groups or peers. Its function also reduces whole rows.
    Fold {
        Sum "row_sum", Norm "row_norm", Min "row_min", Max "row_max", ArgMin "row_argmin",
    }
}

impl Fold {
    /// The name of the reducer that does the same within rows.
    pub(crate) fn reducer(self) -> &'static str {
        self.name().trim_start_matches("row_")
    }
}

/// 1 or 0, as a mask of the bits of 1. A vector of conversions takes four times the instructions.
#[inline(always)]
fn truth(holds: bool) -> f64 {
    f64::from_bits(u64::from(holds).wrapping_neg() & 1f64.to_bits())
}

impl Unary {
    /// The result for a float. libm gives the same bits on every platform.
    #[inline(always)]
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Negate => -x,
            Self::Not => truth(x == 0.0),
            Self::Abs => x.abs(),
            Self::Sqrt => x.sqrt(),
            Self::Exp => exp(x),
            Self::Log => libm::log(x),
            Self::Log1p => libm::log1p(x),
            Self::Floor => x.floor(),
            Self::Sign if x.is_nan() => x,
            Self::Sign => truth(x > 0.0) - truth(x < 0.0),
            Self::Sigmoid => 1.0 / (1.0 + exp(-x)),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Acos => libm::acos(x),
            Self::Erfc => libm::erfc(x),
            // Nothing is above infinity, and nothing is as great as a NaN.
            Self::NextUp if x == f64::INFINITY => f64::NAN,
            Self::NextUp => x.next_up(),
        }
    }

    /// The exact result for an integer, if this operator keeps integers whole.
    #[inline(always)]
    pub fn apply_exactly(self, x: i128) -> Option<i128> {
        match self {
            Self::Negate => Some(-x),
            Self::Not => Some((x == 0).into()),
            Self::Abs => Some(x.abs()),
            Self::Floor => Some(x),
            Self::Sign => Some(x.signum()),
            Self::Sqrt | Self::Exp | Self::Log | Self::Log1p | Self::Sigmoid => None,
            Self::Sin | Self::Cos | Self::Acos | Self::Erfc | Self::NextUp => None,
        }
    }
}

/// A value, or a NaN if `other` is one. It works on the bits, which keeps it apart from the choice of
/// `value`, for which processors have an instruction.
#[inline(always)]
fn or_nan(value: f64, other: f64) -> f64 {
    let nan = u64::from(other.is_nan()).wrapping_neg() & f64::NAN.to_bits();
    f64::from_bits(value.to_bits() | nan)
}

impl Binary {
    /// The result for floats.
    #[inline(always)]
    pub fn apply(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::Power => libm::pow(x, y),
            Self::Less => truth(x < y),
            Self::LessOrEqual => truth(x <= y),
            Self::Greater => truth(x > y),
            Self::GreaterOrEqual => truth(x >= y),
            Self::Equal => truth(x == y),
            Self::NotEqual => truth(x != y),
            Self::And => truth((x != 0.0) & (y != 0.0)),
            Self::Or => truth((x != 0.0) | (y != 0.0)),
            Self::Minimum => or_nan(if y < x { y } else { x }, y),
            Self::Maximum => or_nan(if y > x { y } else { x }, y),
        }
    }

    /// The exact result for integers of 64 bits, if this operator keeps integers whole. A product
    /// saturates, which is far outside every dtype.
    #[inline(always)]
    pub fn apply_exactly(self, x: i128, y: i128) -> Option<i128> {
        Some(match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x.saturating_mul(y),
            Self::Divide | Self::Power => return None,
            Self::Less => (x < y).into(),
            Self::LessOrEqual => (x <= y).into(),
            Self::Greater => (x > y).into(),
            Self::GreaterOrEqual => (x >= y).into(),
            Self::Equal => (x == y).into(),
            Self::NotEqual => (x != y).into(),
            Self::And => (x != 0 && y != 0).into(),
            Self::Or => (x != 0 || y != 0).into(),
            Self::Minimum => x.min(y),
            Self::Maximum => x.max(y),
        })
    }

    /// How tightly it binds as an infix operator, or nothing for a function.
    pub(crate) fn precedence(self) -> Option<u8> {
        match self {
            Self::Or => Some(1),
            Self::And => Some(2),
            Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual => {
                Some(COMPARISON)
            }
            Self::Equal | Self::NotEqual => Some(COMPARISON),
            Self::Add | Self::Subtract => Some(5),
            Self::Multiply | Self::Divide => Some(6),
            Self::Power => Some(8),
            Self::Minimum | Self::Maximum => None,
        }
    }
}

pub(crate) const NOT: u8 = 3;
pub(crate) const COMPARISON: u8 = 4;
pub(crate) const NEGATION: u8 = 7;
