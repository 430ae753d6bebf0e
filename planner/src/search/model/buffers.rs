//! Lists the memory of a pass or a step in one configuration, beside what is resident.
//!
//! A worker of the runtime allocates its buffers from this list, and a debug build panics if one must grow.

use super::{
    profile::PassProfile,
    states::{BandStates, depth},
};
use crate::{
    BlockOf, Configuration, Format, Kind, Order, PlannedBuffer, Purpose,
    geometry::{
        CONVERSION_BYTES, LEAST_STRIP_VALUES, SPARSE_ROW_BYTES, SPARSE_VALUE_BYTES, STRIP_VALUES,
        TASKS_IN_FLIGHT, TILE_COLUMNS, TILE_VALUES, WIDENED_OPERANDS,
    },
    search::reading::{BlockBytes, BlockShape, OBJECT_BYTES, ROUND_BYTES, Read},
};

/// To sort the rows of a tile by their groups.
const GROUPING_BYTES: f64 = 40.0 * TILE_VALUES as f64;
/// To hold one more buffer, and to round it up to whole cache lines.
const BUFFER_BYTES: f64 = 160.0;
/// A source that is read in order has room for this many times the rows that it is expected to have.
const UNDERESTIMATE: u64 = 1024;
/// Partners that are integers are widened in panels of 8 rows, so many columns at a time.
const PACKED_COLUMNS: u64 = 512;

/// The list, for the plan.
pub(in crate::search) fn list(
    profile: &PassProfile,
    configuration: &Configuration,
) -> Vec<PlannedBuffer> {
    let mut list: Vec<PlannedBuffer> = Vec::new();
    each(profile, configuration, |purpose, bytes| {
        match list.iter_mut().find(|buffer| buffer.purpose == purpose) {
            Some(buffer) => buffer.bytes += bytes as u64,
            None => list.push(PlannedBuffer { purpose, bytes: bytes as u64 }),
        }
    });
    list.retain(|buffer| buffer.bytes > 0);
    list
}

/// The workers that have buffers at once. The threads of a streamed pass decode, and take turns with one
/// worker. Those of a partitioned pass finish its partitions. Each task on a cluster is by itself.
pub(super) fn workers(profile: &PassProfile, configuration: &Configuration) -> usize {
    let PassProfile { streamed, partitioned, cluster, .. } = profile;
    let is_alone = streamed.is_some() || partitioned.is_some() || cluster.is_some();
    if is_alone { 1 } else { configuration.threads }
}

/// Visits each entry of the list without allocating, as the search does for every candidate.
#[inline]
pub(super) fn each(
    profile: &PassProfile,
    configuration: &Configuration,
    visit: impl FnMut(Purpose, f64),
) {
    let mut lister = Lister { profile, configuration, visit };
    lister.blocks();
    lister.registers();
    lister.scratch();
    if let Some(partitioned) = &profile.partitioned {
        lister.add(Purpose::Partitions, partitioned.bytes(configuration.threads));
    }
    if profile.region.by_rows {
        lister.states_by_rows();
    } else {
        lister.states_by_columns();
    }
}

struct Lister<'l, Visit> {
    profile: &'l PassProfile,
    configuration: &'l Configuration,
    visit: Visit,
}

