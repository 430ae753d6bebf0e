//! Seconds that no configuration can beat.
//!
//! Each stack is fetched once, each operation on one is done once on full tiles in the fastest cache, and each
//! output is written.

use super::{
    operations::{self, AT_ONCE_OPERATIONS, FINISH_OPERATIONS, padded},
    profile::PassProfile,
    seconds::{CALLS_PER_BLOCK, ROWS_AT_ONCE, waking},
    sparse::{ROW_OPERATIONS, VALUE_OPERATIONS},
};
use crate::{
    Axis, Configuration, Format, Kind, Location, Machine, NodeId, Op,
    copies::SparseStack,
    geometry::{TILE_COLUMNS, TILE_VALUES},
    search::{
        moves::{LogicalPass, Space},
        placement::{Method, OfferSet, Placement, Prefix},
        reading::{
            cost::{AWAITED, Demand},
            sparse_bytes,
        },
    },
};

/// Keeps rounding in a lower bound from pruning a plan that ties.
pub(in crate::search) const SLACK: f64 = 1.0 - 1e-9;

/// The least work for some nodes.
#[derive(Clone, Copy, Default)]
pub(in crate::search) struct Floor {
    /// The seconds that threads do not share.
    alone: f64,
    /// The rest, without a cached prefix.
    uncached: Demand,
    /// The same as if the prefix were everything, and the share that this counts for.
    cached: Demand,
    prefix_share: f64,
    /// The part of the rest which a cluster has too, wherever it reads from.
    operating: f64,
}

impl Floor {
    pub fn of_pass(space: &Space<'_>, pass: &LogicalPass, may_be_sparse: bool) -> Self {
        let inputs = pass.schedule.reads.iter().filter(|&&id| space.topology.input(id).is_some());
        Self::of_nodes(space, pass.computes.iter().chain(inputs).copied(), may_be_sparse)
    }

    /// That of one node under whichever copy and way to select is cheapest. A prefix is never cheaper than
    /// both the whole copy and the source.
    pub fn under_any_copies(space: &Space<'_>, id: NodeId) -> Self {
        let Placement { offers, offered, .. } = space.placement;
        let wholes = offers.serving(offers.of_stacks.without(offers.prefixes), |node| node == id);
        let reachable = wholes.iter().filter(|&offer| !offers.rivals(offered, offer).is_empty());
        let plain = Method { reads: offers.permanent, ..Method::default() };
        let mut methods = vec![plain];
        methods.extend(reachable.map(|it| Method { reads: OfferSet::of(it), ..Method::default() }));
        if space.topology.can_select_in_rounds(id) {
            methods.push(Method { selects_in_rounds: true, ..plain });
        }
        let floors = methods.into_iter().map(|method| {
            let placement = Placement { method, ..space.placement };
            Self::of_nodes(&Space { placement, ..*space }, [id].into_iter(), true)
        });
        let least = |one: Self, other: Self| Self {
            uncached: one.uncached.least(other.uncached),
            operating: one.operating.min(other.operating),
            ..one
        };
        floors.reduce(least).expect("every input has its source")
    }

    /// That of all the work of floors without a prefix.
    pub fn sum<'f>(floors: impl Iterator<Item = &'f Self>) -> Self {
        floors.fold(Self::default(), |sum, floor| Self {
            alone: sum.alone + floor.alone,
            uncached: sum.uncached.plus(floor.uncached),
            operating: sum.operating + floor.operating,
            ..sum
        })
    }

    /// Loops count for nothing here.
    fn of_nodes(
        space: &Space<'_>,
        nodes: impl Iterator<Item = NodeId>,
        may_be_sparse: bool,
    ) -> Self {
        let Space { placement, topology, problem, graph, .. } = *space;
        let sparse = if may_be_sparse { placement.sparse() } else { None };
        let on_sparse =
            sparse.map_or(f64::INFINITY, |stack| of_sparse_operation(space, stack.density));
        let mut floor = Self {
            alone: 0.0,
            uncached: Demand::default(),
            cached: Demand::default(),
            prefix_share: placement.prefix_share(),
            operating: 0.0,
        };
        for id in nodes {
            let node = &graph[id];
            match node.op {
                Op::Output(_) if node.kind != Kind::Scalar => {
                    let output = &problem.statistics.outputs[&id];
                    floor.alone +=
                        output.bytes as f64 * output.files as f64 / problem.machine.write_bandwidth;
                }
                Op::Input(_) if node.kind == Kind::Stack => {
                    fetch(space, id, Prefix::AsNothing, sparse.is_some(), &mut floor.uncached);
                    if floor.prefix_share > 0.0 {
                        fetch(space, id, Prefix::AsEverything, sparse.is_some(), &mut floor.cached);
                    }
                }
                _ => {}
            }
            let is_fused = || {
                let mut consumers = topology.consumers[id].iter();
                node.kind == Kind::Stack
                    && consumers.any(|&it| topology.scaled_operands(it).is_some())
            };
            if topology.swept(id) == Kind::Stack && !is_fused() {
                floor.operating += of_dense_operation(space, id).min(on_sparse);
            }
        }
        floor
    }

    /// The seconds of what threads share, with so many more of one thread.
    fn shared(&self, machine: &Machine, threads: usize, more_thread_seconds: f64) -> f64 {
        let seconds = |mut demand: Demand| {
            demand.thread_seconds += self.operating + more_thread_seconds;
            demand.seconds(machine, threads as f64)
        };
        if self.prefix_share == 0.0 {
            return seconds(self.uncached);
        }
        (1.0 - self.prefix_share) * seconds(self.uncached)
            + self.prefix_share * seconds(self.cached)
    }

    /// On every thread, or on the cluster if that is less.
    pub fn least_seconds(&self, space: &Space<'_>) -> f64 {
        let problem = space.problem;
        let mut shared = self.shared(&problem.machine, problem.threads, 0.0);
        if let Some(cluster) = space.placement.cluster() {
            let slots = cluster.slots().max(problem.threads as u64);
            shared = shared.min(cluster.job_seconds + self.operating / slots as f64);
        }
        self.alone + shared
    }

    /// In one configuration, with the fixed costs of its blocks and its threads.
    pub fn seconds(
        &self,
        machine: &Machine,
        profile: &PassProfile,
        configuration: &Configuration,
    ) -> f64 {
        let region = &profile.region;
        if let Some(cluster) = &profile.cluster {
            let jobs = region.pieces(configuration.task_length).div_ceil(configuration.job_tasks);
            return SLACK * (self.alone + jobs as f64 * cluster.profile.job_seconds);
        }
        let blocks = region.length() as f64 / region.block_length(configuration) as f64;
        let calls = blocks * (CALLS_PER_BLOCK + profile.kernels.vector_calls) as f64;
        let sweep = self.shared(machine, configuration.threads, calls * machine.call_seconds);
        SLACK * (self.alone + region.group_slices as f64 * sweep + waking(machine, configuration))
    }
}

