//! Products of matrices, dense algebra, and the recipes that are made of them.

use aggplan::{DType, Job, Runtime, Source};
use itertools::Itertools;

use crate::{
    assert_refused, assert_same, expression, normal, program, recipe, run, runtime, table,
};

fn values(job: &Job<'_>, output: &str) -> Vec<f64> {
    run(job).unwrap().values::<f64>(output).unwrap().to_vec()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    let pairs = found.iter().zip_eq(expected);
    let error = pairs.map(|(found, expected)| (found - expected).abs()).fold(0.0, f64::max);
    assert!(
        error <= tolerance && found.iter().all(|it| it.is_finite()),
        "{found:?} is not {expected:?}"
    );
}

fn described(rows: usize, columns: usize) -> Source<'static> {
    Source::described_array(DType::F64, &[rows, columns]).unwrap()
}

#[test]
fn a_covariance_keeps_its_digits_far_from_zero() {
    for offset in [0.0, 1e15] {
        let rows = [[0.0, 0.0], [1.0, 4.0], [3.0, 1.0]].map(|row| row.map(|it: f64| it + offset));
        let found = values(&recipe("covariance").input("X", Source::rows(&rows)), "result");
        assert_close(&found, &[7.0 / 3.0, 1.0 / 6.0, 1.0 / 6.0, 13.0 / 3.0], 1e-14);
    }
    assert_refused(run(&recipe("covariance").input("X", Source::rows(&[[1.0]]))), &["2 rows"]);
    let gap = table("gap.csv", "a,b\n1,2\n3,\n4,5\n");
    assert_refused(run(&recipe("covariance").input("X", gap)), &["missing"]);
}

#[test]
fn a_system_is_solved_in_any_units_or_refused() {
    let fit = "y = row_max(X)\noutput result = solve(crossprod(X), crossprod(X, y))";
    let rows = [[1e12, 1e-12], [2e12, 5e-12], [4e12, 2e-12]];
    let found = values(&program(fit).input("X", Source::rows(&rows)), "result");
    assert_close(&[found[0], found[1] * 1e-24], &[1.0, 0.0], 1e-13);
    let dependent = [[0.1, 0.3], [0.2, 0.6], [0.7, 2.1]];
    assert_refused(run(&program(fit).input("X", Source::rows(&dependent))), &["singular"]);
}

#[test]
fn what_has_no_answer_is_refused() {
    let of = |text| {
        run(&expression(text).input("X", Source::rows(&[[1.0, 2.0], [3.0, 5.0], [0.0, 1.0]])))
    };
    assert_refused(of("eigenvalues(crossprod(X, X * X))"), &["not symmetric"]);
    assert_refused(of("eigenvalues(crossprod(X) / 0)"), &["infinity"]);
    assert_refused(of("eigenvectors(crossprod(X), 3)"), &["no 3 eigenvectors"]);
    assert_refused(of("orthonormalize(zeros(X, 3))"), &["3 vectors of 2 values"]);
    assert_refused(of("as_rows(mean(X))"), &["square", "3 x 2"]);
    assert_refused(of("mean(X, weights = index(X) - index(zeros(X, 2)))"), &["not negative"]);
    assert_refused(of("product(dot(X, zeros(X, 2)), zeros(X, 3))"), &["2 and 3 groups"]);
    let large = expression("eigenvalues(crossprod(X))").input("X", described(9, 5000));
    assert_refused(run(&large), &["limit of 4096"]);
}

#[test]
fn dependent_vectors_are_completed_to_orthonormal_ones() {
    let job = expression("crossprod(orthonormalize(zeros(X, 2) + mean(X)))");
    let found = values(&job.input("X", Source::rows(&[[3.0, 0.0, 4.0]])), "result");
    assert_close(&found, &[1.0, 0.0, 0.0, 1.0], 1e-15);
}

