//! The tasks of one round, as the workers take them and hand in their states.
//!
//! Serial and threaded execution share this one path, which is why they give the same bits.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Condvar, Mutex, PoisonError,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use aggplan_planner::geometry::TASKS_IN_FLIGHT;
use rayon::ThreadPool;

use super::{Master, Worker};
use crate::{Error, runtime::lock};

struct Board<'m, M: Master> {
    master: &'m mut M,
    has_tasks: bool,
    started: usize,
    combined: usize,
    finished: BTreeMap<usize, M::State>,
    /// The failure of the earliest task, so that the message does not depend on timing.
    failure: Option<Failure<M::Error>>,
}

struct Failure<E> {
    /// The task that failed. A failure outside any task, such as being cancelled, has none.
    task: Option<usize>,
    error: E,
}

impl<E> Failure<E> {
    /// That of a task comes before any other.
    fn comes_before(&self, other: &Self) -> bool {
        self.task.is_some_and(|task| other.task.is_none_or(|other| task < other))
    }
}

/// How often the thread that waits for a pool is given something to do.
const PATIENCE: Duration = Duration::from_millis(20);

/// Does `work` for each item, on the pool or else on this thread, and waits for all.
pub(super) fn each<T: Send>(
    pool: Option<&ThreadPool>,
    items: Vec<T>,
    work: impl Fn(T) + Sync,
    while_waiting: impl Fn() + Send,
) -> Result<(), Error> {
    let work = &work;
    let Some(pool) = pool else {
        items.into_iter().for_each(work);
        return Ok(());
    };
    let on_pool = move || {
        pool.in_place_scope(|scope| {
            let (working, ended) = mpsc::channel::<()>();
            for (item, working) in items.into_iter().zip(std::iter::repeat(working)) {
                scope.spawn(move |_| {
                    work(item);
                    drop(working);
                });
            }
            while ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                while_waiting();
            }
        })
    };
    // A thread of the caller's own rayon pool would run other jobs while it waits here. One of those
    // could wait for the very memory that this job holds.
    if rayon::current_thread_index().is_none() {
        on_pool();
        return Ok(());
    }
    std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, on_pool).map(drop))
        .map_err(|cause| Error::System(format!("cannot start a thread: {cause}")))
}

/// Returns once every worker has stopped. A failure or a panic of one stops the others.
pub(super) fn run_tasks<M: Master, W: Worker<M>>(
    pool: Option<&ThreadPool>,
    master: &mut M,
    workers: Vec<W>,
    last: Option<&M::Result>,
    go_on: impl Fn() -> Result<(), Error> + Sync,
) -> Result<(), M::Error> {
    let board = Mutex::new(Board {
        master,
        has_tasks: true,
        started: 0,
        combined: 0,
        finished: BTreeMap::new(),
        failure: None,
    });
    let changed = Condvar::new();
    let in_flight = TASKS_IN_FLIGHT * workers.len();
    let has_others = workers.len() > 1;
    let fail = |failure: Failure<M::Error>| {
        let earliest = &mut lock(&board).failure;
        if earliest.as_ref().is_none_or(|earliest| failure.comes_before(earliest)) {
            *earliest = Some(failure);
        }
        changed.notify_all();
    };
    let work = |worker: W| {
        let mut current = None;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut worker = worker;
            while let Some((index, task)) = take_task(&board, &changed, in_flight) {
                current = Some(index);
                go_on()?;
                let state = worker.compute(task, last)?;
                lock(&board).hand_in(index, state)?;
                // To wake nobody would still be a system call.
                if has_others {
                    changed.notify_all();
                }
            }
            Ok(())
        }));
        if let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::of_panic(&*panic).into())) {
            fail(Failure { task: current, error });
        }
    };
    let while_waiting = || {
        if let Err(error) = go_on() {
            fail(Failure { task: None, error: error.into() });
        }
    };
    each(pool, workers, work, while_waiting)?;
    match lock(&board).failure.take() {
        Some(failure) => Err(failure.error),
        None => Ok(()),
    }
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
    if board.failure.is_some() || !board.has_tasks {
        return None;
    }
    let Some(task) = board.master.next_task() else {
        board.has_tasks = false;
        return None;
    };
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
