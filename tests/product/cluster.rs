//! Passes on a cluster that gets nothing but bytes.

use std::{
    error::Error,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use aggplan::{
    DType, Job, NonFinite, Outputs, Runtime, Source,
    cluster::{self, Cluster, ClusterJob, ClusterProfile},
};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    assert_refused,
    double::Double,
    expression, normal, program, recipe, run,
    support::{npy, safetensors, tensor},
};

const DESCENT: &str =
    "w = zeros(X)\nrepeat 6 { w = w - mean(X * (sigmoid(dot(X, w)) - 0.7)) }\noutput result = w";

type Answers = Result<Vec<Vec<u8>>, Box<dyn Error + Send + Sync>>;

/// A double whose jobs go through a function.
struct Watched<F>(Double, F);

impl<F: Fn(&Double, &ClusterJob<'_>) -> Answers + Send + Sync> Cluster for Watched<F> {
    fn profile(&self) -> ClusterProfile {
        self.0.profile()
    }

    fn run(&self, job: &ClusterJob<'_>) -> Answers {
        self.1(&self.0, job)
    }
}

fn watched(
    watch: impl Fn(&Double, &ClusterJob<'_>) -> Answers + Send + Sync + 'static,
) -> Arc<dyn Cluster> {
    Arc::new(Watched(Double::new(true), watch))
}

fn run_on(cluster: Arc<dyn Cluster>, mib: u64, job: &Job<'_>) -> aggplan::Result<Outputs> {
    let runtime = Runtime::builder().memory(mib << 20).threads(2).cluster(cluster).build()?;
    runtime.optimize(&job.clone().constrain("exec=cluster".parse()?))?.run()
}

fn remotely(job: &Job<'_>) -> aggplan::Result<Outputs> {
    run_on(Arc::new(Double::new(true)), 64, job)
}

fn array(folder: &TempDir, shape: [usize; 2]) -> Source<'static> {
    let values = tensor("", DType::F64, &shape, &normal(0, shape[0] * shape[1]));
    Source::file(npy(folder.path(), "x", &values, false, false)).unwrap()
}

/// Seven models, of which `change` may alter the weights.
fn models(folder: &TempDir, values: usize, change: impl Fn(u64, &mut [f64])) -> Vec<PathBuf> {
    let model = |client| {
        let mut weights = normal(client, values);
        change(client, &mut weights);
        let tensors = [
            tensor("w", DType::F32, &[values], &weights),
            tensor("half", DType::BF16, &[2, 3], &normal(client, 6)),
            tensor("steps", DType::I64, &[], &[client as f64]),
        ];
        safetensors(folder.path(), &format!("client{client}"), &tensors)
    };
    (0..7).map(model).collect()
}

