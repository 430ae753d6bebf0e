//! How a graph uses a table, which decides what a missing value means.

use std::collections::BTreeSet;

use aggplan_planner::{Domain, Graph, Kind, NodeId, Op};

use crate::table::{Feed, Usage, Use};

/// The aggregators that promise the correctly rounded result.
const EXACT: [&str; 2] = ["federated_exact_sum", "federated_exact_mean"];

/// Also returns the aggregates across rows that can pass over a missing value of the stack.
pub(super) fn of(graph: &Graph, feed: &Feed) -> (Usage, BTreeSet<NodeId>) {
    let (mut is_derived, mut aggregates, mut needs_whole_rows) =
        (Vec::new(), BTreeSet::new(), false);
    for id in graph.ids() {
        let (node, reads) = (&graph[id], graph.operands(id).any(|operand| is_derived[operand]));
        let is_element_wise = matches!(
            node.op,
            Op::Unary(_) | Op::Binary(_) | Op::Where | Op::ShiftScale | Op::Spread
        );
        match node.op {
            Op::AcrossRows { .. } if reads => _ = aggregates.insert(id),
            _ => needs_whole_rows |= reads && !is_element_wise,
        }
        is_derived.push(
            node.kind == Kind::Stack
                && (reads || node.op == Op::Input(feed.input) && node.domain == Domain::Computed),
        );
    }
    let uses = feed.projection.numbers.iter().map(|number| number.input).map(|input| {
        let Some(id) = graph.ids().find(|&id| graph[id].op == Op::Input(input)) else {
            return Use::Nothing;
        };
        match graph.consumers(id).any(|consumer| graph.weights(consumer) == Some(id)) {
            true if graph.common_weights() == Some(input) => Use::CommonWeights,
            true => Use::Weights,
            false => Use::Values,
        }
    });
    let is_exact = graph
        .ids()
        .any(|id| matches!(&graph[id].op, Op::AcrossRows { uri, .. } if EXACT.contains(&&**uri)));
    (Usage { uses: uses.collect(), needs_whole_rows, is_exact }, aggregates)
}

/// The nodes whose groups are those of the keys, in their order.
pub(super) fn keyed(graph: &Graph, keys: usize) -> BTreeSet<NodeId> {
    let (mut keyed, mut slots) = (BTreeSet::new(), BTreeSet::new());
    loop {
        let known = keyed.len();
        for id in graph.ids().filter(|&id| graph[id].extra.is_some()) {
            let is_by_keys = |operand: NodeId| {
                graph[operand].op == Op::Input(keys)
                    && matches!(graph[id].op, Op::AcrossRows { is_grouped: true, .. })
            };
            if graph.operands(id).any(|it| keyed.contains(&it) || is_by_keys(it))
                || graph[id].op.slot().is_some_and(|slot| slots.contains(&slot))
            {
                keyed.insert(id);
                slots.extend(graph[id].op.slot());
            }
        }
        if keyed.len() == known {
            return keyed;
        }
    }
}
