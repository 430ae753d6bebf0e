//! The two regressions, on tidy columns and on those that are made to hurt them.

use aggplan::{Job, Outputs, Source};
use itertools::Itertools;

use crate::{assert_close, assert_refused, normal, recipe, run, support::floats};

fn get(outputs: &Outputs, name: &str) -> Vec<f64> {
    floats(&outputs.get(name).unwrap().tensors()[0])
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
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

const ROWS: usize = 500;

/// A table that is hard to fit, beside a tame one whose columns can make the same predictions.
struct Disguise {
    name: &'static str,
    hard: Vec<Vec<f64>>,
    tame: Vec<Vec<f64>>,
}

fn disguises() -> Vec<Disguise> {
    let draws = normal(5, ROWS * 2);
    let of = |name, hard: fn(f64, f64) -> Vec<f64>, tame: fn(f64, f64) -> Vec<f64>| Disguise {
        name,
        hard: draws.chunks(2).map(|pair| hard(pair[0], pair[1])).collect(),
        tame: draws.chunks(2).map(|pair| tame(pair[0], pair[1])).collect(),
    };
    let both = |a, b| vec![a, b];
    vec![
        of(
            "powers of a year",
            |a, _| (1..=4).map(|power| (2005.0 + 5.0 * a).powi(power)).collect(),
            |a, _| (1..=4).map(|power| a.powi(power)).collect(),
        ),
        of("start and end", |a, b| vec![1.7e9 + 1e7 * a, 1.7e9 + 1e7 * a + 5.0 + b], both),
        of("nearly repeated", |a, b| vec![a, a + 1e-8 * b], both),
        of("dependent", |a, b| vec![a + 1e6, b + 1e6, 0.3 * (a + 1e6) + 0.7 * (b + 1e6)], both),
        of("far from 0", |a, b| vec![a + 1e10, b - 1e7], both),
        of("of all sizes", |a, b| vec![a * 1e-100, b * 1e100], both),
        of("constant but for rounding", |a, b| vec![a, b, (a + 0.3) - a], both),
    ]
}

/// Depends on each tame column, and on chance.
fn scores(tame: &[Vec<f64>]) -> Vec<f64> {
    let signal = |row: &Vec<f64>| dot(row, &[1.0, -1.0, -0.3, 0.2][..row.len()]);
    tame.iter().zip(normal(6, ROWS)).map(|(row, noise)| signal(row) + noise).collect()
}

/// The share of the variance that Gram and Schmidt's method explains.
fn r_squared(x: &[Vec<f64>], y: &[f64]) -> f64 {
    let mut basis: Vec<Vec<f64>> = Vec::new();
    let without = |basis: &[Vec<f64>], mut values: Vec<f64>| {
        for vector in basis {
            let share = dot(&values, vector) / dot(vector, vector);
            values.iter_mut().zip(vector).for_each(|(value, part)| *value -= share * part);
        }
        values
    };
    basis.push(vec![1.0; x.len()]);
    let centered = without(&basis, y.into());
    for column in 0..x[0].len() {
        basis.push(without(&basis, x.iter().map(|row| row[column]).collect()));
    }
    let errors = without(&basis, y.into());
    1.0 - dot(&errors, &errors) / dot(&centered, &centered)
}

#[test]
fn a_linear_fit_sees_through_hard_columns() {
    for Disguise { name, hard, tame } in disguises() {
        let y = scores(&tame);
        let outputs = run(&fit("linear_regression", &hard, &y)).unwrap();
        let (found, best) = (get(&outputs, "r_squared")[0], r_squared(&tame, &y));
        assert!((found - best).abs() < 1e-5, "{name}: {found}, not {best}");
        assert_eq!(outputs.report().warnings, [""; 0], "{name}");
    }
}

#[test]
fn a_linear_fit_takes_columns_whose_squares_are_out_of_range() {
    let tame = features();
    let y = tame.iter().map(|row| dot(row, &[1.0, 2.0, 3.0])).collect_vec();
    let sizes = [1e200, 1e-200, 1.0];
    let scaled = |row: &Vec<f64>| row.iter().zip(sizes).map(|(it, size)| it * size).collect_vec();
    let hard = tame.iter().map(scaled).collect_vec();
    let coefficients = get(&run(&fit("linear_regression", &hard, &y)).unwrap(), "coefficients");
    assert_close(&scaled(&coefficients), &[1.0, 2.0, 3.0], 1e-8);
    let classes = y.iter().map(|&y| f64::from(y > 2e4)).collect_vec();
    assert_refused(run(&fit("logistic_regression", &hard, &classes)), &["too large or too small"]);
}

#[test]
fn a_logistic_fit_sees_through_hard_columns() {
    for Disguise { name, hard, tame } in disguises() {
        let classes = scores(&tame).iter().map(|&score| f64::from(score > 0.0)).collect_vec();
        let [found, best] = [&hard, &tame].map(|x| {
            let outputs = run(&fit("logistic_regression", x, &classes).param("l2", 0)).unwrap();
            assert_eq!(outputs.report().warnings, [""; 0], "{name}");
            get(&outputs, "loss")[0]
        });
        assert!((found - best).abs() < 1e-2, "{name}: {found}, not {best}");
    }
}

#[test]
fn a_logistic_fit_without_an_answer_warns() {
    let warnings = |x: [f64; 4], y: [f64; 4], l2: f64| {
        let x = x.map(|value| vec![value]);
        let outputs = run(&fit("logistic_regression", &x, &y).param("l2", l2)).unwrap();
        outputs.report().warnings.join("; ")
    };
    let halves = [0.0, 0.0, 1.0, 1.0];
    assert!(warnings([1.0, 2.0, 3.0, 4.0], halves, 0.0).contains("separable"));
    assert!(warnings([1.0, 2.0, 2.0, 3.0], halves, 0.0).contains("separable"));
    assert!(warnings([1.0, 2.0, 3.0, 4.0], [1.0; 4], 1.0).contains("one class"));
    assert_eq!(warnings([1.0, 2.0, 3.0, 4.0], halves, 1.0), "");
    assert_eq!(warnings([1.0, 3.0, 2.0, 4.0], halves, 0.0), "");
}
