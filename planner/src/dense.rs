//! The linear algebra of matrices that are held whole.

use serde::{Deserialize, Serialize};

/// The products of the groups of `per_row` values are one strip of an aggregate.
pub(crate) const MOST_PAIRED_GROUPS: u64 = 1024;

/// A function of scalars that hold matrices. Several vectors are the rows of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dense {
    /// Ones on the diagonal. It has no operand.
    Identity,
    /// Swaps the two sides.
    Transpose,
    /// For a square matrix and some vectors, the vectors that it maps to those.
    Solve,
    /// The eigenvectors of a symmetric matrix that have the greatest eigenvalues.
    Eigenvectors,
    /// The eigenvalues of a symmetric matrix, given those vectors.
    Eigenvalues,
    /// Orthonormal vectors, of which the first few span what the first few of its operand do.
    Orthonormalize,
}

impl Dense {
    /// The longest side of a square matrix. The time grows with its cube, and cannot be interrupted.
    pub const LONGEST_SIDE: u64 = 4096;

    /// Its function in the language.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Transpose => "transpose",
            Self::Solve => "solve",
            Self::Eigenvectors => "eigenvectors",
            Self::Eigenvalues => "eigenvalues",
            Self::Orthonormalize => "orthonormalize",
        }
    }

    /// Its cost, where a vectorized addition costs 1, if its first operand has these sides.
    pub(crate) fn operations(self, down: f64, across: f64) -> f64 {
        let for_each_value = match self {
            Self::Identity | Self::Transpose | Self::Eigenvalues => 10.0,
            Self::Solve => 3.0 * down,
            Self::Orthonormalize => 6.0 * down,
            Self::Eigenvectors => 15.0 * down,
        };
        for_each_value * down * across
    }
}
