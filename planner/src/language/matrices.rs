//! Products of matrices, and the linear algebra of those that fit in memory.
//!
//! A *square* value has a number for each pair: of rows, of columns or of groups.

use super::{Axes, Expr, ExtraAxis, MatrixFunction, ProgramError, What, expression::DynamicExpr};
use crate::{Binary, Kind};

const SQUARE: &str = "a value for each pair of rows, of columns or of groups";

impl<'b, K: Axes> Expr<'b, K> {
    /// The sums over the rows of the products of two values. Two stacks give a number for each pair of
    /// columns, and two values with groups one for each pair of those. Without rows, the sums go over the columns.
    pub fn crossprod<L: Axes>(self, other: Expr<'b, L>) -> DynamicExpr<'b> {
        const GROUPS: Option<ExtraAxis> = Some(ExtraAxis::Groups);
        let this = self.dynamic();
        let other = other.dynamic();
        let pairs = |function, operands: &[DynamicExpr<'b>]| {
            this.matrix(function, operands, Kind::Scalar, Some(ExtraAxis::GroupPairs))
        };
        match (this.axes(), other.axes()) {
            ((Kind::Stack, _), (Kind::Stack, _)) => other.weighted_sum(this.paired_columns()),
            ((Kind::Stack, _), (Kind::PerRow, _)) => this.weighted_sum(other),
            ((Kind::PerRow, _), (Kind::Stack, _)) => other.weighted_sum(this),
            ((Kind::PerRow, None), (Kind::PerRow, _))
            | ((Kind::PerRow, _), (Kind::PerRow, None)) => {
                this.binary(Binary::Multiply, other).sum()
            }
            ((Kind::PerRow, GROUPS), (Kind::PerRow, GROUPS)) => {
                pairs(MatrixFunction::WeightedSums { averages: false }, &[other, this])
            }
            ((Kind::PerColumn, GROUPS), (Kind::PerColumn, GROUPS)) => {
                pairs(MatrixFunction::InnerProducts, &[this, other])
            }
            _ => this.refused_with(
                "crossprod",
                other,
                "give it two values with rows, or two per_column values with groups",
            ),
        }
    }

    /// The sample covariance of the columns of a stack. It is accurate however far they lie from 0.
    pub fn covariance(self) -> DynamicExpr<'b> {
        let stack = self.dynamic();
        if stack.kind() != Kind::Stack {
            return stack.refused_by("covariance", "a stack");
        }
        let centered = stack - stack.mean();
        // What the rounding of the mean has left.
        let rest = centered.sum();
        let count = stack.count();
        (centered.crossprod(centered) - rest * rest.transpose() / count) / (count - 1.0)
    }

    /// The product of two matrices, which sums over an axis that both have. A `per_row` and a `per_column` value
    /// with groups give a stack. A square value times one along its side gives a value like that one.
    pub fn product<L: Axes>(self, other: Expr<'b, L>) -> DynamicExpr<'b> {
        let this = self.dynamic();
        let other = other.dynamic();
        if this.applies_to(other) {
            return this.mapped(MatrixFunction::Apply, other);
        }
        let left = if this.kind() == Kind::Stack { this.paired_columns() } else { this };
        let right = if other.kind() == Kind::Stack { other.transpose() } else { other };
        match (left.axes(), right.axes()) {
            ((Kind::PerRow, Some(one)), (Kind::PerColumn, Some(another))) if one == another => {
                this.matrix(MatrixFunction::Product, &[left, right], Kind::Stack, None)
            }
            _ => this.refused_with("product", other, this.help_with_product(other)),
        }
    }

    /// The value of each column as that of the row of the same number. The stack must be square.
    pub fn as_rows(self) -> DynamicExpr<'b> {
        self.dynamic().moved("as_rows", Kind::PerColumn, Kind::PerRow)
    }

