//! Copies a graph, with other nodes in the place of some.

use itertools::Itertools;

use super::subject::Subject;
use crate::{
    Graph, NodeId,
    normalize::{Matrices, Normalizer},
};

/// `replace` is given each node once it is copied, and may add one with the same value. There is no graph if it never does.
pub(super) fn replacing(
    graph: &Graph,
    stack: Subject,
    mut replace: impl FnMut(&mut Matrices<'_>, NodeId) -> Option<NodeId>,
) -> Option<Graph> {
    let mut to = Normalizer::default();
    let mut matrices = Matrices { to: &mut to, rows: stack.rows, columns: stack.columns };
    let mut new_nodes = Vec::new();
    let mut has_replaced = false;
    for id in graph.ids() {
        let node = &graph[id];
        let operands = graph.operands(id).map(|operand| new_nodes[operand]).collect_vec();
        let mut new = matrices.to.copy(node, operands);
        if let Some(replacement) = replace(&mut matrices, new) {
            new = matrices.to.spread(replacement, matrices.shape(new));
            has_replaced = true;
        }
        matrices.to.annotate(new, node.name.as_deref(), node.place.as_deref());
        new_nodes.push(new);
    }
    has_replaced.then(|| to.finish())
}
