//! LoRA adapters as rows and as results, against products that are worked out here.

mod cores;
mod names;
mod reading;
mod writing;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use aggplan::{BlockFormat, Constraint, DType, Job, Outputs, Source, Tensor};
use itertools::Itertools;
use nalgebra::DMatrix;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    normal, recipe, run,
    support::{floats, safetensors, tensor},
};

type Matrix = DMatrix<f64>;
const PREFIX: &str = "base_model.model.";
const FORMATS: [BlockFormat; 2] = [BlockFormat::LowRank, BlockFormat::Dense];

/// Its values are those of an f32.
fn random(seed: u64, rows: usize, columns: usize) -> Matrix {
    let values = normal(seed, rows * columns).into_iter().map(|it| f64::from(it as f32));
    Matrix::from_row_iterator(rows, columns, values)
}

fn stored(name: &str, matrix: &Matrix) -> Tensor {
    tensor(name, DType::F32, &[matrix.nrows(), matrix.ncols()], matrix.transpose().as_slice())
}

fn matrix(tensor: &Tensor) -> Matrix {
    let values = floats(tensor);
    Matrix::from_row_slice(tensor.shape()[0], values.len() / tensor.shape()[0], &values)
}

#[track_caller]
fn assert_same(found: &Matrix, expected: &Matrix) {
    assert_eq!(found.shape(), expected.shape());
    let distance = (found - expected).amax();
    assert!(distance <= 2e-6 * expected.amax().max(1e-30), "{distance} of {}", expected.amax());
}

fn truncated(matrix: &Matrix, rank: usize) -> Matrix {
    let eigen = (matrix * matrix.transpose()).symmetric_eigen();
    let values = eigen.eigenvalues;
    let order = (0..values.len()).sorted_by(|&a, &b| values[b].total_cmp(&values[a]));
    let best = eigen.eigenvectors.select_columns(&order.take(rank).collect_vec());
    &best * (best.transpose() * matrix)
}

/// The factors of one module.
#[derive(Clone)]
struct Pair {
    up: Matrix,
    down: Matrix,
}

impl Pair {
    fn new(seed: u64, [outputs, inputs]: [usize; 2], rank: usize) -> Self {
        Self { up: random(2 * seed, outputs, rank), down: random(2 * seed + 1, rank, inputs) }
    }

    fn product(&self) -> Matrix {
        &self.up * &self.down
    }

    fn named(&self, module: &str, [down, up]: [&str; 2]) -> Vec<Tensor> {
        vec![
            stored(&format!("{module}.{down}"), &self.down),
            stored(&format!("{module}.{up}"), &self.up),
        ]
    }

    fn of(&self, module: &str) -> Vec<Tensor> {
        self.named(&format!("{PREFIX}{module}"), ["lora_A.weight", "lora_B.weight"])
    }
}

struct Shelf(TempDir);

impl Shelf {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn folder(&self, name: &str, files: [&str; 2], config: &Value, tensors: &[Tensor]) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(&path).unwrap();
        fs::write(path.join(files[0]), config.to_string()).unwrap();
        safetensors(&path, files[1], tensors);
        path
    }

    fn adapter(&self, name: &str, config: Value, tensors: &[Tensor]) -> PathBuf {
        self.folder(name, ["adapter_config.json", "adapter_model"], &config, tensors)
    }

    fn model(&self, name: &str, config: Value, tensors: &[Tensor]) -> PathBuf {
        self.folder(name, ["config.json", "model"], &config, tensors)
    }

    /// An adapter of the scale 1 for each pair, on the module `q`.
    fn plain(&self, pairs: &[Pair]) -> Source<'static> {
        let write = |(at, pair): (usize, &Pair)| {
            let rank = pair.down.nrows();
            self.adapter(
                &format!("lora{at}"),
                json!({ "r": rank, "lora_alpha": rank }),
                &pair.of("q"),
            )
        };
        Source::files(pairs.iter().enumerate().map(write)).unwrap()
    }
}

fn source(path: &Path) -> Source<'static> {
    Source::file(path).unwrap()
}

fn pairs(count: u64, shape: [usize; 2], rank: usize) -> Vec<Pair> {
    (0..count).map(|seed| Pair::new(seed, shape, rank)).collect()
}

fn tensors(outputs: &Outputs) -> BTreeMap<&str, &Tensor> {
    outputs.get("result").unwrap().tensors().iter().map(|it| (it.name(), it)).collect()
}

/// B·A of a module of an adapter that was written to memory.
fn product(outputs: &Outputs, module: &str) -> Matrix {
    let factor =
        |which| matrix(tensors(outputs)[&*format!("{PREFIX}{module}.lora_{which}.weight")]);
    factor("B") * factor("A")
}

fn rank(outputs: &Outputs, module: &str) -> usize {
    tensors(outputs)[&*format!("{PREFIX}{module}.lora_A.weight")].shape()[0]
}

/// The same job on the products themselves.
fn on_products(job: &Job<'static>, products: &[Matrix]) -> Outputs {
    let dense = |it: &Matrix| {
        tensor("q.weight", DType::F64, &[it.nrows(), it.ncols()], it.transpose().as_slice())
    };
    let rows = products.iter().map(|it| [dense(it)]).collect_vec();
    run(&job.clone().input("X", Source::checkpoints(&rows))).unwrap()
}

/// Runs a fold in each format, and compares some of its tensors.
#[track_caller]
fn assert_folds(adapter: &Path, base: &Path, expected: &[(&str, Matrix)]) {
    let job = recipe("mean").input("X", source(adapter)).input("base", source(base));
    let mut formats = 0;
    for format in FORMATS {
        let outputs = match run(&job.clone().constrain(Constraint::Format(format))) {
            Err(error) if error.to_string().contains("format=low_rank") => continue,
            outputs => outputs.unwrap(),
        };
        formats += 1;
        for (name, expected) in expected {
            assert_same(&matrix(tensors(&outputs)[name]), expected);
        }
    }
    assert!(formats > 0);
}
