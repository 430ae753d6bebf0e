//! A pass as it would be on the cluster: what crosses the network, what each side holds, and what it costs.
//!
//! The driver waits for all the states of a job, so it cuts a pass into as few jobs as its budget allows.

use std::iter::successors;

use itertools::Itertools;

use super::{
    cost,
    load::{Load, Read},
    memory::{self, Footprint, OBJECT_BYTES, ROUND_BYTES},
    scheduling::Draft,
    setting::{Prefix, Setting, Storage},
    space::Space,
    topology::{SMALL_BYTES, Topology},
};
use crate::{
    Axis, ClusterCopy, ClusterProfile, Configuration, Cost, Dispatch, Domain, Format, Kind,
    Location, Machine, NodeId,
    geometry::{LEAF_COLUMNS, TILE_VALUES, leaf_rows},
};

/// A message is held as values, as bytes, and twice more by whatever carries it.
const COPIES_OF_ONE: f64 = 4.0;
/// Those of a job that wait their turn are held by the runtime and by the carrier.
const COPIES_OF_ALL: f64 = 2.0;
/// To read the parts of values in pieces, and to deliver results.
const HANDLING_BYTES: f64 = 384.0 * 1024.0;
/// A part of a copy is about this large at most. A task holds it several times.
const PART_BYTES: f64 = 16.0 * 1024.0 * 1024.0;

pub(super) struct OnCluster {
    pub profile: ClusterProfile,
    pub obstacle: Option<Obstacle>,
    /// The first value that it reads of the copy, and how the copy is cut.
    pub copy: Option<(NodeId, Axis, u64)>,
    sent: Amount,
    returned: Amount,
    copied: Amount,
    /// What all the tasks of a job share, and the partial results of one.
    shared_bytes: f64,
    state_bytes: f64,
    /// What an executor holds of the copy.
    held_bytes: f64,
}

/// Why the tasks of a pass cannot leave this process.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    HostFunction(NodeId),
    HostSource(NodeId),
    /// An aggregate has no partial states to send back.
    OneTask,
}

/// Where the tasks of a cluster pass get a value from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Supply {
    Copy,
    Files,
    Driver,
}

/// The bytes of some values that lie along the sweep: in all, and at most for each row or column.
#[derive(Clone, Copy, Default)]
struct Amount {
    total: f64,
    each: f64,
}

impl Amount {
    fn of(topology: &Topology<'_>, axis: Axis, nodes: impl Iterator<Item = NodeId>) -> Self {
        nodes.fold(Self::default(), |sum, id| {
            let (total, (rows, bands)) = (topology.bytes(id), topology.extent(id));
            let each = match axis {
                Axis::Rows => {
                    total
                        / topology.problem.statistics.extent(topology.graph[id].domain).rows as f64
                }
                Axis::Columns => rows as f64 * bands.map(|band| band.1).max().unwrap_or(0) as f64,
            };
            Self { total: sum.total + total, each: sum.each + each }
        })
    }

    fn of_task(&self, length: u64) -> f64 {
        self.total.min(self.each * length as f64)
    }
}

impl Setting<'_> {
    pub(super) fn supply(&self, id: NodeId) -> Supply {
        let is_cached = self.cached(id, Format::Dense, Prefix::AsNothing).is_some();
        match self.topology.input(id) {
            _ if self.cluster_copy.as_ref().is_some_and(|copy| copy.nodes.contains(&id)) => {
                Supply::Copy
            }
            Some(_) if self.topology.graph[id].kind == Kind::Stack => Supply::Files,
            Some(input) if input.is_shared && !is_cached => Supply::Files,
            _ => Supply::Driver,
        }
    }
}

/// The copy of the stacks, and of the large vectors along an axis, that are in shared files.
pub(super) fn copy(topology: &Topology<'_>, axis: Axis) -> Option<ClusterCopy> {
    let (problem, graph, profile) = (topology.problem, topology.graph, topology.problem.cluster?);
    let is_copied = |&id: &NodeId| {
        let is_large = graph[id].kind == axis.along() && topology.bytes(id) >= SMALL_BYTES;
        graph[id].domain == Domain::Computed && (graph[id].kind == Kind::Stack || is_large)
    };
    let shared = problem.statistics.inputs.iter().filter(|it| it.1.is_shared);
    let nodes = shared.map(|it| *it.0).filter(is_copied).collect_vec();
    let (amount, extent) =
        (Amount::of(topology, axis, nodes.iter().copied()), &problem.statistics.computed);
    let (lengths, leaf) = match axis {
        Axis::Rows => (
            std::slice::from_ref(&extent.rows),
            leaf_rows(extent.columns(), None).max(leaf_rows(1, Some(1))),
        ),
        Axis::Columns => (&extent.bands[..], LEAF_COLUMNS as u64),
    };
    let even = lengths.iter().sum::<u64>().div_ceil(profile.slots());
    let length = even.min((PART_BYTES / amount.each) as u64).next_power_of_two().max(leaf);
    let parts: u64 = lengths.iter().map(|all| all.div_ceil(length)).sum();
    let rate = |each: f64, most: u64| each * parts.clamp(1, most) as f64;
    let seconds = amount.total
        / rate(storage_bandwidth(&problem.machine, &profile), profile.executors.into())
        + amount.total / rate(profile.copy_bandwidth, profile.slots());
    let has_stack = nodes.iter().any(|&id| graph[id].kind == Kind::Stack);
    has_stack.then_some(ClusterCopy {
        nodes,
        axis,
        length,
        parts,
        bytes: amount.total as u64,
        seconds,
    })
}

