//! Sources that are read in order, such as text, and what it costs to store their rows.

use serde::{Deserialize, Serialize};

use crate::{Format, Location, Machine};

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
    /// About how many rows are decoded at once.
    pub batch_rows: u64,
    /// The most threads that can decode it.
    pub most_threads: usize,
    /// What a reading holds on any number of threads, and what more for each.
    pub working_bytes: [u64; 2],
}

impl Sequence {
    /// What a reading holds.
    pub fn working_bytes(&self, threads: usize) -> u64 {
        let [shared, for_each_thread] = self.working_bytes;
        shared + threads as u64 * for_each_thread
    }

    /// The time of a reading, in which one thread at a time does `serial` seconds of work on the rows.
    pub fn seconds(&self, machine: &Machine, threads: usize, serial: f64) -> f64 {
        let serial = serial + self.bytes as f64 / machine.read_bandwidth;
        let all = serial + self.operations * machine.decode_cost / machine.operations_per_second;
        let waking = if threads > 1 { machine.thread_seconds * threads as f64 } else { 0.0 };
        (all / machine.speedup(threads as f64))
            .max(serial)
            .max(self.bytes as f64 / machine.disk_bandwidth)
            + waking
    }
}

/// One reading of a [`Sequence`] into binary arrays, which also counts its rows and its groups. Or one of
/// low-rank tensors into their cores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Staging {
    /// What is read.
    pub source: Sequence,
    /// The names of the inputs that it gives.
    pub inputs: Vec<String>,
    /// Where the arrays go.
    pub location: Location,
    /// Their size.
    pub bytes: u64,
    /// How many threads decode.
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
        self.source.seconds(machine, self.threads, opening + self.bytes as f64 / bandwidth)
    }
}
