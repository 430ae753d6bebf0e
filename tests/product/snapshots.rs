//! Explain dumps of described sources, under a fixed machine profile.

use std::sync::Arc;

use aggplan::{
    DType, ExplainFormat, Job, Machine, Program, Runtime, Sink, Source, cluster::ClusterProfile,
};

use crate::{double::Double, program, recipe};

const MIB: u64 = 1 << 20;

fn machine() -> Machine {
    Machine::from_json(include_str!("../../snapshots/machine.json"))
        .unwrap()
        .named("snapshots/machine.json")
}

fn slow_disk() -> Machine {
    let mut machine = machine();
    (machine.disk_bandwidth, machine.file_cache_bytes) = (200e6, 1.0);
    machine.named("a slow disk")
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
    text.lines()
        .filter(|line| line.trim_start_matches([' ', '|']).starts_with("Pass "))
        .map(String::from)
        .collect()
}

#[test]
fn many_quantiles_share_one_selection() {
    let percentiles = (1..100).map(|percent| f64::from(percent) / 100.0);
    let job = tall(recipe("quantile")).param("q", Vec::from_iter(percentiles));
    assert_eq!(explain("quantile_list", &job, 256, machine()).len(), 1);
    assert_eq!(explain("quantile_list_in_rounds", &job, 4, machine()).len(), 1);
}

#[test]
fn the_statistics_of_sparse_rows_stay_sparse() {
    let stack = Source::described_array(DType::F32, &[10_000, 20_000]).unwrap();
    let job = recipe("stats").input("X", stack.described_density(0.002));
    let job = job.constrain("format=sparse".parse().unwrap());
    let passes = explain("stats_sparse", &job, 64, machine());
    assert!(passes.iter().all(|pass| pass.contains("sparse")), "{passes:?}");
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
fn every_recipe_for_models_in_each_budget() {
    let tensors = [
        ("embed", DType::BF16, &[50_000, 768][..]),
        ("norm.running_var", DType::F32, &[768]),
        ("steps", DType::I64, &[]),
    ];
    let models = |count| Source::described_checkpoints(count, &tensors).unwrap();
    let based = |name| recipe(name).input("base", models(1));
    let with = |job: Job<'static>, state: &[&str]| {
        let file = |name| Sink::file(format!("{name}.safetensors"));
        state.iter().fold(job.param("rate", 1), |job, name| {
            job.input(name, models(1)).output(name, file(name))
        })
    };
    for (name, job) in [
        ("exact_sum", recipe("sum").param("exact", true)),
        ("exact_mean", recipe("mean").param("exact", true)),
        ("ema", recipe("ema").param("decay", 0.9)),
        ("bulyan", recipe("bulyan").param("faulty", 1)),
        ("centered_clip", based("centered_clip").param("bound", 1)),
        ("task_arithmetic", based("task_arithmetic")),
        ("ties", based("ties").param("density", 0.2)),
        ("dare", based("dare").param("density", 0.2)),
        ("dp_fedavg", based("dp_fedavg").param("bound", 1).param("noise", 1).param("clients", 8)),
        ("fedavgm", with(based("fedavgm"), &["momentum"])),
        ("fedadam", with(based("fedadam"), &["momentum", "second_moment"])),
        ("fedyogi", with(based("fedyogi").param("bound", 1), &["momentum", "second_moment"])),
        ("fedadagrad", with(based("fedadagrad"), &["second_moment"])),
    ] {
        let job = job.input("X", models(8)).output("result", Sink::folder("merged"));
        explain(&format!("{name}_model_roomy"), &job, 4096, machine());
        explain(&format!("{name}_model_tight"), &job, 16, machine());
    }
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
    explain("median_spilled", &robust, 16, machine());
}

