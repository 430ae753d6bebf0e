//! Element-wise work on i64 in vectors, for the usual operators. Anything else, and any overflow, is
//! left to the exact path that takes a value at a time.

use aggplan_aggregators::{Level, Tile, dispatch};
use aggplan_planner::Binary;
use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::DType;

/// It has the rows of the result or one, and its columns or one.
enum Operand<'t> {
    Number(i64),
    Values(Tile<'t>),
}

impl<'t> Operand<'t> {
    fn of(tile: &Tile<'t>) -> Option<Self> {
        match tile.dtype() {
            DType::I64 => Some(Self::Values(*tile)),
            // A float among integers is a whole constant.
            DType::F64 if tile.rows() * tile.columns() == 1 => {
                Some(Self::Number(tile.float(0, 0) as i64))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn row(&self, row: usize) -> &[i64] {
        match self {
            Self::Number(number) => std::slice::from_ref(number),
            Self::Values(tile) => tile.row(row.min(tile.rows() - 1)),
        }
    }
}

/// Computes rows of so many columns. Returns false if it has not.
pub(super) fn binary(
    level: Level,
    op: Binary,
    operands: [&Tile<'_>; 2],
    columns: usize,
    out: &mut [i64],
) -> bool {
    let [Some(x), Some(y)] = operands.map(Operand::of) else { return false };
    let rows = Rows { x, y, columns, out };
    dispatch!(level, simd => apply(simd, op, rows))
}

struct Rows<'r> {
    x: Operand<'r>,
    y: Operand<'r>,
    columns: usize,
    out: &'r mut [i64],
}

#[simd]
fn apply<S: Simd>(_: S, op: Binary, rows: Rows<'_>) -> bool {
    match op {
        Binary::Add => rows.each(|x, y| {
            let sum = x.wrapping_add(y);
            (sum, (x ^ sum) & (y ^ sum))
        }),
        Binary::Subtract => rows.each(|x, y| {
            let difference = x.wrapping_sub(y);
            (difference, (x ^ y) & (x ^ difference))
        }),
        Binary::Less => rows.each(|x, y| ((x < y).into(), 0)),
        Binary::LessOrEqual => rows.each(|x, y| ((x <= y).into(), 0)),
        Binary::Greater => rows.each(|x, y| ((x > y).into(), 0)),
        Binary::GreaterOrEqual => rows.each(|x, y| ((x >= y).into(), 0)),
        Binary::Equal => rows.each(|x, y| ((x == y).into(), 0)),
        Binary::NotEqual => rows.each(|x, y| ((x != y).into(), 0)),
        _ => false,
    }
}

impl Rows<'_> {
    /// `operator` gives a result, and a number that is negative if that overflowed. Returns whether none did.
    #[inline(always)]
    fn each(self, operator: impl Fn(i64, i64) -> (i64, i64)) -> bool {
        let mut overflows = 0;
        let mut result = |x, y| {
            let (result, overflow) = operator(x, y);
            overflows |= overflow;
            result
        };
        for (row, out) in self.out.chunks_exact_mut(self.columns).enumerate() {
            match (self.x.row(row), self.y.row(row)) {
                (&[x], &[y]) => out.fill(result(x, y)),
                (xs, &[y]) => {
                    for (out, &x) in out.iter_mut().zip(xs) {
                        *out = result(x, y);
                    }
                }
                (&[x], ys) => {
                    for (out, &y) in out.iter_mut().zip(ys) {
                        *out = result(x, y);
                    }
                }
                (xs, ys) => {
                    for ((out, &x), &y) in out.iter_mut().zip(xs).zip(ys) {
                        *out = result(x, y);
                    }
                }
            }
        }
        overflows >= 0
    }
}
