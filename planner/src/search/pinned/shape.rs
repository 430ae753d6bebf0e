//! What a pinned plan is tied to: the shape of the graph, and the numbers of its nodes.
//!
//! Pinned plans store these, so no release may change them. Nodes are numbered without the constants,
//! so a pinned plan outlives a change of a parameter's value as long as the graph keeps its shape.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    Extra, Graph, NodeId, Op, Statistics, normalize::needed_by, reduction::names, stored::checksum,
};

/// The operands of a node, without the parameter of a reduction within rows.
fn inputs_of(graph: &Graph, id: NodeId) -> impl Iterator<Item = NodeId> {
    let count = graph[id].op.reduction().map_or(usize::MAX, |reduction| reduction.operand_count());
    graph.operands(id).take(count)
}

/// The nodes that the program itself needs, and that are neither constants nor only parameters.
fn needed(graph: &Graph) -> Vec<NodeId> {
    let is_needed = needed_by(graph, |op| matches!(op, Op::Output(_) | Op::Check { .. }));
    let is_input_of =
        |consumer: NodeId, id| is_needed[consumer] && inputs_of(graph, consumer).contains(&id);
    let is_numbered = |id: NodeId| match graph[id].op {
        Op::Constant(_) => false,
        Op::PerTensor(_) => graph.consumers(id).any(|consumer| is_input_of(consumer, id)),
        _ => true,
    };
    graph.ids().filter(|&id| is_needed[id] && is_numbered(id)).collect()
}

/// Those nodes, and then the ones that only a guard needs, so that a new guard changes no number.
pub(super) fn numbered(graph: &Graph) -> Vec<NodeId> {
    let variables = graph.ids().filter(|&id| graph.constant(id).is_none());
    needed(graph).into_iter().chain(variables).unique().collect()
}

pub(super) fn checksum_of(graph: &Graph, statistics: &Statistics) -> u32 {
    let ids = needed(graph);
    let of_node = |&id: &NodeId| {
        let node = &graph[id];
        let operands = inputs_of(graph, id).map(|operand| ids.binary_search(&operand).ok());
        // A staging may be what counts the groups, and the number of peers is that of the rows whose
        // weight is not 0.
        let groups = match node.extra {
            Some(Extra::Groups(count)) if statistics.staging.is_none() => Some(count),
            _ => node.is_broad().then_some(0),
        };
        json!([
            spelling(graph, statistics, id),
            node.kind,
            groups,
            node.scope,
            operands.collect_vec()
        ])
    };
    checksum(&ids.iter().map(of_node).collect())
}

/// A k-th value is stored with its ranks from 0, and the most values that one is selected from.
fn spelling(graph: &Graph, statistics: &Statistics, id: NodeId) -> Value {
    let node = &graph[id];
    let (Op::WithinRows(reduction), Some(k)) = (&node.op, graph.parameters(id).next()) else {
        return node.op.stored_spelling();
    };
    if reduction.name != names::KTH {
        return node.op.stored_spelling();
    }
    let rank = |tensor| graph.known(k, tensor).map(|k| (k as u64).saturating_sub(1));
    let ranks = (0..node.level.tensors() as usize).map(rank).collect_vec();
    let longest = statistics.computed.longest(node.level);
    json!({ "kth": { "ranks": ranks, "longest": longest } })
}
