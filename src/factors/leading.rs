//! The best approximation of a matrix at some rank, from its leading singular vectors.
//!
//! The matrix is only ever read some rows at a time. A narrow one is read once for the products of its
//! columns, and a wide one again and again, by the block Lanczos method with restarts.

use super::{
    Effort,
    algebra::{
        Cholesky, Matrix, NEGLIGIBLE, UNBLOCKED, add_gram, beside, eigen, orthonormal,
        packing_values,
    },
};
use crate::{Result, tensors::cut};

/// About how many values of the matrix are held at once.
const VALUES_AT_ONCE: usize = 1 << 18;
/// Up to so many columns, their products cost less than Lanczos' readings.
const MOST_DIRECT_COLUMNS: usize = 512;
/// Lanczos keeps at most so many blocks, and starts again from the best half.
const MOST_BLOCKS: usize = 6;
const MOST_READINGS: usize = 200;
/// About as many as a spectrum without a gap takes.
const USUAL_READINGS: f64 = 30.0;
/// A singular vector is found once it is off by this share of the largest singular value.
const TOLERANCE: f64 = 1e-6;

/// A matrix that can be read again and again.
pub(crate) struct Rows<'r> {
    pub height: usize,
    pub width: usize,
    /// Reads whole rows, from the value at an index on.
    pub read: &'r dyn Fn(usize, &mut [f64]) -> Result<()>,
}

/// The rank of an approximation.
#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    /// That of the matrix, which is at most this. Zeros get the rank 1.
    Exact { most: usize },
    /// This one, even if some of the vectors add nothing.
    Rank(usize),
}

/// `left` times the transpose of `right`, whose columns are orthonormal as far as there is room.
pub(crate) struct Decomposition {
    /// Its columns are orthogonal, and the longest comes first.
    pub left: Matrix,
    pub right: Matrix,
    /// The squared norm of the matrix, and that of what the approximation lacks.
    pub square: f64,
    pub lost_square: f64,
    /// Whether the search for the vectors met its tolerance.
    pub has_settled: bool,
}

/// Eigenvectors of the products of the columns, with their eigenvalues from the largest down.
struct Found {
    values: Vec<f64>,
    vectors: Matrix,
    has_settled: bool,
}

impl Wanted {
    pub fn most(self) -> usize {
        let (Self::Exact { most } | Self::Rank(most)) = self;
        most
    }

    /// A few more vectors than are wanted widen the gap on which Lanczos' speed depends.
    fn block(self) -> usize {
        self.most() + (self.most() / 4).max(8)
    }

    fn is_direct(self, width: usize) -> bool {
        width <= MOST_DIRECT_COLUMNS.max((MOST_BLOCKS + 2) * self.block())
    }

    /// That of a matrix of this size.
    pub fn effort(self, height: usize, width: usize) -> Effort {
        let rank = self.most();
        let at_once = rows_at_once(height, width);
        let values = height as f64 * width as f64;
        let held = 3 * at_once * width
            + packing_values(width.max(at_once), 64, width.max(at_once))
            + 3 * rank * (height + width);
        let cube = |size: usize| 8.0 * UNBLOCKED * (size as f64).powi(3);
        if self.is_direct(width) {
            let products = values * (width + rank + 40) as f64 + cube(width.min(height));
            return Effort::of_products(products, held + 5 * width * width);
        }
        let block = self.block();
        let kept = MOST_BLOCKS * block;
        let of_reading =
            values * (2 * block + 20) as f64 + cube(kept) + (2 * width * kept * kept) as f64;
        let readings = if matches!(self, Self::Exact { .. }) { 3.0 } else { USUAL_READINGS };
        Effort::of_products(readings * of_reading, held + 5 * kept * (width + kept))
    }
}

fn rows_at_once(height: usize, width: usize) -> usize {
    (VALUES_AT_ONCE / width).max(16).min(height)
}

