use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use super::Interceptor;
use crate::{Error, Result};

/// An interceptor through which another thread watches and cancels a job. Clones share their state.
#[derive(Debug, Clone, Default)]
pub struct Monitor(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_cancelled: AtomicBool,
    /// The bits of an f64.
    progress: AtomicU64,
}

impl Monitor {
    /// Makes a monitor for [`Plan::run_with`](crate::Plan::run_with).
    pub fn new() -> Self {
        Self::default()
    }

    /// The share of the work that is done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        f64::from_bits(self.0.progress.load(Relaxed))
    }

    /// Makes the run end soon with [`Error::Cancelled`], leaving no file behind.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }
}

impl Interceptor for Monitor {
    fn before_job(&self) -> Result<()> {
        self.0.progress.store(0, Relaxed);
        self.heartbeat(0.0)
    }

    fn after_job(&self, has_succeeded: bool) {
        self.0.progress.fetch_max(f64::from(has_succeeded).to_bits(), Relaxed);
    }

    fn heartbeat(&self, progress: f64) -> Result<()> {
        // The bits of floats that are not negative are in the same order as the floats.
        self.0.progress.fetch_max(progress.to_bits(), Relaxed);
        if self.0.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