fn storage_bandwidth(machine: &Machine, profile: &ClusterProfile) -> f64 {
    profile.storage_bandwidth.min(machine.disk_bandwidth)
}

/// What a task of this pass does on its executor.
pub(super) fn load(space: &Space<'_>, draft: &Draft, profile: ClusterProfile) -> Load {
    let (setting, topology, graph, schedule) =
        (space.setting, space.topology, space.graph, &draft.schedule);
    let mut load = Load::of(space, draft, Prefix::AsNothing, 1);
    let storage = |id| match setting.supply(id) {
        Supply::Files => setting.source(id),
        Supply::Copy | Supply::Driver => Storage::of_copy(Location::Memory),
    };
    load.reads = schedule.reads.iter().map(|&id| Read::of(space, id, storage(id), false)).collect();
    load.has_spilled_hold = false;

    let is_host_function =
        |id: &NodeId| setting.infos(*id).is_some_and(|mut infos| infos.any(|it| it.is_host_only));
    let is_host_source = |id: &NodeId| {
        graph[*id].kind == Kind::Stack && topology.input(*id).is_some_and(|it| !it.is_shared)
    };
    let is_one_task = load.by_rows && load.leaves().any(|(band, _)| band.whole.count > 0.0);
    let obstacle =
        (draft.computes.iter().copied().find(is_host_function).map(Obstacle::HostFunction))
            .or(schedule.reads.iter().copied().find(is_host_source).map(Obstacle::HostSource))
            .or(is_one_task.then_some(Obstacle::OneTask));

    let supplied =
        |supply| schedule.reads.iter().copied().filter(move |&id| setting.supply(id) == supply);
    let copy = supplied(Supply::Copy).next().zip(setting.cluster_copy.as_ref());
    let results = draft.keeps.iter().copied().chain(schedule.outputs());
    let results = results.filter(|&id| graph[id].is_along(draft.axis));
    let scalars = graph.ids().filter(|&id| graph[id].kind == Kind::Scalar);
    let described =
        space.problem.statistics.header_bytes as f64 + OBJECT_BYTES * graph.ids().len() as f64;
    let amount = |nodes: &mut dyn Iterator<Item = NodeId>| Amount::of(topology, draft.axis, nodes);
    let held_bytes = setting.cluster_copy.as_ref().map_or(0.0, |copy| {
        let part = Amount::of(topology, copy.axis, copy.nodes.iter().copied()).of_task(copy.length);
        (part * copy.parts.div_ceil(profile.executors.into()) as f64).min(copy.bytes as f64)
    });
    load.cluster = Some(OnCluster {
        profile,
        obstacle,
        copy: copy.map(|(id, copy)| (id, copy.axis, copy.length)),
        sent: amount(&mut supplied(Supply::Driver)),
        returned: amount(&mut { results }),
        copied: amount(&mut copy.iter().flat_map(|(_, copy)| copy.nodes.iter().copied())),
        shared_bytes: described
            + schedule
                .holds
                .iter()
                .copied()
                .chain(scalars)
                .map(|id| topology.bytes(id))
                .sum::<f64>(),
        state_bytes: memory::task_state(&load) + OBJECT_BYTES,
        held_bytes,
    });
    load
}

impl OnCluster {
    fn answer_bytes(&self, length: u64) -> f64 {
        self.returned.of_task(length) + self.state_bytes
    }

    /// What the driver holds whatever the size of a job, and for each of its tasks.
    fn driver_bytes(&self, load: &Load, length: u64) -> (f64, f64) {
        let messages = self.sent.of_task(length) + self.answer_bytes(length) + OBJECT_BYTES;
        let combining = self.state_bytes * (memory::depth(load.tasks(length)) + 1.0);
        let handling = HANDLING_BYTES + 64.0 * load.breadth + load.scratch_bytes;
        let fixed = COPIES_OF_ONE * self.shared_bytes + (COPIES_OF_ONE - COPIES_OF_ALL) * messages;
        (fixed + combining + handling, COPIES_OF_ALL * messages)
    }