impl Rows<'_> {
    /// Visits the number of a row, and the rows from there on as the columns of a matrix.
    fn scan(&self, mut visit: impl FnMut(usize, &Matrix)) -> Result<()> {
        let mut piece = Matrix::zeros(self.width, rows_at_once(self.height, self.width));
        for rows in cut(0..self.height, piece.ncols()) {
            piece.resize_horizontally_mut(rows.len(), 0.0);
            (self.read)(rows.start * self.width, piece.as_mut_slice())?;
            visit(rows.start, &piece);
        }
        Ok(())
    }

    /// Nothing, if the matrix or the sum of its squares is not finite.
    pub fn decompose(&self, wanted: Wanted) -> Result<Option<Decomposition>> {
        let mut square = 0.0;
        self.scan(|_, rows| square += rows.norm_squared())?;
        if !square.is_finite() {
            return Ok(None);
        }
        let found = if square == 0.0 {
            Found { values: Vec::new(), vectors: Matrix::zeros(self.width, 0), has_settled: true }
        } else if wanted.is_direct(self.width) {
            self.directly(wanted.most())?
        } else {
            self.by_lanczos(wanted, square)?
        };
        let counts = |&&value: &&f64| value > NEGLIGIBLE * found.values[0];
        let needed = found.values.iter().take(wanted.most()).take_while(counts).count();
        let rank = match wanted {
            Wanted::Exact { .. } => needed.max(1),
            Wanted::Rank(rank) => rank,
        };
        // A vector that adds nothing still gets a direction, in which training can go on.
        let vectors = found.vectors.resize_horizontally(needed, 0.0);
        let right = orthonormal(vectors.resize_horizontally(rank.min(self.width), 0.0));
        let mut left = Matrix::zeros(self.height, rank);
        let transposed = right.columns(0, needed).transpose();
        self.scan(|first, rows| {
            let products = (&transposed * rows).transpose();
            left.view_mut((first, 0), products.shape()).copy_from(&products);
        })?;
        // What is left of the subtraction for a whole matrix is rounding.
        let lost_square = square - left.norm_squared();
        let is_whole = needed < wanted.most() || lost_square < 100.0 * NEGLIGIBLE * square;
        Ok(Some(Decomposition {
            left,
            right: right.resize_horizontally(rank, 0.0),
            square,
            lost_square: if is_whole { 0.0 } else { lost_square },
            has_settled: found.has_settled,
        }))
    }

    fn directly(&self, most: usize) -> Result<Found> {
        let mut gram = Matrix::zeros(self.width, self.width);
        self.scan(|_, rows| add_gram(&mut gram, rows))?;
        gram.fill_lower_triangle_with_upper_triangle();
        // The eigenvalues are then those of a matrix that is only as large as the rank.
        let lower = Cholesky::new(&gram).lower;
        drop(gram);
        let (values, vectors) = eigen(lower.transpose() * &lower)?;
        let vectors = lower * vectors.columns(0, most.min(values.len()));
        Ok(Found { values, vectors, has_settled: true })
    }

    /// The products of the columns with each other, times some vectors.
    fn gram_times(&self, vectors: &Matrix) -> Result<Matrix> {
        let transposed = vectors.transpose();
        let mut sums = Matrix::zeros(self.width, vectors.ncols());
        self.scan(|_, rows| sums.gemm(1.0, rows, &(&transposed * rows).transpose(), 1.0))?;
        Ok(sums)
    }

    /// `square` is the squared norm of the matrix.
    fn by_lanczos(&self, wanted: Wanted, square: f64) -> Result<Found> {
        let block = wanted.block();
        let mut noise = Noise::default();
        let mut basis = Matrix::zeros(self.width, 0);
        let mut images = basis.clone();
        let mut next = noise.matrix(self.width, block);
        for reading in 1.. {
            // One projection leaves its own rounding, which the second takes away.
            for _ in 0..2 {
                let shares = (next.transpose() * &basis).transpose();
                next = orthonormal(next - &basis * shares);
            }
            images = beside(images, &(self.gram_times(&next)? / square));
            basis = beside(basis, &next);
            let (values, shares) = eigen(basis.transpose() * &images)?;
            let best = shares.columns(0, block);
            let vectors = &basis * best;
            let mut residuals = &images * best;
            for (at, mut residual) in residuals.column_iter_mut().enumerate() {
                residual.axpy(-values[at], &vectors.column(at), 1.0);
            }
            let has_settled = (0..wanted.most()).all(|at| {
                let singular = values[at].max(NEGLIGIBLE * values[0]).sqrt();
                residuals.column(at).norm() <= TOLERANCE * values[0].sqrt() * singular
            });
            if has_settled || reading == MOST_READINGS {
                return Ok(Found { values, vectors, has_settled });
            }
            if basis.ncols() == MOST_BLOCKS * block {
                let kept = shares.columns(0, MOST_BLOCKS / 2 * block);
                basis = &basis * kept;
                images = &images * kept;
            }
            // A residual of exactly 0 would give no new direction.
            next = residuals + noise.matrix(self.width, block) * (1e-18 * values[0]);
        }
        unreachable!("the limit on readings is reached first")
    }
}

/// Numbers without a pattern from -1 to 1, which are the same in every run.
#[derive(Default)]
struct Noise(u64);

impl Noise {
    fn matrix(&mut self, rows: usize, columns: usize) -> Matrix {
        Matrix::from_fn(rows, columns, |_, _| {
            // Knuth's linear congruential generator, of which the high bits are good.
            self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (self.0 as i64 >> 11) as f64 / (1u64 << 52) as f64
        })
    }
}
