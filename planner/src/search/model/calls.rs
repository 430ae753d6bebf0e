//! The instructions of a schedule, each with what every part of a profile asks about it.

use super::region::Region;
use crate::{Action, Instruction, Node, NodeId, Op, ReducerInfo, Schedule, search::moves::Space};

pub(super) struct Call<'c> {
    pub instruction: &'c Instruction,
    pub id: NodeId,
    pub node: &'c Node,
    /// Whether it is part of a scan. If not, it works on vectors.
    pub is_on_tiles: bool,
    /// Whether it takes a whole block at once.
    pub is_in_place: bool,
    /// Whether it feeds an aggregator across rows.
    pub is_across_rows: bool,
    /// If it feeds a reducer within rows, that reducer's description.
    pub reducer: Option<&'c ReducerInfo>,
    /// The most columns that one of its results is made of.
    pub longest: u64,
    /// The breadth of its result.
    pub breadth: f64,
    /// The greatest breadth that it works on.
    pub widest: f64,
    /// If it feeds an aggregator across rows, the results that it has for each group and column.
    pub results: f64,
    /// Whether that aggregator multiplies its values by a matrix of weights.
    pub has_weight_matrix: bool,
}

impl Call<'_> {
    pub fn is_for_each_tile(&self) -> bool {
        self.is_on_tiles && !self.is_in_place
    }
}

pub(super) fn of<'c>(space: &Space<'c>, schedule: &'c Schedule, region: &Region) -> Vec<Call<'c>> {
    let mut calls = Vec::new();
    for stage in &schedule.stages {
        calls.extend(stage.on_vectors.iter().map(|it| call(space, it, false, region)));
        calls.extend(stage.on_tiles.iter().map(|it| call(space, it, true, region)));
    }
    calls
}

fn call<'c>(
    space: &Space<'c>,
    instruction: &'c Instruction,
    is_on_tiles: bool,
    region: &Region,
) -> Call<'c> {
    let id = instruction.node;
    let node = &space.graph[id];
    let breadth_of = |id| region.breadth_of(space.graph, id) as f64;
    let breadth = breadth_of(id);
    let of_operands = instruction.operands.iter().map(|operand| breadth_of(operand.node));
    let widest = match node.op {
        // Gathering and scattering only move values, whose other axis is the sweep's.
        Op::Gather | Op::GatherColumns => of_operands.fold(1.0, f64::max),
        Op::Scatter | Op::ScatterColumns | Op::Expand | Op::Product => breadth,
        // It works on one tensor at a time.
        _ if node.op.is_within_tensors() => of_operands.fold(1.0, f64::max),
        _ => of_operands.fold(breadth, f64::max),
    };
    Call {
        instruction,
        id,
        node,
        is_on_tiles,
        is_in_place: matches!(instruction.action, Action::Aggregate { is_in_place: true, .. }),
        is_across_rows: matches!(node.op, Op::AcrossRows { .. }),
        reducer: node.op.reduction().map(|_| &space.problem.catalog.reducers[&id]),
        longest: match node.op.reduction() {
            Some(_) => space.topology.longest(id),
            None => 1,
        },
        breadth,
        widest,
        results: space.graph.results(id).unwrap_or(1) as f64,
        has_weight_matrix: space.graph.weight_matrix(id).is_some(),
    }
}
