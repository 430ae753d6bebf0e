//! What the recipes compute, and in which dtype.

use aggplan::{DType, Job, NonFinite, Program, Sink, Source, Tensor, f16};

use crate::{assert_refused, expression, recipe, result, run, support::tensor};

fn model(a: f64, b: f64, steps: f64) -> Vec<Tensor> {
    vec![
        tensor("b", DType::F32, &[], &[b]),
        tensor("steps", DType::I64, &[1], &[steps]),
        tensor("a", DType::F64, &[1], &[a]),
    ]
}

#[test]
fn clipping_spans_tensors_and_carries_integers() {
    let (rows, base) = ([model(1.0, 1.0, 100.0), model(4.0, 5.0, 201.0)], model(1.0, 1.0, 0.0));
    let job = recipe("clipped_mean")
        .input("X", Source::checkpoints(&rows))
        .input("base", Source::checkpoints([&base]));
    let outputs = run(&job.param("bound", 2.5)).unwrap();
    assert_eq!(outputs.get("result").unwrap().tensors(), model(1.75, 2.0, 150.0));
    assert_eq!(outputs.values::<f64>("norms").unwrap(), [0.0, 5.0]);
}

#[test]
fn a_row_of_weight_zero_has_no_effect_whichever_outputs_are_wanted() {
    let rows = [model(1.0, 1.0, 1.0), model(9.0, 9.0, 99.0), model(3.0, 3.0, 3.0)];
    let job = recipe("clipped_mean")
        .input("X", Source::checkpoints(&rows))
        .input("base", Source::number(0.0));
    let job = job.input("weights", Source::numbers(&[1.0, 0.0, 1.0])).param("bound", f64::INFINITY);
    assert_eq!(result(&job), [2.0; 3]);
    assert_eq!(run(&job).unwrap().values::<f64>("norms").unwrap().len(), 3);
    assert_eq!(result(&job.output("result", Sink::memory())), [2.0; 3]);
}

#[test]
fn an_enormous_row_is_clipped_like_any_other() {
    let job = recipe("clipped_mean")
        .input("X", Source::rows(&[[3e200, 4e200]]))
        .input("base", Source::number(0.0));
    let clipped = result(&job.param("bound", 5));
    assert!((clipped[0] - 3.0).abs() < 1e-14 && (clipped[1] - 4.0).abs() < 1e-14);
}

#[test]
fn trimming_takes_a_count_or_a_fraction() {
    let job = || {
        recipe("trimmed_mean").input("X", Source::rows(&[[100.0], [1.0], [2.0], [6.0], [-50.0]]))
    };
    assert_eq!(result(&job().param("trim_count", 1)), [3.0]);
    assert_eq!(result(&job().param("trim_fraction", 0.49)), [2.0]);
    assert!(
        run(&job().param("trim_fraction", 0.1)).unwrap().report().warnings[0]
            .contains("nothing is trimmed")
    );
    assert_refused(run(&job()), &["trim_count", "trim_fraction"]);
    assert_refused(run(&job().param("trim_count", 1).param("trim_fraction", 0.1)), &["either"]);
    for (name, value) in [
        ("trim_count", 3.0),
        ("trim_count", -1.0),
        ("trim_count", 0.5),
        ("trim_fraction", 0.6),
        ("trim_fraction", -0.1),
    ] {
        assert_refused(run(&job().param(name, value)), &[name]);
    }
}

#[test]
fn integers_stay_exact_through_expressions() {
    const BIG: i64 = (1 << 60) + 1;
    let rows = [[BIG], [BIG + 2], [BIG + 7]];
    for (text, expected) in [
        ("max(X) - min(X)", 7),
        ("sum(X * 2 - 1)", 6 * BIG + 15),
        ("mean(X)", BIG + 3),
        ("median(X)", BIG + 2),
        ("sum(row_max(X))", 3 * BIG + 9),
    ] {
        let job = expression(text).input("X", Source::rows(&rows));
        for plan in crate::runtime().optimize(&job).unwrap().alternatives(200) {
            assert_eq!(plan.run().unwrap().values::<i64>("result").unwrap(), [expected], "{text}");
        }
    }
    assert_refused(
        run(&expression("sum(X * X)").input("X", Source::rows(&rows))),
        &["`X * X`", "overflows i64", "row 0"],
    );
    assert_eq!(
        result(&expression("sum(X - mean(X)) * 10").input("X", Source::rows(&[[1], [2]]))),
        [0.0]
    );
}

