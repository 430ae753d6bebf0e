//! The eigenvalues and eigenvectors of a symmetric matrix.
//!
//! nalgebra makes the matrix tridiagonal, and the QR steps are taken here. Its own steps drop what is small beside
//! the largest value, so a column in large units hides the rest, and they give NaN for some matrices with many zeros.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

/// The QR algorithm takes about two steps for each eigenvalue.
const STEPS_FOR_EACH_VALUE: usize = 60;
/// A smaller share of the largest value counts as 0, so that no square underflows.
const NEGLIGIBLE: f64 = 1e-100;

/// The power of two that brings a magnitude near 1. Multiplying by it rounds nothing.
pub(crate) fn unit(magnitude: f64) -> f64 {
    if magnitude == 0.0 { 1.0 } else { 2f64.powi(-(magnitude.log2() as i32).clamp(-1000, 1000)) }
}

/// The eigenvalues of a finite symmetric matrix from the greatest down, and their vectors as columns.
/// Only the lower half is read. It gives `None` if the values do not settle.
pub(crate) fn decomposed(mut matrix: DMatrix<f64>) -> Option<(Vec<f64>, DMatrix<f64>)> {
    if matrix.is_empty() {
        return Some((Vec::new(), matrix));
    }
    matrix.fill_upper_triangle_with_lower_triangle();
    let scale = unit(matrix.amax());
    // With the large values first, the small ones keep their digits.
    let order = descending(matrix.diagonal().abs().as_slice());
    let sorted = |row: usize, column: usize| matrix[(order[row], order[column])] * scale;
    let sorted = DMatrix::from_fn(order.len(), order.len(), sorted);
    drop(matrix);

    let (vectors, diagonal, beside) = sorted.symmetric_tridiagonalize().unpack();
    let mut form = Tridiagonal { vectors, diagonal, beside };
    form.diagonalize()?;

    let rows = (0..order.len()).sorted_by_key(|&at| order[at]).collect_vec();
    let columns = descending(form.diagonal.as_slice());
    let value = |row: usize, column: usize| form.vectors[(rows[row], columns[column])];
    let values = columns.iter().map(|&at| form.diagonal[at] / scale).collect();
    Some((values, DMatrix::from_fn(rows.len(), columns.len(), value)))
}

/// The places of the values, from the greatest down.
fn descending(values: &[f64]) -> Vec<usize> {
    (0..values.len()).sorted_by(|&one, &other| values[other].total_cmp(&values[one])).collect()
}

/// A symmetric matrix in a basis in which it is tridiagonal.
struct Tridiagonal {
    vectors: DMatrix<f64>,
    diagonal: DVector<f64>,
    /// Each lies between the value of the diagonal at its place and the next.
    beside: DVector<f64>,
}

impl Tridiagonal {
    fn diagonalize(&mut self) -> Option<()> {
        let mut steps_left = STEPS_FOR_EACH_VALUE * self.diagonal.len();
        let mut last = self.beside.len();
        while last > 0 {
            let first = (0..last).rfind(|&at| self.splits_after(at)).map_or(0, |at| at + 1);
            if first == last {
                last -= 1;
            } else {
                steps_left = steps_left.checked_sub(1)?;
                self.step(first, last);
            }
        }
        Some(())
    }

    fn splits_after(&self, at: usize) -> bool {
        let neighbors = self.diagonal[at].abs() + self.diagonal[at + 1].abs();
        self.beside[at].abs() <= NEGLIGIBLE.max(f64::EPSILON * neighbors)
    }

    /// An implicit QR step with Wilkinson's shift, on the block from `first` to `last`.
    fn step(&mut self, first: usize, last: usize) {
        let Self { vectors, diagonal, beside } = self;
        let half_gap = (diagonal[last - 1] - diagonal[last]) / 2.0;
        let corner = beside[last - 1];
        let divisor = half_gap + half_gap.hypot(corner).copysign(half_gap);
        let mut kept = diagonal[first] - diagonal[last] + corner * corner / divisor;
        // Each rotation turns this into `kept`, and leaves a new one a place further down.
        let mut bulge = beside[first];
        for at in first..last {
            let length = kept.hypot(bulge);
            if length == 0.0 {
                return;
            }
            let cos = kept / length;
            let sin = bulge / length;
            if at > first {
                beside[at - 1] = length;
            }
            let upper = diagonal[at];
            let lower = diagonal[at + 1];
            let mixed = 2.0 * cos * sin * beside[at];
            diagonal[at] = cos * cos * upper + sin * sin * lower + mixed;
            diagonal[at + 1] = sin * sin * upper + cos * cos * lower - mixed;
            beside[at] = cos * sin * (lower - upper) + (cos * cos - sin * sin) * beside[at];
            if at + 1 < last {
                kept = beside[at];
                bulge = sin * beside[at + 1];
                beside[at + 1] *= cos;
            }
            let side = vectors.nrows();
            let (left, right) = vectors.as_mut_slice()[at * side..].split_at_mut(side);
            for (left, right) in left.iter_mut().zip(right) {
                let turned = cos * *left + sin * *right;
                *right = cos * *right - sin * *left;
                *left = turned;
            }
        }
    }
}
