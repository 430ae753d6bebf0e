//! Caches, formats, rewrites, spills and rounds, seen through the results and the bytes that are read.

use aggplan::{DType, Job, Outputs, Runtime, Sink, Source};
use tempfile::TempDir;

use crate::{
    assert_close, assert_refused, expression, normal, program, recipe,
    support::{npy, tensor},
};

const DESCENT: &str =
    "w = zeros(X)\nrepeat 30 { w = w - mean(X * (sigmoid(dot(X, w)) - 0.7)) }\noutput result = w";

fn file(folder: &TempDir, shape: &[usize], values: &[f64]) -> Source<'static> {
    Source::file(npy(folder.path(), "x", &tensor("", DType::F64, shape, values), false, false))
        .unwrap()
}

/// The plan and the outputs.
fn within(kib: u64, job: &Job<'_>) -> (String, Outputs) {
    let plan =
        Runtime::builder().memory(kib << 10).threads(2).build().unwrap().optimize(job).unwrap();
    (plan.explain(), plan.run().unwrap())
}

fn values(outputs: &Outputs) -> &[f64] {
    outputs.values("result").unwrap()
}

#[test]
fn a_loop_reads_less_as_more_of_its_input_fits() {
    let (folder, x) = (TempDir::new().unwrap(), normal(0, 1 << 19));
    let job = program(DESCENT).input("X", file(&folder, &[1 << 13, 64], &x));
    let runs = [500, 3000, 8000].map(|kib| within(kib, &job).1);
    let scans =
        runs.each_ref().map(|it| it.report().bytes_read as f64 / size_of_val(&x[..]) as f64);
    assert!(scans[0] == 30.0 && (8.0..20.0).contains(&scans[1]) && scans[2] == 1.0, "{scans:?}");
    assert!(runs.iter().all(|it| values(it) == values(&runs[0])));
}

fn mostly_zero(count: usize) -> Vec<f64> {
    normal(1, count).into_iter().map(|value| if value > 2.3 { value } else { 0.0 }).collect()
}

#[test]
fn mostly_zero_data_is_made_sparse_for_a_loop_and_not_for_one_pass() {
    let x = mostly_zero(2000 * 500);
    let source = Source::array(&x, &[2000, 500]).unwrap();
    let job = program(DESCENT).input("X", source.clone());
    let ((text, sparse), (dense_text, dense)) =
        (within(9000, &job), within(9000, &job.clone().reproducible()));
    assert!(
        text.contains("sparse blocks")
            && text.contains("may change rounding")
            && !dense_text.contains("sparse")
    );
    assert_close(values(&sparse), values(&dense), 1e-13);
    assert!(
        !within(9000, &expression("mean(X * dot(X, max(X)))").input("X", source))
            .0
            .contains("sparse")
    );
}

#[test]
fn a_sample_that_misleads_costs_time_and_nothing_else() {
    let (rows, columns) = (2000, 500);
    // The sample takes a few rows, and reads them here as all 0.
    let sampled = |row: usize| {
        (0..31).any(|piece| row.abs_diff((1998.0 * (f64::from(piece) + 0.5) / 31.0) as usize) < 3)
    };
    let x: Vec<f64> = normal(2, rows * columns)
        .iter()
        .enumerate()
        .map(|(at, value)| value / 20.0 * f64::from(!sampled(at / columns)))
        .collect();
    let job = program(DESCENT).input("X", Source::array(&x, &[rows, columns]).unwrap());
    let (text, outputs) = within(2000, &job);
    assert!(text.contains(" 0.0% not 0") && text.contains("sparse blocks"), "{text}");
    assert_close(values(&outputs), values(&within(2000, &job.reproducible()).1), 1e-13);
}

#[test]
fn sparse_rows_give_way_where_a_zero_would_not_stay_zero() {
    let job = expression("sum(X / row_sum(X))").input("X", Source::rows(&[[0.0, 0.0], [1.0, 0.0]]));
    let outputs = within(9000, &job.constrain("format=sparse".parse().unwrap())).1;
    assert!(
        values(&outputs).iter().all(|value| value.is_nan())
            && outputs.report().warnings[0].contains("format=dense")
    );
    let job = expression("sum(exp(X))")
        .input("X", Source::rows(&[[0.0]]))
        .constrain("format=sparse".parse().unwrap());
    assert_refused(crate::run(&job), &["format check", "exp(X)"]);
}

