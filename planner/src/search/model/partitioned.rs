//! What it takes to write the rows of a pass's aggregates by groups to partitions, and to finish those.

use super::{
    operations::{self, FINISH_OPERATIONS, padded},
    region::Region,
    states::depth,
};
use crate::{
    AggregateInfo, Instruction, Kind, Machine, Op, Schedule,
    geometry::{TILE_COLUMNS, leaf_rows},
    partitions::{FINISHING_BYTES, Fanout},
    search::{moves::Space, reading::OBJECT_BYTES},
};

/// To add one record to its partition.
const SCATTERING_OPERATIONS: f64 = 120.0;
/// To take one record out of it.
const GATHERING_OPERATIONS: f64 = 90.0;
/// To find the state of a record's group, among few.
const GROUPING_OPERATIONS: f64 = 30.0;
/// To start and to finish an aggregator that has one group.
const AGGREGATOR_OPERATIONS: f64 = 1500.0;
/// The number of a record's group.
const LABEL_BYTES: f64 = 4.0;

#[derive(Default)]
pub(in crate::search) struct Partitioned {
    /// That of each thread that finishes partitions.
    pub room: u64,
    /// The chunks that the sweep writes records to.
    chunk_bytes: f64,
    /// The partitions that the sweep leaves, which are the tasks of the threads.
    pub count: u64,
    /// The bytes of all records, once for each time that they are written and read.
    pub spilled_bytes: f64,
    chunks: f64,
    /// The operations of the sweep, and those of the threads.
    scattering: f64,
    finishing: f64,
}

/// The records of one set of aggregates in one band.
struct Records<'r> {
    infos: Vec<&'r AggregateInfo>,
    groups: u64,
    width: u64,
    leaves: u64,
    /// Of one record of one strip.
    bytes: f64,
}

impl Partitioned {
    pub(super) fn of(space: &Space<'_>, schedule: &Schedule, region: &Region, room: u64) -> Self {
        let sets = schedule.partitioned_sets(space.graph);
        let all: Vec<_> = sets.iter().flat_map(|set| Records::of_set(space, set, region)).collect();
        let strips: u64 = all.iter().map(Records::strips).sum();
        let fanout = Fanout::within(room / strips.max(1));
        let chunk_bytes = strips as f64 * (fanout.bytes() as f64 + OBJECT_BYTES);
        let mut partitioned = Self { room, chunk_bytes, ..Self::default() };
        for records in &all {
            partitioned.add(&space.problem.machine, records, region.rows as f64, fanout);
        }
        partitioned
    }

    fn add(&mut self, machine: &Machine, records: &Records<'_>, rows: f64, fanout: Fanout) {
        let count = records.groups.div_ceil(fanout.span(records.groups));
        // A partition that does not fit is cut again.
        let excess = records.held_bytes(rows) / count as f64 / self.room as f64;
        let excess = excess.clamp(1.0, fanout.span(records.groups) as f64);
        let cuts = excess.log(fanout.again(self.room).partitions as f64).ceil();
        let each = rows * records.strips() as f64;
        let bytes = (1.0 + cuts) * each * records.bytes;
        self.count += count * records.strips();
        self.spilled_bytes += bytes;
        self.chunks += bytes / fanout.chunk_bytes as f64;
        self.scattering += each * SCATTERING_OPERATIONS;
        self.finishing +=
            each * (cuts * SCATTERING_OPERATIONS + (1.0 + cuts) * GATHERING_OPERATIONS);
        for info in &records.infos {
            let leaves = if info.mergeable { records.leaves } else { 1 };
            let states = records.groups as f64 * leaves as f64;
            let of_value = operations::of_aggregate(machine, info, records.width);
            self.finishing += each * GROUPING_OPERATIONS * machine.group_cost
                + rows * padded(records.width) as f64 * of_value
                + states * records.width as f64 * FINISH_OPERATIONS * machine.finish_cost;
            if !info.holds_groups {
                self.finishing += states * records.strips() as f64 * AGGREGATOR_OPERATIONS;
            }
        }
    }

    /// The most that it holds. The chunks are freed before the threads start.
    pub fn bytes(&self, threads: usize) -> f64 {
        let finishing = threads as f64 * (self.room as f64 + FINISHING_BYTES as f64);
        // What is left of the chunks is a list of the partitions.
        self.chunk_bytes.max(finishing + 128.0 * self.count as f64)
    }

    /// The time that it adds to the sweep.
    pub fn seconds(&self, machine: &Machine, threads: usize) -> f64 {
        let alone = self.scattering / machine.operations_per_second
            + self.spilled_bytes / machine.spill_bandwidth
            + self.chunks * machine.read_seconds;
        let shared = self.finishing / machine.operations_per_second
            + self.spilled_bytes / machine.read_bandwidth
            + self.chunks * machine.read_seconds
            + self.count as f64 * machine.task_seconds;
        alone + shared / machine.speedup(threads.min(self.count.max(1) as usize) as f64)
    }
}

impl<'r> Records<'r> {
    fn of_set(space: &Space<'r>, set: &[&Instruction], region: &Region) -> Vec<Self> {
        let Space { graph, topology, problem, .. } = *space;
        let node = &graph[set[0].node];
        let groups = graph.groups(set[0].node).expect("only groups are partitioned");
        let values = set[0].operands[0].node;
        let has_columns = node.kind != Kind::Scalar;
        let widths = if has_columns { &region.bands[..] } else { &[1] };
        let columns = if has_columns { region.leaf_columns } else { 1 };
        let values_of_all = (region.rows as f64 * widths.iter().sum::<u64>() as f64).max(1.0);
        let is_weighted = matches!(node.op, Op::AcrossRows { is_weighted: true, .. });
        let of_band = |(band, &width): (usize, &u64)| {
            let infos: Vec<_> =
                set.iter().map(|it| &problem.catalog.aggregates[&it.node][band]).collect();
            let mut value_bytes = (topology.bytes(values) / values_of_all).min(8.0);
            // What is missing of any other value than the stack is told by the stack beside it.
            if infos[0].is_masked && topology.input(values).is_none() {
                value_bytes += 8.0;
            }
            let weight_bytes = if is_weighted { 8.0 } else { 0.0 };
            let of_values = width as f64 / width.div_ceil(TILE_COLUMNS as u64) as f64 * value_bytes;
            Self {
                infos,
                groups,
                width,
                leaves: region.rows.div_ceil(leaf_rows(columns, Some(groups))),
                bytes: LABEL_BYTES + weight_bytes + of_values,
            }
        };
        widths.iter().enumerate().map(of_band).collect()
    }

    fn strips(&self) -> u64 {
        self.width.div_ceil(TILE_COLUMNS as u64)
    }

    /// What it would take to finish all the groups of a strip at once.
    fn held_bytes(&self, rows: f64) -> f64 {
        let width = self.width.min(TILE_COLUMNS as u64) as f64;
        let mut of_group = 0.0;
        let mut sorted = 0.0;
        for info in &self.infos {
            if info.mergeable {
                let object = if info.holds_groups { 0.0 } else { OBJECT_BYTES };
                of_group += info.fixed_bytes as f64 + info.column_bytes as f64 * width + object;
            } else {
                // The records with their order, and as much again if they are all of one group.
                sorted = rows * (2.0 * self.bytes + 8.0);
            }
        }
        f64::max(sorted, self.groups as f64 * of_group * depth(self.leaves))
    }
}
