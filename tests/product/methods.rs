//! The merge methods on small tensors, and the functions that they are made of.

use aggplan::{DType, Job, Program, Source, Tensor};
use itertools::Itertools;

use crate::{
    assert_close, assert_refused, expression, normal, program, recipe, result, run, support::tensor,
};

fn matrix(values: &[f64]) -> Vec<Tensor> {
    vec![tensor("w", DType::F64, &[2, values.len() / 2], values)]
}

/// The result of a recipe on a base of zeros.
fn merged(job: Job<'_>, rows: &[&[f64]]) -> Vec<f64> {
    let rows = rows.iter().map(|values| matrix(values)).collect_vec();
    let job = job.input("X", Source::checkpoints(&rows));
    result(&job.input("base", Source::number(0.0)))
}

#[test]
fn the_top_has_exactly_k_values_and_the_first_of_equal_ones() {
    let rows = [matrix(&[1.0, 5.0, 2.0, 2.0, 2.0, 0.0]), matrix(&[7.0; 6])];
    let top = |k: &str| {
        let text = format!("sum(tensor_top(X, {k}) * (1 + 9 * index(X)))");
        result(&expression(&text).input("X", Source::checkpoints(&rows)))
    };
    assert_eq!(top("3"), [10.0, 11.0, 11.0, 1.0, 0.0, 0.0]);
    assert_eq!(top("tensor_min(X)"), [10.0; 6]);
    assert_eq!(top("2 - index(X)"), [10.0, 1.0, 1.0, 0.0, 0.0, 0.0]);
}

#[test]
fn the_top_of_a_long_tensor_with_few_different_values_is_that_of_a_stable_sort() {
    let values = normal(3, 300_000).iter().map(|it| (it * 2.0).round()).collect_vec();
    let order = (0..values.len()).sorted_by(|&a, &b| values[b].partial_cmp(&values[a]).unwrap());
    let mut expected = vec![0.0; values.len()];
    for place in order.take(100_001) {
        expected[place] = 1.0;
    }
    let rows = [matrix(&values)];
    let job = expression("sum(tensor_top(X, 100001))").input("X", Source::checkpoints(&rows));
    assert!(result(&job) == expected);
}

#[test]
fn lines_run_along_any_axis() {
    let rows = [matrix(&[3.0, 1.0, 3.0, 0.0, 5.0, 4.0])];
    for (formula, expected) in [
        ("line_sum(X)", [7, 7, 7, 9, 9, 9]),
        ("line_max(X, axis = 0)", [3, 5, 4, 3, 5, 4]),
        ("line_rank(X, axis = 1)", [1, 0, 2, 0, 2, 1]),
        ("line_rank(X, axis = -2)", [1, 0, 0, 0, 1, 1]),
        ("line_size(X, axis = 7) + 0 * X", [3; 6]),
    ] {
        let job = expression(&format!("sum({formula})")).input("X", Source::checkpoints(&rows));
        assert_eq!(result(&job), expected.map(f64::from), "{formula}");
    }
}

#[test]
fn a_list_has_a_number_for_each_row() {
    let rows = [[1.0, 2.0], [10.0, 20.0]];
    let job =
        program("param a: per_row\noutput result = sum(X * a)").input("X", Source::rows(&rows));
    assert_eq!(result(&job.clone().param("a", vec![3.0, -1.0])), [-7.0, -14.0]);
    assert_eq!(result(&job.clone().param("a", 2)), [22.0, 44.0]);
    assert_refused(run(&job.param("a", vec![1.0; 3])), &["`a`", "3", "2 rows"]);
    let plain = recipe("ema").input("X", Source::rows(&rows)).param("decay", vec![0.5, 0.9]);
    assert_refused(run(&plain), &["`decay`"]);
}

#[test]
fn a_check_names_the_row_and_the_tensor_that_fail_it() {
    let of = |value| vec![matrix(&[1.0, 1.0]).remove(0), tensor("z", DType::F64, &[1], &[value])];
    let rows = [of(1.0), of(-4.0)];
    let text = "input X: stack\nleast = tensor_min(X)
        require(least > 0, \"too low\")\noutput result = sum(X)";
    let job = Job::new(Program::parse(text).unwrap()).input("X", Source::checkpoints(&rows));
    assert_refused(run(&job), &["too low", "\"z\""]);
}

#[test]
fn sparse_methods_keep_what_their_papers_say() {
    let a: &[f64] = &[1.0, -2.0, 3.0, 9.0];
    let b: &[f64] = &[4.0, 4.0, -4.0, 0.0];
    let ties = recipe("ties").param("density", 0.5);
    assert_eq!(merged(ties.clone(), &[a, b]), [4.0, 4.0, -4.0, 9.0]);
    assert_eq!(merged(ties.param("exact", true), &[a, b]), [4.0, 4.0, 3.0, 9.0]);
    let breadcrumbs = recipe("breadcrumbs").param("density", 0.5).param("gamma", 0.25);
    assert_eq!(merged(breadcrumbs, &[a]), [0.0, -2.0, 3.0, 0.0]);
    assert_eq!(merged(recipe("ram"), &[a, b]), [2.5, 1.0, -0.5, 9.0]);
    assert_close(&merged(recipe("ramplus_tl"), &[a, b]), &[2.5, 1.0, -0.5, 9.18], 1e-14);
    assert_eq!(merged(recipe("sce").param("density", 0.25), &[a, b]), [0.0, 0.0, 0.0, 9.0]);
}

#[test]
fn della_keeps_more_of_the_large_changes_and_all_of_their_norm() {
    let changes = (0..40_000).map(|place| f64::from(1 + place % 20_000)).collect_vec();
    let job = recipe("della_linear").param("density", 0.5).param("epsilon", 0.4);
    let kept = merged(job, &[&changes]);
    let share = |some: &[f64]| some.iter().filter(|&&it| it != 0.0).count() as f64 / 4000.0;
    assert!((share(&kept[..4000]) - 0.18).abs() < 0.03);
    assert!((share(&kept[36_000..]) - 0.82).abs() < 0.03);
    assert_close(&[kept.iter().sum()], &[changes.iter().sum()], 1e-12);
}

#[test]
fn model_stock_takes_the_cosine_of_short_changes_as_less() {
    for (scale, cosine) in [(1.0, 0.6), (1e-4, 0.03)] {
        let rows = [[scale, 0.0], [3.0 * scale, 4.0 * scale]];
        let share = cosine / (1.0 + cosine);
        for by_lines in [false, true] {
            let job = recipe("model_stock").param("filter_wise", by_lines);
            let job = job.input("X", Source::rows(&rows)).input("base", Source::number(0.0));
            assert_close(&result(&job), &[4.0 * scale * share; 2], 1e-12);
        }
    }
}

#[test]
fn spherical_methods_halve_a_right_angle() {
    let rows = [[2.0, 0.0], [0.0, 2.0]];
    for name in ["nuslerp", "multislerp", "karcher"] {
        let found = result(&recipe(name).input("X", Source::rows(&rows)));
        assert_close(&found, &[2f64.sqrt(); 2], 1e-7);
    }
}
