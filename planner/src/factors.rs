//! What it costs to read tensors that are stored as factors, and to make results of cores and factors.

use serde::{Deserialize, Serialize};

use crate::Machine;

/// The cost of one multiply and add in a product of matrices, where a vectorized addition costs 1.
pub const PRODUCT_OPERATIONS: f64 = 0.4;
/// To widen one value of a factor or of a base.
const WIDENING_OPERATIONS: f64 = 3.0;

/// An input of which some tensors are products of two factors, perhaps added to a base. Each figure is the
/// mean over all its values.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Factored {
    /// The multiplications that make one value.
    pub rank: f64,
    /// The values of a tensor's right factor.
    pub right_values: f64,
    /// The bytes that are stored for each byte that is read.
    pub stored_share: f64,
}

impl Factored {
    /// The time in which one thread makes so many values, in so many stretches of a row.
    pub(crate) fn seconds(&self, machine: &Machine, values: f64, stretches: f64) -> f64 {
        // Each stretch needs the right factor again, or as much of it as it has columns.
        let of_right = (stretches * self.right_values).min(values * self.rank);
        let operations = values * (self.rank * PRODUCT_OPERATIONS + WIDENING_OPERATIONS)
            + of_right * WIDENING_OPERATIONS;
        operations / machine.operations_per_second
            + 4.0 * of_right / machine.read_bandwidth
            + stretches * self.rank * machine.read_seconds
    }
}

/// The work after the last pass that turns results into adapters, or adds them to a base.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finishing {
    /// What it makes of each output, in a few words, for explain.
    pub summaries: Vec<String>,
    /// Its cost, where a vectorized addition costs 1.
    pub operations: f64,
    /// The bytes that it reads from files.
    pub bytes_read: u64,
    /// The bytes that it writes to files.
    pub bytes_written: u64,
    /// How many tensors it takes at a time.
    pub threads: usize,
    /// The most that the job holds meanwhile.
    pub peak_bytes: u64,
}

impl Finishing {
    /// The time that it takes.
    pub fn seconds(&self, machine: &Machine) -> f64 {
        let working = self.operations / machine.operations_per_second
            + self.bytes_read as f64 / machine.read_bandwidth;
        working / machine.speedup(self.threads as f64)
            + self.bytes_written as f64 / machine.write_bandwidth
    }
}