    /// Each length of a task from `least` up, with all tasks in one job and with as many as fit the budget.
    pub fn cuts(&self, load: &Load, least: u64, budget: u64) -> impl Iterator<Item = (u64, u64)> {
        let (longest, slots) = (load.lengths().max().unwrap_or(1), self.profile.slots());
        let breadth = if load.by_rows { load.columns } else { load.rows };
        let room = (budget / 1024 * 1024) as f64 - load.resident_bytes - ROUND_BYTES;
        let lengths =
            successors(Some(least), move |&length| (length < longest).then(|| 2 * length));
        let fills_tile = move |&length: &u64| {
            length >= longest || length.saturating_mul(breadth) >= TILE_VALUES as u64
        };
        lengths.filter(fills_tile).flat_map(move |length| {
            let ((fixed, each), all) = (self.driver_bytes(load, length), load.tasks(length).max(1));
            let allowed = self.profile.most_job_bytes as f64 / self.answer_bytes(length);
            let most = ((room - fixed) / each).min(allowed) as u64;
            let fitting = if most < slots { most.max(1) } else { most / slots * slots };
            [(length, all)]
                .into_iter()
                .chain((most < all && fitting < all).then_some((length, fitting)))
        })
    }

    /// `task` is that of one thread in this process.
    pub fn footprint(
        &self,
        load: &Load,
        configuration: &Configuration,
        task: Footprint,
    ) -> Footprint {
        let length = configuration.task_length;
        let (fixed, each) = self.driver_bytes(load, length);
        let messages = self.shared_bytes
            + self.sent.of_task(length)
            + self.copied.of_task(length)
            + self.answer_bytes(length);
        let of_task = task.per_thread() + task.partials + HANDLING_BYTES + COPIES_OF_ONE * messages;
        let at_once = configuration.job_tasks.min(self.profile.cores.into()) as f64;
        let executor = memory::in_whole_kib(self.held_bytes + at_once * of_task);
        Footprint {
            partials: fixed + each * configuration.job_tasks as f64,
            threads: 0.0,
            executor,
            ..task
        }
    }

    /// The bytes of a message that the cluster would refuse, and its limit.
    pub fn oversized(
        &self,
        &Configuration { task_length, job_tasks, .. }: &Configuration,
    ) -> Option<(f64, u64)> {
        let ClusterProfile { most_task_bytes, most_job_bytes, .. } = self.profile;
        let sizes = [
            (self.sent.of_task(task_length), most_task_bytes),
            (self.answer_bytes(task_length) * job_tasks as f64, most_job_bytes),
            (self.copied.of_task(task_length), most_job_bytes),
        ];
        sizes.into_iter().find(|&(bytes, most)| bytes > most as f64)
    }

    fn network_bytes(&self, load: &Load, configuration: &Configuration) -> f64 {
        let tasks = load.tasks(configuration.task_length);
        let jobs = tasks.div_ceil(configuration.job_tasks);
        jobs as f64 * self.shared_bytes
            + self.sent.total
            + self.returned.total
            + tasks as f64 * self.state_bytes
    }

    pub fn price(
        &self,
        machine: &Machine,
        load: &Load,
        configuration: &Configuration,
        footprint: &Footprint,
    ) -> Cost {
        let (profile, at_once, tasks) =
            (&self.profile, configuration.job_tasks, load.tasks(configuration.task_length).max(1));
        let waves = tasks / at_once * at_once.div_ceil(profile.slots())
            + (tasks % at_once).div_ceil(profile.slots());
        let parallelism = tasks as f64 / waves as f64;
        let mut work = cost::sweeping(
            machine,
            load,
            &Configuration { threads: profile.cores as usize, ..*configuration },
            footprint,
        );
        let to_start = profile.task_seconds
            + (footprint.per_thread() + self.shared_bytes) / machine.allocation_bandwidth;
        work.thread_seconds += tasks as f64 * to_start + self.copied.total / profile.copy_bandwidth;
        let (mut together, executors) =
            (machine.clone(), parallelism.min(profile.executors.into()));
        together.disk_bandwidth = executors * storage_bandwidth(machine, profile);
        (together.total_memory_bandwidth, together.thread_gain) =
            (executors * machine.total_memory_bandwidth, 1.0);
        let on_driver = tasks.div_ceil(at_once) as f64 * profile.job_seconds
            + self.network_bytes(load, configuration) / profile.network_bandwidth
            + cost::to_store(machine, load);
        Cost {
            seconds: work.seconds(&together, parallelism) + on_driver,
            peak_bytes: footprint.peak(),
            bytes_read: work.disk_bytes as u64,
        }
    }
}

pub(super) fn dispatch(
    setting: &Setting<'_>,
    draft: &Draft,
    configuration: &Configuration,
) -> Option<Dispatch> {
    let load = load(&Space::new(setting, 0, 0), draft, setting.topology.problem.cluster?);
    let supplied = |supply| {
        draft.schedule.reads.iter().copied().filter(|&id| setting.supply(id) == supply).collect()
    };
    Some(Dispatch {
        sent: supplied(Supply::Driver),
        copied: supplied(Supply::Copy),
        tasks: load.tasks(configuration.task_length),
        network_bytes: load.cluster.as_ref()?.network_bytes(&load, configuration) as u64,
        executor_bytes: Footprint::of(&load, configuration).executor as u64,
    })
}
