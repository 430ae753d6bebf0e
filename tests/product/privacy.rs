//! `gaussian`, and the recipes of federated rounds that came with it.
//!
//! Noise cannot be seeded, so each bound here is at least 7 standard errors wide.

use aggplan::{DType, Job, Outputs, Runtime, Source, StateFolder, Tensor};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    assert_close, assert_refused, normal, program, recipe, result, run, runtime,
    support::{floats, tensor},
};

const WIDTH: usize = 10_000;

fn values(outputs: &Outputs, name: &str) -> Vec<f64> {
    outputs.get(name).unwrap().tensors().iter().flat_map(floats).collect()
}

fn mean_of_products(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(x, y)| x * y).sum::<f64>() / one.len().min(other.len()) as f64
}

#[track_caller]
fn assert_independent_and_normal(draws: &[&[f64]]) {
    for (at, &draw) in draws.iter().enumerate() {
        let error = 7.0 / (draw.len() as f64).sqrt();
        let within_one = draw.iter().filter(|it| it.abs() < 1.0).count() as f64 / draw.len() as f64;
        assert!((within_one - 0.6827).abs() < error / 2.0, "{within_one}");
        assert!((mean_of_products(draw, draw) - 1.0).abs() < 1.5 * error);
        assert!(mean_of_products(draw, &vec![1.0; draw.len()]).abs() < error);
        assert!(mean_of_products(draw, &draw[1..]).abs() < error);
        for other in &draws[..at] {
            assert!(mean_of_products(draw, other).abs() < error);
        }
    }
}

/// Two rows of zeros, in tensors of two bands and of odd lengths.
fn zeros() -> Vec<Vec<Tensor>> {
    let row = [("a", DType::F64), ("b", DType::F64), ("c", DType::F32)];
    vec![row.map(|(name, dtype)| tensor(name, dtype, &[WIDTH + 1], &[0.0; WIDTH + 1])).into(); 2]
}

/// Runs some of the job's plans under each sweep and number of threads.
fn under_every_sweep(job: &Job<'_>, mut check: impl FnMut(Outputs)) {
    let mut runs = 0;
    for (sweep, threads) in
        ["rows", "columns", "panels", "tensors"].iter().cartesian_product([1, 3])
    {
        let job = job.clone().constrain(format!("sweep={sweep}").parse().unwrap());
        let runtime = Runtime::builder().memory(16 << 20).threads(threads).build().unwrap();
        let Ok(plan) = runtime.optimize(&job) else { continue };
        for plan in plan.alternatives(4).into_iter().chain([plan]) {
            check(plan.run().unwrap());
            runs += 1;
        }
    }
    assert!(runs >= 12, "{runs}");
}

#[test]
fn draws_are_independent_across_tensors_rows_calls_iterations_and_runs() {
    let rows = zeros();
    let job = program(
        "fn noise() = gaussian(zeros(X))
        total = zeros(X)
        repeat 2 { repeat 2 { total = total + noise() } }
        output first: f64 = noise() + sum(X)
        output second: f64 = noise()
        output looped: f64 = total / 2
        output of_rows: f64 = sum(X + gaussian(X)) / sqrt(2)",
    );
    let mut last = normal(0, 3 * (WIDTH + 1));
    under_every_sweep(&job.input("X", Source::checkpoints(&rows)), |outputs| {
        let all = ["first", "second", "looped", "of_rows"].map(|name| values(&outputs, name));
        assert_independent_and_normal(&[&all[0], &all[1], &all[2], &all[3], &last]);
        assert_independent_and_normal(&all[0].chunks(WIDTH + 1).collect_vec());
        last.clone_from(&all[0]);
    });
}

#[test]
fn one_draw_is_the_same_wherever_it_is_used() {
    let rows = zeros();
    let job = program(
        "noise = gaussian(X)
        peak = tensor_max(X + noise)
        total = zeros(X)
        repeat 3 { total = total + sum(X + noise) }
        output once: f64 = sum(noise)
        output thrice: f64 = total / 3
        output below: f64 = max(noise - peak)",
    );
    under_every_sweep(&job.input("X", Source::checkpoints(&rows)), |outputs| {
        assert_close(&values(&outputs, "thrice"), &values(&outputs, "once"), 1e-12);
        assert_eq!(values(&outputs, "below").into_iter().fold(-1.0, f64::max), 0.0);
    });
}

#[test]
fn scalars_and_rows_draw_anew_in_each_of_four_loops() {
    let rows = vec![[0.0]; 4000];
    let job = program(
        "total = 0 * row_sum(X)
        squares = 0
        last = 0
        repeat 2 { repeat 2 { repeat 2 { repeat 2 { total = total + gaussian(total) } } } }
        repeat 4000 {
            next = gaussian(0)
            squares = squares + (next - last) ^ 2 / 8000
            last = next
        }
        output result = total / 4
        output squares = squares",
    );
    let outputs = run(&job.input("X", Source::rows(&rows))).unwrap();
    assert_independent_and_normal(&[&values(&outputs, "result")]);
    assert_close(&values(&outputs, "squares"), &[1.0], 0.12);
}

