//! A cluster as the cost model knows it, and what a plan asks of one.

use serde::{Deserialize, Serialize};

use crate::{Axis, Machine, NodeId};

/// The size and the costs of a cluster. Each executor is taken to be like the [`Machine`](crate::Machine),
/// and has a budget of its own as large as the runtime's. Rates are in bytes a second.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ClusterProfile {
    /// The number of executors.
    pub executors: u32,
    /// The tasks that each runs at once.
    pub cores: u32,
    /// The fixed cost of a job.
    pub job_seconds: f64,
    /// The fixed cost of a task.
    pub task_seconds: f64,
    /// The rate at which the driver sends and receives.
    pub network_bandwidth: f64,
    /// The rate at which shared files arrive at one executor.
    pub storage_bandwidth: f64,
    /// The rate at which a task gets its part of a copy that its executor holds.
    pub copy_bandwidth: f64,
    /// The most bytes of one task.
    pub most_task_bytes: u64,
    /// The most bytes of the states of one job, and of one part of a copy.
    pub most_job_bytes: u64,
}

impl ClusterProfile {
    /// So many executors of so many cores, with the costs and the limits of PySpark.
    pub fn new(executors: u32, cores: u32) -> Self {
        Self {
            executors,
            cores,
            job_seconds: 0.35,
            task_seconds: 0.1,
            network_bandwidth: 85e6,
            storage_bandwidth: 200e6,
            copy_bandwidth: 450e6,
            most_task_bytes: 100 << 20,
            most_job_bytes: 900 << 20,
        }
    }

    /// Says what is wrong with it, if anything is.
    #[doc(hidden)]
    pub fn problem(&self) -> Option<String> {
        let numbers = [
            ("executors", self.executors.into()),
            ("cores", self.cores.into()),
            ("job_seconds", self.job_seconds),
            ("task_seconds", self.task_seconds),
            ("network_bandwidth", self.network_bandwidth),
            ("storage_bandwidth", self.storage_bandwidth),
            ("copy_bandwidth", self.copy_bandwidth),
        ];
        let (name, value) =
            numbers.into_iter().find(|(_, value)| !(1e-30..1e30).contains(value))?;
        Some(format!("the cluster's `{name}` must be a positive number, not {value}"))
    }

    /// The tasks that it runs at once.
    #[doc(hidden)]
    pub fn slots(&self) -> u64 {
        u64::from(self.executors) * u64::from(self.cores)
    }
}

/// The rate at which one executor reads shared files.
pub(crate) fn storage_bandwidth(machine: &Machine, cluster: &ClusterProfile) -> f64 {
    cluster.storage_bandwidth.min(machine.disk_bandwidth)
}

/// A copy of some inputs that the executors hold, cut into parts as a pass is into tasks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClusterCopy {
    /// The inputs.
    pub nodes: Vec<NodeId>,
    /// The axis that is cut.
    pub axis: Axis,
    /// The rows or columns of a part.
    pub length: u64,
    /// The number of parts.
    pub parts: u64,
    /// Its size.
    pub bytes: u64,
    /// The time to fill it.
    pub seconds: f64,
}

/// How one run of a pass goes to the cluster. What is neither sent nor copied, executors read from files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dispatch {
    /// The values of which each task carries its own part.
    pub sent: Vec<NodeId>,
    /// The values that tasks find in the [`ClusterCopy`].
    pub copied: Vec<NodeId>,
    /// The number of tasks.
    pub tasks: u64,
    /// The bytes that the driver sends and receives.
    pub network_bytes: u64,
    /// An upper bound on what one executor holds at once.
    pub executor_bytes: u64,
}
