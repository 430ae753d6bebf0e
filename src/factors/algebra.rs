//! Small dense matrices.

use nalgebra::{DMatrix, DVector};

use crate::{Result, eigen, error::invalid};

/// It is stored column by column.
pub(crate) type Matrix = DMatrix<f64>;

/// A smaller share of a squared norm is rounding. Its root is about the precision of an f32.
pub(super) const NEGLIGIBLE: f64 = 1e-14;
/// The columns of a symmetric product that are worked out at once.
const BLOCK: usize = 128;
/// Slower work than a product of matrices counts as so many multiplications of one.
pub(super) const UNBLOCKED: f64 = 4.0;

/// The values that a product of matrices holds beside its operands, if none of its sizes is larger.
pub(super) fn packing_values(terms: usize, rows: usize, columns: usize) -> usize {
    terms.min(256) * (rows.min(64) + columns.min(1024) + 16)
}

/// Adds the products of each two rows of `vectors` to the upper triangle of `sums`.
pub(super) fn add_gram(sums: &mut Matrix, vectors: &Matrix) {
    let transposed = vectors.transpose();
    for first in (0..sums.ncols()).step_by(BLOCK) {
        let width = BLOCK.min(sums.ncols() - first);
        let mut block = sums.view_mut((0, first), (first + width, width));
        block.gemm(1.0, &vectors.rows(0, first + width), &transposed.columns(first, width), 1.0);
    }
}

/// A matrix `lower` whose product with its transpose is a Gram matrix. Its rows are the coordinates of the
/// vectors in an orthonormal basis of their span, so this is their QR decomposition without the Q.
pub(super) struct Cholesky {
    /// It has a column for each pivot.
    pub lower: Matrix,
    /// The vectors that span the others, in the order in which their rows are a triangle.
    pub pivots: Vec<usize>,
}

impl Cholesky {
    /// It ends once what is left of every vector is negligible beside the longest.
    pub fn new(gram: &Matrix) -> Self {
        let size = gram.nrows();
        let mut left = gram.diagonal();
        let least = NEGLIGIBLE * left.max();
        let mut lower = Matrix::zeros(size, size);
        let mut pivots = Vec::new();
        while let (pivot, square) = left.argmax()
            && square > least
        {
            let done = pivots.len();
            let mut column: DVector<f64> = gram.column(pivot).into();
            column.gemv(
                -1.0,
                &lower.columns(0, done),
                &lower.row(pivot).columns(0, done).transpose(),
                1.0,
            );
            column /= square.sqrt();
            for &earlier in &pivots {
                column[earlier] = 0.0;
            }
            column[pivot] = square.sqrt();
            left -= column.component_mul(&column);
            left[pivot] = 0.0;
            lower.set_column(done, &column);
            pivots.push(pivot);
        }
        Self { lower: lower.resize_horizontally(pivots.len(), 0.0), pivots }
    }
}

/// The eigenvalues of a finite symmetric matrix from the largest down, and their vectors as columns.
pub(super) fn eigen(symmetric: Matrix) -> Result<(Vec<f64>, Matrix)> {
    eigen::decomposed(symmetric).ok_or_else(|| invalid!("the singular values did not settle"))
}

/// Orthonormal columns, of which the first so many span as many of these. Zeros get new directions.
pub(super) fn orthonormal(columns: Matrix) -> Matrix {
    columns.qr().q()
}

/// The columns of one matrix, and then those of another.
pub(super) fn beside(left: Matrix, right: &Matrix) -> Matrix {
    let first = left.ncols();
    let mut both = left.resize_horizontally(first + right.ncols(), 0.0);
    both.columns_mut(first, right.ncols()).copy_from(right);
    both
}
