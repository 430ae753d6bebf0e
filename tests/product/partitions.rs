//! Groups that do not fit, and so are partitioned.

use aggplan::{DType, Job, Outputs, Runtime, Sink, Source};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    assert_same, normal, program, recipe, report,
    support::{npy, tensor},
    table,
};

const ALL_KINDS: &str = "input k: per_row
input w: per_row
output mean = mean(X, weights = w, by = k)
output variance = variance(X, by = k)
output spread = max(X * X, by = k) - min(X, by = k)
output median = median(X, by = k)
output trimmed = trimmed_mean(X, 1, by = k)
output of_weights = sum(w, by = k)
output median_weight = median(w, by = k)
output overall = median(X)";

fn within(bytes: u64, threads: usize, job: &Job<'_>, constraint: &str) -> Outputs {
    let runtime = Runtime::builder().memory(bytes).threads(threads).build().unwrap();
    let job = job.clone().constrain(constraint.parse().unwrap());
    runtime.optimize(&job).unwrap().run().unwrap()
}

fn is_partitioned(outputs: &Outputs) -> bool {
    let report = report(outputs);
    report["plan"]["passes"].as_array().unwrap().iter().any(|pass| pass["partition_bytes"] != 0)
}

/// Scattered ids, of which one has every other row.
fn skewed(rows: usize, groups: i64) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..rows).map(|_| if random.bool() { -7 } else { random.i64(0..groups) * 7_919_003 }).collect()
}

#[test]
fn partitions_change_no_bit() {
    // Few groups have several leaves, and many are cut again.
    assert_partitions_change_no_bit(100);
    assert_partitions_change_no_bit(1500);
}

fn assert_partitions_change_no_bit(groups: i64) {
    let rows = 70_000;
    let values = normal(0, 3 * rows);
    let keys = skewed(rows, groups);
    let weights = (0..rows).map(|row| (1 + row % 5) as f64).collect_vec();
    let job = program(ALL_KINDS)
        .input("X", Source::array(&values, &[rows, 3]).unwrap())
        .input("k", Source::array(&keys, &[rows]).unwrap())
        .input("w", Source::array(&weights, &[rows]).unwrap());
    let whole = within(256 << 20, 2, &job, "partition=off");
    assert!(!is_partitioned(&whole));
    for (bytes, threads) in [(2 << 20, 1), (4 << 20, 2), (256 << 20, 2)] {
        let partitioned = within(bytes, threads, &job, "partition=on");
        assert!(is_partitioned(&partitioned));
        assert_same(&partitioned, &whole);
    }
}

#[test]
fn missing_values_are_passed_over_in_partitions() {
    let rows = 40_000;
    let values = normal(0, rows);
    let line = |(row, key): (usize, &i64)| {
        let sometimes = if row % 3 == 0 { String::new() } else { values[row].to_string() };
        format!("id {key},{},{},{sometimes}", row % 4, values[row] + 1.0)
    };
    let lines = skewed(rows, 4000).iter().enumerate().map(line).join("\n");
    let job = program(ALL_KINDS)
        .input("X", table("in.csv", format!("k,w,a,b\n{lines}")))
        .input("k", Source::column("k"))
        .input("w", Source::column("w"));
    assert_same(
        &within(4 << 20, 2, &job, "partition=on"),
        &within(256 << 20, 2, &job, "partition=off"),
    );
}

#[test]
fn each_strip_of_wide_rows_has_partitions_of_its_own() {
    let values = (0..300 * 2500).map(|at| at * 79 % 1013).collect_vec();
    let keys = skewed(300, 40);
    let job =
        program("input k: per_row\noutput sum = sum(X, by = k)\noutput median = median(X, by = k)")
            .input("X", Source::array::<i32>(&values, &[300, 2500]).unwrap())
            .input("k", Source::array(&keys, &[300]).unwrap());
    assert_same(
        &within(16 << 20, 2, &job, "partition=on"),
        &within(256 << 20, 2, &job, "partition=off"),
    );
}

#[test]
fn a_group_that_must_fit_gets_its_room_or_names_a_budget() {
    let rows = 200_000;
    let values = normal(0, rows);
    let keys = skewed(rows, 1000);
    let job = program("input k: per_row\noutput result = mean_near_median(X, 2, by = k)")
        .input("X", Source::array(&values, &[rows, 1]).unwrap())
        .input("k", Source::array(&keys, &[rows]).unwrap());
    let run = |bytes| Runtime::builder().memory(bytes).threads(1).build()?.optimize(&job)?.run();
    let Err(aggplan::Error::Budget { least_bytes, .. }) = run(3 << 19) else { panic!("it fits") };
    assert!(least_bytes < 4 << 20);
    assert_same(&run(least_bytes).unwrap(), &within(256 << 20, 2, &job, "partition=off"));
}

#[test]
fn keys_and_groups_past_the_budget_are_read_a_few_times() {
    let rows = 400_000;
    let folder = TempDir::new().unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    let keys = (0..rows).map(|_| f64::from(random.u32(..200_000)) * 7_919_003.0).collect_vec();
    let file =
        |name, tensor| Source::file(npy(folder.path(), name, &tensor, false, false)).unwrap();
    let job = recipe("stats")
        .input("X", file("x", tensor("", DType::F64, &[rows, 2], &normal(0, 2 * rows))))
        .input("by", file("k", tensor("", DType::I64, &[rows], &keys)));
    let written = |bytes: u64, name: &str| {
        let path = |output: &str| folder.path().join(format!("{name} {output}.csv"));
        let job = job.clone().output("mean", Sink::file(path("mean")));
        let job = job.output("variance", Sink::file(path("variance")));
        let runtime = Runtime::builder().memory(bytes).threads(2).build().unwrap();
        let outputs = runtime.optimize(&job).unwrap().run().unwrap();
        (["mean", "variance"].map(|output| std::fs::read(path(output)).unwrap()), outputs)
    };
    let (tight, outputs) = written(2 << 20, "tight");
    assert!(is_partitioned(&outputs));
    assert!(outputs.report().bytes_read < 4 * 24 * rows as u64);
    assert!(tight == written(256 << 20, "roomy").0);
}
