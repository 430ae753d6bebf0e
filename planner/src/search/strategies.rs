//! The caches and the spills that the outer enumeration tries.

use itertools::Itertools;

use super::{
    cluster,
    topology::{Role, SMALL_BYTES, Topology},
};
use crate::{
    Axis, Caching, Constraint, Constraints, Domain, Exec, Format, Kind, Location, NodeId, Op,
    Order, Strategy,
};

/// Smaller values stay in memory: a file's buffer would be as large.
const LEAST_SPILLED_BYTES: u64 = 4 << 10;
/// A stack with more of its values not 0 is made sparse only on demand.
const DENSEST: f64 = 0.5;

/// A strategy that spills nothing.
pub(super) struct Plain {
    pub strategy: Strategy,
    /// For a prefix: the strategies of the list that have none and all of it, and its share.
    pub between: Option<(usize, usize, f64)>,
}

/// Caches take the vectors, and then each stack an eighth at a time. The first stack can
/// also be sparse, stacks that are slow to read can be copied to a file, and a cluster can keep them.
pub(super) fn plain(topology: &Topology<'_>, constraints: &Constraints) -> Vec<Plain> {
    let (graph, inputs) = (topology.graph, &topology.problem.statistics.inputs);
    let inputs = inputs
        .iter()
        .filter(|&(&id, it)| graph[id].domain == Domain::Computed && it.sequence.is_none());
    let (stacks, vectors): (Vec<_>, Vec<_>) =
        inputs.partition(|&(&id, _)| graph[id].kind == Kind::Stack);
    let may_cache = !constraints.has(Constraint::NoCache);
    let caching = |node, location| Caching { node, eighths: 8, location, density: None };
    let in_memory = |inputs: &[(&NodeId, &crate::InputStatistics)]| {
        let slow = inputs
            .iter()
            .filter(|(_, it)| it.location == Location::Disk || it.is_converted || it.breaks > 0);
        slow.filter(|_| may_cache).map(|&(&id, _)| caching(id, Location::Memory)).collect_vec()
    };
    // Only a loop reads a vector often enough.
    let vectors = if graph.has_loop() { in_memory(&vectors) } else { Vec::new() };
    let vector_bytes: f64 = vectors.iter().map(|it| topology.bytes(it.node)).sum();
    let (small, large): (Vec<_>, Vec<_>) = vectors.iter().partition(|it| is_small(topology, it));
    let mut all = Vec::new();
    add(&mut all, small, None);
    let with_vectors = if large.is_empty() { 0 } else { add(&mut all, vectors, None) };
    let bases = all.iter().map(|it| it.strategy.caches.clone()).collect_vec();
    if constraints.allow_format(Format::Dense) {
        in_memory(&stacks)
            .into_iter()
            .fold(with_vectors, |from, stack| grow(&mut all, from, stack));
        let scattered = stacks.iter().filter(|(_, it)| {
            may_cache
                && it.location == Location::Disk
                && (it.is_converted || it.reopened > 0.0 || it.order != Order::AdjacentRows)
        });
        let copies = scattered.map(|&(&id, _)| caching(id, Location::Disk)).collect_vec();
        for base in [0, with_vectors].into_iter().dedup().filter(|_| !copies.is_empty()) {
            add(&mut all, [&bases[base][..], &copies].concat(), None);
        }
        let can_copy = |&axis: &Axis| {
            may_cache
                && constraints.allow_exec(Exec::Cluster)
                && cluster::copy(topology, axis).is_some()
        };
        for axis in [Axis::Rows, Axis::Columns].into_iter().filter(can_copy) {
            let at = add(&mut all, bases[0].clone(), None);
            all[at].strategy.cluster_copy = Some(axis);
        }
    }
    let is_demanded = constraints.has(Constraint::Format(Format::Sparse));
    let is_stored_sparse =
        stacks.iter().any(|(_, input)| matches!(input.order, Order::SparseRows(_)));
    let sampled = stacks.iter().find_map(|&(&id, input)| Some((id, input.density?)));
    let sparse = sampled.filter(|&(_, density)| {
        (density <= DENSEST && may_cache || is_stored_sparse)
            && constraints.allow_format(Format::Sparse)
    });
    let demanded = sampled.or(stacks.first().map(|&(&id, _)| (id, 1.0))).filter(|_| is_demanded);
    if let Some((id, density)) = sparse.or(demanded) {
        all.retain(|_| !is_demanded);
        let whole = Caching { density: Some(density), ..caching(id, Location::Memory) };
        // Vectors that take less than the first eighth never stand in its way.
        let eighth = topology.bytes(id) * density / 8.0;
        for base in [0, with_vectors]
            .into_iter()
            .skip(usize::from(vector_bytes < eighth && !is_demanded))
            .dedup()
        {
            let converting = add(
                &mut all,
                [&bases[base][..], &[Caching { eighths: 0, ..whole }]].concat(),
                None,
            );
            if may_cache {
                grow(&mut all, converting, whole);
            }
        }
    }
    let infos = topology.problem.catalog.values().flatten();
    if infos.into_iter().any(|info| info.in_rounds.is_some()) {
        double(&mut all, |strategy| strategy.selects_in_rounds = true);
    }
    if graph.ids().any(|id| topology.can_be_read_in_place(id)) {
        double(&mut all, |strategy| strategy.reads_in_place = true);
    }
    all
}

