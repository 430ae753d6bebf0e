//! The functions of the language that make or use an axis of groups, peers or a list, and positions.
//!
//! Rust's types do not track such an axis, so a value that has one is [`Dynamic`](super::Dynamic).

use super::{
    Axes, Expr, ExtraAxis, HasColumns, Operand, ProgramBuilder, Question, What,
    expression::DynamicExpr,
};
use crate::{Binary, Fold, Kind, Op, RowReduction, reduction::names};

impl ProgramBuilder {
    /// Declares an input with a row for each of `groups` groups.
    pub fn per_group<'b>(&'b self, name: &str, groups: impl Operand<'b>) -> DynamicExpr<'b> {
        let groups = groups.into_expr(self).dynamic();
        let input = self.input(name, Kind::PerColumn).with_groups(groups);
        self.edit(|program| {
            if let Some(declared) = program.inputs.last_mut() {
                declared.has_groups = true;
            }
        });
        input
    }

    /// Declares a parameter that may be a list. An aggregate that takes it has a result for each number.
    pub fn list_param(&self, name: &str) -> DynamicExpr<'_> {
        let parameter = self.varying_param(name, Kind::Scalar);
        self.edit(|program| {
            if let Some(declared) = program.parameters.last_mut() {
                declared.is_list = true;
            }
        });
        parameter.with_extra(Some(ExtraAxis::List))
    }

    /// The list 0, 1, ... of this length, which must be known before any data is read.
    pub fn range<'b>(&'b self, length: impl Operand<'b>) -> DynamicExpr<'b> {
        let length = length.into_expr(self).dynamic();
        self.need_scalar("the length of a range", length);
        self.term(What::Range, &[length], Kind::Scalar).with_extra(Some(ExtraAxis::List))
    }
}

impl<'b, K: Axes> Expr<'b, K> {
    pub(super) fn extra(self) -> Option<ExtraAxis> {
        self.builder.edit(|program| program.terms[self.id].extra)
    }

    /// Sets the extra axis of a term that was just made.
    pub(super) fn with_extra(self, extra: Option<ExtraAxis>) -> Self {
        self.builder.edit(|program| program.terms[self.id].extra = extra);
        self
    }

    pub(super) fn with_groups(self, count: DynamicExpr<'b>) -> Self {
        self.builder.need_scalar("the number of groups", count);
        if !std::ptr::eq(count.builder, self.builder) {
            return self.refused("an expression belongs to another builder");
        }
        self.builder.edit(|program| program.terms[self.id].groups = Some(count.id));
        self.with_extra(Some(ExtraAxis::Groups))
    }

    /// Its axes in words, such as "a per_row value with groups".
    pub(super) fn described(self) -> String {
        match self.extra() {
            None => format!("a {} value", self.kind()),
            Some(axis) => format!("a {} value with {}", self.kind(), axis.words()),
        }
    }

