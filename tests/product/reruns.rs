//! A plan holds no data, so each run reads its inputs and its state afresh.

use std::{fs, sync::Mutex};

use aggplan::{
    DType, Monitor, Plan, Result, Source, StateFolder,
    coordinator::{Interceptor, Iteration},
};
use tempfile::TempDir;

use crate::{
    assert_close, assert_refused, program, recipe, runtime,
    support::{npy, tensor},
};

fn first_value(plan: &Plan<'_>) -> f64 {
    plan.run().unwrap().values::<f64>("result").unwrap()[0]
}

#[test]
fn each_run_with_a_state_is_a_round() {
    let folder = TempDir::new().unwrap();
    let job = recipe("fedavgm")
        .input("X", Source::rows(&[[1.0]]))
        .input("base", Source::number(0.0))
        .state(StateFolder::open(folder.path()).unwrap());
    let plan = runtime().optimize(&job).unwrap();
    assert_close(&[0, 1, 2].map(|_| first_value(&plan)), &[1.0, 1.9, 2.71], 1e-12);
    let later = runtime().optimize(&job).unwrap();
    assert_close(&[first_value(&later), first_value(&later)], &[3.439, 4.0951], 1e-12);
}

#[test]
fn files_that_were_rewritten_are_read_again() {
    let folder = TempDir::new().unwrap();
    let write = |name, shape: &[usize], values: &[f64]| {
        npy(folder.path(), name, &tensor("", DType::F64, shape, values), false, false)
    };
    let as_text = |weights: &[f64]| {
        let path = folder.path().join("weights.csv");
        fs::write(&path, weights.iter().map(|it| format!("{it}\n")).collect::<String>()).unwrap();
        path
    };
    let as_array = |weights: &[f64]| write("weights", &[weights.len()], weights);
    for write_weights in [&as_text as &dyn Fn(&[f64]) -> _, &as_array] {
        let job = recipe("mean")
            .input("X", Source::file(write("x", &[2, 1], &[0.0, 10.0])).unwrap())
            .input("weights", Source::file(write_weights(&[1.0, 0.0])).unwrap());
        let plan = runtime().optimize(&job).unwrap();
        assert_eq!(first_value(&plan), 0.0);
        write_weights(&[1.0, 9.0]);
        assert_eq!(first_value(&plan), 9.0);
        write("x", &[3, 1], &[100.0, 200.0, 0.0]);
        assert_refused(plan.run(), &["`weights`", "3 rows"]);
        write_weights(&[1.0, 9.0, 0.0]);
        assert_eq!(first_value(&plan), 190.0);
    }
}

#[test]
fn a_table_with_other_columns_is_read_as_it_is_now() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("t.csv");
    fs::write(&path, "a,b\n1,2\n").unwrap();
    let job = recipe("sum").input("X", Source::file(&path).unwrap());
    let plan = runtime().optimize(&job).unwrap();
    assert_eq!(first_value(&plan), 1.0);
    fs::write(&path, "name;a\nx;1,5\ny;2\n").unwrap();
    assert_eq!(first_value(&plan), 3.5);
    fs::remove_file(&path).unwrap();
    assert_refused(plan.run(), &["t.csv"]);
}

/// Notes the progress after each iteration of an outermost loop.
#[derive(Default)]
struct Course(Monitor, Mutex<Vec<f64>>);

impl Interceptor for Course {
    fn after_iteration(&self, iteration: &Iteration<'_>) -> Result<()> {
        if iteration.depth == 0 {
            self.1.lock().unwrap().push(self.0.progress());
        }
        Ok(())
    }
}

#[test]
fn progress_rises_to_the_end_of_a_loop() {
    let values = vec![1.0; 1 << 14];
    let step = "z = z + mean(X * row_norm(X - z)) / 1000";
    for repeat in [
        format!("repeat 100 {{ {step} }}"),
        format!("repeat 100 {{ {step} }} until row_sum(z) < 0"),
        format!("repeat 100 {{ repeat 3 {{ {step} }} until row_sum(z) < 0 }}"),
    ] {
        let job = program(&format!("z = zeros(X)\n{repeat}\noutput result = z"))
            .input("X", Source::array(&values, &[1 << 12, 4]).unwrap());
        let course = Course::default();
        runtime().optimize(&job).unwrap().run_with(&[&course.0, &course]).unwrap();
        let seen = course.1.into_inner().unwrap();
        assert!(seen.is_sorted_by(|one, next| one < next), "{repeat}");
        assert!((0.4..0.6).contains(&seen[49]) && (0.9..1.0).contains(&seen[99]), "{seen:?}");
        assert_eq!(course.0.progress(), 1.0);
    }
}
