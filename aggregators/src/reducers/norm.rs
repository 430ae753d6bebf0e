//! The Euclidean norm of each row, which overflows only if the norm itself does. With a partner, it
//! is the norm of the differences.

use alloc::{boxed::Box, vec::Vec};

use super::leaves::{self, EMPTY_LANES, Leaves, Partial};
use crate::{
    Buffer, Level, Result, ResultKind, SparseTile, Tile, Unrounded,
    kernels::{LANES, Lanes, RowKernel, reduce_rows},
    reducer::{ColumnRun, Partner, Reducer, ReducerDescription, ReducerSpec, SparsePartner, Terms},
};

/// A sum of squares past this is redone on smaller values, before it can overflow.
const SQUARES_LIMIT: f64 = 1e300;
/// 2^-600. Scaling by a power of two does not round.
const SHRINK: f64 = f64::from_bits((1023 - 600) << 52);
/// The lanes of so many rows are set aside, in case their squares must be redone.
const ROWS_AT_ONCE: usize = 8;

struct Norm {
    level: Level,
    /// The sums of squares of each row's open leaf, and whether they are of shrunk values.
    lanes: Vec<Lanes>,
    is_shrunk: Vec<bool>,
    leaves: Leaves,
}

pub(super) fn create(level: Level, _: &ReducerSpec) -> Box<dyn Reducer> {
    Box::new(Norm { level, lanes: Vec::new(), is_shrunk: Vec::new(), leaves: Leaves::default() })
}

fn combine(left: Partial, right: Partial) -> Partial {
    // `hypot` would let an infinity hide a NaN.
    let has_nan = (left.float + right.float).is_nan();
    Partial::new(if has_nan { f64::NAN } else { libm::hypot(left.float, right.float) }, None)
}

impl Norm {
    /// Adds the squares of at most [`ROWS_AT_ONCE`] rows of floats.
    fn add(&mut self, first_row: usize, values: &Tile<'_>, center: Option<Tile<'_>>) {
        let lanes = &mut self.lanes[first_row..][..values.rows()];
        let mut before = [EMPTY_LANES; ROWS_AT_ONCE];
        before[..lanes.len()].copy_from_slice(lanes);
        match &center {
            Some(center) => {
                reduce_rows(self.level, RowKernel::SquaredDifferences, values, center, lanes)
            }
            None => reduce_rows(self.level, RowKernel::Squares, values, values, lanes),
        }
        for (row, lanes) in lanes.iter_mut().enumerate() {
            let is_shrunk = &mut self.is_shrunk[first_row + row];
            let is_enormous = lanes.0.iter().fold(false, |any, &sum| any | (sum > SQUARES_LIMIT));
            if !*is_shrunk && !is_enormous {
                continue;
            }
            let factor = if *is_shrunk { 1.0 } else { SHRINK };
            *lanes = Lanes(before[row].0.map(|sum| sum * factor * factor));
            *is_shrunk = true;
            for column in 0..values.columns() {
                let center = center.map_or(0.0, |it| it.float(row.min(it.rows() - 1), column));
                let term = (values.float(row, column) - center) * SHRINK;
                lanes.0[column % LANES] += term * term;
            }
        }
    }
}

impl Reducer for Norm {
    fn describe(&self) -> ReducerDescription {
        ReducerDescription {
            notices_non_finite: true,
            takes_sparse: true,
            ..Leaves::describe(ResultKind::Fraction, 1.5, size_of::<Lanes>() + size_of::<bool>())
        }
    }

    fn begin(&mut self, run: &ColumnRun) {
        leaves::make_room(&mut self.lanes, run.rows, EMPTY_LANES);
        leaves::make_room(&mut self.is_shrunk, run.rows, false);
        self.leaves.begin(run);
    }

    fn feed(&mut self, terms: &Terms<'_>, scratch: &mut Buffer) {
        let rows = leaves::rows_of(terms);
        if leaves::starts_leaf(terms) {
            self.lanes[rows.clone()].fill(EMPTY_LANES);
            self.is_shrunk[rows.clone()].fill(false);
        }
        let mut values = terms.values;
        let mut center = None;
        if let Partner::Values(partner) = terms.partner {
            center = Some(partner.widened(self.level, scratch));
        } else if !values.dtype().is_float() {
            values = values.widened(self.level, scratch);
        }
        let columns = 0..values.columns();
        for start in (0..values.rows()).step_by(ROWS_AT_ONCE) {
            let some = start..values.rows().min(start + ROWS_AT_ONCE);
            let center = center.map(|center| match center.rows() {
                1 => center,
                _ => center.part(some.clone(), columns.clone()),
            });
            self.add(terms.row + start, &values.part(some, columns.clone()), center);
        }
        if self.leaves.ends_leaf(terms) {
            for (partial, row) in self.leaves.open(terms).iter_mut().zip(rows) {
                let norm = libm::sqrt(leaves::total(&self.lanes[row]));
                *partial =
                    Partial::new(if self.is_shrunk[row] { norm / SHRINK } else { norm }, None);
            }
        }
        self.leaves.close(terms, combine);
    }

    fn end(&mut self) {
        self.leaves.end(0.0, combine);
    }

    fn partials(&self) -> &[u8] {
        self.leaves.partials()
    }

    fn merge(&self, earlier: &mut [u8], later: &[u8]) {
        leaves::merge(earlier, later, combine);
    }

    fn finish(&self, partials: &[u8], results: &mut Unrounded) {
        leaves::finish(partials, results);
    }

    fn reduce_sparse(
        &self,
        rows: &SparseTile<'_>,
        partner: SparsePartner<'_>,
        results: &mut Vec<f64>,
    ) -> Result<()> {
        match partner {
            SparsePartner::Values { values, square } => rows.distances(values, square, results),
            _ => rows.norms(results),
        }
        Ok(())
    }
}
