//! Finds the sums across rows that are linear in the products of the rows with a loop's vectors, such as
//! `sum(X * (dot(X, w) - y))`, and computes them from the products of the columns.
//!
//! The products of a stack with itself are of its columns less their means, so data that lie far from 0 keep their digits.

use itertools::Itertools;

use super::{replacing::replacing, subject::Subject};
use crate::{
    Binary, ColumnLevel, Fold, Graph, Kind, NodeId, Op, RowReduction, TermKind, Unary,
    language::uri, normalize::Matrices, reduction::names,
};

/// The most operations between a sum and its products.
const MOST_STEPS: usize = 64;
/// Outside of this factor from 1, products of columns may have left the range of f64.
const WIDEST_SCALE: f64 = 1e250;

/// The covariance form, if that leaves a loop without any scan. With more columns than rows, their products
/// would be larger than the stack.
pub(super) fn apply(written: &Graph, stack: Subject) -> Option<Graph> {
    let scanning = scanning_loops(written);
    if scanning == 0 || !stack.is_of_floats || !(1..=stack.rows).contains(&stack.columns) {
        return None;
    }
    let mut has_covariance = false;
    let graph = replacing(written, stack, |matrices, id| {
        let mut rewriter = Rewriter { matrices, steps_left: MOST_STEPS, has_covariance: false };
        let sum = rewriter.aggregate(id)?;
        has_covariance |= rewriter.has_covariance;
        Some(sum)
    })?;
    (has_covariance && scanning_loops(&graph) < scanning).then_some(graph)
}

fn scanning_loops(graph: &Graph) -> usize {
    let scans = |&id: &NodeId| graph.operands(id).any(|it| graph[it].kind == Kind::Stack);
    graph.ids().filter(scans).map(|id| graph[id].scope).filter(|&scope| scope != 0).unique().count()
}

struct Rewriter<'r, 'n> {
    matrices: &'r mut Matrices<'n>,
    steps_left: usize,
    has_covariance: bool,
}

impl Rewriter<'_, '_> {
    fn graph(&self) -> &Graph {
        &self.matrices.to.graph
    }

    fn binary(&mut self, op: Binary, left: NodeId, right: NodeId) -> NodeId {
        self.matrices.to.add(Op::Binary(op), vec![left, right])
    }

    fn across_rows(&mut self, uri: &str, values: NodeId) -> NodeId {
        self.matrices.to.add(Op::across_rows(uri, false), vec![values])
    }

    fn within_rows(&mut self, reducer: &str, values: NodeId) -> NodeId {
        self.matrices.to.add(Op::WithinRows(RowReduction::of_rows(reducer)), vec![values])
    }

    fn dot(&mut self, left: NodeId, right: NodeId) -> NodeId {
        let products = self.binary(Binary::Multiply, left, right);
        self.within_rows(names::SUM, products)
    }

    /// The number of rows. Of a table, the planner has only an estimate.
    fn count(&mut self) -> NodeId {
        let graph = self.graph();
        let is_stack =
            |&id: &NodeId| matches!(graph[id].op, Op::Input(_)) && graph[id].kind == Kind::Stack;
        let stack = graph.ids().find(is_stack).expect("a stack is an input");
        let counts = self.across_rows(uri::COUNT, stack);
        self.within_rows(names::MAX, counts)
    }

    /// A sum or a mean in a loop, without a scan.
    fn aggregate(&mut self, id: NodeId) -> Option<NodeId> {
        let node = self.graph()[id].clone();
        let Op::AcrossRows { uri, is_grouped: false, .. } = &node.op else { return None };
        let operands = self.graph().operands(id).collect_vec();
        if node.scope == 0 || matches!(node.level, ColumnLevel::Tensor(_)) {
            return None;
        }
        let one = self.matrices.to.constant(1.0);
        match (uri.as_str(), &operands[..]) {
            (uri::SUM, &[terms]) => self.sum(one, terms),
            (uri::MEAN, &[terms]) => {
                let sum = self.sum(one, terms)?;
                let count = self.count();
                Some(self.binary(Binary::Divide, sum, count))
            }
            (uri::WEIGHTED_SUMS, &[stack, weights]) if self.is_fixed_factor(stack) => {
                self.sum(stack, weights)
            }
            _ => None,
        }
    }

    fn is_fixed_factor(&self, id: NodeId) -> bool {
        let node = &self.graph()[id];
        node.scope == 0 && node.kind.has_rows() && node.extra.is_none()
    }

