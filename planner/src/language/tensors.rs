//! The functions that tell the tensors of a row apart.

use super::{
    Dynamic, Expr, HasColumns, Join, Operand, PatternSource, Patterns, PerColumn, PerRow,
    ProgramBuilder, ProgramError, Stack, What,
};
use crate::{Binary, Globs, Kind};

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

    /// In each tensor, the number of its values.
    pub fn tensor_size(self) -> Expr<'b, PerColumn> {
        self.builder.need_columns("tensor_size", self.kind());
        self.builder.term(What::TensorSize, &[], Kind::PerColumn).cast()
    }

    /// The `k`-th least value of each row of a stack, counted from 1. `k` is known before any data is read.
    pub fn row_kth(self, k: impl Operand<'b>) -> Expr<'b, PerRow> {
        let k = self.operand(k);
        self.builder.need_scalar("`k`", k);
        self.kth(k, false).cast()
    }

    /// In each tensor of each row of a stack, its `k`-th least value. `k` may be made from [`tensor_size`](Self::tensor_size).
    pub fn tensor_kth(self, k: impl Operand<'b>) -> Expr<'b, Stack> {
        self.kth(self.operand(k), true).cast()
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

    fn kth(self, k: Expr<'b, Dynamic>, is_per_tensor: bool) -> Expr<'b, Dynamic> {
        if self.kind() != Kind::Stack {
            self.refused("the k-th value is one of the rows of a stack");
        }
        let kind = if is_per_tensor { Kind::Stack } else { Kind::PerRow };
        self.builder.term(What::Kth { is_per_tensor }, &[self.dynamic(), k], kind)
    }
}
