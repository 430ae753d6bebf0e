//! The files in `tests/samples`, and the jobs that the stored ones among them belong to.

use std::path::{Path, PathBuf};

use aggplan::{
    Arrivals, Contribution, DType, Job, Program, Result, Runtime, Source, Tensor, TensorSpec,
    aggregators::{Intrinsic, Registry},
};

pub fn sample(name: &str) -> PathBuf {
    Path::new(file!()).with_file_name("../samples").join(name)
}

pub const ROWS: [[f64; 6]; 4] = [
    [1.0, 0.0, 3.0, 0.5, 0.0, 2.0],
    [2.0, 0.0, 1.0, 0.5, 4.0, 2.0],
    [9.0, 7.0, 0.0, 0.5, 0.0, 1.0],
    [3.0, 1.0, 2.0, 0.5, 1.0, 8.0],
];

/// It carries a value of each kind, and has a check.
pub fn looping_job() -> Job<'static> {
    let text = "input X: stack\nparam rate = 0.5\nz = zeros(X)\nw = 1 + 0 * row_sum(X)\nn = 0
        repeat 4 {\nw = w + row_norm(X - z)\nz = z + rate * mean(X - z, weights = w)\nn = n + 1\nwarn(n == 1, \"first\")\n}
        output result = z * n";
    Job::new(Program::parse(text).unwrap()).input("X", Source::rows(&ROWS))
}

/// A name, an intrinsic, and two contributions.
pub type Aggregation = (String, Intrinsic, [Vec<Tensor>; 2]);

/// One for each kind of state that an aggregator can have.
pub fn aggregations() -> Vec<Aggregation> {
    let (registry, mut all) = (Registry::default(), Vec::new());
    let floats = [[1.5, -2.0], [4.0, 1e-30]].map(|it| Tensor::new(&[2], &it).unwrap());
    let singles = [[1.5f32, -2.0], [4.0, 0.25]].map(|it| Tensor::new(&[2], &it).unwrap());
    let integers = [[3i64, -2], [4, 1 << 60]].map(|it| Tensor::new(&[2], &it).unwrap());
    let plain = registry.uris().filter_map(|uri| uri.strip_prefix("federated_"));
    let may_have_weights =
        ["histogram", "median", "quantile", "median_in_rounds", "quantile_in_rounds"];
    let kinds = plain.map(|name| (name, false)).chain(may_have_weights.map(|name| (name, true)));
    for (name, has_weights) in kinds {
        for values in [&floats, &singles, &integers] {
            let dtype = values[0].dtype();
            let of_shape = |shape| {
                Intrinsic::new(format!("federated_{name}"))
                    .input(TensorSpec::new("x", dtype, &[2]))
                    .output(TensorSpec::new("x", dtype, shape))
            };
            let plain = of_shape(&[2]);
            let weight = TensorSpec::new("w", DType::F64, &[]);
            let mut intrinsic = match name.trim_end_matches("_in_rounds") {
                "weighted_mean" => plain.input(weight.clone()),
                "weighted_sums" | "weighted_means" => of_shape(&[2, 1]).input(weight.clone()),
                "quantile" => plain.parameter("q", Tensor::scalar(0.25)),
                "trimmed_mean" => plain.parameter("trim_count", Tensor::scalar(0)),
                "mean_near_median" => plain.parameter("count", Tensor::scalar(1)),
                "histogram" => of_shape(&[2, 3])
                    .parameter("bins", Tensor::new(&[3], &[0.0; 3]).unwrap())
                    .parameter("low", Tensor::scalar(-2.0))
                    .parameter("high", Tensor::scalar(4.0)),
                _ => plain,
            };
            if has_weights {
                intrinsic = intrinsic.input(weight);
            }
            let with_weight = |it| [it, Tensor::scalar(2.0)][..intrinsic.inputs.len()].to_vec();
            let contributions = values.clone().map(with_weight);
            let prefix = if has_weights { "weighted_" } else { "" };
            all.push((format!("{prefix}{name}-{dtype}"), intrinsic, contributions));
        }
    }
    let column = TensorSpec::column;
    let sum = Intrinsic::new("GoogleSQL:sum")
        .input(column("x", DType::I64))
        .output(column("x", DType::I64));
    let grouping = Intrinsic::new("fedsql_group_by")
        .input(column("k", DType::String))
        .output(column("k", DType::String));
    let keyed =
        |it: Tensor| vec![Tensor::of_strings(&[2], &["a", "b"]).unwrap().named("k"), it.named("x")];
    all.push(("group_by".into(), grouping.nest(sum), integers.map(keyed)));
    all
}

/// A round without rows yet. With the recipe `median` it stores them, and with `clipped_mean` it folds them.
pub fn open_round(runtime: &Runtime, recipe: &str) -> Result<Arrivals> {
    let mut job = Job::recipe(recipe)?;
    if recipe == "clipped_mean" {
        job = job.input("base", Source::number(0.0)).param("bound", 5);
        job = job.input("weights", Source::column("samples"));
    }
    let specs = [TensorSpec::new("w", DType::F64, &[6]), TensorSpec::new("n", DType::I64, &[])];
    Arrivals::start(runtime, job, &specs, 4)
}

pub fn contribution(row: usize) -> Contribution {
    let values = Tensor::new(&[6], &ROWS[row]).unwrap().named("w");
    let tensors = [values, Tensor::scalar(row as i64).named("n")];
    Contribution::new(format!("c{row}"), tensors).number("samples", 1.0 + row as f64)
}
