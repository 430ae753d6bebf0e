//! A sweep by tensors: each pack is a run of its own, on the sinks and the values of the whole one.

use std::sync::{
    Mutex,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use aggplan_planner::{Pack, TensorClass};

use super::{
    cache,
    run::{Environment, Run},
    stop::Stop,
};
use crate::{
    coordinator::{Master, Verdict, Worker},
    runtime::lock,
    storage::Spool,
};

/// Does the work of a class on the run of one pack, and returns the iterations of its outermost loops.
pub(super) type Body<'b> = &'b (dyn Fn(&mut Run<'_>) -> Result<u64, Stop> + Sync);

/// Returns the most iterations that any pack took.
pub(super) fn sweep(run: &Run<'_>, class: &TensorClass, body: Body<'_>) -> Result<u64, Stop> {
    let packs = Packs {
        run,
        class,
        body,
        next: AtomicUsize::new(0),
        most_iterations: AtomicU64::new(0),
        failure: Mutex::new(None),
    };
    let at_once = class.regime.at_once.min(class.packs.len());
    let mut shifts = Shifts { left: at_once };
    run.env.session.round(at_once > 1, &mut shifts, vec![&packs; at_once], None)?;
    match lock(&packs.failure).take() {
        Some(failure) => Err(failure.stop),
        None => Ok(packs.most_iterations.load(Relaxed)),
    }
}

/// The packs of a class, which the workers take in order.
struct Packs<'p> {
    run: &'p Run<'p>,
    class: &'p TensorClass,
    body: Body<'p>,
    next: AtomicUsize,
    most_iterations: AtomicU64,
    /// That of the earliest pack, so that the message does not depend on timing.
    failure: Mutex<Option<Failure>>,
}

struct Failure {
    pack: usize,
    stop: Stop,
}

impl Packs<'_> {
    /// Works on packs until none is left or one has failed.
    fn work_off(&self) {
        // New memory costs as much as reading into it, so that of one pack serves the next.
        let mut rooms = Vec::new();
        while lock(&self.failure).is_none() {
            let index = self.next.fetch_add(1, Relaxed);
            let Some(pack) = self.class.packs.get(index) else { return };
            if let Err(stop) = self.work_on(pack, self.class.packs.get(index + 1), &mut rooms) {
                let mut failure = lock(&self.failure);
                if failure.as_ref().is_none_or(|other| index < other.pack) {
                    *failure = Some(Failure { pack: index, stop });
                }
            }
        }
    }

    fn work_on(
        &self,
        pack: &Pack,
        next: Option<&Pack>,
        rooms: &mut Vec<Spool>,
    ) -> Result<(), Stop> {
        let whole = self.run;
        let session = whole.env.session.part();
        let mut run =
            whole.of_pack(Environment { session: &session, pack: Some(pack), ..whole.env })?;
        let mut old_rooms = std::mem::take(rooms).into_iter();
        for held in &self.class.held {
            cache::fill(&mut run, held, old_rooms.next())?;
        }
        // With several packs at once, one thread reads while another computes.
        if let Some(next) = next
            && self.class.regime.at_once == 1
        {
            self.ask_for(next);
        }
        let iterations = (self.body)(&mut run)?;
        self.most_iterations.fetch_max(iterations, Relaxed);
        let held = self.class.held.iter().filter_map(|it| run.values.caches.remove(&it.caching));
        rooms.extend(held.map(|kept| kept.into_spool()));
        Ok(())
    }

    /// Has the system start to read what a pack will hold.
    fn ask_for(&self, pack: &Pack) {
        let env = Environment { pack: Some(pack), ..self.run.env };
        for held in &self.class.held {
            let id = held.caching.node;
            for band in env.bands(id) {
                self.run.values.reader(&env, id).ask_ahead(band, env.whole_band(band).columns);
            }
        }
    }
}

/// The master of the round. Packs leave nothing to combine, and a large one must not hold up those after
/// it. So each worker gets one task, in which it takes packs by itself.
struct Shifts {
    left: usize,
}

impl Master for Shifts {
    type Task = ();
    type State = ();
    type Result = ();
    type Error = Stop;

    fn next_task(&mut self) -> Option<()> {
        self.left = self.left.checked_sub(1)?;
        Some(())
    }

    fn combine(&mut self, (): ()) -> Result<(), Stop> {
        Ok(())
    }

    fn end_round(&mut self) -> Result<Verdict<()>, Stop> {
        Ok(Verdict::Halt(()))
    }
}

impl Worker<Shifts> for &Packs<'_> {
    fn compute(&mut self, (): (), _: Option<&()>) -> Result<(), Stop> {
        self.work_off();
        Ok(())
    }
}
