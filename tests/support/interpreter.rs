//! A naive interpreter: every value is a whole array of f64, and every function a plain loop.

mod matrices;

use std::{collections::BTreeMap, ops::Range};

use itertools::{Itertools, iproduct};

use super::syntax::{Expression, Statement};

const ROWS: usize = 0;
const EXTRA: usize = 1;
const COLUMNS: usize = 2;

/// Rows by groups, peers or a list by columns. An axis that a value lacks has the length 1.
#[derive(Clone)]
pub struct Array {
    pub shape: [usize; 3],
    pub values: Vec<f64>,
}

impl Array {
    fn of(shape: [usize; 3], mut value: impl FnMut([usize; 3]) -> f64) -> Self {
        let places = iproduct!(0..shape[0], 0..shape[1], 0..shape[2]);
        Self { shape, values: places.map(|place| value(place.into())).collect() }
    }

    fn number(value: f64) -> Self {
        Self::of([1; 3], |_| value)
    }

    fn at(&self, place: [usize; 3]) -> f64 {
        let ([a, b, c], [rows, groups, columns]) = (place, self.shape);
        let within =
            |index: usize, length: usize| if index < length { index } else { index % length };
        self.values[(within(a, rows) * groups + within(b, groups)) * columns + within(c, columns)]
    }

    fn along(&self, axis: usize, length: usize, mut place: [usize; 3]) -> Vec<f64> {
        let value = |index| {
            place[axis] = index;
            self.at(place)
        };
        (0..length).map(value).collect()
    }
}

pub struct Interpreter {
    pub names: BTreeMap<String, Array>,
    /// The columns of each tensor.
    pub tensors: Vec<Range<usize>>,
    pub shapes: Vec<Vec<usize>>,
    /// Moves each result that the runtime may round otherwise, to show how much that can matter.
    pub noise: Option<fastrand::Rng>,
    /// Whether a value has left the range of f64. It does not follow the rules for NaN from there on.
    pub has_diverged: bool,
}

