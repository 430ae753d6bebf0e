//! Sums up a logical pass once, so that each of its configurations is priced in a few operations.

use super::{
    calls,
    cluster::OnCluster,
    kernels::Kernels,
    partitioned::Partitioned,
    region::{Region, Variant},
    scratch::Scratch,
    sparse::Sparse,
    states::States,
    streamed::Streamed,
    writes::Writes,
};
use crate::{
    ClusterProfile, Configuration, Format, Kind, Location,
    search::{
        moves::{LogicalPass, Space},
        placement::{Prefix, Supply},
        reading::{Read, Storage},
    },
};

pub(in crate::search) struct PassProfile {
    pub region: Region,
    /// What each block fetches: the schedule's reads, and then those of its holds that are spilled.
    pub reads: Vec<Fetched>,
    pub kernels: Kernels,
    pub states: States,
    pub scratch: Scratch,
    pub writes: Writes,
    /// What stays from earlier passes, or for later ones.
    pub resident_bytes: f64,
    /// If its stack may be taken in the sparse format.
    pub sparse: Option<Sparse>,
    /// If it reads a source in order.
    pub streamed: Option<Streamed>,
    /// If its aggregates by groups are partitioned. Its kernels, states and scratch are then without those.
    pub partitioned: Option<Partitioned>,
    /// If it is the profile of the executors of a cluster.
    pub cluster: Option<OnCluster>,
}

pub(in crate::search) struct Fetched {
    /// Its place among the schedule's reads, which its holds follow.
    pub position: usize,
    pub read: Read,
}

impl PassProfile {
    /// That of the pass in this process.
    pub fn of(space: &Space<'_>, pass: &LogicalPass, prefix: Prefix, variant: Variant) -> Self {
        let Space { placement, topology, .. } = *space;
        let schedule = &pass.schedule;
        let mut reads = Vec::new();
        for (position, &id) in schedule.reads.iter().enumerate() {
            let mut read = Read::of(topology, id, placement.storage(id, prefix));
            if read.kind == Kind::PerColumn {
                read.rows = read.rows.div_ceil(variant.group_slices);
            }
            reads.push(Fetched { position, read });
        }
        for (position, &id) in (schedule.reads.len()..).zip(&schedule.holds) {
            if placement.is_spilled(id) {
                let read =
                    Read { is_held: true, ..Read::of(topology, id, placement.storage_of_hold(id)) };
                reads.push(Fetched { position, read });
            }
        }
        Self::with_reads(space, pass, prefix, variant, reads)
    }

    /// That of a task of the pass on its executor, which is sent all that it holds.
    pub fn on_cluster(space: &Space<'_>, pass: &LogicalPass, cluster: ClusterProfile) -> Self {
        let fetched = |(position, &id)| {
            let storage = match space.placement.supply(id) {
                Supply::Files => space.placement.source(id),
                Supply::Copy | Supply::Driver => Storage::of_copy(Location::Memory),
            };
            Fetched { position, read: Read::of(space.topology, id, storage) }
        };
        let reads = pass.schedule.reads.iter().enumerate().map(fetched).collect();
        let task = Self::with_reads(space, pass, Prefix::AsNothing, Variant::PLAIN, reads);
        let cluster = OnCluster::of(space, pass, cluster, &task.region, &task.states);
        Self { cluster: Some(cluster), ..task }
    }

    fn with_reads(
        space: &Space<'_>,
        pass: &LogicalPass,
        prefix: Prefix,
        variant: Variant,
        reads: Vec<Fetched>,
    ) -> Self {
        let region = Region::of(space, pass, variant);
        let mut calls = calls::of(space, &pass.schedule, &region);
        let writes = Writes::of(space, pass, &region, &calls);
        let mut partitioned = None;
        if variant.partition_bytes > 0 {
            calls.retain(|call| !call.instruction.can_be_partitioned(space.graph));
            partitioned =
                Some(Partitioned::of(space, &pass.schedule, &region, variant.partition_bytes));
        }
        Self {
            reads,
            kernels: Kernels::of(space, &pass.schedule, &region, &calls),
            states: States::of(space, &region, &calls),
            scratch: Scratch::of(space, &pass.schedule, &calls),
            writes,
            resident_bytes: space.resident_bytes(pass.beside.iter().copied()),
            sparse: if partitioned.is_some() { None } else { Sparse::of(space, pass, prefix) },
            streamed: Streamed::of(space, pass, partitioned.is_some()),
            partitioned,
            cluster: None,
            region,
        }
    }

    pub fn reads(&self) -> impl Iterator<Item = &Read> {
        self.reads.iter().map(|fetched| &fetched.read)
    }

    /// What it is as a sparse pass, if that is its format in a configuration.
    pub fn sparse_in(&self, configuration: &Configuration) -> Option<&Sparse> {
        if configuration.format == Format::Sparse { self.sparse.as_ref() } else { None }
    }

    /// How often it goes through its blocks.
    pub fn sweeps(&self) -> f64 {
        f64::from(self.kernels.rounds) * self.region.group_slices as f64
    }
}
