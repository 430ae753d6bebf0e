//! Rows that lack tensors, against the same job on each tensor's own rows.

use aggplan::{
    Arrivals, Contribution, DType, Error, ExplainFormat, Job, Mismatch, NonFinite, Outputs,
    Runtime, Source, StateFolder, Tensor, TensorSpec,
};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    assert_refused, normal, recipe, run, runtime,
    support::{floats, safetensors, tensor},
};

const TENSORS: [(&str, DType, usize); 5] = [
    ("all", DType::F32, 3000),
    ("odd", DType::F32, 70),
    ("most", DType::BF16, 500),
    ("steps", DType::I64, 1),
    ("none", DType::F32, 9),
];
const ROWS: u64 = 7;

fn has(row: u64, name: &str) -> bool {
    match name {
        "all" => true,
        "odd" | "steps" => row % 2 == 1,
        "most" => row > 0,
        _ => false,
    }
}

fn model(seed: u64, is_wanted: impl Fn(&str) -> bool) -> Vec<Tensor> {
    let one = |&(name, dtype, len): &(&str, DType, usize)| {
        let scale = |it: f64| if dtype.is_float() { it } else { (100.0 * it).round() };
        tensor(name, dtype, &[len], &normal(seed, len).into_iter().map(scale).collect_vec())
    };
    TENSORS.iter().filter(|it| is_wanted(it.0)).map(one).collect()
}

fn rows() -> Vec<Vec<Tensor>> {
    (0..ROWS).map(|row| model(row, |name| has(row, name))).collect()
}

fn skipping<'a>(job: Job<'a>) -> Job<'a> {
    job.mismatch(Mismatch::Skip).input("base", Source::tensors(model(99, |_| true)))
}

fn of(outputs: &Outputs, output: &str, name: &str) -> Vec<f64> {
    floats(outputs.get(output).unwrap().tensors().iter().find(|it| it.name() == name).unwrap())
}

#[test]
fn each_tensor_has_the_bits_of_a_job_on_its_own_rows() {
    let folder = TempDir::new().unwrap();
    let rows = rows();
    let file = |(at, row): (usize, &Vec<_>)| safetensors(folder.path(), &format!("c{at}"), row);
    let files = Source::files(rows.iter().enumerate().map(file)).unwrap();
    let weights =
        |rows: &[u64]| Source::numbers(&rows.iter().map(|&it| 1.0 + it as f64).collect_vec());
    for job in [
        recipe("mean"),
        recipe("median"),
        recipe("trimmed_mean").param("trim_fraction", 0.34),
        recipe("ties").param("density", 0.3).param("buffers", ""),
        recipe("fedadam").param("rate", 0.1),
    ] {
        let takes = |name| job.program().inputs().iter().any(|input| input.name == name);
        let weighed = |job: Job<'static>, rows: &[u64]| match takes("weights") {
            true => job.input("weights", weights(rows)),
            false => job,
        };
        let whole = weighed(skipping(job.clone()), &(0..ROWS).collect_vec());
        let from_files = run(&whole.input("X", files.clone())).unwrap();

        let mut arriving = skipping(job.clone());
        if takes("weights") {
            arriving = arriving.input("weights", Source::column("weight"));
        }
        let specs = TENSORS.map(|(name, dtype, len)| TensorSpec::new(name, dtype, &[len]));
        let arrivals = Arrivals::start(&runtime(), arriving, &specs, 4).unwrap();
        for (at, row) in rows.iter().enumerate() {
            let row = Contribution::new(format!("c{at}"), row.clone());
            arrivals.add(row.number("weight", 1.0 + at as f64)).unwrap();
        }
        let on_arrival = arrivals.finish().unwrap();

        for (name, ..) in TENSORS {
            let own = (0..ROWS).filter(|&row| has(row, name)).collect_vec();
            let alone = |seed| model(seed, |it| it == name);
            let expected = if own.is_empty() {
                floats(&alone(99)[0])
            } else {
                let mut job = weighed(job.clone(), &own);
                if takes("base") {
                    job = job.input("base", Source::tensors(alone(99)));
                }
                let own = own.into_iter().map(alone).collect_vec();
                of(&run(&job.input("X", Source::checkpoints(&own))).unwrap(), "result", name)
            };
            assert_eq!(of(&from_files, "result", name), expected, "{name}");
            assert_eq!(of(&on_arrival, "result", name), expected, "{name}");
        }
    }
}

