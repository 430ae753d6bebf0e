//! Estimated seconds, from bytes moved at each level, operations and fixed costs.
//!
//! Work is spread evenly over threads, in whole tasks. A pass takes about as long as the slowest of its
//! threads, the disk and the memory bus.

use super::{
    load::{Load, Read, operations},
    memory::{Footprint, is_buffered},
    space::{Space, State},
};
use crate::{
    Configuration, Cost, Kind, Location, Machine, Op, Order, Sweep,
    geometry::{LANES, SHORT_RUN_BYTES, STAGING_BYTES, TILE_COLUMNS, TILE_VALUES, tile_rows},
};

/// The rows that a kernel folds for each load and store of its accumulators.
const ROWS_AT_ONCE: u64 = 8;
/// To set up, finish, round and hand on the result of one column.
const FINISH_OPERATIONS: f64 = 16.0;
/// To move one value that is stored in another order or dtype.
const CONVERT_OPERATIONS: f64 = 16.0;

/// The share of the shorter of working and waiting that the longer does not hide. Without it, on a
/// slow disk every block size would cost the same.
const UNHIDDEN: f64 = 0.1;

#[derive(Default)]
struct Work {
    thread_seconds: f64,
    disk_bytes: f64,
    memory_bytes: f64,
}

impl Work {
    fn seconds(&self, machine: &Machine, parallelism: f64) -> f64 {
        let working = self.thread_seconds / parallelism;
        let waiting = (self.disk_bytes / machine.disk_bandwidth)
            .max(self.memory_bytes / machine.total_memory_bandwidth);
        working.max(waiting) + UNHIDDEN * working.min(waiting)
    }

    fn fetch(&mut self, machine: &Machine, location: Location, bytes: f64) {
        let (total, bandwidth) = match location {
            Location::Disk => (&mut self.disk_bytes, machine.read_bandwidth),
            Location::Memory => (&mut self.memory_bytes, machine.memory_bandwidth),
        };
        *total += bytes;
        self.thread_seconds += bytes / bandwidth;
    }
}

pub(super) fn price(
    machine: &Machine,
    load: &Load<'_>,
    configuration: &Configuration,
    footprint: &Footprint,
) -> Cost {
    let mut work = Work::default();
    let borrowed = load.reads.iter().filter(|read| load.scans > 1 && !is_buffered(read));
    let held: f64 = borrowed.map(|read| block_bytes(read, configuration)).sum();
    let per_byte = machine.seconds_per_byte(footprint.per_thread() + held, configuration.threads);
    for read in &load.reads {
        let moved = fetch(machine, load, read, configuration, &mut work);
        // A buffer is written once and then read by each scan; a borrowed block is only read again.
        let touches = load.scans.max(1) as f64 + if is_buffered(read) { 1.0 } else { -1.0 };
        work.thread_seconds += moved * touches * per_byte;
    }
    work.thread_seconds += compute(machine, load, configuration, per_byte);
    let allocated = footprint.per_thread() * footprint.threads + footprint.partials;
    let tasks = load.tasks(configuration.task_length).max(1);
    work.thread_seconds +=
        allocated / machine.allocation_bandwidth + tasks as f64 * machine.task_seconds;
    let parallelism = tasks as f64 / tasks.div_ceil(configuration.threads as u64) as f64;
    let waking = match configuration.exec {
        crate::Exec::Serial => 0.0,
        crate::Exec::Threads => machine.thread_seconds * configuration.threads as f64,
    };
    let alone =
        load.file_bytes / machine.write_bandwidth + load.kept_bytes / machine.allocation_bandwidth;
    Cost {
        seconds: work.seconds(machine, parallelism) + waking + alone,
        peak_bytes: footprint.peak(),
        bytes_read: work.disk_bytes as u64,
    }
}

fn block_bytes(read: &Read<'_>, configuration: &Configuration) -> f64 {
    let row = read
        .bands
        .iter()
        .map(|&(width, size)| width.min(configuration.block_columns) as f64 * size as f64);
    row.sum::<f64>() * read.rows.min(configuration.block_rows) as f64
}

/// Charges for bringing in every block of a read, and returns their bytes.
fn fetch(
    machine: &Machine,
    load: &Load<'_>,
    read: &Read<'_>,
    configuration: &Configuration,
    work: &mut Work,
) -> f64 {
    let order = read.input.map_or(Order::AdjacentRows, |input| input.order);
    let location = read.input.map_or(Location::Memory, |input| input.location);
    let (rows, row_blocks) =
        (read.rows as f64, read.rows.div_ceil(configuration.block_rows) as f64);
    let (mut pieces, mut values, mut moved, mut fetched) = (0.0, 0.0, 0.0, 0.0);
    for &(width, value_bytes) in &read.bands {
        let stripes = width.div_ceil(configuration.block_columns) as f64;
        let bytes = rows * width as f64 * value_bytes as f64;
        let run = if order == Order::Columns { rows } else { width as f64 };
        let is_short =
            location == Location::Disk && run * value_bytes as f64 <= SHORT_RUN_BYTES as f64;
        let rereads = match order {
            Order::Columns if is_short => row_blocks,
            Order::AdjacentRows if is_short => stripes,
            _ => 1.0,
        };
        pieces += match order {
            Order::AdjacentRows if stripes == 1.0 => row_blocks,
            Order::AdjacentRows if is_short => {
                stripes * (row_blocks + bytes / STAGING_BYTES as f64)
            }
            Order::AdjacentRows | Order::SeparateRows => rows * stripes,
            Order::Columns if is_short => row_blocks * (stripes + bytes / STAGING_BYTES as f64),
            Order::Columns => row_blocks * width as f64 + bytes / STAGING_BYTES as f64,
            Order::TransposedRows(places) => rows * (stripes * places as f64).min(width as f64),
        };
        (values, moved, fetched) =
            (values + rows * width as f64, moved + bytes, fetched + bytes * rereads);
    }
    work.fetch(machine, location, fetched);
    let Some(input) = read.input else {
        work.thread_seconds += pieces * machine.jump_seconds;
        return moved;
    };
    // Where a row goes on elsewhere, only the blocks that lie across the break are copied.
    let crossing = (input.breaks as f64 * configuration.block_columns as f64
        / load.columns.max(1) as f64)
        .min(1.0);
    let piece_seconds = match location {
        Location::Disk => machine.read_seconds + input.reopened * machine.reopen_seconds,
        Location::Memory => machine.jump_seconds,
    };
    work.thread_seconds += (pieces + rows * input.breaks as f64) * piece_seconds;
    if input.is_converted {
        work.thread_seconds += values * CONVERT_OPERATIONS / machine.operations_per_second;
    }
    if location == Location::Memory && !input.is_converted && input.breaks > 0 {
        moved * crossing
    } else {
        moved
    }
}

