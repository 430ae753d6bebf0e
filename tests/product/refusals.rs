//! Jobs that are refused before any work, with a message that names the cause.

use aggplan::{DType, Error, Runtime, Sink, Source};

use crate::{assert_refused, recipe, run, support::tensor};

const ROWS: [[f32; 2]; 2] = [[1.0, 2.0], [3.0, 4.0]];

#[test]
fn names_are_checked() {
    let clip = || recipe("clipped_mean").input("X", Source::rows(&ROWS));
    assert_refused(run(&recipe("mean")), &["`X` is missing"]);
    assert_refused(run(&clip().param("bound", 1)), &[r#"Job::input("base", ..)"#]);
    assert_refused(
        run(&clip().input("base", Source::number(0.0))),
        &[r#"Job::param("bound", ..)"#],
    );
    assert_refused(run(&clip().param("buond", 1)), &["did you mean `bound`"]);
    assert_refused(run(&clip().param("base", 0)), &["`base` is an input"]);
    assert_refused(run(&clip().output("norm", Sink::memory())), &["did you mean `norms`"]);
    assert!(aggplan::Job::recipe("medain").unwrap_err().to_string().contains("`median`"));
}

#[test]
fn tensors_must_match_by_name_shape_and_kind_of_dtype() {
    let good =
        vec![tensor("a", DType::F32, &[2, 1], &[1.0, 2.0]), tensor("b", DType::F32, &[], &[1.0])];
    for (other, words) in [
        (vec![good[0].clone()], ["\"b\"", "missing"]),
        ([&good[..], &[tensor("c", DType::F32, &[], &[1.0])]].concat(), ["\"c\"", "surplus"]),
        (vec![tensor("a", DType::F32, &[1, 2], &[1.0, 2.0]), good[1].clone()], ["\"a\"", "[1, 2]"]),
    ] {
        assert_refused(
            run(&recipe("mean").input("X", Source::checkpoints([&good, &other]))),
            &[words[0], words[1], "row 1"],
        );
        let job = recipe("clipped_mean").input("X", Source::checkpoints([&good])).param("bound", 1);
        assert_refused(
            run(&job.input("base", Source::checkpoints([&other]))),
            &[words[0], words[1], "`base`"],
        );
    }
    let integer = vec![good[0].clone(), tensor("b", DType::I32, &[], &[1.0])];
    assert_refused(
        run(&recipe("mean").input("X", Source::checkpoints([&good, &integer]))),
        &["\"b\" is i32"],
    );
}

#[test]
fn weights_are_checked() {
    for weights in
        [&[0.0, 0.0][..], &[1.0, -1.0], &[1.0, f64::NAN], &[1.0, f64::INFINITY], &[1.0], &[1.0; 3]]
    {
        assert_refused(
            run(&recipe("mean")
                .input("X", Source::rows(&ROWS))
                .input("weights", Source::numbers(weights))),
            &["weights"],
        );
    }
    for weight in [0.0, -1.0, f64::NAN] {
        assert_refused(
            run(&recipe("mean")
                .input("X", Source::rows(&ROWS))
                .input("weights", Source::number(weight))),
            &["weights"],
        );
    }
}

#[test]
fn a_refused_budget_names_the_least_that_does() {
    let rows = vec![vec![1.0f32; 50_000]; 30];
    let job = recipe("median").input("X", Source::rows(&rows));
    let within = |bytes| Runtime::builder().memory(bytes).build().unwrap().optimize(&job)?.run();
    let Err(Error::Budget { least_bytes, .. }) = within(100) else { panic!("100 bytes cannot do") };
    assert_refused(
        within(least_bytes - 1),
        &[&format!("RuntimeBuilder::memory({} << 10)", least_bytes / 1024)],
    );
    assert_eq!(within(least_bytes).unwrap().values::<f32>("result").unwrap(), rows[0]);
}

#[test]
fn a_constraint_that_leaves_no_plan_gives_the_reason() {
    let job =
        recipe("sum").input("X", Source::rows(&ROWS)).constrain("exec=threads".parse().unwrap());
    let outcome =
        Runtime::builder().threads(1).build().unwrap().optimize(&job).and_then(|plan| plan.run());
    assert_refused(outcome, &["exec=threads", "one thread"]);
}

#[test]
fn a_described_source_cannot_run() {
    assert_refused(
        run(&recipe("sum").input("X", Source::described_array(DType::F32, &[5, 5]).unwrap())),
        &["described"],
    );
}

#[test]
fn the_least_budget_leaves_room_to_drop_rows() {
    let mut values = vec![1.0f32; 200_000];
    values[77] = f32::NAN;
    let job = recipe("mean")
        .input("X", Source::array(&values, &[200_000]).unwrap())
        .non_finite(aggplan::NonFinite::Drop);
    let within = |bytes| Runtime::builder().memory(bytes).build().unwrap().optimize(&job)?.run();
    let Err(Error::Budget { least_bytes, .. }) = within(100) else { panic!("100 bytes cannot do") };
    assert_eq!(within(least_bytes).unwrap().report().dropped, ["the array row 77"]);
}
