//! The product as its users see it.

mod adapters;
mod analysis;
mod arrivals;
mod cluster;
mod cluster_tables;
mod command;
mod compatibility;
mod configurations;
mod coordinator;
mod csv_files;
mod diagnostics;
mod disturbances;
#[path = "../support/cluster.rs"]
mod double;
mod faults;
mod files;
mod fits;
mod float8;
mod geometric_median;
mod groups;
mod hub;
mod iterative;
mod keep_from;
mod keys;
mod layers;
mod limits;
mod loops;
mod manual;
mod merging;
mod methods;
mod model_folders;
mod models;
mod numbers;
mod overwriting;
mod own_parts;
mod page;
mod parquet;
mod parquet_output;
mod partial;
mod partitions;
mod patterns;
mod plan_tree;
mod prepared;
mod privacy;
mod products;
mod profile;
mod public_api;
mod pytorch;
mod quantiles;
mod readers;
mod refusals;
mod reruns;
mod runtime;
#[path = "../support/samples.rs"]
mod samples;
mod saved;
mod saved_rounds;
mod sharing;
mod snapshots;
mod state;
mod strategies;
mod streams;
#[path = "../support/files.rs"]
mod support;
mod surveys;
mod table_folders;
mod table_formats;
mod tables;
mod tensors;
mod tokenizers;
mod weights;

use aggplan::{Job, Outputs, Program, Result, Runtime, Source};

fn runtime() -> Runtime {
    Runtime::builder().memory(64 << 20).threads(2).build().unwrap()
}

fn run(job: &Job<'_>) -> Result<Outputs> {
    runtime().optimize(job)?.run()
}

/// A file with these bytes, in the build's folder for tests.
fn file(name: &str, bytes: impl AsRef<[u8]>) -> std::path::PathBuf {
    let (test, checksum) = (
        std::thread::current().name().unwrap_or_default().replace(':', "_"),
        crc32fast::hash(bytes.as_ref()),
    );
    let folder =
        std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(test).join(format!("{checksum:x}"));
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(folder.join(name), bytes))
        .unwrap();
    folder.join(name)
}

fn table(name: &str, bytes: impl AsRef<[u8]>) -> Source<'static> {
    Source::file(file(name, bytes)).unwrap()
}

fn recipe<'a>(name: &str) -> Job<'a> {
    Job::recipe(name).unwrap()
}

/// A job of some lines that have the stack `X`.
fn program<'a>(body: &str) -> Job<'a> {
    Job::new(
        Program::parse(&format!("input X: stack\n{body}"))
            .unwrap_or_else(|error| panic!("{error}")),
    )
}

/// A job whose `result` is an expression of the stack `X`.
fn expression<'a>(text: &str) -> Job<'a> {
    program(&format!("output result = {text}"))
}

/// Draws that are close to standard normal.
fn normal(seed: u64, count: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| (0..12).map(|_| random.f64()).sum::<f64>() - 6.0).collect()
}

/// The values of every tensor of `result`.
fn result(job: &Job<'_>) -> Vec<f64> {
    run(job).unwrap().get("result").unwrap().tensors().iter().flat_map(support::floats).collect()
}

/// The report of a run, as `--report` writes it.
fn report(outputs: &Outputs) -> serde_json::Value {
    serde_json::from_str(&outputs.report().to_json()).unwrap()
}

/// The same keys, and the same bits.
#[track_caller]
fn assert_same(found: &Outputs, expected: &Outputs) {
    for (found, expected) in itertools::zip_eq(found.iter(), expected.iter()) {
        assert!(found.keys() == expected.keys(), "the keys of `{}` differ", found.name());
        assert!(found.tensors() == expected.tensors(), "the values of `{}` differ", found.name());
    }
}

#[track_caller]
fn assert_refused(outcome: Result<Outputs>, words: &[&str]) {
    let message = outcome.expect_err("it should be refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    for (found, expected) in itertools::zip_eq(found, expected) {
        assert!(
            (found - expected).abs() <= tolerance * (1.0 + expected.abs()),
            "{found}, not {expected}"
        );
    }
}
