//! Plans that are made once, and run on other inputs.

use std::thread;

use aggplan::{
    DType, ErrorKind, Job, NonFinite, Outputs, PreparedPlan, Runtime, Source, StateFolder, Tensor,
};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    assert_refused, assert_same, normal, recipe, report, run, runtime,
    support::{safetensors, tensor},
    table,
};

fn rows(count: usize, columns: usize) -> Vec<Vec<f64>> {
    normal(count as u64, count * columns).chunks(columns).map(Vec::from).collect()
}

/// It outlives the rows that it was made from.
fn prepared(job: Job<'static>, columns: usize) -> PreparedPlan {
    let rows = rows(9, columns);
    runtime().prepare(&job.input("X", Source::rows(&rows))).unwrap()
}

#[test]
fn threads_run_one_plan_on_any_number_of_rows() {
    let jobs = [
        recipe("mean"),
        recipe("median"),
        recipe("krum").param("faulty", 1),
        recipe("geometric_median"),
        recipe("trimmed_mean").param("trim_fraction", 0.2),
    ];
    for job in jobs.map(Job::reproducible) {
        let plan = prepared(job.clone(), 70);
        let check = |count| {
            let rows = rows(count, 70);
            let expected = run(&job.clone().input("X", Source::rows(&rows))).unwrap();
            assert_same(&plan.run([("X", Source::rows(&rows))]).unwrap(), &expected);
        };
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| [9, 5, 300, 9, 10, 5].map(check));
            }
        });
    }
}

#[test]
fn a_job_is_planned_again_only_if_its_plan_does_not_fit_or_is_no_longer_good() {
    let runtime = Runtime::builder().memory(2 << 20).threads(2).build().unwrap();
    let described = Source::described_array(DType::F64, &[100, 50]).unwrap().described_in_memory();
    let plan = runtime.prepare(&recipe("median").input("X", described)).unwrap();
    let searches_after = |count: usize| {
        let values = vec![1.0; count * 50];
        let outputs = plan.run([("X", Source::array(&values, &[count, 50]).unwrap())]).unwrap();
        assert!(report(&outputs)["plan"]["peak_bytes"].as_u64().unwrap() <= 2 << 20);
        plan.searches()
    };
    assert_eq!([100, 101, 99, 100].map(searches_after), [1; 4]);
    assert_eq!([100_000, 100_001, 100].map(searches_after), [2; 3]);
    assert_refused(plan.run([]), &["each run must give `X`"]);
}

#[test]
fn each_run_has_its_own_weights_and_numbers() {
    let plan = prepared(recipe("mean").input("weights", Source::numbers(&[1.0; 9])), 1);
    let values: Vec<[f64; 1]> = (0..9).map(|row| [f64::from(row)]).collect();
    let mean = |weights: Option<Source<'static>>| {
        let inputs = weights.map(|it| ("weights", it)).into_iter();
        plan.run(inputs.chain([("X", Source::rows(&values))]))
    };
    let first_two = |one, other| Some(Source::numbers(&[one, other, 0., 0., 0., 0., 0., 0., 0.]));
    let result =
        |outputs: aggplan::Result<Outputs>| outputs.unwrap().values::<f64>("result").unwrap()[0];
    assert_eq!(result(mean(first_two(1.0, 3.0))), 0.75);
    assert_eq!(result(mean(None)), 4.0);
    assert_eq!(result(mean(first_two(0.0, 3.0))), 1.0);
    assert_eq!(result(mean(Some(Source::number(2.0)))), 4.0);
    let refusal = mean(first_two(1.0, -1.0)).unwrap_err();
    assert_eq!((refusal.kind(), refusal.diagnostic().row()), (ErrorKind::Row, Some(1)));
    // No report has the weights of another run.
    let sevens = mean(Some(Source::numbers(&[7.0; 9]))).unwrap();
    let named = report(&sevens)["plan"]["rows"].as_array().unwrap().clone();
    assert!(named.iter().all(|row| row["inputs"]["weights"] == 7.0));

    let plan =
        prepared(recipe("clipped_mean").param("bound", 1).input("base", Source::number(0.0)), 1);
    for base in [0.0, 20.0, 0.0] {
        let inputs = [("X", Source::rows(&[[10.0]])), ("base", Source::number(base))];
        assert_eq!(result(plan.run(inputs)), if base == 0.0 { 1.0 } else { 19.0 });
    }
}

