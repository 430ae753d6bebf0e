//! Errors say what they are about, and each front end words their advice.

use aggplan::{DType, Diagnostic, Error, Job, Source, Tensor};

use crate::{command::shell, expression, file, recipe, run, support::tensor, table};

fn refusal(job: &Job<'_>) -> Diagnostic {
    run(job).unwrap_err().diagnostic()
}

fn checkpoints(rows: [&[f64]; 2]) -> Source<'static> {
    let row =
        |values: &[f64]| -> [Tensor; 1] { [tensor("w", DType::F32, &[values.len()], values)] };
    Source::checkpoints(rows.map(row))
}

#[test]
fn a_nan_has_its_input_row_tensor_and_option() {
    let found = refusal(&recipe("mean").input("X", checkpoints([&[1.0], &[f64::NAN]])));
    assert_eq!(found.input(), Some("X"));
    assert_eq!(found.row(), Some(1));
    assert_eq!(found.tensor(), Some("w"));
    let advice = found.advice().next().unwrap();
    assert_eq!(advice.option(), "non_finite");
    assert_eq!(advice.value(), Some("drop"));
}

#[test]
fn a_tensor_of_another_shape_has_its_row() {
    let found = refusal(&recipe("mean").input("X", checkpoints([&[1.0], &[1.0, 2.0]])));
    assert_eq!((found.input(), found.row(), found.tensor()), (Some("X"), Some(1), Some("w")));
}

#[test]
fn a_bad_weight_has_its_input_and_row() {
    let job = recipe("mean").input("X", checkpoints([&[1.0], &[2.0]]));
    let found = refusal(&job.input("weights", Source::numbers(&[1.0, -1.0])));
    assert_eq!((found.input(), found.row()), (Some("weights"), Some(1)));
}

#[test]
fn a_missing_cell_is_advised_on_in_the_words_of_each_front_end() {
    let text = "a,b\n1,2\n3,\n4,5\n";
    let found = refusal(&expression("sum(row_norm(X))").input("X", table("in.csv", text)));
    assert_eq!((found.input(), found.line(), found.column()), (Some("X"), Some(3), Some("b")));
    assert!(found.ends_with("; Job::missing(Missing::Drop) leaves such rows out"), "{found}");
    let own = found.worded(|advice| format!("<{}>", advice.option()));
    assert!(own.ends_with("; <missing> leaves such rows out"), "{own}");
    let path = file("in.csv", text);
    let told = shell(path.parent().unwrap(), "aggplan run geometric_median in.csv").errors;
    assert!(told.contains("; --missing drop leaves such rows out"), "{told}");
}

#[test]
fn a_diagnostic_serves_as_its_text() {
    let error = Error::Invalid("no such thing".into());
    let Error::Invalid(message) = &error else { unreachable!() };
    assert!(message.contains("such") && message == "no such thing");
    assert_eq!(format!("{message}"), error.to_string());
}
