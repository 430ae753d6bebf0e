//! The unit of cost, and the cost of fetching a value.
//!
//! Work is spread evenly over threads. It takes about as long as the slowest of the threads, the disk
//! and the memory bus.

use super::{BlockShape, Read, sparse_bytes};
use crate::{
    Format, Location, Machine, Order,
    geometry::{CONVERSION_BYTES, SHORT_RUN_BYTES},
    search::topology::BandSize,
};

/// To move one value that is stored in another order or dtype.
const CONVERT_OPERATIONS: f64 = 8.0;
/// To see whether one value is 0, and to store one that is not.
const LOOKING_OPERATIONS: f64 = 2.0;
const STORING_OPERATIONS: f64 = 60.0;

/// The share of the shorter of working and waiting that the longer does not hide. Without it, on a
/// slow disk every block size would cost the same.
const UNHIDDEN: f64 = 0.1;

/// The share of the time to fetch from memory that a thread waits for. Kernels ask ahead and compute meanwhile,
/// which they cannot while the system copies from a file.
pub(in crate::search) const AWAITED: f64 = 0.6;

/// What some work asks of the threads, the disk and the memory bus.
#[derive(Default, Clone, Copy)]
pub(in crate::search) struct Demand {
    pub thread_seconds: f64,
    pub disk_bytes: f64,
    memory_bytes: f64,
}

impl Demand {
    pub fn seconds(&self, machine: &Machine, parallelism: f64) -> f64 {
        let working = self.thread_seconds / machine.speedup(parallelism);
        let waiting = (self.disk_bytes / machine.disk_bandwidth)
            .max(self.memory_bytes / machine.total_memory_bandwidth);
        working.max(waiting) + UNHIDDEN * working.min(waiting)
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            thread_seconds: self.thread_seconds + other.thread_seconds,
            disk_bytes: self.disk_bytes + other.disk_bytes,
            memory_bytes: self.memory_bytes + other.memory_bytes,
        }
    }

    /// What both ask at least.
    pub fn least(self, other: Self) -> Self {
        Self {
            thread_seconds: self.thread_seconds.min(other.thread_seconds),
            disk_bytes: self.disk_bytes.min(other.disk_bytes),
            memory_bytes: self.memory_bytes.min(other.memory_bytes),
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            thread_seconds: self.thread_seconds * factor,
            disk_bytes: self.disk_bytes * factor,
            memory_bytes: self.memory_bytes * factor,
        }
    }

    pub fn fetch_bytes(&mut self, machine: &Machine, location: Location, bytes: f64) {
        if location == Location::Disk {
            self.disk_bytes += bytes;
            self.thread_seconds += bytes / machine.read_bandwidth;
        } else {
            self.memory_bytes += bytes;
            self.thread_seconds += bytes / (machine.memory_bandwidth / AWAITED);
        }
    }

    /// Charges for bringing in every dense block of a read so many times, and returns their bytes.
    pub fn fetch(&mut self, machine: &Machine, read: &Read, block: BlockShape, times: f64) -> f64 {
        let block = read.part_of(block);
        let storage = &read.storage;
        let rows = read.rows as f64;
        let mut all = Fetching::default();
        for &band in &read.bands {
            let own = Fetching::of_band(read, band, block);
            all.pieces += own.pieces;
            all.values += own.values;
            all.block_bytes += own.block_bytes;
            all.stored_bytes += own.stored_bytes;
        }
        self.fetch_bytes(machine, storage.location, all.stored_bytes * times);
        let piece_seconds = match storage.location {
            Location::Disk => machine.read_seconds + storage.reopened * machine.reopen_seconds,
            Location::Memory | Location::Cluster => machine.jump_seconds,
        };
        let pieces = all.pieces * times + rows * storage.breaks as f64;
        self.thread_seconds += pieces * piece_seconds;
        if let Some(access) = storage.access {
            // A thread waits for each of its reads.
            self.thread_seconds +=
                pieces * access.latency + all.stored_bytes * times / access.bandwidth;
        }
        if storage.is_sparse() {
            let operations = all.values + 2.0 * all.stored_bytes;
            self.thread_seconds += operations / machine.operations_per_second;
        } else if let Some(factored) = storage.factored {
            self.thread_seconds += factored.seconds(machine, all.values, all.pieces) * times;
        } else if storage.is_converted {
            let operations = all.values * CONVERT_OPERATIONS * machine.convert_cost;
            self.thread_seconds += operations / machine.operations_per_second;
        }
        if storage.location == Location::Memory && !storage.is_converted && storage.breaks > 0 {
            // Where a row goes on elsewhere, only the blocks that lie across the break are copied.
            let copied = storage.breaks as f64 * block.columns as f64 * rows;
            return all.block_bytes * (copied / all.values.max(1.0)).min(1.0);
        }
        all.block_bytes * times
    }

    /// Charges for reading rows as sparse ones, at most so many at a time. Returns the bytes that they then take.
    pub fn fetch_as_sparse(
        &mut self,
        machine: &Machine,
        read: &Read,
        density: f64,
        most_rows: u64,
    ) -> f64 {
        let columns = read.columns();
        let bytes = sparse_bytes(read.rows, columns, density);
        if read.storage.is_sparse() {
            self.fetch_bytes(machine, read.storage.location, bytes);
            self.thread_seconds +=
                3.0 * read.rows.div_ceil(most_rows) as f64 * machine.read_seconds;
            return bytes;
        }
        let block = BlockShape::to_fill(most_rows, columns, read.storage.order, Format::Sparse);
        self.fetch(machine, read, block, 1.0);
        let operations = LOOKING_OPERATIONS + density * STORING_OPERATIONS * machine.sparse_cost;
        self.thread_seconds +=
            read.rows as f64 * columns as f64 * operations / machine.operations_per_second;
        bytes
    }
}

