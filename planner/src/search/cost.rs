//! Estimated seconds, from bytes moved at each level, operations and fixed costs.
//!
//! Work is spread evenly over threads, in whole tasks. A pass takes about as long as the slowest of its
//! threads, the disk and the memory bus.

use super::{
    load::{Load, Read},
    memory::Footprint,
    setting::Setting,
    space::Space,
    sparse::Sparse,
    streamed::Streamed,
};
use crate::{
    Caching, Configuration, Cost, Exec, Format, Kind, Location, Machine, Order,
    geometry::{
        LANES, SHORT_RUN_BYTES, SPARSE_ROW_BYTES, SPARSE_VALUE_BYTES, STAGING_BYTES, TILE_COLUMNS,
        fill_block, tile_rows,
    },
};

/// The rows that a kernel folds for each load and store of its accumulators.
pub(super) const ROWS_AT_ONCE: u64 = 8;
/// To fetch a block and to start on it.
pub(super) const CALLS_PER_BLOCK: usize = 4;
/// To set up, finish, round and hand on the result of one column.
pub(super) const FINISH_OPERATIONS: f64 = 16.0;
/// To move one value that is stored in another order or dtype.
const CONVERT_OPERATIONS: f64 = 8.0;

/// To look at one value, and to store one that is not 0.
const SPARSIFY_OPERATIONS: [f64; 2] = [2.0, 60.0];

/// The share of the shorter of working and waiting that the longer does not hide. Without it, on a
/// slow disk every block size would cost the same.
const UNHIDDEN: f64 = 0.1;

/// The share of the time to fetch from memory that a thread waits for. Kernels ask ahead and compute meanwhile,
/// which they cannot while the system copies from a file.
pub(super) const AWAITED: f64 = 0.6;

#[derive(Default, Clone, Copy)]
pub(super) struct Work {
    pub thread_seconds: f64,
    pub disk_bytes: f64,
    memory_bytes: f64,
}

impl Work {
    pub fn seconds(&self, machine: &Machine, parallelism: f64) -> f64 {
        let working = self.thread_seconds / machine.speedup(parallelism);
        let waiting = (self.disk_bytes / machine.disk_bandwidth)
            .max(self.memory_bytes / machine.total_memory_bandwidth);
        working.max(waiting) + UNHIDDEN * working.min(waiting)
    }

    pub fn fetch(&mut self, machine: &Machine, location: Location, bytes: f64) {
        let (total, bandwidth) = match location {
            Location::Disk => (&mut self.disk_bytes, machine.read_bandwidth),
            Location::Memory | Location::Cluster => {
                (&mut self.memory_bytes, machine.memory_bandwidth / AWAITED)
            }
        };
        *total += bytes;
        self.thread_seconds += bytes / bandwidth;
    }
}

pub(super) fn price(
    machine: &Machine,
    load: &Load,
    configuration: &Configuration,
    footprint: &Footprint,
) -> Cost {
    if let Some(cluster) = &load.cluster {
        return cluster.price(machine, load, configuration, footprint);
    }
    let Some(Streamed { sequence, .. }) = load.streamed else {
        return of_sweep(machine, load, configuration, footprint);
    };
    let sweep = of_sweep(
        machine,
        load,
        &Configuration { exec: Exec::Serial, threads: 1, ..*configuration },
        footprint,
    );
    let waking = if configuration.threads == 1 { waking(machine, configuration) } else { 0.0 };
    Cost {
        seconds: sequence.seconds(machine, configuration.threads, sweep.seconds) + waking,
        bytes_read: sequence.bytes,
        ..sweep
    }
}

/// The memory that one thread works in. Only element-wise work uses the room for a value at each sparse place.
fn touched(load: &Load, configuration: &Configuration, footprint: &Footprint) -> f64 {
    let is_idle = configuration.format == Format::Sparse && load.tile_registers == 0;
    footprint.per_thread() - if is_idle { 8.0 * configuration.block_values as f64 } else { 0.0 }
}

