//! Jobs that share one runtime's memory.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver},
    },
    thread,
    time::Duration,
};

use aggplan::{
    Arrivals, Contribution, DType, Error, ErrorKind, Job, Outputs, Result, Runtime, Source, Status,
    Tensor, TensorSpec, coordinator::Interceptor,
};
use fastrand::Rng;

use crate::recipe;

const BUDGET: u64 = 8 << 20;
const MIB_OF_VALUES: usize = 1 << 17;

fn runtime() -> Runtime {
    Runtime::builder().memory(BUDGET).threads(2).build().unwrap()
}

/// A job whose result takes as much memory as its one row.
fn copy<'a>(name: &str, row: &'a [f64]) -> Job<'a> {
    recipe("sum").input("X", Source::rows([row])).named(name)
}

/// Holds a job, with its memory, until the sender is dropped.
struct Gate(Mutex<Receiver<()>>);

impl Interceptor for Gate {
    fn before_round(&self, round: u64) -> Result<()> {
        if round == 1 {
            let _closed = self.0.lock().unwrap().recv();
        }
        Ok(())
    }
}

fn wait_until(runtime: &Runtime, holds: impl Fn(&Status) -> bool) {
    while !holds(&runtime.status()) {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_small_job_passes_a_large_one_that_waits_and_others_time_out() {
    let runtime = &runtime();
    let values = &vec![1.0; 6 * MIB_OF_VALUES];
    let run = |job: Job<'_>| runtime.optimize(&job).unwrap().run();
    thread::scope(|scope| {
        let (open, gate) = mpsc::channel();
        scope.spawn(move || {
            let job = copy("first", &values[..4 * MIB_OF_VALUES]);
            runtime.optimize(&job).unwrap().run_with(&[&Gate(gate.into())]).unwrap()
        });
        wait_until(runtime, |status| status.reserved_bytes > 0);
        scope.spawn(|| run(copy("large", values)).unwrap());
        wait_until(runtime, |status| !status.waiting.is_empty());
        let Status { running, waiting, .. } = runtime.status();
        assert_eq!((&*running[0].job, &*waiting[0].job), ("first", "large"));
        assert!(waiting[0].bytes > 6 << 20);

        run(copy("small", &values[..100]).max_wait(Duration::ZERO)).unwrap();
        for wait in [Duration::ZERO, Duration::from_millis(30)] {
            let refusal = run(copy("hasty", values).max_wait(wait)).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Timeout);
        }
        assert_eq!(runtime.status().waiting.len(), 1);
        drop(open);
    });
    assert_eq!(runtime.status().reserved_bytes, 0);
}

#[test]
fn a_job_keeps_to_its_cap() {
    let values = crate::normal(1, 400_000);
    let job = recipe("median").input("X", Source::array(&values, &[100_000, 4]).unwrap());
    let cap = runtime().optimize(&job).unwrap().peak_bytes() - 1;
    let capped = job.clone().memory_cap(cap);
    let plan = runtime().optimize(&capped).unwrap();
    assert!(plan.peak_bytes() <= cap);
    crate::assert_same(&plan.run().unwrap(), &crate::run(&job).unwrap());
    assert_eq!(runtime().optimize(&job.memory_cap(100)).unwrap_err().kind(), ErrorKind::Budget);
}

fn round_of(runtime: &Runtime, job: Job<'static>, values: usize) -> Result<Arrivals> {
    Arrivals::start(runtime, job, &[TensorSpec::new("", DType::F64, &[values])], 4)
}

#[test]
fn open_rounds_leave_the_threads_to_other_jobs() {
    let runtime = runtime();
    let threaded = |job: Job<'static>| job.constrain("exec=threads".parse().unwrap());
    let rounds = [(); 3].map(|()| round_of(&runtime, threaded(recipe("mean")), 2).unwrap());
    rounds.iter().for_each(Arrivals::wait_for_room);
    let outputs = runtime.optimize(&threaded(copy("beside", &[1.0, 2.0]))).unwrap().run().unwrap();
    assert_eq!(outputs.values::<f64>("result").unwrap(), [1.0, 2.0]);
}

#[test]
fn a_job_never_waits_for_a_round_that_its_own_caller_must_finish() {
    let runtime = runtime();
    let values = crate::normal(1, 6 * MIB_OF_VALUES);
    // It keeps a stack, in memory if there is room.
    let text = "repeat 2 { X = X / row_max(max(X)) }\noutput result = sum(X)";
    let scaled =
        crate::program(text).input("X", Source::array(&values[..409_600], &[400, 1024]).unwrap());
    let planned_before = runtime.optimize(&scaled).unwrap();
    let round = round_of(&runtime, recipe("mean"), 180_000).unwrap();
    let left = BUDGET - runtime.status().reserved_bytes;
    assert!(left < planned_before.peak_bytes() && left < 6 << 20, "{left}");

    // One is planned again for what is left, and the other cannot be.
    planned_before.run().unwrap();
    let large = copy("large", &values);
    let plan = runtime.optimize(&large).unwrap();
    assert_eq!(plan.run().unwrap_err().kind(), ErrorKind::Timeout);
    drop(round);
    plan.run().unwrap();
}

#[test]
fn a_job_is_planned_again_when_a_round_before_it_gets_its_memory() {
    let runtime = &runtime();
    let values = &crate::normal(1, 6 * MIB_OF_VALUES);
    let text = "repeat 2 { X = X / row_max(max(X)) }\noutput result = sum(X)";
    let scaled =
        crate::program(text).input("X", Source::array(&values[..409_600], &[400, 1024]).unwrap());
    let plan = runtime.optimize(&scaled).unwrap();
    thread::scope(|scope| {
        let (open, gate) = mpsc::channel();
        scope.spawn(move || {
            let job = copy("first", values);
            runtime.optimize(&job).unwrap().run_with(&[&Gate(gate.into())]).unwrap()
        });
        wait_until(runtime, |status| status.reserved_bytes > 0);
        let round = scope.spawn(|| round_of(runtime, recipe("mean"), 180_000).unwrap());
        wait_until(runtime, |status| status.waiting.len() == 1);
        let run = scope.spawn(|| plan.run());
        wait_until(runtime, |status| status.waiting.len() == 2);
        drop(open);
        let _unfinished = round.join().unwrap();
        run.join().unwrap().unwrap();
    });
}

#[test]
fn an_interceptors_timeout_ends_the_job() {
    struct Deadline;
    impl Interceptor for Deadline {
        fn heartbeat(&self, _: f64) -> Result<()> {
            Err(Error::Timeout("the request is too old".into()))
        }
    }
    let job = copy("late", &[1.0]);
    let refusal = runtime().optimize(&job).unwrap().run_with(&[&Deadline]).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Timeout);
}

