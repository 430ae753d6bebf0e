//! The caches and the spills that the outer enumeration tries.

use itertools::Itertools;

use super::{SparseStack, cluster_copy};
use crate::{
    Axis, Caching, Constraint, Constraints, Domain, Exec, Format, InputStatistics, Kind, Location,
    NodeId, Op, Order, Strategy,
    search::topology::{Role, SMALL_BYTES, Topology},
};

/// Smaller values stay in memory: a file's buffer would be as large.
const LEAST_SPILLED_BYTES: u64 = 4 << 10;
/// A stack with more of its values not 0 is made sparse only on demand.
const DENSEST: f64 = 0.5;

/// A strategy that spills nothing.
pub(in crate::search) struct Plain {
    pub strategy: Strategy,
    /// If it caches a prefix, what that lies between.
    pub between: Option<Between>,
}

/// The strategies that cache none and all of an input, by their places in a list.
#[derive(Clone, Copy)]
pub(in crate::search) struct Between {
    pub none: usize,
    pub all: usize,
    /// How much of the input the prefix is.
    pub share: f64,
}

impl Between {
    /// The same, once so many strategies are put before the list.
    pub fn after(self, count: usize) -> Self {
        Self { none: count + self.none, all: count + self.all, ..self }
    }
}

/// Vectors are cached first. Each stack is then cached in steps of an eighth. The first stack can also be
/// sparse, stacks that are slow to read can be copied to a file, and a cluster can keep them.
pub(in crate::search) fn plain(topology: &Topology<'_>, constraints: &Constraints) -> Vec<Plain> {
    let inputs = Inputs::of(topology, constraints);
    let mut list = List::default();
    // Only a loop reads a vector often enough.
    let vectors = if topology.graph.has_loop() { inputs.slow(&inputs.vectors) } else { Vec::new() };
    let small = vectors.iter().copied().filter(|caching| is_small(topology, caching)).collect_vec();
    let mut bases = vec![small];
    if bases[0].len() < vectors.len() {
        bases.push(vectors);
    }
    for caches in &bases {
        list.add(caches.clone(), None);
    }
    if constraints.allow_format(Format::Dense) {
        list.add_dense(&inputs, &bases);
    }
    if let Some(stack) = inputs.sparse() {
        list.add_sparse(&inputs, stack, &bases);
    }
    let mut infos = topology.problem.catalog.aggregates.values().flatten();
    if infos.any(|info| info.in_rounds.is_some()) {
        list.double(|strategy| strategy.selects_in_rounds = true);
    }
    if topology.graph.ids().any(|id| topology.can_be_read_in_place(id)) {
        list.double(|strategy| strategy.reads_in_place = true);
    }
    list.0
}

/// The inputs that can have a copy.
struct Inputs<'t> {
    topology: &'t Topology<'t>,
    constraints: &'t Constraints,
    stacks: Vec<NodeId>,
    vectors: Vec<NodeId>,
}

impl<'t> Inputs<'t> {
    fn of(topology: &'t Topology<'t>, constraints: &'t Constraints) -> Self {
        let graph = topology.graph;
        let all = &topology.problem.statistics.inputs;
        let by_position = all
            .keys()
            .filter(|&id| graph[*id].domain == Domain::Computed && all[id].sequence.is_none());
        let (stacks, vectors) = by_position.partition(|&&id| graph[id].kind == Kind::Stack);
        Self { topology, constraints, stacks, vectors }
    }

    fn may_cache(&self) -> bool {
        !self.constraints.has(Constraint::NoCache)
    }

    fn must_be_sparse(&self) -> bool {
        self.constraints.has(Constraint::Format(Format::Sparse))
    }

    fn statistics(&self, id: NodeId) -> &InputStatistics {
        &self.topology.problem.statistics.inputs[&id]
    }

    /// Whole copies of the inputs that `gains` is true of.
    fn copies(
        &self,
        of: &[NodeId],
        location: Location,
        gains: fn(&InputStatistics) -> bool,
    ) -> Vec<Caching> {
        if !self.may_cache() {
            return Vec::new();
        }
        let gaining = of.iter().filter(|&&id| gains(self.statistics(id)));
        gaining.map(|&node| Caching { node, eighths: 8, location, density: None }).collect()
    }

    /// Copies in memory of those that cannot be borrowed where they lie.
    fn slow(&self, of: &[NodeId]) -> Vec<Caching> {
        self.copies(of, Location::Memory, |input| {
            input.location == Location::Disk || input.is_converted || input.breaks > 0
        })
    }

    /// Copies in one file of the stacks that are not one plain array on disk.
    fn scattered(&self) -> Vec<Caching> {
        self.copies(&self.stacks, Location::Disk, |input| {
            input.location == Location::Disk
                && (input.is_converted
                    || input.reopened > 0.0
                    || input.order != Order::AdjacentRows)
        })
    }