fn compute(
    machine: &Machine,
    load: &Load<'_>,
    configuration: &Configuration,
    per_byte: f64,
) -> f64 {
    let rows = load.rows as f64;
    let length: u64 = load.lengths().sum();
    let block_length = load.block_length(configuration);
    let blocks = load.lengths().map(|length| length.div_ceil(block_length)).sum::<u64>() as f64;
    let mut operations =
        length as f64 * load.vector_operations + rows * load.per_row.operations * LANES as f64;
    let (mut calls, mut state_bytes) = (blocks * (4 + load.vector_calls) as f64, 0.0);
    let mut writes = blocks * load.file_outputs[1] as f64;
    for (band, leaf) in load.leaves().take(load.bands.len()) {
        let columns = band.width.min(configuration.block_columns).min(TILE_COLUMNS as u64);
        let strips = band.width.div_ceil(columns) as f64;
        let rows_of_tile = (tile_rows(columns as usize) as u64).min(configuration.block_rows);
        let tiles = strips * load.rows.div_ceil(rows_of_tile) as f64;
        let folds = load.rows.div_ceil(rows_of_tile.min(ROWS_AT_ONCE)) as f64;
        let results = band.mergeable.count * load.rows.div_ceil(leaf) as f64
            + band.whole.count
            + band.in_place.count;
        let padded = band.width / columns * padded(columns) + padded(band.width % columns);
        operations += padded as f64 * rows * band.operations
            + band.width as f64 * results * FINISH_OPERATIONS;
        calls += tiles * load.tile_calls as f64 + strips * results;
        state_bytes += 2.0
            * band.width as f64
            * (folds * band.mergeable.column_bytes + band.whole.column_bytes);
        writes += load.file_outputs[0] as f64 * if strips == 1.0 { tiles } else { strips * rows };
        if load.sweep == Sweep::Columns {
            state_bytes += 2.0 * strips * rows * (load.reducers[0] * 8 * LANES) as f64;
        }
    }
    operations / machine.operations_per_second
        + calls * machine.call_seconds
        + state_bytes * per_byte
        + writes * machine.read_seconds
}

/// A kernel takes whole vectors, however narrow the tile.
fn padded(columns: u64) -> u64 {
    columns.next_multiple_of(LANES as u64)
}

/// Seconds that no plan from `state` on can beat: each needed stack is fetched once, each needed
/// operation on one is done once on full tiles in the fastest cache, all on every thread, and each
/// output is written.
pub(super) fn lower_bound(space: &Space<'_>, state: &State) -> f64 {
    let (problem, machine) = (space.problem, &space.problem.machine);
    let per_byte = 1.0
        / machine.cache_bandwidth.max(machine.shared_cache_bandwidth).max(machine.memory_bandwidth);
    let (mut work, mut written) = (Work::default(), 0.0);
    for id in space.frontier(state).needed.ones() {
        let node = &space.graph[id];
        let swept = if node.op.is_aggregate() { space.operands[id][0] } else { id };
        if let Some(output) =
            problem.statistics.outputs.get(&id).filter(|_| node.kind != Kind::Scalar)
        {
            written += output.bytes as f64 * output.files as f64;
        }
        if space.graph[swept].kind != Kind::Stack {
            continue;
        }
        if let Op::Input(_) = node.op {
            let location = space.stored(id, state[id]).properties.location;
            work.fetch(machine, location, space.bytes(id));
            work.thread_seconds +=
                if location == Location::Disk { 2.0 * space.bytes(id) * per_byte } else { 0.0 };
        } else if !state[id] {
            let ((rows, bands), infos) = (space.extent(swept), problem.catalog.get(&id));
            let is_tiled =
                infos.is_none_or(|infos| infos.iter().any(|info| !info.reads_tiles_in_place));
            for (band, &width) in bands.iter().enumerate() {
                let info = infos.map(|infos| &infos[band]);
                let operations = padded(width) as f64
                    * info.map_or(operations(&node.op), |info| info.operations);
                let calls = if is_tiled { width as f64 / TILE_VALUES as f64 } else { 0.0 };
                let folded = info
                    .filter(|info| is_tiled && info.mergeable)
                    .map_or(0, |info| info.column_bytes);
                let state_bytes = 2.0 * width as f64 * folded as f64 / ROWS_AT_ONCE as f64;
                work.thread_seconds += rows as f64
                    * (operations / machine.operations_per_second
                        + calls * machine.call_seconds
                        + state_bytes * per_byte);
            }
        }
    }
    work.seconds(machine, problem.threads as f64) + written / machine.write_bandwidth
}
