//! Estimated seconds, from bytes moved at each level, operations and fixed costs.

use super::{
    cluster::OnCluster,
    footprint::Footprint,
    operations::{AT_ONCE_OPERATIONS, FINISH_OPERATIONS, padded},
    profile::PassProfile,
    region::Region,
    sparse::Sparse,
    states::{Aggregators, BandStates},
};
use crate::{
    Configuration, Cost, Exec, Format, Kind, Location, Machine, Sequence,
    cluster::storage_bandwidth,
    geometry::{LANES, LEAST_STRIP_VALUES, SPARSE_VALUE_BYTES, TILE_COLUMNS, tile_rows},
    search::reading::{
        BlockShape, Read,
        cost::{AWAITED, Demand},
        sparse_bytes,
    },
};

/// The rows that a kernel folds for each load and store of its accumulators.
pub(super) const ROWS_AT_ONCE: u64 = 8;
/// To fetch a block and to start on it.
pub(super) const CALLS_PER_BLOCK: usize = 4;

/// So much of a pass's memory is what the allocator has kept of earlier work, and needs no new pages.
const RECYCLED_BYTES: f64 = 262_144.0;
/// To take such memory, as a share of the cost of new pages.
const RECYCLED_COST: f64 = 0.02;

pub(in crate::search) fn price(
    machine: &Machine,
    profile: &PassProfile,
    configuration: &Configuration,
    footprint: &Footprint,
) -> Cost {
    let pricing = Pricing { machine, profile, configuration: *configuration, footprint };
    let mut cost = match (&profile.cluster, &profile.streamed) {
        (Some(cluster), _) => pricing.on_cluster(cluster),
        (None, Some(streamed)) => pricing.streamed(&streamed.sequence),
        (None, None) => pricing.in_process(),
    };
    if let Some(partitioned) = &profile.partitioned {
        cost.seconds += partitioned.seconds(machine, configuration.threads);
        cost.bytes_read += partitioned.spilled_bytes as u64;
    }
    cost
}

pub(super) fn waking(machine: &Machine, configuration: &Configuration) -> f64 {
    match configuration.exec {
        Exec::Serial | Exec::Cluster => 0.0,
        Exec::Threads => machine.thread_seconds * configuration.threads as f64,
    }
}

#[derive(Clone, Copy)]
struct Pricing<'p> {
    machine: &'p Machine,
    profile: &'p PassProfile,
    configuration: Configuration,
    footprint: &'p Footprint,
}

/// What the kernels of a pass do in all.
#[derive(Default)]
struct Computing {
    operations: f64,
    calls: f64,
    /// Read and written of their states.
    state_bytes: f64,
    file_writes: f64,
}

