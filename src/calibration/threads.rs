//! The fixed costs of the coordinator, from rounds of tasks that do nothing.

use super::timing::usual_seconds;
use crate::{
    Error, Machine, Result, Runtime,
    coordinator::{Coordinator, Master, Verdict, Worker},
};

const ROUNDS: u64 = 100;
const TASKS: u64 = 10_000;

struct Idle {
    tasks_left: u64,
}

impl Master for Idle {
    type Task = ();
    type State = ();
    type Result = ();
    type Error = Error;

    fn next_task(&mut self) -> Option<()> {
        self.tasks_left = self.tasks_left.checked_sub(1)?;
        Some(())
    }

    fn combine(&mut self, (): ()) -> Result<()> {
        Ok(())
    }

    fn end_round(&mut self) -> Result<Verdict<()>> {
        Ok(Verdict::Continue(()))
    }
}

impl Worker<Idle> for () {
    fn compute(&mut self, (): (), _: Option<&()>) -> Result<()> {
        Ok(())
    }
}

pub(super) fn measure(runtime: &Runtime, machine: &mut Machine) -> Result<()> {
    let threads = runtime.0.threads;
    let time = |rounds, tasks_left| {
        let coordinator = Coordinator::new(runtime).max_rounds(rounds);
        usual_seconds(|| coordinator.run(&mut Idle { tasks_left }, &mut vec![(); threads]))
    };
    machine.task_seconds = time(1, TASKS)? / TASKS as f64 * threads.min(2) as f64;
    if threads > 1 {
        machine.thread_seconds = time(ROUNDS, 0)? / (ROUNDS * threads as u64) as f64;
    }
    Ok(())
}
