//! Runs one round: workers turn tasks into states, and the master combines the states in order.
//!
//! Serial and threaded execution share this one path, which is why they give the same bits.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Condvar, Mutex, PoisonError},
};

use aggplan_planner::geometry::TASKS_IN_FLIGHT;
use rayon::ThreadPool;

use crate::{Error, runtime::lock};

/// Hands out the tasks of a round, and takes their states in the same order.
pub(crate) trait Master: Send {
    type Task;
    type State: Send;
    type Error: From<Error> + Send;

    fn next_task(&mut self) -> Option<Self::Task>;

    fn combine(&mut self, state: Self::State) -> Result<(), Self::Error>;
}

/// Lives on one thread for one round, so it can reuse its buffers from task to task.
pub(crate) trait Worker<M: Master> {
    fn compute(&mut self, task: M::Task) -> Result<M::State, M::Error>;
}

/// Where the workers of a round run.
pub(crate) enum Crew<'p> {
    Caller,
    Pool(&'p ThreadPool, usize),
}

struct Board<'m, M: Master> {
    master: &'m mut M,
    started: usize,
    combined: usize,
    finished: BTreeMap<usize, M::State>,
    /// The failure of the earliest task, so that the message does not depend on timing.
    failure: Option<(usize, M::Error)>,
}

/// Returns once every worker has stopped. A failure or a panic of one stops the others.
pub(crate) fn run_round<M: Master, W: Worker<M>>(
    crew: Crew<'_>,
    master: &mut M,
    new_worker: impl Fn() -> W + Sync,
) -> Result<(), M::Error> {
    let board = Board { master, started: 0, combined: 0, finished: BTreeMap::new(), failure: None };
    let (board, changed) = (Mutex::new(board), Condvar::new());
    let work = |in_flight: usize| {
        let mut current = usize::MAX;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut worker = new_worker();
            while let Some((index, task)) = take_task(&board, &changed, in_flight) {
                current = index;
                let state = worker.compute(task)?;
                lock(&board).hand_in(index, state)?;
                changed.notify_all();
            }
            Ok(())
        }));
        if let Err(error) = outcome.unwrap_or_else(|panic| Err(panicked(&*panic).into())) {
            let failure = &mut lock(&board).failure;
            if failure.as_ref().is_none_or(|(earliest, _)| current < *earliest) {
                *failure = Some((current, error));
            }
            changed.notify_all();
        }
    };
    match crew {
        Crew::Caller => work(1),
        Crew::Pool(pool, workers) => {
            let on_pool = || {
                pool.in_place_scope(|scope| {
                    (0..workers).for_each(|_| scope.spawn(|_| work(TASKS_IN_FLIGHT * workers)));
                })
            };
            // A thread of the caller's own rayon pool would run other jobs while it waits here. One
            // of those could wait for the very memory that this job holds.
            if rayon::current_thread_index().is_none() {
                on_pool();
            } else {
                std::thread::scope(|scope| {
                    std::thread::Builder::new().spawn_scoped(scope, on_pool).map(drop)
                })
                .map_err(|cause| Error::System(format!("cannot start a thread: {cause}")))?;
            }
        }
    }
    let failure = lock(&board).failure.take();
    failure.map_or(Ok(()), |(_, error)| Err(error))
}

/// Waits while too many states are out, which bounds their memory. The task that it waits for is
/// running on another thread, so the wait ends.
fn take_task<M: Master>(
    board: &Mutex<Board<'_, M>>,
    changed: &Condvar,
    in_flight: usize,
) -> Option<(usize, M::Task)> {
    let is_full =
        |it: &mut Board<'_, M>| it.failure.is_none() && it.started - it.combined >= in_flight;
    let mut board =
        changed.wait_while(lock(board), is_full).unwrap_or_else(PoisonError::into_inner);
    let task = if board.failure.is_none() { board.master.next_task()? } else { return None };
    board.started += 1;
    Some((board.started - 1, task))
}

impl<M: Master> Board<'_, M> {
    fn hand_in(&mut self, index: usize, state: M::State) -> Result<(), M::Error> {
        self.finished.insert(index, state);
        while let Some(state) = self.finished.remove(&self.combined) {
            self.master.combine(state)?;
            self.combined += 1;
        }
        Ok(())
    }
}

pub(crate) fn panicked(panic: &(dyn std::any::Any + Send)) -> Error {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message");
    Error::System(format!("a task panicked: {text}"))
}