#[test]
fn each_way_to_principal_components_finds_the_same() {
    // Two cosines are orthogonal, both along the rows and along the columns.
    let wave = |frequency: f64, at: usize, length: usize| {
        (std::f64::consts::PI * frequency * (at as f64 + 0.5) / length as f64).cos()
    };
    for (rows, columns) in [(300, 8), (8, 300), (280, 260), (260, 280)] {
        let value = |(row, column)| {
            let part = |frequency| wave(frequency, row, rows) * (wave(frequency, column, columns));
            1e4 + 3.0 * part(2.0) + part(4.0)
        };
        let x = (0..rows).cartesian_product(0..columns).map(value).collect_vec();
        let job =
            recipe("pca").param("k", 3).input("X", Source::array(&x, &[rows, columns]).unwrap());
        let outputs = run(&job).unwrap();
        let unit = (rows * columns) as f64 / 4.0 / (rows - 1) as f64;
        assert_close(outputs.values("variance").unwrap(), &[9.0 * unit, unit, 0.0], 1e-8);
        let components = outputs.values::<f64>("components").unwrap().chunks(columns).collect_vec();
        let dot =
            |one: &[f64], other: &[f64]| one.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
        let first = (0..columns).map(|at| wave(2.0, at, columns)).collect_vec();
        assert_close(&[dot(components[0], &first).powi(2)], &[columns as f64 / 2.0], 1e-8);
        let of_last = components.iter().map(|other| dot(components[2], other)).collect_vec();
        assert_close(&of_last, &[0.0, 0.0, 1.0], 1e-8);
    }
}

#[test]
fn pagerank_follows_weights_and_leaves_dead_ends() {
    let links = [[0.0, 3.0, 1.0], [0.0, 0.0, 1.0], [0.0, 0.0, 0.0]];
    let job = recipe("pagerank").param("damping", 0.5).input("X", Source::rows(&links));
    assert_close(&values(&job, "result"), &[16.0 / 67.0, 22.0 / 67.0, 29.0 / 67.0], 1e-9);
    let negative = recipe("pagerank").input("X", Source::rows(&[[0.0, 1.0], [-1.0, 0.0]]));
    assert_refused(run(&negative), &["negative"]);
    assert_refused(
        run(&recipe("pagerank").input("X", Source::rows(&[[1.0, 1.0]]))),
        &["each node"],
    );
}

#[test]
fn the_rows_of_a_graph_must_be_in_the_order_of_its_columns() {
    let ranked = |text| recipe("pagerank").param("damping", 0.5).input("X", table("g.csv", text));
    let job = ranked("from,a,b,c\na,0,3,1\nb,0,0,1\nc,0,0,0\n");
    assert_close(&values(&job, "result"), &[16.0 / 67.0, 22.0 / 67.0, 29.0 / 67.0], 1e-9);
    let job = ranked("from,a,b,c\na,0,3,1\nc,0,0,0\nb,0,0,1\n");
    assert_refused(run(&job), &["g.csv", "\"c\" is row 2 and column 3"]);
}

#[test]
fn a_mixture_finds_its_clusters_in_any_budget() {
    let noise = normal(1, 20_000);
    let center = |at: usize| if (at / 2).is_multiple_of(4) { 1e9 + 20.0 } else { 1e9 };
    let x = noise.iter().enumerate().map(|(at, noise)| center(at) + noise).collect_vec();
    let job = recipe("gaussian_mixture")
        .param("k", 2)
        .input("X", Source::array(&x, &[10_000, 2]).unwrap());
    let outputs = run(&job).unwrap();
    let shares = outputs.values::<f64>("shares").unwrap().iter().copied().sorted_by(f64::total_cmp);
    assert_close(&shares.collect_vec(), &[0.25, 0.75], 1e-9);
    assert_close(outputs.values("variances").unwrap(), &[1.0; 4], 0.1);
    let tight = Runtime::builder().memory(1 << 20).threads(1).build().unwrap();
    assert_same(&tight.optimize(&job).unwrap().run().unwrap(), &outputs);
}

#[test]
fn mixing_leaves_an_enormous_minority_without_effect() {
    let rows = [[1.0], [2.0], [6.0], [f64::MAX], [f64::MAX]];
    let job = recipe("mixed_median").param("faulty", 2).input("X", Source::rows(&rows));
    assert_eq!(values(&job, "result"), [3.0]);
}

#[test]
fn weights_repeat_rows_and_a_histogram_counts_each_group() {
    let rows = [[0.0], [4.0], [9.0]];
    for weights in [[1.0, 2.0, 1.0], [0.25, 0.5, 0.25]] {
        let job = recipe("quantile").param("q", 0.25).input("X", Source::rows(&rows));
        assert_eq!(values(&job.input("weights", Source::numbers(&weights)), "result"), [3.0]);
    }
    let text = "k,x,w\na,0,1\nb,1,1\na,2,5\nb,,1\na,7,1\n";
    let keyed =
        |name| recipe(name).input("X", table("x.csv", text)).input("by", Source::column("k"));
    let median = keyed("median").input("weights", Source::column("w"));
    assert_eq!(values(&median, "result"), [2.0, 1.0]);
    let histogram = keyed("histogram").param("bins", 2).param("low", 0).param("high", 2);
    assert_eq!(run(&histogram).unwrap().values::<i64>("result").unwrap(), [1, 0, 1, 2, 0, 0, 1, 2]);
}

