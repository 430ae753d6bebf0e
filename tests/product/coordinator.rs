//! A master and workers of the user's own, and interceptors around them and around plans.

use std::sync::Mutex;

use aggplan::{
    Error, Monitor, Result, Source,
    coordinator::{Coordinator, Interceptor, Iteration, Master, Statistics, Verdict, Worker},
};

use crate::{program, runtime};

/// Appends the states of each round to a list, and halts once that is long enough.
#[derive(Default)]
struct Lister {
    tasks: u32,
    list: Vec<u32>,
    halts_at: usize,
}

impl Master for Lister {
    type Task = u32;
    type State = u32;
    type Result = Vec<u32>;
    type Error = Error;

    fn next_task(&mut self) -> Option<u32> {
        self.tasks = (self.tasks + 1) % 4;
        Some(self.tasks).filter(|&task| task > 0)
    }

    fn combine(&mut self, state: u32) -> Result<()> {
        self.list.push(state);
        Ok(())
    }

    fn end_round(&mut self) -> Result<Verdict<Vec<u32>>> {
        let verdict =
            if self.list.len() == self.halts_at { Verdict::Halt } else { Verdict::Continue };
        Ok(verdict(self.list.clone()))
    }
}

/// Adds each task to the last state of the round before. It tells a hook of all that it does.
struct Adder<'h>(&'h (dyn Fn(u32) -> Result<()> + Sync));

impl Worker<Lister> for Adder<'_> {
    fn check_in(&mut self) -> Result<()> {
        self.0(0)
    }

    fn compute(&mut self, task: u32, last: Option<&Vec<u32>>) -> Result<u32> {
        let state = task + last.map_or(0, |list| list[list.len() - 1]);
        self.0(state).map(|()| state)
    }
}

fn run(
    coordinator: &Coordinator<'_>,
    workers: usize,
    hook: &(dyn Fn(u32) -> Result<()> + Sync),
) -> Result<(Vec<u32>, u64, bool)> {
    let mut workers: Vec<_> = (0..workers).map(|_| Adder(hook)).collect();
    let outcome =
        coordinator.run(&mut Lister { halts_at: 9, ..Lister::default() }, &mut workers)?;
    Ok((outcome.result, outcome.rounds, outcome.has_halted))
}

struct Log<'l>(&'static str, &'l Mutex<Vec<String>>);

impl Log<'_> {
    fn note(&self, event: impl std::fmt::Display) -> Result<()> {
        self.1.lock().unwrap().push(format!("{}{event}", self.0));
        Ok(())
    }
}

impl Interceptor for Log<'_> {
    fn before_job(&self) -> Result<()> {
        self.note("(")
    }

    fn after_job(&self, has_succeeded: bool) {
        self.note(if has_succeeded { ")" } else { "!" }).unwrap();
    }

    fn before_round(&self, round: u64) -> Result<()> {
        self.note(format!("<{round}"))
    }

    fn after_round(&self, round: u64) -> Result<()> {
        self.note(format!("{round}>"))
    }

    fn after_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        self.note(format!(
            "#{}.{}{}",
            iteration.depth,
            iteration.index,
            if iteration.is_last { "$" } else { "" }
        ))
    }
}

#[test]
fn a_job_ends_when_its_master_halts_or_at_its_limit() {
    let runtime = runtime();
    for workers in [1, 2, 7] {
        let coordinator = Coordinator::new(&runtime);
        assert_eq!(run(&coordinator, workers, &|_| Ok(())).unwrap(), ((1..=9).collect(), 3, true));
        assert_eq!(
            run(&coordinator.max_rounds(2), workers, &|_| Ok(())).unwrap(),
            ((1..=6).collect(), 2, false)
        );
    }
    assert!(run(&Coordinator::new(&runtime), 0, &|_| Ok(())).is_err());
}

#[test]
fn every_worker_checks_in_before_any_task() {
    let seen = Mutex::new(Vec::new());
    let note = |state| {
        seen.lock().unwrap().push(state);
        Ok(())
    };
    run(&Coordinator::new(&runtime()), 5, &note).unwrap();
    assert_eq!(seen.lock().unwrap().iter().position(|&state| state > 0), Some(5));
}

#[test]
fn interceptors_nest_around_the_job_and_each_round() {
    let (runtime, events) = (runtime(), Mutex::default());
    let (outer, inner) = (Log("a", &events), Log("b", &events));
    run(
        &Coordinator::new(&runtime).max_rounds(1).interceptor(&outer).interceptor(&inner),
        2,
        &|_| Ok(()),
    )
    .unwrap();
    assert_eq!(events.lock().unwrap().join(" "), "a( b( a<0 b<0 b0> a0> a<1 b<1 b1> a1> b) a)");
}

#[test]
fn an_error_a_panic_or_a_cancellation_ends_the_job() {
    let runtime = runtime();
    for (workers, at) in [(1, 0), (3, 0), (1, 5), (3, 4), (3, 6)] {
        let (events, monitor) = (Mutex::default(), Monitor::new());
        let log = Log("", &events);
        let coordinator = Coordinator::new(&runtime).interceptor(&log).interceptor(&monitor);
        let message = |hook: &(dyn Fn() -> Result<()> + Sync)| {
            let error =
                run(&coordinator, workers, &|state| if state == at { hook() } else { Ok(()) })
                    .unwrap_err();
            assert_eq!(events.lock().unwrap().last().unwrap(), "!");
            error.to_string()
        };
        assert_eq!(message(&|| Err(Error::Invalid("refused".into()))), "refused");
        assert!(message(&|| panic!("broken")).contains("broken"));
        let cancel = || {
            monitor.cancel();
            Ok(())
        };
        assert_eq!(message(&cancel), Error::Cancelled.to_string());
    }
}

#[test]
fn a_plan_runs_inside_the_same_interceptors() {
    let body = "t = 0\nrepeat 2 { repeat 2 { t = t + max(row_sum(X + t)) } }\noutput result = t";
    let job = program(body).input("X", Source::rows(&[[1.0]]));
    let (events, statistics) = (Mutex::default(), Statistics::new());
    let outputs =
        runtime().optimize(&job).unwrap().run_with(&[&Log("", &events), &statistics]).unwrap();
    let expected = "( <0 0> <1 1> #1.0 <2 2> #1.1$ #0.0 <3 3> #1.0 <4 4> #1.1$ #0.1$ )";
    assert_eq!(events.lock().unwrap().join(" "), expected);
    assert_eq!(
        (statistics.rounds(), statistics.iterations(), outputs.report().iterations),
        (4, 2, 2)
    );
}
