//! The copies of inputs that the search may make.

use std::ops::Index;

use itertools::Itertools;

use super::{
    caches, cluster_copy,
    offer_set::{MOST_OFFERS, OfferSet},
};
use crate::{
    Axis, Cache, Caching, ClusterCopy, Constraint, Constraints, Domain, Exec, Format,
    InputStatistics, Kind, Location, NodeId, Order,
    copies::SparseStack,
    search::{
        reading::OBJECT_BYTES,
        topology::{SMALL_BYTES, Topology},
    },
};

/// A stack with more of its values not 0 is made sparse only on demand.
const DENSEST: f64 = 0.5;

/// Copies that are made and released together.
pub(in crate::search) struct Offer {
    pub cachings: Vec<Caching>,
    /// The inputs that it has.
    pub nodes: Vec<NodeId>,
    /// Those in this process, or else the one on the cluster.
    pub caches: Vec<Cache>,
    pub cluster_copy: Option<ClusterCopy>,
    /// The memory that it takes, and what more while it is filled.
    pub held_kib: u64,
    pub filling_bytes: f64,
}

pub(in crate::search) struct Offers {
    all: Vec<Offer>,
    pub sparse: Option<SparseStack>,
    /// The copies of one stack in this process. A pass reads one copy of a stack, or else its source.
    pub of_stacks: OfferSet,
    pub prefixes: OfferSet,
    /// Those that can make a pass dearer, which cannot ignore them: they change how it goes to a cluster.
    pub binding: OfferSet,
    /// Those that stay to the end.
    pub permanent: OfferSet,
}

impl Offers {
    /// Vectors in memory, stacks in memory or in one file, the first stack as sparse rows, and the
    /// inputs on a cluster. A stack in memory can be a prefix, in steps of an eighth.
    pub fn of(topology: &Topology<'_>, constraints: &Constraints) -> Self {
        let inputs = Inputs::of(topology, constraints);
        let sparse = inputs.sparse();
        if constraints.has(Constraint::NoCache) {
            return Self::making(topology, constraints, sparse, Vec::new());
        }
        let mut of_stacks = Vec::new();
        if constraints.allow_format(Format::Dense) {
            of_stacks.extend(inputs.slow(&inputs.stacks));
            of_stacks.extend(inputs.scattered());
            of_stacks.extend(inputs.on_cluster());
        }
        if let Some(stack) = sparse {
            of_stacks.push(Caching { format: Format::Sparse, ..Caching::whole(stack.node) });
        }
        // A pass on the cluster has no use for a prefix in this process.
        let steps = if constraints.has(Constraint::Exec(Exec::Cluster)) { 0..0 } else { 1..8 };
        let in_memory = of_stacks.iter().filter(|it| it.location == Location::Memory);
        let prefixes = in_memory.cartesian_product(steps.rev());
        let prefixes = prefixes.map(|(&whole, eighths)| Caching { eighths, ..whole });
        let of_stacks = of_stacks.iter().copied().chain(prefixes).map(|caching| vec![caching]);
        let all = inputs.vector_groups().into_iter().chain(of_stacks).take(MOST_OFFERS);
        Self::making(topology, constraints, sparse, all.collect())
    }

    /// An offer of each of these groups of copies, as far as it is possible.
    pub fn making(
        topology: &Topology<'_>,
        constraints: &Constraints,
        sparse: Option<SparseStack>,
        groups: Vec<Vec<Caching>>,
    ) -> Self {
        let offer = |cachings| Offer::of(topology, constraints, sparse, cachings);
        let all = groups.into_iter().filter_map(offer).take(MOST_OFFERS).collect_vec();
        let those = |is_wanted: &dyn Fn(&Offer) -> bool| all.iter().positions(is_wanted).collect();
        let is_of_stack = |offer: &Offer| {
            offer.cluster_copy.is_none() && topology.graph[offer.nodes[0]].kind == Kind::Stack
        };
        let has_cluster = topology.problem.cluster.is_some();
        Self {
            of_stacks: those(&is_of_stack),
            prefixes: those(&|offer| offer.cachings[0].is_prefix()),
            binding: those(&|offer| has_cluster && !is_of_stack(offer)),
            permanent: OfferSet::NONE,
            sparse,
            all,
        }
    }

    /// The copies that a pack holds from start to end, and that every pass reads.
    pub fn permanent(
        topology: &Topology<'_>,
        constraints: &Constraints,
        held: Vec<Caching>,
    ) -> Self {
        let offers = Self::making(topology, constraints, None, vec![held]);
        Self { of_stacks: OfferSet::NONE, permanent: offers.all(), ..offers }
    }

    pub fn all(&self) -> OfferSet {
        (0..self.all.len()).collect()
    }

    /// Those of a set that are wanted.
    pub fn those(&self, set: OfferSet, is_wanted: impl Fn(&Offer) -> bool) -> OfferSet {
        set.iter().filter(|&offer| is_wanted(&self[offer])).collect()
    }

    /// Those of a set that have an input for which `is_read` holds.
    pub fn serving(&self, set: OfferSet, is_read: impl Fn(NodeId) -> bool) -> OfferSet {
        self.those(set, |offer| offer.nodes.iter().any(|&node| is_read(node)))
    }