impl<Visit: FnMut(Purpose, f64)> Lister<'_, Visit> {
    #[inline(always)]
    fn add(&mut self, purpose: Purpose, bytes: f64) {
        (self.visit)(purpose, bytes);
    }

    fn blocks(&mut self) {
        let Self { profile, configuration, .. } = *self;
        let is_sparse = configuration.format == Format::Sparse;
        for fetched in &profile.reads {
            let read = &fetched.read;
            if is_sparse && read.storage.is_sparse() {
                let values = configuration.block_values as f64 * SPARSE_VALUE_BYTES as f64;
                let rows = configuration.block_rows as f64 * SPARSE_ROW_BYTES as f64;
                self.add(Purpose::SparseRows, values + rows + OBJECT_BYTES);
            } else if is_sparse && read.kind == Kind::Stack {
                let columns = profile.region.columns;
                let block = BlockShape::to_fill(
                    configuration.block_rows,
                    columns,
                    Order::AdjacentRows,
                    Format::Sparse,
                );
                self.blocks_of(fetched.position, read, block);
                self.add(Purpose::SparseRows, block.bytes_to_make_sparse());
            } else {
                self.blocks_of(fetched.position, read, BlockShape::of(configuration));
            }
        }
        let cuts_rows = profile.region.columns > configuration.block_columns;
        let needs_conversion = |Read { storage, .. }: &Read| {
            storage.is_converted
                || cuts_rows && storage.is_input && storage.order == Order::AdjacentRows
        };
        if profile.reads().any(needs_conversion) {
            self.add(Purpose::Conversion, CONVERSION_BYTES as f64);
        }
        if let Some(streamed) = &profile.streamed {
            let threads = if profile.cluster.is_some() { 1 } else { configuration.threads };
            self.add(Purpose::Decoding, streamed.sequence.working_bytes(threads) as f64);
        }
    }

    /// By rows a block has every band, and by columns one at a time.
    fn blocks_of(&mut self, value: usize, read: &Read, block: BlockShape) {
        if !self.profile.region.by_rows {
            return self.block(BlockOf { value, band: 0 }, read.widest_block_bytes(block));
        }
        for (band, bytes) in read.block_bytes(block).enumerate() {
            self.block(BlockOf { value, band }, bytes);
        }
    }

    fn block(&mut self, of: BlockOf, bytes: BlockBytes) {
        self.add(Purpose::Block(of), bytes.values);
        self.add(Purpose::RowList(of), bytes.row_list);
        self.add(Purpose::Bookkeeping, OBJECT_BYTES);
    }

    /// The rows or columns of a block, along the sweep.
    fn length(&self) -> f64 {
        self.profile.region.block_length(self.configuration) as f64
    }

    /// A sparse block is one tile.
    fn tile_values(&self) -> f64 {
        let block = self.configuration.block_values;
        match self.profile.sparse_in(self.configuration) {
            Some(_) => block as f64,
            None => block.min(TILE_VALUES as u64) as f64,
        }
    }

    fn registers(&mut self) {
        let scratch = &self.profile.scratch;
        for register in 0..scratch.tile_registers {
            self.add(Purpose::TileRegister(register), 8.0 * self.tile_values());
        }
        for (register, values) in scratch.vector_registers.iter().enumerate() {
            self.add(Purpose::VectorRegister(register), 8.0 * values * self.length());
        }
        if scratch.lasting_registers > 0 {
            let Configuration { block_rows, block_columns, .. } = *self.configuration;
            let tiles = block_columns.div_ceil(TILE_COLUMNS as u64) as f64;
            let count = tiles * scratch.lasting_registers as f64;
            let values = block_rows * block_columns.min(TILE_COLUMNS as u64);
            self.add(Purpose::LastingTiles, count * 8.0 * values as f64);
            self.add(Purpose::Bookkeeping, count * BUFFER_BYTES);
        }
        if self.configuration.block_columns >= LEAST_STRIP_VALUES as u64 {
            let values = self.configuration.block_values.min(STRIP_VALUES as u64);
            self.add(Purpose::Strips, 8.0 * (scratch.strips as u64 * values) as f64);
        }
        self.add(Purpose::Gathered, 8.0 * scratch.gathered_values * self.length());
    }

    fn scratch(&mut self) {
        let Self { profile, configuration, .. } = *self;
        let PassProfile { scratch, kernels, .. } = profile;
        let length = self.length();
        // A kernel takes a tile's worth of a block or of a vector, but all of an extra axis.
        let mut values = (configuration.block_values as f64).max(length * scratch.breadth);
        if profile.states.reducers.partner_bytes > 0.0 {
            values = values.max(8.0 * configuration.block_columns.min(PACKED_COLUMNS) as f64);
        }
        let values = values.min(TILE_VALUES as f64).max(scratch.breadth);
        if scratch.widens_operands {
            for operand in 0..WIDENED_OPERANDS {
                self.add(Purpose::Operand(operand), 8.0 * values);
            }
        }
        if let Some(sparse) = profile.sparse_in(configuration) {
            let expanded = 8.0 * (self.tile_values() + 3.0 * length);
            // One aggregator has all the columns, and finishes them at once.
            let finished = (32.0 + scratch.listed_bytes) * profile.region.columns as f64;
            self.add(Purpose::SparseOperands, sparse.held_bytes + expanded + finished);
        }
        let results = (length * scratch.result_bytes).max(values * scratch.result_bytes.min(32.0));
        let finished = match profile.region.by_rows {
            true => profile.region.columns.clamp(1, TILE_COLUMNS as u64),
            false => configuration.block_columns,
        };
        self.add(Purpose::Results, results + finished as f64 * scratch.listed_bytes);
        if kernels.operations.grouping > 0.0 {
            self.add(Purpose::Grouping, GROUPING_BYTES);
        } else if profile.partitioned.is_some() {
            self.add(Purpose::Grouping, 8.0 * TILE_VALUES as f64);
        }
        self.add(Purpose::KernelScratch, scratch.call_bytes);
        let calls = (kernels.tile_calls + kernels.vector_calls) as f64;
        self.add(Purpose::Bookkeeping, calls * OBJECT_BYTES + ROUND_BYTES);
    }

    /// The states of whole tasks that are being made, waiting their turn or in the master's tree.
    fn task_states(&self) -> f64 {
        let tasks = self.profile.region.pieces(self.configuration.task_length);
        let workers = workers(self.profile, self.configuration);
        let in_flight = if workers > 1 { TASKS_IN_FLIGHT * workers } else { 1 };
        (in_flight as f64 + depth(tasks)).min(tasks as f64)
    }

    fn states_by_columns(&mut self) {
        let Self { profile, configuration, .. } = *self;
        let PassProfile { region, states, .. } = profile;
        let mut open = 0.0f64;
        let mut closed = 0.0f64;
        for band in states.all_bands() {
            let columns = band.width.min(configuration.block_columns);
            let mergeable = band.mergeable.bytes(columns);
            open = open.max(mergeable + band.whole.bytes(columns) + band.in_place.bytes(1));
            closed = closed.max(band.closed_bytes(region.rows, columns, false));
        }
        self.add(Purpose::Accumulators, open);
        self.add(Purpose::Partials, closed * workers(profile, configuration) as f64);
        let run = configuration.task_length.min(region.columns);
        let reducers = &states.reducers;
        self.add(
            Purpose::Reducers,
            reducers.running_bytes(region.rows, run, configuration.block_columns),
        );
        let of_earlier_runs =
            reducers.total_bytes(region.rows) + reducers.count() as f64 * OBJECT_BYTES;
        self.add(Purpose::Partials, states.of_task(region) * self.task_states() + of_earlier_runs);
    }

    fn states_by_rows(&mut self) {
        let Self { profile, configuration, .. } = *self;
        let PassProfile { region, states, .. } = profile;
        let is_sparse = profile.sparse_in(configuration).is_some();
        let mut open = states.of_task(region);
        if is_sparse {
            open += states.bands.iter().map(BandStates::sparse_bytes).sum::<f64>();
        }
        self.add(Purpose::Accumulators, open);
        let most_rows = match profile.streamed {
            Some(it) if !it.sequence.is_counted => region.rows.saturating_mul(UNDERESTIMATE),
            _ => region.rows,
        };
        let task_rows = configuration.task_length.min(most_rows);
        let closed = |band: &BandStates| band.closed_bytes(task_rows, band.width, is_sparse);
        let closed: f64 = states.all_bands().map(closed).sum();
        let workers = workers(profile, configuration) as f64;
        let waiting = (self.task_states() - workers).max(0.0);
        self.add(Purpose::Partials, closed * workers + open * waiting);
        let rows = configuration.block_rows;
        let packed = region.bands.iter().map(|&width| width.min(configuration.block_columns)).sum();
        let reducers = &states.reducers;
        self.add(
            Purpose::Reducers,
            reducers.running_bytes(rows, region.columns, packed) + reducers.total_bytes(rows),
        );
    }
}
