//! Opens a sample of everything that a release stores.
//!
//! No file of a released version may change. With `AGGPLAN_SAMPLES=add`, those that are missing are written.

use std::{fs, path::PathBuf};

use aggplan::{
    Arrivals, DType, Error, Job, Machine, PinnedPlan, Program, Recipe, Result, SavedRound, Source,
    StateFolder, TensorSpec,
    aggregators::{CheckpointAggregator, Registry},
    coordinator::{Interceptor, Iteration},
};
use tempfile::TempDir;

use crate::{
    recipe, result, run, runtime,
    samples::{ROWS, aggregations, contribution, looping_job, open_round, sample},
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
    let released = |name| Job::new(before_correction(name).unwrap());
    let by_tensors = crate::expression("mean(X / (1 + tensor_norm(X)))");
    let by_tensors = by_tensors.constrain("sweep=tensors".parse().unwrap());
    let by_keys = |name, table, constraint: &str| {
        let job = recipe(name).input("X", of(table)).input("by", Source::column("k"));
        job.constrain(constraint.parse().unwrap())
    };
    for (name, job) in [
        ("v1-loop", looping_job()),
        ("v2-loop", looping_job()),
        ("v3-loop", looping_job()),
        ("v3-tensors", by_tensors.clone().input("X", models.clone())),
        ("v4-loop", looping_job()),
        ("v4-tensors", by_tensors.input("X", models.clone())),
        ("v4-partitions", by_keys("median", "csv/plain.csv", "partition=on")),
        ("v4-survey", by_keys("sum", "parquet/snappy.parquet", "cache=none")),
        ("v4-products", recipe("pca").input("X", Source::rows(&ROWS)).param("k", 2)),
        ("v1-checkpoints", recipe("median").input("X", models)),
        ("v1-array", released("kmeans").input("X", array).param("k", 2)),
        (
            "v1-keys",
            recipe("stats").input("X", of("csv/plain.csv")).input("by", Source::column("k")),
        ),
        (
            "v1-sparse",
            recipe("mean").input("X", sparse).constrain("format=sparse".parse().unwrap()),
        ),
        ("v1-gram", released("geometric_median").input("X", Source::rows(&ROWS)).param("steps", 9)),
    ] {
        let path = stored(&format!("plan/{name}.json"), || {
            let plans = runtime().optimize(&job).unwrap().alternatives(200);
            plans
                .iter()
                .find(|it| name != "v1-gram" || it.explain().contains("Gram"))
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

/// The recipe as the first release had it, if it has been corrected or extended since.
fn before_correction(name: &str) -> Option<Program> {
    let text = fs::read_to_string(format!("tests/product/recipes-v1/{name}.agg")).ok()?;
    Some(Program::parse(&text).unwrap())
}

/// A saved loop of a recipe belongs to this checksum, so a recipe stays as it is or knows what it corrects.
#[test]
fn the_programs_of_recipes() {
    for line in fs::read_to_string(sample("recipes-v1.txt")).unwrap().lines() {
        let (name, identity) = line.split_once(' ').unwrap();
        let identity = identity.parse().unwrap();
        let now = Recipe::named(name).unwrap().program().unwrap();
        match before_correction(name) {
            Some(then) if now.saved_identity(|_| false) != now.identity() => {
                assert_eq!(then.identity(), identity, "{name}");
                assert_eq!(now.saved_identity(|it| then.inputs().contains(it)), identity, "{name}");
                assert_ne!(now.saved_identity(|_| true), identity, "{name}");
            }
            Some(then) => {
                assert_eq!(then.identity(), identity, "{name}");
                // A default of patterns is no part of an identity.
                let is_known = now.identity() == identity || now.outdates(Some(identity));
                assert!(is_known && now.outdates(None), "{name}");
            }
            None => assert_eq!(now.identity(), identity, "{name}"),
        }
    }
}

#[test]
fn the_programs_of_the_second_release() {
    let path = stored("recipes-v2.txt", || {
        let line = |it: &Recipe| format!("{} {}\n", it.name(), it.program().unwrap().identity());
        Recipe::all().iter().map(line).collect::<String>()
    });
    for line in fs::read_to_string(path).unwrap().lines() {
        let (name, identity) = line.split_once(' ').unwrap();
        let identity = identity.parse().unwrap();
        let now = Recipe::named(name).unwrap().program().unwrap();
        assert!(now.identity() == identity || now.outdates(Some(identity)), "{name}");
    }
}

#[test]
fn a_recipe_that_gained_an_input_keeps_its_pinned_plans_and_its_bits() {
    let weights = || Source::numbers(&[1.5; ROWS.len()]);
    let variants: [(&str, &dyn Fn(Job<'static>) -> Job<'static>); 7] = [
        ("sum", &|job| job),
        ("sum", &|job| job.param("exact", true)),
        ("mean", &|job| job),
        ("mean", &|job| job.input("weights", Source::number(2.0))),
        ("mean", &|job| job.input("weights", weights())),
        ("mean", &|job| job.input("weights", weights()).param("exact", true)),
        ("median", &|job| job),
    ];
    for (name, varied) in variants {
        let then = varied(median_of_rows(before_correction(name).unwrap()));
        let now = varied(recipe(name).input("X", Source::rows(&ROWS)));
        let outputs = run(&now.pinned(runtime().optimize(&then).unwrap().pin())).unwrap();
        assert!(outputs.report().warnings.is_empty(), "{name}");
        assert_eq!(outputs.values::<f64>("result").unwrap(), result(&then), "{name}");
    }
}

#[test]
fn a_recipe_that_gained_an_input_merges_its_saved_rounds() {
    let specs = [TensorSpec::new("w", DType::F64, &[6]), TensorSpec::new("n", DType::I64, &[])];
    for name in ["sum", "mean", "median"] {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("round");
        let released = Job::new(before_correction(name).unwrap());
        let then = Arrivals::start(&runtime(), released, &specs, 4).unwrap();
        for row in 0..3 {
            then.add(contribution(row)).unwrap();
        }
        then.save(&path).unwrap();
        let expected = then.finish().unwrap();

        let now = open_round(&runtime(), name).unwrap();
        now.merge(SavedRound::open(&path).unwrap()).unwrap();
        assert_eq!(now.finish().unwrap().get("result").unwrap(), expected.get("result").unwrap());

        let by_keys = recipe(name).input("by", Source::column("site"));
        let by_keys = Arrivals::start(&runtime(), by_keys, &specs, 4).unwrap();
        let refusal = by_keys.merge(SavedRound::open(&path).unwrap()).unwrap_err().to_string();
        assert!(refusal.contains("saved for"), "{refusal}");
    }
}

#[test]
fn bulyan_selects_the_rows_that_its_released_text_did() {
    let mut random = fastrand::Rng::with_seed(5);
    // Few different values make equal rows, distances and scores. The largest make infinite distances.
    let choices: [&[f64]; 3] = [&[0.0, 1.0], &[0.1, 0.2, 0.3, 0.7], &[0.1, 0.2, 0.3, 0.4, 1e200]];
    for (choices, (rows, faulty)) in
        itertools::iproduct!(choices, [(3, 0), (9, 0), (7, 1), (40, 9)])
    {
        let values: Vec<f64> = (0..3 * rows).map(|_| *random.choice(choices).unwrap()).collect();
        let stack = Source::array(&values, &[rows, 3]).unwrap();
        let of = |job: Job<'static>| result(&job.input("X", stack.clone()).param("faulty", faulty));
        assert_eq!(of(recipe("bulyan")), of(Job::new(before_correction("bulyan").unwrap())));
    }
}

fn median_of_rows(program: Program) -> Job<'static> {
    Job::new(program).input("X", Source::rows(&ROWS))
}

#[test]
fn a_plan_that_was_pinned_before_a_correction_is_planned_again() {
    let now = median_of_rows(Recipe::named("geometric_median").unwrap().program().unwrap());
    let then = median_of_rows(before_correction("geometric_median").unwrap());
    let of_version_1 = PinnedPlan::read(sample("plan/v1-gram.json")).unwrap();
    for pinned in [of_version_1, runtime().optimize(&then).unwrap().pin()] {
        let outputs = run(&now.clone().pinned(pinned)).unwrap();
        assert!(outputs.report().warnings[0].contains("planned again"));
        assert_eq!(outputs.values::<f64>("result").unwrap(), result(&now));
    }
    let of_another_program = runtime().optimize(&looping_job()).unwrap().pin();
    crate::assert_refused(run(&now.pinned(of_another_program)), &["pinned plan cannot be used"]);
}

#[test]
fn a_loop_that_was_saved_before_a_correction_starts_over() {
    let folder = TempDir::new().unwrap();
    let then = median_of_rows(before_correction("geometric_median").unwrap());
    run(&then.resume_dir(folder.path())).unwrap();
    let now = median_of_rows(Recipe::named("geometric_median").unwrap().program().unwrap());
    let saving = now.clone().resume_dir(folder.path());
    let outputs = run(&saving).unwrap();
    assert!(outputs.report().warnings[0].contains("starts over"));
    assert_eq!(outputs.report().resumed_from, 0);
    assert_eq!(outputs.values::<f64>("result").unwrap(), result(&now));
    let again = run(&saving).unwrap();
    assert!(again.report().resumed_from > 0 && again.report().warnings.is_empty());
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

#[test]
fn saved_rounds() {
    for (name, recipe) in [("v1-folded", "clipped_mean"), ("v1-rows", "median")] {
        let with = |rows: std::ops::Range<usize>| {
            let round = open_round(&runtime(), recipe).unwrap();
            rows.for_each(|row| round.add(contribution(row)).unwrap());
            round
        };
        let path = stored(&format!("round/{name}"), || {
            let folder = TempDir::new().unwrap();
            with(0..3).save(folder.path().join("round")).unwrap();
            fs::read(folder.path().join("round")).unwrap()
        });
        let resumed = with(0..0);
        resumed.merge(SavedRound::open(path).unwrap()).unwrap();
        resumed.add(contribution(3)).unwrap();
        for (found, expected) in
            resumed.finish().unwrap().into_iter().zip(with(0..4).finish().unwrap())
        {
            assert_eq!(found.tensors(), expected.tensors());
        }
    }
}