#[test]
fn the_state_of_a_tensor_that_nobody_sent_stays() {
    let folder = TempDir::new().unwrap();
    let job = skipping(recipe("fedavgm")).state(StateFolder::open(folder.path()).unwrap());
    let round = |names: [&str; 2]| {
        let rows = [model(1, |name| names.contains(&name))];
        run(&job.clone().input("X", Source::checkpoints(&rows))).unwrap()
    };
    let first = round(["all", "odd"]);
    let second = round(["all", "most"]);
    assert_eq!(of(&first, "momentum", "most"), [0.0; 500]);
    assert_eq!(of(&second, "momentum", "odd"), of(&first, "momentum", "odd"));
    assert_ne!(of(&second, "momentum", "all"), of(&first, "momentum", "all"));
}

#[test]
fn a_counter_may_be_a_class_of_its_own() {
    for floats in [&["all"][..], &["all", "most"]] {
        let with_counter = |seed| model(seed, |name| floats.contains(&name) || name == "steps");
        let rows = [with_counter(1), model(2, |name| floats.contains(&name))];
        let job = recipe("ties").param("density", 0.5).mismatch(Mismatch::Skip);
        let job = job.input("base", Source::tensors(with_counter(9)));
        let outputs = run(&job.input("X", Source::checkpoints(&rows))).unwrap();
        assert_eq!(outputs.get("result").unwrap().tensors().last(), rows[0].last());
    }
}

#[test]
fn a_row_with_a_nan_is_dropped_from_every_tensor() {
    let mut rows = rows();
    rows[1][1] = tensor("odd", DType::F32, &[70], &[f64::NAN; 70]);
    let job = skipping(recipe("mean")).input("X", Source::checkpoints(&rows));
    assert_refused(run(&job), &["NaN", "odd"]);
    let found = run(&job.non_finite(NonFinite::Drop)).unwrap();
    let others = [&rows[..1], &rows[2..]].concat();
    let expected = run(&skipping(recipe("mean")).input("X", Source::checkpoints(&others))).unwrap();
    assert_eq!(found.report().dropped_count, 1);
    assert_eq!(found.get("result").unwrap().tensors(), expected.get("result").unwrap().tensors());
}

#[test]
fn what_cannot_go_tensor_by_tensor_is_refused() {
    let rows = rows();
    let job = |job| skipping(job).input("X", Source::checkpoints(&rows));
    assert_refused(run(&job(recipe("krum").param("faulty", 1))), &["whole rows", "Mismatch::Base"]);
    assert_refused(run(&job(recipe("clipped_mean").param("bound", 1))), &["whole rows"]);
    assert_refused(run(&job(recipe("trimmed_mean").param("trim_count", 2))), &["steps", "3 rows"]);
}

#[test]
fn explain_shows_each_class_and_the_least_budget_runs() {
    let rows = rows();
    let job = skipping(recipe("median")).input("X", Source::checkpoints(&rows));
    let within = |bytes| Runtime::builder().memory(bytes).build().unwrap();
    let Err(Error::Budget { least_bytes, .. }) = within(1024).optimize(&job) else {
        panic!("it fits")
    };
    let plan = within(least_bytes).optimize(&job).unwrap();
    assert!(plan.peak_bytes() <= least_bytes);
    assert_eq!(plan.pass_count(), 3);
    assert!(
        plan.explain().contains("\"steps\" and 1 more tensor, in 3 rows"),
        "{}",
        plan.explain()
    );
    let outputs = plan.run().unwrap();
    assert!(!plan.explanation().measured(outputs.report()).to_string().contains("never ran"));
    let json = plan.explanation().format(ExplainFormat::Json).measured(outputs.report());
    let json: serde_json::Value = serde_json::from_str(&json.to_string()).unwrap();
    assert_eq!(json["classes"].as_array().unwrap().len(), 4);
}
