//! The product as its users see it.

mod command;
mod files;
mod manual;
mod numbers;
mod refusals;
mod runtime;
mod snapshots;
#[path = "../support/files.rs"]
mod support;
mod weights;

use aggplan::{Job, Outputs, Program, Result, Runtime};

fn runtime() -> Runtime {
    Runtime::builder().memory(64 << 20).threads(2).build().unwrap()
}

fn run(job: &Job<'_>) -> Result<Outputs> {
    runtime().optimize(job)?.run()
}

fn recipe<'a>(name: &str) -> Job<'a> {
    Job::recipe(name).unwrap()
}

/// A job whose `result` is an expression of the stack `X`.
fn expression<'a>(text: &str) -> Job<'a> {
    Job::new(Program::parse(&format!("input X: stack\noutput result = {text}")).unwrap())
}

/// The values of every tensor of `result`.
fn result(job: &Job<'_>) -> Vec<f64> {
    run(job).unwrap().get("result").unwrap().tensors().iter().flat_map(support::floats).collect()
}

#[track_caller]
fn assert_refused(outcome: Result<Outputs>, words: &[&str]) {
    let message = outcome.expect_err("it should be refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}