    pub(super) fn along_extra(self, op: Fold) -> DynamicExpr<'b> {
        self.builder.operation(Op::AlongExtra(op), &[self.dynamic()], self.kind())
    }

    /// Whether an aggregate across rows takes the places of its extra axis as those.
    pub(super) fn has_places_as_rows(self) -> bool {
        !self.kind().has_rows() && self.extra().is_some_and(ExtraAxis::is_single)
    }

    pub(super) fn refused_by(self, function: &str, wanted: &str) -> DynamicExpr<'b> {
        self.refused(&format!("`{function}` takes {wanted}, not {}", self.described())).dynamic()
    }

    /// This aggregate across rows for each of `groups` groups. `labels` gives each row's group,
    /// from 0. A group without rows has a sum and a count of 0, and otherwise NaN.
    pub fn by(self, labels: impl Operand<'b>, groups: impl Operand<'b>) -> DynamicExpr<'b> {
        let labels = self.operand(labels);
        let groups = self.operand(groups);
        let builder = self.builder;
        let term = builder.edit(|program| program.terms[self.id].clone());
        let What::Op(Op::AcrossRows { uri, is_weighted, is_grouped: false, parameters }) =
            term.what
        else {
            return self.refused("`by` goes with an aggregate across rows").dynamic();
        };
        if builder.expression(term.operands[0]).extra().is_some() {
            let mistake = "a value that has groups or peers cannot be grouped, nor one with a list";
            return self.refused(mistake).dynamic();
        }
        if labels.kind().has_columns() || labels.extra().is_some() {
            return labels.refused_by("by", "a group number for each row");
        }
        let mut operands: Vec<_> = term.operands.iter().map(|&id| builder.expression(id)).collect();
        // The labels follow the values and the weights.
        operands.insert(if is_weighted { 2 } else { 1 }, labels);
        // It takes the place of the aggregate without groups.
        builder.aggregates.update(|count| count.saturating_sub(1));
        let op = Op::AcrossRows { uri, is_weighted, is_grouped: true, parameters };
        let grouped = builder.operation(op, &operands, term.kind).with_groups(groups);
        match term.extra {
            Some(_) => grouped.with_extra(Some(ExtraAxis::GroupsAndList)),
            None => grouped,
        }
    }

    /// This aggregate across rows for each different value of `keys`, in order of first appearance.
    /// The keys are a `per_row` input, and may be text. If they are one number, there are no groups.
    pub fn by_keys(self, keys: impl Operand<'b>) -> DynamicExpr<'b> {
        let keys = self.operand(keys);
        let key_inputs = self.builder.edit(|program| {
            let term = program.outside_loops(program.terms.get(keys.id)?);
            let input = match term.what {
                What::Op(Op::Input(input)) if term.kind == Kind::PerRow => input,
                _ => return None,
            };
            program.inputs[input].is_key = true;
            Some(program.inputs.iter().filter(|input| input.is_key).count())
        });
        let mistake = match key_inputs {
            Some(1) => {
                let groups = self.builder.term(What::Question(Question::Groups), &[], Kind::Scalar);
                return self.by(keys, groups);
            }
            Some(_) => "a program has one input of keys, which may be several columns",
            None => "without `groups = k`, `by` takes a per_row input of keys",
        };
        self.refused(mistake).dynamic()
    }

    /// Swaps the two sides of pairs: rows and peers, columns and paired columns, or groups. A value with
    /// only one of the two gets the other in its place.
    pub fn transpose(self) -> DynamicExpr<'b> {
        let made = |op, kind| self.builder.operation(op, &[self.dynamic()], kind);
        let peers = Some(ExtraAxis::Peers);
        match (self.kind(), self.extra()) {
            (Kind::PerRow, None) => made(Op::Gather, Kind::Scalar).with_extra(peers),
            (Kind::PerRow, Some(ExtraAxis::Peers)) => {
                made(Op::Gather, Kind::PerRow).with_extra(peers)
            }
            (Kind::Scalar, Some(ExtraAxis::Peers)) => made(Op::Scatter, Kind::PerRow),
            (Kind::Stack, None) => made(Op::Gather, Kind::PerColumn).with_extra(peers),
            (Kind::PerColumn, Some(ExtraAxis::Peers)) => made(Op::Scatter, Kind::Stack),
            _ => self.dynamic().transposed_matrix(),
        }
    }

    /// The place from 0 of each row, from the least value to the greatest. Ties go to the lesser
    /// `then`, and then to the earlier row. A value without rows is ranked along its groups.
    pub fn rank(self, then: Option<DynamicExpr<'b>>) -> DynamicExpr<'b> {
        match (self.kind(), self.extra()) {
            (Kind::PerRow, None) => {
                let then = then.map(|it| if it.kind().has_rows() { it.transpose() } else { it });
                self.transpose().row_rank(then).transpose()
            }
            (Kind::Scalar, Some(_)) => self.row_rank(then),
            _ => self.refused_by("rank", "one number for each row"),
        }
    }

    /// Like [`rank`](Self::rank), along the groups or the peers of each row.
    pub fn row_rank(self, then: Option<DynamicExpr<'b>>) -> DynamicExpr<'b> {
        let mut operands = vec![self.dynamic()];
        operands.extend(then);
        let (joined_kind, _) = self.builder.joined(&operands);
        if self.kind().has_columns() || self.extra().is_none() {
            return self.refused_by("row_rank", "a value with groups or peers and no columns");
        }
        if joined_kind != self.kind() {
            return self.refused("`then` has an axis that the ranked value lacks").dynamic();
        }
        self.builder.element_wise(Op::Rank, &operands)
    }

    /// The position from 0 along its rows, or else its groups or peers, or else its columns.
    pub fn index(self) -> DynamicExpr<'b> {
        let index = |kind| self.builder.operation(Op::Index, &[self.dynamic()], kind);
        match (self.kind(), self.extra()) {
            (Kind::Stack | Kind::PerRow, _) => index(Kind::PerRow),
            (_, extra @ Some(_)) => index(Kind::Scalar).with_extra(extra),
            (Kind::PerColumn, None) => index(Kind::PerColumn),
            (Kind::Scalar, None) => self.refused_by("index", "a value with an axis"),
        }
    }

    /// Uniform numbers strictly between 0 and 1, with the axes of this value. Each depends on the
    /// seed, the round and its position alone.
    pub fn random(self, seed: impl Operand<'b>, round: impl Operand<'b>) -> Self {
        let seed = self.operand(seed);
        let round = self.operand(round);
        self.builder.need_scalar("`seed`", seed);
        self.builder.need_scalar("`round`", round);
        let operands = [self.dynamic(), seed, round];
        self.builder.operation(Op::Random, &operands, self.kind()).with_extra(self.extra()).cast()
    }

    /// Standard normal noise with the axes of this value, from a secret key. Each call, each iteration
    /// of a loop and each run draws anew.
    pub fn gaussian(self) -> Self {
        let call = Op::Gaussian(self.builder.edit(|program| program.terms.len()));
        self.builder.operation(call, &[self.dynamic()], self.kind()).with_extra(self.extra()).cast()
    }
}