#[test]
fn a_dropped_row_is_named_and_leaves_the_plan_as_it_was() {
    let plan = prepared(recipe("mean").non_finite(NonFinite::Drop), 1);
    for (second, mean, dropped) in [(3.0, 2.0, 0), (f64::NAN, 1.0, 1), (5.0, 3.0, 0)] {
        let values = [[1.0], [second]];
        let rows = Source::rows(&values).with_row_names(["ada", "bob"]).unwrap();
        let outputs = plan.run([("X", rows)]).unwrap();
        assert_eq!(outputs.values::<f64>("result").unwrap(), [mean]);
        assert_eq!(outputs.report().dropped, ["bob"][..dropped]);
    }
}

#[test]
fn another_structure_is_named() {
    let row = |name: &str, dtype, shape: &[usize]| vec![tensor(name, dtype, shape, &[1.0; 6])];
    let usual = row("dense", DType::F32, &[3, 2]);
    let job = recipe("mean").input("X", Source::checkpoints([&usual]));
    let plan = runtime().prepare(&job).unwrap();
    let on = |rows: &[Vec<Tensor>]| plan.run([("X", Source::checkpoints(rows))]);
    assert_refused(on(&[row("dense", DType::F32, &[2, 3])]), &["dense", "[2, 3]", "[3, 2]"]);
    assert_refused(on(&[row("other", DType::F32, &[3, 2])]), &["dense", "missing"]);
    let wider = on(&[usual.clone(), row("dense", DType::F64, &[3, 2])]).unwrap_err();
    assert!(wider.to_string().contains("is f64, but f32"), "{wider}");
    assert_eq!(wider.diagnostic().row(), Some(1));
    assert_refused(plan.run([("X", table("a.csv", "a\n1\n"))]), &["a table", "checkpoints"]);

    let plan = runtime().prepare(&recipe("mean").input("X", table("a.csv", "a,b\n1,2\n"))).unwrap();
    let on = |text: &str| plan.run([("X", table("b.csv", text))]);
    assert_eq!(on("a,b\n1,2\n3,4\n").unwrap().values::<f64>("result").unwrap(), [2.0, 3.0]);
    assert_refused(on("a,c\n1,2\n"), &["\"b\" is missing"]);
    assert_refused(on("b,a\n1,2\n"), &["another place"]);
}

#[test]
fn files_and_a_state_folder_serve_round_after_round() {
    let folder = TempDir::new().unwrap();
    let model = |name: &str, value| {
        safetensors(folder.path(), name, &[tensor("w", DType::F64, &[1], &[value])])
    };
    let text = "input total: per_column = 0\noutput total = total + sum(X)";
    let state = StateFolder::open(folder.path().join("state")).unwrap();
    let job = crate::program(text).state(state).input("X", Source::file(model("a", 1.0)).unwrap());
    let plan = runtime().prepare(&job).unwrap();
    drop(job);
    let total = |outputs: Outputs| outputs.values::<f64>("total").unwrap()[0];
    assert_eq!(total(plan.run([]).unwrap()), 1.0);
    let others = Source::files([model("b", 10.0), model("c", 100.0)]).unwrap();
    assert_eq!(total(plan.run([("X", others)]).unwrap()), 111.0);
    assert_eq!((0..2).map(|_| total(plan.run([]).unwrap())).collect_vec(), [112.0, 113.0]);
}
