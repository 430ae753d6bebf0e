//! One job's interceptors, rounds and progress.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use super::{Interceptor, Iteration, Master, Verdict, Worker, board, progress::Progress};
use crate::{Error, Result, Runtime, runtime::lock};

pub(crate) struct Session<'s> {
    pub runtime: &'s Runtime,
    interceptors: Vec<&'s dyn Interceptor>,
    rounds: AtomicU64,
    pub progress: Progress,
    /// The session that it is a part of.
    whole: Option<&'s Session<'s>>,
}

fn caught<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(Error::of_panic(&*panic).into()))
}

impl<'s> Session<'s> {
    pub fn new(runtime: &'s Runtime, interceptors: Vec<&'s dyn Interceptor>) -> Self {
        Self {
            runtime,
            interceptors,
            rounds: AtomicU64::new(0),
            progress: Progress::default(),
            whole: None,
        }
    }

    /// For work within one of its rounds. The interceptors get its heartbeats, and none of its rounds or iterations.
    pub fn part(&self) -> Session<'_> {
        Session { whole: Some(self), ..Session::new(self.runtime, Vec::new()) }
    }

    pub fn job<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mut begun = 0;
        let outcome = caught(|| {
            for interceptor in &self.interceptors {
                interceptor.before_job()?;
                begun += 1;
            }
            work()
        });
        for interceptor in self.interceptors[..begun].iter().rev() {
            interceptor.after_job(outcome.is_ok());
        }
        outcome
    }

    /// Counts some work, and asks the interceptors whether to go on.
    pub fn advance(&self, work: u64) -> Result<()> {
        if let Some(whole) = self.whole {
            return whole.advance(work);
        }
        let progress = self.progress.advance(work);
        self.interceptors.iter().try_for_each(|it| it.heartbeat(progress))
    }

    pub fn go_on(&self) -> Result<()> {
        self.advance(0)
    }

    fn intercepted<T, E: From<Error>>(
        &self,
        round: u64,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.interceptors.iter().try_for_each(|it| it.before_round(round))?;
        let result = caught(work)?;
        self.interceptors.iter().rev().try_for_each(|it| it.after_round(round))?;
        Ok(result)
    }

    /// Round 0, in which everything gets ready.
    pub fn barrier<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.rounds.store(0, Relaxed);
        self.intercepted(0, work)
    }

    pub fn check_in<M: Master>(
        &self,
        is_pooled: bool,
        workers: &mut [impl Worker<M>],
    ) -> Result<(), M::Error> {
        let failures = Mutex::new(BTreeMap::new());
        let pool = is_pooled.then(|| self.runtime.pool()).transpose()?;
        let check_in = |(index, worker): (usize, &mut _)| {
            if let Err(failure) = caught(|| Worker::<M>::check_in(worker)) {
                lock(&failures).insert(index, failure);
            }
        };
        board::each(pool.as_deref(), workers.iter_mut().enumerate().collect(), check_in, || ())?;
        match lock(&failures).pop_first() {
            Some((_, first)) => Err(first),
            None => Ok(()),
        }
    }

    /// Does `work` for each number under `count`, on so many threads. Its results are in that order, and
    /// an error is that of the least number.
    pub fn for_each<T: Send>(
        &self,
        threads: usize,
        count: usize,
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.try_each(threads, count, work)
    }

    /// The same for work with errors of its own.
    pub fn try_each<T: Send, E: From<Error> + Send>(
        &self,
        threads: usize,
        count: usize,
        work: impl Fn(usize) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let threads = threads.min(count);
        let pool = (threads > 1).then(|| self.runtime.pool()).transpose()?;
        let next = AtomicUsize::new(0);
        let results = Mutex::new(BTreeMap::new());
        let take_turns = |()| {
            while let at = next.fetch_add(1, Relaxed)
                && at < count
            {
                let result = caught(|| work(at));
                if result.is_err() {
                    next.fetch_max(count, Relaxed);
                }
                lock(&results).insert(at, result);
            }
        };
        // The caller's thread may be the only one that sees a signal. The others stop at their next heartbeat.
        board::each(pool.as_deref(), vec![(); threads], take_turns, || drop(self.go_on()))?;
        std::mem::take(&mut *lock(&results)).into_values().collect()
    }

    /// The workers are dropped before the master ends the round.
    pub fn round<M: Master>(
        &self,
        is_pooled: bool,
        master: &mut M,
        workers: Vec<impl Worker<M>>,
        last: Option<&M::Result>,
    ) -> Result<Verdict<M::Result>, M::Error> {
        self.intercepted(self.rounds.fetch_add(1, Relaxed) + 1, || {
            let pool = is_pooled.then(|| self.runtime.pool()).transpose()?;
            board::run_tasks(pool.as_deref(), master, workers, last, || self.go_on())?;
            master.end_round()
        })
    }

    pub fn before_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        self.go_on()?;
        self.interceptors.iter().try_for_each(|it| it.before_iteration(iteration))
    }

    pub fn after_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        self.interceptors.iter().rev().try_for_each(|it| it.after_iteration(iteration))
    }
}
