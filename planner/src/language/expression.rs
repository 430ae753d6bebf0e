//! The functions of the language, as methods and operators.

use std::{marker::PhantomData, ops};

use super::{
    Axes, Dynamic, ExtraAxis, HasColumns, HasRows, Integers, Join, PerColumn, ProgramBuilder,
    ProgramError, Question, Scalar, What, kinds::sealed::Sealed, uri,
};
use crate::{Binary, Fold, Kind, Op, RowReduction, Unary, reduction::names};

/// A value of kind `K` in a program that is being built.
#[derive(Debug, Clone, Copy)]
pub struct Expr<'b, K> {
    pub(super) builder: &'b ProgramBuilder,
    pub(super) id: usize,
    kind: Kind,
    axes: PhantomData<K>,
}

/// An expression whose axes are checked when the program is built.
pub(super) type DynamicExpr<'b> = Expr<'b, Dynamic>;

/// An [`Expr`] or an `f64`.
pub trait Operand<'b>: Sealed {
    /// Its kind.
    type Axes: Axes;

    /// It as an expression of `builder`.
    fn into_expr(self, builder: &'b ProgramBuilder) -> Expr<'b, Self::Axes>;
}

impl<K> Sealed for Expr<'_, K> {}
impl Sealed for f64 {}

impl<'b, K: Axes> Operand<'b> for Expr<'b, K> {
    type Axes = K;

    fn into_expr(self, _: &'b ProgramBuilder) -> Self {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    type Axes = Scalar;

    fn into_expr(self, builder: &'b ProgramBuilder) -> Expr<'b, Scalar> {
        builder.constant(self)
    }
}

type Joined<'b, K, O> = <K as Join<<O as Operand<'b>>::Axes>>::Joined;

macro_rules! unary_methods {
    ($($method:ident $op:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $method(self) -> Self {
            self.unary(Unary::$op)
        }
    )*};
}

macro_rules! binary_methods {
    ($($method:ident $op:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $method<O: Operand<'b>>(self, other: O) -> Expr<'b, Joined<'b, K, O>>
        where
            K: Join<O::Axes>,
        {
            self.binary(Binary::$op, other).cast()
        }
    )*};
}

impl<'b, K: Axes> Expr<'b, K> {
    pub(super) fn new(builder: &'b ProgramBuilder, id: usize, kind: Kind) -> Self {
        Self { builder, id, kind, axes: PhantomData }
    }

    pub(super) fn cast<L: Axes>(self) -> Expr<'b, L> {
        Expr::new(self.builder, self.id, self.kind)
    }

    pub(super) fn unary(self, op: Unary) -> Self {
        self.builder.element_wise(Op::Unary(op), &[self.dynamic()]).cast()
    }

    pub(super) fn binary(self, op: Binary, other: impl Operand<'b>) -> Expr<'b, Dynamic> {
        self.builder.element_wise(Op::Binary(op), &[self.dynamic(), self.operand(other)])
    }

    pub(super) fn operand(self, other: impl Operand<'b>) -> Expr<'b, Dynamic> {
        other.into_expr(self.builder).dynamic()
    }

    fn ask(self, question: Question) -> Expr<'b, Scalar> {
        self.builder.term(What::Question(question), &[], Kind::Scalar).cast()
    }

    pub(super) fn refused(self, mistake: &str) -> Self {
        self.builder.refuse(ProgramError::new(mistake));
        self
    }

    /// What it is, as seen from outside any loop.
    pub(super) fn what(self) -> What {
        self.builder.edit(|program| program.outside_loops(&program.terms[self.id]).what.clone())
    }

    /// Its position among the inputs, if it is an input stack.
    pub(super) fn input_stack(self) -> Option<usize> {
        match self.what() {
            What::Op(Op::Input(at)) if self.kind == Kind::Stack => Some(at),
            _ => None,
        }
    }

    /// Its axes.
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// The same value, with its axes checked only when the program is built.
    pub fn dynamic(self) -> Expr<'b, Dynamic> {
        self.cast()
    }

    /// Names the value for explain and for messages, unless it has a name.
    pub fn named(self, name: &str) -> Self {
        self.builder.edit(|program| {
            program.terms[self.id].name.get_or_insert_with(|| name.into());
        });
        self
    }

    /// Gives an input or a parameter the value that it has when a job leaves it out.
    pub fn with_default(self, value: f64) -> Self {
        let default = Some(value);
        match self.what() {
            What::Op(Op::Input(_)) if self.kind == Kind::Stack => {
                return self.refused("a stack has no default");
            }
            What::Op(Op::Input(at)) => self.builder.edit(|p| p.inputs[at].default = default),
            What::Question(Question::Parameter(at)) => {
                self.builder.edit(|p| p.parameters[at].default = default)
            }
            _ => return self.refused("only an input or a parameter has a default"),
        }
        self
    }

    /// Keeps the integer tensors of an input stack out of the computation. `rule` says what results hold for them.
    pub fn carrying_integers(self, rule: Integers) -> Self {
        let Some(at) = self.input_stack() else {
            return self.refused("only an input stack carries integers");
        };
        self.builder.edit(|program| program.inputs[at].integers = Some(rule));
        self
    }

    /// 1 if the job gives this input or parameter, and 0 if not.
    pub fn given(self) -> Expr<'b, Scalar> {
        match self.what() {
            What::Op(Op::Input(at)) => self.ask(Question::IsInputGiven(at)),
            What::Question(Question::Parameter(at)) => self.ask(Question::IsParameterGiven(at)),
            _ => self.refused("`given` takes an input or a parameter").ask(Question::Rows),
        }
    }

    unary_methods! {
        abs Abs "The magnitude.",
        sqrt Sqrt "The square root.",
        exp Exp "e to this power.",
        log Log "The natural logarithm.",
        log1p Log1p "The natural logarithm of 1 more than this.",
        floor Floor "The greatest integer that is not greater.",
        sign Sign "-1, 0 or 1.",
        sigmoid Sigmoid "1 / (1 + exp(-x)).",
        sin Sin "The sine of radians.",
        cos Cos "The cosine of radians.",
        acos Acos "The angle from 0 to pi that has this cosine. Outside -1 to 1 it is NaN.",
        erfc Erfc "The complementary error function.",
    }

    binary_methods! {
        pow Power "This to a power.",
        lt Less "1 where this is less, and 0 elsewhere.",
        le LessOrEqual "1 where this is less or equal, and 0 elsewhere.",
        gt Greater "1 where this is greater, and 0 elsewhere.",
        ge GreaterOrEqual "1 where this is greater or equal, and 0 elsewhere.",
        eq Equal "1 where the two are equal, and 0 elsewhere.",
        ne NotEqual "1 where the two differ, and 0 elsewhere.",
        and And "1 where neither is 0, and 0 elsewhere.",
        or Or "1 where either is not 0, and 0 elsewhere.",
        minimum Minimum "The lesser of the two.",
        maximum Maximum "The greater of the two.",
    }

    /// The language's `where`: `yes` where this is not 0, and `no` elsewhere.
    pub fn select<Y: Operand<'b>, N: Operand<'b>>(
        self,
        yes: Y,
        no: N,
    ) -> Expr<'b, Joined<'b, Joined<'b, K, Y>, N>>
    where
        K: Join<Y::Axes, Joined: Join<N::Axes>>,
    {
        let operands = [self.dynamic(), self.operand(yes), self.operand(no)];
        self.builder.element_wise(Op::Where, &operands).cast()
    }
}

