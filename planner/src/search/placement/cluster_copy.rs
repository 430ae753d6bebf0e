//! The copy of the inputs that the executors of a cluster keep between passes.

use itertools::Itertools;

use crate::{
    Axis, ClusterCopy, Domain, Kind, NodeId,
    cluster::storage_bandwidth,
    geometry::{LEAF_COLUMNS, leaf_rows},
    search::topology::{SMALL_BYTES, Topology},
};

/// A part of a copy is about this large at most. A task holds it several times.
const PART_BYTES: f64 = 16.0 * 1024.0 * 1024.0;

/// The bytes of some values that lie along a sweep.
#[derive(Clone, Copy, Default)]
pub(in crate::search) struct Amount {
    pub total: f64,
    /// The most for each row or column.
    each: f64,
}

impl Amount {
    pub fn of(
        topology: &Topology<'_>,
        axis: Axis,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Self {
        let mut sum = Self::default();
        for id in nodes {
            let total = topology.bytes(id);
            sum.total += total;
            sum.each += match axis {
                Axis::Rows => {
                    total
                        / topology.problem.statistics.extent(topology.graph[id].domain).rows as f64
                }
                Axis::Columns => {
                    let value_bytes = topology.bands(id).map(|band| band.value_bytes).max();
                    topology.rows(id) as f64 * value_bytes.unwrap_or(0) as f64
                }
            };
        }
        sum
    }

    pub fn of_task(&self, length: u64) -> f64 {
        self.total.min(self.each * length as f64)
    }
}

/// The copy of the stacks, and of the large vectors along an axis, that are in shared files.
pub(super) fn plan(topology: &Topology<'_>, axis: Axis) -> Option<ClusterCopy> {
    let Topology { problem, graph, .. } = *topology;
    let cluster = problem.cluster?;
    let is_copied = |id: NodeId| {
        let is_large = graph[id].kind == axis.along() && topology.bytes(id) >= SMALL_BYTES;
        let input = &problem.statistics.inputs[&id];
        input.is_shared
            && input.sequence.is_none()
            && graph[id].domain == Domain::Computed
            && (graph[id].kind == Kind::Stack || is_large)
    };
    let nodes = problem.statistics.inputs.keys().copied().filter(|&id| is_copied(id)).collect_vec();
    if nodes.iter().all(|&id| graph[id].kind != Kind::Stack) {
        return None;
    }
    let amount = Amount::of(topology, axis, nodes.iter().copied());
    let extent = &problem.statistics.computed;
    let runs = match axis {
        Axis::Rows => std::slice::from_ref(&extent.rows),
        Axis::Columns => &extent.bands,
    };
    let leaf = match axis {
        Axis::Rows => leaf_rows(extent.columns(), None).max(leaf_rows(1, Some(1))),
        Axis::Columns => LEAF_COLUMNS as u64,
    };
    let even = runs.iter().sum::<u64>().div_ceil(cluster.slots());
    let length = even.min((PART_BYTES / amount.each) as u64).next_power_of_two().max(leaf);
    let parts: u64 = runs.iter().map(|run| run.div_ceil(length)).sum();
    let rate = |each: f64, most: u64| each * parts.clamp(1, most) as f64;
    let reading = rate(storage_bandwidth(&problem.machine, &cluster), cluster.executors.into());
    let copying = rate(cluster.copy_bandwidth, cluster.slots());
    let seconds = amount.total / reading + amount.total / copying;
    Some(ClusterCopy { nodes, axis, length, parts, bytes: amount.total as u64, seconds })
}
