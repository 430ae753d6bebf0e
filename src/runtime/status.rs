//! What a runtime says of its memory.

use std::time::Duration;

use super::ledger::{Entry, Ledger};

/// A runtime's memory at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The budget.
    pub budget_bytes: u64,
    /// What the running jobs hold together.
    pub reserved_bytes: u64,
    /// The jobs that hold memory.
    pub running: Vec<Claim>,
    /// The jobs that wait for it, the earliest first.
    pub waiting: Vec<Claim>,
}

/// The memory that one job holds or waits for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// The job's [name](crate::Job::named).
    pub job: String,
    /// How much.
    pub bytes: u64,
    /// For how long it has held it, or waited.
    pub age: Duration,
}

impl Status {
    pub(super) fn of(ledger: &Ledger) -> Self {
        let claims = |are_held: bool| {
            let entries = ledger.entries.iter().filter(|it| it.is_held == are_held && it.bytes > 0);
            let claim = |it: &Entry| Claim {
                job: it.job.to_string(),
                bytes: it.bytes,
                age: it.since.elapsed(),
            };
            entries.map(claim).collect()
        };
        Self {
            budget_bytes: ledger.total,
            reserved_bytes: ledger.total - ledger.free_bytes(),
            running: claims(true),
            waiting: claims(false),
        }
    }
}
