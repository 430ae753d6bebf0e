//! Gives any bytes to one of the readers. The fuzzer and `tests/damaged.rs` both go through here.
//!
//! Checksums are put right first, so that damage reaches what is behind them.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use aggplan::{
    Configuration, Error, InputFormat, Job, Machine, NonFinite, PinnedPlan, Program, Result,
    Runtime, SavedRound, Sink, Source, StateFolder, Tensor, Tokenizer,
    aggregators::{Registry, fcv1},
    coordinator::{Interceptor, Iteration},
};

use serde_json::json;

use super::samples::{Aggregation, ROWS, aggregations, contribution, looping_job, open_round};

/// A few bytes may ask for work without end, which is stopped after so many signs of life.
struct Patience(AtomicU32);

impl Interceptor for Patience {
    fn heartbeat(&self, _: f64) -> Result<()> {
        if self.0.fetch_add(1, Relaxed) < 100 { Ok(()) } else { Err(Error::Cancelled) }
    }
    fn before_iteration(&self, _: &Iteration<'_>) -> Result<()> {
        self.heartbeat(0.0)
    }
}

fn run_on(machine: Machine, job: &Job<'_>) -> Result<()> {
    let runtime = Runtime::builder().memory(8 << 20).threads(1).machine(machine).build()?;
    let plan = runtime.optimize(job)?;
    assert!(plan.explain().contains("Plan"));
    plan.run_with(&[&Patience(0.into())]).map(drop)
}

fn run(job: &Job<'_>) -> Result<()> {
    run_on(Machine::default(), job)
}

fn job<'a>(body: &str, stack: Source<'a>) -> Job<'a> {
    let program = Program::parse(&format!("input X: stack\n{body}")).unwrap();
    Job::new(program).input("X", stack).output("result", Sink::head(9))
}

