//! The size of a cache, and what it takes to fill it.

use crate::{
    Cache, Caching, Constraints, Exec, Format, Kind, Location,
    geometry::{CONVERSION_BYTES, SPARSE_ROW_BYTES, SPARSE_VALUE_BYTES, TASKS_IN_FLIGHT},
    search::{
        reading::{BlockShape, OBJECT_BYTES, ROUND_BYTES, Read, Storage, cost::Demand},
        topology::Topology,
    },
};

/// A sparse cache has this much more room than the sample asks for.
const SPARSE_MARGIN: f64 = 1.25;
/// Threads take turns to write, so more than a few gain nothing.
const MOST_FILLING_THREADS: usize = 4;

/// The input of a cache. It is copied in blocks along both of its axes, as a stack is.
fn source(topology: &Topology<'_>, caching: Caching) -> Read {
    let input = topology.input(caching.node).expect("only an input is cached");
    Read { kind: Kind::Stack, ..Read::of(topology, caching.node, Storage::of_input(input)) }
}

/// `density` is the share of the values that are expected not to be 0.
pub(super) fn plan(
    topology: &Topology<'_>,
    caching: Caching,
    density: f64,
    constraints: &Constraints,
) -> Cache {
    let density = (caching.format == Format::Sparse).then_some(density);
    let read = source(topology, caching);
    let part = |length: u64| (length * u64::from(caching.eighths)).div_ceil(8);
    let mut rows = read.rows;
    let mut bands = read.bands.clone();
    if rows >= read.columns() || density.is_some() {
        rows = part(rows);
    } else {
        for band in &mut bands {
            band.width = part(band.width);
        }
    }
    let mut values: u64 = bands.iter().map(|band| rows * band.width).sum();
    let mut bytes: u64 = bands.iter().map(|band| rows * band.width * band.value_bytes).sum();
    if let Some(density) = density {
        values = values.min((values as f64 * density * SPARSE_MARGIN) as u64 + 1024);
        bytes = values * SPARSE_VALUE_BYTES as u64 + rows * SPARSE_ROW_BYTES as u64;
    }
    let whole = Filling::of(topology, caching, density, &read, constraints);
    let share = f64::from(caching.eighths) / 8.0;
    Cache {
        caching,
        rows,
        bands: bands.iter().map(|band| band.width).collect(),
        values,
        bytes,
        threads: whole.threads,
        seconds: share * whole.seconds,
        bytes_read: (share * whole.bytes_read) as u64,
    }
}

/// The fastest way to copy all of an input.
struct Filling {
    threads: usize,
    seconds: f64,
    bytes_read: f64,
}

impl Filling {
    fn of(
        topology: &Topology<'_>,
        caching: Caching,
        density: Option<f64>,
        read: &Read,
        constraints: &Constraints,
    ) -> Self {
        let machine = &topology.problem.machine;
        let mut demand = Demand::default();
        let bytes = match density {
            Some(density) => demand.fetch_as_sparse(machine, read, density, read.rows),
            None => {
                let widest = read.bands.iter().map(|band| band.width).max().unwrap_or(1);
                let block =
                    BlockShape::to_fill(read.rows, widest, read.storage.order, Format::Dense);
                demand.fetch(machine, read, block, 1.0)
            }
        };
        let writing =
            if caching.location == Location::Disk { bytes / machine.spill_bandwidth } else { 0.0 };
        let seconds_on = |threads: usize| {
            let waking = if threads > 1 { machine.thread_seconds * threads as f64 } else { 0.0 };
            demand.seconds(machine, threads as f64)
                + waking
                + bytes / machine.large_page_bandwidth
                + writing
        };
        let pool = topology.problem.threads.min(MOST_FILLING_THREADS);
        let is_plain_copy = density.is_some() && read.storage.is_sparse();
        let may_use_pool = constraints.allow_exec(Exec::Threads) && !is_plain_copy;
        let threads = if may_use_pool && seconds_on(pool) < seconds_on(1) { pool } else { 1 };
        Self { threads, seconds: seconds_on(threads), bytes_read: demand.disk_bytes }
    }
}

/// What filling a cache takes beside the cache.
pub(super) fn bytes_to_fill(topology: &Topology<'_>, cache: &Cache) -> f64 {
    let format = cache.caching.format;
    let read = source(topology, cache.caching);
    if format == Format::Sparse && read.storage.is_sparse() {
        return 0.0;
    }
    let of_band = |&width: &u64| {
        let block = BlockShape::to_fill(cache.rows, width, read.storage.order, format);
        let dense = read.widest_block_bytes(block);
        let sparse = if format == Format::Sparse { block.bytes_to_make_sparse() } else { 0.0 };
        OBJECT_BYTES + dense.values + dense.row_list + TASKS_IN_FLIGHT as f64 * sparse
    };
    let blocks = cache.bands.iter().map(of_band).fold(0.0, f64::max);
    cache.threads as f64 * (blocks + CONVERSION_BYTES as f64 + ROUND_BYTES)
}
