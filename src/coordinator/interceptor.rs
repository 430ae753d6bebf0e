use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::Result;

/// Watches a job, and can end it by returning an error.
///
/// The "before" methods of a job's interceptors run in order, and the "after" ones in reverse order.
/// A round or an iteration that fails has no "after".
#[allow(unused_variables, reason = "the names document the arguments")]
pub trait Interceptor: Sync {
    /// Before anything else.
    fn before_job(&self) -> Result<()> {
        Ok(())
    }

    /// At the very end, however the job ended, if [`before_job`](Self::before_job) succeeded.
    fn after_job(&self, has_succeeded: bool) {}

    /// Before each round. Round 0 is the barrier, in which no task is run.
    fn before_round(&self, round: u64) -> Result<()> {
        Ok(())
    }

    /// After each round.
    fn after_round(&self, round: u64) -> Result<()> {
        Ok(())
    }

    /// Before each iteration of a loop of a program.
    fn before_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        Ok(())
    }

    /// After each iteration of a loop of a program.
    fn after_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        Ok(())
    }

    /// Called often and from any thread, the one that runs the job among them, with the share of the expected work that is done.
    fn heartbeat(&self, progress: f64) -> Result<()> {
        Ok(())
    }
}

/// One iteration of a loop of a program.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Iteration<'i> {
    /// The number of iterations before it.
    pub index: u64,
    /// The number of loops around its loop.
    pub depth: usize,
    /// After it, whether its loop has ended.
    pub is_last: bool,
    pub(crate) scalars: &'i [(&'i str, f64)],
    pub(crate) is_stopped: &'i AtomicBool,
}

impl<'i> Iteration<'i> {
    /// After it, the named scalars of the loop's body, each with the last value that the body gave it.
    /// A value that no output, check or condition needs is never computed, and is not among them.
    pub fn scalars(&self) -> impl Iterator<Item = (&'i str, f64)> {
        self.scalars.iter().copied()
    }

    /// One of its [`scalars`](Self::scalars).
    pub fn scalar(&self, name: &str) -> Option<f64> {
        self.scalars().find_map(|(own, value)| (own == name).then_some(value))
    }

    /// Ends the loop after this iteration, as its own condition would. The job goes on.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }
}

impl std::fmt::Debug for Iteration<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Iteration({} at depth {})", self.index, self.depth)
    }
}

/// Counts the rounds and the iterations of the jobs that it intercepts.
#[derive(Debug, Default)]
pub struct Statistics {
    rounds: AtomicU64,
    iterations: AtomicU64,
}

impl Statistics {
    /// Starts from 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// The finished rounds, without round 0.
    pub fn rounds(&self) -> u64 {
        self.rounds.load(Relaxed)
    }

    /// The finished iterations of the loops that are in no other loop.
    pub fn iterations(&self) -> u64 {
        self.iterations.load(Relaxed)
    }
}

impl Interceptor for Statistics {
    fn after_round(&self, round: u64) -> Result<()> {
        if round > 0 {
            self.rounds.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn after_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        if iteration.depth == 0 {
            self.iterations.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}
