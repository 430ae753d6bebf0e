//! Sources that are read in order, such as text, and what it costs to store their rows.

use serde::{Deserialize, Serialize};

use crate::{ClusterProfile, Format, Location, Machine, cluster::storage_bandwidth};

/// To open one file of a table, and to read its header or its footer.
const OPENING_SECONDS: f64 = 5e-4;

/// A source that gives its rows in order, and must decode them.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    /// [`Format::Text`] or [`Format::Records`], or for a staging of cores [`Format::LowRank`].
    pub format: Format,
    /// About how many bytes it has.
    pub bytes: u64,
    /// The cost of decoding all of it, where a vectorized addition costs 1.
    pub operations: f64,
    /// Whether it can be read only once.
    pub is_once: bool,
    /// Whether a survey counts its rows before any pass reads them.
    pub is_counted: bool,
    /// How executors can share it, if they can.
    pub splits: Option<Splits>,
    /// About how many rows are decoded at once.
    pub batch_rows: u64,
    /// The most threads that can decode it.
    pub most_threads: usize,
    /// What a reading holds on any number of threads, and what more for each.
    pub working_bytes: [u64; 2],
}

/// The parts of a table in shared files that can be read by themselves, such as row groups.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Splits {
    /// Their number.
    pub count: u64,
    /// The files that they are in. Each task opens them all, to find the table's columns.
    pub files: u64,
}

impl Splits {
    pub(crate) fn opening_seconds(self) -> f64 {
        self.files as f64 * OPENING_SECONDS
    }
}

impl Sequence {
    /// The time that one thread takes to read and to decode all of it.
    pub(crate) fn thread_seconds(&self, machine: &Machine) -> f64 {
        self.bytes as f64 / machine.read_bandwidth
            + self.operations * machine.decode_cost / machine.operations_per_second
    }

    /// What a reading holds.
    pub fn working_bytes(&self, threads: usize) -> u64 {
        let [shared, for_each_thread] = self.working_bytes;
        shared + threads as u64 * for_each_thread
    }

    /// The time of a reading, in which one thread at a time does `serial` seconds of work on the rows.
    pub fn seconds(&self, machine: &Machine, threads: usize, serial: f64) -> f64 {
        let all = serial + self.thread_seconds(machine);
        let serial = serial + self.bytes as f64 / machine.read_bandwidth;
        let waking = if threads > 1 { machine.thread_seconds * threads as f64 } else { 0.0 };
        (all / machine.speedup(threads as f64))
            .max(serial)
            .max(self.bytes as f64 / machine.disk_bandwidth)
            + waking
    }
}

/// One reading of a [`Sequence`] into binary arrays, which also counts its rows and its groups. Or one of
/// low-rank tensors into their cores. Or a *survey*, which only counts, and keeps nothing but the keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Staging {
    /// What is read.
    pub source: Sequence,
    /// The names of the inputs that it gives.
    pub inputs: Vec<String>,
    /// Whether it is a survey, after which passes read the source themselves.
    pub is_survey: bool,
    /// The operations for new keys, which threads do not share.
    pub numbering: f64,
    /// Where the arrays go. A survey is in memory, or is made by the tasks of one job on the cluster.
    pub location: Location,
    /// Their size.
    pub bytes: u64,
    /// How many threads decode, or tasks on the cluster.
    pub threads: usize,
    /// The most that it holds.
    pub peak_bytes: u64,
    /// Whether it has run, so that no size is an estimate.
    pub is_done: bool,
}

impl Staging {
    /// The time that it takes.
    pub fn seconds(&self, machine: &Machine) -> f64 {
        let bandwidth = if self.location == Location::Disk {
            machine.spill_bandwidth
        } else {
            machine.large_page_bandwidth
        };
        let opening = if self.location == Location::Disk { machine.thread_seconds } else { 0.0 };
        let numbering = self.numbering * machine.group_cost / machine.operations_per_second;
        let serial = opening + numbering + self.bytes as f64 / bandwidth;
        self.source.seconds(machine, self.threads, serial)
    }

    /// The time that a survey takes on a cluster.
    pub(crate) fn seconds_on(&self, machine: &Machine, cluster: &ClusterProfile) -> f64 {
        let tasks = self.threads as f64;
        let at_once = tasks.min(cluster.slots() as f64);
        let opening = self.source.splits.map_or(0.0, Splits::opening_seconds);
        let working =
            self.source.thread_seconds(machine) + tasks * (cluster.task_seconds + opening);
        let arriving = storage_bandwidth(machine, cluster) * at_once.min(cluster.executors.into());
        let answers = tasks * self.bytes as f64 / cluster.network_bandwidth;
        cluster.job_seconds + (working / at_once).max(self.source.bytes as f64 / arriving) + answers
    }
}