#[test]
fn the_machine_changes_the_plan() {
    assert_eq!(explain("clipped_mean_wide", &wide(clipped()), 512, machine()).len(), 2);
    let spread = tall(program("output result = max(row_norm(X - median(X)))"));
    assert_ne!(
        explain("input_read_twice", &spread, 896, machine()),
        explain("input_kept_slow_disk", &spread, 896, slow_disk())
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
    snapshot("clipped_mean_why", &plan.explanation().why(true).to_string());
    snapshot("clipped_mean_dot", &plan.explanation().format(ExplainFormat::Dot).to_string());
    let mut json: serde_json::Value =
        serde_json::from_str(&plan.explanation().format(ExplainFormat::Json).to_string()).unwrap();
    json["search"]["seconds"] = 0.into();
    snapshot("clipped_mean_json", &format!("{json:#}"));
}

#[test]
fn every_iterative_recipe_on_each_shape_in_each_budget() {
    let array = |dtype, shape: &[usize]| Source::described_array(dtype, shape).unwrap();
    for (shape, rows, stack) in [
        ("wide", 64, checkpoints(64, 4_000_000)),
        ("tall", 1_000_000, array(DType::F64, &[1_000_000, 100])),
        ("sparse", 10_000, array(DType::F32, &[10_000, 20_000]).described_density(0.002)),
    ] {
        let y = array(DType::F64, &[rows]);
        // Krum has a value for each pair of rows.
        let few = match shape {
            "tall" => array(DType::F64, &[5000, 100]),
            "sparse" => array(DType::F32, &[900, 20_000]).described_density(0.002),
            _ => stack.clone(),
        };
        for (name, job) in [
            ("geometric_median", recipe("geometric_median").input("X", stack.clone())),
            ("krum", recipe("krum").param("faulty", 10).input("X", few)),
            ("kmeans", recipe("kmeans").param("k", 16).input("X", stack.clone())),
            (
                "logistic_regression",
                recipe("logistic_regression").input("y", y.clone()).input("X", stack.clone()),
            ),
            (
                "linear_regression",
                recipe("linear_regression").input("y", y.clone()).input("X", stack.clone()),
            ),
        ] {
            let job = job.clone().output(&job.program().outputs()[0].name, Sink::file("out.npy"));
            explain(&format!("{name}_{shape}_roomy"), &job, 4096, machine());
            explain(&format!("{name}_{shape}_tight"), &job, 16, machine());
        }
    }
}

#[test]
fn products_of_matrices() {
    let start = Source::described_array(DType::F64, &[16, 100]).unwrap();
    let links =
        Source::described_array(DType::F64, &[100_000, 100_000]).unwrap().described_density(1e-4);
    let power_method =
        "v = max(X)\nrepeat 50 {\n v = sum(X * dot(X, v))\n v = v / row_norm(v)\n}\noutput v = v";
    for (name, job) in [
        ("pca_tall", tall(recipe("pca").param("k", 5))),
        (
            "gaussian_mixture_tall",
            tall(recipe("gaussian_mixture").param("k", 16).input("start", start)),
        ),
        ("pagerank_sparse", recipe("pagerank").input("X", links)),
        ("mixed_median_wide", wide(recipe("mixed_median").param("faulty", 10))),
        ("covariance_form", tall(crate::program(power_method))),
    ] {
        explain(name, &job, 64, machine());
    }
}

#[test]
fn a_loop_keeps_as_much_as_fits() {
    let descent =
        Program::parse_named("descent.agg", include_str!("../../examples/gradient_descent.agg"))
            .unwrap();
    let job = tall(Job::new(descent))
        .input("y", Source::described_array(DType::F64, &[1_000_000]).unwrap());
    assert!(explain("descent_prefix", &job, 512, machine())[0].contains("by rows"));
    assert_eq!(explain("descent_cached", &job, 1024, machine()).len(), 1);
}

fn lines_with(text: &str, start: &str) -> usize {
    text.lines().filter(|line| line.starts_with(start)).count()
}

#[test]
fn each_value_has_its_own_copies() {
    let array = |shape: &[usize]| Source::described_array(DType::F32, shape).unwrap();
    let plan = |name, job: &Job<'_>, mib| {
        let text = runtime(mib, machine()).optimize(job).unwrap().explain();
        snapshot(name, &text);
        text
    };
    let two_formats = program(
        "w = zeros(X)
        repeat 50 { w = w - mean(X * (sigmoid(dot(X, w)) - 0.7)) }
        repeat 30 { w = mean(X / (1 + row_max(X - w))) }
        output result = w",
    );
    let mostly_zero = array(&[50_000, 1000]).described_density(0.01);
    let text = plan("two_formats", &two_formats.input("X", mostly_zero), 1024);
    assert_eq!(lines_with(&text, "Cache of X"), 2);

    let two_stacks = program(
        "input Y: stack
        w = zeros(X)
        repeat 30 { w = w - mean(X * (dot(X, w) - 1)) / 200 }
        repeat 30 { w = w - mean(Y * (dot(Y, w) - 1)) / 200 }
        output result = w",
    );
    let job = two_stacks.input("X", array(&[500_000, 100])).input("Y", array(&[500_000, 100]));
    let text = plan("cache_released", &job.constrain("rewrite=off".parse().unwrap()), 256);
    assert!(text.contains("Release: the dense copy of X in memory\n\nCache of Y: all of it"));

    let with_invariants = program(
        "input b: per_column
        z = zeros(X)
        repeat 20 { z = median(X - z) * (abs(b) < 1) + b / 2 }
        output result = z",
    );
    let job = with_invariants.input("X", array(&[4, 4_000_000])).input("b", array(&[4_000_000]));
    let text = plan("recomputed", &job.output("result", Sink::file("z.npy")), 128);
    assert!(text.contains("b / 2, which is not kept") && text.contains("Cache of X: all of it"));
}

