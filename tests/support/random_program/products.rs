//! The parts of random programs that multiply matrices. What is solved or decomposed is well conditioned.

use super::{Axes, Generator, PER_COLUMN, PER_ROW, STACK, Style, name};
use crate::support::syntax::{Expression, Statement, call};

/// The naive interpreter takes the cube of it.
const LONGEST_SIDE: usize = 40;

fn sigmoid(x: Expression) -> Expression {
    call("sigmoid", [x])
}

/// It takes a square value that has no negative eigenvalue.
fn regular(square: Expression, variant: &str) -> Expression {
    call("+", [square.clone(), call(&format!("identity:{variant}"), [square])])
}

impl Generator {
    fn stack(&mut self) -> Expression {
        let has_peers = self.rows <= LONGEST_SIDE && self.columns < 1000;
        match self.random.u8(..if self.style == Style::Any { 8 } else { 1 }) {
            1 => call("product", [self.weights(), self.grouped(true, 1)]),
            2 if has_peers => call("product:peers", [self.row_pairs(), name("X")]),
            3 if self.columns <= LONGEST_SIDE => {
                call("product:stack", [name("X"), call("covariance", [name("X")])])
            }
            4 if has_peers => {
                call("transpose", [call("mean:matrix", [name("X"), self.row_pairs()])])
            }
            _ => self.expression(STACK, 1),
        }
    }

    /// Positive ones, for each row and group.
    fn weights(&mut self) -> Expression {
        let groups = self.grouped(true, 1);
        let dots = call("/", [call("dot", [name("X"), groups]), name(&self.columns.to_string())]);
        call("+", [sigmoid(dots), name("0.25")])
    }

    /// Positive and symmetric.
    fn row_pairs(&mut self) -> Expression {
        let x = sigmoid(self.leaf(STACK));
        call("dot", [x.clone(), call("transpose", [x])])
    }

    fn column_pairs(&mut self) -> Expression {
        let x = sigmoid(self.leaf(STACK));
        call("/", [call("crossprod", [x.clone(), x]), name(&self.rows.to_string())])
    }

    /// A value with groups or peers, or a stack that is a product.
    pub(super) fn matrix(&mut self) -> Expression {
        let has_few_columns = self.columns <= LONGEST_SIDE;
        match self.random.u8(..12) {
            0 if self.columns < 200 => call("crossprod", [self.stack(), name("X")]),
            1 if self.columns < 200 => call("covariance", [self.stack()]),
            2 if has_few_columns => call("crossprod", [name("X"), name("X")]),
            3 if has_few_columns => {
                let pairs = call("crossprod", [name("X"), call("abs", [name("X")])]);
                call("transpose:columns", [pairs])
            }
            4 => call("histogram", [name("X"), name("4"), name("-2"), name("2")]),
            5 => call("crossprod:rows", [self.weights(), self.weights()]),
            6 => {
                let weights = self.weights();
                let pairs =
                    regular(call("crossprod:rows", [weights.clone(), weights.clone()]), "rows");
                call("solve:groups", [pairs, call("sum:matrix", [name("X"), weights])])
            }
            7 => {
                let groups = self.grouped(true, 1);
                call(
                    "product:groups",
                    [call("crossprod:columns", [groups.clone(), groups]), self.weights()],
                )
            }
            8 => {
                // The first row has only the first group, so the two are independent.
                let is_first = call("index:extra", [self.grouped(true, 1)]);
                let has_it = call(">=", [call("index", [name("X")]), is_first]);
                call("orthonormalize", [call("*", [self.weights(), has_it])])
            }
            9 => self.stack(),
            _ => self.weighted_sums(),
        }
    }

    fn weighted_sums(&mut self) -> Expression {
        call(
            self.pick(&["sum:matrix", "sum:matrix", "mean:matrix"]),
            [self.stack(), self.weights()],
        )
    }

    /// An aggregate that goes through matrices, and has no extra axis.
    pub(super) fn of_matrices(&mut self, axes: Axes) -> Expression {
        let (side, pairs) = match axes {
            PER_ROW => (self.rows, self.row_pairs()),
            _ => (self.columns, self.column_pairs()),
        };
        let variant = if axes == PER_ROW { "rows" } else { "columns" };
        let is_small = side <= LONGEST_SIDE && self.columns < 1000;
        let is_vector = axes.0 != axes.1;
        match self.random.u8(..7) {
            0 if is_small && is_vector => {
                call(&format!("solve:{variant}"), [regular(pairs, variant), self.leaf(axes)])
            }
            1 if is_small && is_vector => {
                call(&format!("product:{variant}"), [pairs, self.leaf(axes)])
            }
            2 if is_small => {
                let function = if is_vector { "eigenvectors" } else { "eigenvalues" };
                let top = call(&format!("{function}:{variant}"), [pairs, name("1")]);
                call(if axes.0 { "row_sum:extra" } else { "sum:extra" }, [top])
            }
            3..=5 if self.rows == self.columns && is_vector => match axes {
                PER_ROW => call("as_rows", [call("sum", [name("X"), self.leaf(PER_ROW)])]),
                _ => call("as_columns", [call("dot", [name("X"), self.leaf(PER_COLUMN)])]),
            },
            _ if axes.0 => {
                call("row_sum:extra", [call("dot", [self.stack(), self.grouped(true, 1)])])
            }
            4 => {
                let weights = call(
                    "+",
                    [
                        call("floor", [name("w")]),
                        call("<", [call("index", [name("X")]), name("2")]),
                    ],
                );
                call("median:weights", [self.expression((true, axes.1), 1), weights])
            }
            _ => {
                let sums =
                    if axes.1 { self.weighted_sums() } else { call("sum", [self.weights()]) };
                call(self.pick(&["median:extra", "mean:extra", "variance:extra"]), [sums])
            }
        }
    }

    /// A loop that has a covariance form, or another order of its products.
    pub(super) fn loop_to_rewrite(&mut self) -> Vec<Statement> {
        let x = if self.random.bool() { name("X") } else { call("*", [name("X"), name("b")]) };
        let small = name(&(0.1 / (self.rows * self.columns) as f64).to_string());
        let v = || name("v0");
        let (first, step) = match self.random.u8(..4) {
            0 => {
                let errors = call("-", [call("dot", [x.clone(), v()]), name("w")]);
                (name("b"), call(self.pick(&["sum", "mean"]), [call("*", [x, errors])]))
            }
            1 => {
                let errors = call("*", [call("+", [call("dot", [x, v()]), name("1")]), name("w")]);
                (name("b"), call("sum", [name("X"), errors]))
            }
            2 => (self.grouped(true, 1), call("sum:matrix", [x.clone(), call("dot", [x, v()])])),
            _ => (self.weights(), call("dot", [x.clone(), call("sum:matrix", [x, v()])])),
        };
        let next = call("-", [v(), call("*", [step, small])]);
        let body = vec![Statement::Assign("v0".into(), next)];
        self.result = Some(v());
        vec![
            Statement::Assign("v0".into(), first),
            Statement::Repeat { count: 9, body, condition: None },
        ]
    }
}
