//! A seeded random program, with random data in a random kind of source.

use aggplan::{Arrangement, DType, Job, Program, Source, Tensor};
use fastrand::Rng;
use tempfile::TempDir;

use super::{
    files::{self, floats, tensor},
    interpreter::{Expression, Matrix},
};

/// Whether a value has rows, and whether it has columns.
type Axes = (bool, bool);

pub struct RandomJob {
    pub outputs: Vec<Expression>,
    pub inputs: Vec<(&'static str, Matrix)>,
    /// The rows of `X`, and then `b`.
    checkpoints: Vec<Vec<Tensor>>,
    weights: Tensor,
    storage: u8,
    folder: TempDir,
}

impl RandomJob {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let shapes: [(usize, &[usize]); 10] = [
            (2, &[1]),
            (4, &[4]),
            (7, &[18, 2]),
            (5, &[3, 1, 20]),
            (17, &[600]),
            (40, &[33, 33]),
            (3, &[9000, 4200]),
            (9, &[2100, 2100, 1]),
            (4500, &[2, 3]),
            (13_000, &[2]),
        ];
        let (rows, widths) = shapes[random.usize(..shapes.len())];
        let storage = random.u8(..if rows > 100 { 3 } else { 7 });
        let widths = if storage < 5 { vec![widths.iter().sum()] } else { widths.to_vec() };
        let all = [
            DType::F32,
            DType::F32,
            DType::F64,
            DType::F16,
            DType::I32,
            DType::I8,
            DType::I64,
            DType::BF16,
        ];
        let mut dtypes: Vec<_> =
            widths.iter().map(|_| all[random.usize(..if storage < 5 { 7 } else { 8 })]).collect();
        // The order in which the product numbers columns.
        dtypes.sort();
        let mut checkpoint = |_| {
            let tensors =
                widths.iter().zip(&dtypes).enumerate().map(|(index, (&width, &dtype))| {
                    let values: Vec<f64> = (0..width).map(|_| 8.0 * random.f64() - 4.0).collect();
                    let shape = if width % 6 == 0 { vec![3, width / 6, 2] } else { vec![width] };
                    tensor(&format!("t{index}"), dtype, &shape, &values)
                });
            tensors.collect::<Vec<_>>()
        };
        let checkpoints: Vec<_> = (0..=rows).map(&mut checkpoint).collect();
        let weights: Vec<f64> = (0..rows)
            .map(|row| if row > 0 && random.u8(..6) == 0 { 0.0 } else { 1.0 + random.f64() })
            .collect();
        let mut x: Matrix =
            checkpoints.iter().map(|row| row.iter().flat_map(floats).collect()).collect();
        let b = x.split_off(rows);
        let inputs =
            vec![("X", x), ("b", b), ("w", weights.iter().map(|&weight| vec![weight]).collect())];
        let aggregates_left = [1, 2, 2, 3, 4][random.usize(..5)];
        let mut generator = Generator { random, rows, aggregates_left, made: Vec::new() };
        let outputs = (0..generator.random.usize(1..=2)).map(|_| {
            let axes = [
                (false, true),
                (false, true),
                (false, true),
                (true, false),
                (false, false),
                (true, true),
            ];
            let axes = axes[generator.random.usize(..axes.len())];
            generator.expression(axes, 4)
        });
        let (outputs, weights) = (outputs.collect(), tensor("", DType::F64, &[rows], &weights));
        Self { outputs, inputs, checkpoints, weights, storage, folder: TempDir::new().unwrap() }
    }

    pub fn source(&self) -> String {
        let outputs = self
            .outputs
            .iter()
            .enumerate()
            .map(|(index, value)| format!("output o{index}: f64 = {value}\n"));
        format!(
            "input X: stack\ninput b: per_column\ninput w: per_row\n{}",
            outputs.collect::<String>()
        )
    }

    pub fn job(&self) -> Job<'_> {
        let (folder, (base, rows)) = (self.folder.path(), self.checkpoints.split_last().unwrap());
        let npy = |name: &str, tensor: &Tensor, variant: usize| {
            files::npy(folder, name, tensor, variant & 1 == 1, variant & 2 == 2)
        };
        let array = |rows: &[Vec<Tensor>]| {
            let values: Vec<f64> = rows.iter().flat_map(|row| floats(&row[0])).collect();
            tensor("", base[0].dtype(), &[&[rows.len()], base[0].shape()].concat(), &values)
        };
        let each = rows.iter().enumerate();
        let x = match self.storage {
            0 | 1 => Source::file(npy("x", &array(rows), 3 * usize::from(self.storage))).unwrap(),
            2 => {
                let parts = rows.chunks(rows.len().div_ceil(3)).enumerate();
                Source::files(
                    parts.map(|(index, rows)| npy(&format!("x{index}"), &array(rows), index)),
                )
                .unwrap()
                .arranged(Arrangement::Concat)
            }
            3 => Source::files(each.map(|(index, row)| npy(&format!("x{index}"), &row[0], index)))
                .unwrap()
                .arranged(Arrangement::Stack),
            4 | 5 => Source::checkpoints(rows),
            _ => Source::files(
                each.map(|(index, row)| files::safetensors(folder, &format!("x{index}"), row)),
            )
            .unwrap(),
        };
        let (b, w) = match self.storage % 2 {
            0 => (
                Source::checkpoints([base]),
                Source::array(self.weights.values::<f64>().unwrap(), self.weights.shape()),
            ),
            _ => (
                Source::file(files::safetensors(folder, "b", base)).unwrap(),
                Source::file(npy("w", &self.weights, 0)),
            ),
        };
        Job::new(Program::parse(&self.source()).unwrap())
            .input("X", x)
            .input("b", b)
            .input("w", w.unwrap())
    }
}

