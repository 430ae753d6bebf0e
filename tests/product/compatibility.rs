//! Opens a sample of everything that a release stores.
//!
//! No file of a released version may change. With `AGGPLAN_SAMPLES=add`, those that are missing are written.

use std::{fs, path::PathBuf};

use aggplan::{
    Error, Job, Machine, PinnedPlan, Recipe, Result, Source, StateFolder,
    aggregators::{CheckpointAggregator, Registry},
    coordinator::{Interceptor, Iteration},
};
use tempfile::TempDir;

use crate::{
    recipe, result, run, runtime,
    samples::{ROWS, aggregations, looping_job, sample},
};

fn stored<B: AsRef<[u8]>>(name: &str, make: impl FnOnce() -> B) -> PathBuf {
    let path = sample(name);
    if !path.exists() && std::env::var("AGGPLAN_SAMPLES").is_ok_and(|it| it == "add") {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, make())).unwrap();
    }
    path
}

#[test]
fn pinned_plans() {
    let of = |name: &str| Source::file(sample(name)).unwrap();
    let (array, sparse) = (of("npy/fortran.npy"), of("mtx/coordinate.mtx"));
    let models = Source::files([0, 1].map(|_| sample("safetensors/mixed.safetensors"))).unwrap();
    for (name, job) in [
        ("loop", looping_job()),
        ("checkpoints", recipe("median").input("X", models)),
        ("array", recipe("kmeans").input("X", array).param("k", 2)),
        ("keys", recipe("stats").input("X", of("csv/plain.csv")).input("by", Source::column("k"))),
        ("sparse", recipe("mean").input("X", sparse).constrain("format=sparse".parse().unwrap())),
        ("gram", recipe("geometric_median").input("X", Source::rows(&ROWS)).param("steps", 9)),
    ] {
        let path = stored(&format!("plan/v1-{name}.json"), || {
            let plans = runtime().optimize(&job).unwrap().alternatives(200);
            plans
                .iter()
                .find(|it| name != "gram" || it.explain().contains("Gram"))
                .unwrap()
                .pin()
                .to_json()
        });
        let pinned = run(&job.clone().pinned(PinnedPlan::read(path).unwrap())).unwrap();
        for (found, expected) in pinned.iter().zip(run(&job).unwrap().iter()) {
            let [found, expected] =
                [found, expected].map(|it| crate::support::floats(&it.tensors()[0]));
            crate::assert_close(&found, &expected, 1e-9);
        }
    }
}

#[test]
fn a_profile() {
    let path = stored("profile/v1.json", || {
        Machine::from_json(r#"{"disk_bandwidth": 2e8}"#).unwrap().to_json()
    });
    let text = fs::read_to_string(path).unwrap();
    assert_eq!(Machine::from_json(&text).unwrap().disk_bandwidth, 2e8);
    let later = Machine::from_json(r#"{"new_cost": 1, "version": 2}"#).unwrap_err();
    assert!(later.to_string().contains("version 2"));
}

struct AfterTwo;

impl Interceptor for AfterTwo {
    fn before_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        if iteration.index == 2 { Err(Error::Cancelled) } else { Ok(()) }
    }
}

#[test]
fn a_saved_loop() {
    let folder = TempDir::new().unwrap();
    let (job, path) = (
        looping_job().reproducible().resume_dir(folder.path()).save_every(1),
        folder.path().join("loop-1.state"),
    );
    let saved = stored("loop/v1.state", || {
        runtime().optimize(&job).unwrap().run_with(&[&AfterTwo]).unwrap_err();
        fs::read(&path).unwrap()
    });
    fs::copy(saved, path).unwrap();
    let resumed = run(&job).unwrap();
    assert_eq!(
        (resumed.report().resumed_from, &resumed.report().warnings[..]),
        (2, &["first".into()][..])
    );
    crate::assert_close(resumed.values("result").unwrap(), &result(&looping_job()), 1e-12);
}

/// A saved loop of a recipe belongs to this checksum, so what a recipe computes stays as it is.
#[test]
fn the_programs_of_recipes() {
    let line = |it: &Recipe| format!("{} {}\n", it.name(), it.program().unwrap().identity());
    let now: String = Recipe::all().iter().map(line).collect();
    for line in fs::read_to_string(stored("recipes-v1.txt", || &now)).unwrap().lines() {
        assert!(now.lines().any(|it| it == line), "{line}");
    }
}

fn round(folder: &TempDir) -> Job<'static> {
    let state = StateFolder::open(folder.path()).unwrap();
    recipe("fedavgm")
        .input("X", Source::rows(&[[4.0]]))
        .input("base", Source::number(0.0))
        .state(state)
}

#[test]
fn a_state_folder() {
    let folder = TempDir::new().unwrap();
    for name in ["state.json", "momentum.safetensors"] {
        let path = stored(&format!("state/v1/{name}"), || {
            let first = TempDir::new().unwrap();
            run(&round(&first)).map(|_| fs::read(first.path().join(name))).unwrap().unwrap()
        });
        fs::copy(path, folder.path().join(name)).unwrap();
    }
    let outputs = run(&round(&folder)).unwrap();
    assert_eq!(outputs.report().round, Some(2));
    crate::assert_close(outputs.values("result").unwrap(), &[0.9 * 4.0 + 4.0], 1e-15);
}

#[test]
fn aggregator_states() {
    let registry = Registry::default();
    for (name, intrinsic, contributions) in aggregations() {
        let mut fresh = registry.create(intrinsic.clone()).unwrap();
        fresh.accumulate(&contributions[0]).unwrap();
        let state =
            fs::read(stored(&format!("aggregator/v1-{name}"), || fresh.serialize())).unwrap();
        let restored =
            registry.deserialize(intrinsic, &state).unwrap_or_else(|it| panic!("{name}: {it}"));
        let [found, expected] = [restored, fresh].map(|mut aggregator| {
            aggregator.accumulate(&contributions[1]).unwrap();
            while aggregator.next_round() {
                contributions.iter().for_each(|it| aggregator.accumulate(it).unwrap());
            }
            aggregator.report()
        });
        assert_eq!(found, expected, "{name}");
    }
    let (_, intrinsic, [report, _]) = aggregations().pop().unwrap();
    let fresh = CheckpointAggregator::new(&registry, [intrinsic.clone()]).unwrap();
    fresh.accumulate(&report).unwrap();
    let state =
        fs::read(stored("aggregator/v1-checkpoint", || fresh.serialize().unwrap())).unwrap();
    let restored = CheckpointAggregator::deserialize(&registry, [intrinsic], &state).unwrap();
    assert_eq!(restored.report().unwrap(), fresh.report().unwrap());
}
