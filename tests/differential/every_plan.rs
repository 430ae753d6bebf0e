//! A random program under every valid plan, those on a cluster too.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use aggplan::{
    BlockFormat, Constraint, Error, Exec, Plan, Runtime, Sweep,
    cluster::{Cluster, ClusterJob, ClusterProfile},
};
use fastrand::Rng;

use crate::{
    ALLOCATOR, PLANNING_BYTES,
    expected::{Expected, Verdicts},
    support::{
        cluster::Double,
        files::floats,
        random_job::{RandomJob, Table},
        random_program::Style,
    },
};

/// A program runs all its plans if their estimates add up to less, and otherwise a random tenth of
/// this much.
const SECONDS_FOR_ALL: f64 = 0.3;
const MOST_PLANS: usize = 500;
/// Words of an explanation. Some plan that is run must have each.
const FEATURES: [&str; 29] = [
    "covariance form",
    "order of products",
    "on the cluster in",
    "of the cluster",
    "row_kth",
    "tensor_",
    "Loop",
    "| Loop",
    "Gram",
    "sparse blocks",
    "by panels",
    "all of it",
    "/8 of it",
    "dense copy of X on disk",
    "Release: ",
    "Spill of",
    "read once, ",
    "read by each pass",
    "packs at a time",
    "(ended)",
    "in several rounds",
    "on disk, dense",
    "text blocks",
    "Staging",
    "from the stream",
    "sparse with",
    "slices of the groups",
    "in partitions",
    "Survey",
];

#[derive(Debug, Default)]
struct Counts {
    plans: usize,
    exhausted: usize,
    verdicts: Verdicts,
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

pub fn check(seeds: std::ops::Range<u64>) {
    let builder = || Runtime::builder().memory(1 << 30).threads(3);
    let runtimes = [builder(), builder().cluster(Arc::new(Metered(Double::new(false))))]
        .map(|it| it.build().unwrap());
    runtimes.iter().for_each(crate::start_threads);
    let (mut counts, mut failed) = (Counts::default(), Vec::new());
    let of_any_kind = seeds.clone().map(|seed| (seed, RandomJob::new(seed)));
    let of_models = seeds.clone().step_by(5).map(|seed| (seed, RandomJob::of_model(seed)));
    let of_products = seeds.step_by(2).map(|seed| (seed, RandomJob::of_products(seed)));
    for (seed, random) in of_any_kind.chain(of_models).chain(of_products) {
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
            && counts.verdicts.are_mostly_sure()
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
    let sparse = job.clone().constrain(Constraint::Format(BlockFormat::Sparse));
    let by_tensors = job.clone().constrain(Constraint::Sweep(Sweep::Tensors));
    let best = runtime.optimize(&job).map_err(|error| error.to_string())?;
    let outputs = match runtime.optimize(&fresh().reproducible()).and_then(|plan| plan.run()) {
        Err(Error::Overflow(_)) => return Ok(()),
        outputs => outputs.map_err(|error| error.to_string())?,
    };
    let expected = Expected::of(random);
    expected.check(&outputs, &mut counts.verdicts)?;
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
    if let Ok(by_tensors) = runtime.optimize(&by_tensors) {
        plans.extend(some_of(by_tensors.alternatives(50), &mut shuffler, &mut Counts::default()));
        plans.push(by_tensors);
    }
    let partitioned = job.clone().constrain(Constraint::Partition(1));
    if let Ok(partitioned) = runtime.optimize(&partitioned)
        && partitioned.explain().contains("in partitions")
    {
        plans.extend(some_of(partitioned.alternatives(20), &mut shuffler, &mut Counts::default()));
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
        let is_staged = ["Staging", "Survey"].iter().any(|word| plan.explain().contains(word));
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
            expected
                .check(&other, &mut counts.verdicts)
                .map_err(|fault| format!("{fault}\n{text}"))?;
        } else if !other.iter().eq(outputs.iter()) {
            let pairs = other.iter().zip(outputs.iter());
            let tensors = pairs.flat_map(|(one, other)| one.tensors().iter().zip(other.tensors()));
            let values = tensors.flat_map(|(one, other)| {
                floats(one).into_iter().zip(floats(other)).map(move |both| (one.name(), both))
            });
            let differing =
                values.enumerate().filter(|(_, (_, (a, b)))| a.to_bits() != b.to_bits());
            return Err(format!(
                "bits differ: {:?}\n{text}",
                differing.take(8).collect::<Vec<_>>()
            ));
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
