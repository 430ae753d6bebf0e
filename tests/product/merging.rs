//! The recipes that merge models or resist bad rows, against their definitions.

use aggplan::{Arrivals, Contribution, DType, Job, Runtime, Source, Tensor, TensorSpec};
use itertools::{Itertools, izip};

use crate::{
    assert_close, assert_refused, expression, normal, recipe, result, run, runtime,
    support::{floats, tensor},
};

fn rows(count: u64, width: usize) -> Vec<Vec<f64>> {
    (0..count).map(|seed| normal(seed, width)).collect()
}

fn column(rows: &[Vec<f64>], at: usize) -> Vec<f64> {
    rows.iter().map(|row| row[at]).collect()
}

fn split(row: &[f64], first: usize) -> Vec<Tensor> {
    let part = |name, values: &[f64]| tensor(name, DType::F64, &[values.len()], values);
    vec![part("a", &row[..first]), part("b", &row[first..])]
}

fn ties(changes: &[Vec<f64>], weights: &[f64], density: f64) -> Vec<f64> {
    let keep = |row: &Vec<f64>| {
        let sizes = row.iter().map(|it| it.abs()).sorted_by(|a, b| b.total_cmp(a)).collect_vec();
        let least = sizes[((density * row.len() as f64) as usize).max(1) - 1];
        row.iter().map(|&it| if it.abs() >= least { it } else { 0.0 }).collect_vec()
    };
    let kept = changes.iter().map(keep).collect_vec();
    let merged = |at| {
        let values = || column(&kept, at).into_iter().zip(weights);
        let sign =
            if values().map(|(it, weight)| it * weight).sum::<f64>() >= 0.0 { 1.0 } else { -1.0 };
        let agreeing = values().filter(|(it, _)| it * sign > 0.0);
        let (sum, total) = agreeing
            .fold((0.0, 0.0), |(sum, total), (it, weight)| (sum + it * weight, total + weight));
        if total > 0.0 { sum / total } else { 0.0 }
    };
    (0..changes[0].len()).map(merged).collect()
}

#[test]
fn ties_is_exact_for_a_tensor_larger_than_the_budget() {
    // On a grid, so that many are equal to the threshold and some sums are 0.
    let on_grid = |row: &Vec<f64>| row.iter().map(|it| (it * 64.0).round() / 64.0).collect_vec();
    let (all, weights) = (rows(4, 300_007).iter().map(on_grid).collect_vec(), [1.0, 2.0, 0.5]);
    let (base, tuned) = all.split_first().unwrap();
    let merged = |columns: std::ops::Range<usize>| {
        let changes =
            tuned.iter().map(|row| columns.clone().map(|at| row[at] - base[at]).collect());
        ties(&changes.collect_vec(), &weights, 0.2)
    };
    let changes = merged(0..7).into_iter().chain(merged(7..base.len()));
    let expected = changes.zip(base).map(|(change, base)| base + 0.5 * change).collect_vec();
    let (folder, models) =
        (tempfile::TempDir::new().unwrap(), all.iter().map(|it| split(it, 7)).collect_vec());
    let out = folder.path().join("out.safetensors");
    let job = recipe("ties")
        .input("X", Source::checkpoints(&models[1..]))
        .input("base", Source::checkpoints(&models[..1]))
        .input("weights", Source::numbers(&weights))
        .param("density", 0.2)
        .param("scale", 0.5);
    let roomy = result(&job);
    assert_close(&roomy, &expected, 1e-14);
    let job = job.output("result", aggplan::Sink::file(&out));
    Runtime::builder().memory(1 << 20).build().unwrap().optimize(&job).unwrap().run().unwrap();
    assert_eq!(result(&recipe("mean").input("X", Source::file(out).unwrap())), roomy);
}

#[test]
fn a_base_that_is_read_in_place_is_still_looked_at() {
    let (tuned, mut base) = (rows(2, 300_000), vec![0.0; 300_000]);
    base[299_999] = f64::INFINITY;
    let job =
        crate::program("input base: per_column\noutput result = row_kth(minimum(X, base), 3)")
            .input("X", Source::rows(&tuned))
            .input("base", Source::rows([&base]));
    let plan = Runtime::builder().memory(1 << 20).build().unwrap().optimize(&job).unwrap();
    assert!(!plan.explain().contains("Step"), "{plan:?}");
    assert_refused(plan.run(), &["an infinity at [299999]"]);
}

#[test]
fn task_arithmetic_takes_negative_weights_and_dare_masks_by_position() {
    let (base, tuned) = (vec![1.0; 4000], [vec![2.0; 4000], vec![5.0; 4000]]);
    let job = |name| {
        recipe(name)
            .input("X", Source::rows(&tuned))
            .input("base", Source::rows([&base]))
            .input("weights", Source::numbers(&[1.0, -1.0]))
    };
    assert_eq!(result(&job("task_arithmetic").param("scale", 2)), vec![-5.0; 4000]);
    assert_eq!(result(&job("dare").param("density", 1)), vec![-2.0; 4000]);
    let dare = job("dare").param("density", 0.25);
    let counts = result(&dare).into_iter().counts_by(|it| it as i64);
    // Neither row, the first, the second, and both.
    for (value, expected) in [(1, 2250), (5, 750), (-15, 750), (-11, 250)] {
        assert!(counts[&value].abs_diff(expected) < 100, "{counts:?}");
    }
    assert_eq!(result(&dare.clone().constrain("block=64".parse().unwrap())), result(&dare));
    assert_ne!(result(&dare.clone().param("seed", 1)), result(&dare));
}

