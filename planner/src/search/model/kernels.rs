//! The kernel calls of a pass, and their operations.

use super::{calls::Call, operations, region::Region};
use crate::{Action, Op, Schedule, search::moves::Space};

/// To find the state of one row's group in one vector: in the nearest caches, and farther away.
const NEAR_GROUPING_OPERATIONS: f64 = 15.0;
const FAR_GROUPING_OPERATIONS: f64 = 40.0;
/// To hand a row to the aggregator of its own group.
const SORTING_OPERATIONS: f64 = 300.0;
/// To see that no value of a row is missing, as in most tables.
const PRESENCE_OPERATIONS: f64 = 4.0;
/// To store one value of a partner column by column.
const PACKING_OPERATIONS: f64 = 12.0;

pub(in crate::search) struct Kernels {
    /// How often it goes through the tiles of a block.
    pub scans: usize,
    /// How often it goes through all its values.
    pub rounds: u32,
    /// Whether a block by columns must have every row.
    pub holds_block: bool,
    pub tile_calls: usize,
    pub vector_calls: usize,
    pub operations: Operations,
}

#[derive(Default)]
pub(in crate::search) struct Operations {
    /// For each value of each band.
    pub of_bands: Vec<f64>,
    /// More for each value, where rows are too short for chains.
    pub unchained: f64,
    /// For each row, in the aggregates of `per_row` values.
    pub of_per_row: f64,
    /// For each row or column along the sweep, on vectors.
    pub on_vectors: f64,
    /// For each row of each strip, to find its group.
    pub grouping: f64,
    /// For each row of each strip, to start the dense kernels on it.
    pub starting: f64,
    /// For each column, to pack the partners of pairwise reductions.
    pub packing: f64,
}

impl Kernels {
    pub(super) fn of(
        space: &Space<'_>,
        schedule: &Schedule,
        region: &Region,
        calls: &[Call<'_>],
    ) -> Self {
        let mut operations =
            Operations { of_bands: vec![0.0; region.bands.len()], ..Operations::default() };
        let mut rounds = 1;
        for call in calls {
            operations.add(space, region, call);
            if space.topology.can_select_at_once(call.id) && !region.selects_at_once {
                rounds = rounds.max(2);
            } else if call.is_across_rows {
                rounds =
                    space.placement.infos(call.id).map(|info| info.rounds).fold(rounds, u32::max);
            }
        }
        let tile_calls = calls.iter().filter(|call| call.is_for_each_tile()).count();
        Self {
            scans: schedule.scans(),
            rounds,
            holds_block: schedule.scans() > 1 || calls.iter().any(|call| call.is_in_place),
            tile_calls,
            vector_calls: calls.len() - tile_calls,
            operations,
        }
    }
}

impl Operations {
    fn add(&mut self, space: &Space<'_>, region: &Region, call: &Call<'_>) {
        if call.is_for_each_tile() {
            self.starting += operations::to_start(space.problem, call.id, region.axis());
        }
        if call.is_across_rows {
            return self.add_aggregator(space, region, call);
        }
        if call.node.op.is_pairwise() {
            self.packing += call.breadth * PACKING_OPERATIONS;
        }
        let mut of_value = match call.instruction.action {
            Action::Keep => 1.0,
            _ => operations::of_value(space.problem, call.id, region.axis()),
        };
        let storing = operations::STORING_OPERATIONS * space.problem.machine.elementwise_cost;
        let is_local = call.instruction.is_local();
        if is_local && call.is_on_tiles {
            self.unchained += storing;
        } else if !is_local && call.instruction.action == Action::Compute {
            of_value += storing;
        }
        if call.is_on_tiles {
            for of_band in &mut self.of_bands {
                *of_band += of_value;
            }
        } else {
            self.on_vectors += of_value * call.widest;
        }
    }

    fn add_aggregator(&mut self, space: &Space<'_>, region: &Region, call: &Call<'_>) {
        let machine = &space.problem.machine;
        let is_grouped = matches!(call.node.op, Op::AcrossRows { is_grouped: true, .. });
        // Without groups, an extra axis is more columns.
        let columns = if is_grouped { 1.0 } else { call.node.breadth() as f64 / call.results };
        let infos = space.placement.infos(call.id);
        for (band, info) in infos.clone().enumerate() {
            if call.is_on_tiles {
                self.of_bands[band] +=
                    operations::of_aggregate(machine, info, region.bands[band]) * columns;
            } else {
                self.of_per_row += operations::of_aggregate(machine, info, 1) * columns;
            }
        }
        let holds_groups = infos.clone().any(|info| info.holds_groups);
        let is_sorted = is_grouped || infos.clone().any(|info| info.is_masked);
        let is_far = is_grouped && call.breadth * 32.0 > machine.cache_bytes;
        let grouping = match (is_sorted, holds_groups) {
            (false, false) => 0.0,
            (true, false) => SORTING_OPERATIONS,
            (true, true) if !is_grouped => PRESENCE_OPERATIONS,
            (true, true) if is_far => FAR_GROUPING_OPERATIONS,
            (_, true) => NEAR_GROUPING_OPERATIONS,
        };
        self.grouping += machine.group_cost * grouping;
    }
}
