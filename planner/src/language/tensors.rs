//! The functions that tell the tensors of a row apart.

use super::{
    Dynamic, Expr, HasColumns, Join, Operand, PatternSource, Patterns, PerColumn, PerRow,
    ProgramBuilder, ProgramError, What,
};
use crate::{Binary, Globs, Kind, LineFunction};

impl ProgramBuilder {
    /// Fixed patterns, with commas between them.
    pub fn patterns(&self, text: &str) -> Patterns {
        if let Err(mistake) = Globs::new([text]) {
            self.refuse(ProgramError::new(mistake));
        }
        Patterns(PatternSource::Fixed(text.into()))
    }

    /// Declares a parameter that is patterns.
    pub fn patterns_param(&self, name: &str, default: &str) -> Patterns {
        self.patterns(default);
        self.param(name);
        self.edit(|program| {
            let at = program.parameters.len() - 1;
            program.parameters[at].patterns = Some(default.into());
            Patterns(PatternSource::Parameter(at))
        })
    }
}

impl<'b, K: HasColumns> Expr<'b, K> {
    /// 1 in the tensors whose names match, and 0 in the others.
    pub fn matches(self, patterns: &Patterns) -> Expr<'b, PerColumn> {
        self.builder.need_columns("matches", self.kind());
        self.builder.term(What::Matches(patterns.clone()), &[], Kind::PerColumn).cast()
    }

    /// Keeps the tensors of an input stack whose names match out of the whole computation. Results hold their median.
    pub fn carry(self, patterns: &Patterns) {
        let Some(at) = self.input_stack() else {
            self.refused("only an input stack carries tensors");
            return;
        };
        self.builder.term(What::Carry(at, patterns.clone()), &[], Kind::Scalar);
    }

    /// Says that the rows of an input stack must have no missing value, which aggregates would otherwise skip.
    pub fn complete(self) {
        let Some(at) = self.input_stack() else {
            self.refused("`complete` takes an input stack");
            return;
        };
        self.builder.term(What::Complete(at), &[], Kind::Scalar);
    }

    /// In each tensor, the number of its values.
    pub fn tensor_size(self) -> Expr<'b, PerColumn> {
        self.builder.need_columns("tensor_size", self.kind());
        self.builder.term(What::TensorSize, &[], Kind::PerColumn).cast()
    }

    /// The `k`-th least value of each row of a stack, counted from 1.
    pub fn row_kth(self, k: impl Operand<'b>) -> Expr<'b, PerRow> {
        let k = self.operand(k);
        if self.kind() != Kind::Stack {
            self.refused("the k-th value is one of the rows of a stack");
        }
        if k.kind().has_columns() {
            self.refused("`k` must be a scalar, or have a number for each row");
        }
        self.selection(What::Kth { is_per_tensor: false }, k, Kind::PerRow).cast()
    }

    /// In each tensor of each row, its `k`-th least value. `k` may differ from tensor to tensor, and from row to row of a stack.
    pub fn tensor_kth(self, k: impl Operand<'b>) -> Self {
        self.selection(What::Kth { is_per_tensor: true }, self.operand(k), self.kind()).cast()
    }

    /// 1 at exactly the `k` greatest values in each tensor of each row, and 0 elsewhere. Of equal values, the first count.
    pub fn tensor_top(self, k: impl Operand<'b>) -> Self {
        self.selection(What::Top, self.operand(k), self.kind()).cast()
    }

    /// In each tensor, its length along an axis, which counts from the end if it is negative.
    pub fn line_size(self, axis: impl Operand<'b>) -> Expr<'b, PerColumn> {
        let axis = self.operand(axis);
        self.builder.need_columns("line_size", self.kind());
        self.builder.need_scalar("`axis`", axis);
        self.builder.term(What::LineSize, &[axis], Kind::PerColumn).cast()
    }

    /// For each value, the sum of its line along an axis of its tensor.
    pub fn line_sum(self, axis: impl Operand<'b>) -> Self {
        self.along_lines(LineFunction::Sum, self.operand(axis))
    }

    /// For each value, the greatest of its line along an axis of its tensor.
    pub fn line_max(self, axis: impl Operand<'b>) -> Self {
        self.along_lines(LineFunction::Max, self.operand(axis))
    }

    /// For each value, its place from 0 in the order of its line. Equal values go by index.
    pub fn line_rank(self, axis: impl Operand<'b>) -> Self {
        self.along_lines(LineFunction::Rank, self.operand(axis))
    }

    /// In each tensor of each row, the sum of its values.
    pub fn tensor_sum(self) -> Self {
        self.within_tensors("sum")
    }

    /// In each tensor of each row, the mean of its values.
    pub fn tensor_mean(self) -> Self {
        self.builder.need_columns("tensor_mean", self.kind());
        self.tensor_sum().binary(Binary::Divide, self.tensor_size()).cast()
    }

    /// In each tensor of each row, its least value.
    pub fn tensor_min(self) -> Self {
        self.within_tensors("min")
    }

    /// In each tensor of each row, its greatest value.
    pub fn tensor_max(self) -> Self {
        self.within_tensors("max")
    }

    /// In each tensor of each row, its Euclidean norm.
    pub fn tensor_norm(self) -> Self {
        self.within_tensors("norm")
    }

    /// In each tensor of each row, the sum of the products.
    pub fn tensor_dot<L: HasColumns>(self, other: Expr<'b, L>) -> Expr<'b, K::Joined>
    where
        K: Join<L, Joined: HasColumns>,
    {
        self.builder.need_columns("tensor_dot", self.kind());
        self.builder.need_columns("tensor_dot", other.kind());
        self.binary(Binary::Multiply, other).tensor_sum().cast()
    }

    /// In each tensor of each row, the result of the reducer of this name.
    fn within_tensors(self, reducer: &'static str) -> Self {
        self.builder.need_columns(&format!("tensor_{reducer}"), self.kind());
        let reduced =
            self.builder.term(What::WithinTensors(reducer), &[self.dynamic()], self.kind());
        reduced.with_extra(self.extra()).cast()
    }

    fn along_lines(self, function: LineFunction, axis: Expr<'b, Dynamic>) -> Self {
        self.builder.need_columns(function.name(), self.kind());
        self.builder.need_no_extra("what has lines", self.dynamic());
        self.builder.need_scalar("`axis`", axis);
        self.builder.term(What::AlongLines(function), &[self.dynamic(), axis], self.kind()).cast()
    }

    fn selection(self, what: What, k: Expr<'b, Dynamic>, kind: Kind) -> Expr<'b, Dynamic> {
        if !self.kind().has_columns() {
            self.refused("values are selected from a stack or a per_column value");
        }
        if k.kind().has_rows() && !self.kind().has_rows() {
            self.refused("`k` has rows, and the values have none");
        }
        self.builder.need_no_extra("what is selected from", self.dynamic());
        self.builder.need_no_extra("`k`", k);
        self.builder.term(what, &[self.dynamic(), k], kind)
    }
}
