//! Splits a graph into the work that each tensor can do alone, and the work around it.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use crate::{ColumnLevel, Domain, Graph, NodeId, Op, Order, Problem, normalize::needed_by_nodes};

#[derive(Clone)]
pub(super) struct Split {
    /// The outputs and the loops that a sweep by tensors takes.
    pub goals: FixedBitSet,
    /// All that it computes or reads for them.
    pub within: FixedBitSet,
    /// The last of those outputs, which stands for the whole sweep in the work around it.
    pub last_output: NodeId,
    /// What the sweep needs from the work around it: aggregates without columns, and the results of loops.
    pub given: Vec<NodeId>,
    /// Whether it has work that takes several passes over a whole model.
    pub has_passes_to_save: bool,
}

impl Split {
    /// There is none unless some output has a part for each tensor.
    pub fn of(problem: &Problem) -> Option<Self> {
        let Problem { graph, statistics, .. } = problem;
        let is_by_position = statistics
            .inputs
            .values()
            .all(|input| input.sequence.is_none() && !matches!(input.order, Order::SparseRows(_)));
        // Each pack would need a copy of every matrix.
        let has_matrices = graph.ids().any(|id| {
            matches!(graph[id].op, Op::GatherColumns | Op::ScatterColumns | Op::Dense(_))
        });
        if !is_by_position || has_matrices || statistics.computed.columns() == 0 {
            return None;
        }
        let is_own_output =
            |id: NodeId| matches!(graph[id].op, Op::Output(_)) && varies_by_tensor(graph, id);
        let last_output = graph.ids().rfind(|&id| is_own_output(id))?;

        let is_around = |id: NodeId| match graph[id].op {
            Op::Repeat(_) => statistics.saves_loops,
            Op::Output(_) | Op::Check { .. } | Op::Guard => {
                graph[id].scope == 0 && !is_own_output(id)
            }
            _ => crosses_tensors(graph, id),
        };
        let around = needed_by_nodes(graph, graph.ids().filter(|&id| is_around(id)).collect());
        let is_own_loop = |id: NodeId| {
            matches!(graph[id].op, Op::Repeat(_)) && !around[outermost_loop(graph, id)]
        };
        let mut goals = FixedBitSet::with_capacity(graph.ids().len());
        goals.extend(graph.ids().filter(|&id| is_own_output(id) || is_own_loop(id)));

        let (within, given) = within_and_given(graph, &goals);
        let reduces_tensors = within
            .ones()
            .map(|id| &graph[id].op)
            .any(|op| op.is_within_tensors() || op.is_made_in_store());
        let has_passes_to_save = reduces_tensors || graph.ids().any(is_own_loop);
        Some(Self { goals, within, last_output, given, has_passes_to_save })
    }
}

fn varies_by_tensor(graph: &Graph, id: NodeId) -> bool {
    graph[id].domain == Domain::Computed && graph[id].level != ColumnLevel::None
}

fn crosses_tensors(graph: &Graph, id: NodeId) -> bool {
    graph[id].op.reduction().is_some() && !graph[id].op.is_within_tensors()
}

/// The loop of the whole program that a loop is in, or is.
fn outermost_loop(graph: &Graph, mut repeat: NodeId) -> NodeId {
    while graph[repeat].scope != 0 {
        let body = Op::Repeat(graph[repeat].scope);
        repeat = graph.ids().find(|&id| graph[id].op == body).expect("a body has its loop");
    }
    repeat
}

/// The nodes that some goals compute themselves, and the stored ones that they are given.
fn within_and_given(graph: &Graph, goals: &FixedBitSet) -> (FixedBitSet, Vec<NodeId>) {
    let is_in_own_loop =
        |id: NodeId| goals.ones().any(|it| graph[it].op == Op::Repeat(graph[id].scope));
    let bodies = graph.ids().filter(|&id| graph[id].scope != 0 && is_in_own_loop(id)).collect_vec();
    let slots = bodies.iter().filter_map(|&id| graph[id].op.slot()).collect_vec();
    let is_entering =
        |id: &NodeId| matches!(graph[*id].op, Op::Enter(slot) if slots.contains(&slot));
    let mut pending =
        goals.ones().chain(bodies).chain(graph.ids().filter(is_entering)).collect_vec();
    let mut within = FixedBitSet::with_capacity(goals.len());
    let mut given = Vec::new();
    while let Some(id) = pending.pop() {
        let is_given = graph[id].scope == 0
            && match graph[id].op {
                Op::Exit(_) => !graph.operands(id).all(|repeat| goals[repeat]),
                ref op => op.is_aggregate() && !varies_by_tensor(graph, id),
            };
        if is_given {
            given.push(id);
        } else if !within.put(id) {
            pending.extend(graph.operands(id));
        }
    }
    (within, given.into_iter().sorted().dedup().collect())
}
