//! Linear combinations of a stack's rows and a few other vectors, and their inner products.
//!
//! The basis is the rows less their column median, that median, and each anchor less the median.
//! So rows that are close together and far from 0, or beside an enormous one, keep their digits.

use crate::{
    Binary, Extra, Fold, Kind, NodeId, Op, RowReduction, TermKind,
    language::uri,
    normalize::{Normalizer, Shape},
    reduction::names,
};

/// A squared distance that is a smaller share of its terms has lost over half of its digits.
const LEAST_SHARE_OF_SQUARE: f64 = 1e-8;

/// A `per_column` value, as its weight for each row, then for the median, then for each anchor.
pub(super) type Combination = Vec<NodeId>;

/// The positions in a [`Combination`].
pub(super) const ROWS: usize = 0;
pub(super) const MEDIAN: usize = 1;
pub(super) const FIRST_ANCHOR: usize = 2;

/// A stack, as `scale * (row - median + shift)`.
#[derive(Clone)]
pub(super) struct ShiftedRows {
    pub scale: Option<NodeId>,
    pub shift: Combination,
}

pub(super) struct Algebra {
    pub to: Normalizer,
    rows: u64,
    centered: NodeId,
    /// The median, and each anchor less it.
    vectors: Vec<NodeId>,
    gram: NodeId,
}

impl Algebra {
    pub fn new(mut to: Normalizer, stack: NodeId, rows: u64, anchors: &[NodeId]) -> Self {
        let median = to.add(Op::across_rows(uri::MEDIAN, false), vec![stack]);
        let mut center = |value| to.add(Op::Binary(Binary::Subtract), vec![value, median]);
        let centered = center(stack);
        let mut vectors = vec![median];
        for &anchor in anchors {
            vectors.push(center(anchor));
        }
        let peers = to.gather(centered, rows);
        let gram =
            to.add(Op::WithinRows(RowReduction::of_pairs(names::DOT)), vec![centered, peers]);
        to.graph.name(gram, "gram");
        Self { to, rows, centered, vectors, gram }
    }

    /// The sum of the vectors of the basis at these positions.
    pub fn basis(&mut self, positions: &[usize]) -> Combination {
        (0..=self.vectors.len())
            .map(|at| self.to.constant(positions.contains(&at).into()))
            .collect()
    }

    /// Leaves out products with the constant 0, which most weights are.
    pub fn apply(&mut self, op: Binary, left: NodeId, right: NodeId) -> NodeId {
        match op {
            Binary::Multiply | Binary::Divide if self.is_zero(left) => left,
            Binary::Multiply if self.is_zero(right) => right,
            _ => self.to.add(Op::Binary(op), vec![left, right]),
        }
    }

    fn is_zero(&self, node: NodeId) -> bool {
        self.to.graph.constant(node) == Some(0.0)
    }

    pub fn combine(&mut self, op: Binary, left: &[NodeId], right: &[NodeId]) -> Combination {
        left.iter().zip(right).map(|(&left, &right)| self.apply(op, left, right)).collect()
    }

    pub fn scale(&mut self, op: Binary, weights: &[NodeId], factor: NodeId) -> Combination {
        weights.iter().map(|&weight| self.apply(op, weight, factor)).collect()
    }

    pub fn scale_of(&mut self, rows: &ShiftedRows) -> NodeId {
        rows.scale.unwrap_or_else(|| self.to.constant(1.0))
    }

    fn total(&mut self, terms: Vec<NodeId>) -> NodeId {
        terms
            .into_iter()
            .reduce(|sum, term| self.apply(Binary::Add, sum, term))
            .expect("there is a term")
    }

    /// The sum across the rows of `weights * values`.
    fn across(&mut self, weights: NodeId, values: NodeId) -> NodeId {
        let terms = self.apply(Binary::Multiply, values, weights);
        if self.is_zero(terms) {
            terms
        } else {
            self.to.add(Op::across_rows(uri::SUM, false), vec![terms])
        }
    }

    fn dot(&mut self, left: NodeId, right: NodeId) -> NodeId {
        let products = self.apply(Binary::Multiply, left.min(right), left.max(right));
        self.to.add(Op::WithinRows(RowReduction::of_rows(names::SUM)), vec![products])
    }

    fn dot_with_rows(&mut self, vector: NodeId) -> NodeId {
        let products = RowReduction {
            terms: TermKind::Fused(Binary::Multiply),
            ..RowReduction::of_rows(names::SUM)
        };
        self.to.add(Op::WithinRows(products), vec![self.centered, vector])
    }

    /// The value itself, which takes a scan.
    pub fn written_out(&mut self, weights: &[NodeId]) -> NodeId {
        let mut terms = vec![self.across(weights[ROWS], self.centered)];
        // The median comes last, since it may be far larger than the rest.
        for (vector, &weight) in self.vectors.clone().into_iter().zip(&weights[MEDIAN..]).rev() {
            terms.push(self.apply(Binary::Multiply, vector, weight));
        }
        let total = self.total(terms);
        self.to.spread(total, Shape::PER_COLUMN)
    }