impl<'b, K: HasColumns> Expr<'b, K> {
    /// A row of zeros for each of `groups` groups.
    pub fn zeros_for_groups(self, groups: impl Operand<'b>) -> DynamicExpr<'b> {
        let groups = self.operand(groups);
        self.zeros().dynamic().with_groups(groups)
    }

    /// Squared Euclidean distances: from each row to one row, to that of each group, or to each row
    /// of a stack, which are its peers.
    pub fn sqdist<L: HasColumns>(self, other: Expr<'b, L>) -> DynamicExpr<'b> {
        let this = self.dynamic();
        let mut other = other.dynamic();
        if this.kind() == Kind::Stack && other.kind() == Kind::Stack {
            other = other.transpose();
        }
        this.pairs(names::SQUARED_DISTANCE, other).unwrap_or_else(|| {
            let difference = this.binary(Binary::Subtract, other);
            difference.binary(Binary::Multiply, difference).row_sum()
        })
    }
}

impl<'b> DynamicExpr<'b> {
    /// A registered aggregator across its groups or peers.
    pub(super) fn across_extra(
        self,
        uri: &str,
        weights: Option<Self>,
        parameters: &[(&str, Self)],
    ) -> Self {
        let mut operands = vec![self];
        if let Some(weights) = weights {
            self.need_weights(weights);
            operands.push(weights);
        }
        for &(name, value) in parameters {
            self.builder.need_scalar(&format!("`{name}`"), value);
            operands.push(value);
        }
        let parameters = parameters.iter().map(|&(name, _)| name.into()).collect();
        let op = Op::AcrossExtra { uri: uri.into(), is_weighted: weights.is_some(), parameters };
        self.builder.operation(op, &operands, self.kind())
    }

    /// The reduction of a stack with each row of a value that has several, if the two are such.
    pub(super) fn pairs(self, reducer: &str, other: Self) -> Option<Self> {
        for value in [self, other].into_iter().filter(|value| value.extra().is_none()) {
            self.builder.need_columns(reducer, value.kind());
        }
        let [stack, partners] =
            if other.kind() == Kind::Stack { [other, self] } else { [self, other] };
        if stack.kind() != Kind::Stack || partners.kind() != Kind::PerColumn {
            return None;
        }
        let extra = partners.extra()?;
        let op = Op::WithinRows(RowReduction::of_pairs(reducer));
        Some(self.builder.operation(op, &[stack, partners], Kind::PerRow).with_extra(Some(extra)))
    }
}
