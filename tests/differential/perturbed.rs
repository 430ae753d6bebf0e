//! A random program on a random shape, under the plans that random costs, budgets and threads choose.

use std::{collections::BTreeMap, ops::Range};

use aggplan::{Error, Job, Machine, Outputs, Runtime};
use fastrand::Rng;

use crate::{
    ALLOCATOR, PLANNING_BYTES,
    expected::{Expected, Verdicts},
    support::random_job::{RandomJob, Table},
};

/// Words of an explanation, to count the unusual plans.
const FEATURES: [&str; 10] = [
    "Loop",
    "Gram",
    "sparse blocks",
    "by panels",
    "by columns",
    "threads",
    "Cache",
    "in several rounds",
    "Staging",
    "text blocks",
];

#[derive(Debug, Default)]
struct Counts {
    programs: usize,
    runs: usize,
    in_least_budget: usize,
    overflows: usize,
    verdicts: Verdicts,
    features: BTreeMap<&'static str, usize>,
}

pub fn check(seeds: Range<u64>) {
    let (mut counts, mut failed) = (Counts::default(), Vec::new());
    for seed in seeds {
        let job = RandomJob::of_any_shape(seed);
        if let Err(fault) = check_job(&job, &mut Rng::with_seed(!seed), &mut counts) {
            println!("seed {seed}: {fault}\n{}", job.program.source());
            failed.push(seed);
        }
        counts.programs += 1;
    }
    println!("{counts:?}");
    assert!(failed.is_empty(), "{failed:?}");
    assert!(counts.verdicts.are_mostly_sure() && counts.programs > 10 * counts.overflows);
}

/// Each number is from a thousandth to a thousand times the built-in one.
fn perturbed(random: &mut Rng) -> Machine {
    let mut profile = serde_json::json!(Machine::default());
    for (_, number) in profile.as_object_mut().unwrap().iter_mut().filter(|it| it.0 != "version") {
        *number = (number.as_f64().unwrap() * 1000f64.powf(2.0 * random.f64() - 1.0)).into();
    }
    Machine::from_json(&profile.to_string()).unwrap()
}

fn check_job(of: &RandomJob, random: &mut Rng, counts: &mut Counts) -> Result<(), String> {
    let (job, expected) = (of.job(), Expected::of(of));
    let fresh = || match of.table {
        Some(Table::Stream) => job.clone().input("X", of.as_table()),
        _ => job.clone(),
    };
    let mut results = Vec::new();
    for is_reproducible in [true, true, false] {
        let job = || if is_reproducible { fresh().reproducible() } else { fresh() };
        let Some((outputs, text)) = run(&job, random, counts)? else { return Ok(()) };
        expected
            .check(&outputs, &mut counts.verdicts)
            .map_err(|fault| format!("{fault}\n{text}"))?;
        for feature in FEATURES.iter().filter(|it| text.contains(**it)) {
            *counts.features.entry(feature).or_default() += 1;
        }
        results.push((outputs, text));
    }
    let [(one, its_plan), (other, other_plan), _] = &results[..] else { unreachable!() };
    one.iter()
        .eq(other.iter())
        .then_some(())
        .ok_or_else(|| format!("a bit differs\n{its_plan}\n{other_plan}"))
}

/// The outputs and the plan, unless a result does not fit its dtype. A budget that is too small gives way to the one
/// that the refusal names.
fn run<'j>(
    job: &dyn Fn() -> Job<'j>,
    random: &mut Rng,
    counts: &mut Counts,
) -> Result<Option<(Outputs, String)>, String> {
    let (builder, mut budget) = (
        Runtime::builder().machine(perturbed(random)).threads(random.usize(1..=4)),
        (2f64.powf(16.0 + 9.0 * random.f64())) as u64,
    );
    // A table may turn out larger than its sample said, and be refused once more.
    for _ in 0..3 {
        let (runtime, job) = (builder.clone().memory(budget).build().unwrap(), job());
        let outcome = runtime.optimize(&job).and_then(|plan| {
            crate::start_threads(&runtime);
            ALLOCATOR.reset_peak_usage();
            let (before, outputs) = (ALLOCATOR.current_usage(), plan.run()?);
            Ok(((ALLOCATOR.peak_usage() - before) as u64, outputs, plan))
        });
        match outcome {
            Ok((peak, outputs, plan)) => {
                let text = plan.explanation().measured(outputs.report()).to_string();
                let plans_again =
                    plan.explain().contains("Staging") || !outputs.report().warnings.is_empty();
                counts.runs += 1;
                return match peak <= budget + PLANNING_BYTES * u64::from(plans_again) {
                    true => Ok(Some((outputs, text))),
                    false => Err(format!("{peak} bytes were allocated\n{text}")),
                };
            }
            Err(Error::Budget { least_bytes, .. }) if least_bytes > budget => budget = least_bytes,
            Err(Error::Overflow(_)) => {
                counts.overflows += 1;
                return Ok(None);
            }
            Err(error) => return Err(format!("in {budget} bytes: {error}")),
        }
        counts.in_least_budget += 1;
    }
    Err(format!("it is refused again and again, up to {budget} bytes"))
}
