//! Turns the work that the search chose into a [`Plan`].

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    model::{PassProfile, buffers, cluster::supplied, footprint::Footprint},
    moves::{LogicalLoop, LogicalPass, Space},
    physical::{Physical, Priced, Rank, ScopePlan, iteration_seconds},
    placement::{Placement, Prefix, Supply},
    reading::ROUND_BYTES,
};
use crate::{
    Axis, Cache, ClusterCopy, Configuration, Cost, Dispatch, Exec, Format, Kind, Location, Loop,
    NodeId, Op, Plan, PlanNode, Properties, Search, Stored, Work,
};

struct Assembler<'s> {
    placement: &'s Placement<'s>,
    nodes: Vec<PlanNode>,
    /// The plan node that made each kept value.
    makers: BTreeMap<NodeId, usize>,
    /// The copies that have been read so far. The first read fills one.
    filled: Vec<Cache>,
    cluster_copy: Option<&'s ClusterCopy>,
}

/// The loops around some work.
#[derive(Clone, Copy)]
struct Surroundings {
    /// How often the work is expected to run.
    runs: f64,
    /// What is held around it beyond what it was planned beside.
    extra_bytes: u64,
}

pub(super) fn plan(placement: &Placement<'_>, chosen: &[Physical]) -> Plan {
    let problem = placement.topology.problem;
    let mut assembler = Assembler {
        placement,
        nodes: Vec::new(),
        makers: BTreeMap::new(),
        filled: Vec::new(),
        cluster_copy: None,
    };
    let work = assembler.work(chosen, Surroundings { runs: 1.0, extra_bytes: 0 });
    let cost = Cost {
        seconds: Rank::default().then(chosen).seconds.0 + placement.fill_seconds(),
        peak_bytes: assembler.peak_bytes(),
        bytes_read: assembler.bytes_read(),
    };
    Plan {
        graph: problem.graph.clone(),
        statistics: problem.statistics.clone(),
        budget: placement.budget,
        profile: problem.machine.name().into(),
        constraints: placement.constraints.clone(),
        strategy: placement.strategy.clone(),
        staging_seconds: placement.staging_seconds(),
        caches: assembler.filled,
        cluster: problem.cluster,
        cluster_copy: assembler.cluster_copy.cloned(),
        nodes: assembler.nodes,
        work,
        cost,
        search: Search::default(),
    }
}

impl<'s> Assembler<'s> {
    fn peak_bytes(&self) -> u64 {
        let placement = self.placement;
        let of_staging =
            placement.topology.problem.statistics.staging.iter().map(|it| it.peak_bytes);
        let peak = self.nodes.iter().map(|node| node.cost.peak_bytes).chain(of_staging).max();
        peak.unwrap_or(placement.budget.min((placement.resident_bytes + ROUND_BYTES) as u64))
    }

    fn bytes_read(&self) -> u64 {
        let of_nodes: f64 =
            self.nodes.iter().map(|node| node.cost.bytes_read as f64 * node.runs).sum();
        let staging = self.placement.topology.problem.statistics.staging.iter();
        let of_copies = staging
            .map(|staging| staging.source.bytes)
            .chain(self.cluster_copy.map(|copy| copy.bytes))
            .chain(self.filled.iter().map(|cache| cache.bytes_read));
        of_copies.fold(of_nodes as u64, u64::saturating_add)
    }

    /// Of the copies that have been read so far.
    fn fill_seconds(&self) -> f64 {
        let on_cluster = self.cluster_copy.map(|copy| copy.seconds);
        self.filled.iter().map(|cache| cache.seconds).chain(on_cluster).sum()
    }

    fn work(&mut self, chosen: &[Physical], around: Surroundings) -> Vec<Work> {
        let work = |physical: &Physical| match physical {
            Physical::Pass { logical, priced } => Work::Node(self.node(logical, priced, around)),
            Physical::Loop { logical, body, .. } => Work::Loop(self.repeat(logical, body, around)),
        };
        chosen.iter().map(work).collect()
    }

    fn repeat(&mut self, logical: &LogicalLoop, body: &ScopePlan, around: Surroundings) -> Loop {
        let placement = self.placement;
        let iterations = placement.topology.iterations[&logical.node];
        let filled_before = self.fill_seconds();
        let inside = Surroundings {
            runs: around.runs * iterations.count as f64,
            extra_bytes: around.extra_bytes + (logical.outside_kib - body.outside_kib) * 1024,
        };
        let work = self.work(&body.work, inside);
        let space = Space::of_program(placement).inside(logical.node, 0);
        let steady_seconds = iteration_seconds(&space, logical.node, body.rank.seconds.0);
        let carried = space.members.iter().filter(|&&id| matches!(space.graph[id].op, Op::Next(_)));
        Loop {
            node: logical.node,
            body: work,
            iterations: iterations.count,
            is_estimate: iterations.is_estimate,
            carries: carried.map(|&id| placement.stored_copy(id)).collect(),
            releases: logical.releases.clone(),
            first_seconds: steady_seconds + (self.fill_seconds() - filled_before),
            steady_seconds,
        }
    }

