//! An upper bound on what the runtime allocates for a pass or a step.
//!
//! Each term here mirrors a buffer of the runtime, and a test holds the sum against the allocator.

use super::load::{Band, Load, Read, States};
use crate::{
    Configuration, Location, Order, Sweep,
    geometry::{
        LANES, LEAF_COLUMNS, ROW_PARTIAL_BYTES, STAGING_BYTES, TASKS_IN_FLIGHT, TILE_COLUMNS,
        TILE_VALUES, row_stride,
    },
};

/// For the bookkeeping of one aggregator, one instruction or one buffer.
const OBJECT_BYTES: f64 = 1024.0;
/// For the bookkeeping of a round, and of each of its threads.
const ROUND_BYTES: f64 = 8192.0;

/// The bytes of one configuration.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    /// What stays from earlier passes, or for later ones.
    pub resident: f64,
    /// One thread's read buffers.
    pub buffers: f64,
    /// One thread's accumulators that are being folded into.
    pub accumulators: f64,
    /// One thread's registers and scratch space.
    pub scratch: f64,
    /// Partial results that wait to be combined, of all threads.
    pub partials: f64,
    pub threads: f64,
}

impl Footprint {
    pub fn of(load: &Load<'_>, configuration: &Configuration) -> Self {
        let (accumulators, partials) = match load.sweep {
            Sweep::Rows => states_by_rows(load, configuration),
            Sweep::Columns => states_by_columns(load, configuration),
        };
        let inputs = load.reads.iter().filter_map(|read| read.input);
        let is_staged = inputs.clone().any(|input| input.is_converted)
            || load.columns > configuration.block_columns
                && inputs.clone().any(|input| input.order == Order::AdjacentRows);
        Self {
            resident: load.resident_bytes + ROUND_BYTES,
            buffers: load.reads.iter().map(|read| buffer(load, read, configuration)).sum(),
            accumulators,
            scratch: scratch(load, configuration)
                + if is_staged { STAGING_BYTES as f64 } else { 0.0 },
            partials,
            threads: configuration.threads as f64,
        }
    }

    pub fn per_thread(&self) -> f64 {
        self.buffers + self.accumulators + self.scratch
    }

    /// In whole KiB, so that the least budget for a job can be named exactly.
    pub fn peak(&self) -> u64 {
        let bytes = self.resident + self.partials + self.threads * self.per_thread();
        ((bytes / 1024.0).ceil() * 1024.0) as u64
    }
}

/// Whether blocks of this read are copied. If not, they are borrowed where they lie.
pub(super) fn is_buffered(read: &Read<'_>) -> bool {
    read.input.is_some_and(|i| i.location == Location::Disk || i.breaks > 0 || i.is_converted)
}

fn buffer(load: &Load<'_>, read: &Read<'_>, configuration: &Configuration) -> f64 {
    let rows = read.rows.min(configuration.block_rows) as f64;
    let bands = read.bands.iter().map(|&(width, value_bytes)| {
        let row_bytes = width.min(configuration.block_columns).saturating_mul(value_bytes);
        let values = if is_buffered(read) { row_stride(row_bytes as usize) as f64 } else { 0.0 };
        let is_listed = read.input.is_some_and(|input| input.location == Location::Memory);
        OBJECT_BYTES + rows * (values + if is_listed { 16.0 } else { 0.0 })
    });
    if load.sweep == Sweep::Rows { bands.sum() } else { bands.fold(0.0, f64::max) }
}

fn scratch(load: &Load<'_>, configuration: &Configuration) -> f64 {
    let length = load.block_length(configuration) as f64;
    let tile = (configuration.block() as f64).min(TILE_VALUES as f64);
    let registers = load.tile_registers as f64 * tile + load.vector_registers as f64 * length;
    let operands = if load.needs_scratch { 3.0 * tile } else { 0.0 };
    // A result before rounding, and its bytes on their way to a sink.
    let results =
        length.max(tile) * if load.result_bytes > 0 { load.result_bytes as f64 + 8.0 } else { 0.0 };
    let objects = (load.tile_calls + load.vector_calls) as f64 * OBJECT_BYTES + ROUND_BYTES;
    8.0 * (registers + operands) + results + load.scratch_bytes as f64 + objects
}

/// The partial results that are held at once while `count` are combined pairwise.
fn depth(count: u64) -> f64 {
    f64::from(count.max(1).ilog2() + 1)
}

fn aggregators(states: States, columns: u64) -> f64 {
    let instances = columns.div_ceil(TILE_COLUMNS as u64) as f64;
    instances * (states.fixed_bytes + states.count * OBJECT_BYTES)
        + columns as f64 * states.column_bytes
}

fn reducer(rows: u64, columns: u64) -> f64 {
    let partials = 1.0 + depth(columns.div_ceil(LEAF_COLUMNS as u64));
    rows as f64 * (8.0 * LANES as f64 + 1.0 + partials * ROW_PARTIAL_BYTES as f64)
}

/// The states of whole tasks that are being made, waiting their turn or in the master's tree.
fn task_states(load: &Load<'_>, configuration: &Configuration) -> f64 {
    let tasks = load.tasks(configuration.task_length);
    let in_flight =
        if configuration.threads > 1 { TASKS_IN_FLIGHT * configuration.threads } else { 1 };
    (in_flight as f64 + depth(tasks)).min(tasks as f64)
}

fn states_by_columns(load: &Load<'_>, configuration: &Configuration) -> (f64, f64) {
    let (mut open, mut closed) = (0.0f64, 0.0f64);
    for (band, leaf) in load.leaves() {
        let columns = band.width.min(configuration.block_columns);
        let mergeable = aggregators(band.mergeable, columns);
        open =
            open.max(mergeable + aggregators(band.whole, columns) + aggregators(band.in_place, 1));
        closed = closed.max(mergeable * (depth(load.rows.div_ceil(leaf)) - 1.0));
    }
    let [of_stacks, of_vectors] = load.reducers.map(|count| count as f64);
    let task_columns = configuration.task_length.min(load.columns);
    let reducers =
        of_stacks * reducer(load.rows, task_columns) + of_vectors * reducer(1, task_columns);
    let state = (of_stacks * load.rows as f64 + of_vectors) * ROW_PARTIAL_BYTES as f64
        + (of_stacks + of_vectors) * OBJECT_BYTES;
    // One more state holds the bands that are done.
    let states = task_states(load, configuration) + 1.0;
    (open + reducers, closed * configuration.threads as f64 + state * states)
}

fn states_by_rows(load: &Load<'_>, configuration: &Configuration) -> (f64, f64) {
    let (mut open, mut closed) = (0.0, 0.0);
    for (&Band { width, mergeable, whole, .. }, leaf) in load.leaves() {
        let leaves = configuration.task_length.min(load.rows).div_ceil(leaf);
        open += aggregators(mergeable, width) + aggregators(whole, width);
        closed += aggregators(mergeable, width) * (depth(leaves) - 1.0);
    }
    let rows = configuration.block_rows;
    let reducers = load.reducers[0] as f64
        * (reducer(rows, load.columns) + (rows as f64) * ROW_PARTIAL_BYTES as f64);
    let threads = configuration.threads as f64;
    let waiting = (task_states(load, configuration) - threads).max(0.0);
    (open + reducers, closed * threads + open * waiting)
}
