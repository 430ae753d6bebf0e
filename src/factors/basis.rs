//! An orthonormal basis of the vectors of several factors, which is never formed.
//!
//! Only the coordinates of the vectors are kept. They come from the vectors' products with each other,
//! which one reading gives, so a factor may be of any length.

use std::ops::Range;

use super::{
    Effort,
    algebra::{Cholesky, Matrix, UNBLOCKED, add_gram, packing_values},
};
use crate::{
    Result,
    coordinator::Session,
    tensors::{Factor, PartReader, cut},
};

/// About how many values of the factors are held at once.
const VALUES_AT_ONCE: usize = 1 << 17;

/// The vectors of several factors of one length, one after the other.
pub(super) struct Stacked<'s> {
    pub factors: Vec<(&'s PartReader<'s>, Factor)>,
}

/// How many vectors of which length some factors have together.
#[derive(Clone, Copy)]
pub(super) struct StackedSize {
    pub vectors: usize,
    pub length: usize,
}

impl StackedSize {
    /// The coordinates of a vector.
    pub fn dimension(self) -> usize {
        self.vectors.min(self.length)
    }

    /// Whether there are so many vectors that their own values serve as coordinates.
    fn keeps_values(self) -> bool {
        self.vectors >= self.length
    }

    fn places_at_once(self) -> usize {
        (VALUES_AT_ONCE / self.vectors).clamp(64, 4096).min(self.length)
    }

    /// What one piece takes as it is read, stacked, and transposed or multiplied.
    fn piece_values(self) -> usize {
        let places = self.places_at_once();
        3 * self.vectors * (places + 8) + packing_values(places.max(self.vectors), 64, places)
    }

    /// That of [`Stacked::coordinates`].
    pub fn effort_of_coordinates(self) -> Effort {
        let Self { vectors, length } = self;
        if self.keeps_values() {
            return Effort::of_products((8 * vectors * length) as f64, 3 * vectors * (length + 8));
        }
        let squares = vectors as f64 * vectors as f64;
        let of_gram = length as f64 * (0.6 * squares + 20.0 * vectors as f64);
        let of_cholesky = UNBLOCKED * squares * vectors as f64 / 2.0;
        Effort::of_products(of_gram + of_cholesky, 4 * vectors * vectors + self.piece_values())
    }

    /// That of [`Stacked::expand`] for so many vectors.
    pub fn effort_of_expanding(self, count: usize) -> Effort {
        let held = 4 * self.vectors * self.dimension()
            + 3 * count * (self.dimension() + self.places_at_once())
            + self.piece_values();
        Effort::of_products(self.length as f64 * (self.vectors * (count + 20)) as f64, held)
    }
}

impl Stacked<'_> {
    pub fn size(&self) -> StackedSize {
        let vectors = self.factors.iter().map(|(_, factor)| factor.rank).sum();
        StackedSize { vectors, length: self.factors[0].1.length }
    }

    /// Some places of all the vectors, with a row for each vector.
    pub fn read(&self, places: Range<usize>) -> Result<Matrix> {
        let mut matrix = Matrix::zeros(self.size().vectors, places.len());
        let mut stored = Vec::new();
        let mut first = 0;
        for (reader, factor) in &self.factors {
            let [to_vector, to_place] = reader.factor(factor, places.clone(), &mut stored)?;
            let columns = matrix.as_mut_slice().chunks_exact_mut(self.size().vectors);
            for (place, column) in columns.enumerate() {
                for (vector, value) in column[first..][..factor.rank].iter_mut().enumerate() {
                    *value = stored[vector * to_vector + place * to_place];
                }
            }
            first += factor.rank;
        }
        Ok(matrix)
    }

    /// A row of coordinates for each vector, and the vectors that span the others. A vector that is not
    /// finite gets NaNs, and changes nothing for the others.
    pub fn coordinates(&self, session: &Session<'_>) -> Result<(Matrix, Vec<usize>)> {
        let size = self.size();
        if size.keeps_values() {
            return Ok((self.read(0..size.length)?, Vec::new()));
        }
        let mut gram = Matrix::zeros(size.vectors, size.vectors);
        for places in cut(0..size.length, size.places_at_once()) {
            session.go_on()?;
            add_gram(&mut gram, &self.read(places)?);
        }
        gram.fill_lower_triangle_with_upper_triangle();
        // As unit vectors, each keeps its digits beside an enormous one.
        let norms = gram.diagonal().map(f64::sqrt);
        let counts = |vector: usize| norms[vector].is_normal();
        let cosines = gram.map_with_location(|row, column, product| {
            if counts(row) && counts(column) { product / norms[row] / norms[column] } else { 0.0 }
        });
        let Cholesky { lower, pivots } = Cholesky::new(&cosines);
        let mut coordinates = lower.resize_horizontally(size.dimension(), 0.0);
        for (mut row, norm) in coordinates.row_iter_mut().zip(norms.iter()) {
            row *= *norm;
        }
        Ok((coordinates, pivots))
    }

    /// Makes the vectors whose coordinates are the columns of `wanted`. `coordinates` and `pivots` are what
    /// [`coordinates`](Self::coordinates) gave. `visit` gets some places of all of them, a row for each.
    pub fn expand(
        &self,
        coordinates: &Matrix,
        pivots: &[usize],
        wanted: &Matrix,
        visit: &mut dyn FnMut(Range<usize>, &Matrix) -> Result<()>,
    ) -> Result<()> {
        let size = self.size();
        if size.keeps_values() {
            return visit(0..size.length, &wanted.transpose());
        }
        let triangle = coordinates.columns(0, pivots.len()).select_rows(pivots);
        let shares = triangle.tr_solve_lower_triangular(&wanted.rows(0, pivots.len()));
        let shares = shares.expect("no pivot is 0").transpose();
        for places in cut(0..size.length, size.places_at_once()) {
            let spanning = self.read(places.clone())?.select_rows(pivots);
            visit(places, &(&shares * spanning))?;
        }
        Ok(())
    }
}
