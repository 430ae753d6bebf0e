//! What a pass can do on sparse rows: only work in which a 0 stays 0 or adds nothing.

use super::{load::operations, scheduling::Draft, setting::Prefix, space::Space};
use crate::{Action, Axis, Binary, Format, Instruction, Kind, NodeId, Op, WithinRow};

/// For one kernel to take one stored value, which it cannot do in vectors.
pub(super) const VALUE_OPERATIONS: f64 = 6.0;
/// For one kernel to start on a row.
pub(super) const ROW_OPERATIONS: f64 = 40.0;

/// A pass, as it would be on sparse rows.
pub(super) struct Sparse {
    pub density: f64,
    pub is_cached: bool,
    /// For each stored value, and for each row.
    pub value_operations: f64,
    pub row_operations: f64,
    /// The bytes of the vectors across the sweep, as f64.
    pub held_bytes: f64,
    pub obstacle: Option<Obstacle>,
    /// A stack that a loop carries, which this pass would leave sparse.
    pub carries: Option<NodeId>,
}

/// Why a pass cannot take sparse rows.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    Source,
    ByColumns,
    Spilled,
    Node(NodeId),
}

pub(super) fn load(space: &Space<'_>, draft: &Draft, prefix: Prefix) -> Option<Sparse> {
    let (graph, schedule) = (space.graph, &draft.schedule);
    let (stack, density) = space.setting.sparse().filter(|_| schedule.scans_stack())?;
    let mut on_tiles = schedule.stages.iter().flat_map(|stage| &stage.on_tiles);
    let is_carried = |id: NodeId| matches!(graph[id].op, Op::Enter(_) | Op::Next(_));
    let other =
        schedule.reads.iter().copied().find(|&id| graph[id].kind == Kind::Stack && id != stack);
    let selects = |step: &&Instruction| {
        space.setting.infos(step.node).is_some_and(|mut it| it.any(|it| it.rounds > 1))
    };
    let unfit = on_tiles.clone().find(|step| !is_carried(step.node) && !takes(space, step));
    let obstacle =
        match other.or(unfit.or(schedule.instructions().find(selects)).map(|step| step.node)) {
            _ if space.topology.input(stack).is_none_or(|input| input.density.is_none()) => {
                Some(Obstacle::Source)
            }
            _ if draft.axis == Axis::Columns => Some(Obstacle::ByColumns),
            Some(node) => Some(Obstacle::Node(node)),
            None => schedule
                .holds
                .iter()
                .any(|&id| space.setting.is_spilled(id))
                .then_some(Obstacle::Spilled),
        };
    let columns = space.problem.statistics.computed.columns() as f64;
    let (steps, machine) = (on_tiles.clone(), &space.problem.machine);
    Some(Sparse {
        density,
        is_cached: space.setting.cached(stack, Format::Sparse, prefix).is_some(),
        value_operations: steps
            .clone()
            .map(|it| {
                VALUE_OPERATIONS * machine.sparse_cost + operations(machine, graph, it.node, false)
            })
            .sum(),
        row_operations: steps.count() as f64 * ROW_OPERATIONS * machine.sparse_cost,
        held_bytes: schedule
            .holds
            .iter()
            .map(|&id| 8.0 * columns * graph[id].breadth() as f64)
            .sum(),
        obstacle,
        carries: on_tiles.find(|step| is_carried(step.node)).map(|step| step.node),
    })
}

/// The runtime goes back to dense rows if a factor turns out not to be finite, or a divisor 0.
fn takes(space: &Space<'_>, step: &Instruction) -> bool {
    let graph = space.graph;
    let is_stack =
        |at: usize| step.operands.get(at).is_some_and(|&(id, _)| graph[id].kind == Kind::Stack);
    match (&step.action, &graph[step.node].op) {
        (Action::Write | Action::Keep, _) => false,
        (_, Op::Unary(op)) => op.apply(0.0) == 0.0,
        (_, Op::Binary(Binary::Multiply)) => is_stack(0) || is_stack(1),
        (_, Op::Binary(Binary::Divide)) => is_stack(0) && !is_stack(1),
        (_, Op::Binary(op)) => {
            let other = step.operands.iter().map(|&(id, _)| {
                graph.constant(id).or((graph[id].kind == Kind::Stack).then_some(0.0))
            });
            let other: Option<Vec<_>> = other.collect();
            other.is_some_and(|values| op.apply(values[0], values[1]) == 0.0)
        }
        (_, Op::WithinRow(WithinRow::Sum | WithinRow::Norm) | Op::Pairs(_)) => true,
        (_, Op::AcrossRows { .. }) => {
            space.setting.infos(step.node).is_some_and(|mut it| it.all(|it| it.takes_sparse))
        }
        _ => false,
    }
}
