//! A program that was written against the first release. It may be added to, and changes only by a step in the changelog.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aggplan::{
    Arrangement, Arrivals, BlockFormat, Constraint, Contribution, DType, Error, Exec,
    ExplainFormat, FrameColumn, InputFormat, Integers, Job, Machine, MachineError, Mismatch,
    Missing, Monitor, NonFinite, Outputs, PinnedPlan, Plan, Program, ProgramBuilder, Recipe,
    Result, Runtime, Sink, Source, StateFolder, Sweep, TableOptions, Tensor, TensorRef, TensorSpec,
    aggregators::{Intrinsic, Level, Registry},
    coordinator::{Interceptor, Statistics},
    language::Kind,
};
use tempfile::TempDir;

fn runtime() -> Result<Runtime> {
    let machine: Result<Machine, MachineError> =
        Machine::from_json(r#"{"memory_bandwidth": 1e10}"#);
    let builder = Runtime::builder().memory(64 << 20).threads(2).machine(machine?.named("mine"));
    builder
        .registry(Registry::with_builtins(Level::detect()))
        .temp_dir(std::env::temp_dir())
        .build()
}

fn run(job: &Job<'_>) -> Result<Outputs> {
    runtime()?.optimize(job)?.run()
}

struct Rounds(AtomicU64);

impl Interceptor for Rounds {
    fn after_round(&self, _round: u64) -> Result<()> {
        self.0.fetch_add(1, Relaxed);
        Ok(())
    }
}

#[test]
fn plans_are_explained_pinned_and_watched() -> Result<()> {
    let job = Job::new(Recipe::named("trimmed_mean")?.program()?)
        .input("X", Source::array(&[1.0f32, 2.0, 900.0], &[3, 1])?.arranged(Arrangement::Concat))
        .param("trim_count", 1u64)
        .constrain(Constraint::Sweep(Sweep::Columns))
        .constrain(Constraint::Format(BlockFormat::Dense))
        .constrain(Constraint::Exec(Exec::Serial))
        .non_finite(NonFinite::Drop)
        .dtype(DType::F32)
        .reproducible();
    let plan: Plan<'_> = runtime()?.optimize(&job)?;
    assert!(plan.is_optimal() && !plan.may_change_rounding() && plan.warnings().is_empty());
    assert!(plan.pass_count() == 1 && plan.peak_bytes() > 0 && plan.estimated_seconds() > 0.0);
    let (rounds, monitor, statistics) = (Rounds(0.into()), Monitor::new(), Statistics::new());
    let outputs = plan.run_with(&[&rounds, &monitor, &statistics])?;
    assert_eq!((outputs.values::<f32>("result")?, monitor.progress()), (&[2.0][..], 1.0));
    assert!(rounds.0.into_inner() >= statistics.rounds() && outputs.report().dropped_count == 0);
    let page = plan.explanation().format(ExplainFormat::Html).why(true).measured(outputs.report());
    assert!(page.to_string().contains("<svg") && plan.explain().contains("mine"));
    let pinned = job.clone().pinned(PinnedPlan::from_json(&plan.pin().to_json())?);
    assert!(run(&pinned)?.iter().eq(outputs.iter()));
    match Runtime::builder().memory(1).build()?.optimize(&job) {
        Err(Error::Budget { least_bytes, .. }) => assert!(least_bytes > 1),
        other => panic!("{other:?}"),
    }
    Ok(())
}

#[test]
fn programs_are_built_or_parsed() -> Result<()> {
    let builder = ProgramBuilder::new();
    let (x, rate) = (builder.stack("X"), builder.param("rate").with_default(0.5));
    let z = builder.variable("z", x.zeros());
    builder
        .repeat(2.0, || z.set(z.get() + rate * (x - z.get()).weighted_mean(x.row_norm().gt(0.0))));
    builder.output("result", z.get());
    let text = "input X: stack\nparam rate = 0.5\nz = zeros(X)
        repeat 2 { z = z + rate * mean(X - z, weights = row_norm(X) > 0) }\noutput result = z";
    for program in [builder.build()?, Program::parse(text)?] {
        assert_eq!(program.inputs()[program.first_stack()].kind, Kind::Stack);
        assert_eq!(
            (program.parameters()[0].default, &*program.outputs()[0].name),
            (Some(0.5), "result")
        );
        let job = Job::new(program).input("X", Source::rows(&[[0.0], [4.0]]));
        assert_eq!(run(&job)?.values::<f64>("result")?, [3.0]);
    }
    assert!(matches!(Program::parse("output").map_err(Error::from), Err(Error::Program(_))));
    Ok(())
}

#[test]
fn models_go_to_files_and_rounds_to_a_state() -> Result<()> {
    let folder = TempDir::new().unwrap();
    let (at, steps) = (|name| folder.path().join(name), Tensor::scalar(7i64).named("steps"));
    let model = |w| Ok::<_, Error>([TensorRef::new("w", &[1], w)?, TensorRef::from(&steps)]);
    let job = Job::recipe("fedavgm")?
        .input("X", Source::checkpoints([model(&[2.0f32])?, model(&[4.0])?]))
        .input("base", Source::checkpoints([model(&[1.0])?]))
        .input("weights", Source::numbers(&[1.0, 1.0]))
        .include("*")
        .mismatch(Mismatch::Base)
        .integers(Integers::Max)
        .shard_size(1 << 20)
        .state(StateFolder::open(at("state"))?)
        .report_file(at("report.json"))
        .output("result", Sink::folder(at("model")))
        .output("result", Sink::file(at("model.npz")));
    assert_eq!(run(&job)?.report().round, Some(1));
    let both = Source::files([at("model"), at("model.npz")])?;
    let outputs = run(&Job::recipe("mean")?.input("X", both).output("result", Sink::memory()))?;
    assert_eq!(outputs.get("result")?.tensor("w")?.values::<f32>()?, [3.0]);
    Ok(())
}

#[test]
fn tables_come_from_streams_frames_and_sparse_rows() -> Result<()> {
    let mut options = TableOptions::default();
    options.na.push("?".into());
    let text = Source::reader("it", &b"k,v\na,1\na,?\na,3\n"[..], InputFormat::Csv)
        .table_options(options)?;
    let job = Job::recipe("stats")?.input("X", text).input("by", Source::column("k"));
    let outputs = run(&job.missing(Missing::Error))?;
    let mean = outputs.get("mean")?;
    assert_eq!(
        (mean.columns(), mean.keys()[0].elements().next()),
        (&["v".into()][..], Some(&b"a"[..]))
    );
    let starts = TensorRef::new("", &[3], &[0i32, 1, 2])?;
    let values = || TensorRef::new("v", &[2], &[1.0, 3.0]);
    let sparse = Source::sparse_rows(1, starts, TensorRef::new("", &[2], &[0i32, 0])?, values()?)?;
    for stack in [sparse, Source::frame("it", [FrameColumn::numbers(values()?)])?] {
        assert_eq!(run(&Job::recipe("mean")?.input("X", stack))?.values::<f64>("result")?, [2.0]);
    }
    Ok(())
}

#[test]
fn contributions_arrive_one_by_one() -> Result<()> {
    let spec = TensorSpec::new("w", DType::F64, &[]);
    let arrivals =
        Arrivals::start(&runtime()?, Job::recipe("sum")?, std::slice::from_ref(&spec), 2)?;
    let mut sum = Registry::default()
        .create(Intrinsic::new("federated_sum").input(spec.clone()).output(spec))?;
    for (client, value) in [("a client", 1.0), ("another", 2.0)] {
        arrivals.add(Contribution::new(client, [Tensor::scalar(value).named("w")]))?;
        sum.accumulate(&[Tensor::scalar(value)])?;
    }
    assert_eq!(arrivals.finish()?.get("result")?.tensors(), sum.report()?);
    Ok(())
}
