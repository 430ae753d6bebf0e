//! How a graph uses a table, which decides what a missing value means.

use std::collections::BTreeSet;

use aggplan_planner::{Dense, Domain, Graph, Kind, NodeId, Op};

use crate::table::{Feed, Usage, Use};

/// The aggregators that promise the correctly rounded result.
const EXACT: [&str; 2] = ["federated_exact_sum", "federated_exact_mean"];

#[derive(Default)]
pub(super) struct TableUse {
    pub usage: Usage,
    /// The aggregates across rows that can pass over a missing value of the stack.
    pub may_skip_missing: BTreeSet<NodeId>,
}

/// With `is_declared_complete`, the program itself asks for whole rows.
pub(super) fn of(graph: &Graph, feed: &Feed, is_declared_complete: bool) -> TableUse {
    // For each node so far, whether it is the table's stack or a stack that is made of it.
    let mut is_derived = Vec::new();
    let mut may_skip_missing = BTreeSet::new();
    let mut needs_whole_rows = is_declared_complete;
    for id in graph.ids() {
        let node = &graph[id];
        let reads_table = graph.operands(id).any(|operand| is_derived[operand]);
        if reads_table {
            match node.op {
                Op::AcrossRows { .. } if graph.weight_matrix(id).is_none() => {
                    _ = may_skip_missing.insert(id)
                }
                Op::Unary(_) | Op::Binary(_) | Op::Where | Op::ShiftScale | Op::Spread => {}
                _ => needs_whole_rows = true,
            }
        }
        let is_table = node.op == Op::Input(feed.input) && node.domain == Domain::Computed;
        is_derived.push(node.kind == Kind::Stack && (reads_table || is_table));
    }
    let uses = feed.projection.numbers.iter().map(|number| use_of(graph, number.input)).collect();
    let is_exact =
        |id| matches!(&graph[id].op, Op::AcrossRows { uri, .. } if EXACT.contains(&&**uri));
    let usage = Usage { uses, needs_whole_rows, is_exact: graph.ids().any(is_exact) };
    TableUse { usage, may_skip_missing }
}

/// The usage that is taken where no graph tells it. It leaves out no row for a missing value of the
/// stack, so a program that needs whole rows is refused later.
pub(super) fn plain(feed: &Feed) -> Usage {
    Usage { uses: vec![Use::Values; feed.projection.numbers.len()], ..Usage::default() }
}

/// What a graph does with an input that is one column of the table.
fn use_of(graph: &Graph, input: usize) -> Use {
    let Some(id) = graph.ids().find(|&id| graph[id].op == Op::Input(input)) else {
        return Use::Nothing;
    };
    if !graph.consumers(id).any(|consumer| graph.weights(consumer) == Some(id)) {
        Use::Values
    } else if graph.common_weights() == Some(input) {
        Use::CommonWeights
    } else {
        Use::Weights
    }
}

/// The nodes whose groups are those of the keys, in their order.
pub(super) fn keyed(graph: &Graph, keys: usize) -> BTreeSet<NodeId> {
    let mut keyed = BTreeSet::new();
    let mut slots = BTreeSet::new();
    loop {
        let known = keyed.len();
        for id in graph.ids().filter(|&id| graph[id].extra.is_some()) {
            let op = &graph[id].op;
            let is_grouped = matches!(op, Op::AcrossRows { is_grouped: true, .. });
            let gives_keys =
                |it: NodeId| keyed.contains(&it) || is_grouped && graph[it].op == Op::Input(keys);
            let has_keyed_operand = match op {
                Op::Dense(Dense::Eigenvectors | Dense::Eigenvalues) => false,
                // The other factor has the groups that are summed over.
                Op::Product if graph[id].kind.has_rows() => {
                    graph.operands(id).skip(1).any(gives_keys)
                }
                Op::Product => graph.operands(id).take(1).any(gives_keys),
                _ => graph.operands(id).any(gives_keys),
            };
            if has_keyed_operand || op.slot().is_some_and(|slot| slots.contains(&slot)) {
                keyed.insert(id);
                slots.extend(op.slot());
            }
        }
        if keyed.len() == known {
            return keyed;
        }
    }
}