#[test]
fn a_loop_of_weighted_sums_takes_the_gram_form() {
    let clipping = "input base: per_column\nz = base\nrepeat 20 { z = z + mean((X - z) * minimum(1, 9 / row_norm(X - z))) }\noutput result = z";
    let power = "z = mean(X)\nrepeat 20 {\nz = sum(X * dot(X, z))\nz = z / row_norm(z)\n}\noutput result = z";
    let (folder, base) = (TempDir::new().unwrap(), normal(4, 50_000));
    let x: Vec<f64> = normal(3, 6 * 50_000)
        .iter()
        .zip(0..)
        .map(|(value, at)| 1e3 + value * f64::from(1 + at / 50_000))
        .collect();
    let x = file(&folder, &[6, 50_000], &x);
    for job in [
        program(clipping).input("base", Source::rows([&base])),
        program(power),
        recipe("geometric_median").param("tolerance", 0).param("steps", 20),
    ] {
        let job = job.input("X", x.clone());
        let ((text, rewritten), (plain_text, plain)) =
            (within(2300, &job), within(2300, &job.clone().reproducible()));
        assert!(
            text.contains("Gram") && !text.contains("| Pass") && !plain_text.contains("Gram"),
            "{text}"
        );
        assert!(rewritten.report().bytes_read * 3 < plain.report().bytes_read);
        assert_close(values(&rewritten), values(&plain), 1e-12);
    }
}

#[test]
fn the_gram_form_is_right_beside_an_enormous_row() {
    for enormous in [1e30, 1e200] {
        let mut rows: Vec<Vec<f64>> = (0..7)
            .map(|row| normal(row, 50_000).iter().map(|value| 5.0 + 1e-3 * value).collect())
            .collect();
        rows[0].fill(enormous);
        let job = recipe("geometric_median")
            .input("X", Source::rows(&rows))
            .param("steps", 400)
            .param("tolerance", 1e-14);
        let (text, outputs) = within(9000, &job);
        assert!(text.contains("Gram"));
        assert_close(values(&outputs), values(&within(9000, &job.reproducible()).1), 1e-10);
    }
}

#[test]
fn vectors_larger_than_the_budget_spill_and_leave_no_file() {
    let (folder, spills, x) =
        (TempDir::new().unwrap(), TempDir::new().unwrap(), normal(5, 400_000));
    let body = "z = mean(X)\nw = row_norm(X)\nrepeat 2 {\nw = w + row_norm(X - z)\nz = mean(X, weights = w)\n}\noutput result = row_sum(z) + sum(w)";
    for shape in [[2, 200_000], [200_000, 2]] {
        let job = program(body).input("X", file(&folder, &shape, &x)).reproducible();
        let runtime = |temporary| Runtime::builder().memory(1 << 20).temp_dir(temporary).build();
        let plan = runtime(spills.path().to_owned()).unwrap().optimize(&job).unwrap();
        assert!(plan.explain().contains("1.53 MiB on disk"), "{plan:?}");
        assert_eq!(values(&plan.run().unwrap()), values(&within(90_000, &job).1));
        assert_eq!(spills.path().read_dir().unwrap().count(), 0);
        assert!(runtime(spills.path().join("absent")).is_err());
    }
}

#[test]
fn order_statistics_of_more_rows_than_fit_are_exact() {
    let folder = TempDir::new().unwrap();
    let mut x = normal(6, 2 * 300_001);
    x.iter_mut().step_by(2).for_each(|value| *value = (*value * 2.0).round());
    let source = file(&folder, &[300_001, 2], &x);
    for call in [
        "median(X)",
        "quantile(X, 0.123)",
        "trimmed_mean(X, 1000)",
        "median(row_sum(X))",
        "median(abs(X - median(X)))",
    ] {
        let job = expression(call).input("X", source.clone()).output("result", Sink::memory());
        let (text, outputs) = within(1500, &job);
        assert!(text.contains("in several rounds"), "{text}");
        assert_eq!(values(&outputs), values(&within(90_000, &job).1), "{call}");
        assert!(outputs.report().bytes_read <= 12 * size_of_val(&x[..]) as u64, "{call}");
    }
}

#[test]
fn sparse_distances_keep_their_digits_far_from_zero() {
    let rows = [[1e9, 0.0, 0.0], [1e9, 1e-3, 0.0], [1e9 + 1.0, 0.0, 0.0], [0.0, 0.0, 1e200]];
    for call in [
        "row_norm(X - mean(X, weights = index(X) == 0))",
        "row_min(sqdist(X, sum(X, by = index(X) > 0, groups = 2)))",
    ] {
        let job = expression(call)
            .input("X", Source::rows(&rows[..if call.contains("norm") { 4 } else { 3 }]));
        let sparse = within(9000, &job.clone().constrain("format=sparse".parse().unwrap())).1;
        assert_close(values(&sparse), values(&within(9000, &job).1), 1e-12);
    }
}
