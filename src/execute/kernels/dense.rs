//! Linear algebra on matrices that are held whole, by nalgebra. Nothing here depends on the processor or the threads.
//!
//! A scalar holds its matrix row by row, and several vectors one after the other. nalgebra goes column by column,
//! so it sees the vectors as columns.

use aggplan_aggregators::{Level, Tile};
use aggplan_planner::{Dense, Extra};
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

use crate::eigen::{self, unit};

/// A pivot that is a smaller share of the first may be nothing but the rounding of the matrix's own sums.
const LEAST_PIVOT: f64 = 1e-14;
/// Each round halves the exponents, of which f64 has 2^11.
const BALANCING_ROUNDS: usize = 12;
/// A greater share of the largest value is no rounding, even of inputs in f32.
const MOST_ASYMMETRY: f64 = 1e-6;

/// `extra` is the axis of the result. An error is about the first operand.
pub(in crate::execute) fn compute(
    level: Level,
    function: Dense,
    extra: Option<Extra>,
    operands: &[Tile<'_>],
    out: &mut [f64],
) -> Result<(), &'static str> {
    let width = match extra {
        Some(Extra::Matrix(_, across)) => across.length() as usize,
        _ => out.len(),
    };
    let side = || operands[0].columns().isqrt();
    let vectors = |operand: usize, length: usize| {
        let mut matrix = DMatrix::zeros(length, operands[operand].columns() / length);
        operands[operand].widen(level, matrix.as_mut_slice());
        matrix
    };
    if function != Dense::Transpose && !operands.iter().all(|it| it.is_finite(level)) {
        return Err("it is given a NaN or an infinity");
    }
    let result = match function {
        Dense::Identity => DMatrix::identity(width, out.len() / width),
        Dense::Transpose => vectors(0, out.len() / width).transpose(),
        Dense::Solve => solve(vectors(0, side()).transpose(), vectors(1, side()))?,
        Dense::Eigenvectors => eigenvectors(vectors(0, side()), out.len() / width)?,
        Dense::Eigenvalues => eigenvalues(&vectors(0, side()), &vectors(1, side())),
        Dense::Orthonormalize => orthonormalize(vectors(0, width)),
    };
    out.copy_from_slice(result.as_slice());
    Ok(())
}

fn solve(mut matrix: DMatrix<f64>, mut values: DMatrix<f64>) -> Result<DMatrix<f64>, &'static str> {
    // Columns in very different units are not nearly dependent, so the units are taken out first.
    let side = matrix.nrows();
    let mut of_columns = DVector::repeat(side, 1.0);
    for _ in 0..BALANCING_ROUNDS {
        let rows = matrix.row_iter().map(|row| unit(row.amax().sqrt())).collect_vec();
        let columns = matrix.column_iter().map(|column| unit(column.amax().sqrt())).collect_vec();
        if rows.iter().chain(&columns).all(|&factor| factor == 1.0) {
            break;
        }
        for at in 0..side {
            matrix.row_mut(at).scale_mut(rows[at]);
            values.row_mut(at).scale_mut(rows[at]);
            matrix.column_mut(at).scale_mut(columns[at]);
            of_columns[at] *= columns[at];
        }
    }
    let factors = matrix.full_piv_lu();
    let pivots = factors.lu_internal().diagonal().abs();
    let least = LEAST_PIVOT.max(side as f64 * f64::EPSILON) * pivots.max();
    if pivots.min() <= least || !factors.solve_mut(&mut values) {
        return Err(
            "the matrix is singular, or so nearly that no digit of a solution is certain; \
            leave out what depends on the rest, or add a multiple of `identity`",
        );
    }
    for mut solution in values.column_iter_mut() {
        solution.component_mul_assign(&of_columns);
    }
    if values.iter().all(|value| value.is_finite()) {
        Ok(values)
    } else {
        Err("the solution overflows f64")
    }
}

fn eigenvectors(mut matrix: DMatrix<f64>, count: usize) -> Result<DMatrix<f64>, &'static str> {
    let side = matrix.nrows();
    matrix *= unit(matrix.amax());
    let allowed = MOST_ASYMMETRY * matrix.amax();
    for (row, column) in (0..side).flat_map(|row| (0..row).map(move |column| (row, column))) {
        if (matrix[(row, column)] - matrix[(column, row)]).abs() > allowed {
            return Err("the matrix is not symmetric");
        }
        // Only the lower half is read.
        matrix[(row, column)] = matrix[(row, column)].midpoint(matrix[(column, row)]);
    }
    let (_, vectors) = eigen::decomposed(matrix).ok_or("the eigenvalues did not settle")?;
    let mut vectors = vectors.resize_horizontally(count, 0.0);
    for mut vector in vectors.column_iter_mut() {
        if vector[vector.iamax()] < 0.0 {
            vector.neg_mut();
        }
    }
    Ok(vectors)
}

/// From their vectors, so that one decomposition serves both.
fn eigenvalues(matrix: &DMatrix<f64>, vectors: &DMatrix<f64>) -> DMatrix<f64> {
    let quotients = vectors.column_iter().map(|vector| vector.dot(&(matrix * vector)));
    let sorted = quotients.sorted_by(|one, other| other.total_cmp(one));
    DMatrix::from_iterator(vectors.ncols(), 1, sorted)
}

fn orthonormalize(mut vectors: DMatrix<f64>) -> DMatrix<f64> {
    for mut vector in vectors.column_iter_mut() {
        vector *= unit(vector.amax());
    }
    vectors.qr().q()
}