fn fastest_byte(machine: &Machine) -> f64 {
    1.0 / machine.cache_bandwidth.max(machine.shared_cache_bandwidth).max(machine.memory_bandwidth)
}

fn fetch(space: &Space<'_>, id: NodeId, prefix: Prefix, may_be_sparse: bool, demand: &mut Demand) {
    let machine = &space.problem.machine;
    let extent = &space.problem.statistics.computed;
    let as_sparse = |density| sparse_bytes(extent.rows, extent.columns(), density);
    let bytes = space.topology.bytes(id);
    if may_be_sparse
        && space.placement.cached(id, Format::Sparse, prefix).is_some()
        && let Some(SparseStack { density, .. }) = space.placement.sparse()
    {
        // A pass may read the copy or the input, so this is less than either.
        let fastest = (machine.memory_bandwidth / AWAITED).max(machine.read_bandwidth);
        demand.thread_seconds += bytes.min(as_sparse(density)) / fastest;
        return;
    }
    let storage = space.placement.storage(id, prefix);
    if storage.is_sparse() {
        return demand.fetch_bytes(machine, storage.location, as_sparse(storage.density));
    }
    demand.fetch_bytes(machine, storage.location, bytes * storage.stored_share());
    if storage.location == Location::Disk && !may_be_sparse {
        demand.thread_seconds += 2.0 * bytes * fastest_byte(machine);
    }
}

/// The seconds of one thread for any node that goes through sparse rows.
fn of_sparse_operation(space: &Space<'_>, density: f64) -> f64 {
    let machine = &space.problem.machine;
    let extent = &space.problem.statistics.computed;
    let of_row = extent.columns() as f64 * density * VALUE_OPERATIONS + ROW_OPERATIONS;
    extent.rows as f64 * of_row * machine.sparse_cost / machine.operations_per_second
}

/// The seconds of one thread for a node that goes through a dense stack.
fn of_dense_operation(space: &Space<'_>, id: NodeId) -> f64 {
    let Space { problem, graph, .. } = *space;
    let machine = &problem.machine;
    let extent = problem.statistics.extent(graph[id].domain);
    let mut infos = space.placement.infos(id);
    let is_tiled = match graph[id].op {
        Op::Input(_) => false,
        Op::AcrossRows { .. } => infos.clone().any(|info| !info.reads_tiles_in_place),
        _ => true,
    };
    let may_be_at_once = space.can_fold_at_once(id);
    let finishing = if may_be_at_once { AT_ONCE_OPERATIONS } else { FINISH_OPERATIONS };
    let mut of_row = 0.0;
    for &width in &extent.bands {
        let columns = width as f64;
        let info = infos.next();
        let mut operations = match info {
            Some(info) => {
                let finishing = finishing * machine.finish_cost / extent.rows.max(1) as f64;
                padded(width) as f64 * operations::of_aggregate(machine, info, width)
                    + columns * finishing
            }
            None => padded(width) as f64 * operations::of_value(problem, id, Axis::Columns),
        };
        if is_tiled {
            operations +=
                columns * operations::to_start(problem, id, Axis::Columns) / TILE_COLUMNS as f64;
            of_row += columns / TILE_VALUES as f64 * machine.call_seconds;
        }
        if let Some(info) = info
            && is_tiled
            && info.mergeable
            && !may_be_at_once
            && !graph[id].is_broad()
        {
            let state_bytes = 2.0 * columns * info.column_bytes as f64 / ROWS_AT_ONCE as f64;
            of_row += state_bytes * fastest_byte(machine);
        }
        of_row += operations / machine.operations_per_second;
    }
    extent.rows as f64 * of_row
}
