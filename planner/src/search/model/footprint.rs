//! Adds up the buffers of one configuration: an upper bound on what the runtime holds at once.

use super::{buffers, cluster::OnCluster, profile::PassProfile, states::depth};
use crate::{
    Configuration, Purpose,
    search::reading::{OBJECT_BYTES, ROUND_BYTES},
};

/// A message is held as values, as bytes, and twice more by whatever carries it.
const COPIES_OF_ONE: f64 = 4.0;
/// Those of a job that wait their turn are held by the runtime and by the carrier.
const COPIES_OF_ALL: f64 = 2.0;
/// To read the parts of values in pieces, and to deliver results.
const HANDLING_BYTES: f64 = 384.0 * 1024.0;

#[derive(Clone, Copy)]
pub(in crate::search) struct Footprint {
    /// What stays from earlier passes, or for later ones.
    pub resident: f64,
    pub of_worker: WorkerBytes,
    /// The workers in this process.
    pub workers: f64,
    /// Partial results that wait to be combined, of all workers.
    pub partials: f64,
    /// What an executor holds, if the tasks run there.
    pub executor: f64,
}

#[derive(Clone, Copy, Default)]
pub(in crate::search) struct WorkerBytes {
    pub reading: f64,
    /// The states that are being folded into.
    pub accumulators: f64,
    /// Registers and scratch space.
    pub scratch: f64,
}

impl WorkerBytes {
    pub fn total(&self) -> f64 {
        self.reading + self.accumulators + self.scratch
    }
}

impl Footprint {
    pub fn of(profile: &PassProfile, configuration: &Configuration) -> Self {
        let mut of_worker = WorkerBytes::default();
        let mut partials = 0.0;
        buffers::each(profile, configuration, |purpose, bytes| match purpose {
            Purpose::Block(_) | Purpose::RowList(_) | Purpose::SparseRows | Purpose::Decoding => {
                of_worker.reading += bytes
            }
            Purpose::Accumulators | Purpose::Reducers => of_worker.accumulators += bytes,
            Purpose::Partials | Purpose::Partitions => partials += bytes,
            _ => of_worker.scratch += bytes,
        });
        let in_process = Self {
            resident: profile.resident_bytes + ROUND_BYTES,
            of_worker,
            workers: buffers::workers(profile, configuration) as f64,
            partials,
            executor: 0.0,
        };
        match &profile.cluster {
            Some(cluster) => in_process.on_cluster(profile, cluster, configuration),
            None => in_process,
        }
    }

    /// The footprint of a pass whose tasks each have this one on an executor.
    fn on_cluster(
        self,
        profile: &PassProfile,
        cluster: &OnCluster,
        configuration: &Configuration,
    ) -> Self {
        let length = configuration.task_length;
        let messages = cluster.shared_bytes
            + cluster.sent.of_task(length)
            + cluster.copied.of_task(length)
            + cluster.answer_bytes(length);
        let of_task =
            self.of_worker.total() + self.partials + HANDLING_BYTES + COPIES_OF_ONE * messages;
        let at_once = configuration.job_tasks.min(cluster.profile.cores.into()) as f64;
        let driver = DriverBytes::of(profile, cluster, length);
        Self {
            partials: driver.fixed + driver.of_task * configuration.job_tasks as f64,
            workers: 0.0,
            executor: in_whole_kib(cluster.held_bytes + at_once * of_task),
            ..self
        }
    }

    pub fn peak(&self) -> u64 {
        in_whole_kib(self.resident + self.partials + self.workers * self.of_worker.total()) as u64
    }
}

/// What the driver holds for a pass on the cluster.
pub(in crate::search) struct DriverBytes {
    /// Whatever the size of a job.
    pub fixed: f64,
    /// For each task of a job.
    pub of_task: f64,
}

impl DriverBytes {
    pub fn of(profile: &PassProfile, cluster: &OnCluster, task_length: u64) -> Self {
        let messages =
            cluster.sent.of_task(task_length) + cluster.answer_bytes(task_length) + OBJECT_BYTES;
        let in_transit =
            COPIES_OF_ONE * cluster.shared_bytes + (COPIES_OF_ONE - COPIES_OF_ALL) * messages;
        let combining = cluster.state_bytes * (depth(profile.region.pieces(task_length)) + 1.0);
        let handling = HANDLING_BYTES + 64.0 * profile.scratch.breadth + profile.scratch.call_bytes;
        let mut fixed = in_transit + combining + handling;
        if profile.region.has_tensor_runs {
            fixed += profile.states.reducers.total_bytes(profile.region.rows);
        }
        Self { fixed, of_task: COPIES_OF_ALL * messages }
    }
}

/// So that the least budget for a job can be named exactly.
fn in_whole_kib(bytes: f64) -> f64 {
    (bytes / 1024.0).ceil() * 1024.0
}
