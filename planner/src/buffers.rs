//! The memory that a plan node takes while it runs, as a list.
//!
//! The search adds the list up to check a candidate against the budget. The chosen plan keeps it, and
//! each worker of the runtime allocates its buffers from it.

use serde::{Deserialize, Serialize};

/// One entry of the list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlannedBuffer {
    /// What it is for.
    pub purpose: Purpose,
    /// The most that it holds.
    pub bytes: u64,
}

/// What some memory is for. Each worker has its own, except of the last two.
///
/// A worker allocates the first eight. The others are held by parts that state their own sizes, such as
/// an aggregator in its description.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The values of a block that must be copied.
    Block(BlockOf),
    /// Where the rows of a block are, if they lie apart in memory.
    RowList(BlockOf),
    /// The bytes through which a reader converts or reorders values.
    Conversion,
    /// This register of the [`Schedule`](crate::Schedule), which is as long as a block.
    VectorRegister(usize),
    /// This register of the schedule, which is as large as a tile.
    TileRegister(usize),
    /// The registers that last from one scan to the next, for each tile of a block.
    LastingTiles,
    /// This operand of an instruction, as f64.
    Operand(usize),
    /// The strips that a chain works in.
    Strips,
    /// A block of sparse rows, and what it takes to make one.
    SparseRows,
    /// The batches of a source that is read in order.
    Decoding,
    /// The aggregators across rows that are being folded into.
    Accumulators,
    /// The reducers within rows.
    Reducers,
    /// Rows that are gathered into a value with peers.
    Gathered,
    /// The operands of sparse rows, as f64.
    SparseOperands,
    /// Results before rounding, and their bytes on the way to a sink.
    Results,
    /// The group of each row of a tile, and the rows in the order of their groups.
    Grouping,
    /// What a kernel allocates for the length of one call.
    KernelScratch,
    /// Small objects.
    Bookkeeping,
    /// The chunks of partitions that are being written, and then the room in which threads finish them.
    Partitions,
    /// The partial results of all workers that wait to be combined.
    Partials,
}

/// One of the blocks that a worker holds at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockOf {
    /// The place of its value among the schedule's reads, which its holds follow.
    pub value: usize,
    /// Its place among the swept bands, in a sweep by rows. Otherwise 0.
    pub band: usize,
}