    /// The stack to try in the sparse format.
    fn sparse(&self) -> Option<SparseStack> {
        let mut stacks = self.stacks.iter().copied();
        let sampled = stacks
            .find_map(|node| Some(SparseStack { node, density: self.statistics(node).density? }));
        if self.must_be_sparse() {
            return sampled.or(self.stacks.first().map(|&node| SparseStack { node, density: 1.0 }));
        }
        let is_stored_sparse =
            self.stacks.iter().any(|&id| matches!(self.statistics(id).order, Order::SparseRows(_)));
        let may_pay = sampled?.density <= DENSEST && self.may_cache() || is_stored_sparse;
        if may_pay && self.constraints.allow_format(Format::Sparse) { sampled } else { None }
    }
}

#[derive(Default)]
struct List(Vec<Plain>);

impl List {
    /// Returns its place.
    fn add(&mut self, caches: Vec<Caching>, between: Option<Between>) -> usize {
        self.0.push(Plain { strategy: Strategy { caches, ..Strategy::default() }, between });
        self.0.len() - 1
    }

    /// `bases` are the caches of vectors, with which the list starts.
    fn add_dense(&mut self, inputs: &Inputs<'_>, bases: &[Vec<Caching>]) {
        let mut fullest = bases.len() - 1;
        for stack in inputs.slow(&inputs.stacks) {
            fullest = self.grow(fullest, stack);
        }
        let copies = inputs.scattered();
        if !copies.is_empty() {
            for base in bases {
                self.add([&base[..], &copies].concat(), None);
            }
        }
        if !inputs.may_cache() || !inputs.constraints.allow_exec(Exec::Cluster) {
            return;
        }
        for axis in [Axis::Rows, Axis::Columns] {
            if cluster_copy::plan(inputs.topology, axis).is_some() {
                let at = self.add(bases[0].clone(), None);
                self.0[at].strategy.cluster_copy = Some(axis);
            }
        }
    }

    fn add_sparse(&mut self, inputs: &Inputs<'_>, stack: SparseStack, mut bases: &[Vec<Caching>]) {
        let SparseStack { node, density } = stack;
        let with_all_vectors = &bases[bases.len() - 1..];
        let vector_bytes: f64 =
            with_all_vectors[0].iter().map(|it| inputs.topology.bytes(it.node)).sum();
        if inputs.must_be_sparse() {
            self.0.clear();
        } else if vector_bytes < inputs.topology.bytes(node) * density / 8.0 {
            // Vectors that take less than the first eighth never stand in its way.
            bases = with_all_vectors;
        }
        let whole =
            Caching { node, eighths: 8, location: Location::Memory, density: Some(density) };
        for base in bases {
            let converting =
                self.add([&base[..], &[Caching { eighths: 0, ..whole }]].concat(), None);
            if inputs.may_cache() {
                self.grow(converting, whole);
            }
        }
    }

    /// Adds `more` to the caches of a strategy, whole and as each prefix. Returns the whole one.
    fn grow(&mut self, none: usize, more: Caching) -> usize {
        let mut base = self.0[none].strategy.caches.clone();
        base.retain(|old| old.node != more.node);
        let with = |eighths| [&base[..], &[Caching { eighths, ..more }]].concat();
        let all = self.add(with(8), None);
        for eighths in 1..8 {
            self.add(with(eighths), Some(Between { none, all, share: f64::from(eighths) / 8.0 }));
        }
        all
    }

    /// Adds each strategy again, with a change.
    fn double(&mut self, change: fn(&mut Strategy)) {
        let count = self.0.len();
        for index in 0..count {
            let mut strategy = self.0[index].strategy.clone();
            change(&mut strategy);
            let between = self.0[index].between.map(|between| between.after(count));
            self.0.push(Plain { strategy, between });
        }
    }
}

fn is_small(topology: &Topology<'_>, caching: &Caching) -> bool {
    topology.graph[caching.node].kind != Kind::Stack && topology.bytes(caching.node) < SMALL_BYTES
}

/// A strategy with each size from which its values could spill, the largest first.
pub(in crate::search) fn spilling(topology: &Topology<'_>, strategy: &Strategy) -> Vec<Strategy> {
    let graph = topology.graph;
    let can_be_kept = |&id: &NodeId| match (graph[id].kind, topology.roles[id]) {
        (Kind::Scalar, _) | (Kind::Stack, Role::Inline) => false,
        (_, Role::Inline) => topology.is_used_by_scan(id),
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
pub(in crate::search) fn every(
    topology: &Topology<'_>,
    constraints: &Constraints,
) -> Vec<Strategy> {
    let mut all = Vec::new();
    for Plain { strategy, .. } in plain(topology, constraints) {
        all.extend(spilling(topology, &strategy));
        all.push(strategy);
    }
    all
}

/// Those of `every` that cache nothing by choice. A cache never saves as much memory as it takes.
pub(in crate::search) fn leanest(
    topology: &Topology<'_>,
    constraints: &Constraints,
) -> Vec<Strategy> {
    let is_lean = |strategy: &Strategy| {
        strategy.cluster_copy.is_none()
            && strategy.caches.iter().all(|it| it.eighths == 0 || is_small(topology, it))
    };
    every(topology, constraints).into_iter().filter(is_lean).collect()
}