#[test]
fn a_loop_that_uses_earlier_noise_is_not_saved() {
    let folder = TempDir::new().unwrap();
    let job = |body| program(body).input("X", Source::rows(&[[1.0]])).resume_dir(folder.path());
    let earlier = "n = gaussian(0)\nz = mean(X)\nrepeat 2 { z = z + n }\noutput result = z";
    assert_refused(run(&job(earlier)), &["resume_dir", "noise"]);
    run(&job("z = mean(X)\nrepeat 2 { z = z + gaussian(z) }\noutput result = z")).unwrap();
}

fn private<'a>(noise: f64) -> Job<'a> {
    let job = recipe("dp_fedavg").param("bound", 2).param("clients", 4).param("noise", noise);
    job.input("X", Source::rows(&[[3.0, 4.0], [0.0, 1.0]])).input("base", Source::number(0.0))
}

#[test]
fn epsilon_is_that_of_the_exact_accountant() {
    // These are dp-accounting's, at a delta of 1e-5.
    for (noise, rounds, expected) in [(1.0, 1, 4.37718), (2.0, 3, 3.70863), (4.0, 10, 3.34141)] {
        let folder = TempDir::new().unwrap();
        let job = private(noise).state(StateFolder::open(folder.path()).unwrap());
        let epsilons = (0..rounds).map(|_| values(&run(&job).unwrap(), "epsilon")).collect_vec();
        assert_close(&epsilons[rounds - 1], &[expected], 2e-6);
        assert_refused(run(&job.param("max_epsilon", expected)), &["max_epsilon"]);
    }
}

#[test]
fn without_noise_all_privacy_is_spent_for_good() {
    let folder = TempDir::new().unwrap();
    let state = StateFolder::open(folder.path()).unwrap();
    assert_close(&result(&private(0.0).state(state.clone())), &[0.3, 0.65], 1e-15);
    let later = run(&private(5.0).state(state)).unwrap();
    assert_eq!(values(&later, "epsilon"), [f64::INFINITY]);
}

#[test]
fn the_count_of_an_adaptive_bound_makes_the_sum_noisier() {
    let rows = vec![[0.0; WIDTH]; 2];
    let job = private(1.0).input("X", Source::rows(&rows)).param("quantile", 0.5);
    assert_refused(run(&job), &["count_noise"]);
    // The multiplier is (1 - 1 / 1.25^2)^-0.5 = 5 / 3, of a bound of 2 over 4 clients.
    let noise = result(&job.param("count_noise", 0.625)).iter().map(|it| it * 1.2).collect_vec();
    assert_independent_and_normal(&[&noise]);
}

#[test]
fn counters_come_from_the_base_and_variances_stay_positive() {
    let model = |count: f64| {
        let variances = tensor("bn.running_var", DType::F32, &[100], &[1e-6; 100]);
        vec![variances, tensor("steps", DType::I64, &[], &[count])]
    };
    let rows = [model(500.0), model(600.0)];
    for (base, steps) in [(Source::tensors(model(7.0)), 7.0), (Source::number(0.0), 0.0)] {
        let job = private(1.0).input("X", Source::checkpoints(&rows)).input("base", base);
        for plan in runtime().optimize(&job).unwrap().alternatives(20) {
            let found = values(&plan.run().unwrap(), "result");
            assert_eq!(found[100], steps);
            assert_eq!(found[..100].iter().copied().fold(1.0, f64::min), 0.0);
        }
    }
}

#[test]
fn fednova_and_qfedavg_follow_their_formulas() {
    let based = |name| {
        recipe(name).input("X", Source::rows(&[[3.0], [13.0]])).input("base", Source::number(1.0))
    };
    let job = based("fednova").input("local_steps", Source::numbers(&[1.0, 3.0]));
    let job = job.input("weights", Source::numbers(&[3.0, 1.0]));
    assert_close(&result(&job), &[1.0 + 1.5 * (0.75 * 2.0 + 0.25 * 4.0)], 1e-15);

    let job = based("qfedavg").input("train_loss", Source::numbers(&[1.0, 2.0]));
    let curvatures = (2.0 * 4.0 * 4.0 + 2.0) + (2.0 * 2.0 * 4.0 * 144.0 + 2.0 * 4.0);
    let expected = 1.0 + 2.0 * (2.0 + 4.0 * 12.0) / curvatures;
    let job = job.param("q", 2).param("client_rate", 0.5);
    assert_close(&result(&job), &[expected], 1e-9);
    assert_close(&result(&job.input("train_loss", Source::numbers(&[1.0, 1e200]))), &[13.0], 1e-9);
}
