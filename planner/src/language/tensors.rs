//! The functions that tell the tensors of a row apart.

use super::{
    Dynamic, Expr, HasColumns, Operand, PerColumn, PerRow, ProgramBuilder, ProgramError, Stack,
    What,
};
use crate::{Globs, Kind, Op};

/// Patterns for the names of tensors, such as `*.bias,*norm*`: fixed ones, or a parameter.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Patterns(pub(crate) Text);

#[derive(Debug, Clone, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Text {
    Fixed(String),
    Parameter(usize),
}

impl ProgramBuilder {
    /// Fixed patterns, with commas between them.
    pub fn patterns(&self, text: &str) -> Patterns {
        Globs::new([text])
            .err()
            .into_iter()
            .for_each(|mistake| self.refuse(ProgramError::new(mistake)));
        Patterns(Text::Fixed(text.into()))
    }

    /// Declares a parameter that is patterns.
    pub fn patterns_param(&self, name: &str, default: &str) -> Patterns {
        self.patterns(default);
        self.param(name);
        self.edit(|program| {
            let at = program.parameters.len() - 1;
            program.parameters[at].patterns = Some(default.into());
            Patterns(Text::Parameter(at))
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
        match (self.what(), self.kind()) {
            (What::Op(Op::Input(at)), Kind::Stack) => {
                _ = self.builder.term(What::Carry(at, patterns.clone()), &[], Kind::Scalar)
            }
            _ => _ = self.refused("only an input stack carries tensors"),
        }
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

    fn kth(self, k: Expr<'b, Dynamic>, is_per_tensor: bool) -> Expr<'b, Dynamic> {
        if self.kind() != Kind::Stack {
            self.refused("the k-th value is one of the rows of a stack");
        }
        self.builder.term(
            What::Kth { is_per_tensor },
            &[self.dynamic(), k],
            if is_per_tensor { Kind::Stack } else { Kind::PerRow },
        )
    }
}