    /// The value of each row as that of the column of the same number. The stack must be square.
    pub fn as_columns(self) -> DynamicExpr<'b> {
        self.dynamic().moved("as_columns", Kind::PerRow, Kind::PerColumn)
    }

    /// 1 on the diagonal of a square value, and 0 elsewhere.
    pub fn identity(self) -> DynamicExpr<'b> {
        let this = self.dynamic();
        if !this.is_square() {
            return this.refused_by("identity", SQUARE);
        }
        this.matrix(MatrixFunction::Identity, &[this], this.kind(), this.extra())
    }

    /// The value whose [`product`](Self::product) with this square one is `other`. A singular system fails the job.
    pub fn solve<L: Axes>(self, other: Expr<'b, L>) -> DynamicExpr<'b> {
        let this = self.dynamic();
        let other = other.dynamic();
        if !this.applies_to(other) {
            let help =
                format!("give it {SQUARE}, and then one that has those rows, columns or groups");
            return this.refused_with("solve", other, &help);
        }
        this.mapped(MatrixFunction::Solve, other)
    }

    /// The eigenvectors of a symmetric value that have the `count` greatest eigenvalues, or all, as groups.
    /// The value of the largest magnitude in each is positive.
    pub fn eigenvectors(self, count: Option<DynamicExpr<'b>>) -> DynamicExpr<'b> {
        let this = self.dynamic();
        let vectors = this.eigen("eigenvectors", MatrixFunction::Eigenvectors, this.kind(), count);
        match this.kind() {
            Kind::Scalar => vectors.with_extra(Some(ExtraAxis::GroupPairs)),
            _ => vectors,
        }
    }

    /// Their eigenvalues, the greatest first.
    pub fn eigenvalues(self, count: Option<DynamicExpr<'b>>) -> DynamicExpr<'b> {
        self.dynamic().eigen("eigenvalues", MatrixFunction::Eigenvalues, Kind::Scalar, count)
    }

    /// Makes the vector of each group one of length 1 that is orthogonal to those of the earlier groups.
    pub fn orthonormalize(self) -> DynamicExpr<'b> {
        let this = self.dynamic();
        let (Kind::PerRow | Kind::PerColumn, Some(ExtraAxis::Groups)) = this.axes() else {
            return this.refused_by("orthonormalize", "a per_row or per_column value with groups");
        };
        this.matrix(MatrixFunction::Orthonormalize, &[this], this.kind(), this.extra())
    }
}

impl DynamicExpr<'_> {
    /// The sums or the means of a stack, one for each place of the extra axis of its weights.
    pub(super) fn weighted_sums(self, weights: Self, averages: bool) -> Self {
        if weights.kind().has_columns() || !weights.extra().is_some_and(ExtraAxis::is_single) {
            return self.refused(&format!("weights cannot be {}", weights.described()));
        }
        let function = MatrixFunction::WeightedSums { averages };
        self.matrix(function, &[self, weights], Kind::PerColumn, weights.extra())
    }

    /// What `transpose` does to paired columns and to pairs of groups.
    pub(super) fn transposed_matrix(self) -> Self {
        let (kind, extra) = match self.axes() {
            (Kind::PerColumn, None) => (Kind::Scalar, Some(ExtraAxis::Columns)),
            (Kind::Scalar, Some(ExtraAxis::Columns)) => (Kind::PerColumn, None),
            axes if self.is_square() => axes,
            _ => {
                return self
                    .refused_by("transpose", "a value with rows, columns or pairs, and no groups");
            }
        };
        self.matrix(MatrixFunction::Transpose, &[self], kind, extra)
    }

    fn axes(self) -> (Kind, Option<ExtraAxis>) {
        (self.kind(), self.extra())
    }

    fn is_square(self) -> bool {
        matches!(
            self.axes(),
            (Kind::PerRow, Some(ExtraAxis::Peers))
                | (Kind::PerColumn, Some(ExtraAxis::Columns))
                | (Kind::Scalar, Some(ExtraAxis::GroupPairs))
        )
    }

    /// Whether it is square, and `other` lies along its side.
    fn applies_to(self, other: Self) -> bool {
        let has_its_side = match self.kind() {
            Kind::Scalar => {
                matches!(other.extra(), Some(ExtraAxis::Groups | ExtraAxis::GroupPairs))
            }
            kind => other.kind() == kind && other.extra().is_none_or(ExtraAxis::is_single),
        };
        self.is_square() && has_its_side
    }

    /// Applies this square value, or its inverse, to each vector of `other`.
    fn mapped(self, function: MatrixFunction, other: Self) -> Self {
        let of =
            |vectors: Self| self.matrix(function, &[self, vectors], other.kind(), other.extra());
        // A per_column value has its vectors as rows, but a product maps the columns of a matrix.
        if other.axes() == (Kind::PerColumn, Some(ExtraAxis::Columns)) {
            of(other.transpose()).transpose()
        } else {
            of(other)
        }
    }

    fn paired_columns(self) -> Self {
        self.matrix(MatrixFunction::PairedColumns, &[self], Kind::PerRow, Some(ExtraAxis::Columns))
    }

    fn moved(self, function: &str, from: Kind, to: Kind) -> Self {
        if self.kind() != from || !self.extra().is_none_or(ExtraAxis::is_single) {
            return self.refused_by(function, &format!("a {from} value"));
        }
        self.matrix(MatrixFunction::Move, &[self], to, self.extra())
    }

    fn eigen(self, name: &str, function: MatrixFunction, kind: Kind, count: Option<Self>) -> Self {
        if !self.is_square() {
            return self.refused_by(name, SQUARE);
        }
        let result = self.matrix(function, &[self], kind, Some(ExtraAxis::Groups));
        count.map_or(result, |count| result.with_groups(count))
    }

    fn matrix(
        self,
        function: MatrixFunction,
        operands: &[Self],
        kind: Kind,
        extra: Option<ExtraAxis>,
    ) -> Self {
        self.builder.term(What::Matrix(function), operands, kind).with_extra(extra)
    }

    fn help_with_product(self, other: Self) -> &'static str {
        match (self.axes(), other.axes()) {
            ((Kind::Stack, _), (Kind::PerColumn, _)) => "`dot(X, w)` sums over the columns",
            ((Kind::PerRow, _), (Kind::Stack, _)) => "`sum(X, weights = W)` sums over the rows",
            ((Kind::Stack, _), (Kind::Stack | Kind::PerRow, _)) => {
                "`crossprod` sums over the rows, and `dot(X, transpose(Y))` over the columns"
            }
            _ if other.applies_to(self) => "put the value with pairs first",
            _ => {
                "give it a per_row and then a per_column value with groups, or pairs and then a value along them"
            }
        }
    }

    fn refused_with(self, function: &str, other: Self, help: &str) -> Self {
        let mistake =
            format!("`{function}` cannot take {} and {}", self.described(), other.described());
        self.builder.refuse(ProgramError::new(mistake).help(help));
        self
    }
}
