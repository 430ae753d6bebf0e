//! An upper bound on what the runtime allocates for a pass or a step.
//!
//! Each term here mirrors a buffer of the runtime, and a test holds the sum against the allocator.

use super::{
    load::{Band, Load, Read, States},
    setting::Setting,
    space::Space,
};
use crate::{
    Cache, Configuration, Format, Kind, Location, Order,
    geometry::{
        LANES, LEAF_COLUMNS, ROW_PARTIAL_BYTES, SPARSE_ROW_BYTES, SPARSE_VALUE_BYTES,
        STAGING_BYTES, TASKS_IN_FLIGHT, TILE_COLUMNS, TILE_VALUES, fill_block, row_stride,
    },
};

/// To sort the rows of a tile by their groups.
const GROUPING_BYTES: f64 = 40.0 * TILE_VALUES as f64;
/// A source that is read in order has room for this many times the rows that it is expected to have.
const UNDERESTIMATE: u64 = 1024;
/// For the bookkeeping of one aggregator, one instruction or one buffer.
pub(super) const OBJECT_BYTES: f64 = 1024.0;
/// For the bookkeeping of a round, and of each of its threads.
pub(super) const ROUND_BYTES: f64 = 8192.0;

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
    /// What an executor holds, if the tasks run there and not on threads.
    pub executor: f64,
}

impl Footprint {
    pub fn of(load: &Load, configuration: &Configuration) -> Self {
        if let Some(cluster) = &load.cluster {
            let task = Self::of_sweep(load, &Configuration { threads: 1, ..*configuration });
            return cluster.footprint(load, configuration, task);
        }
        let Some(streamed) = load.streamed else { return Self::of_sweep(load, configuration) };
        // The threads decode, and take turns with one sweeper.
        let sweep = Self::of_sweep(load, &Configuration { threads: 1, ..*configuration });
        Self {
            buffers: sweep.buffers + streamed.sequence.working_bytes(configuration.threads) as f64,
            ..sweep
        }
    }

    fn of_sweep(load: &Load, configuration: &Configuration) -> Self {
        let (accumulators, partials) = match load.by_rows {
            true => states_by_rows(load, configuration),
            false => states_by_columns(load, configuration),
        };
        let is_staged = load.reads.iter().any(|Read { storage, .. }| {
            let is_cut =
                load.columns > configuration.block_columns && storage.order == Order::AdjacentRows;
            storage.is_converted || is_cut && storage.is_input
        });
        let buffers = load.reads.iter().map(|read| match configuration.format {
            Format::Sparse if matches!(read.storage.order, Order::SparseRows(_)) => {
                let values = configuration.block_values as f64 * SPARSE_VALUE_BYTES as f64;
                values
                    + (configuration.block_rows as usize * SPARSE_ROW_BYTES) as f64
                    + OBJECT_BYTES
            }
            Format::Sparse if read.kind == Kind::Stack => {
                let block = fill_block(
                    configuration.block_rows,
                    load.columns,
                    Order::AdjacentRows,
                    Format::Sparse,
                );
                buffer(read, block, true) + to_make_sparse(block)
            }
            _ => {
                buffer(read, (configuration.block_rows, configuration.block_columns), load.by_rows)
            }
        });
        Self {
            resident: load.resident_bytes + ROUND_BYTES,
            buffers: buffers.sum(),
            accumulators,
            scratch: scratch(load, configuration)
                + if is_staged { STAGING_BYTES as f64 } else { 0.0 },
            partials,
            threads: configuration.threads as f64,
            executor: 0.0,
        }
    }

    pub fn per_thread(&self) -> f64 {
        self.buffers + self.accumulators + self.scratch
    }

    pub fn peak(&self) -> u64 {
        in_whole_kib(self.resident + self.partials + self.threads * self.per_thread()) as u64
    }
}

/// So that the least budget for a job can be named exactly.
pub(super) fn in_whole_kib(bytes: f64) -> f64 {
    (bytes / 1024.0).ceil() * 1024.0
}

/// What filling a cache takes beside the cache.
pub(super) fn to_fill(setting: &Setting<'_>, cache: &Cache) -> f64 {
    let (id, format) = (cache.caching.node, cache.caching.format());
    let read = Read::of(&Space::new(setting, 0, 0), id, setting.source(id), false);
    if format == Format::Sparse && matches!(read.storage.order, Order::SparseRows(_)) {
        return 0.0;
    }
    let blocks =
        cache.bands.iter().map(|&width| fill_block(cache.rows, width, read.storage.order, format));
    let per_thread = blocks.map(|block| {
        let converted = if format == Format::Sparse {
            TASKS_IN_FLIGHT as f64 * to_make_sparse(block)
        } else {
            0.0
        };
        buffer(&Read { kind: Kind::Stack, bands: read.bands.clone(), ..read }, block, false)
            + converted
    });
    cache.threads as f64 * (per_thread.fold(0.0, f64::max) + STAGING_BYTES as f64 + ROUND_BYTES)
}

/// Sparse rows that have room for all of a dense block, and one row as f64.
fn to_make_sparse((rows, columns): (u64, u64)) -> f64 {
    let row = columns as f64 * SPARSE_VALUE_BYTES as f64 + SPARSE_ROW_BYTES as f64;
    rows as f64 * row + 8.0 * columns as f64 + OBJECT_BYTES
}