macro_rules! across_methods {
    ($($method:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $method(self) -> Expr<'b, K::Reduced> {
            self.built_in(stringify!($method), &[])
        }
    )*};
}

impl<'b, K: HasRows> Expr<'b, K> {
    across_methods! {
        sum "The sum across rows.",
        mean "The mean across rows.",
        min "The least value across rows.",
        max "The greatest value across rows.",
        count "The number of values across rows.",
        last "The last row.",
        exact_sum "The correctly rounded sum across rows, which is the same for any order of them.",
        variance "The sample variance across rows.",
        median "The middle value across rows, or the mean of the middle two.",
    }

    /// The quantile `q`, from 0 to 1, interpolated linearly. Those of a [list](ProgramBuilder::list_param)
    /// come from one selection.
    pub fn quantile(self, q: impl Operand<'b>) -> Expr<'b, K::Reduced> {
        self.built_in("quantile", &[("q", self.operand(q))])
    }

    /// The mean without the `trim_count` least and the `trim_count` greatest values.
    pub fn trimmed_mean(self, trim_count: impl Operand<'b>) -> Expr<'b, K::Reduced> {
        self.built_in("trimmed_mean", &[("trim_count", self.operand(trim_count))])
    }

    /// The mean of the `count` values that are nearest to the median. Of two that are equally near, the smaller is taken.
    pub fn mean_near_median(self, count: impl Operand<'b>) -> Expr<'b, K::Reduced> {
        self.built_in("mean_near_median", &[("count", self.operand(count))])
    }

    /// A weighted mean that has the same bits for any order of the rows.
    pub fn exact_mean(self, weights: impl Operand<'b>) -> Expr<'b, K::Reduced> {
        self.need_contributions("exact_mean");
        self.aggregate(uri::EXACT_MEAN, Some(self.operand(weights)), &[])
    }

    /// The sum of each row times its weight, which may be negative. Weights with groups or peers give a
    /// sum for each of those.
    pub fn weighted_sum(self, weights: impl Operand<'b>) -> Expr<'b, K::Reduced> {
        let weights = self.operand(weights);
        if self.kind == Kind::Stack && weights.extra().is_some() {
            return self.dynamic().weighted_sums(weights, false).cast();
        }
        self.need_contributions("sum");
        if weights.kind().has_columns() || weights.kind().has_rows() && !self.kind.has_rows() {
            self.need_weights(weights);
        }
        self.binary(Binary::Multiply, weights).sum().cast()
    }

    /// The mean with weights, which are finite, not negative and not all zero. Weights with groups or peers
    /// give a mean for each of those.
    pub fn weighted_mean(self, weights: impl Operand<'b>) -> Expr<'b, K::Reduced> {
        let weights = self.operand(weights);
        if self.kind == Kind::Stack && weights.extra().is_some() {
            return self.dynamic().weighted_sums(weights, true).cast();
        }
        self.need_contributions("mean");
        self.aggregate(uri::WEIGHTED_MEAN, Some(weights), &[])
    }

    /// The value with half of the weight on each side.
    pub fn weighted_median(self, weights: impl Operand<'b>) -> Expr<'b, K::Reduced> {
        self.need_contributions("median");
        self.aggregate(uri::MEDIAN, Some(self.operand(weights)), &[])
    }

    /// The quantile `q` of rows that are repeated as often as their weights say.
    pub fn weighted_quantile(
        self,
        q: impl Operand<'b>,
        weights: impl Operand<'b>,
    ) -> Expr<'b, K::Reduced> {
        self.need_contributions("quantile");
        self.aggregate(uri::QUANTILE, Some(self.operand(weights)), &[("q", self.operand(q))])
    }

    /// The number of values in each of `bins` equal bins from `low` to `high`, or the sum of their weights.
    pub fn histogram(
        self,
        bins: impl Operand<'b>,
        low: impl Operand<'b>,
        high: impl Operand<'b>,
        weights: Option<Expr<'b, Dynamic>>,
    ) -> Expr<'b, Dynamic> {
        self.builder.need_rows("histogram", self.kind);
        let bins = self.builder.range(bins);
        let parameters = [("bins", bins), ("low", self.operand(low)), ("high", self.operand(high))];
        self.aggregate(uri::HISTOGRAM, weights, &parameters).dynamic()
    }

    /// Refuses a value that has nothing to aggregate across.
    fn need_contributions(self, function: &str) {
        if !self.has_places_as_rows() {
            self.builder.need_rows(function, self.kind);
        }
    }

    /// Refuses what is not one weight for each of its contributions.
    pub(super) fn need_weights(self, weights: DynamicExpr<'b>) {
        if !self.has_places_as_rows() {
            return self.builder.need_weights(weights);
        }
        if weights.kind() != Kind::Scalar
            || weights.extra().is_some_and(|it| Some(it) != self.extra())
        {
            self.refused(&format!(
                "the weights of {} cannot be {}",
                self.described(),
                weights.described()
            ));
        }
    }

    /// Any registered aggregator. Its parameters must be known before any data is read.
    pub fn aggregate(
        self,
        uri: &str,
        weights: Option<Expr<'b, Dynamic>>,
        parameters: &[(&str, Expr<'b, Dynamic>)],
    ) -> Expr<'b, K::Reduced> {
        if self.has_places_as_rows() {
            return self.dynamic().across_extra(uri, weights, parameters).cast();
        }
        self.builder.need_rows("aggregate", self.kind);
        let mut operands = vec![self.dynamic()];
        if let Some(weights) = weights {
            self.builder.need_weights(weights);
            operands.push(weights);
        }
        let mut extra = self.extra();
        for &(name, value) in parameters {
            let is_list = value.kind() == Kind::Scalar && value.extra() == Some(ExtraAxis::List);
            if is_list && self.extra().is_none() {
                extra = value.extra();
            } else {
                self.builder.need_scalar(&format!("`{name}`"), value);
            }
            operands.push(value);
        }
        let parameters = parameters.iter().map(|&(name, _)| name.into()).collect();
        let op = Op::AcrossRows {
            uri: uri.into(),
            is_weighted: weights.is_some(),
            is_grouped: false,
            parameters,
        };
        let kind = Kind::with_axes(false, self.kind.has_columns());
        self.builder.operation(op, &operands, kind).with_extra(extra).cast()
    }

    /// The number of rows.
    pub fn rows(self) -> Expr<'b, Scalar> {
        self.builder.need_rows("rows", self.kind);
        self.ask(Question::Rows)
    }

    fn built_in(
        self,
        name: &str,
        parameters: &[(&str, Expr<'b, Dynamic>)],
    ) -> Expr<'b, K::Reduced> {
        let reductions = [Fold::Sum, Fold::Min, Fold::Max];
        if let Some(&op) = reductions.iter().find(|op| op.reducer() == name)
            && !self.kind.has_rows()
            && self.extra().is_some()
        {
            return self.along_extra(op).cast();
        }
        self.need_contributions(name);
        self.aggregate(&format!("{}{name}", uri::PREFIX), None, parameters)
    }
}

macro_rules! within_methods {
    ($($method:ident $op:ident $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $method(self) -> Expr<'b, K::Reduced> {
            self.within_row(Fold::$op).cast()
        }
    )*};
}

impl<'b, K: HasColumns> Expr<'b, K> {
    within_methods! {
        row_sum Sum "The sum of each row.",
        row_norm Norm "The Euclidean norm of each row.",
        row_min Min "The least value of each row.",
        row_max Max "The greatest value of each row.",
        row_argmin ArgMin "The index of the first least value of each row.",
    }

    fn within_row(self, op: Fold) -> Expr<'b, Dynamic> {
        if !self.kind.has_columns() && self.extra().is_some() {
            return self.along_extra(op);
        }
        self.builder.need_columns(op.name(), self.kind);
        let kind = Kind::with_axes(self.kind.has_rows(), false);
        let op = Op::WithinRows(RowReduction::of_rows(op.reducer()));
        self.builder.operation(op, &[self.dynamic()], kind).with_extra(self.extra())
    }

    /// The sum of the products within each row. Of a stack and a value with groups, there is one
    /// for each row and each group.
    pub fn dot<L: HasColumns>(
        self,
        other: Expr<'b, L>,
    ) -> Expr<'b, <K::Joined as HasColumns>::Reduced>
    where
        K: Join<L, Joined: HasColumns>,
    {
        let pairs = self.dynamic().pairs(names::DOT, other.dynamic());
        pairs.unwrap_or_else(|| self.binary(Binary::Multiply, other).row_sum()).cast()
    }

    /// The number of values in a row.
    pub fn size(self) -> Expr<'b, Scalar> {
        self.builder.need_columns("size", self.kind);
        self.ask(Question::Size)
    }

    /// One row of zeros.
    pub fn zeros(self) -> Expr<'b, PerColumn> {
        self.builder.need_columns("zeros", self.kind);
        self.builder.operation(Op::Spread, &[self.operand(0.0)], Kind::PerColumn).cast()
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'b, K: Join<O::Axes>, O: Operand<'b>> ops::$trait<O> for Expr<'b, K> {
            type Output = Expr<'b, K::Joined>;

            fn $method(self, other: O) -> Self::Output {
                self.binary(Binary::$op, other).cast()
            }
        }

        impl<'b, K: Axes> ops::$trait<Expr<'b, K>> for f64 {
            type Output = Expr<'b, K>;

            fn $method(self, other: Expr<'b, K>) -> Self::Output {
                other.builder.constant(self).binary(Binary::$op, other).cast()
            }
        }
    )*};
}

arithmetic! { Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, }

impl<K: Axes> ops::Neg for Expr<'_, K> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Negate)
    }
}

impl<K: Axes> ops::Not for Expr<'_, K> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