#[test]
fn results_keep_the_dtype_of_checkpoints_and_are_wide_for_arrays() {
    let dtype = |job: Job<'_>| run(&job).unwrap().get("result").unwrap().tensors()[0].dtype();
    let (halves, integers) = ([f16::ONE; 2], [1u8, 2]);
    assert_eq!(dtype(recipe("mean").input("X", Source::rows([&halves]))), DType::F16);
    assert_eq!(
        dtype(recipe("mean").input("X", Source::rows([&halves])).dtype(DType::F32)),
        DType::F32
    );
    assert_eq!(
        dtype(recipe("mean").input("X", Source::rows([&integers])).dtype(DType::F32)),
        DType::U8
    );
    assert_eq!(dtype(expression("count(X)").input("X", Source::rows([&halves]))), DType::I64);
    assert_eq!(
        dtype(recipe("mean").input("X", Source::array(&integers, &[2]).unwrap())),
        DType::F64
    );
    assert_eq!(
        dtype(recipe("sum").input("X", Source::array(&integers, &[2]).unwrap())),
        DType::I64
    );
    let mixed = [DType::F16, DType::BF16].map(|dtype| [tensor("w", dtype, &[1], &[1.0])]);
    assert_eq!(dtype(recipe("mean").input("X", Source::checkpoints(&mixed))), DType::F32);
}

#[test]
fn overflow_is_an_error_that_says_where() {
    let halves = [
        [tensor("w", DType::F16, &[2], &[1.0, 60_000.0])],
        [tensor("w", DType::F16, &[2], &[1.0, 60_000.0])],
    ];
    let sum = recipe("sum").input("X", Source::checkpoints(&halves));
    assert_refused(run(&sum), &["\"w\" at [1]", "overflows f16", "Job::dtype"]);
    assert_eq!(result(&sum.non_finite(NonFinite::Keep)), [2.0, f64::INFINITY]);
    assert_refused(
        run(&recipe("sum").input("X", Source::rows(&[[1e308], [1e308]]))),
        &["overflows f64"],
    );
    assert_eq!(
        result(&recipe("median").input("X", Source::rows(&[[1.5e308], [1.7e308]]))),
        [1.6e308]
    );
}

#[test]
fn a_nan_cannot_hide_in_any_program_or_plan() {
    let programs = [
        "mean(X)",
        "median(X)",
        "min(X)",
        "count(X)",
        "sum(X > 0)",
        "mean(1 / X)",
        "sum(X / row_norm(X))",
        "row_argmin(X)",
        "sigmoid(X)",
    ];
    for (text, culprit) in
        programs.into_iter().flat_map(|text| [(text, f32::NAN), (text, f32::INFINITY)])
    {
        let (rows, clean) = ([[1.0, 2.0], [3.0, culprit], [5.0, 7.0]], [[1.0f32, 2.0], [5.0, 7.0]]);
        let job = expression(text).input("X", Source::rows(&rows));
        for plan in crate::runtime().optimize(&job).unwrap().alternatives(100) {
            assert_refused(plan.run(), &["row 1", "at [1]"]);
        }
        let dropping = job.non_finite(NonFinite::Drop);
        assert_eq!(run(&dropping).unwrap().report().dropped, ["row 1"]);
        assert_eq!(result(&dropping), result(&expression(text).input("X", Source::rows(&clean))));
    }
}

#[test]
fn dropping_a_row_drops_its_weight_and_changes_the_count() {
    let values: Vec<f64> = (0..20_000)
        .map(|row| if row % 1000 == 7 { f64::NAN } else { f64::from(row % 2) })
        .collect();
    let weights: Vec<f64> =
        (0..20_000).map(|row| if row % 1000 == 7 { 1e9 } else { f64::from(row % 2) }).collect();
    let program = Program::parse(
        "input X: stack\ninput w: per_row\noutput result = mean(X, weights = w) + rows(X)",
    );
    let job = Job::new(program.unwrap()).input("X", Source::array(&values, &[20_000]).unwrap());
    assert_eq!(
        result(&job.input("w", Source::numbers(&weights)).non_finite(NonFinite::Drop)),
        [19_981.0]
    );
    assert_refused(
        run(&recipe("sum").input("X", Source::rows(&[[f32::NAN]])).non_finite(NonFinite::Drop)),
        &["every row"],
    );
}

#[test]
fn an_infinity_that_a_program_makes_is_a_warning() {
    let outputs = run(&expression("sum(1 / X)").input("X", Source::rows(&[[1.0, 0.0]]))).unwrap();
    assert_eq!(outputs.values::<f64>("result").unwrap(), [1.0, f64::INFINITY]);
    assert!(outputs.report().warnings[0].contains("`result` holds a NaN or an infinity at [1]"));
    let kept = result(
        &recipe("median")
            .input("X", Source::rows(&[[1.0, 1.0], [f64::NAN, 2.0], [3.0, 3.0]]))
            .non_finite(NonFinite::Keep),
    );
    assert!(kept[0].is_nan() && kept[1] == 2.0);
}

#[test]
fn checks_can_depend_on_the_data() {
    let source = "input X: stack\nm = max(row_norm(X))\nwarn(m > 1, \"norm {m}\")\nrequire(m < 9, \"{m} is too far\")\noutput result = m";
    let job = Job::new(Program::parse(source).unwrap());
    assert_eq!(
        run(&job.clone().input("X", Source::rows(&[[3, 4]]))).unwrap().report().warnings,
        ["norm 5"]
    );
    assert_refused(run(&job.input("X", Source::rows(&[[6, 8]]))), &["10 is too far"]);
}