/// To fetch every block and compute on it.
pub(super) fn sweeping(
    machine: &Machine,
    load: &Load,
    configuration: &Configuration,
    footprint: &Footprint,
) -> Work {
    let mut work = Work::default();
    let block = (configuration.block_rows, configuration.block_columns);
    let sparse = load.sparse.as_ref().filter(|_| configuration.format == Format::Sparse);
    let borrowed = load.reads.iter().filter(|read| load.scans > 1 && !read.storage.is_buffered());
    let held: f64 = match sparse {
        Some(_) => configuration.block_values as f64 * SPARSE_VALUE_BYTES as f64 / 2.0,
        None => borrowed.map(|read| block_bytes(read, block)).sum(),
    };
    // A selection in rounds has room for many candidates, and visits few of them with each block.
    let at_rest = if load.rounds > 1 { footprint.accumulators } else { 0.0 };
    let working_set = touched(load, configuration, footprint) - at_rest + held;
    let per_byte = machine.seconds_per_byte(working_set, configuration.threads);
    for read in &load.reads {
        if let Some(sparse) = sparse.filter(|_| read.kind == Kind::Stack) {
            let moved = fetch_sparse(machine, read, sparse, configuration.block_rows, &mut work);
            work.thread_seconds += moved * (load.tile_calls as f64 - 1.0) * per_byte;
            continue;
        }
        let times =
            if read.is_held { load.tasks(load.block_length(configuration)) as f64 } else { 1.0 };
        let moved = fetch(machine, read, block, times, &mut work);
        // A buffer is written once and then read by each scan; a borrowed block is only read again.
        let touches =
            load.scans.max(1) as f64 + if read.storage.is_buffered() { 1.0 } else { -1.0 };
        work.thread_seconds += moved * touches * per_byte;
    }
    work.thread_seconds += compute(machine, load, sparse, configuration, per_byte);
    for amount in [&mut work.thread_seconds, &mut work.disk_bytes, &mut work.memory_bytes] {
        *amount *= load.sweeps();
    }
    work
}

/// To write a pass's outputs and to keep its results, which threads do not share.
pub(super) fn to_store(machine: &Machine, load: &Load) -> f64 {
    load.file_bytes / machine.write_bandwidth
        + load.spilled_bytes / machine.spill_bandwidth
        + load.kept_bytes / machine.large_page_bandwidth
}

fn of_sweep(
    machine: &Machine,
    load: &Load,
    configuration: &Configuration,
    footprint: &Footprint,
) -> Cost {
    let mut work = sweeping(machine, load, configuration, footprint);
    let allocated =
        touched(load, configuration, footprint) * footprint.threads + footprint.partials;
    let tasks = load.tasks(configuration.task_length).max(1);
    work.thread_seconds +=
        allocated / machine.allocation_bandwidth + tasks as f64 * machine.task_seconds;
    Cost {
        seconds: work.seconds(machine, parallelism(load, configuration))
            + waking(machine, configuration)
            + to_store(machine, load),
        peak_bytes: footprint.peak(),
        bytes_read: work.disk_bytes as u64,
    }
}

/// How many threads are busy on average. The last task may be short, and some threads have none beside it.
fn parallelism(load: &Load, &Configuration { task_length, threads, .. }: &Configuration) -> f64 {
    let (tasks, threads) = (load.tasks(task_length).max(1), threads as u64);
    let longest = load.lengths().max().unwrap_or(1).clamp(1, task_length);
    let whole_tasks = (load.lengths().sum::<u64>() as f64 / longest as f64).max(1.0);
    let last = if tasks % threads == 1 % threads {
        (whole_tasks + 1.0 - tasks as f64).max(0.0)
    } else {
        1.0
    };
    (whole_tasks / ((tasks.div_ceil(threads) - 1) as f64 + last)).clamp(1.0, threads as f64)
}

pub(super) fn waking(machine: &Machine, configuration: &Configuration) -> f64 {
    match configuration.exec {
        Exec::Serial | Exec::Cluster => 0.0,
        Exec::Threads => machine.thread_seconds * configuration.threads as f64,
    }
}

