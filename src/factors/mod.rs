//! The linear algebra of low-rank tensors: their cores, and the best factors of a result.
//!
//! Sizes that decide how sums are cut follow from the shapes alone, so no budget and no number of threads
//! changes a bit. Nothing here knows an adapter's format, a job or a plan.

mod algebra;
mod basis;
mod cores;
mod leading;

use aggplan_planner::PRODUCT_OPERATIONS;
pub(crate) use algebra::Matrix;
pub(crate) use cores::{Bases, Cores, Member, Side, Spans};
pub(crate) use leading::{Decomposition, Rows, Wanted};

/// What some work on one tensor takes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    /// Its cost, where a vectorized addition costs 1.
    pub operations: f64,
    /// The most that it holds.
    pub bytes: u64,
}

impl Effort {
    /// Of so many multiplications in products of matrices, while it holds so many values.
    fn of_products(multiplications: f64, values: usize) -> Self {
        Self { operations: multiplications * PRODUCT_OPERATIONS, bytes: 8 * values as u64 }
    }

    /// That of this work and then some other.
    pub fn then(self, later: Self) -> Self {
        Self { operations: self.operations + later.operations, bytes: self.bytes.max(later.bytes) }
    }
}
