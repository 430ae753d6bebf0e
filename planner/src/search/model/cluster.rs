//! A pass as it would be on the cluster: what keeps it from going there, and what crosses the network.

use super::{region::Region, states::States};
use crate::{
    Axis, ClusterProfile, Configuration, Kind, NodeId,
    search::{
        moves::{LogicalPass, Space},
        placement::{Supply, cluster_copy::Amount},
        reading::OBJECT_BYTES,
    },
};

pub(in crate::search) struct OnCluster {
    pub profile: ClusterProfile,
    pub obstacle: Option<Obstacle>,
    /// If it reads the copy that the executors keep.
    pub copy: Option<CopyRead>,
    /// What goes with its tasks, what comes back, and what they find in the copy.
    pub sent: Amount,
    pub returned: Amount,
    pub copied: Amount,
    /// What all the tasks of a job share.
    pub shared_bytes: f64,
    /// The partial results of one task.
    pub state_bytes: f64,
    /// What an executor holds of the copy.
    pub held_bytes: f64,
}

/// Why the tasks of a pass cannot leave this process.
#[derive(Clone, Copy)]
pub(in crate::search) enum Obstacle {
    HostFunction(NodeId),
    HostSource(NodeId),
    /// Executors would need the key of the noise.
    Secret,
    /// An aggregate has no partial states to send back.
    OneTask,
}

#[derive(Clone, Copy)]
pub(in crate::search) struct CopyRead {
    /// The first value that is read of the copy.
    pub node: NodeId,
    /// How the copy is cut.
    pub axis: Axis,
    pub length: u64,
}

/// A message that the cluster would refuse.
pub(in crate::search) struct Oversized {
    pub bytes: f64,
    pub most_bytes: u64,
}

/// The reads of a pass that its tasks get in one way.
pub(in crate::search) fn supplied(
    space: &Space<'_>,
    pass: &LogicalPass,
    supply: Supply,
) -> Vec<NodeId> {
    pass.schedule.reads.iter().copied().filter(|&id| space.placement.supply(id) == supply).collect()
}

impl OnCluster {
    pub(super) fn of(
        space: &Space<'_>,
        pass: &LogicalPass,
        profile: ClusterProfile,
        region: &Region,
        states: &States,
    ) -> Self {
        let Space { placement, topology, graph, .. } = *space;
        let results = pass.keeps.iter().copied().chain(pass.schedule.outputs());
        let scalars = graph.ids().filter(|&id| graph[id].kind == Kind::Scalar);
        let shared_values = pass.schedule.holds.iter().copied().chain(scalars);
        let described =
            space.problem.statistics.header_bytes as f64 + OBJECT_BYTES * graph.ids().len() as f64;
        let mut copy_read = None;
        let mut copied = Amount::default();
        let mut held_bytes = 0.0;
        if let Some(copy) = placement.cluster_copy() {
            let part =
                Amount::of(topology, copy.axis, copy.nodes.iter().copied()).of_task(copy.length);
            let parts_of_executor = copy.parts.div_ceil(profile.executors.into());
            held_bytes = (part * parts_of_executor as f64).min(copy.bytes as f64);
            if let Some(&node) = supplied(space, pass, Supply::Copy).first() {
                copy_read = Some(CopyRead { node, axis: copy.axis, length: copy.length });
                copied = Amount::of(topology, pass.axis, copy.nodes.iter().copied());
            }
        }
        Self {
            profile,
            obstacle: obstacle(space, pass, states),
            copy: copy_read,
            sent: Amount::of(topology, pass.axis, supplied(space, pass, Supply::Driver)),
            returned: Amount::of(
                topology,
                pass.axis,
                results.filter(|&id| graph[id].is_along(pass.axis)),
            ),
            copied,
            shared_bytes: described + shared_values.map(|id| topology.bytes(id)).sum::<f64>(),
            state_bytes: states.of_task(region) + OBJECT_BYTES,
            held_bytes,
        }
    }

    /// What a task of this length sends back.
    pub fn answer_bytes(&self, task_length: u64) -> f64 {
        self.returned.of_task(task_length) + self.state_bytes
    }

    pub fn oversized(&self, configuration: &Configuration) -> Option<Oversized> {
        let Configuration { task_length, job_tasks, .. } = *configuration;
        let ClusterProfile { most_task_bytes, most_job_bytes, .. } = self.profile;
        let answers = self.answer_bytes(task_length) * job_tasks as f64;
        let messages = [
            Oversized { bytes: self.sent.of_task(task_length), most_bytes: most_task_bytes },
            Oversized { bytes: answers, most_bytes: most_job_bytes },
            Oversized { bytes: self.copied.of_task(task_length), most_bytes: most_job_bytes },
        ];
        messages.into_iter().find(|message| message.bytes > message.most_bytes as f64)
    }

    pub fn network_bytes(&self, region: &Region, configuration: &Configuration) -> f64 {
        let tasks = region.pieces(configuration.task_length);
        let jobs = tasks.div_ceil(configuration.job_tasks);
        jobs as f64 * self.shared_bytes
            + self.sent.total
            + self.returned.total
            + tasks as f64 * self.state_bytes
    }
}

fn obstacle(space: &Space<'_>, pass: &LogicalPass, states: &States) -> Option<Obstacle> {
    let is_host_function = |id: NodeId| space.placement.infos(id).any(|info| info.is_host_only);
    if let Some(&id) = pass.computes.iter().find(|&&id| is_host_function(id)) {
        return Some(Obstacle::HostFunction(id));
    }
    if pass.computes.iter().any(|&id| matches!(space.graph[id].op, crate::Op::Gaussian(_))) {
        return Some(Obstacle::Secret);
    }
    let is_host_source = |id: NodeId| {
        space.graph[id].kind == Kind::Stack
            && space.topology.input(id).is_some_and(|input| !input.is_shared)
    };
    if let Some(&id) = pass.schedule.reads.iter().find(|&&id| is_host_source(id)) {
        return Some(Obstacle::HostSource(id));
    }
    (pass.axis == Axis::Rows && states.has_whole()).then_some(Obstacle::OneTask)
}
