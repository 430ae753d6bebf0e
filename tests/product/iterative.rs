//! The iterative recipes against their definitions.

use aggplan::{DType, Job, Outputs, Source};
use itertools::Itertools;

use crate::{
    assert_close, assert_refused, normal, recipe, result, run,
    support::{floats, tensor},
};

fn column(values: &[f64]) -> Source<'_> {
    Source::array(values, &[values.len(), 1]).unwrap()
}

fn get(outputs: &Outputs, name: &str) -> Vec<f64> {
    floats(&outputs.get(name).unwrap().tensors()[0])
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}

#[test]
fn the_geometric_median_settles_or_warns() {
    let job = recipe("geometric_median").input("X", column(&[0.0, 100.0, 101.0, 102.0, 103.0]));
    assert_close(&result(&job.clone().param("tolerance", 1e-10)), &[101.0], 1e-6);
    assert_close(
        &result(&job.clone().input("weights", Source::numbers(&[9.0, 1.0, 1.0, 1.0, 1.0]))),
        &[0.0],
        1e-5,
    );
    assert_eq!(result(&job.clone().param("steps", 0)), [81.2]);
    assert!(
        run(&job.param("steps", 2)).unwrap().report().warnings[0].contains("not met in 2 steps")
    );
}

#[test]
fn robust_recipes_return_identical_rows_and_carry_integers() {
    let weights = normal(0, 30_000);
    let rows = [7.0, 9.0, 8.0].map(|steps| {
        [tensor("steps", DType::I64, &[], &[steps]), tensor("w", DType::F32, &[30_000], &weights)]
    });
    for job in
        [recipe("geometric_median"), recipe("krum").param("faulty", 0).param("keep_count", 3)]
    {
        let outputs = run(&job.input("X", Source::checkpoints(&rows))).unwrap();
        assert_eq!(outputs.get("result").unwrap().tensors(), &rows[2]);
    }
}

#[test]
fn krum_scores_each_row_by_its_nearest_neighbors() {
    let job = recipe("krum").input("X", column(&[0.0, 1.0, 2.0, 6.0, 9.0])).param("faulty", 1);
    let outputs = run(&job).unwrap();
    assert_eq!(
        (get(&outputs, "result"), get(&outputs, "scores")),
        (vec![1.0], vec![5.0, 2.0, 5.0, 25.0, 58.0])
    );
    assert_eq!(result(&job.clone().param("keep_count", 2)), [0.5]);
    assert_eq!(result(&job.clone().param("neighbors", 4)), [2.0]);
    assert_refused(run(&job.clone().param("faulty", 2)), &["faulty = 2", "7 rows"]);
    assert_refused(run(&job.param("keep_count", 6)), &["keep_count"]);
}

#[test]
fn krum_reads_little_of_the_rows_that_it_does_not_keep() {
    let (folder, x) = (
        tempfile::TempDir::new().unwrap(),
        tensor("", DType::F32, &[32, 40_000], &normal(0, 32 * 40_000)),
    );
    let source = Source::file(crate::support::npy(folder.path(), "x", &x, false, false)).unwrap();
    let outputs = run(&recipe("krum")
        .input("X", source)
        .param("faulty", 3)
        .constrain("cache=none".parse().unwrap()))
    .unwrap();
    let best = get(&outputs, "scores").into_iter().position_min_by(f64::total_cmp).unwrap();
    assert_eq!(get(&outputs, "result"), floats(&x)[best * 40_000..][..40_000]);
    assert!(outputs.report().bytes_read < x.bytes().len() as u64 * 3 / 2 + 1);
}

