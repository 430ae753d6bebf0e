//! Where each value lies under one strategy, and what its copies hold and cost.

mod caches;
pub(super) mod cluster_copy;
pub(super) mod strategies;

use super::{
    reading::{OBJECT_BYTES, Storage, sparse_bytes},
    topology::Topology,
};
use crate::{
    AggregateInfo, Cache, ClusterCopy, ClusterProfile, Constraints, Exec, Format, Kind, Location,
    NodeId, Order, Properties, Stored, Strategy,
};

/// For the bookkeeping of one band of a kept value.
const KEPT_BAND_BYTES: f64 = 256.0;

/// What a plan must stay within.
#[derive(Clone, Copy)]
pub(super) struct Limits<'p> {
    pub budget: u64,
    pub constraints: &'p Constraints,
}

pub(super) struct Placement<'p> {
    pub topology: &'p Topology<'p>,
    pub strategy: &'p Strategy,
    pub budget: u64,
    pub constraints: &'p Constraints,
    pub caches: Vec<Cache>,
    pub cluster_copy: Option<ClusterCopy>,
    /// What is held from the start to the end.
    pub resident_bytes: f64,
    /// For each node, the memory that its kept copy takes.
    pub kept_bytes: Vec<f64>,
}

/// A cache of a prefix is priced between these two.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prefix {
    AsNothing,
    AsEverything,
}

/// The stack that passes may take in the sparse format.
#[derive(Clone, Copy)]
pub(super) struct SparseStack {
    pub node: NodeId,
    pub density: f64,
}

/// Where the tasks of a pass on the cluster get a value from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Supply {
    Copy,
    Files,
    Driver,
}

impl<'p> Placement<'p> {
    pub fn new(topology: &'p Topology<'p>, strategy: &'p Strategy, limits: Limits<'p>) -> Self {
        let Limits { budget, constraints } = limits;
        let cachings = strategy.caches.iter().filter(|caching| caching.eighths > 0);
        let caches: Vec<_> = cachings.map(|&it| caches::plan(topology, it, constraints)).collect();
        let in_memory = caches.iter().filter(|cache| cache.caching.location == Location::Memory);
        let cached_bytes: f64 = in_memory.map(|cache| cache.bytes as f64 + OBJECT_BYTES).sum();
        let filling_bytes = caches.iter().map(|cache| caches::bytes_to_fill(topology, cache));
        let resident_bytes = topology.problem.statistics.resident_bytes as f64
            + topology.scalar_bytes
            + cached_bytes
            + filling_bytes.fold(0.0, f64::max);
        Self {
            topology,
            strategy,
            budget,
            constraints,
            caches,
            cluster_copy: strategy.cluster_copy.and_then(|axis| cluster_copy::plan(topology, axis)),
            resident_bytes,
            kept_bytes: topology.graph.ids().map(|id| kept_bytes(topology, strategy, id)).collect(),
        }
    }

    pub fn staging_seconds(&self) -> f64 {
        let problem = self.topology.problem;
        problem.statistics.staging.as_ref().map_or(0.0, |staging| staging.seconds(&problem.machine))
    }

    /// The time to stage and to fill every copy.
    pub fn fill_seconds(&self) -> f64 {
        let on_cluster = self.cluster_copy.iter().map(|copy| copy.seconds);
        self.caches.iter().map(|cache| cache.seconds).chain(on_cluster).sum::<f64>()
            + self.staging_seconds()
    }

    /// The cluster, if a pass may use it.
    pub fn cluster(&self) -> Option<ClusterProfile> {
        if self.constraints.allow_exec(Exec::Cluster) {
            self.topology.problem.cluster
        } else {
            None
        }
    }

    /// Whether it is fetched block by block, and takes no memory between.
    pub fn is_spilled(&self, id: NodeId) -> bool {
        is_spilled(self.topology, self.strategy, id)
    }

    pub fn is_read_in_place(&self, id: NodeId) -> bool {
        self.strategy.reads_in_place && self.topology.can_be_read_in_place(id)
    }

    /// The description of the aggregator that a node uses in each band. Other nodes have none.
    pub fn infos(&self, id: NodeId) -> impl Iterator<Item = &'p AggregateInfo> + Clone + use<'p> {
        let selects_in_rounds = self.strategy.selects_in_rounds;
        let infos = self.topology.problem.catalog.aggregates.get(&id).into_iter().flatten();
        infos.map(move |info| match &info.in_rounds {
            Some(in_rounds) if selects_in_rounds => in_rounds,
            _ => info,
        })
    }