/// The threads that fill a cache fastest, and what that costs.
pub(super) fn to_fill(setting: &Setting<'_>, caching: Caching) -> (usize, Cost) {
    let (problem, id, mut work) = (setting.topology.problem, caching.node, Work::default());
    let (machine, read) =
        (&problem.machine, Read::of(&Space::new(setting, 0, 0), id, setting.source(id), false));
    let read = Read { kind: Kind::Stack, ..read };
    let widest = read.bands.iter().map(|band| band.0).max().unwrap_or(1);
    let bytes = match caching.density {
        Some(density) => sparsify(machine, &read, density, read.rows, &mut work),
        None => fetch(
            machine,
            &read,
            fill_block(read.rows, widest, read.storage.order, Format::Dense),
            1.0,
            &mut work,
        ),
    };
    let written =
        if caching.location == Location::Disk { bytes / machine.spill_bandwidth } else { 0.0 };
    let on = |threads: usize| {
        let waking = if threads > 1 { machine.thread_seconds * threads as f64 } else { 0.0 };
        work.seconds(machine, threads as f64)
            + waking
            + bytes / machine.large_page_bandwidth
            + written
    };
    // Threads take turns to write, so more than a few gain nothing.
    let is_plain_copy =
        caching.density.is_some() && matches!(read.storage.order, Order::SparseRows(_));
    let pool = if setting.constraints.allow_exec(Exec::Threads) && !is_plain_copy {
        problem.threads.min(4)
    } else {
        1
    };
    let (threads, share) =
        (if on(pool) < on(1) { pool } else { 1 }, f64::from(caching.eighths) / 8.0);
    (
        threads,
        Cost {
            seconds: share * on(threads),
            peak_bytes: 0,
            bytes_read: (share * work.disk_bytes) as u64,
        },
    )
}

/// The bytes of a stack as sparse rows.
pub(super) fn sparse_bytes(rows: u64, columns: u64, density: f64) -> f64 {
    rows as f64 * (columns as f64 * density * SPARSE_VALUE_BYTES as f64 + SPARSE_ROW_BYTES as f64)
}

/// Charges for reading dense rows, at most so many at a time, and making them sparse. Returns the
/// bytes that they then take.
fn sparsify(machine: &Machine, read: &Read, density: f64, most_rows: u64, work: &mut Work) -> f64 {
    let columns = read.bands.iter().map(|band| band.0).sum();
    if let Order::SparseRows(_) = read.storage.order {
        let bytes = sparse_bytes(read.rows, columns, density);
        work.fetch(machine, read.storage.location, bytes);
        work.thread_seconds += 3.0 * read.rows.div_ceil(most_rows) as f64 * machine.read_seconds;
        return bytes;
    }
    fetch(
        machine,
        read,
        fill_block(most_rows, columns, read.storage.order, Format::Sparse),
        1.0,
        work,
    );
    let operations =
        SPARSIFY_OPERATIONS[0] + density * SPARSIFY_OPERATIONS[1] * machine.sparse_cost;
    work.thread_seconds +=
        read.rows as f64 * columns as f64 * operations / machine.operations_per_second;
    sparse_bytes(read.rows, columns, density)
}

fn fetch_sparse(
    machine: &Machine,
    read: &Read,
    sparse: &Sparse,
    block_rows: u64,
    work: &mut Work,
) -> f64 {
    if !sparse.is_cached {
        return sparsify(machine, read, sparse.density, block_rows, work);
    }
    let bytes = sparse_bytes(read.rows, read.bands.iter().map(|band| band.0).sum(), sparse.density);
    work.fetch(machine, Location::Memory, bytes);
    bytes
}

fn block_bytes(read: &Read, block: (u64, u64)) -> f64 {
    let (rows, columns) = read.block(block);
    rows as f64
        * read
            .bands
            .iter()
            .map(|&(width, size)| width.min(columns) as f64 * size as f64)
            .sum::<f64>()
}

/// Charges for bringing in every block of a read so many times, and returns their bytes.
fn fetch(machine: &Machine, read: &Read, block: (u64, u64), times: f64, work: &mut Work) -> f64 {
    let ((block_rows, block_columns), storage) = (read.block(block), &read.storage);
    let (order, location) = (storage.order, storage.location);
    let (rows, row_blocks) = (read.rows as f64, read.rows.div_ceil(block_rows) as f64);
    let (mut pieces, mut values, mut moved, mut fetched) = (0.0, 0.0, 0.0, 0.0);
    for &(width, value_bytes) in &read.bands {
        let stripes = width.div_ceil(block_columns) as f64;
        let bytes = rows * width as f64 * value_bytes as f64;
        let run = if order == Order::Columns { rows } else { width as f64 };
        let is_short = storage.is_input
            && location == Location::Disk
            && run * value_bytes as f64 <= SHORT_RUN_BYTES as f64;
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
            Order::SparseRows(_) => 3.0 * stripes * row_blocks,
        };
        // Each stripe goes through all the stored values of its rows.
        let stored = if let Order::SparseRows(_) = order {
            stripes * sparse_bytes(read.rows, width, storage.density)
        } else {
            bytes * rereads
        };
        (values, moved, fetched) = (values + rows * width as f64, moved + bytes, fetched + stored);
    }
    work.fetch(machine, location, fetched * times);
    let piece_seconds = match location {
        Location::Disk => machine.read_seconds + storage.reopened * machine.reopen_seconds,
        Location::Memory | Location::Cluster => machine.jump_seconds,
    };
    work.thread_seconds += (pieces * times + rows * storage.breaks as f64) * piece_seconds;
    if let Order::SparseRows(_) = order {
        work.thread_seconds += (values + 2.0 * fetched) / machine.operations_per_second;
    } else if storage.is_converted {
        work.thread_seconds +=
            values * CONVERT_OPERATIONS * machine.convert_cost / machine.operations_per_second;
    }
    if location == Location::Memory && !storage.is_converted && storage.breaks > 0 {
        // Where a row goes on elsewhere, only the blocks that lie across the break are copied.
        moved * (storage.breaks as f64 * block_columns as f64 * rows / values.max(1.0)).min(1.0)
    } else {
        moved * times
    }
}