    /// The sum across rows of `fixed * terms`, where no loop changes `fixed`.
    fn sum(&mut self, fixed: NodeId, terms: NodeId) -> Option<NodeId> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let node = self.graph()[terms].clone();
        if node.kind == Kind::Scalar {
            let total = self.plain_sum(fixed);
            return Some(self.binary(Binary::Multiply, total, terms));
        }
        if node.scope == 0 && node.kind.has_rows() {
            if node.extra.is_some() && self.graph()[fixed].kind == Kind::Stack {
                return Some(self.matrices.weighted_sums(fixed, terms, false));
            }
            let products = self.binary(Binary::Multiply, fixed, terms);
            return Some(self.plain_sum(products));
        }
        if let Some((stack, vectors)) = self.dot_operands(terms) {
            return Some(self.sum_of_dots(fixed, stack, vectors));
        }
        let is_scalar = |id: NodeId| self.graph()[id].kind == Kind::Scalar;
        match (&node.op, &self.graph().operands(terms).collect_vec()[..]) {
            (Op::Spread, &[value]) if node.kind == Kind::PerRow => self.sum(fixed, value),
            (Op::Unary(Unary::Negate), &[value]) => {
                let sum = self.sum(fixed, value)?;
                Some(self.matrices.to.add(node.op, vec![sum]))
            }
            // The terms of `X - z` are small, and its two sums need not be.
            (&Op::Binary(op @ (Binary::Add | Binary::Subtract)), &[left, right])
                if node.kind == Kind::PerRow =>
            {
                let left = self.sum(fixed, left)?;
                let right = self.sum(fixed, right)?;
                Some(self.binary(op, left, right))
            }
            (&Op::Binary(op @ Binary::Multiply), &[factor, value])
            | (&Op::Binary(op @ (Binary::Multiply | Binary::Divide)), &[value, factor])
                if is_scalar(factor) || self.is_fixed_factor(factor) =>
            {
                self.scaled_sum(fixed, op, value, factor)
            }
            (Op::ShiftScale, &[stack, shift, factor]) => {
                let shifted = self.binary(Binary::Subtract, stack, shift);
                if !self.is_fixed_factor(shifted) {
                    return None;
                }
                self.scaled_sum(fixed, Binary::Multiply, factor, shifted)
            }
            _ => None,
        }
    }

    /// The sum of `fixed * value`, times or over a factor that is a scalar or fixed.
    fn scaled_sum(
        &mut self,
        fixed: NodeId,
        op: Binary,
        value: NodeId,
        factor: NodeId,
    ) -> Option<NodeId> {
        if self.graph()[factor].kind == Kind::Scalar {
            let sum = self.sum(fixed, value)?;
            return Some(self.binary(op, sum, factor));
        }
        let fixed = self.binary(op, fixed, factor);
        self.sum(fixed, value)
    }

    fn plain_sum(&mut self, values: NodeId) -> NodeId {
        if self.graph()[values].kind.has_rows() {
            return self.across_rows(uri::SUM, values);
        }
        let count = self.count();
        self.binary(Binary::Multiply, count, values)
    }

    /// The fixed stack and the vectors, if a node is their products.
    fn dot_operands(&self, id: NodeId) -> Option<(NodeId, NodeId)> {
        let graph = self.graph();
        let reduction = graph[id].op.reduction().filter(|it| !it.is_within_tensors())?;
        let products = match (&*reduction.name, reduction.terms) {
            (names::DOT, TermKind::Pairs) | (names::SUM, TermKind::Fused(Binary::Multiply)) => id,
            (names::SUM, TermKind::Values) => {
                graph.operands(id).find(|&it| graph[it].op == Op::Binary(Binary::Multiply))?
            }
            _ => return None,
        };
        let of_kind = |kind| graph.operands(products).find(|&it| graph[it].kind == kind);
        let stack = of_kind(Kind::Stack).filter(|&it| graph[it].scope == 0)?;
        Some((stack, of_kind(Kind::PerColumn)?))
    }

    /// The sum across rows of `fixed * dot(stack, vectors)`.
    fn sum_of_dots(&mut self, fixed: NodeId, stack: NodeId, vectors: NodeId) -> NodeId {
        if self.graph()[fixed].kind != Kind::Stack {
            let scaled = self.binary(Binary::Multiply, stack, fixed);
            let total = self.plain_sum(scaled);
            return self.dot(total, vectors);
        }
        // A factor may give 0 to rows that are enormous, and would spoil the mean.
        if fixed != stack {
            return self.through_covariance(fixed, stack, vectors);
        }
        let mean = self.across_rows(uri::MEAN, stack);
        let centered = self.binary(Binary::Subtract, stack, mean);
        // It is 0 but for the rounding of the mean.
        let rest = self.across_rows(uri::SUM, centered);
        let of_centered = self.through_covariance(centered, centered, vectors);

        let at_mean = self.dot(mean, vectors);
        let at_rest = self.dot(rest, vectors);
        let count = self.count();
        let at_means = self.binary(Binary::Multiply, at_mean, count);
        let total = self.binary(Binary::Add, at_means, at_rest);
        let of_rest = self.binary(Binary::Multiply, rest, at_mean);
        let of_mean = self.binary(Binary::Multiply, mean, total);
        let small = self.binary(Binary::Add, of_centered, of_rest);
        self.binary(Binary::Add, small, of_mean)
    }

    /// The same from the products of the columns of two stacks, as they are.
    fn through_covariance(&mut self, fixed: NodeId, stack: NodeId, vectors: NodeId) -> NodeId {
        let paired = self.matrices.gather_columns(stack);
        let covariance = self.matrices.weighted_sums(fixed, paired, false);
        self.matrices.to.graph.name(covariance, "covariance");
        self.guard(covariance);
        self.has_covariance = true;
        let whole = self.matrices.whole(vectors);
        self.matrices.product(whole, covariance, self.matrices.shape(vectors).extra)
    }

    fn guard(&mut self, covariance: NodeId) {
        let magnitudes = self.matrices.to.add(Op::Unary(Unary::Abs), vec![covariance]);
        let of_columns = self.matrices.to.add(Op::AlongExtra(Fold::Sum), vec![magnitudes]);
        let scale = self.within_rows(names::SUM, of_columns);
        self.matrices.to.graph.name(scale, "covariance.size");
        let [least, greatest] =
            [1.0 / WIDEST_SCALE, WIDEST_SCALE].map(|it| self.matrices.to.constant(it));
        let is_above = self.binary(Binary::Greater, scale, least);
        let is_below = self.binary(Binary::Less, scale, greatest);
        let is_within = self.binary(Binary::And, is_above, is_below);
        let is_outside = self.matrices.to.add(Op::Unary(Unary::Not), vec![is_within]);
        self.matrices.to.add(Op::Guard, vec![is_outside]);
    }
}
