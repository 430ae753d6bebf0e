//! One strategy in one budget: where each value lies, and what the caches cost.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use super::{
    cluster, cost,
    memo::{Aim, Found},
    memory,
    topology::Topology,
};
use crate::{
    AggregateInfo, Cache, Caching, ClusterCopy, ClusterProfile, Constraints, Exec, Format, Kind,
    Location, NodeId, Order, Properties, Stored, Strategy,
    geometry::{SPARSE_ROW_BYTES, SPARSE_VALUE_BYTES},
};

/// A sparse cache has this much more room than the sample asks for.
const SPARSE_MARGIN: f64 = 1.25;

/// A loop's body for so many KiB outside it.
type Bodies = HashMap<(NodeId, u64), Option<Rc<Found>>>;

pub(super) struct Setting<'p> {
    /// Tells it from the other settings of its topology.
    pub number: usize,
    pub topology: &'p Topology<'p>,
    pub strategy: &'p Strategy,
    pub budget: u64,
    pub constraints: &'p Constraints,
    pub aim: Aim,
    pub caches: Vec<Cache>,
    pub cluster_copy: Option<ClusterCopy>,
    /// What is held from the start to the end.
    pub resident_bytes: f64,
    /// For each node, the memory that its kept copy takes.
    pub kept_bytes: Vec<f64>,
    pub bodies: RefCell<Bodies>,
}

/// How the values of a read lie.
#[derive(Clone, Copy)]
pub(super) struct Storage {
    pub location: Location,
    pub order: Order,
    pub breaks: u64,
    pub is_converted: bool,
    pub reopened: f64,
    pub is_input: bool,
    /// The share of the values that are stored.
    pub density: f64,
}

impl Storage {
    pub fn of_copy(location: Location) -> Self {
        let order = Order::AdjacentRows;
        Self {
            location,
            order,
            breaks: 0,
            is_converted: false,
            reopened: 0.0,
            is_input: false,
            density: 1.0,
        }
    }

    /// Whether blocks are copied. If not, they are borrowed where they lie.
    pub fn is_buffered(&self) -> bool {
        self.location == Location::Disk || self.breaks > 0 || self.is_converted
    }
}

/// A cache of a prefix is priced between these two.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prefix {
    AsNothing,
    AsEverything,
}

