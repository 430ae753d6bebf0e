//! Seconds that no plan can beat, which prune the search and measure the gap of one that stops.

use super::{
    cost::{
        AWAITED, CALLS_PER_BLOCK, FINISH_OPERATIONS, ROWS_AT_ONCE, Work, padded, sparse_bytes,
        waking,
    },
    load::{Load, operations, starting_operations},
    memo::SLACK,
    scheduling::Draft,
    setting::{Prefix, Storage},
    space::{Move, Space, State},
    sparse::{ROW_OPERATIONS, VALUE_OPERATIONS},
};
use crate::{
    Axis, Configuration, Format, Kind, Location, Machine, NodeId, Op, Order,
    geometry::{TILE_COLUMNS, TILE_VALUES},
};

/// From `state` on, each needed stack is fetched once, each needed operation on one is done once on
/// full tiles in the fastest cache, all on every thread, each output is written, and each loop runs.
pub(super) fn lower_bound(space: &Space<'_>, state: &State) -> f64 {
    let needed = space.needed(state);
    Floor::of_nodes(space, needed.ones().filter(|&id| !state[id]), true).on_every_thread(space)
}

/// The same for the passes of one move, so that a hopeless one need not be priced.
pub(super) fn least_seconds(space: &Space<'_>, step: &Move) -> f64 {
    let passes = step.drafts.iter().filter(|draft| draft.schedule.scans_stack());
    passes.map(|pass| Floor::of(space, pass, pass.axis == Axis::Rows).on_every_thread(space)).sum()
}

/// The least work for some nodes.
pub(super) struct Floor {
    /// The seconds that threads do not share.
    alone: f64,
    /// For each way to price a prefix, its weight and its work.
    shared: Vec<(f64, Work)>,
    /// The part of that work which a cluster has too, wherever it reads from.
    operating: f64,
}

impl Floor {
    pub fn of(space: &Space<'_>, draft: &Draft, may_be_sparse: bool) -> Self {
        let inputs = draft.schedule.reads.iter().filter(|&&id| space.topology.input(id).is_some());
        Self::of_nodes(space, draft.computes.iter().chain(inputs).copied(), may_be_sparse)
    }

    fn of_nodes(
        space: &Space<'_>,
        nodes: impl Iterator<Item = NodeId>,
        may_be_sparse: bool,
    ) -> Self {
        let (problem, sparse) = (space.problem, space.setting.sparse().filter(|_| may_be_sparse));
        let on_sparse = sparse.map_or(f64::INFINITY, |(_, density)| {
            let extent = &problem.statistics.computed;
            let of_row = extent.columns() as f64 * density * VALUE_OPERATIONS + ROW_OPERATIONS;
            extent.rows as f64 * of_row * problem.machine.sparse_cost
                / problem.machine.operations_per_second
        });
        let (mut operating, mut alone, mut stacks) = (0.0, 0.0, Vec::new());
        for id in nodes {
            let node = &space.graph[id];
            match node.op {
                Op::Output(_) if node.kind != Kind::Scalar => {
                    let output = &problem.statistics.outputs[&id];
                    alone +=
                        output.bytes as f64 * output.files as f64 / problem.machine.write_bandwidth;
                }
                Op::Repeat(_) => alone += space.loop_seconds(id, of_body(space, id)),
                Op::Input(_) if node.kind == Kind::Stack => stacks.push(id),
                _ => {}
            }
            let is_fused = || {
                node.kind == Kind::Stack
                    && space.topology.consumers[id]
                        .iter()
                        .any(|&it| space.topology.scaled_operands(it).is_some())
            };
            if space.topology.swept(id) == Kind::Stack && !is_fused() {
                operating += of_operation(space, id).min(on_sparse);
            }
        }
        let of_prefix = |(prefix, weight): (Prefix, f64)| {
            let mut work = Work::default();
            work.thread_seconds = operating;
            stacks.iter().for_each(|&id| fetch(space, id, prefix, sparse.is_some(), &mut work));
            (weight, work)
        };
        Self { alone, operating, shared: space.setting.prefixes().map(of_prefix).collect() }
    }

    fn on(&self, machine: &Machine, threads: usize, more_thread_seconds: f64) -> f64 {
        let of_prefix = |&(weight, mut work): &(f64, Work)| {
            work.thread_seconds += more_thread_seconds;
            weight * work.seconds(machine, threads as f64)
        };
        self.alone + self.shared.iter().map(of_prefix).sum::<f64>()
    }

