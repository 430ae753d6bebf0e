//! Removes what no output and no check needs, through loops too.

use itertools::Itertools;

use crate::{Graph, NodeId, Op};

pub(super) fn remove(graph: &Graph) -> Graph {
    let find = |wanted: &Op| graph.ids().find(|&id| graph[id].op == *wanted);
    let is_root = |&id: &NodeId| matches!(graph[id].op, Op::Output(_) | Op::Check { .. });
    let (mut pending, mut is_live) =
        (graph.ids().filter(is_root).collect_vec(), vec![false; graph.ids().len()]);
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
                pending.extend(find(&Op::Enter(slot)).filter(|_| !always_runs));
                pending.extend(find(&Op::Next(slot)));
            }
            Op::Repeat(body) => pending.extend(graph.until(body)),
            _ => {}
        }
        if graph[id].op.is_goal() && graph[id].scope != 0 {
            pending.extend(find(&Op::Repeat(graph[id].scope)));
        }
    }
    graph.retaining(&is_live)
}