struct Generator {
    random: Rng,
    rows: usize,
    /// Plans multiply quickly, and every one of them is run.
    aggregates_left: usize,
    made: Vec<(Axes, Expression)>,
}

fn call<const N: usize>(function: &str, arguments: [Expression; N]) -> Expression {
    Expression { function: function.into(), arguments: arguments.into() }
}

impl Generator {
    fn pick(&mut self, names: &[&'static str]) -> &'static str {
        names[self.random.usize(..names.len())]
    }

    fn expression(&mut self, axes: Axes, depth: usize) -> Expression {
        let earlier = self.made.iter().rfind(|(made, _)| *made == axes).map(|(_, it)| it.clone());
        match (self.random.u8(..10), earlier) {
            (0..3, Some(earlier)) if depth < 4 => earlier,
            (..7, _) if axes != (true, true) && self.aggregates_left > 0 => {
                self.aggregates_left -= 1;
                let aggregate = self.aggregate(axes, depth.max(2) - 1);
                self.made.push((axes, aggregate.clone()));
                aggregate
            }
            (choice, _) if depth > 0 && choice != 3 => self.element_wise(axes, depth - 1),
            _ => match axes {
                (true, true) => call("X", []),
                (true, false) => call("w", []),
                (false, true) => call("b", []),
                (false, false) => call(self.pick(&["0", "1", "2", "0.5"]), []),
            },
        }
    }

    fn aggregate(&mut self, axes: Axes, depth: usize) -> Expression {
        if axes.0 || !axes.1 && self.random.bool() {
            let x = self.expression((axes.0, true), depth);
            return match self.pick(&[
                "row_sum",
                "row_norm",
                "row_norm",
                "row_min",
                "row_max",
                "row_argmin",
                "dot",
            ]) {
                "dot" => call("dot", [x, self.expression((false, true), depth - 1)]),
                name => call(name, [x]),
            };
        }
        let x = self.expression((true, axes.1), depth);
        match self.random.u8(..12) {
            0 => call("quantile", [x, call("0.3", [])]),
            1 => call("trimmed_mean", [x, call(&(self.rows / 3).to_string(), [])]),
            2 => call("sum", [x, self.expression((true, false), depth - 1)]),
            3 => call(
                "mean",
                [x, call("sigmoid", [call("sign", [self.expression((true, false), depth - 1)])])],
            ),
            4 | 5 => call("mean", [x, call("w", [])]),
            _ => call(
                self.pick(&["sum", "mean", "min", "max", "count", "variance", "median", "median"]),
                [x],
            ),
        }
    }

    fn element_wise(&mut self, axes: Axes, depth: usize) -> Expression {
        let x = self.expression(axes, depth);
        let fewer = |this: &mut Self| {
            let axes = (axes.0 && this.random.bool(), axes.1 && this.random.bool());
            this.expression(axes, depth.min(1))
        };
        let positive = |x| call("+", [call("abs", [x]), call("1", [])]);
        match self.random.u8(..16) {
            0 | 1 => call(self.pick(&["-", "abs", "floor", "sign", "sigmoid", "not"]), [x]),
            2 => call(self.pick(&["sqrt", "log", "log1p"]), [positive(x)]),
            3 => call("exp", [call("sigmoid", [x])]),
            4 => call("^", [positive(x), call("0.7", [])]),
            5 => call("/", [x, positive(fewer(self))]),
            6 => call("where", [call("<", [fewer(self), call("1", [])]), x, fewer(self)]),
            7 => call(self.pick(&["<", ">=", "==", "and", "or"]), [x, fewer(self)]),
            8 => call(self.pick(&["-", "*", "minimum"]), [fewer(self), x]),
            9 if axes == (true, true) => call(
                "*",
                [
                    call("-", [x, self.expression((false, true), 0)]),
                    self.expression((true, false), 0),
                ],
            ),
            _ => call(self.pick(&["+", "-", "-", "*", "maximum"]), [x, fewer(self)]),
        }
    }
}