    /// Those of a set that cannot be held beside an offer. There is one prefix at a time, one copy on
    /// the cluster, and one copy of an input in each format and location.
    pub fn rivals(&self, set: OfferSet, offer: usize) -> OfferSet {
        let new = self[offer].cachings[0];
        self.those(set, |other| {
            let old = other.cachings[0];
            let is_alike = Caching { eighths: new.eighths, cut: new.cut, ..old } == new;
            is_alike || old.is_prefix() && new.is_prefix()
        })
    }

    pub fn held_kib(&self, set: OfferSet) -> u64 {
        set.iter().map(|offer| self[offer].held_kib).fold(0, u64::saturating_add)
    }

    pub fn cachings(&self, set: OfferSet) -> Vec<Caching> {
        set.iter().flat_map(|offer| self[offer].cachings.iter().copied()).sorted().collect()
    }
}

impl Index<usize> for Offers {
    type Output = Offer;

    fn index(&self, offer: usize) -> &Offer {
        &self.all[offer]
    }
}

impl Offer {
    fn of(
        topology: &Topology<'_>,
        constraints: &Constraints,
        sparse: Option<SparseStack>,
        cachings: Vec<Caching>,
    ) -> Option<Self> {
        if let Some(axis) = cachings.first()?.cut {
            let copy = cluster_copy::plan(topology, axis)?;
            return Some(Self {
                cachings,
                nodes: copy.nodes.clone(),
                caches: Vec::new(),
                cluster_copy: Some(copy),
                held_kib: 0,
                filling_bytes: 0.0,
            });
        }
        let density = sparse.map_or(1.0, |stack| stack.density);
        let plan = |&caching: &Caching| caches::plan(topology, caching, density, constraints);
        let caches = cachings.iter().map(plan).collect_vec();
        let in_memory = caches.iter().filter(|cache| cache.caching.location == Location::Memory);
        let held_bytes: f64 = in_memory.map(|cache| cache.bytes as f64 + OBJECT_BYTES).sum();
        let filling_bytes = caches.iter().map(|cache| caches::bytes_to_fill(topology, cache));
        Some(Self {
            nodes: cachings.iter().map(|caching| caching.node).collect(),
            cachings,
            held_kib: (held_bytes / 1024.0).ceil() as u64,
            filling_bytes: filling_bytes.fold(0.0, f64::max),
            cluster_copy: None,
            caches,
        })
    }
}

/// Whether an input cannot be borrowed where it lies.
pub(in crate::search) fn is_slow(input: &InputStatistics) -> bool {
    input.location == Location::Disk || input.is_converted || input.breaks > 0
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

    fn statistics(&self, id: NodeId) -> &InputStatistics {
        &self.topology.problem.statistics.inputs[&id]
    }

    /// Copies in memory of those that cannot be borrowed where they lie.
    fn slow(&self, of: &[NodeId]) -> Vec<Caching> {
        of.iter().copied().filter(|&id| is_slow(self.statistics(id))).map(Caching::whole).collect()
    }

    /// The small vectors together, and the large ones. Only a loop reads a vector often enough.
    fn vector_groups(&self) -> Vec<Vec<Caching>> {
        if self.topology.iterations.is_empty() {
            return Vec::new();
        }
        let is_small = |caching: &Caching| self.topology.bytes(caching.node) < SMALL_BYTES;
        let (small, large) = self.slow(&self.vectors).into_iter().partition(is_small);
        vec![small, large]
    }

    /// Copies in one file of the stacks that are not one plain array on disk.
    fn scattered(&self) -> impl Iterator<Item = Caching> {
        let is_scattered = |input: &InputStatistics| {
            input.location == Location::Disk
                && (input.is_converted
                    || input.reopened > 0.0
                    || input.order != Order::AdjacentRows)
        };
        let stacks = self.stacks.iter().filter(move |&&id| is_scattered(self.statistics(id)));
        stacks.map(|&id| Caching { location: Location::Disk, ..Caching::whole(id) })
    }

    fn on_cluster(&self) -> Vec<Caching> {
        let Some(&stack) = self.stacks.first() else { return Vec::new() };
        if !self.constraints.allow_exec(Exec::Cluster) {
            return Vec::new();
        }
        let cut_along = |axis| Caching {
            location: Location::Cluster,
            cut: Some(axis),
            ..Caching::whole(stack)
        };
        [Axis::Rows, Axis::Columns].map(cut_along).into()
    }

    /// The stack to try in the sparse format.
    fn sparse(&self) -> Option<SparseStack> {
        let mut stacks = self.stacks.iter().copied();
        let sampled = stacks
            .find_map(|node| Some(SparseStack { node, density: self.statistics(node).density? }));
        if self.constraints.has(Constraint::Format(Format::Sparse)) {
            return sampled.or(self.stacks.first().map(|&node| SparseStack { node, density: 1.0 }));
        }
        let is_stored_sparse =
            self.stacks.iter().any(|&id| matches!(self.statistics(id).order, Order::SparseRows(_)));
        let may_cache = !self.constraints.has(Constraint::NoCache);
        let may_pay = sampled?.density <= DENSEST && may_cache || is_stored_sparse;
        if may_pay && self.constraints.allow_format(Format::Sparse) { sampled } else { None }
    }
}
