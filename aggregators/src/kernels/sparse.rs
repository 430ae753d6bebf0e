//! Reductions within sparse rows, which visit only the stored values where they can.

use alloc::vec::Vec;

use super::prefetch;
use crate::SparseTile;

/// How far ahead stored values are asked for.
const AHEAD_VALUES: usize = 512;

impl SparseTile<'_> {
    /// Appends the sum of each row.
    pub(crate) fn sums(&self, out: &mut Vec<f64>) {
        out.extend((0..self.rows()).map(|row| {
            let (_, values) = self.row(row);
            sum(values.len(), |at| values[at])
        }));
    }

    /// Appends the Euclidean norm of each row.
    pub(crate) fn norms(&self, out: &mut Vec<f64>) {
        out.extend((0..self.rows()).map(|row| {
            let (_, values) = self.row(row);
            match libm::sqrt(sum(values.len(), |at| values[at] * values[at])) {
                f64::INFINITY => values.iter().fold(0.0, |norm, &value| libm::hypot(norm, value)),
                norm => norm,
            }
        }));
    }

    /// Appends each row's distance to a dense row, whose squares add up to `square`.
    pub(crate) fn distances(&self, dense: &[f64], square: f64, out: &mut Vec<f64>) {
        out.extend((0..self.rows()).map(|row| {
            let (columns, values) = self.row(row);
            let total = square
                + sum(values.len(), |at| {
                    values[at] * (values[at] - 2.0 * dense[columns[at] as usize])
                });
            let differences = || self.differences(row, dense.iter().copied());
            let total = if keeps_digits(total, square) {
                total
            } else {
                differences().map(|it| it * it).sum()
            };
            if total == f64::INFINITY {
                differences().fold(0.0, libm::hypot)
            } else {
                libm::sqrt(total)
            }
        }));
    }

    /// A row less a dense one, in every column.
    pub(crate) fn differences(
        &self,
        row: usize,
        dense: impl Iterator<Item = f64>,
    ) -> impl Iterator<Item = f64> {
        let (columns, values) = self.row(row);
        let mut stored = columns.iter().zip(values).peekable();
        dense.zip(0..).map(move |(other, column)| {
            let own = stored.next_if(|&(&at, _)| at == column).map_or(0.0, |(_, &value)| value);
            own - other
        })
    }

    /// Appends the sum of each row's products with a dense row.
    pub(crate) fn dot_rows(&self, dense: &[f64], out: &mut Vec<f64>) {
        out.extend((0..self.rows()).map(|row| {
            let (columns, values) = self.row(row);
            let product = |column: u32, value: f64| value * dense[column as usize];
            let (columns, last_columns) = columns.as_chunks::<4>();
            let (values, last_values) = values.as_chunks::<4>();
            let mut sums = [0.0; 4];
            for (columns, values) in columns.iter().zip(values) {
                prefetch(values, AHEAD_VALUES);
                prefetch(columns, AHEAD_VALUES);
                for at in 0..4 {
                    sums[at] += product(columns[at], values[at]);
                }
            }
            let last = last_columns.iter().zip(last_values);
            last.fold(sums[0] + sums[1], |sum, (&column, &value)| sum + product(column, value))
                + (sums[2] + sums[3])
        }));
    }
}

/// Whether a squared distance that was made from a partner's squared norm has ten digits left.
#[inline(always)]
pub(crate) fn keeps_digits(total: f64, square: f64) -> bool {
    total >= 1e-5 * square && total < f64::INFINITY
}

/// In two lanes, so that one addition need not wait for the last.
#[inline(always)]
fn sum(len: usize, term: impl Fn(usize) -> f64) -> f64 {
    let mut sums = [if len % 2 == 1 { term(len - 1) } else { 0.0 }, 0.0];
    for pair in 0..len / 2 {
        sums = [sums[0] + term(2 * pair), sums[1] + term(2 * pair + 1)];
    }
    sums[0] + sums[1]
}