    fn on_every_thread(&self, space: &Space<'_>) -> f64 {
        let (problem, cluster) = (space.problem, space.setting.cluster());
        let with_cluster = cluster.map_or(f64::INFINITY, |it| {
            self.alone
                + it.job_seconds
                + self.operating / it.slots().max(problem.threads as u64) as f64
        });
        self.on(&problem.machine, problem.threads, 0.0).min(with_cluster)
    }

    /// In one configuration, with the fixed costs of its blocks and its threads.
    pub fn seconds(&self, machine: &Machine, load: &Load, configuration: &Configuration) -> f64 {
        if let Some(cluster) = &load.cluster {
            let jobs = load.tasks(configuration.task_length).div_ceil(configuration.job_tasks);
            return SLACK * (self.alone + jobs as f64 * cluster.profile.job_seconds);
        }
        let blocks = load.lengths().sum::<u64>() as f64 / load.block_length(configuration) as f64;
        let calls = blocks * (CALLS_PER_BLOCK + load.vector_calls) as f64;
        let sweep =
            self.on(machine, configuration.threads, calls * machine.call_seconds) - self.alone;
        SLACK * (self.alone + load.group_slices as f64 * sweep + waking(machine, configuration))
    }
}

fn of_body(space: &Space<'_>, repeat: NodeId) -> f64 {
    if let Some(Some(body)) = space.setting.bodies.borrow().get(&(repeat, 0)) {
        return body.lower_bound;
    }
    let inside = space.inside(repeat, 0);
    lower_bound(&inside, &inside.head())
}

fn fastest_byte(space: &Space<'_>) -> f64 {
    let machine = &space.problem.machine;
    1.0 / machine.cache_bandwidth.max(machine.shared_cache_bandwidth).max(machine.memory_bandwidth)
}

fn fetch(space: &Space<'_>, id: NodeId, prefix: Prefix, may_be_sparse: bool, work: &mut Work) {
    let (machine, bytes) = (&space.problem.machine, space.topology.bytes(id));
    if let Some(density) = space
        .setting
        .cached(id, Format::Sparse, prefix)
        .filter(|_| may_be_sparse)
        .and_then(|it| it.caching.density)
    {
        // A pass may read the copy or the input, so this is less than either.
        let extent = &space.problem.statistics.computed;
        let least = bytes.min(sparse_bytes(extent.rows, extent.columns(), density));
        work.thread_seconds +=
            least / (machine.memory_bandwidth / AWAITED).max(machine.read_bandwidth);
        return;
    }
    let Storage { location, order, density, .. } = space.setting.storage(id, prefix);
    if let Order::SparseRows(_) = order {
        let extent = &space.problem.statistics.computed;
        return work.fetch(machine, location, sparse_bytes(extent.rows, extent.columns(), density));
    }
    work.fetch(machine, location, bytes);
    if location == Location::Disk && !may_be_sparse {
        work.thread_seconds += 2.0 * bytes * fastest_byte(space);
    }
}

/// The seconds of one thread for a node that goes through a stack.
fn of_operation(space: &Space<'_>, id: NodeId) -> f64 {
    let (machine, mut infos) = (&space.problem.machine, space.setting.infos(id));
    let extent = space.problem.statistics.extent(space.graph[id].domain);
    let is_tiled = space.topology.input(id).is_none()
        && infos.clone().is_none_or(|mut infos| infos.any(|info| !info.reads_tiles_in_place));
    let of_band = |&width: &u64| {
        let info = infos.as_mut().and_then(Iterator::next);
        let operations = padded(width) as f64
            * info.map_or_else(
                || operations(machine, space.graph, id, true),
                |it| machine.operations_of(it, width),
            );
        let finishing = f64::from(info.is_some()) * FINISH_OPERATIONS * machine.finish_cost;
        let starting = f64::from(is_tiled) * starting_operations(machine, space.graph, id, false);
        let operations = operations
            + width as f64
                * (finishing / extent.rows.max(1) as f64 + starting / TILE_COLUMNS as f64);
        let calls = if is_tiled { width as f64 / TILE_VALUES as f64 } else { 0.0 };
        let folded = info
            .filter(|info| is_tiled && info.mergeable && space.graph[id].extra.is_none())
            .map_or(0, |info| info.column_bytes);
        let state_bytes = 2.0 * width as f64 * folded as f64 / ROWS_AT_ONCE as f64;
        operations / machine.operations_per_second
            + calls * machine.call_seconds
            + state_bytes * fastest_byte(space)
    };
    extent.rows as f64 * extent.bands.iter().map(of_band).sum::<f64>()
}