/// What it takes to fetch every block once.
#[derive(Default)]
struct Fetching {
    /// The reads of a file, or the jumps in memory.
    pieces: f64,
    values: f64,
    block_bytes: f64,
    /// What is gone through to fill the blocks.
    stored_bytes: f64,
}

impl Fetching {
    fn of_band(read: &Read, band: BandSize, block: BlockShape) -> Self {
        let storage = &read.storage;
        let rows = read.rows as f64;
        let width = band.width as f64;
        let row_blocks = read.rows.div_ceil(block.rows) as f64;
        let stripes = band.width.div_ceil(block.columns) as f64;
        let bytes = rows * width * band.value_bytes as f64;
        let conversions = bytes / CONVERSION_BYTES as f64;
        let adjacent_values = if storage.order == Order::Columns { rows } else { width };
        let is_short = storage.is_input
            && storage.location == Location::Disk
            && adjacent_values * band.value_bytes as f64 <= SHORT_RUN_BYTES as f64;
        let pieces = match storage.order {
            Order::AdjacentRows if stripes == 1.0 => row_blocks,
            Order::AdjacentRows if is_short => stripes * (row_blocks + conversions),
            Order::AdjacentRows | Order::SeparateRows => rows * stripes,
            Order::Columns if is_short => row_blocks * (stripes + conversions),
            Order::Columns => row_blocks * width + conversions,
            Order::TransposedRows(places) => rows * (stripes * places as f64).min(width),
            Order::SparseRows(_) => 3.0 * stripes * row_blocks,
        };
        let stored_bytes = match storage.order {
            // Each stripe goes through all the stored values of its rows.
            Order::SparseRows(_) => stripes * sparse_bytes(read.rows, band.width, storage.density),
            Order::Columns if is_short => bytes * row_blocks,
            Order::AdjacentRows if is_short => bytes * stripes,
            _ => bytes * storage.stored_share(),
        };
        Self { pieces, values: rows * width, block_bytes: bytes, stored_bytes }
    }
}