/// Adds each strategy again, with a change.
fn double(all: &mut Vec<Plain>, change: fn(&mut Strategy)) {
    let count = all.len();
    for index in 0..count {
        let mut strategy = all[index].strategy.clone();
        change(&mut strategy);
        let between = all[index].between.map(|(from, to, share)| (count + from, count + to, share));
        all.push(Plain { strategy, between });
    }
}

fn is_small(topology: &Topology<'_>, caching: &Caching) -> bool {
    topology.graph[caching.node].kind != Kind::Stack && topology.bytes(caching.node) < SMALL_BYTES
}

fn add(all: &mut Vec<Plain>, caches: Vec<Caching>, between: Option<(usize, usize, f64)>) -> usize {
    all.push(Plain { strategy: Strategy { caches, ..Strategy::default() }, between });
    all.len() - 1
}

/// Adds `more` to the caches of a strategy, whole and as each prefix. Returns the whole one.
fn grow(all: &mut Vec<Plain>, from: usize, more: Caching) -> usize {
    let mut base = all[from].strategy.caches.clone();
    base.retain(|old| old.node != more.node);
    let with = |eighths| [&base[..], &[Caching { eighths, ..more }]].concat();
    let whole = add(all, with(8), None);
    for eighths in 1..8 {
        add(all, with(eighths), Some((from, whole, f64::from(eighths) / 8.0)));
    }
    whole
}

/// A strategy with each size from which its values could spill, the largest first.
pub(super) fn spilling(topology: &Topology<'_>, strategy: &Strategy) -> Vec<Strategy> {
    let graph = topology.graph;
    let can_be_kept = |&id: &NodeId| match (graph[id].kind, topology.roles[id]) {
        (Kind::Scalar, _) | (Kind::Stack, Role::Inline) => false,
        (_, Role::Inline) => {
            topology.consumers[id].iter().any(|&it| topology.swept(it) == Kind::Stack)
        }
        _ => {
            topology.consumers[id] != topology.direct_outputs[id]
                || matches!(graph[id].op, Op::Next(_))
        }
    };
    let sizes = graph.ids().filter(can_be_kept).map(|id| topology.bytes(id) as u64);
    let sizes = sizes.filter(|&size| size >= LEAST_SPILLED_BYTES).sorted().rev().dedup();
    sizes.map(|size| Strategy { spills_from: Some(size), ..strategy.clone() }).collect()
}

/// Each of `plain`, and each way for it to spill.
pub(super) fn every(topology: &Topology<'_>, constraints: &Constraints) -> Vec<Strategy> {
    let with_spills =
        |Plain { strategy, .. }| [spilling(topology, &strategy), vec![strategy]].concat();
    plain(topology, constraints).into_iter().flat_map(with_spills).collect()
}

/// Those of `every` that cache nothing by choice. A cache never saves as much memory as it takes.
pub(super) fn leanest(topology: &Topology<'_>, constraints: &Constraints) -> Vec<Strategy> {
    let is_lean = |it: &Strategy| {
        it.cluster_copy.is_none()
            && it.caches.iter().all(|it| it.eighths == 0 || is_small(topology, it))
    };
    every(topology, constraints).into_iter().filter(is_lean).collect()
}