#[test]
fn ema_follows_the_order_of_the_rows() {
    let rows = rows(6, 3);
    for decay in [0.0, 0.3, 1.0] {
        let ema = |at| {
            column(&rows, at).into_iter().reduce(|e, x| decay * e + (1.0 - decay) * x).unwrap()
        };
        let found = result(&recipe("ema").input("X", Source::rows(&rows)).param("decay", decay));
        assert_close(&found, &(0..3).map(ema).collect_vec(), 1e-14);
    }
}

#[test]
fn bulyan_selects_by_repeated_krum() {
    let (mut rows, faulty) = (rows(12, 20), 2);
    (rows[0], rows[7]) = (vec![1e30; 20], vec![3.0; 20]);
    let (mut left, mut selected) = (rows.clone(), Vec::new());
    while left.len() > 2 * faulty {
        let near = (left.len() - 1).min(left.len().saturating_sub(faulty + 2).max(1));
        let score = |row: &Vec<f64>| {
            let distance =
                |other: &Vec<f64>| izip!(row, other).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
            left.iter().map(distance).sorted_by(f64::total_cmp).take(near + 1).sum::<f64>()
        };
        let winner = left.iter().map(score).position_min_by(f64::total_cmp).unwrap();
        selected.push(left.remove(winner));
    }
    let near_median = |at| {
        let sorted = column(&selected, at).into_iter().sorted_by(f64::total_cmp).collect_vec();
        let away = |it: &f64| (it - sorted[3].midpoint(sorted[4])).abs();
        sorted.iter().sorted_by(|a, b| away(a).total_cmp(&away(b))).take(4).sum::<f64>() / 4.0
    };
    let job = recipe("bulyan").input("X", Source::rows(&rows));
    assert_close(
        &result(&job.clone().param("faulty", faulty)),
        &(0..20).map(near_median).collect_vec(),
        1e-14,
    );
    assert_refused(run(&job.param("faulty", 3)), &["at least 15 rows"]);
}

#[test]
fn buffers_stay_out_of_the_norm_and_take_their_median() {
    let row = |(w, variance)| {
        [tensor("w", DType::F64, &[], &[w]), tensor("bn.running_var", DType::F64, &[], &[variance])]
    };
    let rows = [(0.5, 1e6), (8.0, 2e6), (8.0, 9e6)].map(row);
    let job = |name| {
        recipe(name)
            .input("X", Source::checkpoints(&rows))
            .input("base", Source::number(0.0))
            .param("bound", 2)
    };
    assert_eq!(result(&job("clipped_mean")), [1.5, 2e6]);
    assert_eq!(result(&job("centered_clip").param("steps", 2)), [2.5, 2e6]);
    assert!(result(&job("clipped_mean").param("buffers", ""))[1] < 2.0);
}

#[test]
fn an_exact_sum_is_rounded_once_in_any_order() {
    let exact = |name, rows: &[[f64; 1]]| {
        result(&recipe(name).input("X", Source::rows(rows)).param("exact", true))[0]
    };
    let terms = [[1e300], [1.0], [-1e300], [1e-30], [f64::EPSILON / 2.0]];
    for rows in terms.into_iter().permutations(5) {
        assert_eq!(
            (exact("sum", &rows), exact("mean", &rows)),
            (1.0 + f64::EPSILON, exact("mean", &terms))
        );
    }
    // The nearest f64 lies halfway between two f32.
    let narrow = [[1.0], [f32::EPSILON / 2.0], [1e-30]];
    let job = recipe("sum").input("X", Source::rows(&narrow)).param("exact", true);
    assert_eq!(result(&job), [f64::from(1.0 + f32::EPSILON)]);
}

#[test]
fn an_exact_mean_on_arrival_has_the_same_bits_in_any_order() {
    let rows = rows(9, 50);
    let job =
        Job::recipe("mean").unwrap().input("weights", Source::column("n")).param("exact", true);
    let arrive = |order: Vec<usize>| {
        let round =
            Arrivals::start(&runtime(), job.clone(), &[TensorSpec::new("w", DType::F64, &[50])], 9)
                .unwrap();
        for at in order {
            let update =
                Contribution::anonymous("client", [tensor("w", DType::F64, &[50], &rows[at])]);
            round.add(update.number("n", 0.1 + at as f64)).unwrap();
        }
        floats(&round.finish().unwrap().get("result").unwrap().tensors()[0])
    };
    assert_eq!(arrive((0..9).collect()), arrive((0..9).map(|at| at * 4 % 9).rev().collect()));
}

#[test]
fn the_kth_value_counts_from_one_and_must_exist() {
    let row = [split(&[3.0, 1.0, 9.0, 7.0, 8.0], 2)];
    let of = |text| expression(text).input("X", Source::checkpoints(&row));
    assert_eq!(result(&of("row_kth(X, 2)")), [3.0]);
    assert_eq!(result(&of("max(tensor_kth(X, tensor_size(X)))")), [3.0, 3.0, 9.0, 9.0, 9.0]);
    assert_eq!(result(&of("matches(X, \"b*\")")), [0.0, 0.0, 1.0, 1.0, 1.0]);
    assert_refused(run(&of("tensor_kth(X, 3)")), &["3"]);
    assert_eq!(result(&of("row_kth(X, row_min(X) + 2)")), [7.0]);
    assert_eq!(result(&of("row_kth(X, row_max(X))")), [f64::INFINITY]);
}
