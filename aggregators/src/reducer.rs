//! The contract of a reduction within rows, which turns some columns of each row into a result.
//!
//! A reducer does not know whether those columns are a whole row or one tensor of it. The runtime
//! cuts them into runs, which it reduces one by one and merges from left to right.

use alloc::vec::Vec;
use core::ops::Range;

use crate::{
    Buffer, Result, ResultKind, SparseTile, Tile, Unrounded, error::invalid, partners::Partners,
};

/// The columns of a leaf. Leaves are combined in a [`Tree`](crate::tree::Tree), so any aligned run
/// of 2^k of them can be reduced by itself, with the same bits.
pub const LEAF_COLUMNS: usize = 4096;

/// The arithmetic of one reduction within rows.
///
/// Its result must depend on the values and their columns alone, never on how they were cut into tiles.
pub trait Reducer: Send {
    /// What a planner must know of it.
    fn describe(&self) -> ReducerDescription;

    /// Starts on a run, and forgets the last one.
    fn begin(&mut self, run: &ColumnRun);

    /// Takes the parameters of one row of the run, before any tile of that row.
    fn set_parameters(&mut self, _row: usize, _parameters: &[f64]) {}

    /// The columns that it must be given in the round that starts now, in order, if not all.
    fn wanted_columns(&self) -> Option<Vec<Range<u64>>> {
        None
    }

    /// Takes in a tile. The tiles of each row come from left to right, and none crosses a leaf.
    /// `scratch` may grow to an f64 for each value.
    fn feed(&mut self, terms: &Terms<'_>, scratch: &mut Buffer);

    /// Called after the run's last tile. If it returns true, it needs another round.
    fn next_round(&mut self) -> bool {
        false
    }

    /// Ends the run, which may have no columns.
    fn end(&mut self);

    /// The partial result of each row of the run that has ended, side by side.
    fn partials(&self) -> &[u8];

    /// Takes the partial results of a later run of the same rows into those of an earlier one.
    fn merge(&self, earlier: &mut [u8], later: &[u8]);

    /// Appends the results that some partial results stand for.
    fn finish(&self, partials: &[u8], results: &mut Unrounded);

    /// Appends the results of whole sparse rows, if its description says that it takes them.
    fn reduce_sparse(
        &self,
        _rows: &SparseTile<'_>,
        _partner: SparsePartner<'_>,
        _results: &mut Vec<f64>,
    ) -> Result<()> {
        Err(invalid!("the reduction takes no sparse rows"))
    }
}

/// What a [`Reducer`] is made for.
#[derive(Debug, Clone, Copy)]
pub struct ReducerSpec {
    /// The most columns that one result is made of.
    pub longest: u64,
    /// The rows that each row is paired with, for a reduction that has a result for each pair.
    pub partners: usize,
    /// Whether those partners are the rows themselves, and each run has all of the rows.
    pub is_symmetric: bool,
    /// Whether it may hold what it takes to need any run only once.
    pub has_room: bool,
}

/// What a planner must know of a [`Reducer`]. The sizes are promises, on which the memory budget rests.
#[derive(Debug, Clone, PartialEq)]
pub struct ReducerDescription {
    /// Whether the columns of a result can be cut into runs. If not, they are one run.
    pub mergeable: bool,
    /// The most columns of a run that it expects to need only once. A longer run takes two rounds.
    pub columns_at_once: u64,
    /// The further bytes for each column of a row that it holds if it [has room](ReducerSpec::has_room).
    pub bytes_at_once: f64,
    /// Which numbers it reports. [`ResultKind::Integer`] holds only if all the values are integers.
    pub result: ResultKind,
    /// Whether a result is suspect whenever a value was NaN or infinite.
    pub notices_non_finite: bool,
    /// Whether [`Reducer::reduce_sparse`] takes rows.
    pub takes_sparse: bool,
    /// A tile must start at a multiple of so many columns of its run.
    pub lanes: usize,
    /// The cost of each value, where a vectorized addition costs 1.
    pub operations: f64,
    /// The cost of starting on one row of a tile.
    pub starting_operations: f64,
    /// The further cost of ending one row of a run.
    pub ending_operations: f64,
    /// What it holds for each row, with its partial result. A run of several leaves holds one more
    /// partial result for each binary digit of their number.
    pub row_bytes: u64,
    /// How many of those bytes it reads and writes for each tile.
    pub folded_bytes: u64,
    /// The bytes of the partial result of one row.
    pub partial_bytes: u64,
    /// The bytes of one column of its packed partners.
    pub partner_bytes: u64,
}

/// Some stretches of the columns of a run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sample {
    /// The columns of the run.
    pub columns: u64,
    /// How many stretches there are.
    pub count: u64,
    /// The columns of each.
    pub length: u64,
}

impl Sample {
    /// One in each equal part of the run, in order. Its place there is scattered, so that it falls into
    /// step with no row of a matrix.
    pub fn stretches(self) -> impl Iterator<Item = Range<u64>> {
        let part = self.columns / self.count;
        (0..self.count).map(move |index| {
            let scattered = index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
            let start = index * part + scattered % (part - self.length + 1);
            start..start + self.length
        })
    }
}

/// Some adjacent columns of some rows.
#[derive(Debug, Clone, Copy)]
pub struct ColumnRun {
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub columns: u64,
    /// The index of its first column among those of its result.
    pub first_column: u64,
}

/// One tile of a [`ColumnRun`].
#[derive(Debug, Clone, Copy)]
pub struct Terms<'t> {
    /// Its first row within the run.
    pub row: usize,
    /// Its first column within the run.
    pub column: usize,
    /// The values.
    pub values: Tile<'t>,
    /// What they are combined with.
    pub partner: Partner<'t>,
}

/// What the values of a tile are combined with, so that the terms of a reduction are never stored.
#[derive(Debug, Clone, Copy)]
pub enum Partner<'t> {
    /// Nothing.
    None,
    /// A tile with one row or with as many as the values, which are floats.
    Values(Tile<'t>),
    /// Each of some rows, from this column of them on.
    Rows(&'t Partners, usize),
}

/// What sparse rows are combined with.
#[derive(Debug)]
pub enum SparsePartner<'p> {
    /// Nothing.
    None,
    /// One dense row.
    Values {
        /// Its values.
        values: &'p [f64],
        /// The sum of their squares.
        square: f64,
    },
    /// Each of some rows.
    Rows(&'p mut Partners),
}
