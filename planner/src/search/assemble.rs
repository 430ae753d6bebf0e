//! Turns the rounds that the search chose into a [`Plan`].

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    cluster::{self, Supply},
    memory::ROUND_BYTES,
    round::{Priced, Rank, Round},
    scheduling::Draft,
    setting::{Prefix, Setting},
    space::Space,
};
use crate::{
    Cache, Cost, Exec, Format, Kind, Location, Loop, NodeId, Op, Plan, PlanNode, Properties,
    Search, Stored, Work,
};

struct Assembler<'s> {
    setting: &'s Setting<'s>,
    nodes: Vec<PlanNode>,
    /// The plan node that made each kept value.
    makers: BTreeMap<NodeId, usize>,
    filled: Vec<Cache>,
    /// Whether a pass has read the copy on the cluster, which fills it.
    has_copied: bool,
}

pub(super) fn plan(setting: &Setting<'_>, rounds: &[Round]) -> Plan {
    let mut assembler = Assembler {
        setting,
        nodes: Vec::new(),
        makers: BTreeMap::new(),
        filled: Vec::new(),
        has_copied: false,
    };
    let work = assembler.work(rounds, 1.0, 0);
    let Assembler { nodes, filled, has_copied, .. } = assembler;
    let cluster_copy = setting.cluster_copy.clone().filter(|_| has_copied);
    let peak_bytes = nodes.iter().map(|node| node.cost.peak_bytes).max();
    let bytes_read =
        nodes.iter().map(|node| node.cost.bytes_read as f64 * node.runs).sum::<f64>() as u64;
    let staging = setting.topology.problem.statistics.staging.as_ref();
    let (peak_bytes, bytes_read) = (
        peak_bytes.max(staging.map(|it| it.peak_bytes)),
        bytes_read
            .saturating_add(staging.map_or(0, |it| it.source.bytes))
            .saturating_add(cluster_copy.as_ref().map_or(0, |it| it.bytes)),
    );
    let cost = Cost {
        seconds: Rank::default().then(rounds).seconds.0 + setting.fill_seconds(),
        peak_bytes: peak_bytes
            .unwrap_or(((setting.resident_bytes + ROUND_BYTES) as u64).min(setting.budget)),
        bytes_read: filled
            .iter()
            .fold(bytes_read, |total, cache| total.saturating_add(cache.bytes_read)),
    };
    Plan {
        graph: setting.topology.graph.clone(),
        statistics: setting.topology.problem.statistics.clone(),
        budget: setting.budget,
        profile: setting.topology.problem.machine.name().into(),
        constraints: setting.constraints.clone(),
        strategy: setting.strategy.clone(),
        staging_seconds: setting.staging_seconds(),
        caches: filled,
        cluster: setting.topology.problem.cluster,
        cluster_copy,
        nodes,
        work,
        cost,
        search: Search::default(),
    }
}