#[test]
fn only_a_tensor_that_does_not_fit_is_read_again() {
    let names: Vec<_> = (0..100).map(|layer| format!("layers.{layer}.weight")).collect();
    let mut tensors = vec![("embed", DType::BF16, &[32_000, 1024][..])];
    tensors.extend(names.iter().map(|name| (&name[..], DType::BF16, &[1024, 1024][..])));
    let models = |count| Source::described_checkpoints(count, &tensors).unwrap();
    let job = recipe("ties").param("density", 0.2).input("X", models(3)).input("base", models(1));
    let job = job.output("result", Sink::folder("merged"));
    let text = runtime(64, machine()).optimize(&job).unwrap().explain();
    snapshot("ties_by_tensors", &text);
    assert_eq!(lines_with(&text, "By tensors, 100 of them: read once"), 1);
    assert_eq!(lines_with(&text, "By tensors, 1 of them: read by each pass"), 1);
}

#[test]
fn any_shape_fits_any_budget() {
    let array = |shape: &[usize]| Source::described_array(DType::F32, shape).unwrap();
    let neither = program("output result = row_max(mean(X / row_norm(X - mean(X))))")
        .input("X", array(&[3_000_000, 3_000_000]));
    assert!(
        explain("panels", &neither, 16, machine()).iter().any(|pass| pass.contains("by panels"))
    );
    explain(
        "median_in_rounds",
        &recipe("median").input("X", array(&[10_000_000, 8])),
        16,
        machine(),
    );
}

#[test]
fn each_validity_check_fires() {
    let zeros =
        Source::described_array(DType::F32, &[100_000, 2000]).unwrap().described_density(0.01);
    for (check, job, mib) in [
        ("memory", wide(clipped()), 4),
        ("exec type", recipe("mean").input("X", checkpoints(4, 10)), 64),
        ("block size", program("output result = row_norm(X)").input("X", checkpoints(4, 20)), 64),
        ("format", program("z = zeros(X)\nrepeat 50 { z = z + mean(X * dot(X, z)) + max(X * z) }\noutput result = z").input("X", zeros.clone()), 64),
        ("carried value", program("repeat 9 { X = X * X * max(row_sum(X)) }\noutput result = sum(X)").input("X", zeros.clone()), 4096),
    ] {
        let text = runtime(mib, machine()).optimize(&job).unwrap().explanation().why(true).to_string();
        assert!(text.contains(&format!("\n  {check:15} ")), "{check}\n{text}");
        snapshot(&format!("check_{}", check.replace(' ', "_")), &text);
    }
}

/// A CSV of about so many bytes, whose path does not depend on the machine.
fn csv(name: &str, bytes: usize) -> Source<'static> {
    let lines = (0..).map(|row: u64| {
        format!(
            "{},{},{}.25,{}.5,{}.125\n",
            ["north", "south"][row as usize % 2],
            row % 2,
            100 + row % 900,
            10 + row % 90,
            1 + row % 9
        )
    });
    let text = "site,y,a,b,c\n".to_owned() + &lines.take(bytes / 26).collect::<String>();
    match name {
        "-" => {
            Source::reader("standard input", std::io::Cursor::new(text), aggplan::InputFormat::Csv)
        }
        _ => crate::table(name, text),
    }
}

fn explain_table(name: &str, job: &Job<'_>, mib: u64, is_why: bool) -> String {
    let plan = runtime(mib, machine()).optimize(job).unwrap();
    let text = if is_why { plan.explanation().why(true).to_string() } else { plan.explain() };
    let without_folder = |line: &str| {
        line.split_once("from /").map_or(line.into(), |(start, path)| {
            format!("{start}from {}", path.rsplit('/').next().unwrap())
        })
    };
    let text = text.lines().map(|line| without_folder(line) + "\n").collect::<String>();
    snapshot(name, &text);
    text
}

