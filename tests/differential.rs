//! Seeded random programs under every valid plan. Each plan must agree with a naive interpreter,
//! allocate no more than it said, and give the same bits as every other that is not marked.
//!
//! This is the only test of its binary, because it counts the process's allocations.
//! `AGGPLAN_SEEDS=200..5000` runs other seeds.

mod support;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use aggplan::{
    Constraint, Error, Exec, Format, Job, Outputs, Plan, Runtime, Source,
    cluster::{Cluster, ClusterJob, ClusterProfile},
};
use fastrand::Rng;
use itertools::Itertools;
use peak_alloc::PeakAlloc;
use support::{
    cluster::Double,
    files::floats,
    interpreter::{Array, Interpreter},
    random_job::{RandomJob, Table},
    random_program::Style,
};

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

/// A program runs all its plans if their estimates add up to less, and otherwise a random tenth of
/// this much.
const SECONDS_FOR_ALL: f64 = 0.3;
/// A run plans again after a staging, which no plan counts.
const PLANNING_BYTES: u64 = 512 << 10;
const MOST_PLANS: usize = 2000;
/// Words of an explanation. Some plan that is run must have each.
const FEATURES: [&str; 18] = [
    "on the cluster in",
    "of the cluster",
    "row_kth",
    "Loop",
    "| Loop",
    "Gram",
    "sparse blocks",
    "by panels",
    "all of it",
    "/8 of it",
    "on disk, filled",
    "in several rounds",
    "on disk)",
    "text blocks",
    "Staging",
    "from the stream",
    "sparse with",
    "slices of the groups",
];

#[derive(Debug, Default)]
struct Counts {
    plans: usize,
    exhausted: usize,
    checked: usize,
    unsure: usize,
    unfit: usize,
    features: BTreeMap<&'static str, usize>,
}

/// Tells the driver's allocations from those of the executors.
struct Metered(Double);

/// The highest usage of the driver before its latest job, and the most that any job added beside its states.
static PEAKS: Mutex<(usize, usize)> = Mutex::new((0, 0));

impl Cluster for Metered {
    fn profile(&self) -> ClusterProfile {
        self.0.profile()
    }

    fn run(
        &self,
        job: &ClusterJob<'_>,
    ) -> Result<Vec<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>> {
        let (driver, executor) = &mut *PEAKS.lock().unwrap();
        *driver = ALLOCATOR.peak_usage().max(*driver);
        ALLOCATOR.reset_peak_usage();
        let states = self.0.run(job);
        *executor = (ALLOCATOR.peak_usage() - ALLOCATOR.current_usage()).max(*executor);
        ALLOCATOR.reset_peak_usage();
        states
    }
}

#[test]
fn every_plan_agrees_with_the_interpreter_within_its_memory() {
    let seeds = std::env::var("AGGPLAN_SEEDS").unwrap_or("80..150".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let builder = || Runtime::builder().memory(1 << 30).threads(3);
    let runtimes = [builder(), builder().cluster(Arc::new(Metered(Double::new(false))))]
        .map(|it| it.build().unwrap());
    // The runtime's threads are not part of any job.
    let start_threads = Job::recipe("sum").unwrap().input("X", Source::numbers(&[1.0]));
    let start_threads = start_threads.constrain(Constraint::Exec(Exec::Threads));
    for runtime in &runtimes {
        runtime.optimize(&start_threads).unwrap().run().unwrap();
    }
    let (mut counts, mut failed) = (Counts::default(), Vec::new());
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let random = RandomJob::new(seed);
        if let Err(fault) = check_job(&runtimes, &random, Rng::with_seed(seed), &mut counts) {
            println!("seed {seed}: {fault}\n{}", random.program.source());
            failed.push(seed);
        }
    }
    println!("{counts:?}");
    assert!(failed.is_empty(), "{failed:?}");
    assert!(
        counts.exhausted > 10
            && counts.plans > 20 * counts.unfit
            && counts.checked > 5 * counts.unsure
            && counts.features.len() == FEATURES.len()
    );
}