impl Interpreter {
    pub fn run(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Assign(name, value) => {
                    let value = self.evaluate(value);
                    self.names.insert(name.clone(), value);
                }
                Statement::Repeat { count, body, condition } => {
                    let outer = self.names.remove("iteration");
                    self.repeat(*count, body, condition.as_ref());
                    self.names.extend(outer.map(|outer| ("iteration".into(), outer)));
                }
            }
        }
    }

    /// Each tensor ends apart, and its values then stay. A scalar condition ends all of them at once.
    fn repeat(&mut self, count: u8, body: &[Statement], condition: Option<&(&str, Expression)>) {
        let mut ended = vec![false; self.tensors.len()];
        for iteration in 0..count {
            self.names.insert("iteration".into(), Array::number(iteration.into()));
            if let Some(("while", condition)) = condition {
                self.end_where(&mut ended, condition, |value| value == 0.0);
            }
            if !ended.contains(&false) {
                break;
            }
            let before = self.names.clone();
            self.run(body);
            for (columns, _) in self.tensors.clone().iter().zip(&ended).filter(|it| *it.1) {
                self.restore(&before, columns);
            }
            if let Some(("until", condition)) = condition {
                self.end_where(&mut ended, condition, |value| value != 0.0);
            }
        }
    }

    fn end_where(&mut self, ended: &mut [bool], condition: &Expression, ends: fn(f64) -> bool) {
        let condition = self.evaluate(condition);
        for (has_ended, columns) in ended.iter_mut().zip(&self.tensors) {
            *has_ended |= columns.clone().all(|column| ends(condition.at([0, 0, column])));
        }
    }

    fn restore(&mut self, before: &BTreeMap<String, Array>, columns: &Range<usize>) {
        for (name, old) in before.iter().filter(|(_, old)| old.shape[COLUMNS] >= columns.end) {
            let Some(new) = self.names.get_mut(name) else { continue };
            let width = old.shape[COLUMNS];
            for (new, old) in new.values.chunks_mut(width).zip(old.values.chunks(width)) {
                new[columns.clone()].copy_from_slice(&old[columns.clone()]);
            }
        }
    }

    pub fn evaluate(&mut self, expression: &Expression) -> Array {
        let array = self.compute(expression);
        self.has_diverged |= array.values.iter().any(|it| !it.is_finite());
        array
    }

    fn compute(&mut self, Expression { function, arguments }: &Expression) -> Array {
        let mut arguments = arguments.iter().map(|argument| self.evaluate(argument)).collect_vec();
        let (name, variant) = function.split_once(':').unwrap_or((function, ""));
        if variant == "peers" {
            let last = arguments.last_mut().unwrap();
            last.shape.swap(ROWS, EXTRA);
        }
        if let Some(result) = self.of_matrices(name, variant, &arguments) {
            return result;
        }
        let shape = [ROWS, EXTRA, COLUMNS]
            .map(|axis| arguments.iter().map(|it| it.shape[axis]).max().unwrap_or(1));
        let with = |axis: usize, length| {
            std::array::from_fn(|at| if at == axis { length } else { shape[at] })
        };
        let cells = |place| arguments.iter().map(move |argument| argument.at(place));
        match name {
            _ if arguments.is_empty() => self
                .names
                .get(name)
                .cloned()
                .unwrap_or_else(|| Array::number(name.parse().unwrap())),
            "index" => Array::of([shape[ROWS], 1, 1], |place| place[ROWS] as f64),
            "transpose" => {
                Array::of([shape[EXTRA], shape[ROWS], shape[COLUMNS]], |[row, peer, column]| {
                    arguments[0].at([peer, row, column])
                })
            }
            "rank" | "row_rank" => Array::of(shape, |place| {
                let axis = if name == "rank" { ROWS } else { EXTRA };
                let line = arguments[0].along(axis, shape[axis], place);
                line.iter()
                    .zip(0..)
                    .filter(|&(&other, at)| (other, at) < (line[place[axis]], place[axis]))
                    .count() as f64
            }),
            "row_kth" => Array::of(with(COLUMNS, 1), |place| {
                let row = arguments[0].along(COLUMNS, shape[COLUMNS], place).into_iter();
                row.sorted_by(f64::total_cmp).nth(arguments[1].values[0] as usize - 1).unwrap()
            }),
            "tensor_sum" | "tensor_min" | "tensor_max" | "tensor_norm" => {
                self.within_tensors(&arguments[0], &name.replace("tensor", "row"))
            }
            "tensor_dot" => {
                self.within_tensors(&Array::of(shape, |place| cells(place).product()), "row_sum")
            }
            "tensor_mean" => {
                let sums = self.within_tensors(&arguments[0], "row_sum");
                Array::of(shape, |place| sums.at(place) / self.size_at(place))
            }
            "tensor_size" => Array::of([1, 1, shape[COLUMNS]], |place| self.size_at(place)),
            "tensor_kth" | "tensor_top" => self.select(name, &arguments[0], &arguments[1]),
            "line_sum" | "line_max" | "line_rank" => {
                self.along_lines(name, &arguments[0], arguments[1].values[0] as usize)
            }
            _ if variant == "extra" => Array::of(with(EXTRA, 1), |place| {
                self.reduce(
                    name,
                    arguments[0].along(EXTRA, shape[EXTRA], place),
                    &vec![1.0; shape[EXTRA]],
                )
            }),
            "dot" | "sqdist" | "row_sum" | "row_norm" | "row_min" | "row_max" | "row_argmin" => {
                let term = |place| match name {
                    "sqdist" => (arguments[0].at(place) - arguments[1].at(place)).powi(2),
                    _ => cells(place).product(),
                };
                let terms = Array::of(shape, term);
                Array::of(with(COLUMNS, 1), |place| {
                    self.reduce(name, terms.along(COLUMNS, shape[COLUMNS], place), &[])
                })
            }
            "sum" | "mean" | "min" | "max" | "count" | "variance" | "median" | "quantile"
            | "trimmed_mean" | "exact_sum" | "last" => {
                let labels = matches!(variant, "by" | "keys").then(|| arguments.pop().unwrap());
                // Each group has a result for each number of a list.
                let list = if name == "quantile" { arguments[1].shape[EXTRA] } else { 1 };
                let groups = match (variant, &labels) {
                    ("keys", Some(labels)) => {
                        labels.values.iter().fold(0, |most, &label| most.max(label as usize + 1))
                    }
                    ("by", _) => Expression::GROUPS,
                    _ => arguments[0].shape[EXTRA],
                };
                Array::of([1, groups * list, shape[COLUMNS]], |[_, place, column]| {
                    let group = place / list;
                    let rows = (0..shape[ROWS]).filter(|&row| {
                        labels.as_ref().is_none_or(|it| it.at([row, 0, 0]) == group as f64)
                    });
                    let cell = |row| {
                        (
                            arguments[0].at([row, group, column]),
                            arguments.get(1).map_or(1.0, |it| it.at([row, place % list, 0])),
                        )
                    };
                    let (values, second): (Vec<_>, Vec<_>) = rows.map(cell).unzip();
                    if values.is_empty() { 0.0 } else { self.reduce(name, values, &second) }
                })
            }
            _ => Array::of(shape, |place| {
                let operands = cells(place).collect_vec();
                match (name, apply(name, &operands)) {
                    (
                        "^" | "exp" | "log" | "log1p" | "sigmoid" | "sin" | "cos" | "acos" | "erfc",
                        value,
                    ) => self.shaken(value, value),
                    ("+" | "-", value) if self.is_residue(value, operands[0]) => 0.0,
                    (_, value) => value,
                }
            }),
        }
    }

    /// What is left of a cancellation may as well be 0.
    fn is_residue(&self, value: f64, scale: f64) -> bool {
        self.noise.is_some() && value != 0.0 && value.abs() < 1e-11 * scale.abs()
    }

    fn shaken(&mut self, value: f64, scale: f64) -> f64 {
        let shift = self.noise.as_mut().map_or(0.0, |noise| (noise.f64() - 0.5) * 1e-12 * scale);
        match value {
            _ if !shift.is_finite() => value,
            _ if self.is_residue(value, scale) => 0.0,
            _ => value + shift,
        }
    }

    fn size_at(&self, place: [usize; 3]) -> f64 {
        self.tensors.iter().find(|it| it.contains(&place[COLUMNS])).unwrap().len() as f64
    }

    /// Gives each value the result of a reduction of its tensor.
    fn within_tensors(&mut self, array: &Array, name: &str) -> Array {
        let mut values = Vec::new();
        for row in array.values.chunks(array.shape[COLUMNS]) {
            for columns in self.tensors.clone() {
                let result = self.reduce(name, row[columns.clone()].to_vec(), &[]);
                values.extend(columns.map(|_| result));
            }
        }
        Array { shape: array.shape, values }
    }

    fn select(&self, name: &str, array: &Array, k: &Array) -> Array {
        let mut values = Vec::new();
        for (at, row) in array.values.chunks(array.shape[COLUMNS]).enumerate() {
            for columns in self.tensors.iter().cloned() {
                let k = k.at([at, 0, columns.start]) as usize;
                let tensor = &row[columns];
                if name == "tensor_kth" {
                    let kth = tensor.iter().sorted_by(|a, b| a.total_cmp(b)).nth(k - 1).unwrap();
                    values.extend(tensor.iter().map(|_| kth));
                } else {
                    let negatives = tensor.iter().map(|value| -value).collect_vec();
                    values.extend(ranks(&negatives).iter().map(|&rank| f64::from(rank < k as f64)));
                }
            }
        }
        Array { shape: array.shape, values }
    }

    fn along_lines(&mut self, name: &str, array: &Array, axis: usize) -> Array {
        let mut result = array.clone();
        for row in result.values.chunks_mut(array.shape[COLUMNS]) {
            for (columns, shape) in self.tensors.clone().into_iter().zip(self.shapes.clone()) {
                let axis = axis.min(shape.len() - 1);
                let stride: usize = shape[axis + 1..].iter().product();
                let tensor = &mut row[columns];
                let starts_line = |place: &usize| (place / stride).is_multiple_of(shape[axis]);
                for first in (0..tensor.len()).filter(starts_line) {
                    let places = (0..shape[axis]).map(|step| first + step * stride);
                    let line = places.clone().map(|place| tensor[place]).collect_vec();
                    let results = match name {
                        "line_rank" => ranks(&line),
                        _ => {
                            vec![self.reduce(&name.replace("line", "row"), line, &[]); shape[axis]]
                        }
                    };
                    for (place, result) in places.zip(results) {
                        tensor[place] = result;
                    }
                }
            }
        }
        result
    }

    /// `second` has the weights, or a parameter for each row.
    fn reduce(&mut self, name: &str, values: Vec<f64>, second: &[f64]) -> f64 {
        let (n, mut sorted) = (values.len(), values.clone());
        sorted.sort_by(f64::total_cmp);
        let weighted =
            || values.iter().zip(second).map(|(value, weight)| value * weight).sum::<f64>();
        let mean = values.iter().sum::<f64>() / n as f64;
        let quantile = |q: f64| {
            let at = q * (n - 1) as f64;
            let (low, high) = (sorted[at as usize], sorted[at.ceil() as usize]);
            low + (high - low) * at.fract()
        };
        let rounded = match name {
            "count" => return n as f64,
            "last" => return values[n - 1],
            "min" | "row_min" => return sorted[0],
            "max" | "row_max" => return sorted[n - 1],
            "row_argmin" => {
                return values.iter().position(|&value| value == sorted[0]).unwrap_or(0) as f64;
            }
            "sum" => weighted(),
            "mean" if sorted[0] == sorted[n - 1] => sorted[0],
            "mean" => weighted() / second.iter().sum::<f64>(),
            "variance" => {
                values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (n - 1) as f64
            }
            "median" => quantile(0.5),
            "quantile" => quantile(second[0]),
            "trimmed_mean" => {
                sorted[second[0] as usize..n - second[0] as usize].iter().sum::<f64>()
                    / (n as f64 - 2.0 * second[0])
            }
            "row_norm" => values.iter().map(|value| value * value).sum::<f64>().sqrt(),
            _ => values.iter().sum(),
        };
        self.shaken(rounded, rounded.abs() + sorted[0].abs() + sorted[n - 1].abs())
    }
}

