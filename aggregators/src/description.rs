//! What an aggregator tells a planner of its costs and its abilities.

use alloc::string::String;

/// What a planner must know of an aggregator, for a given intrinsic and number of rows.
///
/// The sizes are promises: a memory budget holds only if the aggregator keeps to them.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Description {
    /// Whether a state summarizes its rows. If not, it needs whole columns, and a runtime gives all
    /// the rows to one aggregator.
    pub mergeable: bool,
    /// Whether another order of the rows changes the result by more than rounding.
    pub depends_on_order: bool,
    /// The heap that one accumulator holds.
    pub state: Size,
    /// The bytes that it allocates for the length of one call.
    pub scratch_bytes: u64,
    /// Whether [`Accumulator::finish_tile`](crate::Accumulator::finish_tile) works without state.
    pub reads_tiles_in_place: bool,
    /// The cost of each input value, where a vectorized addition costs 1.
    pub operations: f64,
    /// Which numbers it reports.
    pub result: ResultKind,
    /// Whether it sets [`Unrounded::suspect`](crate::Unrounded::suspect) whenever an input was NaN
    /// or infinite, so that a runtime need not look at the inputs itself.
    pub notices_non_finite: bool,
    /// Whether [`Accumulator::fold_sparse`](crate::Accumulator::fold_sparse) takes rows.
    pub takes_sparse: bool,
    /// The further bytes that it holds for each column, and each group, once it has taken sparse rows.
    pub sparse_bytes: u64,
    /// Whether it can multiply each row by a factor as it takes it in, so that no product is stored.
    pub takes_factors: bool,
    /// Whether [`Accumulator::fold_at_once`](crate::Accumulator::fold_at_once) gives results.
    pub folds_at_once: bool,
    /// If [`Factory::create_grouped`](crate::Factory::create_grouped) makes one, its bytes for each
    /// column of each group. It may take 8 more for each group, or with missing values for each of those.
    pub grouped_bytes: Option<u64>,
    /// How often it expects to be given its rows: see
    /// [`Accumulator::next_round`](crate::Accumulator::next_round).
    pub rounds: u32,
    /// The URI of an aggregator with the same result and less state, which takes several rounds.
    pub in_rounds: Option<String>,
}

impl Description {
    /// Describes a mergeable aggregator that reports floats.
    pub fn new(state: Size, operations: f64) -> Self {
        Self {
            mergeable: true,
            depends_on_order: false,
            state,
            scratch_bytes: 0,
            reads_tiles_in_place: false,
            operations,
            result: ResultKind::Fraction,
            notices_non_finite: false,
            takes_sparse: false,
            sparse_bytes: 0,
            takes_factors: false,
            folds_at_once: false,
            grouped_bytes: None,
            rounds: 1,
            in_rounds: None,
        }
    }
}

/// A number of bytes, as a formula of the number of columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Size {
    /// The bytes at any width.
    pub fixed: u64,
    /// The bytes for each column.
    pub per_column: u64,
}

impl Size {
    /// Makes the formula `fixed + per_column * columns`.
    pub fn new(fixed: u64, per_column: u64) -> Self {
        Self { fixed, per_column }
    }
}

/// Which numbers an aggregator reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResultKind {
    /// Any number, such as a mean.
    Fraction,
    /// Any number, with what it takes to round it correctly to any dtype.
    Rounded,
    /// Exact integers, such as the sum of integers.
    Integer,
    /// A number of rows, which is an integer whatever the dtype of the values.
    Count,
}
