//! A random program on a random shape, under the plans that random costs, budgets and threads choose.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use aggplan::{Error, Job, Machine, Outputs, Runtime, coordinator::Interceptor};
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

/// These lead to plans that no costs would.
const CONSTRAINTS: [&str; 8] = [
    "sweep=rows",
    "sweep=columns",
    "sweep=panels",
    "block=1",
    "block=100",
    "exec=threads",
    "format=sparse",
    "format=sparse",
];
/// A search during a run is within the 32 MiB beside the budget.
const SEARCH_BYTES: u64 = 24 << 20;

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
        let job = if seed % 4 == 3 {
            RandomJob::of_products(seed)
        } else {
            RandomJob::of_any_shape(seed)
        };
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
    if expected.has_diverged {
        counts.overflows += 1;
        return Ok(());
    }
    let fresh = || match of.table {
        Some(Table::Stream) => job.clone().input("X", of.as_table()),
        _ => job.clone(),
    };
    let mut results = Vec::new();
    for is_reproducible in [true, random.bool()] {
        let job = || if is_reproducible { fresh().reproducible() } else { fresh() };
        let Some((outputs, text)) = run(&job, (random, is_reproducible), counts)? else {
            return Ok(());
        };
        expected
            .check(&outputs, &mut counts.verdicts)
            .map_err(|fault| format!("{fault}\n{text}"))?;
        for feature in FEATURES.iter().filter(|it| text.contains(**it)) {
            *counts.features.entry(feature).or_default() += 1;
        }
        results.push((outputs, text, is_reproducible));
    }
    let [(one, its_plan, _), (other, other_plan, is_reproducible)] = &results[..] else {
        unreachable!()
    };
    let is_same = !is_reproducible || one.iter().eq(other.iter());
    is_same.then_some(()).ok_or_else(|| format!("a bit differs\n{its_plan}\n{other_plan}"))
}

/// The most that is allocated in any round. Between two, a run may plan again.
#[derive(Default)]
struct Peaks {
    in_rounds: AtomicUsize,
    between: AtomicUsize,
}

impl Peaks {
    fn note(peak: &AtomicUsize) -> aggplan::Result<()> {
        peak.fetch_max(ALLOCATOR.peak_usage(), Relaxed);
        ALLOCATOR.reset_peak_usage();
        Ok(())
    }
}

impl Interceptor for Peaks {
    fn before_round(&self, _: u64) -> aggplan::Result<()> {
        Self::note(&self.between)
    }
    fn after_round(&self, _: u64) -> aggplan::Result<()> {
        Self::note(&self.in_rounds)
    }
}

/// The outputs and the plan, unless a result does not fit its dtype. A constraint that leaves no plan is dropped, and a
/// budget that is too small gives way to the one that the refusal names.
fn run<'j>(
    job: &dyn Fn() -> Job<'j>,
    (random, is_reproducible): (&mut Rng, bool),
    counts: &mut Counts,
) -> Result<Option<(Outputs, String)>, String> {
    let builder = Runtime::builder().machine(perturbed(random)).threads(random.usize(1..=4));
    let mut budget = 2f64.powf(18.0 + 8.0 * random.f64()) as u64;
    let mut constraint = CONSTRAINTS
        .get(random.usize(..14))
        .filter(|it| !is_reproducible || !it.starts_with("format"));
    // A staging may find more than was estimated, and the job then be refused once more.
    let mut refusals = Vec::new();
    for _ in 0..5 {
        let runtime = builder.clone().memory(budget).build().unwrap();
        let job = constraint.iter().fold(job(), |job, it| job.constrain(it.parse().unwrap()));
        let (peaks, mut before) = (Peaks::default(), 0);
        let outcome = runtime.optimize(&job).and_then(|plan| {
            crate::start_threads(&runtime);
            ALLOCATOR.reset_peak_usage();
            before = ALLOCATOR.current_usage();
            Ok((plan.run_with(&[&peaks])?, plan))
        });
        refusals.extend(outcome.as_ref().err().map(|error| format!("in {budget} bytes, {error}")));
        match outcome {
            Ok((outputs, plan)) => {
                Peaks::note(&peaks.between).unwrap();
                let [in_rounds, between] = [peaks.in_rounds, peaks.between]
                    .map(|it| it.into_inner().saturating_sub(before) as u64);
                let text = plan.explanation().measured(outputs.report()).to_string();
                let plans_again =
                    u64::from(text.contains("Staging") || !outputs.report().warnings.is_empty());
                counts.runs += 1;
                return match in_rounds <= budget + plans_again * PLANNING_BYTES
                    && between <= budget + plans_again * SEARCH_BYTES
                {
                    true => Ok(Some((outputs, text))),
                    false => Err(format!("{in_rounds} and {between} bytes were allocated\n{text}")),
                };
            }
            Err(Error::Budget { least_bytes, .. }) if least_bytes > budget => {
                (budget, counts.in_least_budget) = (least_bytes, counts.in_least_budget + 1);
            }
            Err(Error::Invalid(message))
                if message.contains("no valid plan") && constraint.take().is_some() => {}
            Err(Error::Overflow(_)) => {
                counts.overflows += 1;
                return Ok(None);
            }
            Err(error) => return Err(format!("in {budget} bytes: {error}")),
        }
    }
    Err(format!("it is refused again and again under {constraint:?}: {refusals:?}"))
}
