//! Parameters that are lists, and the recipe `quantile`.

use aggplan::{Error, Job, NonFinite, Program, Runtime, Sink, Source};
use itertools::{Itertools, iproduct};
use tempfile::TempDir;

use crate::{assert_refused, normal, program, recipe, result, run, table};

fn percentiles() -> Vec<f64> {
    (1..100).map(|percent| f64::from(percent) / 100.0).collect()
}

fn bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn a_list_has_the_bits_of_each_number_alone() {
    let shapes = [(1, 1), (7, 2500), (300, 40), (5000, 3)];
    let lists = [vec![0.5], vec![0.9, 0.0, 0.9, 1.0, 0.33], percentiles()];
    for ((rows, columns), list) in iproduct!(shapes, lists) {
        let mut values = normal(1, rows * columns);
        values[rows * columns / 2] = f64::NAN;
        let stack = Source::array(&values, &[rows, columns]).unwrap();
        let job = recipe("quantile").input("X", stack).non_finite(NonFinite::Keep);
        let outputs = run(&job.clone().param("q", list.clone())).unwrap();
        let output = outputs.get("result").unwrap();
        assert_eq!(output.shapes().collect_vec(), [[list.len(), columns]]);
        assert_eq!(output.list(), Some(("q", &list[..])));
        let found = outputs.values::<f64>("result").unwrap();
        for (&q, found) in list.iter().zip(found.chunks(columns)).step_by(list.len().div_ceil(5)) {
            assert_eq!(bits(found), bits(&result(&job.clone().param("q", q))), "{rows} {q}");
        }
    }
}

#[test]
fn many_quantiles_of_columns_that_do_not_fit_have_the_same_bits() {
    let values = normal(2, 400_000);
    let folder = TempDir::new().unwrap();
    let array = crate::support::tensor("", aggplan::DType::F64, &[200_000, 2], &values);
    let path = crate::support::npy(folder.path(), "x", &array, false, false);
    let job = recipe("quantile").input("X", Source::file(path).unwrap()).param("q", percentiles());
    let within = |bytes| Runtime::builder().memory(bytes).build()?.optimize(&job)?.run();
    let Err(Error::Budget { least_bytes, .. }) = within(1) else { panic!("it fits") };
    assert!(least_bytes < 1_600_000, "{least_bytes}");
    let tight = within(least_bytes).unwrap();
    assert_eq!(bits(tight.values("result").unwrap()), bits(&result(&job)));
}

#[test]
fn the_quantiles_of_partitioned_groups_have_the_same_bits() {
    let rows = 30_000;
    let values = normal(3, 2 * rows);
    // One key has half of the rows, which do not fit in the room of a partition.
    let keys = (0..rows as i64).map(|row| row % 2 * (row * 7919 % 1001)).collect_vec();
    for expression in ["quantile(X, q, by = k)", "quantile(row_sum(X), q, by = k)"] {
        let job =
            program(&format!("input k: per_row\nparam q: list\noutput result = {expression}"))
                .input("X", Source::array(&values, &[rows, 2]).unwrap())
                .input("k", Source::array(&keys, &[rows]).unwrap())
                .param("q", vec![0.9, 0.1, 0.5]);
        let with = |constraint: &str| result(&job.clone().constrain(constraint.parse().unwrap()));
        assert_eq!(bits(&with("partition=on")), bits(&with("partition=off")));
    }
}

#[test]
fn a_table_has_a_line_for_each_group_and_number() {
    let stack = table("in.csv", "k,q,v\nb,1,10\na,NA,7\nb,3,NA\nb,5,30\n");
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("out.csv");
    let job = recipe("quantile")
        .input("X", stack)
        .input("by", Source::column("k"))
        .param("q", vec![0.25, 1.0]);
    let outputs = run(&job).unwrap();
    let output = outputs.get("result").unwrap();
    assert_eq!(output.shapes().collect_vec(), [[2, 2, 2]]);
    assert_eq!(output.keys()[0].shape(), [2]);
    run(&job.clone().output("result", Sink::file(&path))).unwrap();
    assert_eq!(
        std::fs::read_to_string(path).unwrap(),
        "k,q_,q,v\nb,0.25,2.0,15.0\nb,1.0,5.0,30.0\na,0.25,NaN,7.0\na,1.0,NaN,7.0\n"
    );

    let path = folder.path().join("out.parquet");
    run(&job.output("result", Sink::file(&path))).unwrap();
    let sums = recipe("sum")
        .input("X", Source::file(path).unwrap())
        .input("by", Source::columns(["k", "q_"]))
        .non_finite(NonFinite::Keep);
    let values = result(&sums).into_iter().skip(1).step_by(2);
    assert_eq!(values.collect_vec(), [15.0, 30.0, 7.0, 7.0]);
}

#[test]
fn a_list_is_computed_with_and_serves_any_order_statistic() {
    let values = [1.0, 2.0, 4.0, 8.0, 100.0];
    let of = |expression: &str| {
        let job = program(&format!("param p: list\noutput result = {expression}"));
        result(&job.input("X", Source::array(&values, &[5, 1]).unwrap()).param("p", vec![2.0, 1.0]))
    };
    assert_eq!(of("quantile(X, p / 4) - median(X)"), [0.0, -2.0]);
    assert_eq!(of("quantile(row_sum(X), 1 - p / 4) * p"), [8.0, 8.0]);
    assert_eq!(of("trimmed_mean(X, p)"), [4.0, 14.0 / 3.0]);
    assert_eq!(of("mean_near_median(X, p)"), [3.0, 4.0]);
    assert_eq!(of("sum(row_sum(X) > p)"), [3.0, 4.0]);
    assert_eq!(of("max(quantile(X, p / 4))"), [4.0]);
    assert_eq!(of("quantile(X, p / 2, by = index(X) > 2, groups = 2)"), [4.0, 2.0, 100.0, 54.0]);
}

#[test]
fn mistakes_with_lists_are_named() {
    let stack = || Source::array(&[1.0, 2.0], &[2, 1]).unwrap();
    let quantile = || recipe("quantile").input("X", stack());
    assert_refused(run(&quantile()), &["`q` is missing"]);
    assert_refused(run(&quantile().param("q", 50)), &["between 0 and 1, not 50"]);
    assert_refused(run(&quantile().param("q", vec![0.5, -0.1])), &["between 0 and 1, not -0.1"]);
    assert_refused(run(&quantile().param("q", Vec::new())), &["`q` is an empty list"]);

    let source = |expression: &str| {
        format!("input X: stack\nparam p: list\nparam q: list\noutput result = {expression}")
    };
    let job = Job::new(Program::parse(&source("quantile(X, p) - quantile(X, q)")).unwrap());
    let job = job.input("X", stack()).param("p", vec![0.0, 1.0]).param("q", vec![0.0, 1.0]);
    assert_refused(run(&job), &["the lists `p` and `q` cannot be combined"]);
    for (expression, words) in [
        ("X - quantile(X, q)", "cannot have a list too"),
        ("quantile(row_sum(X) * p, p)", "must be a scalar, not a scalar value with a list"),
        ("quantile(X, p) + zeros(X, 2)", "with groups and one with a list"),
    ] {
        let mistake = Program::parse(&source(expression)).unwrap_err().to_string();
        assert!(mistake.contains(words), "{mistake}");
    }
}
