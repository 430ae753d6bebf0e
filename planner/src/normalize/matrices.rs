//! Adds products of matrices to a graph, and moves values into and out of the scalars that dense algebra takes.

use super::normalizer::{Normalizer, Shape};
use crate::{Dense, Extra, Kind, NodeId, Op, Side, language::uri};

/// A graph that is being built, with the size of its stack. Each node that it is given has all its axes.
pub(crate) struct Matrices<'n> {
    pub to: &'n mut Normalizer,
    pub rows: u64,
    pub columns: u64,
}

impl Matrices<'_> {
    pub fn shape(&self, id: NodeId) -> Shape {
        Shape::of(&self.to.graph[id])
    }

    /// Its extra axis, as a side of a matrix.
    pub fn side(&self, id: NodeId) -> Side {
        self.shape(id).extra.map_or(Side::Groups(1), Extra::side)
    }

    /// The two sides of a scalar that holds a matrix, or one vector.
    pub fn sides(&self, id: NodeId) -> (Side, Side) {
        match self.shape(id).extra {
            Some(Extra::Matrix(down, across)) => (down, across),
            _ => (Side::Groups(1), self.side(id)),
        }
    }

    pub fn gather_columns(&mut self, id: NodeId) -> NodeId {
        let Shape { kind, extra } = self.shape(id);
        let extra = match extra {
            Some(extra) => Extra::Matrix(extra.side(), Side::Columns(self.columns)),
            None => Extra::Columns(self.columns),
        };
        let shape = Shape { kind: Kind::with_axes(kind.has_rows(), false), extra: Some(extra) };
        self.to.shaped(Op::GatherColumns, vec![id], shape, 0)
    }

    /// A value as a scalar, with its numbers in the order that they have in memory.
    pub fn whole(&mut self, id: NodeId) -> NodeId {
        match self.shape(id).kind {
            Kind::PerColumn => self.gather_columns(id),
            Kind::PerRow => self.to.gather(id, self.rows),
            _ => id,
        }
    }

    /// A value as a scalar that has a row for each place of its extra axis.
    pub fn vectors(&mut self, id: NodeId) -> NodeId {
        let whole = self.whole(id);
        if self.shape(id).kind == Kind::PerRow { self.transposed(whole) } else { whole }
    }

    /// Makes a value of this shape of such a scalar.
    pub fn scattered(&mut self, vectors: NodeId, shape: Shape) -> NodeId {
        match shape.kind {
            Kind::PerColumn => self.to.shaped(Op::ScatterColumns, vec![vectors], shape, 0),
            Kind::PerRow => self.to.shaped(Op::Scatter, vec![vectors], shape, 0),
            _ => vectors,
        }
    }

    /// Of a scalar. One vector stays as it is.
    pub fn transposed(&mut self, id: NodeId) -> NodeId {
        let Some(Extra::Matrix(down, across)) = self.shape(id).extra else { return id };
        if self.to.graph[id].op == Op::Dense(Dense::Transpose) {
            return self.to.graph.operands(id).next().expect("something is transposed");
        }
        self.dense(Dense::Transpose, vec![id], Some(Extra::Matrix(across, down)))
    }

    pub fn dense(
        &mut self,
        function: Dense,
        operands: Vec<NodeId>,
        extra: Option<Extra>,
    ) -> NodeId {
        self.to.shaped(Op::Dense(function), operands, Shape { kind: Kind::Scalar, extra }, 0)
    }

    /// `extra` is the axis that the result has.
    pub fn product(&mut self, left: NodeId, right: NodeId, extra: Option<Extra>) -> NodeId {
        let kind = self.shape(left).kind.join(self.shape(right).kind);
        self.to.shaped(Op::Product, vec![left, right], Shape { kind, extra }, 0)
    }

    /// WᵀX, for `per_row` weights with an extra axis. `per_row` values have one too, and give a matrix.
    pub fn weighted_sums(&mut self, values: NodeId, weights: NodeId, averages: bool) -> NodeId {
        let shape = match self.shape(values).kind {
            Kind::Stack => Shape { kind: Kind::PerColumn, extra: self.shape(weights).extra },
            _ => {
                let matrix = Extra::Matrix(self.side(weights), self.side(values));
                Shape { kind: Kind::Scalar, extra: Some(matrix) }
            }
        };
        let uri = if averages { uri::WEIGHTED_MEANS } else { uri::WEIGHTED_SUMS };
        self.to.shaped(Op::across_rows(uri, true), vec![values, weights], shape, 0)
    }

    /// The matrix of the products of each row of one `per_column` value with each row of another.
    pub fn inner_products(&mut self, left: NodeId, right: NodeId) -> NodeId {
        let matrix = Extra::Matrix(self.side(left), self.side(right));
        let left = self.whole(left);
        let right = self.whole(right);
        let right = self.transposed(right);
        self.product(left, right, Some(matrix))
    }

    /// For each row of a matrix, the sum of the groups of a value with the numbers of that row as their weights.
    pub fn combined(&mut self, matrix: NodeId, value: NodeId) -> NodeId {
        let (down, _) = self.sides(matrix);
        let groups = Some(Extra::Groups(down.length()));
        match self.shape(value) {
            Shape { kind: Kind::PerRow, .. } => {
                let transposed = self.transposed(matrix);
                self.product(value, transposed, groups)
            }
            Shape { extra: Some(Extra::Matrix(_, across)), .. } => {
                self.product(matrix, value, Some(Extra::Matrix(down, across)))
            }
            _ => self.product(matrix, value, groups),
        }
    }
}
