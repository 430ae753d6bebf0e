//! A naive interpreter: every value is a whole matrix of f64, and every function a plain loop.

/// A call, or with no arguments a name or a number.
#[derive(Clone)]
pub struct Expression {
    pub function: String,
    pub arguments: Vec<Expression>,
}

impl std::fmt::Display for Expression {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&*self.function, &self.arguments[..]) {
            (name, []) => write!(f, "{name}"),
            (op @ ("-" | "not"), [x]) => write!(f, "({op} {x})"),
            (op @ ("+" | "-" | "*" | "/" | "^" | "<" | ">=" | "==" | "and" | "or"), [x, y]) => {
                write!(f, "({x} {op} {y})")
            }
            (name @ ("sum" | "mean"), [x, weights]) => {
                write!(f, "{name}({x}, weights = {weights})")
            }
            (name, arguments) => write!(
                f,
                "{name}({})",
                arguments.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
            ),
        }
    }
}

/// Rows of values. An axis that a value lacks has the length 1.
pub type Matrix = Vec<Vec<f64>>;

pub struct Interpreter<'i> {
    pub inputs: &'i [(&'static str, Matrix)],
    /// Moves each result that the runtime may round otherwise, to show how much that can matter.
    pub noise: Option<fastrand::Rng>,
}

impl Interpreter<'_> {
    pub fn evaluate(&mut self, Expression { function, arguments }: &Expression) -> Matrix {
        let arguments: Vec<Matrix> =
            arguments.iter().map(|argument| self.evaluate(argument)).collect();
        let at = |matrix: &Matrix, row: usize, column: usize| {
            matrix[row % matrix.len()][column % matrix[0].len()]
        };
        let rows = arguments.iter().map(Vec::len).max().unwrap_or(1);
        let columns = arguments.iter().map(|matrix| matrix[0].len()).max().unwrap_or(1);
        let name = function.as_str();
        match name {
            _ if arguments.is_empty() => match self.inputs.iter().find(|(input, _)| *input == name)
            {
                Some((_, matrix)) => matrix.clone(),
                None => vec![vec![name.parse().unwrap()]],
            },
            "dot" | "row_sum" | "row_norm" | "row_min" | "row_max" | "row_argmin" => {
                let term =
                    |row, column| arguments.iter().map(|matrix| at(matrix, row, column)).product();
                (0..rows)
                    .map(|row| {
                        vec![self.reduce(
                            name,
                            (0..columns).map(|column| term(row, column)).collect(),
                            &[],
                        )]
                    })
                    .collect()
            }
            "sum" | "mean" | "min" | "max" | "count" | "variance" | "median" | "quantile"
            | "trimmed_mean" => {
                let second: Vec<f64> = (0..rows)
                    .map(|row| arguments.get(1).map_or(1.0, |matrix| at(matrix, row, 0)))
                    .collect();
                let values = |column| (0..rows).map(|row| at(&arguments[0], row, column)).collect();
                vec![
                    (0..columns).map(|column| self.reduce(name, values(column), &second)).collect(),
                ]
            }
            _ => {
                let mut cell = |row, column| {
                    let value = apply(
                        name,
                        &arguments.iter().map(|matrix| at(matrix, row, column)).collect::<Vec<_>>(),
                    );
                    if matches!(name, "^" | "exp" | "log" | "log1p" | "sigmoid") {
                        self.shaken(value, value)
                    } else {
                        value
                    }
                };
                (0..rows)
                    .map(|row| (0..columns).map(|column| cell(row, column)).collect())
                    .collect()
            }
        }
    }

    fn shaken(&mut self, value: f64, scale: f64) -> f64 {
        let shift = self.noise.as_mut().map_or(0.0, |noise| (noise.f64() - 0.5) * 1e-12 * scale);
        if shift.is_finite() { value + shift } else { value }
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
            "min" | "row_min" => return sorted[0],
            "max" | "row_max" => return sorted[n - 1],
            "row_argmin" => {
                return values.iter().position(|&value| value == sorted[0]).unwrap_or(0) as f64;
            }
            "sum" => weighted(),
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

fn apply(name: &str, operands: &[f64]) -> f64 {
    match (name, operands) {
        ("-", [x]) => -x,
        ("not", [x]) => f64::from(*x == 0.0),
        ("abs", [x]) => x.abs(),
        ("sqrt", [x]) => x.sqrt(),
        ("exp", [x]) => x.exp(),
        ("log", [x]) => x.ln(),
        ("log1p", [x]) => x.ln_1p(),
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