impl<'p> Setting<'p> {
    pub fn new(
        topology: &'p Topology<'p>,
        strategy: &'p Strategy,
        (budget, constraints): (u64, &'p Constraints),
        aim: Aim,
    ) -> Self {
        let resident_bytes =
            topology.problem.statistics.resident_bytes as f64 + topology.scalar_bytes;
        let (caches, kept_bytes, bodies) = Default::default();
        let mut setting = Self {
            number: topology.settings.replace(topology.settings.get() + 1),
            topology,
            strategy,
            budget,
            constraints,
            aim,
            caches,
            cluster_copy: strategy.cluster_copy.and_then(|axis| cluster::copy(topology, axis)),
            resident_bytes,
            kept_bytes,
            bodies,
        };
        setting.kept_bytes = topology.graph.ids().map(|id| setting.memory_of_copy(id)).collect();
        let caches = strategy.caches.iter().filter(|caching| caching.eighths > 0);
        setting.caches = caches.map(|&caching| setting.cache(caching)).collect();
        let held = setting.caches.iter().filter(|it| it.caching.location == Location::Memory);
        setting.resident_bytes += held.map(|cache| cache.bytes as f64 + 1024.0).sum::<f64>()
            + setting.caches.iter().map(|it| memory::to_fill(&setting, it)).fold(0.0, f64::max);
        setting
    }

    fn cache(&self, caching: Caching) -> Cache {
        let (rows, bands) = self.topology.extent(caching.node);
        let columns: u64 = bands.clone().map(|(width, _)| width).sum();
        let part = |length: u64| (length * u64::from(caching.eighths)).div_ceil(8);
        let cuts_rows = rows >= columns || caching.density.is_some();
        let rows = if cuts_rows { part(rows) } else { rows };
        let bands = bands.map(|(width, size)| (if cuts_rows { width } else { part(width) }, size));
        let all: u64 = bands.clone().map(|(width, _)| rows * width).sum();
        let values = caching
            .density
            .map_or(all, |it| all.min((all as f64 * it * SPARSE_MARGIN) as u64 + 1024));
        let bytes = match caching.format() {
            Format::Sparse => values * SPARSE_VALUE_BYTES as u64 + rows * SPARSE_ROW_BYTES as u64,
            _ => bands.clone().map(|(width, size)| rows * width * size).sum(),
        };
        let (threads, cost) = cost::to_fill(self, caching);

        let (bands, seconds, bytes_read) =
            (bands.map(|band| band.0).collect(), cost.seconds, cost.bytes_read);
        Cache { caching, rows, bands, values, bytes, threads, seconds, bytes_read }
    }

    pub fn staging_seconds(&self) -> f64 {
        let problem = self.topology.problem;
        problem.statistics.staging.as_ref().map_or(0.0, |staging| staging.seconds(&problem.machine))
    }

    pub fn fill_seconds(&self) -> f64 {
        let on_cluster = self.cluster_copy.iter().map(|copy| copy.seconds);
        self.caches.iter().map(|cache| cache.seconds).chain(on_cluster).sum::<f64>()
            + self.staging_seconds()
    }

    /// The cluster, if a pass may use it.
    pub fn cluster(&self) -> Option<ClusterProfile> {
        self.topology.problem.cluster.filter(|_| self.constraints.allow_exec(Exec::Cluster))
    }

    /// Scalars are part of what every plan holds.
    fn memory_of_copy(&self, id: NodeId) -> f64 {
        let overhead = 256.0 * self.topology.extent(id).1.count() as f64;
        match self.topology.graph[id].kind {
            Kind::Scalar => 0.0,
            _ if self.is_spilled(id) => overhead,
            _ => overhead + self.topology.bytes(id),
        }
    }

    /// Whether it is fetched block by block, and takes no memory between.
    pub fn is_spilled(&self, id: NodeId) -> bool {
        self.is_read_in_place(id)
            || self.strategy.spills_from.is_some_and(|least| {
                self.topology.graph[id].kind != Kind::Scalar
                    && self.topology.bytes(id) >= least as f64
            })
    }

    pub fn is_read_in_place(&self, id: NodeId) -> bool {
        self.strategy.reads_in_place && self.topology.can_be_read_in_place(id)
    }

    /// The description of the aggregator that a node uses in each band, if it has one.
    pub fn infos(
        &self,
        id: NodeId,
    ) -> Option<impl Iterator<Item = &'p AggregateInfo> + Clone + use<'p>> {
        let (infos, selects) =
            (self.topology.problem.catalog.get(&id)?, self.strategy.selects_in_rounds);
        Some(
            infos
                .iter()
                .map(move |info| info.in_rounds.as_deref().filter(|_| selects).unwrap_or(info)),
        )
    }

    /// The stack that passes may take in the sparse format, and its density.
    pub fn sparse(&self) -> Option<(NodeId, f64)> {
        self.strategy.caches.iter().find_map(|caching| Some((caching.node, caching.density?)))
    }

    /// The ways in which to price a read, each with its weight.
    pub fn prefixes(&self) -> impl Iterator<Item = (Prefix, f64)> + use<> {
        let partial = self.strategy.caches.iter().find(|caching| (1..8).contains(&caching.eighths));
        let share = partial.map_or(0.0, |caching| f64::from(caching.eighths) / 8.0);
        [(Prefix::AsNothing, 1.0 - share), (Prefix::AsEverything, share)]
            .into_iter()
            .filter(|it| it.1 > 0.0)
    }

    pub fn cached(&self, id: NodeId, format: Format, prefix: Prefix) -> Option<&Cache> {
        let cache =
            self.caches.iter().find(|it| it.caching.node == id && it.caching.format() == format);
        cache.filter(|cache| cache.caching.eighths == 8 || prefix == Prefix::AsEverything)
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
        self.topology.input(id).map_or_else(
            || self.storage_of_copy(id),
            |input| Storage {
                location: input.location,
                order: input.order,
                breaks: input.breaks,
                is_converted: input.is_converted,
                reopened: input.reopened,
                is_input: true,
                density: input.density.unwrap_or(1.0),
            },
        )
    }

    /// Where dense blocks of a value are read from.
    pub fn storage(&self, id: NodeId, prefix: Prefix) -> Storage {
        let cache = self.cached(id, Format::Dense, prefix);
        cache.map_or_else(|| self.source(id), |cache| Storage::of_copy(cache.caching.location))
    }

    pub fn stored(&self, id: NodeId, storage: Storage) -> Stored {
        let (rows, bands) = self.topology.extent(id);
        let (columns, runs) =
            (bands.clone().map(|band| band.0).sum::<u64>(), bands.count().max(1) as u64);
        let block = match storage.order {
            Order::AdjacentRows => rows.saturating_mul(columns) / runs,
            Order::SeparateRows => columns / (runs + storage.breaks),
            Order::Columns => rows,
            Order::TransposedRows(_) => 1,
            Order::SparseRows(longest) => longest,
        };
        let (format, bytes) =
            match (storage.order, self.topology.input(id).and_then(|input| input.sequence)) {
                (_, Some(sequence)) => (sequence.format, sequence.bytes as f64),
                (Order::SparseRows(_), _) => {
                    (Format::Sparse, cost::sparse_bytes(rows, columns, storage.density))
                }
                _ => (Format::Dense, self.topology.bytes(id)),
            };
        Stored {
            node: id,
            bytes: bytes as u64,
            properties: Properties { block: block.max(1), format, location: storage.location },
        }
    }

    pub fn stored_copy(&self, id: NodeId) -> Stored {
        self.stored(id, self.storage_of_copy(id))
    }
}