fn compute(
    machine: &Machine,
    load: &Load,
    sparse: Option<&Sparse>,
    configuration: &Configuration,
    per_byte: f64,
) -> f64 {
    let rows = load.rows as f64;
    let length: u64 = load.lengths().sum();
    let block_length = load.block_length(configuration);
    let blocks = load.lengths().map(|length| length.div_ceil(block_length)).sum::<u64>() as f64;
    let mut operations =
        length as f64 * load.vector_operations + rows * load.per_row.operations * LANES as f64;
    // Partners that lie across the sweep are packed once by each thread, unless they come in panels.
    let packings = match load.bands.iter().any(|band| band.width > configuration.block_columns) {
        _ if !load.by_rows => 1.0,
        true => blocks,
        false => configuration.threads as f64,
    };
    operations += packings * load.columns as f64 * load.packing_operations
        + rows
            * (load.row_operations + load.starting_operations)
            * load.columns.div_ceil(TILE_COLUMNS as u64).max(1) as f64
            * f64::from(sparse.is_none());
    let (mut calls, mut state_bytes) = (blocks * (CALLS_PER_BLOCK + load.vector_calls) as f64, 0.0);
    let mut writes = blocks * load.file_outputs[1];
    for (band, leaf) in load.leaves().take(load.bands.len()) {
        let results = band.mergeable.count * load.rows.div_ceil(leaf.max(band.longest_leaf)) as f64
            + band.whole.count
            + band.in_place.count;
        operations += band.width as f64 * results * FINISH_OPERATIONS * machine.finish_cost;
        if let Some(sparse) = sparse {
            let values = band.width as f64 * sparse.density;
            operations += rows
                * (values * sparse.value_operations + sparse.row_operations + load.row_operations);
            calls += blocks * 4.0 * load.tile_calls as f64;
            continue;
        }
        let columns = band.width.min(configuration.block_columns).min(TILE_COLUMNS as u64);
        let strips = band.width.div_ceil(columns) as f64;
        let rows_of_tile = (tile_rows(columns as usize) as u64).min(configuration.block_rows);
        let tiles = strips * load.rows.div_ceil(rows_of_tile) as f64;
        let folds = load.rows.div_ceil(rows_of_tile.min(ROWS_AT_ONCE)) as f64;
        let padded = band.width / columns * padded(columns) + padded(band.width % columns);
        operations += padded as f64 * rows * band.operations;
        calls += tiles * load.tile_calls as f64 + strips * results;
        state_bytes += 2.0
            * band.width as f64
            * (folds * band.mergeable.folded_bytes + band.whole.folded_bytes);
        writes += load.file_outputs[0] * if strips == 1.0 { tiles } else { strips * rows };
        if !load.by_rows {
            state_bytes += 2.0 * strips * rows * (load.reducers[0] * 8 * LANES as u64) as f64;
        }
        // Each tile reads its part of every partner, and reads and writes its sums.
        state_bytes += 8.0 * load.partners * (tiles * columns as f64 + 2.0 * strips * rows);
    }
    operations / machine.operations_per_second
        + calls * machine.call_seconds
        + state_bytes * per_byte
        + writes * machine.read_seconds
}

/// A kernel takes whole vectors, however narrow the tile.
pub(super) fn padded(columns: u64) -> u64 {
    columns.next_multiple_of(LANES as u64)
}
