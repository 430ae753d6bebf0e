//! Planning, and the recipes on data in memory. A plain read of the same data is the yardstick:
//! only a ratio within one run means anything.

use std::{hint::black_box, thread, time::Duration};

use aggplan::{DType, Job, Program, Runtime, Sink, Source};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

fn jobs<'a>(stack: &Source<'a>, rows: usize) -> Vec<(&'static str, Job<'a>)> {
    let recipe = |name| Job::recipe(name).unwrap().input("X", stack.clone());
    let weights: Vec<f64> = (1..=rows).map(|row| row as f64).collect();
    let moments = "input X: stack\noutput result = (max(X) - min(X)) * mean(X) / variance(X)";
    vec![
        ("mean", recipe("mean")),
        ("weighted_mean", recipe("mean").input("weights", Source::numbers(&weights))),
        (
            "clipped_mean",
            recipe("clipped_mean").input("base", Source::number(0.5)).param("bound", 1),
        ),
        ("four_aggregates", Job::new(Program::parse(moments).unwrap()).input("X", stack.clone())),
        ("median", recipe("median")),
        ("trimmed_mean", recipe("trimmed_mean").param("trim_fraction", 0.1)),
    ]
}

fn plain_read(values: &[f32]) {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for part in values.chunks(values.len().div_ceil(threads)) {
            scope.spawn(|| black_box(part.iter().fold(0, |all, value| all ^ value.to_bits())));
        }
    });
}

fn in_memory(criterion: &mut Criterion) {
    let runtime = Runtime::builder().memory(1 << 30).build().unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    let values: Vec<f32> = (0..256_000_000).map(|_| random.f32()).collect();
    for (shape, rows, columns) in [("wide", 64, 4_000_000), ("tall", 1_000_000, 100)] {
        let values = &values[..rows * columns];
        let stack = match shape {
            "wide" => Source::rows(values.chunks(columns)),
            _ => Source::array(values, &[rows, columns]).unwrap(),
        };
        let mut group = criterion.benchmark_group(shape);
        group.throughput(Throughput::Bytes(size_of_val(values) as u64));
        group.bench_function("plain_read", |bencher| bencher.iter(|| plain_read(values)));
        for (name, job) in jobs(&stack, rows) {
            let plan = runtime.optimize(&job).unwrap();
            group.bench_function(name, |bencher| bencher.iter(|| plan.run().unwrap()));
        }
    }
}

/// Every recipe on both shapes, in a roomy and a tight budget, and a program of 250 aggregates.
fn planning(criterion: &mut Criterion) {
    let wide = Source::described_checkpoints(64, &[("w", DType::F32, &[4_000_000])]).unwrap();
    let tall = Source::described_array(DType::F64, &[1_000_000, 100]).unwrap();
    let lines = (1..=125)
        .map(|i| format!("t{i} = t{} + mean(abs(X - {i})) + max(X * {i} + t{})\n", i - 1, i / 2));
    let large = Program::parse(&format!(
        "input X: stack\nt0 = 0\n{}output t = t125",
        lines.collect::<String>()
    ))
    .unwrap();
    for (shape, stack, rows) in [("wide", wide, 64), ("tall", tall, 1_000_000)] {
        let recipe = |name| Job::recipe(name).unwrap().input("X", stack.clone());
        let y = Source::described_array(DType::F64, &[rows]).unwrap();
        let mut all = jobs(&stack, rows);
        all.extend([
            ("sum", recipe("sum")),
            ("geometric_median", recipe("geometric_median")),
            ("kmeans", recipe("kmeans").param("k", 16)),
            ("logistic_regression", recipe("logistic_regression").input("y", y.clone())),
            ("linear_regression", recipe("linear_regression").input("y", y)),
            ("250_aggregates", Job::new(large.clone()).input("X", stack.clone())),
        ]);
        all.extend((shape == "wide").then(|| ("krum", recipe("krum").param("faulty", 10))));
        for mib in [64, 8192] {
            let runtime = Runtime::builder().memory(mib << 20).build().unwrap();
            let mut group = criterion.benchmark_group(format!("planning/{shape}/{mib}MiB"));
            group
                .warm_up_time(Duration::from_millis(50))
                .measurement_time(Duration::from_millis(200));
            for (name, job) in &all {
                let job =
                    job.clone().output(&job.program().outputs()[0].name, Sink::file("out.npy"));
                group.bench_function(*name, |bencher| {
                    bencher.iter(|| runtime.optimize(&job).unwrap())
                });
            }
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    targets = in_memory, planning
}
criterion_main!(benches);
