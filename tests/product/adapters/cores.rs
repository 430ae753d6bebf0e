//! Jobs that run on the adapters' small cores, and never form a weight.

use std::sync::Arc;

use aggplan::{BlockFormat, Constraint, Error, Exec, Job, NonFinite, Runtime, Source};
use itertools::{Itertools, iproduct};
use serde_json::json;

use super::{
    FORMATS, Matrix, Pair, Shelf, assert_same, matrix, on_products, pairs, product, random, rank,
    source, stored, tensors, truncated,
};
use crate::{assert_refused, double::Double, program, recipe, run, runtime};

fn rules() -> Vec<Job<'static>> {
    vec![
        recipe("mean").input("weights", Source::numbers(&[1.0, 2.0, 0.0, 4.0, 5.0])),
        recipe("clipped_mean").input("base", Source::number(0.0)).param("bound", 50.0),
        recipe("centered_clip").input("base", Source::number(0.0)).param("bound", 50.0),
        recipe("krum").param("faulty", 1.0),
        recipe("geometric_median"),
        recipe("karcher"),
        recipe("task_arithmetic").input("base", Source::number(0.0)),
    ]
}

#[test]
fn rules_give_on_cores_what_they_give_on_products_in_any_gauge() {
    let shelf = Shelf::new();
    let mut pairs = (0..5).map(|at| Pair::new(at, [40, 30], 1 + at as usize % 3)).collect_vec();
    // Clients start from one A, and one may be far off.
    pairs[3].down = pairs[0].down.clone();
    pairs[4].up *= 1024.0;
    let products = pairs.iter().map(Pair::product).collect_vec();
    let regauged = pairs.iter().map(|pair| {
        let rank = pair.down.nrows();
        let mixing = random(7, rank, rank) + Matrix::identity(rank, rank) * 4.0;
        Pair { up: &pair.up * &mixing, down: mixing.try_inverse().unwrap() * &pair.down }
    });
    let regauged = regauged.collect_vec();
    for (pairs, job, format) in iproduct!([&pairs, &regauged], rules(), FORMATS) {
        let expected = matrix(&on_products(&job, &products).get("result").unwrap().tensors()[0]);
        let job = job.input("X", shelf.plain(pairs)).constrain(Constraint::Format(format));
        assert_same(&product(&run(&job).unwrap(), "q"), &expected);
    }
}

#[test]
fn a_base_stays_out_of_the_cores_unless_a_norm_needs_it() {
    let shelf = Shelf::new();
    let pairs = pairs(5, [40, 30], 2);
    let weight = random(99, 40, 30);
    let other = random(98, 3, 3);
    let base =
        shelf.model("base", json!({}), &[stored("q.weight", &weight), stored("k.weight", &other)]);
    let models = pairs.iter().map(|pair| &weight + pair.product()).collect_vec();
    let cases = [
        (recipe("krum").param("faulty", 1.0), false, true),
        (recipe("clipped_mean").param("bound", 40.0), true, true),
        (recipe("task_arithmetic"), true, true),
        (recipe("sum"), false, false),
        (recipe("ties").param("density", 0.5), true, false),
    ];
    for (job, reads_base, has_cores) in cases {
        let dense_base = Source::tensors([stored("q.weight", &weight)]);
        let dense = if reads_base { job.clone().input("base", dense_base) } else { job.clone() };
        let expected = matrix(&on_products(&dense, &models).get("result").unwrap().tensors()[0]);
        let job = job.input("X", shelf.plain(&pairs)).input("base", source(&base));
        let on_cores = job.clone().constrain(Constraint::Format(BlockFormat::LowRank));
        assert_eq!(runtime().optimize(&on_cores).is_ok(), has_cores);
        let job = if has_cores { on_cores } else { job };
        let outputs = run(&job).unwrap();
        assert_same(&matrix(tensors(&outputs)["q.weight"]), &expected);
        if has_cores {
            assert_eq!(matrix(tensors(&outputs)["k.weight"]), other);
        }
        let cut = run(&job.rank(3)).unwrap();
        let distance = (product(&cut, "q") - truncated(&(&expected - &weight), 3)).amax();
        assert!(distance < 1e-4, "{distance}");
    }
}