#[test]
fn recipes_give_the_bits_of_one_machine() {
    let folder = TempDir::new().unwrap();
    let paths = models(&folder, 70_000, |_, _| ());
    let (wide, base) = (Source::files(&paths).unwrap(), Source::file(&paths[0]).unwrap());
    let tall = array(&folder, [30_000, 5]);
    let weights = Source::numbers(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
    for (job, stack) in [
        (recipe("mean").input("weights", weights), &wide),
        (recipe("median"), &wide),
        (recipe("clipped_mean").input("base", base.clone()).param("bound", 9), &wide),
        (recipe("krum").param("faulty", 1), &wide),
        (recipe("dare").input("base", base).param("density", 0.5), &wide),
        (recipe("stats"), &tall),
        (recipe("sum").param("exact", true), &tall),
        (recipe("kmeans").param("k", 3), &tall),
        (recipe("pca").param("k", 2), &tall),
        (recipe("gaussian_mixture").param("k", 2).param("steps", 2), &tall),
        (recipe("histogram").param("bins", 5).param("low", -1).param("high", 1), &tall),
        (recipe("mixed_median").param("faulty", 1), &wide),
    ] {
        let job = job.input("X", stack.clone()).reproducible();
        let remote = remotely(&job).unwrap_or_else(|error| panic!("{error}\n{job:?}"));
        assert!(remote.iter().eq(run(&job).unwrap().iter()), "{job:?}");
    }
}

#[test]
fn a_result_wider_than_the_budget_comes_in_several_jobs() {
    let (folder, jobs) = (TempDir::new().unwrap(), Arc::new(AtomicUsize::new(0)));
    let job = recipe("mean").input("X", array(&folder, [2, 1 << 19]));
    let (counter, path) = (jobs.clone(), folder.path().join("mean.npy"));
    let counting = watched(move |double, job| {
        counter.fetch_add(1, Relaxed);
        double.run(job)
    });
    run_on(counting, 3, &job.clone().output("result", aggplan::Sink::file(&path))).unwrap();
    let stored = Source::files([path]).unwrap().arranged(aggplan::Arrangement::Stack);
    assert_eq!(crate::result(&recipe("sum").input("X", stored)), crate::result(&job));
    assert!(jobs.load(Relaxed) > 2);
}

#[test]
fn a_loop_reads_its_files_once_and_a_lost_copy_is_rebuilt() {
    let (folder, bytes) = (TempDir::new().unwrap(), 8 << 20);
    let job = program(DESCENT).input("X", array(&folder, [1 << 16, 16])).reproducible();
    let (keeping, local) = (Arc::new(Double::new(true)), run(&job).unwrap());
    let kept = run_on(keeping.clone(), 64, &job).unwrap();
    let lost = run_on(Arc::new(Double::new(false)), 64, &job).unwrap();
    assert_eq!([&kept, &lost].map(|it| it.report().bytes_read), [bytes, 6 * bytes]);
    assert!(kept.iter().eq(local.iter()) && lost.iter().eq(local.iter()));
    assert!(keeping.parts.as_ref().unwrap().lock().unwrap().is_empty());
}

#[test]
fn a_task_that_runs_twice_gives_the_same_bytes() {
    let folder = TempDir::new().unwrap();
    let job = expression("variance(X) + max(row_norm(X))").input("X", array(&folder, [50_000, 4]));
    let twice = watched(|double, job| {
        let first = double.run(job)?;
        assert!(first.len() > 1 && first == double.run(job)?);
        Ok(first)
    });
    assert!(run_on(twice, 64, &job).unwrap().iter().eq(run(&job).unwrap().iter()));
}

#[test]
fn a_value_that_is_not_finite_is_named_or_dropped() {
    let folder = TempDir::new().unwrap();
    let paths = models(&folder, 70_000, |client, w| w[60_000] /= f64::from(client != 4));
    let job = recipe("mean").input("X", Source::files(paths).unwrap());
    assert_refused(remotely(&job), &["client4", "\"w\"", "60000"]);
    let job = job.non_finite(NonFinite::Drop);
    assert!(remotely(&job).unwrap().iter().eq(run(&job).unwrap().iter()));
}

#[test]
fn a_cluster_that_fails_ends_the_job_with_an_error() {
    let folder = TempDir::new().unwrap();
    let job = recipe("mean").input("X", array(&folder, [50_000, 4]));
    let halved =
        |states: Vec<Vec<u8>>| states.iter().map(|it| it[..it.len() / 2].into()).collect_vec();
    for (cluster, words) in [
        (watched(|_, _| Err("no executor is left".into())), "no executor is left"),
        (watched(|_, _| Ok(Vec::new())), "0 states"),
        (watched(move |double, job| double.run(job).map(halved)), "damaged"),
        (watched(|_, job| Ok(vec![cluster::execute(&job.shared[..40], &[], None)?])), "damaged"),
        (watched(|_, _| Ok(vec![cluster::execute(b"\x030.0", &[], None)?])), "has aggplan 0.0"),
    ] {
        assert_refused(run_on(cluster, 64, &job), &[words]);
    }
}

#[test]
fn an_executor_refuses_a_file_that_is_not_the_one_that_was_planned_for() {
    let folder = Arc::new(TempDir::new().unwrap());
    let (job, shared) = (recipe("mean").input("X", array(&folder, [50_000, 4])), folder.clone());
    let replacing = watched(move |double, job| {
        array(&shared, [50_001, 4]);
        double.run(job)
    });
    assert_refused(run_on(replacing, 64, &job), &["x.npy", "changed"]);
}

#[test]
fn what_cannot_leave_this_process_is_refused() {
    let rows = Source::rows(&[[1.0, 2.0], [3.0, 4.0]]);
    assert_refused(remotely(&recipe("mean").input("X", rows)), &["exists only in this process"]);
}