    pub fn sparse(&self) -> Option<SparseStack> {
        let mut cachings = self.strategy.caches.iter();
        cachings.find_map(|it| Some(SparseStack { node: it.node, density: it.density? }))
    }

    /// The share of a pass that is priced as if a cached prefix were everything.
    pub fn prefix_share(&self) -> f64 {
        let partial = self.strategy.caches.iter().find(|caching| (1..8).contains(&caching.eighths));
        partial.map_or(0.0, |caching| f64::from(caching.eighths) / 8.0)
    }

    pub fn cached(&self, id: NodeId, format: Format, prefix: Prefix) -> Option<&Cache> {
        let cache =
            self.caches.iter().find(|it| it.caching.node == id && it.caching.format() == format);
        cache.filter(|cache| cache.caching.eighths == 8 || prefix == Prefix::AsEverything)
    }

    pub fn supply(&self, id: NodeId) -> Supply {
        if self.cluster_copy.as_ref().is_some_and(|copy| copy.nodes.contains(&id)) {
            return Supply::Copy;
        }
        let is_cached = self.cached(id, Format::Dense, Prefix::AsNothing).is_some();
        match self.topology.input(id) {
            Some(_) if self.topology.graph[id].kind == Kind::Stack => Supply::Files,
            Some(input) if input.is_shared && !is_cached => Supply::Files,
            _ => Supply::Driver,
        }
    }

    /// Where a pass finds a vector that it needs across its sweep.
    pub fn storage_of_hold(&self, id: NodeId) -> Storage {
        if self.is_read_in_place(id) { self.source(id) } else { self.storage_of_copy(id) }
    }

    fn storage_of_copy(&self, id: NodeId) -> Storage {
        Storage::of_copy(if self.is_spilled(id) { Location::Disk } else { Location::Memory })
    }

    /// Where an input is by itself, or else a kept copy.
    pub fn source(&self, id: NodeId) -> Storage {
        match self.topology.input(id) {
            Some(input) => Storage::of_input(input),
            None => self.storage_of_copy(id),
        }
    }

    /// Where dense blocks of a value are read from.
    pub fn storage(&self, id: NodeId, prefix: Prefix) -> Storage {
        match self.cached(id, Format::Dense, prefix) {
            Some(cache) => Storage::of_copy(cache.caching.location),
            None => self.source(id),
        }
    }

    /// The size and the properties of a value that lies so.
    pub fn stored(&self, id: NodeId, storage: Storage) -> Stored {
        let topology = self.topology;
        let rows = topology.rows(id);
        let columns = topology.columns(id);
        let bands = topology.bands(id).count().max(1) as u64;
        let block = match storage.order {
            Order::AdjacentRows => rows.saturating_mul(columns) / bands,
            Order::SeparateRows => columns / (bands + storage.breaks),
            Order::Columns => rows,
            Order::TransposedRows(_) => 1,
            Order::SparseRows(longest) => longest,
        };
        let (format, bytes) = match topology.input(id).and_then(|input| input.sequence) {
            Some(sequence) => (sequence.format, sequence.bytes as f64),
            None if storage.is_sparse() => {
                (Format::Sparse, sparse_bytes(rows, columns, storage.density))
            }
            None => (Format::Dense, topology.bytes(id)),
        };
        let properties = Properties { block: block.max(1), format, location: storage.location };
        Stored { node: id, bytes: bytes as u64, properties }
    }

    pub fn stored_copy(&self, id: NodeId) -> Stored {
        self.stored(id, self.storage_of_copy(id))
    }
}

fn is_spilled(topology: &Topology<'_>, strategy: &Strategy, id: NodeId) -> bool {
    let is_large = |least: u64| topology.bytes(id) >= least as f64;
    strategy.reads_in_place && topology.can_be_read_in_place(id)
        || topology.graph[id].kind != Kind::Scalar && strategy.spills_from.is_some_and(is_large)
}

/// Scalars are part of what every plan holds.
fn kept_bytes(topology: &Topology<'_>, strategy: &Strategy, id: NodeId) -> f64 {
    if topology.graph[id].kind == Kind::Scalar {
        return 0.0;
    }
    let bookkeeping = KEPT_BAND_BYTES * topology.bands(id).count() as f64;
    if is_spilled(topology, strategy, id) { bookkeeping } else { bookkeeping + topology.bytes(id) }
}
