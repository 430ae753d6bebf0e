//! The loops of element-wise work on f64. Each is inlined into its callers, once for every SIMD level.
//!
//! An operand has a value for each result, or one for all.

use aggplan_planner::{Binary, Unary};

/// Runs `$body` with `$op` a constant for the listed operators, so that each gets its own loop.
macro_rules! specialized {
    ($op:ident: $enum:ident { $($variant:ident)* } => $body:expr) => {
        match $op {
            $($enum::$variant => {
                let $op = $enum::$variant;
                $body
            })*
            _ => $body,
        }
    };
}

/// Each of `rows` has the operand, and then the results.
#[inline(always)]
pub(super) fn unary<'r>(op: Unary, rows: impl IntoIterator<Item = (&'r [f64], &'r mut [f64])>) {
    specialized!(op: Unary { Negate Not Abs Sqrt Floor Sign Exp Sigmoid } => {
        for (xs, out) in rows {
            for (out, &x) in out.iter_mut().zip(xs) {
                *out = op.apply(x);
            }
        }
    })
}

/// Each of `rows` has the operands, and then the results.
#[inline(always)]
pub(super) fn binary<'r>(
    op: Binary,
    rows: impl IntoIterator<Item = (&'r [f64], &'r [f64], &'r mut [f64])>,
) {
    specialized!(op: Binary {
        Add Subtract Multiply Divide Less LessOrEqual Greater GreaterOrEqual Equal NotEqual And Or
        Minimum Maximum
    } => {
        for (xs, ys, out) in rows {
            binary_row(op, xs, ys, out);
        }
    })
}

#[inline(always)]
fn binary_row(op: Binary, xs: &[f64], ys: &[f64], out: &mut [f64]) {
    match (xs, ys) {
        // The general power gives the same bits, far more slowly.
        (_, [2.0]) if op == Binary::Power => {
            for (out, &x) in out.iter_mut().zip(xs) {
                *out = x * x;
            }
        }
        (_, &[y]) => {
            for (out, &x) in out.iter_mut().zip(xs) {
                *out = op.apply(x, y);
            }
        }
        (&[x], _) => {
            for (out, &y) in out.iter_mut().zip(ys) {
                *out = op.apply(x, y);
            }
        }
        _ => {
            for ((out, &x), &y) in out.iter_mut().zip(xs).zip(ys) {
                *out = op.apply(x, y);
            }
        }
    }
}

/// A number that holds unless it is 0.
pub(super) trait Condition: Copy + Default + PartialEq {
    #[inline(always)]
    fn holds(self) -> bool {
        self != Self::default()
    }
}

impl Condition for f64 {}
impl Condition for i64 {}

#[inline(always)]
pub(super) fn select<C: Condition>(conditions: &[C], yes: &[f64], no: &[f64], out: &mut [f64]) {
    #[inline(always)]
    fn pick<C: Condition>(
        conditions: &[C],
        choices: impl Iterator<Item = (f64, f64)>,
        out: &mut [f64],
    ) {
        for ((out, &condition), (yes, no)) in out.iter_mut().zip(conditions).zip(choices) {
            *out = if condition.holds() { yes } else { no };
        }
    }
    match (conditions, yes, no) {
        (&[condition], ..) => match if condition.holds() { yes } else { no } {
            &[one] => out.fill(one),
            all => out.copy_from_slice(all),
        },
        (_, &[yes], &[no]) => pick(conditions, conditions.iter().map(|_| (yes, no)), out),
        (_, &[yes], _) => pick(conditions, no.iter().map(|&no| (yes, no)), out),
        (_, _, &[no]) => pick(conditions, yes.iter().map(|&yes| (yes, no)), out),
        _ => pick(conditions, yes.iter().copied().zip(no.iter().copied()), out),
    }
}

/// 1 for the places from `first` on that are at most `last`, and 0 for the others.
#[inline(always)]
pub(super) fn up_to(first: u64, last: f64, out: &mut [f64]) {
    let count = ((last + 1.0) as u64).saturating_sub(first).min(out.len() as u64);
    let (early, late) = out.split_at_mut(count as usize);
    early.fill(1.0);
    late.fill(0.0);
}