impl Pricing<'_> {
    fn in_process(&self) -> Cost {
        let Self { machine, profile, ref configuration, footprint } = *self;
        let mut demand = self.sweeping();
        // The room for partitions is a limit, of which little may be touched.
        let partials = if profile.partitioned.is_some() { 0.0 } else { footprint.partials };
        let allocated = self.touched_bytes() * footprint.workers + partials;
        let allocated = allocated - (1.0 - RECYCLED_COST) * allocated.min(RECYCLED_BYTES);
        let tasks = profile.region.pieces(configuration.task_length).max(1);
        demand.thread_seconds +=
            allocated / machine.allocation_bandwidth + tasks as f64 * machine.task_seconds;
        let sweeping = demand.seconds(machine, parallelism(&profile.region, configuration));
        Cost {
            seconds: sweeping + waking(machine, configuration) + profile.writes.seconds(machine),
            peak_bytes: footprint.peak(),
            bytes_read: demand.disk_bytes as u64,
        }
    }

    /// The threads decode, and one at a time sweeps.
    fn streamed(&self, sequence: &Sequence) -> Cost {
        let threads = self.configuration.threads;
        let serial = Configuration { exec: Exec::Serial, threads: 1, ..self.configuration };
        let sweep = Self { configuration: serial, ..*self }.in_process();
        let waking = if threads == 1 { waking(self.machine, &self.configuration) } else { 0.0 };
        Cost {
            seconds: sequence.seconds(self.machine, threads, sweep.seconds) + waking,
            bytes_read: sequence.bytes,
            ..sweep
        }
    }

    fn on_cluster(&self, on_cluster: &OnCluster) -> Cost {
        let Self { machine, profile, ref configuration, footprint } = *self;
        let cluster = &on_cluster.profile;
        let tasks = profile.region.pieces(configuration.task_length).max(1);
        let job_tasks = configuration.job_tasks;
        let waves = tasks / job_tasks * job_tasks.div_ceil(cluster.slots())
            + (tasks % job_tasks).div_ceil(cluster.slots());
        let parallelism = tasks as f64 / waves as f64;

        let on_executor = Configuration { threads: cluster.cores as usize, ..*configuration };
        let mut demand = Self { configuration: on_executor, ..*self }.sweeping();
        let allocated = footprint.of_worker.total() + on_cluster.shared_bytes;
        let to_start = cluster.task_seconds + allocated / machine.allocation_bandwidth;
        demand.thread_seconds +=
            tasks as f64 * to_start + on_cluster.copied.total / cluster.copy_bandwidth;

        if let Some(streamed) = &profile.streamed
            && let Some(splits) = streamed.sequence.splits
        {
            // A task decodes from the start of the split that has its first row.
            let share = 1.0 + (tasks - 1) as f64 / 2.0 / splits.count as f64;
            demand.disk_bytes += share * streamed.sequence.bytes as f64;
            demand.thread_seconds += share * streamed.sequence.thread_seconds(machine)
                + tasks as f64 * splits.opening_seconds();
        }

        // The busy executors, as one machine.
        let executors = parallelism.min(cluster.executors.into());
        let mut together = machine.clone();
        together.disk_bandwidth = executors * storage_bandwidth(machine, cluster);
        together.total_memory_bandwidth *= executors;
        together.thread_gain = 1.0;

        let on_driver = tasks.div_ceil(job_tasks) as f64 * cluster.job_seconds
            + on_cluster.network_bytes(&profile.region, configuration) / cluster.network_bandwidth
            + profile.writes.seconds(machine);
        Cost {
            seconds: demand.seconds(&together, parallelism) + on_driver,
            peak_bytes: footprint.peak(),
            bytes_read: demand.disk_bytes as u64,
        }
    }

    /// The memory that one thread works in. Only element-wise work uses the room for a value at each sparse place.
    fn touched_bytes(&self) -> f64 {
        let has_idle_room =
            self.configuration.format == Format::Sparse && self.profile.scratch.tile_registers == 0;
        let idle = if has_idle_room { 8.0 * self.configuration.block_values as f64 } else { 0.0 };
        self.footprint.of_worker.total() - idle
    }

    /// The memory that one thread goes through again and again.
    fn working_set(&self) -> f64 {
        let Self { profile, ref configuration, .. } = *self;
        let held = if profile.sparse_in(configuration).is_some() {
            configuration.block_values as f64 * SPARSE_VALUE_BYTES as f64 / 2.0
        } else if profile.kernels.scans > 1 {
            let borrowed = profile.reads().filter(|read| !read.storage.is_buffered());
            borrowed.map(|read| value_bytes(read, BlockShape::of(configuration))).sum()
        } else {
            0.0
        };
        // A selection in rounds has room for many candidates, and visits few of them with each block.
        let at_rest =
            if profile.kernels.rounds > 1 { self.footprint.of_worker.accumulators } else { 0.0 };
        self.touched_bytes() - at_rest + held
    }

    /// To move a byte of the working set. Kernels compute while they wait for a farther cache.
    fn seconds_per_byte(&self) -> f64 {
        let nearest = self.machine.seconds_per_byte(0.0, 1);
        let own = self.machine.seconds_per_byte(self.working_set(), self.configuration.threads);
        nearest + AWAITED * (own - nearest)
    }

    /// To fetch every block and compute on it.
    fn sweeping(&self) -> Demand {
        let Self { machine, profile, ref configuration, .. } = *self;
        let PassProfile { region, kernels, .. } = profile;
        let per_byte = self.seconds_per_byte();
        let blocks = region.pieces(region.block_length(configuration)) as f64;
        let mut demand = Demand::default();
        for read in profile.reads() {
            if let Some(sparse) = profile.sparse_in(configuration)
                && read.kind == Kind::Stack
            {
                let moved = self.fetch_sparse(read, sparse, &mut demand);
                demand.thread_seconds += moved * (kernels.tile_calls as f64 - 1.0) * per_byte;
                continue;
            }
            let times = if read.is_held { blocks } else { 1.0 };
            let moved = demand.fetch(machine, read, BlockShape::of(configuration), times);
            // A buffer is written once and then read by each scan; a borrowed block is only read again.
            let scans = kernels.scans.max(1) as f64;
            let touches = if read.storage.is_buffered() { scans + 1.0 } else { scans - 1.0 };
            demand.thread_seconds += moved * touches * per_byte;
        }
        let computing = self.computing(blocks);
        demand.thread_seconds += computing.operations / machine.operations_per_second
            + computing.calls * machine.call_seconds
            + computing.state_bytes * per_byte
            + computing.file_writes * machine.read_seconds;
        demand.times(profile.sweeps())
    }

    /// Returns the bytes of the sparse rows.
    fn fetch_sparse(&self, read: &Read, sparse: &Sparse, demand: &mut Demand) -> f64 {
        if !sparse.is_cached {
            return demand.fetch_as_sparse(
                self.machine,
                read,
                sparse.density,
                self.configuration.block_rows,
            );
        }
        let bytes = sparse_bytes(read.rows, read.columns(), sparse.density);
        demand.fetch_bytes(self.machine, Location::Memory, bytes);
        bytes
    }

    fn computing(&self, blocks: f64) -> Computing {
        let Self { machine, profile, ref configuration, .. } = *self;
        let PassProfile { region, kernels, states, .. } = profile;
        let operations = &kernels.operations;
        let rows = region.rows as f64;
        let sparse = profile.sparse_in(configuration);
        // Partners that lie across the sweep are packed once by each thread, unless they come in panels.
        let packings = match region.by_rows {
            false => 1.0,
            true if region.cuts_band(configuration.block_columns) => blocks,
            true => configuration.threads as f64,
        };
        let mut all = Computing {
            operations: region.length() as f64 * operations.on_vectors
                + rows * operations.of_per_row * LANES as f64
                + packings * region.columns as f64 * operations.packing,
            calls: blocks * (CALLS_PER_BLOCK + kernels.vector_calls) as f64,
            state_bytes: 0.0,
            file_writes: blocks * profile.writes.of_vectors,
        };
        if sparse.is_none() {
            let strips = region.columns.div_ceil(TILE_COLUMNS as u64).max(1) as f64;
            all.operations += rows * (operations.grouping + operations.starting) * strips;
        }
        for (band, &of_value) in states.bands.iter().zip(&operations.of_bands) {
            let leaves = region.rows.div_ceil(band.shortest_leaf.max(band.longest_leaf)) as f64;
            let at_once = self.at_once(band).count;
            let results =
                (band.mergeable.count - at_once) * leaves + band.whole.count + band.in_place.count;
            let finishing = results * FINISH_OPERATIONS + at_once * AT_ONCE_OPERATIONS;
            all.operations += band.width as f64 * finishing * machine.finish_cost;
            match sparse {
                Some(sparse) => {
                    let values = band.width as f64 * sparse.density;
                    let of_row = values * sparse.value_operations
                        + sparse.row_operations
                        + operations.grouping;
                    all.operations += rows * of_row;
                    all.calls += blocks * 4.0 * kernels.tile_calls as f64;
                }
                None => {
                    let made = (band.mergeable.objects - at_once) * leaves
                        + band.whole.objects
                        + band.in_place.objects;
                    self.add_dense_band(&mut all, band, of_value, made)
                }
            }
        }
        all
    }

    /// The aggregators of a band that have no state in this configuration.
    fn at_once(&self, band: &BandStates) -> Aggregators {
        match self.profile.region.rows <= self.configuration.block_rows {
            true => band.at_once,
            false => Aggregators::default(),
        }
    }

    /// `made` is how many accumulators each of the band's strips has in all.
    fn add_dense_band(&self, all: &mut Computing, band: &BandStates, of_value: f64, made: f64) {
        let PassProfile { region, kernels, states, writes, .. } = self.profile;
        let rows = region.rows as f64;
        let columns = band.width.min(self.configuration.block_columns).min(TILE_COLUMNS as u64);
        let strips = band.width.div_ceil(columns) as f64;
        let rows_of_tile = (tile_rows(columns as usize) as u64).min(self.configuration.block_rows);
        let tiles = strips * region.rows.div_ceil(rows_of_tile) as f64;
        let padded_width = band.width / columns * padded(columns) + padded(band.width % columns);
        let is_chained = columns >= LEAST_STRIP_VALUES as u64;
        let unchained = if is_chained { 0.0 } else { kernels.operations.unchained };
        all.operations += padded_width as f64 * rows * (of_value + unchained);
        all.calls += tiles * kernels.tile_calls as f64 + strips * made;
        all.file_writes += writes.of_stacks * if strips == 1.0 { tiles } else { strips * rows };

        let folds = region.rows.div_ceil(rows_of_tile.min(ROWS_AT_ONCE)) as f64;
        let mergeable = band.mergeable.folded_bytes - self.at_once(band).folded_bytes;
        let folded = folds * mergeable + band.whole.folded_bytes;
        all.state_bytes += 2.0 * band.width as f64 * folded;
        // By rows, the few lanes of a tile's rows stay at hand, but not a sum for each partner.
        let reducers = &states.reducers;
        let folded = if region.by_rows { reducers.partner_bytes } else { reducers.of_row.folded };
        all.state_bytes +=
            2.0 * strips * rows * folded + tiles * columns as f64 * reducers.partner_bytes;
    }
}

/// How many threads are busy on average. The last task may be short, and some threads have none beside it.
fn parallelism(region: &Region, configuration: &Configuration) -> f64 {
    let threads = configuration.threads as u64;
    let tasks = region.pieces(configuration.task_length).max(1);
    let longest = region.longest_run().clamp(1, configuration.task_length);
    let whole_tasks = (region.length() as f64 / longest as f64).max(1.0);
    let is_last_alone = tasks % threads == 1 % threads;
    let last_wave = if is_last_alone { (whole_tasks + 1.0 - tasks as f64).max(0.0) } else { 1.0 };
    let waves = (tasks.div_ceil(threads) - 1) as f64 + last_wave;
    (whole_tasks / waves).clamp(1.0, threads as f64)
}

/// The bytes of the values of a read in one block.
fn value_bytes(read: &Read, block: BlockShape) -> f64 {
    let part = read.part_of(block);
    let of_row =
        read.bands.iter().map(|band| band.width.min(part.columns) as f64 * band.value_bytes as f64);
    part.rows as f64 * of_row.sum::<f64>()
}