/// The place of each value in their order, with equal ones by index.
fn ranks(values: &[f64]) -> Vec<f64> {
    let without_sign_of_zero = |place: usize| values[place] + 0.0;
    let order = (0..values.len())
        .sorted_by(|&a, &b| without_sign_of_zero(a).total_cmp(&without_sign_of_zero(b)));
    let mut ranks = vec![0.0; values.len()];
    for (rank, place) in order.enumerate() {
        ranks[place] = rank as f64;
    }
    ranks
}

fn apply(name: &str, operands: &[f64]) -> f64 {
    match (name, operands) {
        ("-", [x]) => -x,
        ("not", [x]) => f64::from(*x == 0.0),
        ("abs", [x]) => x.abs(),
        ("sqrt", [x]) => x.sqrt(),
        ("exp", [x]) => x.exp(),
        ("log", [x]) => x.ln(),
        ("log1p", [x]) => x.ln_1p(),
        ("sin", [x]) => x.sin(),
        ("cos", [x]) => x.cos(),
        ("acos", [x]) => x.acos(),
        ("erfc", [x]) => libm::erfc(*x),
        ("gaussian", [_]) => 1.0,
        ("floor", [x]) => x.floor(),
        ("sign", [x]) => f64::from(*x != 0.0) * x.signum(),
        ("sigmoid", [x]) => 1.0 / (1.0 + (-x).exp()),
        ("+", [x, y]) => x + y,
        ("-", [x, y]) => x - y,
        ("*", [x, y]) => x * y,
        ("/", [x, y]) => x / y,
        ("^", [x, y]) => x.powf(*y),
        ("<", [x, y]) => f64::from(x < y),
        (">=", [x, y]) => f64::from(x >= y),
        ("==", [x, y]) => f64::from(x == y),
        ("and", [x, y]) => f64::from(*x != 0.0 && *y != 0.0),
        ("or", [x, y]) => f64::from(*x != 0.0 || *y != 0.0),
        ("minimum", [x, y]) => x.min(*y),
        ("maximum", [x, y]) => x.max(*y),
        ("where", [condition, yes, no]) => *if *condition != 0.0 { yes } else { no },
        _ => panic!("the interpreter has no `{name}`"),
    }
}
