//! What a runtime asks of a cluster.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use aggplan_planner::ClusterProfile;

/// Runs serialized tasks and returns their serialized states. Scheduling, retries and transport are its own.
pub trait Cluster: Send + Sync {
    /// Its size and its costs. It is asked once, as a runtime is built.
    fn profile(&self) -> ClusterProfile;

    /// The state of each task, in order. It is called on the thread that runs the plan. A task is pure, so
    /// running one twice is harmless. An error reaches the caller as [`Error::Cluster`](crate::Error::Cluster).
    fn run(
        &self,
        job: &ClusterJob<'_>,
    ) -> Result<Vec<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>>;

    /// No later job will ask for the [`SharedCopy`] with this id.
    fn release(&self, _copy: u64) {}
}

impl std::fmt::Debug for dyn Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Cluster")
    }
}

/// Some tasks of one pass, no more than the driver has room for.
#[non_exhaustive]
pub struct ClusterJob<'j> {
    /// What every task needs.
    pub shared: &'j [u8],
    /// What each one needs beside that.
    pub tasks: &'j [Vec<u8>],
    /// The copy of which each task needs one part.
    pub copy: Option<SharedCopy<'j>>,
    pub(crate) is_cancelled: &'j (dyn Fn() -> bool + Sync),
    pub(crate) bytes_read: &'j AtomicU64,
}

/// Inputs that executors are to keep between jobs. A part that is missing or lost is made by [`load`](crate::cluster::load).
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct SharedCopy<'j> {
    /// Tells it from every other copy of this process.
    pub id: u64,
    /// What [`load`](crate::cluster::load) takes.
    pub origin: &'j [u8],
    /// The number of its parts.
    pub parts: u64,
    /// The part of the job's first task. Each later task has the next one.
    pub first_part: u64,
}

impl ClusterJob<'_> {
    /// Whether the run has been cancelled, so that waiting for the states is of no use.
    pub fn is_cancelled(&self) -> bool {
        (self.is_cancelled)()
    }

    /// Adds the length of the parts that were loaded for this job to the report's bytes read.
    pub fn count_loaded(&self, bytes: u64) {
        self.bytes_read.fetch_add(bytes, Relaxed);
    }
}

impl std::fmt::Debug for ClusterJob<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ClusterJob({} tasks)", self.tasks.len())
    }
}

/// A runtime's cluster, with the profile that it had when the runtime was built.
#[derive(Debug, Clone)]
pub(crate) struct Attached {
    pub cluster: Arc<dyn Cluster>,
    pub profile: ClusterProfile,
}
