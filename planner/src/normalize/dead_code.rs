//! Removes what no output and no check needs, through loops too.

use itertools::Itertools;

use crate::{Graph, NodeId, Op};

pub(super) fn remove(graph: &Graph) -> Graph {
    let is_root = |op: &Op| matches!(op, Op::Output(_) | Op::Check { .. } | Op::Guard);
    graph.retaining(&needed_by(graph, is_root))
}

/// For each node, whether a root needs it.
pub(crate) fn needed_by(graph: &Graph, is_root: impl Fn(&Op) -> bool) -> Vec<bool> {
    needed_by_nodes(graph, graph.ids().filter(|&id| is_root(&graph[id].op)).collect_vec())
}

/// For each node, whether one of these needs it.
pub(crate) fn needed_by_nodes(graph: &Graph, mut pending: Vec<NodeId>) -> Vec<bool> {
    let find = |wanted: &Op| graph.ids().find(|&id| graph[id].op == *wanted);
    let mut is_live = vec![false; graph.ids().len()];
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut is_live[id], true) {
            continue;
        }
        pending.extend(graph.operands(id));
        match graph[id].op {
            Op::Carried(slot) => {
                pending.extend([Op::Enter(slot), Op::Next(slot)].iter().filter_map(find))
            }
            Op::Exit(slot) => {
                let mut limits = graph.operands(id).flat_map(|repeat| graph.operands(repeat));
                let always_runs = limits.all(|limit| graph.constant(limit).is_some());
                if !always_runs {
                    pending.extend(find(&Op::Enter(slot)));
                }
                pending.extend(find(&Op::Next(slot)));
            }
            Op::Repeat(body) => pending.extend(graph.until(body)),
            _ => {}
        }
        if graph[id].scope != 0 {
            pending.extend(find(&Op::Repeat(graph[id].scope)));
        }
    }
    is_live
}
