//! Saved loops and pinned plans.

use std::{fs, path::Path};

use aggplan::{
    Error, Job, Outputs, PinnedPlan, Result, Runtime, Source,
    coordinator::{Interceptor, Iteration},
};
use tempfile::TempDir;

use crate::{assert_refused, normal, program, recipe, run, runtime};

const TWO_LOOPS: &str = "param rate = 0.5\nz = zeros(X)\nw = 1\nn = 0
repeat 6 {\nrepeat 2 { w = w + row_norm(X - z) }\nz = z + rate * mean(X - z, weights = w)\nn = n + 1\nwarn(iteration == 1, \"early\")\n}
repeat 4 { z = z + n * median(X * z) }\noutput result = z";

fn job<'a>(x: &'a [f64], folder: &Path) -> Job<'a> {
    program(TWO_LOOPS)
        .input("X", Source::array(x, &[x.len() / 4, 4]).unwrap())
        .resume_dir(folder)
        .save_every(2)
}

/// Ends a job before the iteration that follows so many of the outermost loops.
struct Killer(std::sync::atomic::AtomicI64);

impl Interceptor for Killer {
    fn before_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        let left =
            self.0.fetch_sub((iteration.depth == 0).into(), std::sync::atomic::Ordering::Relaxed);
        if left == 0 && iteration.depth == 0 { Err(Error::Cancelled) } else { Ok(()) }
    }
}

fn killed(job: &Job<'_>, after: i64) {
    assert!(matches!(
        runtime().optimize(job).unwrap().run_with(&[&Killer(after.into())]),
        Err(Error::Cancelled)
    ));
}

fn within(bytes: u64, job: &Job<'_>) -> Result<Outputs> {
    Runtime::builder().memory(bytes).threads(3).build()?.optimize(job)?.run()
}

#[test]
fn a_loop_resumes_from_any_point_in_any_budget_to_the_same_bits() {
    let x = normal(0, 4 * 100_000);
    let whole = run(&job(&x, TempDir::new().unwrap().path())).unwrap();
    for after in 0..10 {
        let folder = TempDir::new().unwrap();
        killed(&job(&x, folder.path()), after);
        let resumed =
            within(if after % 3 == 0 { 1 << 20 } else { 1 << 30 }, &job(&x, folder.path()))
                .unwrap();
        let report = resumed.report();
        assert!(resumed.iter().eq(whole.iter()) && report.warnings == ["early"]);
        assert_eq!((report.resumed_from, report.iterations), (after as u64 / 2 * 2, 10));
    }
}

#[test]
fn the_state_of_another_job_is_refused() {
    let (folder, mut x) = (TempDir::new().unwrap(), normal(0, 40));
    killed(&job(&x, folder.path()), 3);
    assert_refused(
        run(&job(&x, folder.path()).param("rate", 0.25)),
        &["loop-1.state", "`rate` was 0.5"],
    );
    let other = recipe("geometric_median").input("X", Source::rows([&x])).resume_dir(folder.path());
    assert_refused(run(&other), &["another program"]);
    let named = |[a, b]: [&str; 2]| {
        let text = format!(
            "param {a}\nparam {b}\nz = mean(X)\nrepeat 2 {{ z = z * {a} + {b} }}\noutput result = z"
        );
        let job = program(&text).input("X", Source::rows([&x])).param("a", 2).param("b", 10);
        run(&job.resume_dir(folder.path().join("swapped")))
    };
    assert_refused(named(["a", "b"]).and_then(|_| named(["b", "a"])), &["another program"]);
    x[17] += 1e-9;
    assert_refused(run(&job(&x, folder.path())), &["`X` has changed"]);
}

#[test]
fn a_damaged_state_is_refused() {
    let (folder, x) = (TempDir::new().unwrap(), normal(0, 40));
    let (job, path) = (job(&x, folder.path()), folder.path().join("loop-1.state"));
    killed(&job, 3);
    let good = fs::read(&path).unwrap();
    for at in (0..good.len()).step_by(7) {
        let mut flipped = good.clone();
        flipped[at] ^= 4;
        for damaged in [&flipped, &good[..at]] {
            fs::write(&path, damaged).unwrap();
            assert_refused(run(&job), &["loop-1.state: the saved state"]);
        }
    }
}

fn kmeans(x: &[f64], columns: usize) -> Job<'_> {
    recipe("kmeans")
        .input("X", Source::array(x, &[x.len() / columns, columns]).unwrap())
        .param("k", 3)
        .param("steps", 5)
}

#[test]
fn a_pinned_plan_runs_on_other_values_while_it_is_valid() {
    let (x, other) = (normal(0, 80_000), normal(1, 80_000));
    let narrowed = kmeans(&x, 4)
        .constrain("exec=serial".parse().unwrap())
        .constrain("block=65536".parse().unwrap());
    let plan = runtime().optimize(&narrowed).unwrap();
    let pinned = PinnedPlan::from_json(&plan.pin().to_json()).unwrap();
    let replay = kmeans(&other, 4).param("steps", 7).pinned(pinned.clone());
    assert_eq!(runtime().optimize(&replay).unwrap().pin(), pinned);
    assert!(
        run(&replay).unwrap().iter().eq(run(&kmeans(&other, 4).param("steps", 7)).unwrap().iter())
    );

    assert_refused(within(plan.peak_bytes() - 1024, &replay), &["pinned plan", "memory check"]);
    assert_refused(run(&replay.clone().param("k", 4)), &["pinned plan", "parameters"]);
    assert_refused(
        run(&replay.constrain("exec=threads".parse().unwrap())),
        &["against exec=threads"],
    );
    assert_refused(
        run(&kmeans(&x, 8).pinned(pinned.clone())),
        &["`X`", "20,000 x 4", "10,000 x 8"],
    );
    assert_refused(
        run(&recipe("median").input("X", Source::array(&x, &[20_000, 4]).unwrap()).pinned(pinned)),
        &["another program"],
    );
}

#[test]
fn a_damaged_or_later_pinned_plan_is_refused() {
    let x = normal(0, 40);
    let text = runtime().optimize(&kmeans(&x, 4)).unwrap().pin().to_json();
    for (damaged, word) in [
        (text.replacen("serial", "threads", 1), "checksum"),
        (text[..text.len() / 2].into(), "damaged"),
        (text.replacen("\"version\": 4", "\"version\": 5", 1), "version 5"),
        ("[]".into(), "no aggplan plan"),
    ] {
        assert!(PinnedPlan::from_json(&damaged).unwrap_err().to_string().contains(word), "{word}");
    }
}