    /// A sum or a mean across rows, if `op` is one.
    pub fn aggregate(
        &mut self,
        op: &Op,
        rows: &ShiftedRows,
        weights: Option<NodeId>,
    ) -> Option<Combination> {
        let Op::AcrossRows { uri, is_grouped: false, .. } = op else { return None };
        let scale = self.scale_of(rows);
        let one = self.to.constant(1.0);
        let mut aggregate_of = |value| {
            let mut operands = vec![self.to.spread(value, Shape::PER_ROW)];
            operands.extend(weights);
            self.to.add(op.clone(), operands)
        };
        let of_scale = aggregate_of(scale);
        let of_ones = aggregate_of(one);
        let share = match (uri.as_str(), weights) {
            (uri::SUM, None) => one,
            (uri::MEAN, None) => self.to.constant(1.0 / self.rows as f64),
            (uri::WEIGHTED_MEAN, Some(weights)) => {
                // The mean of ones is 1, and is here to refuse what are no weights.
                let total = self.across(one, weights);
                let checked = self.apply(Binary::Divide, total, of_ones);
                self.apply(Binary::Divide, weights, checked)
            }
            _ => return None,
        };
        let mut result = self.scale(Binary::Multiply, &rows.shift, of_scale);
        let own = self.apply(Binary::Multiply, scale, share);
        result[ROWS] = self.apply(Binary::Add, result[ROWS], own);
        Some(result)
    }

    /// The product of each centered row with a combination.
    fn with_rows(&mut self, weights: &[NodeId]) -> NodeId {
        let of_rows = if self.is_zero(weights[ROWS]) {
            weights[ROWS]
        } else {
            let each = self.to.spread(weights[ROWS], Shape::PER_ROW);
            let of_peers = self.to.gather(each, self.rows);
            let products = self.apply(Binary::Multiply, self.gram, of_peers);
            self.to.add(Op::AlongExtra(Fold::Sum), vec![products])
        };
        let mut terms = vec![of_rows];
        for (vector, &weight) in self.vectors.clone().into_iter().zip(&weights[MEDIAN..]) {
            let products = self.dot_with_rows(vector);
            terms.push(self.apply(Binary::Multiply, products, weight));
        }
        self.total(terms)
    }

    /// The inner product of two combinations.
    pub fn product(&mut self, left: &[NodeId], right: &[NodeId]) -> NodeId {
        let with_rows = self.with_rows(right);
        let mut terms = vec![self.across(left[ROWS], with_rows)];
        for (vector, &weight) in self.vectors.clone().into_iter().zip(&left[MEDIAN..]) {
            let products = self.dot_with_rows(vector);
            let mut inner = vec![self.across(right[ROWS], products)];
            for (other, &other_weight) in self.vectors.clone().into_iter().zip(&right[MEDIAN..]) {
                let product = self.dot(vector, other);
                inner.push(self.apply(Binary::Multiply, product, other_weight));
            }
            let inner = self.total(inner);
            terms.push(self.apply(Binary::Multiply, inner, weight));
        }
        self.total(terms)
    }

    /// The product of each row with one vector.
    pub fn products(&mut self, rows: &ShiftedRows, weights: &[NodeId]) -> NodeId {
        let terms = vec![self.with_rows(weights), self.product(&rows.shift, weights)];
        let total = self.total(terms);
        let scale = self.scale_of(rows);
        self.apply(Binary::Multiply, total, scale)
    }

    /// Gives up the Gram form if a loop ends among rows that it cannot tell apart. That happens where
    /// they lie far from the median, because most rows are elsewhere and have little weight.
    pub fn guard(&mut self, weights: &[NodeId]) {
        let mut shift = self.basis(&[]);
        let zero = shift[ROWS];
        shift[ROWS] = self.apply(Binary::Subtract, zero, weights[ROWS]);
        let differences = ShiftedRows { scale: None, shift };
        let squared_distances = self.unscaled_products(&differences, &differences);
        let squared_distances = self.apply(Binary::Maximum, squared_distances, zero);
        let squares = self.squares();
        let least_share = self.to.constant(LEAST_SHARE_OF_SQUARE);
        let least = self.apply(Binary::Multiply, squares, least_share);
        let is_blurred = self.apply(Binary::Less, squared_distances, least);
        let one = self.to.constant(1.0);
        let blurred = self.across(one, is_blurred);
        // A loop may well end on one row.
        let are_several = self.apply(Binary::Less, one, blurred);
        self.to.add(Op::Guard, vec![are_several]);
    }

    /// The product of each centered row with itself.
    fn squares(&mut self) -> NodeId {
        let row = self.to.shaped(Op::Index, vec![], Shape::PER_ROW, 0);
        let of_peers = Shape { kind: Kind::Scalar, extra: Some(Extra::Peers(self.rows)) };
        let peer = self.to.shaped(Op::Index, vec![], of_peers, 0);
        let is_diagonal = self.apply(Binary::Equal, row, peer);
        let zero = self.to.constant(0.0);
        let diagonal = self.to.add(Op::Where, vec![is_diagonal, self.gram, zero]);
        self.to.add(Op::AlongExtra(Fold::Sum), vec![diagonal])
    }

    /// The product of each row with the same row of another stack, before their scales.
    pub fn unscaled_products(&mut self, left: &ShiftedRows, right: &ShiftedRows) -> NodeId {
        let squares = self.squares();
        let with_left = self.with_rows(&left.shift);
        let with_right = self.with_rows(&right.shift);
        let shifts = self.product(&left.shift, &right.shift);
        self.total(vec![squares, with_left, with_right, shifts])
    }
}
