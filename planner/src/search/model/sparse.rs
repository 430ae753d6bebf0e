//! What a pass can do on sparse rows: only work in which a 0 stays 0, or that need not visit it.

use super::operations;
use crate::{
    Action, Axis, Binary, Format, Instruction, Kind, NodeId, Op,
    copies::SparseStack,
    search::{
        moves::{LogicalPass, Space},
        placement::Prefix,
    },
};

/// For one kernel to take one stored value, which it cannot do in vectors.
pub(super) const VALUE_OPERATIONS: f64 = 6.0;
/// For one kernel to start on a row.
pub(super) const ROW_OPERATIONS: f64 = 30.0;

/// A pass, as it would be on sparse rows.
pub(in crate::search) struct Sparse {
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
pub(in crate::search) enum Obstacle {
    Source,
    ByColumns,
    Spilled,
    Node(NodeId),
}

impl Sparse {
    pub(super) fn of(space: &Space<'_>, pass: &LogicalPass, prefix: Prefix) -> Option<Self> {
        let SparseStack { node: stack, density } = space.placement.sparse()?;
        if !pass.schedule.scans_stack() {
            return None;
        }
        let Space { problem, graph, .. } = *space;
        let sparse_cost = problem.machine.sparse_cost;
        let on_tiles = || on_tiles(pass).map(|instruction| instruction.node);
        let of_value = |id| {
            // One that counts its values cannot take its own steps in vectors either.
            let counting = space.placement.infos(id).filter(|info| info.sparse_bytes > 0);
            let steps = 1.0 + counting.map(|info| info.operations).fold(0.0, f64::max);
            // Weights of 0 are passed over.
            let share = if graph.weighs_by_itself(id) { density } else { 1.0 };
            let weights =
                graph.weight_matrix(id).map_or(1.0, |it| share * graph[it].breadth() as f64);
            steps * weights.max(1.0) * VALUE_OPERATIONS * sparse_cost
                + operations::of_value(problem, id, Axis::Rows)
        };
        let of_row = |id| {
            let weights = graph.weight_matrix(id).map_or(0, |it| graph[it].breadth());
            ROW_OPERATIONS + weights as f64 * VALUE_OPERATIONS
        };
        let columns = problem.statistics.computed.columns() as f64;
        let holds = pass.schedule.holds.iter();
        Some(Self {
            density,
            is_cached: space.placement.cached(stack, Format::Sparse, prefix).is_some(),
            value_operations: on_tiles().map(of_value).sum(),
            row_operations: on_tiles().map(of_row).sum::<f64>() * sparse_cost,
            held_bytes: holds.map(|&id| 8.0 * columns * graph[id].breadth() as f64).sum(),
            obstacle: obstacle(space, pass, stack),
            carries: on_tiles().find(|&id| is_carried(&graph[id].op)),
        })
    }
}

fn on_tiles(pass: &LogicalPass) -> impl Iterator<Item = &Instruction> {
    pass.schedule.stages.iter().flat_map(|stage| &stage.on_tiles)
}

fn is_carried(op: &Op) -> bool {
    matches!(op, Op::Enter(_) | Op::Next(_))
}

fn obstacle(space: &Space<'_>, pass: &LogicalPass, stack: NodeId) -> Option<Obstacle> {
    let Space { placement, graph, .. } = *space;
    let schedule = &pass.schedule;
    if space.topology.input(stack).is_none_or(|input| input.density.is_none()) {
        return Some(Obstacle::Source);
    }
    if pass.axis == Axis::Columns {
        return Some(Obstacle::ByColumns);
    }
    if let Some(&other) =
        schedule.reads.iter().find(|&&id| graph[id].kind == Kind::Stack && id != stack)
    {
        return Some(Obstacle::Node(other));
    }
    let needs_zeros =
        |it: &&Instruction| !is_carried(&graph[it.node].op) && !takes_sparse(space, it);
    let takes_rounds = |it: &&Instruction| placement.infos(it.node).any(|info| info.rounds > 1);
    if let Some(unfit) =
        on_tiles(pass).find(needs_zeros).or_else(|| schedule.instructions().find(takes_rounds))
    {
        return Some(Obstacle::Node(unfit.node));
    }
    schedule.holds.iter().any(|&id| placement.is_spilled(id)).then_some(Obstacle::Spilled)
}

/// The runtime goes back to dense rows if a factor turns out not to be finite, or a divisor 0.
fn takes_sparse(space: &Space<'_>, instruction: &Instruction) -> bool {
    let graph = space.graph;
    let id = instruction.node;
    let operand = |at: usize| instruction.operands[at].node;
    let is_stack = |at: usize| graph[operand(at)].kind == Kind::Stack;
    let where_not_stored =
        |at: usize| if is_stack(at) { Some(0.0) } else { graph.constant(operand(at)) };
    match (&instruction.action, &graph[id].op) {
        (Action::Write | Action::Keep, _) => false,
        (_, Op::Unary(op)) => op.apply(0.0) == 0.0,
        (_, Op::Binary(Binary::Multiply)) => is_stack(0) || is_stack(1),
        (_, Op::Binary(Binary::Divide)) => is_stack(0) && !is_stack(1),
        (_, Op::Binary(op)) => {
            where_not_stored(0).zip(where_not_stored(1)).is_some_and(|(x, y)| op.apply(x, y) == 0.0)
        }
        (_, Op::WithinRows(reduction)) => {
            space.problem.catalog.reducers[&id].takes_sparse && !reduction.is_within_tensors()
        }
        (_, Op::GatherColumns) => true,
        (_, Op::AcrossRows { .. }) => space.placement.infos(id).all(|info| info.takes_sparse),
        _ => false,
    }
}
