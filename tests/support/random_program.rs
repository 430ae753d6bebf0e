//! Seeded random programs of the stack `X`, the `per_column` `b`, the `per_row` `w`, the keys `g` and the list `q`.

mod products;

use fastrand::Rng;

use super::syntax::{Expression, Statement, call};

/// Whether a value has rows, and whether it has columns.
type Axes = (bool, bool);

const SCALAR: Axes = (false, false);
const PER_ROW: Axes = (true, false);
const PER_COLUMN: Axes = (false, true);
const STACK: Axes = (true, true);

/// What a program does with values that have columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Any,
    /// Sums and multiples, which have a Gram form.
    Linear,
    /// A 0 of the stack stays 0, so it can be sparse.
    KeepingZeros,
}

pub struct RandomProgram {
    pub statements: Vec<Statement>,
    pub outputs: Vec<Expression>,
}

impl RandomProgram {
    pub fn new(
        mut random: Rng,
        (rows, columns): (usize, usize),
        style: Style,
        has_products: bool,
    ) -> Self {
        let has_tensors = style == Style::Any && random.get_seed().is_multiple_of(4);
        let has_loop = style != Style::Any || random.u8(..if has_tensors { 2 } else { 3 }) == 0;
        let has_loop = if has_products { random.u8(..3) == 0 } else { has_loop };
        let mut generator = Generator {
            has_tensors,
            has_products,
            random,
            rows,
            columns,
            style,
            aggregates_left: 0,
            made: Vec::new(),
            variables: Vec::new(),
            result: None,
        };
        let statements = match has_loop {
            true if has_products && generator.random.bool() => generator.loop_to_rewrite(),
            true => generator.repeat(0),
            false => Vec::new(),
        };
        generator.aggregates_left =
            if has_loop { generator.random.usize(..2) } else { generator.pick(&[1, 2, 2, 3, 4]) };
        let mut outputs: Vec<_> =
            generator.variables.iter().take(1).map(|(_, it)| it.clone()).collect();
        outputs.extend(generator.result.take());
        for _ in 0..generator.random.usize(1..=2) - outputs.len() {
            let axes =
                generator.pick(&[PER_COLUMN, PER_COLUMN, PER_COLUMN, PER_ROW, SCALAR, STACK]);
            let is_grouped = !axes.0 && generator.random.u8(..8) == 0;
            outputs.push(if is_grouped {
                generator.grouped(axes.1, 2)
            } else {
                generator.expression(axes, 4)
            });
        }
        if generator.random.u8(..if rows > 1000 { 2 } else { 6 }) == 0 && columns < 1000 {
            let function =
                generator.pick(&["sum:keys", "mean:keys", "count:keys", "max:keys", "median:keys"]);
            let (x, factor) = (generator.expression(STACK, 1), name(generator.pick(&["1", "b"])));
            outputs.push(call("*", [call(function, [x, name("g")]), factor]));
        }
        if generator.random.u8(..10) == 0 && style == Style::Any {
            outputs.push(generator.listed(columns < 1000));
        }
        if has_products && !has_loop {
            outputs.push(generator.matrix());
        }
        Self { statements, outputs }
    }

    pub fn source(&self) -> String {
        let outputs = self
            .outputs
            .iter()
            .enumerate()
            .map(|(index, value)| format!("output o{index}: f64 = {value}\n"));
        let lines: String =
            self.statements.iter().map(Statement::to_string).chain(outputs).collect();
        let inputs = "input X: stack\ninput b: per_column\ninput w: per_row\ninput g: per_row";
        format!("{inputs}\nparam q: list\n{lines}")
    }
}

struct Generator {
    random: Rng,
    rows: usize,
    columns: usize,
    style: Style,
    /// Whether it may reduce within tensors.
    has_tensors: bool,
    /// Whether it multiplies matrices.
    has_products: bool,
    /// Plans multiply quickly, and every one of them is run.
    aggregates_left: usize,
    made: Vec<(Axes, Expression)>,
    variables: Vec<(Axes, Expression)>,
    /// What a loop leaves that is only for an output.
    result: Option<Expression>,
}

fn name(text: &str) -> Expression {
    call(text, [])
}