fn buffer(read: &Read, block: (u64, u64), has_each_band: bool) -> f64 {
    let ((rows, columns), storage) = (read.block(block), &read.storage);
    let bands = read.bands.iter().map(|&(width, value_bytes)| {
        let row_bytes = width.min(columns).saturating_mul(value_bytes);
        let values =
            if storage.is_buffered() { row_stride(row_bytes as usize) as f64 } else { 0.0 };
        let is_listed = storage.is_input && storage.location == Location::Memory;
        OBJECT_BYTES + rows as f64 * (values + if is_listed { 16.0 } else { 0.0 })
    });
    if has_each_band { bands.sum() } else { bands.fold(0.0, f64::max) }
}

fn scratch(load: &Load, configuration: &Configuration) -> f64 {
    let (length, block) =
        (load.block_length(configuration) as f64, configuration.block_values as f64);
    let sparse = load.sparse.as_ref().filter(|_| configuration.format == Format::Sparse);
    // A sparse block is one tile, and has one aggregator for all its columns.
    let tile = if sparse.is_some() { block } else { block.min(TILE_VALUES as f64) };
    let registers = load.tile_registers as f64 * tile + load.vector_values * length;
    let operand = (block.max(length * load.breadth).min(TILE_VALUES as f64)).max(load.breadth);
    let operands = if load.needs_scratch { 3.0 * operand } else { 0.0 };
    let of_sparse = sparse
        .map_or(0.0, |it| it.held_bytes + 8.0 * (tile + 3.0 * length) + 32.0 * load.columns as f64);
    // A result before rounding, and its bytes on their way to a sink.
    let results = (length * load.result_bytes).max(operand * load.result_bytes.min(32.0));
    let grouping = if load.row_operations > 0.0 { GROUPING_BYTES } else { 0.0 };
    let objects = (load.tile_calls + load.vector_calls) as f64 * OBJECT_BYTES + ROUND_BYTES;
    8.0 * (registers + operands) + of_sparse + results + grouping + load.scratch_bytes + objects
}

/// The partial results that are held at once while `count` are combined pairwise.
pub(super) fn depth(count: u64) -> f64 {
    f64::from(count.max(1).ilog2() + 1)
}

fn aggregators(states: States, columns: u64) -> f64 {
    let instances = columns.div_ceil(TILE_COLUMNS as u64) as f64;
    instances * (states.fixed_bytes + states.objects * OBJECT_BYTES)
        + columns as f64 * states.column_bytes
}

fn reducer(rows: u64, columns: u64) -> f64 {
    let partials = 1.0 + depth(columns.div_ceil(LEAF_COLUMNS as u64));
    rows as f64 * (8.0 * LANES as f64 + 1.0 + partials * ROW_PARTIAL_BYTES as f64)
}

/// The sums of the pairwise reductions of so many rows over a run, and their packed partners.
fn pairs(load: &Load, rows: u64, run: u64, packed: u64) -> f64 {
    let leaves = run.div_ceil(LEAF_COLUMNS as u64);
    let layers = 1.0 + if leaves > 1 { depth(leaves) } else { 0.0 };
    8.0 * load.partners * (rows as f64 * layers + packed as f64 + 1.0)
}

/// What one task leaves to be combined.
pub(super) fn task_state(load: &Load) -> f64 {
    if load.by_rows {
        return load
            .leaves()
            .map(|(band, _)| {
                aggregators(band.mergeable, band.width) + aggregators(band.whole, band.width)
            })
            .sum();
    }
    let [of_stacks, of_vectors] = load.reducers.map(|count| count as f64);
    (of_stacks * load.rows as f64 + of_vectors) * ROW_PARTIAL_BYTES as f64
        + (of_stacks + of_vectors) * OBJECT_BYTES
        + 8.0 * load.partners * load.rows as f64
}

/// The states of whole tasks that are being made, waiting their turn or in the master's tree.
fn task_states(load: &Load, configuration: &Configuration) -> f64 {
    let tasks = load.tasks(configuration.task_length);
    let in_flight =
        if configuration.threads > 1 { TASKS_IN_FLIGHT * configuration.threads } else { 1 };
    (in_flight as f64 + depth(tasks)).min(tasks as f64)
}

fn states_by_columns(load: &Load, configuration: &Configuration) -> (f64, f64) {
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
    let reducers = of_stacks * reducer(load.rows, task_columns)
        + of_vectors * reducer(1, task_columns)
        + pairs(load, load.rows, task_columns, configuration.block_columns);
    // One more state holds the bands that are done.
    let states = task_states(load, configuration) + 1.0;
    (open + reducers, closed * configuration.threads as f64 + task_state(load) * states)
}

fn states_by_rows(load: &Load, configuration: &Configuration) -> (f64, f64) {
    let (open, mut closed) = (task_state(load), 0.0);
    for (&Band { width, mergeable, .. }, leaf) in load.leaves() {
        let most_rows =
            load.rows.saturating_mul(if load.streamed.is_some() { UNDERESTIMATE } else { 1 });
        let leaves = configuration.task_length.min(most_rows).div_ceil(leaf);

        closed += aggregators(mergeable, width) * (depth(leaves) - 1.0);
    }
    let rows = configuration.block_rows;
    let reducers = load.reducers[0] as f64
        * (reducer(rows, load.columns) + (rows as f64) * ROW_PARTIAL_BYTES as f64);
    let packed = load.bands.iter().map(|band| band.width.min(configuration.block_columns)).sum();
    let reducers = reducers
        + pairs(load, rows, load.columns, packed)
        + (8.0 * load.partners + load.selector_bytes) * rows as f64;
    let threads = configuration.threads as f64;
    let waiting = (task_states(load, configuration) - threads).max(0.0);
    (open + reducers, closed * threads + open * waiting)
}