impl Assembler<'_> {
    /// Of the copies that have been read so far.
    fn fill_seconds(&self) -> f64 {
        let on_cluster = self.setting.cluster_copy.iter().filter(|_| self.has_copied);
        self.filled.iter().map(|it| it.seconds).chain(on_cluster.map(|it| it.seconds)).sum()
    }

    /// `extra_bytes` is what is held around these rounds beyond what they were planned beside.
    fn work(&mut self, rounds: &[Round], runs: f64, extra_bytes: u64) -> Vec<Work> {
        let (setting, topology) = (self.setting, self.setting.topology);
        let work = |round: &Round| match round {
            Round::Sweep(draft, priced) => Work::Node(self.node(draft, priced, runs, extra_bytes)),
            Round::Loop(draft, body, _) => {
                let ((iterations, is_estimate), filled) =
                    (topology.iterations[&draft.node], self.fill_seconds());
                let extra_bytes = extra_bytes + (draft.outside_kib - body.outside_kib) * 1024;
                let work = self.work(&body.rounds, runs * iterations as f64, extra_bytes);
                let inside = Space::new(setting, 0, 0).inside(draft.node, 0);
                let steady_seconds = inside.iteration_seconds(draft.node, body.rank.seconds.0);
                let carried = inside
                    .members
                    .iter()
                    .filter(|&&id| matches!(topology.graph[id].op, Op::Next(_)));
                Work::Loop(Loop {
                    node: draft.node,
                    body: work,
                    iterations,
                    is_estimate,
                    carries: carried.map(|&id| setting.stored_copy(id)).collect(),
                    releases: draft.releases.clone(),
                    first_seconds: steady_seconds + (self.fill_seconds() - filled),
                    steady_seconds,
                })
            }
        };
        rounds.iter().map(work).collect()
    }

    fn node(&mut self, draft: &Draft, priced: &Priced, runs: f64, extra_bytes: u64) -> usize {
        let (setting, id, schedule) = (self.setting, self.nodes.len(), &draft.schedule);
        let (mut reads, mut fills) = (Vec::new(), Vec::new());
        let is_on_cluster = priced.configuration.exec == Exec::Cluster;
        for &node in &schedule.reads {
            if is_on_cluster && setting.supply(node) != Supply::Driver {
                let mut stored = setting.stored(node, setting.source(node));
                if let Some(copy) =
                    setting.cluster_copy.as_ref().filter(|it| it.nodes.contains(&node))
                {
                    let (rows, bands) = setting.topology.extent(node);
                    let columns: u64 = bands.map(|band| band.0).sum();
                    let block = if copy.axis == crate::Axis::Rows {
                        copy.length.min(rows) * columns
                    } else {
                        copy.length.min(columns) * rows
                    };
                    stored.properties =
                        Properties { block, format: Format::Dense, location: Location::Cluster };
                    self.has_copied = true;
                }
                reads.push(stored);
                continue;
            }
            let is_stack = setting.topology.graph[node].kind == Kind::Stack;
            let format = if is_stack { priced.configuration.format } else { Format::Dense };
            if let Some(cache) = setting
                .cached(node, format, Prefix::AsEverything)
                .filter(|it| !self.filled.contains(it))
            {
                self.filled.push(cache.clone());
                fills.push(node);
            }
            let stored = setting.stored(node, setting.storage(node, Prefix::AsNothing));
            reads.push(setting.cached(node, format, Prefix::AsNothing).map_or(stored, |cache| {
                let properties =
                    Properties { block: cache.values, format, location: cache.caching.location };
                Stored { bytes: cache.bytes, properties, ..stored }
            }));
        }
        reads.extend(
            schedule.holds.iter().map(|&node| setting.stored(node, setting.storage_of_hold(node))),
        );
        let children = self.children(draft);
        self.makers.extend(draft.keeps.iter().map(|&node| (node, id)));
        self.makers.retain(|node, _| !draft.releases.contains(node));
        self.nodes.push(PlanNode {
            id,
            children,
            domain: draft.domain,
            axis: draft.axis,
            targets: draft.targets.clone(),
            computes: draft.computes.clone(),
            configuration: priced.configuration,
            reads,
            keeps: draft.keeps.iter().map(|&node| setting.stored_copy(node)).collect(),
            releases: draft.releases.clone(),
            schedule: schedule.clone(),
            fills,
            dispatch: is_on_cluster
                .then(|| cluster::dispatch(setting, draft, &priced.configuration))
                .flatten(),
            cost: Cost { peak_bytes: priced.cost.peak_bytes + extra_bytes, ..priced.cost },
            runs,
        });
        id
    }

    fn children(&self, draft: &Draft) -> Vec<usize> {
        let graph = self.setting.topology.graph;
        let operands = draft.schedule.instructions().flat_map(|step| &step.operands);
        let (mut needed, mut next) = (operands.map(|&(node, _)| node).collect_vec(), 0);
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
