use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use crate::{Error, Result};

/// Watches and cancels a run from another thread. Clones share their state.
#[derive(Debug, Clone, Default)]
pub struct Monitor(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_cancelled: AtomicBool,
    done: AtomicU64,
    total: AtomicU64,
}

impl Monitor {
    /// Makes a monitor for [`Plan::run_with`](crate::Plan::run_with).
    pub fn new() -> Self {
        Self::default()
    }

    /// The share of the work that is done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        (self.0.done.load(Relaxed) as f64 / self.0.total.load(Relaxed).max(1) as f64).min(1.0)
    }

    /// Makes the run end soon with [`Error::Cancelled`], leaving no file behind.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    pub(crate) fn begin(&self, values: u64) {
        self.0.done.store(0, Relaxed);
        self.0.total.store(values, Relaxed);
    }

    pub(crate) fn advance(&self, values: u64) {
        self.0.done.fetch_add(values, Relaxed);
    }

    pub(crate) fn go_on(&self) -> Result<()> {
        if self.0.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