/// Checks the budget at each heartbeat, and cancels after so many.
struct Watcher<'w> {
    runtime: &'w Runtime,
    heartbeats_left: AtomicU64,
}

impl Interceptor for Watcher<'_> {
    fn heartbeat(&self, _: f64) -> Result<()> {
        let status = self.runtime.status();
        assert!(status.running.iter().map(|claim| claim.bytes).sum::<u64>() <= BUDGET);
        match self.heartbeats_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::Cancelled),
        }
    }
}

/// A job of ones, of any size, that may have a cap or a limit on its wait, or be cancelled.
fn random_job(runtime: &Runtime, ones: &[f64], random: &mut Rng) -> Result<Outputs> {
    let mut job = recipe(random.choice(["mean", "median", "geometric_median"]).unwrap());
    if random.u8(..4) == 0 {
        job = job.max_wait(Duration::from_millis(random.u64(..5)));
    }
    if random.u8(..4) == 0 {
        job = job.memory_cap(random.u64(1 << 20..BUDGET));
    }
    if random.bool() {
        job = job.constrain("exec=threads".parse().unwrap());
    }
    let columns = 1 << random.u32(4..19);
    let rows = ones.chunks(columns).take(random.usize(1..4));
    let heartbeats = if random.u8(..5) == 0 { random.u64(..6) } else { u64::MAX };
    let watcher = Watcher { runtime, heartbeats_left: heartbeats.into() };
    match random.u8(..4) {
        0 => {
            let round = round_of(runtime, job, columns)?;
            for row in rows {
                round.add(Contribution::anonymous("row", [Tensor::new(&[columns], row)?]))?;
            }
            // Its caller runs another job while the round is open.
            let beside = runtime.optimize(&copy("beside", &ones[..2 * columns]))?.run();
            if random.bool() { round.finish() } else { beside }
        }
        1 => {
            let stack = Source::rows(rows);
            runtime.prepare(&job.input("X", stack.clone()))?.run_with([("X", stack)], &[&watcher])
        }
        _ => runtime.optimize(&job.input("X", Source::rows(rows)))?.run_with(&[&watcher]),
    }
}

#[test]
fn hundreds_of_mixed_jobs_all_end_within_the_budget() {
    let runtime = &runtime();
    let ones = &vec![1.0; 1 << 20];
    let succeeded = &AtomicU64::new(0);
    thread::scope(|scope| {
        for seed in 0..8 {
            scope.spawn(move || {
                let random = &mut Rng::with_seed(seed);
                for _ in 0..50 {
                    match random_job(runtime, ones, random) {
                        Ok(outputs) => {
                            let result = outputs.values::<f64>("result").unwrap();
                            assert!(result.iter().all(|&value| value == 1.0));
                            succeeded.fetch_add(1, Relaxed);
                        }
                        Err(Error::Cancelled | Error::Timeout(_) | Error::Budget { .. }) => {}
                        Err(other) => panic!("{other}"),
                    }
                }
            });
        }
    });
    let status = runtime.status();
    assert!(status.reserved_bytes == 0 && status.waiting.is_empty(), "{status:?}");
    assert!(succeeded.load(Relaxed) >= 100, "{succeeded:?}");
}