fn sum(stack: Source<'_>) -> Job<'_> {
    job("output result = sum(X)", stack)
}

fn of_table(stack: Source<'_>, key: &str) -> Result<()> {
    let grouped = job("input k: per_row\noutput result = sum(X, by = k)", stack.clone());
    let grouped = run(&grouped.input("k", Source::column(key)));
    grouped.or_else(refusal).and(run(&sum(stack).non_finite(NonFinite::Drop)))
}

fn sealed(bytes: &[u8]) -> Vec<u8> {
    let body = &bytes[..bytes.len().saturating_sub(4)];
    [body, &crc32fast::hash(body).to_le_bytes()].concat()
}

fn framed(bytes: &[u8]) -> Vec<u8> {
    let masked =
        |it: &[u8]| crc32c::crc32c(it).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let (mut rest, mut file) = (bytes, Vec::new());
    while let Some((length, after)) = rest.split_first_chunk::<8>() {
        file.extend([&length[..], &masked(length)].concat());
        rest = after.get(4..).unwrap_or_default();
        let Some(record) = rest.split_off(..u64::from_le_bytes(*length) as usize) else { break };
        file.extend([record, &masked(record)].concat());
        rest = rest.get(4..).unwrap_or_default();
    }
    [&file, rest].concat()
}

fn of_program(text: &str) -> Result<()> {
    let program = Program::parse(text)?;
    let mut job = Job::new(program.clone());
    for input in program.inputs() {
        let is_stack = input.kind == aggplan::language::Kind::Stack;
        job = job
            .input(&input.name, if is_stack { Source::rows(&ROWS) } else { Source::number(1.0) });
    }
    let open =
        program.parameters().iter().filter(|it| it.default.is_none() && it.patterns.is_none());
    run(&open.fold(job, |job, it| job.param(&it.name, 1)))
}

fn of_plan(bytes: &[u8]) -> Result<()> {
    let mut file: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
    file.sort_all_objects();
    if let Some(plan) = file.get("plan") {
        file["checksum"] = crc32fast::hash(plan.to_string().as_bytes()).into();
    }
    let pinned = PinnedPlan::from_json(&file.to_string())?;
    let median = Job::recipe("geometric_median")?.input("X", Source::rows(&ROWS)).param("steps", 9);
    run(&if file["plan"]["rewrite"].is_null() { looping_job() } else { median }.pinned(pinned))
}

fn of_aggregator(state: &[u8]) -> Result<()> {
    static ALL: LazyLock<Vec<Aggregation>> = LazyLock::new(aggregations);
    let registry = Registry::default();
    for (_, intrinsic, contributions) in &*ALL {
        let restored = || registry.deserialize(intrinsic.clone(), state);
        let Ok(mut aggregator) = restored() else { continue };
        let _ = (aggregator.can_report(), aggregator.merge(restored()?), aggregator.partition(2));
        for _ in 0..3 {
            contributions.iter().try_for_each(|it| aggregator.accumulate(it))?;
            aggregator.next_round();
        }
        registry.deserialize(intrinsic.clone(), &aggregator.serialize())?.report()?;
    }
    Ok(())
}

/// Bytes that are no zip are the arrays of a sparse matrix, which in a zip would be behind its checksums.
fn of_sparse_arrays(bytes: &[u8]) -> Result<()> {
    let mut parts = bytes.split(|&byte| byte == b'|');
    let mut array = || {
        let values: Vec<i8> = parts
            .next()
            .unwrap_or_default()
            .iter()
            .map(|&it| it.wrapping_sub(b'0') as i8)
            .collect();
        Tensor::new(&[values.len()], &values).map(Into::into)
    };
    run(&sum(Source::sparse_rows(5, array()?, array()?, array()?)?))
}

/// Makes a model of two layers, with three tokens.
fn model(folder: &Path, name: &str, value: f32) -> PathBuf {
    let path = folder.join(name);
    let names = ["model.embed_tokens", "model.layers.0.mlp.up_proj", "model.layers.1.mlp.up_proj"];
    let entry = |(at, name): (usize, &str)| {
        let offsets = [24 * at, 24 * at + 24];
        let entry = json!({ "dtype": "F32", "shape": [3, 2], "data_offsets": offsets });
        (format!("{name}.weight"), entry)
    };
    let header = serde_json::Value::from_iter(names.into_iter().enumerate().map(entry)).to_string();
    let values = value.to_le_bytes().repeat(18);
    let weights = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &values].concat();
    fs::create_dir(&path).unwrap();
    fs::write(path.join("model.safetensors"), weights).unwrap();
    let config = json!({ "model_type": "llama", "num_hidden_layers": 2, "vocab_size": 3, "eos_token_id": 1 });
    fs::write(path.join("config.json"), config.to_string()).unwrap();
    let tokenizer = json!({ "model": { "vocab": { "a": 0, "b": 1, "c": 2 } } });
    fs::write(path.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    path
}

fn of_configuration(text: &str, folder: &Path) -> Result<()> {
    // A path may lead anywhere, so only the models that are made here are named.
    if text.contains(['/', '~', '\\']) || text.contains("..") {
        return Err(Error::Cancelled);
    }
    for (name, value) in [("base", 1.0), ("one", 2.0), ("two", -3.0)] {
        model(folder, name, value);
    }
    let path = folder.join("config.yml");
    fs::write(&path, text).unwrap();
    let runtime = Runtime::builder().memory(8 << 20).threads(1).build()?;
    let job = Configuration::read(path)?.job(&runtime)?;
    run(&job.output("result", Sink::folder(folder.join("out"))))
}

/// The first byte tells which file of a tokenizer the others are.
fn of_tokenizer(bytes: &[u8], folder: &Path) -> Result<()> {
    let names = [
        "tokenizer.json",
        "vocab.json",
        "vocab.txt",
        "tokenizer.model",
        "tokenizer_config.json",
        "added_tokens.json",
    ];
    let (kind, contents) = bytes.split_first().unwrap_or((&0, &[]));
    let at = usize::from(*kind) % names.len();
    let models = [model(folder, "one", 1.0), model(folder, "two", 2.0)];
    if at < 4 {
        fs::remove_file(models[0].join(names[0])).unwrap();
    }
    fs::write(models[0].join(names[at]), contents).unwrap();
    let job = Job::recipe("mean")?.input("X", Source::files(models)?).tokenizer(Tokenizer::Union);
    run(&job.output("result", Sink::folder(folder.join("out"))))
}

/// Each line is the folder of one file of a table.
fn of_partitions(text: &str, folder: &Path) -> Result<()> {
    for line in text.lines().take(8) {
        let names = line.split('/').filter(|name| !matches!(*name, "" | "." | ".."));
        let path = folder.join(names.take(8).collect::<PathBuf>());
        // The system may refuse the name.
        let _ = fs::create_dir_all(&path).and_then(|()| fs::write(path.join("part.csv"), "x\n1\n"));
    }
    of_table(Source::file(folder)?, "k")
}

/// `folder` is empty. A target of two files takes them with a zero byte between.
fn read(target: &str, bytes: &[u8], folder: &Path) -> Result<()> {
    let put = |name: &str, bytes: &[u8]| {
        fs::write(folder.join(name), bytes).map(|()| folder.join(name)).unwrap()
    };
    let file =
        |bytes: &[u8]| Source::files_as([put("input", bytes)], target.parse::<InputFormat>()?);
    let text = String::from_utf8_lossy(bytes);
    let (first, second) = text.split_once('\0').unwrap_or((&text, ""));
    let checkpoint = |name: &str| {
        let header = br#"{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
        put(name, &[&(header.len() as u64).to_le_bytes()[..], header, &[7]].concat())
    };
    match target {
        "language" => of_program(&text),
        "plan" => of_plan(bytes),
        "profile" => run_on(Machine::from_json(&text)?, &looping_job()),
        "aggregator" => of_aggregator(&sealed(bytes)),
        "loop" => {
            put("loop-1.state", &sealed(bytes));
            run(&looping_job().reproducible().resume_dir(folder))
        }
        "round" => {
            put("round", &sealed(bytes));
            let saved = SavedRound::open(folder.join("round"))?;
            let recipe = if saved.columns().is_empty() { "median" } else { "clipped_mean" };
            let round =
                open_round(&Runtime::builder().memory(8 << 20).threads(1).build()?, recipe)?;
            // A round that is damaged halfway ends the job, whose own error is the one to judge.
            drop(round.merge(saved));
            drop(round.add(contribution(3)));
            round.finish().map(drop)
        }
        "state" => {
            let (_, here) = (checkpoint("momentum.safetensors"), folder.canonicalize().unwrap());
            put("state.json", first.as_bytes());
            if !second.is_empty() {
                put("journal.json", second.replace("HERE", here.to_str().unwrap()).as_bytes());
            }
            let job =
                Job::recipe("fedavgm")?.input("X", Source::file(checkpoint("a.safetensors"))?);
            run(&job.input("base", Source::number(0.0)).state(StateFolder::open(folder)?))
        }
        "folder" => {
            checkpoint("a.safetensors");
            put("model.safetensors.index.json", first.as_bytes());
            put("config.json", second.as_bytes());
            run(&sum(Source::file(folder)?).output("result", Sink::folder(folder.join("out"))))
        }
        "adapter" => {
            let (config, weights) =
                bytes.split_at(bytes.iter().position(|&it| it == 0).unwrap_or(0));
            put("adapter_config.json", config);
            put("adapter_model.safetensors", weights.get(1..).unwrap_or_default());
            let base = Source::tensors([Tensor::new(&[3, 2], &[1.0f32; 6])?.named("q.weight")]);
            let job = sum(Source::file(folder)?);
            run(&job).or_else(refusal).and(run(&job.input("base", base)))
        }
        "configuration" => of_configuration(&text, folder),
        "tokenizer" => of_tokenizer(bytes, folder),
        "partition" => of_partitions(&text, folder),
        "gzip" => of_table(Source::file(put("input.csv.gz", bytes))?, "k"),
        "zstd" => of_table(Source::file(put("input.csv.zst", bytes))?, "k"),
        "weights" => {
            let stack = Source::files(["a1.safetensors", "b2.safetensors"].map(checkpoint))?;
            run(&Job::recipe("mean")?
                .input("X", stack)
                .input("weights", Source::file(put("w.csv", bytes))?))
        }
        "npz" if !bytes.starts_with(b"PK") => of_sparse_arrays(bytes),
        "fcv1" => fcv1::read(bytes).map(drop).map_err(Error::from).and(run(&sum(file(bytes)?))),
        "csv" | "parquet" => of_table(file(bytes)?, "k"),
        "libsvm" => of_table(file(bytes)?, "label"),
        "tfrecord" => of_table(file(&framed(bytes))?, "k"),
        _ => run(&sum(file(bytes)?)),
    }
}

fn refusal(error: Error) -> Result<()> {
    assert!(!matches!(error, Error::System(_)), "{error}");
    Ok(())
}

/// Whether the bytes were taken. Anything but that or a refusal is a panic.
pub fn check(target: &str, bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    read(target, bytes, folder.path()).map_err(refusal).is_ok()
}