fn positive(x: Expression) -> Expression {
    call("+", [call("abs", [x]), name("1")])
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// A loop, and before it the first values of what it carries.
    fn repeat(&mut self, depth: usize) -> Vec<Statement> {
        let (mut statements, mut carried) = (Vec::new(), Vec::new());
        for index in 0..self.pick(&[1, 1, 2]) {
            let is_free = self.style == Style::Any || index + depth > 0;
            let axes = if is_free {
                self.pick(&[PER_COLUMN, PER_COLUMN, PER_ROW, SCALAR, STACK])
            } else {
                PER_COLUMN
            };
            let variable = format!("v{}", self.variables.len());
            self.aggregates_left = usize::from(index + depth == 0 && self.random.bool());
            statements.push(Statement::Assign(variable.clone(), self.expression(axes, 1)));
            self.variables.push((axes, name(&variable)));
            carried.push((axes, variable));
        }
        self.variables.insert(1, (SCALAR, name("iteration")));
        let known = self.variables.len();
        let mut body =
            if depth == 0 && self.random.u8(..5) == 0 { self.repeat(1) } else { Vec::new() };
        self.aggregates_left = self.pick(&[2, 2, 3]) - depth;
        let may_end_apart = self.has_tensors && carried.iter().all(|(axes, _)| axes.1);
        for (axes, variable) in carried {
            let step = self.expression(axes, 3);
            let next = if self.random.u8(..4) == 0 {
                step
            } else {
                call("-", [call("*", [name(&variable), name("0.5")]), step])
            };
            body.push(Statement::Assign(variable, next));
        }
        // What a `while` tests must have a value before the first iteration too.
        self.variables.truncate(known);
        self.made.clear();
        let words = ["until", "while", "", ""];
        let word = self.pick(&words[..if may_end_apart { 2 } else { 4 }]);
        let condition = (!word.is_empty()).then(|| {
            let tested = match may_end_apart {
                true => self.reduction_of_tensors(PER_COLUMN, 0),
                false => self.expression(SCALAR, 1),
            };
            (word, call("<", [tested, name("1.25")]))
        });
        self.variables.remove(1);
        self.made.clear();
        statements.push(Statement::Repeat {
            count: self.pick(&[0, 1, 2, 3, 3, 3]),
            body,
            condition,
        });
        statements
    }

    fn expression(&mut self, axes: Axes, depth: usize) -> Expression {
        let earlier = self.made.iter().rfind(|(made, _)| *made == axes).map(|(_, it)| it.clone());
        match (self.random.u8(..10), earlier) {
            (0..3, Some(earlier)) if depth < 4 => earlier,
            (..7, _) if axes != STACK && self.aggregates_left > 0 => {
                self.aggregates_left -= 1;
                let aggregate = self.aggregate(axes, depth.max(2) - 1);
                self.made.push((axes, aggregate.clone()));
                aggregate
            }
            (5.., _) if axes.1 && self.has_tensors && self.aggregates_left > 0 => {
                self.aggregates_left -= 1;
                match self.random.u8(..3) {
                    0 => self.by_place_in_tensor(axes, depth.max(2) - 1),
                    _ => self.within_tensors(axes, depth.max(2) - 1),
                }
            }
            (choice, _) if depth > 0 && choice != 3 => self.element_wise(axes, depth - 1),
            _ => self.leaf(axes),
        }
    }

    /// A value that is the same within each tensor.
    fn within_tensors(&mut self, axes: Axes, depth: usize) -> Expression {
        let reduced = self.reduction_of_tensors(axes, depth);
        match self.random.u8(..8) {
            0 => call(self.pick(&["sin", "cos"]), [call("sigmoid", [reduced])]),
            1 => {
                // No interpreter can know the noise, but it is planned and drawn all the same.
                let nothing = call("*", [call("gaussian", [reduced.clone()]), name("0")]);
                let cosine = call("*", [call("erfc", [call("sigmoid", [reduced])]), name("0.5")]);
                call("acos", [call("+", [cosine, call("tensor_max", [nothing])])])
            }
            2 => call("*", [reduced, self.leaf((axes.0, false))]),
            3 => call("/", [reduced, positive(self.reduction_of_tensors(PER_COLUMN, 0))]),
            4 | 5 if axes == PER_COLUMN => {
                let of_rows = self.reduction_of_tensors(STACK, 0);
                match self.pick(&["mean", "sum", "median", "max", "variance"]) {
                    "mean" => call("mean", [of_rows, name("w")]),
                    across_rows => call(across_rows, [of_rows]),
                }
            }
            _ => reduced,
        }
    }

    /// A value that depends on the others of its line or its tensor, and differs within that tensor.
    fn by_place_in_tensor(&mut self, axes: Axes, depth: usize) -> Expression {
        let function =
            self.pick(&["line_sum", "line_max", "line_rank", "tensor_top", "tensor_top"]);
        let axis = name(self.pick(&["0", "1", "2"]));
        if function.starts_with("line_") && function != "line_rank" {
            return call(function, [self.expression(axes, depth), axis]);
        }
        // Whole numbers have many ties, and no rounding decides their order.
        let input = name(if axes == STACK { "X" } else { "b" });
        let whole = call("floor", [input.clone()]);
        if function == "line_rank" {
            return call(function, [whole, axis]);
        }
        call(function, [whole, call("tensor_sum", [call("<", [input, name("1.25")])])])
    }

    fn reduction_of_tensors(&mut self, axes: Axes, depth: usize) -> Expression {
        let x = self.expression(axes, depth);
        match self.pick(&["kth", "dot", "sum", "mean", "min", "max", "norm"]) {
            "kth" => {
                let share = name(self.pick(&["0", "0.25", "0.875"]));
                let input = name(if axes == STACK { "X" } else { "b" });
                let values = match self.random.bool() {
                    true => call("tensor_size", [name("X")]),
                    false => call("tensor_sum", [call("<", [input, name("1.25")])]),
                };
                let below = call("floor", [call("*", [values, share])]);
                call("tensor_kth", [x, call("+", [below, name("1")])])
            }
            "dot" => call("tensor_dot", [x, self.leaf(PER_COLUMN)]),
            reduction => call(&format!("tensor_{reduction}"), [x]),
        }
    }

    fn leaf(&mut self, axes: Axes) -> Expression {
        let variables: Vec<_> = self.variables.iter().filter(|(kind, _)| *kind == axes).collect();
        match (self.random.choice(variables), axes) {
            (Some((_, variable)), _) if self.random.u8(..4) > 0 => variable.clone(),
            (_, STACK) => name("X"),
            (_, PER_ROW) => name("w"),
            (_, PER_COLUMN) => name("b"),
            _ => name(self.pick(&["0", "1", "2", "0.5"])),
        }
    }

    /// An aggregate with groups. Only a sum or a count may get an empty one.
    fn grouped(&mut self, has_columns: bool, depth: usize) -> Expression {
        let x = self.expression((true, has_columns), depth - 1);
        let is_odd = call(
            "<",
            [
                call(
                    "*",
                    [
                        call("floor", [call("/", [call("index", [name("X")]), name("2")])]),
                        name("2"),
                    ],
                ),
                call("index", [name("X")]),
            ],
        );
        if self.style == Style::KeepingZeros && self.rows >= 4 && self.random.u8(..3) == 0 {
            return call(self.pick(&["variance:by", "min:by", "max:by"]), [x, is_odd]);
        }
        match self.random.u8(..if self.style == Style::Any { 4 } else { 2 }) {
            0 => call("mean:by", [x, positive(self.leaf(PER_ROW)), is_odd]),
            1 => call(
                self.pick(&["sum:by", "sum:by", "count:by"]),
                [x, call("<", [self.leaf(PER_ROW), name("1.25")])],
            ),
            _ => call(self.pick(&["min:by", "mean:by", "median:by"]), [x, is_odd]),
        }
    }

    /// Quantiles for each number of the list, and perhaps for each key too.
    fn listed(&mut self, may_have_keys: bool) -> Expression {
        let has_columns = self.random.u8(..4) > 0;
        let x = self.expression((true, has_columns), 1);
        let q = if self.random.bool() { name("q") } else { call("-", [name("1"), name("q")]) };
        let quantiles = match may_have_keys && self.random.bool() {
            true => call("quantile:keys", [x, q, name("g")]),
            false => call("quantile", [x, q]),
        };
        match self.random.u8(..4) {
            0 => call("max:extra", [quantiles]),
            1 => call("*", [quantiles, self.leaf((false, has_columns))]),
            _ => quantiles,
        }
    }

    /// A value for each row and each group or peer.
    fn pairwise(&mut self, depth: usize) -> Expression {
        let x = self.expression(STACK, depth - 1);
        let has_few_pairs = self.rows * self.rows * self.columns < 200_000;
        match self.random.u8(..if has_few_pairs { 5 } else { 2 }) {
            0 | 1 => call(self.pick(&["sqdist", "dot"]), [x, self.grouped(true, 1)]),
            2 => call("sqdist:peers", [x.clone(), x]),
            3 => call("transpose", [call("sqdist:peers", [x, self.leaf(STACK)])]),
            _ => call(
                "*",
                [
                    call("row_rank", [call("sqdist:peers", [x, name("X")])]),
                    call("transpose", [name("w")]),
                ],
            ),
        }
    }

    fn aggregate(&mut self, axes: Axes, depth: usize) -> Expression {
        if self.has_products && self.random.bool() {
            return self.of_matrices(axes);
        }
        match (self.random.u8(..7), axes) {
            _ if self.style == Style::Linear => {}
            (0 | 1, PER_ROW) => {
                let within = self.pick(&[
                    "row_sum:extra",
                    "row_min:extra",
                    "row_norm:extra",
                    "row_argmin:extra",
                ]);
                return call(within, [self.pairwise(depth)]);
            }
            (3, PER_ROW) => {
                return call(
                    "row_norm",
                    [call("-", [self.expression(STACK, 1), self.leaf(PER_COLUMN)])],
                );
            }
            (4, PER_ROW) if self.style == Style::Any => {
                let k = name(&self.random.usize(1..=self.columns).to_string());
                return call("row_kth", [self.expression(STACK, depth), k]);
            }
            (2, PER_ROW) if self.rows < 100 => {
                return call("rank", [self.expression(PER_ROW, depth)]);
            }
            (0, _) => {
                return call(self.pick(&["sum:extra", "max:extra"]), [self.grouped(axes.1, depth)]);
            }
            _ => {}
        }
        if axes.0 || !axes.1 && self.random.bool() {
            let x = self.expression((axes.0, true), depth);
            let names = [
                "row_norm",
                "dot",
                "dot",
                "row_norm",
                "row_sum",
                "row_min",
                "row_max",
                "row_argmin",
            ];
            return match self.pick(&names[..if self.style == Style::Any { 8 } else { 5 }]) {
                "dot" => call("dot", [x, self.expression(PER_COLUMN, depth - 1)]),
                name => call(name, [x]),
            };
        }
        let x = self.expression((true, axes.1), depth);
        if self.style == Style::KeepingZeros && self.random.u8(..4) == 0 {
            return call(self.pick(&["variance", "min", "max"]), [x]);
        }
        match self.random.u8(..if self.style == Style::Any { 12 } else { 4 }) {
            0 => call("sum", [x, self.expression(PER_ROW, depth - 1)]),
            1 => call(
                "mean",
                [x, call("sigmoid", [call("sign", [self.expression(PER_ROW, depth - 1)])])],
            ),
            2 => {
                call("mean", [x, call("/", [name("w"), positive(self.expression(PER_ROW, depth))])])
            }
            3 => call(self.pick(&["sum", "mean"]), [x]),
            4 => call("mean", [x, name("w")]),
            5 => call("quantile", [x, name("0.3")]),
            6 => call("trimmed_mean", [x, name(&(self.rows / 3).to_string())]),
            _ => call(
                self.pick(&[
                    "min",
                    "max",
                    "count",
                    "variance",
                    "median",
                    "median",
                    "exact_sum",
                    "last",
                ]),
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
        match (self.style, self.random.u8(..16)) {
            (Style::Linear, 0..9) if axes.1 => {
                call(self.pick(&["+", "-"]), [x, self.expression(PER_COLUMN, 0)])
            }
            (Style::Linear, 9) if axes.1 => call("-", [x]),
            (Style::Linear, _) if axes.1 => {
                call(self.pick(&["*", "/"]), [x, positive(self.expression((axes.0, false), 0))])
            }
            (Style::KeepingZeros, 0..4) if axes == STACK => {
                call(self.pick(&["-", "abs", "sign"]), [x])
            }
            (Style::KeepingZeros, 4) if axes == STACK => {
                call(self.pick(&["-", "maximum"]), [x, name("X")])
            }
            (Style::KeepingZeros, 5) if axes == STACK => {
                call("/", [x, positive(self.leaf(PER_COLUMN))])
            }
            (Style::KeepingZeros, _) if axes == STACK => call("*", [x, fewer(self)]),
            (_, 0 | 1) => call(self.pick(&["-", "abs", "floor", "sign", "sigmoid", "not"]), [x]),
            (_, 2) => call(self.pick(&["sqrt", "log", "log1p"]), [positive(x)]),
            (_, 3) => call("exp", [call("sigmoid", [x])]),
            (_, 4) => call("^", [positive(x), name("0.7")]),
            (_, 5) => call("/", [x, positive(fewer(self))]),
            (_, 6) => call("where", [call("<", [fewer(self), name("1")]), x, fewer(self)]),
            (_, 7) => call(self.pick(&["<", ">=", "==", "and", "or"]), [x, fewer(self)]),
            (_, 8) => call(self.pick(&["-", "*", "minimum"]), [fewer(self), x]),
            (_, 9) if axes == STACK => call(
                "*",
                [call("-", [x, self.expression(PER_COLUMN, 0)]), self.expression(PER_ROW, 0)],
            ),
            _ => call(self.pick(&["+", "-", "-", "*", "maximum"]), [x, fewer(self)]),
        }
    }
}
