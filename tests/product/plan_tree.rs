//! A plan as data, and its snapshot.

use aggplan::{
    DType, ExplainFormat, Job, Machine, Runtime, Sink, Source,
    tree::{AxisName, Location, OperationKind, Tree},
};
use itertools::Itertools;

use crate::{recipe, runtime};

fn array(rows: usize, columns: usize) -> Source<'static> {
    Source::described_array(DType::F32, &[rows, columns]).unwrap()
}

fn tree(job: &Job<'_>) -> Tree {
    runtime().optimize(job).unwrap().tree()
}

fn descent() -> Job<'static> {
    let text =
        "z = zeros(X)\nrepeat 7 { z = z + mean(sigmoid(X - z) * row_norm(X - z)) }\noutput z = z";
    crate::program(text).input("X", array(1_000_000, 100))
}

#[test]
fn a_tree_has_loops_passes_and_values_with_their_axes() {
    let tree = tree(&descent().constrain("cache=none".parse().unwrap()));
    let repeat = tree.walk().find(|it| matches!(it.kind, OperationKind::Loop { .. })).unwrap();
    assert!(matches!(repeat.kind, OperationKind::Loop { iterations: Some(7), .. }));
    let pass = repeat.body.iter().find(|it| matches!(it.kind, OperationKind::Pass(_))).unwrap();
    let stack = pass.reads.iter().find(|value| value.name == "X").unwrap();
    let axes = stack.axes.0.iter().map(|axis| (axis.name, axis.length)).collect_vec();
    assert_eq!(axes, [(AxisName::Rows, 1_000_000), (AxisName::Columns, 100)]);
    assert_eq!(stack.storage.unwrap().location, Location::Disk);
    assert_eq!((tree.scans, tree.temp_disk_bytes), (7.0, 0));
    assert_eq!(repeat.cost.bytes_read, 7 * 400_000_000);
    assert!(pass.cost.peak_bytes <= tree.cost.peak_bytes && pass.cost.seconds > 0.0);
}

#[test]
fn rejected_plans_have_their_reasons() {
    let job =
        recipe("median").input("X", array(500, 4_000_000)).output("result", Sink::file("m.npy"));
    let runtime = runtime();
    let plan = runtime.optimize(&job).unwrap();
    let tree = plan.explanation().why(true).tree();
    assert!(tree.rejected.iter().any(|it| it.check == "memory" && it.reason.contains("budget")));
    assert!(tree.runners_up.iter().any(|it| it.plan.is_some()));
    assert!(plan.tree().runners_up.is_empty());
}

#[test]
fn a_snapshot_is_the_same_on_a_machine_that_is_slower_in_all() {
    let mut profile: serde_json::Value =
        serde_json::from_str(&Machine::default().to_json()).unwrap();
    for (name, number) in profile.as_object_mut().unwrap() {
        if name.ends_with("_seconds") {
            *number = (number.as_f64().unwrap() * 2.0).into();
        } else if name.ends_with("bandwidth") || name.ends_with("_per_second") {
            *number = (number.as_f64().unwrap() / 2.0).into();
        }
    }
    let slower = Machine::from_json(&profile.to_string()).unwrap();
    let slower = Runtime::builder().memory(64 << 20).threads(2).machine(slower).build().unwrap();
    let job = descent();
    let [usual, slow] = [runtime(), slower].map(|runtime| runtime.optimize(&job).unwrap());
    assert_ne!(usual.explain(), slow.explain());
    for format in [ExplainFormat::Snapshot, ExplainFormat::SnapshotJson] {
        let snapshot = usual.explanation().format(format).to_string();
        assert_eq!(snapshot, slow.explanation().format(format).to_string());
        assert!(!snapshot.contains("seconds") && !snapshot.contains("bytes"), "{snapshot}");
    }
}

#[test]
fn a_described_job_states_its_groups() {
    let keys =
        Source::described_array(DType::I64, &[50_000_000]).unwrap().described_groups(3_000_000);
    let job = recipe("mean").input("X", array(50_000_000, 8)).input("by", keys);
    let tree = tree(&job.output("result", Sink::file("means.npy")));
    let written = tree.walk().flat_map(|it| &it.writes).next().unwrap();
    assert_eq!(written.axes.to_string(), "3,000,000 groups x 8 columns");
    assert!(tree.temp_disk_bytes > 200_000_000, "{}", tree.temp_disk_bytes);
}

#[test]
fn the_gram_form_has_the_programs_names() {
    let job = recipe("centered_clip")
        .input("X", array(20, 10_000_000))
        .param("bound", 1)
        .param("steps", 30);
    let base = Source::described_array(DType::F32, &[10_000_000]).unwrap();
    let rewrite =
        tree(&job.input("base", base).output("result", Sink::file("m.npy"))).rewrite.unwrap();
    let formula = &rewrite.substitutions[0].formula;
    assert!(formula.contains("(base - median(X)) * ") && formula.ends_with(".base"), "{formula}");
}

#[test]
fn of_plans_that_are_nearly_as_fast_the_one_with_the_least_memory_wins() {
    let mut has_spared = false;
    let models = Source::described_checkpoints(8, &[("w", DType::BF16, &[400_000_000])]).unwrap();
    let base = Source::described_checkpoints(1, &[("w", DType::BF16, &[400_000_000])]).unwrap();
    let jobs = [
        recipe("kmeans").param("k", 2000).input("X", array(20_000, 20_000)),
        recipe("ties").input("X", models).input("base", base).param("density", 0.2),
    ];
    for job in jobs {
        let output = job.program().outputs()[0].name.clone();
        let job = job.output(&output, Sink::file("out.safetensors"));
        let within =
            |bytes| Runtime::builder().memory(bytes).threads(2).build().unwrap().optimize(&job);
        let roomy = within(16 << 30).unwrap();
        has_spared |= roomy.explain().contains("The fastest plan would save");
        if let Ok(tight) = within(roomy.peak_bytes() / 2)
            && roomy.peak_bytes() > 64 << 20
        {
            assert!(tight.estimated_seconds() > roomy.estimated_seconds(), "{}", roomy.explain());
        }
    }
    assert!(has_spared);
}
