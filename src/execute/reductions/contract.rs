//! The contract by which a worker and a master drive every aggregate, across rows or within them.

use std::any::Any;

use aggplan_aggregators::{Buffer, SparseTile, Tile, Unrounded};
use aggplan_planner::{NodeId, Operand};

use crate::{
    Error, Result,
    execute::{
        delivery::Delivery,
        kernels::Scratch,
        ranges::{Area, ColumnRange, Section, TileOrigin, TileShape},
        round::Round,
        stop::Stop,
    },
};

/// The state of one aggregate of a round: describe, begin, feed, merge, finish.
///
/// One that lies along the sweep is begun and finished for each block. Any other is begun for each task,
/// and leaves a [`partial`](Self::partial) result, which the master merges with the others and finishes.
pub(in crate::execute) trait Reduction: Any + Send {
    /// How it is to be fed.
    fn describe(&self) -> Feeding {
        Feeding::Tiles { partners: None }
    }

    /// Starts on a block or a task, and forgets the last one.
    fn begin(&mut self, round: &Round<'_>, section: &Section);

    /// Takes all of an area of the partners that its description names, before the tiles of that area.
    fn pack(
        &mut self,
        _round: &Round<'_>,
        _area: &Area,
        _partners: &Tile<'_>,
        _scratch: &mut Scratch,
    ) {
    }

    /// Takes in the operands' values at one position. If it passes over missing values, the stack comes last.
    fn feed(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()>;

    /// The buffer that it makes its results in as it is fed, if it does. A register may take its place.
    fn result_buffer(&mut self) -> Option<&mut Buffer> {
        None
    }

    /// Takes in a block of sparse rows.
    fn feed_sparse(
        &mut self,
        _round: &Round<'_>,
        _operands: &SparseOperands<'_>,
        _scratch: &mut Scratch,
    ) -> Result<(), Stop> {
        unreachable!("the format check lets sparse rows reach only what takes them")
    }

    /// Counts rows of weight 0 in place of being fed them, if it can.
    fn pass_over(&mut self, _rows: u64) -> bool {
        false
    }

    /// Called after the last tile. If it returns true, it must be fed all its tiles again.
    fn next_round(&mut self) -> bool {
        false
    }

    /// If it is fed [by itself](Feeding::ByItself), the columns of the block to scan for it next.
    fn next_scan(&mut self, _round: &Round<'_>) -> Option<Vec<ColumnRange>> {
        None
    }

    /// Takes out what it has been fed since it was begun.
    fn partial(&mut self, _round: &Round<'_>) -> Result<Box<dyn Reduction>> {
        unreachable!("only what lies across the sweep has partial results")
    }

    /// Takes the partial result of a later task into this one.
    fn merge(&mut self, _round: &Round<'_>, _later: Box<dyn Reduction>) -> Result<()> {
        unreachable!("only what lies across the sweep has partial results")
    }

    /// Appends a partial result to a message for the driver.
    fn save(&mut self, _round: &Round<'_>, _bytes: &mut Vec<u8>) -> Result<()> {
        unreachable!("only what lies across the sweep has partial results")
    }

    /// Restores what [`save`](Self::save) wrote from the front of `bytes`, once it is begun on the same task.
    fn load(&mut self, _round: &Round<'_>, _bytes: &mut &[u8]) -> Result<()> {
        unreachable!("only what lies across the sweep has partial results")
    }

    /// Hands out what it has been fed, in small pieces, and can be fed on.
    fn copy_out(
        &mut self,
        _round: &Round<'_>,
        _take: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        Err(Error::invalid("this program holds its rows in a way that cannot be saved"))
    }

    /// Takes in the pieces of [`copy_out`](Self::copy_out) as its next rows.
    fn copy_in(
        &mut self,
        _round: &Round<'_>,
        _next: &mut dyn FnMut() -> Result<Vec<u8>>,
    ) -> Result<()> {
        Err(Error::invalid("this program holds its rows in a way that cannot be merged"))
    }

    /// Delivers its result.
    fn finish(&mut self, delivery: &mut Delivery<'_>) -> Result<(), Stop>;
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::execute) enum Feeding {
    /// The tiles of the scan that it shares with the rest of its stage.
    Tiles { partners: Option<Operand> },
    /// The tiles of scans of its own, which it asks for.
    ByItself,
    /// The whole block as one tile, just before it is finished.
    WholeBlock,
}

/// Where the values of one call are.
pub(in crate::execute) struct Position {
    pub origin: TileOrigin,
    /// That of the call's result, unless it is an aggregate.
    pub shape: TileShape,
    /// Which of the block's column ranges they are in.
    pub range: usize,
    /// Their first column within their area.
    pub column_in_area: usize,
}

pub(in crate::execute) struct SparseOperands<'o> {
    pub rows: SparseTile<'o>,
    /// The other operands, whole, unless they are worked into the rows already.
    pub others: &'o [Tile<'o>],
    /// If the first of those is one dense row, its values as f64 and the sum of their squares.
    pub dense_row: Option<(&'o [f64], f64)>,
}

/// The partial result of a later task, as the type that made it.
pub(super) fn downcast<T: Reduction>(later: Box<dyn Reduction>) -> Box<T> {
    let later: Box<dyn Any> = later;
    later.downcast().expect("all tasks of a round have one schedule")
}

/// Refuses a result of another size than an aggregator was made for.
pub(super) fn check_size(
    round: &Round<'_>,
    id: NodeId,
    result: &Unrounded,
    values: usize,
) -> Result<()> {
    if result.floats.len() == values && [0, values].contains(&result.integers.len()) {
        return Ok(());
    }
    Err(round.env.failure(id, format!("the aggregator did not report {values} values")))
}