#[test]
fn text_is_swept_itself_or_staged() {
    let (rows, stats) = (csv("rows.csv", 4 << 20), recipe("stats"));
    assert_eq!(explain("stats_tall", &tall(stats.clone()), 64, machine()).len(), 1);
    assert!(
        explain_table("stats_csv", &stats.clone().input("X", csv("rows.csv", 16 << 20)), 16, false)
            .contains("text blocks")
    );
    explain_table(
        "stats_csv_by_keys",
        &stats.input("X", rows.clone()).input("by", Source::column("site")),
        64,
        false,
    );
    let descent = Job::new(
        Program::parse_named("descent.agg", include_str!("../../examples/gradient_descent.agg"))
            .unwrap(),
    );
    let descent = descent.input("X", rows.clone()).input("y", Source::column("y"));
    assert!(explain_table("descent_csv", &descent, 64, false).contains("MiB in memory\n"));
    assert!(explain_table("descent_csv_tight", &descent, 2, false).contains("MiB on disk\n"));
    let why = explain_table("median_csv_why", &recipe("median").input("X", rows), 64, true);
    assert!(why.contains("text cannot be swept by columns"), "{why}");
    let spread = program("output result = mean(abs(X - mean(X)))").input("X", csv("-", 4 << 20));
    assert!(explain_table("stream_read_twice_why", &spread, 64, true).contains("can be read once"));
}

/// The plan and its rivals, beside so many executors of four cores.
fn beside_cluster(name: &str, executors: u32, job: &Job<'_>, mib: u64) -> String {
    let mut cluster = Double::new(false);
    cluster.profile = ClusterProfile::new(executors, 4);
    let builder = Runtime::builder().memory(mib * MIB).threads(2).machine(machine());
    let builder = builder.registry(crate::runtime::registry(|| ())).cluster(Arc::new(cluster));
    let text = builder.build().unwrap().optimize(job).unwrap().explanation().why(true).to_string();
    snapshot(&format!("cluster_{name}"), &text);
    text
}

#[test]
fn the_size_of_a_job_decides_whether_it_goes_to_the_cluster() {
    let is_remote =
        |text: &str| text.lines().any(|it| it.contains("Pass ") && it.contains("cluster"));
    assert!(!is_remote(&beside_cluster("small", 100, &wide(recipe("mean")), 1024)));
    let terabytes = Source::described_array(DType::F64, &[12_500_000_000, 100]).unwrap();
    assert!(is_remote(&beside_cluster("10_tb", 100, &recipe("stats").input("X", terabytes), 4096)));
    let models = wide(recipe("median")).input("X", checkpoints(2500, 1_000_000_000));
    assert!(is_remote(&beside_cluster("10_tb_wide", 100, &models, 4096)));
}

#[test]
fn each_validity_check_fires_on_a_cluster() {
    let rows = || Source::described_array(DType::F64, &[200_000_000, 100]).unwrap();
    let descent = program(
        "w = zeros(X)\nrepeat 50 { w = w - mean(X * sigmoid(dot(X, w))) }\noutput result = w",
    );
    let own = program("output result = aggregate(\"last\", X) + mean(X * dot(X, max(X)))");
    for (name, job, reason) in [
        ("block_size", descent.clone().input("X", rows()), "is on the cluster in blocks of"),
        ("format", descent.input("X", rows().described_density(0.01)), "cannot take sparse blocks"),
        ("exec_type", own.input("X", rows()), "is registered only in this process"),
    ] {
        let text = beside_cluster(&format!("check_{name}"), 100, &job, 4096);
        assert!(text.contains(reason), "{text}");
    }
}

#[test]
fn adapters_run_on_cores_or_on_dense_tiles() {
    let zeros = vec![0f32; 4096 * 16];
    let factors = [("q.lora_A.weight", [16, 4096]), ("q.lora_B.weight", [4096, 16])];
    let adapter =
        factors.map(|(name, shape)| aggplan::TensorRef::new(name, &shape, &zeros).unwrap());
    let jobs = [("adapters_on_cores", clipped()), ("adapters_dense", recipe("median").rank(16))];
    for (name, job) in jobs {
        let job = job.input("X", Source::checkpoints(vec![adapter.clone(); 8]));
        let job = job.adapters(aggplan::Adapters::Product).output("result", Sink::folder("lora"));
        snapshot(name, &runtime(256, machine()).optimize(&job).unwrap().explain());
    }
}
