//! Seeded random programs under every valid plan. Each plan must agree with a naive interpreter,
//! give the same bits as every other, and allocate no more than it said.
//!
//! This is the only test of its binary, because it counts the process's allocations.
//! `AGGPLAN_SEEDS=100..5000` runs other seeds.

mod support;

use aggplan::{Constraint, Error, Exec, Job, Runtime, Source};
use peak_alloc::PeakAlloc;
use support::{files::floats, interpreter::Interpreter, random_job::RandomJob};

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

/// A program runs all its plans if their estimates add up to less, and otherwise a random tenth of
/// this much.
const SECONDS_FOR_ALL: f64 = 0.5;
const MOST_PLANS: usize = 5000;

#[test]
fn every_plan_agrees_with_the_interpreter_within_its_memory() {
    let seeds = std::env::var("AGGPLAN_SEEDS").unwrap_or("0..60".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let runtime = Runtime::builder().memory(1 << 30).threads(3).build().unwrap();
    // The runtime's threads are not part of any job.
    let start_threads = Job::recipe("sum").unwrap().input("X", Source::numbers(&[1.0]));
    runtime
        .optimize(&start_threads.constrain(Constraint::Exec(Exec::Threads)))
        .unwrap()
        .run()
        .unwrap();
    let (mut plans_run, mut exhausted, mut checked, mut unsure) = (0, 0, 0, 0);
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let random = RandomJob::new(seed);
        let (job, context) = (random.job(), format!("seed {seed}\n{}", random.source()));
        let best = runtime.optimize(&job).unwrap_or_else(|error| panic!("{error}\n{context}"));
        let outputs = match best.run() {
            Err(Error::Overflow(_)) => continue,
            outputs => outputs.unwrap_or_else(|error| panic!("{error}\n{context}")),
        };
        for (expression, output) in random.outputs.iter().zip(outputs.iter()) {
            let evaluate =
                |noise| Interpreter { inputs: &random.inputs, noise }.evaluate(expression);
            let (expected, shaken) = (
                evaluate(None),
                [1, 2, 3, 4].map(|seed| evaluate(Some(fastrand::Rng::with_seed(seed)))),
            );
            let tensors: Vec<_> = output.tensors().iter().map(floats).collect();
            for (row, expected_row) in expected.iter().enumerate() {
                let found = tensors.iter().flat_map(|values| {
                    values.chunks(values.len() / expected.len()).nth(row).unwrap()
                });
                assert_eq!(found.clone().count(), expected_row.len(), "{context}");
                for (column, (found, expected)) in found.zip(expected_row).enumerate() {
                    let doubt = shaken
                        .iter()
                        .map(|other| (other[row][column] - expected).abs())
                        .fold(0.0, f64::max);
                    // A step, such as `floor`, right at a rounded value may go either way.
                    if doubt > 1e-6 * (1.0 + expected.abs()) {
                        unsure += 1;
                        continue;
                    }
                    let is_close =
                        (found - expected).abs() <= 100.0 * doubt + 1e-10 * (1.0 + expected.abs());
                    assert!(
                        is_close,
                        "{found}, not {expected}, at {row}, {column} of {}\n{context}",
                        output.name()
                    );
                    checked += 1;
                }
            }
        }
        let mut plans = best.alternatives(MOST_PLANS);
        fastrand::Rng::with_seed(seed).shuffle(&mut plans);
        let seconds: f64 = plans.iter().map(|plan| plan.estimated_seconds()).sum();
        if plans.len() < MOST_PLANS && seconds <= SECONDS_FOR_ALL {
            exhausted += 1;
        } else {
            plans.truncate(4 + (plans.len() as f64 * SECONDS_FOR_ALL / 10.0 / seconds) as usize);
        }
        for plan in &plans {
            ALLOCATOR.reset_peak_usage();
            let before = ALLOCATOR.current_usage();
            let other = plan.run().unwrap_or_else(|error| panic!("{error}\n{context}\n{plan:?}"));
            let peak = (ALLOCATOR.peak_usage() - before) as u64;
            assert!(
                other.iter().eq(outputs.iter()),
                "a bit differs\n{context}\n{plan:?}\n{best:?}"
            );
            assert!(peak <= plan.peak_bytes(), "{peak} bytes were allocated\n{context}\n{plan:?}");
            assert!(
                best.estimated_seconds() <= plan.estimated_seconds() * (1.0 + 1e-12),
                "{context}"
            );
            plans_run += 1;
        }
    }
    println!(
        "{plans_run} plans, all those of {exhausted} programs; {checked} values checked, {unsure} not"
    );
    assert!(exhausted > 10 && checked > 5 * unsure);
}