    fn node(&mut self, pass: &LogicalPass, priced: &Priced, around: Surroundings) -> usize {
        let placement = self.placement;
        let space = Space::of_program(placement);
        let configuration = priced.configuration;
        let profile = match space.problem.cluster {
            Some(cluster) if configuration.exec == Exec::Cluster => {
                PassProfile::on_cluster(&space, pass, cluster)
            }
            _ => PassProfile::of(&space, pass, Prefix::AsNothing, configuration.group_slices),
        };
        let mut cached = Vec::new();
        let mut reads = pass
            .schedule
            .reads
            .iter()
            .map(|&id| self.read(id, &configuration, &mut cached))
            .collect_vec();
        reads.extend(
            pass.schedule
                .holds
                .iter()
                .map(|&id| placement.stored(id, placement.storage_of_hold(id))),
        );
        let id = self.nodes.len();
        self.nodes.push(PlanNode {
            id,
            children: self.children(pass),
            domain: pass.domain,
            axis: pass.axis,
            targets: pass.targets.clone(),
            computes: pass.computes.clone(),
            configuration,
            reads,
            keeps: pass.keeps.iter().map(|&id| placement.stored_copy(id)).collect(),
            releases: pass.releases.clone(),
            schedule: pass.schedule.clone(),
            buffers: buffers::list(&profile, &configuration),
            cached,
            dispatch: dispatch(&space, pass, &profile, &configuration),
            cost: Cost { peak_bytes: priced.cost.peak_bytes + around.extra_bytes, ..priced.cost },
            runs: around.runs,
        });
        self.makers.extend(pass.keeps.iter().map(|&kept| (kept, id)));
        self.makers.retain(|kept, _| !pass.releases.contains(kept));
        id
    }

    /// The copy of a value that a pass reads, which is filled if no earlier one has read it.
    /// The copy from which a node reads a value. If some of it is in a cache, the value is added to `cached`.
    fn read(
        &mut self,
        id: NodeId,
        configuration: &Configuration,
        cached: &mut Vec<NodeId>,
    ) -> Stored {
        let placement = self.placement;
        if configuration.exec == Exec::Cluster {
            match (placement.supply(id), &placement.cluster_copy) {
                (Supply::Copy, Some(copy)) => return self.read_on_cluster(id, copy),
                (Supply::Files, _) => return placement.stored(id, placement.source(id)),
                _ => {}
            }
        }
        let is_stack = placement.topology.graph[id].kind == Kind::Stack;
        let format = if is_stack { configuration.format } else { Format::Dense };
        if let Some(cache) = placement.cached(id, format, Prefix::AsEverything) {
            cached.push(id);
            if !self.filled.contains(cache) {
                self.filled.push(cache.clone());
            }
        }
        let Some(cache) = placement.cached(id, format, Prefix::AsNothing) else {
            return placement.stored(id, placement.storage(id, Prefix::AsNothing));
        };
        let properties =
            Properties { block: cache.values, format, location: cache.caching.location };
        Stored { node: id, bytes: cache.bytes, properties }
    }

    fn read_on_cluster(&mut self, id: NodeId, copy: &'s ClusterCopy) -> Stored {
        self.cluster_copy = Some(copy);
        let placement = self.placement;
        let rows = placement.topology.rows(id);
        let columns = placement.topology.columns(id);
        let block = match copy.axis {
            Axis::Rows => copy.length.min(rows) * columns,
            Axis::Columns => copy.length.min(columns) * rows,
        };
        let properties = Properties { block, format: Format::Dense, location: Location::Cluster };
        Stored { properties, ..placement.stored(id, placement.source(id)) }
    }

    /// The plan nodes whose results a pass reads.
    fn children(&self, pass: &LogicalPass) -> Vec<usize> {
        let graph = self.placement.topology.graph;
        let operands = pass.schedule.instructions().flat_map(|instruction| &instruction.operands);
        let mut needed = operands.map(|operand| operand.node).collect_vec();
        let mut next = 0;
        while let Some(&node) = needed.get(next) {
            let behind = match graph[node].op {
                _ if self.makers.contains_key(&node) => Vec::new(),
                Op::Carried(slot) | Op::Exit(slot) => {
                    graph.ids().filter(|&it| graph[it].op.slot() == Some(slot)).collect()
                }
                // A scalar is made from the aggregates of earlier nodes, by no node of its own.
                _ if graph[node].kind == Kind::Scalar => graph.operands(node).collect(),
                _ => Vec::new(),
            };
            let unseen = behind.into_iter().filter(|id| !needed.contains(id)).collect_vec();
            needed.extend(unseen);
            next += 1;
        }
        needed.iter().filter_map(|node| self.makers.get(node)).copied().sorted().dedup().collect()
    }
}

fn dispatch(
    space: &Space<'_>,
    pass: &LogicalPass,
    profile: &PassProfile,
    configuration: &Configuration,
) -> Option<Dispatch> {
    let cluster = profile.cluster.as_ref()?;
    Some(Dispatch {
        sent: supplied(space, pass, Supply::Driver),
        copied: supplied(space, pass, Supply::Copy),
        tasks: profile.region.pieces(configuration.task_length),
        network_bytes: cluster.network_bytes(&profile.region, configuration) as u64,
        executor_bytes: Footprint::of(profile, configuration).executor as u64,
    })
}