#[test]
fn a_weight_is_never_formed() {
    let shelf = Shelf::new();
    let pairs = pairs(5, [30_000, 30_000], 1);
    let rows = shelf.plain(&pairs);
    for job in rules() {
        let job = job.input("X", rows.clone());
        let plan = runtime().optimize(&job).unwrap();
        assert!(plan.explain().contains("Cores: ") && plan.may_change_rounding());
        assert!(rank(&plan.run().unwrap(), "q") <= 5);
    }
}

#[test]
fn a_nan_spoils_only_its_own_row() {
    let shelf = Shelf::new();
    let mut pairs = pairs(3, [40, 30], 2);
    pairs[1].down[(0, 3)] = f64::NAN;
    for format in FORMATS {
        let job =
            recipe("mean").input("X", shelf.plain(&pairs)).constrain(Constraint::Format(format));
        assert_refused(run(&job), &["lora1", "q.weight", "NaN"]);
        let outputs = run(&job.non_finite(NonFinite::Drop)).unwrap();
        assert_same(&product(&outputs, "q"), &((pairs[0].product() + pairs[2].product()) / 2.0));
    }
}

#[test]
fn only_sums_norms_and_products_run_on_cores() {
    let shelf = Shelf::new();
    let rows = shelf.plain(&pairs(3, [40, 30], 2));
    let has_cores = |body: &str| {
        let job = program(body).input("X", rows.clone());
        runtime().optimize(&job.constrain(Constraint::Format(BlockFormat::LowRank))).is_ok()
    };
    for value in ["row_sum(X ^ 2) / size(X)", "dot(X, X)", "tensor_dot(X, sum(X))", "sqdist(X, X)"]
    {
        assert!(has_cores(&format!("output o = {value}")), "{value}");
    }
    let others =
        ["row_sum(X)", "row_norm(X + 1)", "row_max(abs(X))", "dot(X, index(mean(X)))", "X * 2"];
    for value in others {
        assert!(!has_cores(&format!("output o = {value}")), "{value}");
    }
    let with = |check: &str| {
        format!("{check}(row_max(abs(mean(X))) < 1e-3, \"small\")\noutput o = row_norm(X)")
    };
    assert!(has_cores(&with("warn")) && !has_cores(&with("require")));
}

#[test]
fn the_least_budget_and_any_threads_give_the_same_bits() {
    let shelf = Shelf::new();
    let pairs = pairs(3, [130, 90], 3);
    let base = shelf.model("base", json!({}), &[stored("q.weight", &random(9, 130, 90))]);
    let on_base = |job: Job<'static>| job.input("base", source(&base));
    for job in
        [recipe("geometric_median"), on_base(recipe("mean")), on_base(recipe("median")).rank(2)]
    {
        let job = job.input("X", shelf.plain(&pairs)).reproducible();
        let within = |bytes| Runtime::builder().memory(bytes).threads(1).build().unwrap();
        let Err(Error::Budget { least_bytes, .. }) = within(1000).optimize(&job) else {
            panic!("it fits")
        };
        let tight = within(least_bytes).optimize(&job).unwrap().run().unwrap();
        assert!(tight.iter().eq(run(&job).unwrap().iter()));
    }
}

#[test]
fn executors_make_the_tiles_of_adapters_too() {
    let shelf = Shelf::new();
    let base = shelf.model("base", json!({}), &[stored("q.weight", &random(9, 130, 90))]);
    let rows = shelf.plain(&pairs(3, [130, 90], 3));
    let job = recipe("median").input("X", rows).input("base", source(&base));
    let cluster = Runtime::builder().cluster(Arc::new(Double::new(false))).build().unwrap();
    let remote = job.clone().constrain(Constraint::Exec(Exec::Cluster));
    let outputs = cluster.optimize(&remote).unwrap().run().unwrap();
    assert!(outputs.iter().eq(run(&job).unwrap().iter()));
}
