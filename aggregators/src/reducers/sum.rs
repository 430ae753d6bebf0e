//! The sum within each row: of floats in sixteen lanes, and of integers exactly. With a partner, it
//! is the sum of the products.

use alloc::{boxed::Box, vec::Vec};

use super::leaves::{self, EMPTY_LANES, Leaves, Partial};
use crate::{
    Buffer, Level, Result, ResultKind, SparseTile, Unrounded,
    kernels::{Lanes, RowKernel, reduce_rows},
    reducer::{ColumnRun, Partner, Reducer, ReducerDescription, ReducerSpec, SparsePartner, Terms},
};

struct Sum {
    level: Level,
    /// The open leaf of each row.
    lanes: Vec<Lanes>,
    leaves: Leaves,
}

pub(super) fn create(level: Level, _: &ReducerSpec) -> Box<dyn Reducer> {
    Box::new(Sum { level, lanes: Vec::new(), leaves: Leaves::default() })
}

fn combine(left: Partial, right: Partial) -> Partial {
    match left.integer().zip(right.integer()) {
        Some((left, right)) => exact(left + right),
        None => Partial::new(left.float + right.float, None),
    }
}

fn exact(sum: i128) -> Partial {
    Partial::new(sum as f64, Some(sum))
}

impl Sum {
    fn add_floats(&mut self, terms: &Terms<'_>, scratch: &mut Buffer) {
        let values = &terms.values;
        let lanes = &mut self.lanes[leaves::rows_of(terms)];
        if leaves::starts_leaf(terms) {
            lanes.fill(EMPTY_LANES);
        }
        if let Partner::Values(partner) = terms.partner {
            let partner = partner.widened(self.level, scratch);
            reduce_rows(self.level, RowKernel::Products, values, &partner, lanes);
        } else {
            reduce_rows(self.level, RowKernel::Values, values, values, lanes);
        }
        if self.leaves.ends_leaf(terms) {
            for (partial, lanes) in self.leaves.open(terms).iter_mut().zip(lanes) {
                *partial = Partial::new(leaves::total(lanes), None);
            }
        }
    }

    fn add_integers(&mut self, terms: &Terms<'_>) {
        let values = &terms.values;
        for (row, partial) in self.leaves.open(terms).iter_mut().enumerate() {
            let integers = (0..values.columns()).filter_map(|column| values.integer(row, column));
            let sum = exact(integers.sum());
            *partial = if leaves::starts_leaf(terms) { sum } else { combine(*partial, sum) };
        }
    }
}

impl Reducer for Sum {
    fn describe(&self) -> ReducerDescription {
        ReducerDescription {
            notices_non_finite: true,
            takes_sparse: true,
            ..Leaves::describe(ResultKind::Integer, 1.5, size_of::<Lanes>())
        }
    }

    fn begin(&mut self, run: &ColumnRun) {
        leaves::make_room(&mut self.lanes, run.rows, EMPTY_LANES);
        self.leaves.begin(run);
    }

    fn feed(&mut self, terms: &Terms<'_>, scratch: &mut Buffer) {
        if terms.values.dtype().is_float() {
            self.add_floats(terms, scratch);
        } else {
            self.add_integers(terms);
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
            SparsePartner::Values { values, .. } => rows.dot_rows(values, results),
            _ => rows.sums(results),
        }
        Ok(())
    }
}