#[test]
fn empty_tensors_and_models_of_only_integers_pass_through() {
    let row = [tensor("empty", DType::F32, &[0, 3], &[]), tensor("steps", DType::I32, &[], &[7.0])];
    let job = recipe("clipped_mean")
        .input("X", Source::checkpoints([&row, &row]))
        .input("base", Source::number(0.0))
        .param("bound", 1);
    for plan in crate::runtime().optimize(&job).unwrap().alternatives(100) {
        let outputs = plan.run().unwrap();
        assert_eq!(outputs.get("result").unwrap().tensors(), row);
        assert_eq!(outputs.values::<f64>("norms").unwrap(), [0.0, 0.0]);
    }
}

#[test]
fn a_nan_is_excused_only_where_given_weights_leave_its_row_out() {
    let rows = [[f32::NAN, 1.0], [3.0, 4.0]];
    let clip = recipe("clipped_mean")
        .input("X", Source::rows(&rows))
        .input("base", Source::number(0.0))
        .param("bound", 9);
    let clip = clip.input("weights", Source::numbers(&[0.0, 1.0]));
    for plan in crate::runtime().optimize(&clip).unwrap().alternatives(100) {
        let outputs = plan.run().unwrap();
        assert_eq!(outputs.values::<f32>("result").unwrap(), [3.0, 4.0]);
        assert!(outputs.values::<f64>("norms").unwrap()[0].is_nan());
    }
    let program = Program::parse(
        "input X: stack\ninput w: per_row\noutput result = mean(X, weights = w > 0)",
    );
    let computed = Job::new(program.unwrap())
        .input("X", Source::rows(&rows))
        .input("w", Source::numbers(&[0.0, 1.0]));
    for plan in crate::runtime().optimize(&computed).unwrap().alternatives(100) {
        assert_refused(plan.run(), &["row 0", "NaN"]);
    }
}

#[test]
fn rounding_large_integers_to_floats_is_a_warning() {
    let rows = [[(1i64 << 60) + 1], [(1 << 60) + 3]];
    for (text, count) in [
        ("max(X) - median(X)", 1),
        ("sum(X) / 3", 1),
        ("median(X)", 0),
        ("(max(X) - min(X)) / 2", 0),
    ] {
        assert_eq!(
            run(&expression(text).input("X", Source::rows(&rows))).unwrap().report().warnings.len(),
            count,
            "{text}"
        );
    }
}

#[test]
fn weights_may_be_of_any_size() {
    for (weight, unit) in [(1e-200, 1e-200), (5e-324, 1.0), (1e308, 1.0), (1e200, 1e200)] {
        let rows = [[unit], [3.0 * unit], [f64::NAN]];
        let job = recipe("mean")
            .input("X", Source::rows(&rows))
            .input("weights", Source::numbers(&[weight, weight, 0.0]));
        assert!((result(&job)[0] / unit - 2.0).abs() < 1e-15);
    }
}

#[test]
fn a_mean_stays_within_close_rows_beside_columns_that_vary() {
    // Of 100 rows in 48 columns, every 20th column is constant and every 20th but one has two neighboring values.
    let (mut values, close) = (crate::normal(1, 4800), [0.1f64, 0.1f64.next_up()]);
    for (at, value) in values.iter_mut().enumerate().filter(|(at, _)| at % 48 % 20 < 2) {
        *value = close[usize::from(at % 48 % 20 == 1 && at > 4700)];
    }
    let weights: Vec<f64> = (1..=100).map(|row| 1.0 / f64::from(row)).collect();
    let job = recipe("mean").input("X", Source::array(&values, &[100, 48]).unwrap());
    let means = result(&job.input("weights", Source::numbers(&weights)));
    assert!([0, 20, 40].iter().all(|&at| means[at] == close[0] && close.contains(&means[at + 1])));
}

#[test]
fn the_first_least_value_or_nan_of_many_distances_is_found() {
    let (mut rows, centers) = ([[0.0]; 19], [[4.0], [1.0], [3.0], [f64::INFINITY]]);
    (rows[1], rows[2], rows[3], rows[17], rows[18]) =
        ([2.0], [f64::INFINITY], [9.0], [2.0], [f64::INFINITY]);
    let job =
        crate::program("input c: per_column(groups = 4)\noutput result = row_argmin(sqdist(X, c))");
    let job = job
        .input("c", Source::array(centers.as_flattened(), &[4, 1]).unwrap())
        .input("X", Source::rows(&rows));
    let mut expected = [1.0; 19];
    (expected[2], expected[3], expected[18]) = (3.0, 0.0, 3.0);
    assert_eq!(result(&job.non_finite(NonFinite::Keep)), expected);
}

#[test]
fn an_infinity_that_a_maximum_hides_is_still_an_error() {
    let rows = [[1.0, 2.0], [f64::NEG_INFINITY, 3.0], [2.0, 4.0]];
    for beside in ["mean(X)", "variance(X)", "count(X)", "mean(X, weights = index(X) != 1)"] {
        let job = crate::program(&format!("output a = max(X)\noutput b = {beside}"));
        assert_refused(run(&job.input("X", Source::rows(&rows))), &["row 1", "infinity"]);
    }
}
