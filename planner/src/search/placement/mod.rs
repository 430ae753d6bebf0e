//! Where each value lies for one move, and the copies that can be made.

mod caches;
pub(super) mod cluster_copy;
mod offer_set;
mod offers;

pub(super) use offer_set::OfferSet;
pub(super) use offers::{Offers, is_slow};

use super::{
    reading::{Storage, sparse_bytes},
    topology::Topology,
};
use crate::{
    AggregateInfo, Cache, ClusterCopy, ClusterProfile, Constraints, Exec, Format, Kind, Location,
    NodeId, Order, Properties, Stored, copies::SparseStack,
};

/// For the bookkeeping of one band of a kept value.
const KEPT_BAND_BYTES: f64 = 256.0;

/// What a plan must stay within.
#[derive(Clone, Copy)]
pub(super) struct Limits<'p> {
    pub budget: u64,
    pub constraints: &'p Constraints,
}

/// How one move goes about its work.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Method {
    /// The copies that it reads. It reads any other input from its source.
    pub reads: OfferSet,
    /// Kept values of this many bytes or more are in temporary files.
    pub spills_from: Option<u64>,
    /// Whether aggregates that can select in rounds do so, in place of holding their values.
    pub selects_in_rounds: bool,
    /// Whether a pass by rows reads large `per_column` inputs where they lie, in place of holding a copy.
    pub reads_in_place: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Placement<'p> {
    pub topology: &'p Topology<'p>,
    pub offers: &'p Offers,
    /// Those of the offers that may be made.
    pub offered: OfferSet,
    pub budget: u64,
    pub constraints: &'p Constraints,
    pub method: Method,
}

/// A cache of a prefix is priced between these two.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prefix {
    AsNothing,
    AsEverything,
}

/// Where the tasks of a pass on the cluster get a value from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Supply {
    Copy,
    Files,
    Driver,
}

impl<'p> Placement<'p> {
    /// That at the start of a job. It is offered the copies that fit the budget.
    pub fn new(topology: &'p Topology<'p>, offers: &'p Offers, limits: Limits<'p>) -> Self {
        let Limits { budget, constraints } = limits;
        let room_kib = (budget / 1024).saturating_sub(topology.resident_kib);
        let offered = offers.those(offers.all(), |offer| offer.held_kib <= room_kib);
        Self { topology, offers, offered, budget, constraints, method: Method::default() }
    }

    pub fn staging_seconds(&self) -> f64 {
        let problem = self.topology.problem;
        match (&problem.statistics.staging, &problem.cluster) {
            (Some(staging), Some(cluster)) if staging.location == Location::Cluster => {
                staging.seconds_on(&problem.machine, cluster)
            }
            (Some(staging), _) => staging.seconds(&problem.machine),
            (None, _) => 0.0,
        }
    }

    pub fn finishing_seconds(&self) -> f64 {
        let problem = self.topology.problem;
        problem.statistics.finishing.as_ref().map_or(0.0, |it| it.seconds(&problem.machine))
    }

    /// The time outside of all passes and loops, which no choice changes.
    pub fn fixed_seconds(&self) -> f64 {
        let algebra = self.topology.algebra_seconds.get(&0).unwrap_or(&0.0);
        self.staging_seconds() + self.finishing_seconds() + algebra
    }

    /// The caches that are read.
    pub fn caches(&self) -> impl Iterator<Item = &'p Cache> + use<'p> {
        let offers = self.offers;
        self.method.reads.iter().flat_map(move |offer| &offers[offer].caches)
    }

    /// What the executors of the cluster keep.
    pub fn cluster_copy(&self) -> Option<&'p ClusterCopy> {
        self.method.reads.iter().find_map(|offer| self.offers[offer].cluster_copy.as_ref())
    }

    /// The cluster, if a pass may use it.
    pub fn cluster(&self) -> Option<ClusterProfile> {
        if self.constraints.allow_exec(Exec::Cluster) {
            self.topology.problem.cluster
        } else {
            None
        }
    }

    /// Whether a kept value, or a vector across a sweep, is fetched block by block and takes no memory between.
    pub fn is_spilled(&self, id: NodeId) -> bool {
        if self.is_read_in_place(id) {
            return !self.is_cached_in_memory(id);
        }
        self.topology.is_spilled_from(id, self.method.spills_from)
    }

    /// Whether a pass that needs an input across its sweep gets no copy of its own.
    pub fn is_read_in_place(&self, id: NodeId) -> bool {
        self.method.reads_in_place && self.topology.can_be_read_in_place(id)
            || self.is_cached_in_memory(id)
    }

    fn is_cached_in_memory(&self, id: NodeId) -> bool {
        let cache = self.cached(id, Format::Dense, Prefix::AsNothing);
        cache.is_some_and(|cache| cache.caching.location == Location::Memory)
    }

    /// The memory that a kept copy takes. Scalars are part of what every plan holds.
    pub fn kept_bytes(&self, id: NodeId) -> f64 {
        if self.topology.graph[id].kind == Kind::Scalar {
            return 0.0;
        }
        let bookkeeping = KEPT_BAND_BYTES * self.topology.bands(id).count() as f64;
        let is_elsewhere = self.is_read_in_place(id) || self.is_spilled(id);
        if is_elsewhere { bookkeeping } else { bookkeeping + self.topology.bytes(id) }
    }

    /// The description of the aggregator that a node uses in each band. Other nodes have none.
    pub fn infos(&self, id: NodeId) -> impl Iterator<Item = &'p AggregateInfo> + Clone + use<'p> {
        let selects_in_rounds = self.method.selects_in_rounds;
        let infos = self.topology.problem.catalog.aggregates.get(&id).into_iter().flatten();
        infos.map(move |info| match &info.in_rounds {
            Some(in_rounds) if selects_in_rounds => in_rounds,
            _ => info,
        })
    }

    /// The stack that a pass may take as sparse rows. It converts them from the source, so it reads no dense cache.
    pub fn sparse(&self) -> Option<SparseStack> {
        let stack = self.offers.sparse?;
        self.cached(stack.node, Format::Dense, Prefix::AsEverything).is_none().then_some(stack)
    }

    /// The share of a pass that is priced as if a cached prefix were everything.
    pub fn prefix_share(&self) -> f64 {
        let prefix = self.caches().find(|cache| cache.caching.is_prefix());
        prefix.map_or(0.0, |cache| f64::from(cache.caching.eighths) / 8.0)
    }

    pub fn cached(&self, id: NodeId, format: Format, prefix: Prefix) -> Option<&'p Cache> {
        let cache = self.caches().find(|it| it.caching.node == id && it.caching.format == format);
        cache.filter(|cache| !cache.caching.is_prefix() || prefix == Prefix::AsEverything)
    }

    pub fn supply(&self, id: NodeId) -> Supply {
        if self.cluster_copy().is_some_and(|copy| copy.nodes.contains(&id)) {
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
        if self.is_read_in_place(id) {
            self.storage(id, Prefix::AsNothing)
        } else {
            self.storage_of_copy(id)
        }
    }

    pub fn location_of_kept(&self, id: NodeId) -> Location {
        if self.is_spilled(id) { Location::Disk } else { Location::Memory }
    }

    fn storage_of_copy(&self, id: NodeId) -> Storage {
        Storage::of_copy(self.location_of_kept(id))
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
            None if storage.factored.is_some() => {
                (Format::LowRank, topology.bytes(id) * storage.stored_share())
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