#[test]
fn kmeans_finds_clusters_and_an_empty_one_keeps_its_center() {
    let job = recipe("kmeans").input("X", column(&[0.0, 2.0, 10.0, 12.0])).param("k", 3);
    let outputs = run(&job.clone().input("start", column(&[0.0, 99.0, 2.0]))).unwrap();
    assert_eq!(
        ["centers", "labels", "inertia"].map(|name| get(&outputs, name)),
        [vec![1.0, 99.0, 11.0], vec![0.0, 0.0, 2.0, 2.0], vec![4.0]]
    );
    assert_refused(run(&job.clone().input("start", column(&[0.0, 1.0]))), &["`start`", "3 groups"]);
    assert_refused(run(&job.param("k", 5)), &["number of rows"]);

    let blobs = normal(1, 800)
        .iter()
        .zip(0..)
        .map(|(noise, at)| noise + f64::from(50 * (at % 8)))
        .collect_vec();
    for seed in 0..8 {
        let outputs =
            run(&recipe("kmeans").input("X", column(&blobs)).param("k", 8).param("seed", seed))
                .unwrap();
        assert!(get(&outputs, "inertia")[0] < 900.0, "seed {seed}");
    }
    let same = run(&recipe("kmeans").input("X", column(&[4.0; 5])).param("k", 3)).unwrap();
    assert_eq!(get(&same, "inertia"), [0.0]);
}

/// Columns of very different scales and offsets.
fn features() -> Vec<Vec<f64>> {
    normal(2, 900).chunks(3).map(|row| vec![row[0], 1e3 * row[1] + 1e4, 1e-2 * row[2]]).collect()
}

fn fit<'a>(name: &str, x: &'a [Vec<f64>], y: &[f64]) -> Job<'a> {
    recipe(name).input("X", Source::rows(x)).input("y", Source::numbers(y))
}

/// Asserts that the errors are at right angles to each column, but for the penalty.
#[track_caller]
fn assert_minimum(
    outputs: &Outputs,
    x: &[Vec<f64>],
    y: &[f64],
    (l2, has_intercept): (f64, bool),
    link: fn(f64) -> f64,
) {
    let (w, b) = (get(outputs, "coefficients"), get(outputs, "intercept")[0]);
    let errors = x.iter().zip(y).map(|(row, y)| link(dot(row, &w) + b) - y).collect_vec();
    for (at, weight) in w.iter().enumerate() {
        let column = x.iter().map(|row| row[at]).collect_vec();
        assert!(
            (dot(&column, &errors) + l2 * weight).abs()
                < 1e-6 * (1.0 + dot(&column, &column).sqrt()),
            "column {at}"
        );
    }
    assert!(if has_intercept { errors.iter().sum::<f64>().abs() < 1e-5 } else { b == 0.0 });
    assert!(outputs.report().warnings.is_empty());
}

#[test]
fn the_regressions_reach_their_minimum() {
    let x = features();
    let y = x
        .iter()
        .zip(normal(3, 300))
        .map(|(row, noise)| dot(row, &[1.0, 1e-3, 50.0]) - 10.0 + noise)
        .collect_vec();
    let classes = y.iter().map(|&y| f64::from(y > 0.0)).collect_vec();
    for settings @ (l2, has_intercept) in [(0.0, true), (3.0, true), (3.0, false)] {
        let run =
            |job: Job<'_>| run(&job.param("l2", l2).param("fit_intercept", has_intercept)).unwrap();
        assert_minimum(&run(fit("linear_regression", &x, &y)), &x, &y, settings, |score| score);
        let outputs = run(fit("logistic_regression", &x, &classes));
        assert_minimum(&outputs, &x, &classes, settings, |score| 1.0 / (1.0 + (-score).exp()));
        let signs = classes.iter().map(|class| 2.0 * class - 1.0).collect_vec();
        assert!(run(fit("logistic_regression", &x, &signs)).iter().eq(outputs.iter()));
    }
    assert_refused(run(&fit("logistic_regression", &x, &y)), &["y must be"]);
}

#[test]
fn a_constant_or_repeated_column_does_not_upset_a_linear_fit() {
    let x = features().iter().map(|row| vec![row[0], 7.0, row[0], row[1]]).collect_vec();
    let y = x.iter().map(|row| 2.0 * row[0] + 0.5 * row[3] + 3.0).collect_vec();
    let outputs = run(&fit("linear_regression", &x, &y)).unwrap();
    assert_close(
        &["coefficients", "intercept", "r_squared"].map(|name| get(&outputs, name)).concat(),
        &[1.0, 0.0, 1.0, 0.5, 3.0, 1.0],
        1e-9,
    );
}
