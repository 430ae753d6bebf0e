//! Jobs in rounds: workers turn tasks into states, and a master combines the states.
//!
//! Every pass of a [`Plan`](crate::Plan) is such a round, and a [`Coordinator`] runs a user's own
//! [`Master`] and [`Worker`]s in the same way. States are combined in the order of their tasks, so
//! the number of workers cannot change a bit. `examples/coordinator.rs` has a whole job.

mod board;
mod interceptor;
mod monitor;
mod progress;
mod roles;
mod session;

pub use interceptor::{Interceptor, Iteration, Statistics};
pub use monitor::Monitor;
pub use roles::{Master, Verdict, Worker};
pub(crate) use session::Session;

use crate::{Runtime, error::invalid};

/// How a job ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome<R> {
    /// The result of the last round.
    pub result: R,
    /// The rounds after round 0.
    pub rounds: u64,
    /// Whether the master halted. If not, the limit on rounds ended the job.
    pub has_halted: bool,
}

/// Runs a master and its workers on the threads of a [`Runtime`].
///
/// An error or a panic of any of them ends the job with an error. What they allocate is not counted
/// against the runtime's budget.
#[must_use]
#[derive(Clone)]
pub struct Coordinator<'c> {
    runtime: &'c Runtime,
    interceptors: Vec<&'c dyn Interceptor>,
    max_rounds: u64,
}

impl<'c> Coordinator<'c> {
    /// Makes a coordinator with no limit on rounds.
    pub fn new(runtime: &'c Runtime) -> Self {
        Self { runtime, interceptors: Vec::new(), max_rounds: u64::MAX }
    }

    /// Ends the job after this many rounds, at least 1, even if the master has not halted.
    pub fn max_rounds(self, max_rounds: u64) -> Self {
        Self { max_rounds, ..self }
    }

    /// Adds an interceptor, inside those that were added before.
    pub fn interceptor(mut self, interceptor: &'c dyn Interceptor) -> Self {
        self.interceptors.push(interceptor);
        self
    }

    /// Runs a job. A single worker runs on the calling thread.
    pub fn run<M: Master, W: Worker<M>>(
        &self,
        master: &mut M,
        workers: &mut [W],
    ) -> Result<Outcome<M::Result>, M::Error> {
        if workers.is_empty() || self.max_rounds == 0 {
            return Err(invalid!("a job needs at least one worker and one round").into());
        }
        let session = Session::new(self.runtime, self.interceptors.clone());
        let is_pooled = workers.len() > 1;
        session.job(|| {
            session.progress.allot(1.0, 1.0);
            session.progress.expect(self.max_rounds);
            session.barrier(|| session.check_in(is_pooled, workers))?;
            let mut last = None;
            for rounds in 1.. {
                let verdict = session.round(
                    is_pooled,
                    master,
                    workers.iter_mut().collect(),
                    last.as_ref(),
                )?;
                session.advance(1)?;
                let has_halted = matches!(verdict, Verdict::Halt(_));
                let result = verdict.into_result();
                if has_halted || rounds == self.max_rounds {
                    return Ok(Outcome { result, rounds, has_halted });
                }
                last = Some(result);
            }
            unreachable!("the limit on rounds is reached first")
        })
    }
}

impl std::fmt::Debug for Coordinator<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Coordinator").field("max_rounds", &self.max_rounds).finish_non_exhaustive()
    }
}
