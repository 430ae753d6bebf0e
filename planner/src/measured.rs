//! What a run of a plan took, part by part, to be shown beside the estimates.

use std::collections::BTreeMap;

use crate::NodeId;

/// A part of a run that has an estimate of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// All of it.
    Whole,
    /// The stagings of tables, keys and cores.
    Staging,
    /// What is made of the results after the last pass.
    Finishing,
    /// The conversion at this position.
    Conversion(usize),
    /// The plan node with this id.
    Node(usize),
    /// An iteration of the loop of this graph node.
    Iteration(NodeId),
    /// All the packs of this class of the sweep by tensors.
    Class(usize),
}

/// All the runs of one part.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Measured {
    /// How many there were.
    pub runs: u64,
    /// Their time together.
    pub seconds: f64,
    /// The bytes that they read from files together.
    pub bytes_read: u64,
    /// The most bytes that the job had allocated in any of them, if allocations were counted.
    pub peak_bytes: Option<u64>,
}

impl Measured {
    /// Counts further runs.
    pub fn add(&mut self, more: Self) {
        self.runs += more.runs;
        self.seconds += more.seconds;
        self.bytes_read += more.bytes_read;
        self.peak_bytes = self.peak_bytes.max(more.peak_bytes);
    }

    /// The mean of its runs, which is what an estimate is for.
    pub(crate) fn of_one_run(self) -> Self {
        let runs = self.runs.max(1);
        Self { seconds: self.seconds / runs as f64, bytes_read: self.bytes_read / runs, ..self }
    }
}

/// The parts that ran.
pub type Measurements = BTreeMap<Part, Measured>;