const POWER_METHOD: &str =
    "v = max(X)\nrepeat 50 {\n v = sum(X * dot(X, v))\n v = v / row_norm(v)\n}\noutput result = v";

#[test]
fn a_loop_works_on_the_rows_or_their_products_by_cost_and_budget() {
    let explained = |rows, columns, memory| {
        let job = program(POWER_METHOD).input("X", described(rows, columns));
        Runtime::builder()
            .memory(memory)
            .threads(2)
            .build()
            .unwrap()
            .optimize(&job)
            .unwrap()
            .explain()
    };
    let tall = explained(2_000_000, 300, 256 << 20);
    assert!(tall.contains("covariance form") && tall.contains("In all: 2 scans"), "{tall}");
    assert!(explained(30, 20_000_000, 256 << 20).contains("Gram form"));
    assert!(!explained(2_000_000, 300, 1 << 20).contains("Rewrite"));
    assert!(!explained(2_000_000, 20_000, 64 << 30).contains("Rewrite"));
}

#[test]
fn the_covariance_form_ignores_rows_that_a_factor_leaves_out() {
    let text = "input w: per_row\nv = min(X)\nrepeat 200 { v = v - sum(X * w * (dot(X, v) - 1)) / 50 }\noutput result = v";
    let mut x = [[1.0, 0.0], [0.0, 2.0]].repeat(500);
    x[0] = [1e40, 1e40];
    let mut weights = vec![0.01; 1000];
    weights[0] = 0.0;
    let job = program(text).input("X", Source::rows(&x)).input("w", Source::numbers(&weights));
    assert!(runtime().optimize(&job).unwrap().explain().contains("covariance form"));
    assert_close(&values(&job, "result"), &[1.0, 0.5], 1e-8);
}

#[test]
fn a_factorization_takes_one_scan_for_each_step_and_never_forms_its_product() {
    let text = "H = random(zeros(X, 8))\nW = random(index(X) + index(H))\nrepeat 10 {
        W = W * dot(X, H) / dot(product(W, H), H)
        H = H * sum(X, weights = W) / sum(product(W, H), weights = W)\n}\noutput H = H";
    let tree =
        runtime().optimize(&program(text).input("X", described(100_000, 500))).unwrap().tree();
    assert!(tree.rewrite.is_some_and(|it| it.description.contains("order of products")));
    assert_eq!(tree.scans, 10.0);
}

#[test]
fn square_values_multiply_as_matrices() {
    // P is [[2, 1], [1, 1]].
    let rows = [[1.0, 0.0], [1.0, 1.0]];
    let of = |text: &str| {
        let text = format!(
            "P = crossprod(X)\nQ = crossprod(X, X + index(mean(X)))\noutput result = {text}"
        );
        values(&program(&text).input("X", Source::rows(&rows)), "result")
    };
    assert_close(&of("Q"), &[2.0, 3.0, 1.0, 2.0], 0.0);
    assert_close(&of("product(P, Q)"), &[5.0, 8.0, 3.0, 5.0], 0.0);
    assert_close(&of("solve(P, Q)"), &[1.0, 1.0, 0.0, 1.0], 1e-15);
    assert_close(&of("solve(Q, identity(Q))"), &[2.0, -3.0, -1.0, 2.0], 1e-14);
}

#[test]
fn a_column_in_large_units_hides_no_component() {
    let rows = [[0.0, 1e9, 0.0], [0.0, -1e9, 0.0], [1.0, 0.0, 1.0], [-1.0, 0.0, -1.0]];
    let job = recipe("pca").param("k", 2).input("X", Source::rows(&rows));
    let half = 0.5f64.sqrt();
    assert_close(&values(&job, "components"), &[0.0, 1.0, 0.0, half, 0.0, half], 1e-14);
    assert_close(&values(&job, "variance")[1..], &[4.0 / 3.0], 1e-14);
}

#[test]
fn constant_columns_leave_the_eigenvectors_orthonormal() {
    let text = "pairs = crossprod(eigenvectors(crossprod(X)))
        output result = max(abs(pairs - identity(pairs)))";
    for seed in 0..20 {
        let noise = normal(seed, 200 * 100);
        let value = |(at, &value): (usize, &f64)| if noise[at % 100] > 0.8 { value } else { 0.0 };
        let x = noise.iter().enumerate().map(value).collect_vec();
        let job = program(text).input("X", Source::array(&x, &[200, 100]).unwrap());
        assert_close(&values(&job, "result"), &[0.0], 1e-13);
    }
}
