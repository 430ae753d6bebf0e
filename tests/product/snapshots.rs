//! Explain dumps of described sources, under a fixed machine profile.

use aggplan::{DType, ExplainFormat, Job, Machine, Program, Runtime, Sink, Source};

use crate::recipe;

const MIB: u64 = 1 << 20;

fn machine() -> Machine {
    Machine::from_json(include_str!("../../snapshots/machine.json")).unwrap()
}

fn slow_disk() -> Machine {
    let mut machine = machine();
    machine.disk_bandwidth = 200e6;
    machine
}

fn checkpoints(count: usize, values: usize) -> Source<'static> {
    Source::described_checkpoints(count, &[("w", DType::F32, &[values])]).unwrap()
}

fn wide(job: Job<'static>) -> Job<'static> {
    job.input("X", checkpoints(64, 4_000_000)).output("result", Sink::file("model.safetensors"))
}

fn tall(job: Job<'static>) -> Job<'static> {
    job.input("X", Source::described_array(DType::F64, &[1_000_000, 100]).unwrap())
}

fn clipped() -> Job<'static> {
    recipe("clipped_mean").input("base", Source::number(0.0)).param("bound", 1)
}

fn program(body: &str) -> Job<'static> {
    Job::new(Program::parse(&format!("input X: stack\n{body}")).unwrap())
}

fn snapshot(name: &str, text: &str) {
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

fn runtime(mib: u64, machine: Machine) -> Runtime {
    Runtime::builder().memory(mib * MIB).threads(2).machine(machine).build().unwrap()
}

/// Takes the snapshot, and returns the choices of each pass.
fn explain(name: &str, job: &Job<'_>, mib: u64, machine: Machine) -> Vec<String> {
    let text = runtime(mib, machine).optimize(job).unwrap().explain();
    snapshot(name, &text);
    text.lines().filter(|line| line.starts_with("Pass ")).map(String::from).collect()
}

#[test]
fn every_recipe() {
    explain("sum_wide", &wide(recipe("sum")), 64, machine());
    explain(
        "trimmed_mean_wide",
        &wide(recipe("trimmed_mean").param("trim_fraction", 0.1)),
        64,
        machine(),
    );
    explain("median_tall", &tall(recipe("median")), 256, machine());
    let weights = Source::described_array(DType::I64, &[64]).unwrap();
    let in_memory = checkpoints(64, 4_000_000).described_in_memory();
    explain(
        "mean_weighted_in_memory",
        &recipe("mean").input("X", in_memory).input("weights", weights),
        64,
        machine(),
    );
    let tensors = [
        ("embed", DType::BF16, &[50_000, 768][..]),
        ("norm", DType::F32, &[768]),
        ("steps", DType::I64, &[]),
    ];
    let model = |count| Source::described_checkpoints(count, &tensors).unwrap();
    let job = clipped()
        .input("X", model(8))
        .input("base", model(1))
        .output("result", Sink::file("next.safetensors"));
    explain("clipped_mean_model", &job, 64, machine());
}

#[test]
fn the_shape_changes_the_plan() {
    assert!(explain("mean_wide", &wide(recipe("mean")), 64, machine())[0].contains("by columns"));
    assert!(explain("mean_tall", &tall(recipe("mean")), 64, machine())[0].contains("by rows"));
    let tiny = recipe("mean").input("X", checkpoints(4, 10));
    assert!(explain("mean_tiny", &tiny, 64, machine())[0].contains("serial"));
    assert_eq!(explain("clipped_mean_tall", &tall(clipped()), 64, machine()).len(), 1);
}

#[test]
fn the_budget_changes_the_plan() {
    let median = wide(recipe("median"));
    assert_ne!(
        explain("median_wide", &median, 64, machine()),
        explain("median_wide_tight", &median, 1, machine())
    );
    let clip = wide(clipped());
    assert_eq!(explain("clipped_mean_slow_disk", &clip, 512, slow_disk()).len(), 1);
    assert_eq!(explain("clipped_mean_slow_disk_tight", &clip, 16, slow_disk()).len(), 2);
    let robust = wide(program(
        "center = median(X)\noutput result = center + mean((X - center) / row_norm(X - center))",
    ));
    explain("median_kept", &robust, 64, machine());
    explain("median_recomputed", &robust, 16, machine());
}

#[test]
fn the_machine_changes_the_plan() {
    assert_eq!(explain("clipped_mean_wide", &wide(clipped()), 512, machine()).len(), 2);
    let spread = tall(program("output result = max(row_norm(X - median(X)))"));
    assert_ne!(
        explain("input_read_twice", &spread, 1024, machine()),
        explain("input_kept_slow_disk", &spread, 1024, slow_disk())
    );
}

#[test]
fn aggregates_share_a_scan_unless_a_constraint_forbids_it() {
    let job = tall(program("output result = (max(X) - min(X)) * mean(X * X) / variance(X)"));
    assert_eq!(explain("shared_scan", &job, 16, machine()).len(), 1);
    assert_eq!(
        explain("shared_scan_off", &job.constrain("share=off".parse().unwrap()), 16, machine())
            .len(),
        4
    );
}

#[test]
fn other_forms() {
    let job = wide(clipped());
    let plan = runtime(16, machine()).optimize(&job).unwrap();
    snapshot("clipped_mean_why", &plan.explain_why(ExplainFormat::Text));
    snapshot("clipped_mean_dot", &plan.explain_as(ExplainFormat::Dot));
    let mut json: serde_json::Value =
        serde_json::from_str(&plan.explain_as(ExplainFormat::Json)).unwrap();
    json["search"]["seconds"] = 0.into();
    snapshot("clipped_mean_json", &format!("{json:#}"));
}
