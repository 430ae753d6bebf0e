//! The two roles of a job, and what a master says at the end of a round.

use crate::Error;

/// Hands out the tasks of each round, takes their states in the same order, and ends the round.
pub trait Master: Send {
    /// One piece of a round's work.
    type Task;
    /// What a worker makes of a task.
    type State: Send;
    /// What the master makes of a round. The workers get it in the next one.
    type Result: Sync;
    /// What ends the job. It can be [`Error`] itself.
    type Error: From<Error> + Send;

    /// The next task of this round. After it has returned nothing, it is not asked again until the
    /// next round.
    fn next_task(&mut self) -> Option<Self::Task>;

    /// Takes the state of the earliest task whose state it has not had.
    fn combine(&mut self, state: Self::State) -> Result<(), Self::Error>;

    /// Called once every state is combined.
    fn end_round(&mut self) -> Result<Verdict<Self::Result>, Self::Error>;
}

/// Takes any task of any round, one at a time, so it can reuse its buffers.
pub trait Worker<M: Master>: Send {
    /// Round 0. No task is handed out until every worker has returned from this.
    fn check_in(&mut self) -> Result<(), M::Error> {
        Ok(())
    }

    /// `last` is the result of the round before, which the first round does not have.
    fn compute(&mut self, task: M::Task, last: Option<&M::Result>) -> Result<M::State, M::Error>;
}

impl<M: Master, W: Worker<M> + ?Sized> Worker<M> for &mut W {
    fn check_in(&mut self) -> Result<(), M::Error> {
        W::check_in(self)
    }

    fn compute(&mut self, task: M::Task, last: Option<&M::Result>) -> Result<M::State, M::Error> {
        W::compute(self, task, last)
    }
}

/// A round's result, and whether another round follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict<R> {
    /// Go on, unless the limit on rounds is reached.
    Continue(R),
    /// The job is done.
    Halt(R),
}

impl<R> Verdict<R> {
    pub(crate) fn into_result(self) -> R {
        let (Self::Continue(result) | Self::Halt(result)) = self;
        result
    }
}