fn check_job(
    [runtime, with_cluster]: &[Runtime; 2],
    random: &RandomJob,
    mut shuffler: Rng,
    counts: &mut Counts,
) -> Result<(), String> {
    let job = random.job();
    let fresh = || {
        if random.table == Some(Table::Stream) {
            job.clone().input("X", random.as_table())
        } else {
            job.clone()
        }
    };
    let sparse = job.clone().constrain(Constraint::Format(Format::Sparse));
    let best = runtime.optimize(&job).map_err(|error| error.to_string())?;
    let outputs = match runtime.optimize(&fresh().reproducible()).and_then(|plan| plan.run()) {
        Err(Error::Overflow(_)) => return Ok(()),
        outputs => outputs.map_err(|error| error.to_string())?,
    };
    let expected = Expected::of(random);
    expected.check(&outputs, counts)?;
    let mut plans = some_of(best.alternatives(MOST_PLANS), &mut shuffler, counts);
    if let Some(cheaper) = plans.iter().find(|it| {
        best.estimated_seconds() > it.estimated_seconds() * (1.0 + 1e-9) && best.is_optimal()
    }) {
        return Err(format!("this is cheaper than the best plan\n{cheaper:?}\n{best:?}"));
    }
    if let Ok(sparse) = runtime.optimize(&sparse).as_ref()
        && random.style == Style::KeepingZeros
    {
        plans.extend(some_of(sparse.alternatives(50), &mut shuffler, &mut Counts::default()));
    }
    let remote = job.clone().constrain(Constraint::Exec(Exec::Cluster));
    let mut remote_plans = Vec::new();
    for best in [&job, &remote].into_iter().flat_map(|job| with_cluster.optimize(job)) {
        let mut found = best.alternatives(200);
        found.push(best);
        found.retain(|plan| plan.explain().contains("of the cluster"));
        shuffler.shuffle(&mut found);
        remote_plans.extend(found.into_iter().take(4));
    }
    let local = plans.iter().chain([&best]).map(|plan| (runtime, plan));
    for (runtime, plan) in local.chain(remote_plans.iter().map(|plan| (with_cluster, plan))) {
        // Pinned, its choices outlast the staging, and it gets a stream that has not been read.
        let is_staged = plan.explain().contains("Staging");
        let pinned = (is_staged || random.table.is_some()).then(|| fresh().pinned(plan.pin()));
        let replayed = pinned
            .as_ref()
            .map(|job| runtime.optimize(job))
            .transpose()
            .map_err(|error| format!("{error}\n{plan:?}"))?;
        let plan = replayed.as_ref().unwrap_or(plan);
        *PEAKS.lock().unwrap() = (0, 0);
        ALLOCATOR.reset_peak_usage();
        let before = ALLOCATOR.current_usage();
        let other = match plan.run() {
            // The real number of groups or rows may leave no such configuration.
            Err(Error::Invalid(message)) if is_staged && message.starts_with("the pinned plan") => {
                counts.unfit += 1;
                continue;
            }
            outputs => outputs.map_err(|error| format!("{error}\n{plan:?}"))?,
        };
        let (driver, executor) = *PEAKS.lock().unwrap();
        let (peak, text) = ((ALLOCATOR.peak_usage().max(driver) - before) as u64, plan.explain());
        let ran_again = other.report().warnings.iter().any(|warning| warning.contains("ran again"));
        let report: serde_json::Value = serde_json::from_str(&other.report().to_json()).unwrap();
        let allowed = plan.peak_bytes().max(report["plan"]["peak_bytes"].as_u64().unwrap())
            + PLANNING_BYTES * u64::from(is_staged);
        let passes = report["plan"]["passes"].as_array().unwrap();
        let executor_allowed =
            passes.iter().filter_map(|it| it["cluster"]["executor_bytes"].as_u64()).max();
        let text = if passes.iter().any(|it| it["group_slices"] != 1) {
            text + "slices of the groups"
        } else {
            text
        };
        if peak > allowed && !ran_again {
            return Err(format!("{peak} bytes were allocated\n{text}"));
        } else if executor as u64 > executor_allowed.unwrap_or(0) && !ran_again {
            return Err(format!("an executor allocated {executor} bytes\n{text}"));
        } else if plan.may_change_rounding() {
            expected.check(&other, counts).map_err(|fault| format!("{fault}\n{text}"))?;
        } else if !other.iter().eq(outputs.iter()) {
            return Err(format!("a bit differs\n{text}"));
        }
        counts.plans += 1;
        FEATURES
            .iter()
            .filter(|it| text.contains(**it))
            .for_each(|it| *counts.features.entry(it).or_default() += 1);
    }
    Ok(())
}

fn some_of<'j>(mut plans: Vec<Plan<'j>>, shuffler: &mut Rng, counts: &mut Counts) -> Vec<Plan<'j>> {
    shuffler.shuffle(&mut plans);
    let seconds: f64 = plans.iter().map(Plan::estimated_seconds).sum();
    if plans.len() < MOST_PLANS && seconds <= SECONDS_FOR_ALL {
        counts.exhausted += 1;
    } else {
        plans.truncate(6 + (plans.len() as f64 * SECONDS_FOR_ALL / 10.0 / seconds) as usize);
    }
    plans
}

/// For each output, its values and how far rounding could move each.
struct Expected(Vec<(Array, Vec<f64>)>);

impl Expected {
    fn of(random: &RandomJob) -> Self {
        let evaluate = |noise| {
            let mut interpreter = Interpreter { names: random.inputs.clone(), noise };
            interpreter.run(&random.program.statements);
            random.program.outputs.iter().map(|output| interpreter.evaluate(output)).collect_vec()
        };
        let shaken = [1, 2, 3, 4].map(|seed| evaluate(Some(Rng::with_seed(seed))));
        let outputs = evaluate(None).into_iter().enumerate().map(|(output, array)| {
            let doubt = |(at, value): (usize, &f64)| {
                shaken.iter().map(|it| (it[output].values[at] - value).abs()).sum()
            };
            let doubts = array.values.iter().enumerate().map(doubt).collect();
            (array, doubts)
        });
        Self(outputs.collect())
    }

    fn check(&self, outputs: &Outputs, counts: &mut Counts) -> Result<(), String> {
        for ((array, doubts), output) in self.0.iter().zip(outputs.iter()) {
            let (tensors, lines) = (
                output.tensors().iter().map(floats).collect_vec(),
                array.shape[0] * array.shape[1],
            );
            let found = (0..lines).flat_map(|line| {
                tensors.iter().flat_map(move |it| it.chunks(it.len() / lines).nth(line).unwrap())
            });
            for (at, (found, (expected, doubt))) in
                found.zip_eq(array.values.iter().zip(doubts)).enumerate()
            {
                // A step, such as `floor`, right at a rounded value may go either way.
                let is_sure = *doubt <= 1e-6 * (1.0 + expected.abs());
                let is_close =
                    (found - expected).abs() <= 100.0 * doubt + 1e-10 * (1.0 + expected.abs());
                if is_sure && !is_close {
                    return Err(format!("{found}, not {expected}, at {at} of {}", output.name()));
                }
                *(if is_sure { &mut counts.checked } else { &mut counts.unsure }) += 1;
            }
        }
        Ok(())
    }
}
