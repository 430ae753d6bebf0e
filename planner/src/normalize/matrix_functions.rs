//! Binds the functions of matrices, and checks the sizes that only a job tells.

use itertools::Itertools;

use super::{
    BindError, Matrices, Shape,
    binder::{Binder, BoundTerm, Lazy, placed},
};
use crate::{
    Binary, Dense, Extra, Kind, NodeId, Op, Side,
    dense::MOST_PAIRED_GROUPS,
    language::{ExtraAxis, MatrixFunction, Term, uri},
};

impl Binder<'_> {
    pub(super) fn matrix_function(
        &mut self,
        term: &Term,
        function: MatrixFunction,
        operands: &[Lazy],
    ) -> Lazy {
        let refused = |problem: &str| BindError::Requirement(placed(term, problem));
        let values: Vec<_> = operands.iter().cloned().try_collect()?;
        let mut nodes = Vec::new();
        for (value, &declared) in values.iter().zip(&term.operands) {
            let Term { mut kind, extra, .. } = self.program.terms[declared];
            if extra.is_some_and(|it| it != ExtraAxis::List)
                && value.extra.is_none()
                && !matches!(function, MatrixFunction::WeightedSums { .. } if term.kind.has_columns())
            {
                return Err(refused("this needs groups, and the job gives no keys"));
            }
            if let MatrixFunction::WeightedSums { .. } = function {
                kind = kind.join(Kind::PerRow);
            }
            nodes.push(self.to.spread(value.node, Shape { kind, extra: value.extra }));
        }
        let rows = self.bindings.rows;
        let columns = self.bindings.columns;
        if rows == 0 || columns == 0 {
            return Err(refused("a matrix needs at least one row and one column"));
        }
        let is_waived = self.bindings.waives_requirements;
        if function == MatrixFunction::Move && rows != columns && !is_waived {
            let problem = format!(
                "to move a value between rows and columns, the stack must be square, not {rows} x {columns}"
            );
            return Err(BindError::Failed(placed(term, &problem)));
        }
        if function == MatrixFunction::Product {
            self.agreed(term, values.iter().map(|value| value.extra))?;
        }
        let count = self.extra(term, std::iter::empty())?;
        let matrices = Matrices { to: &mut self.to, rows, columns };
        let node = Lowering { matrices, term, count }
            .function(function, &nodes)
            .map_err(|problem| refused(&problem))?;
        Ok(BoundTerm { node, extra: self.to.graph[node].extra })
    }
}

/// Turns one term into nodes.
struct Lowering<'l> {
    matrices: Matrices<'l>,
    term: &'l Term,
    /// The groups that the term asks for.
    count: Option<Extra>,
}

type Lowered = Result<NodeId, String>;

impl Lowering<'_> {
    fn function(&mut self, function: MatrixFunction, nodes: &[NodeId]) -> Lowered {
        let first = nodes[0];
        let last = nodes[nodes.len() - 1];
        let matrices = &mut self.matrices;
        match function {
            MatrixFunction::WeightedSums { averages } => self.weighted_sums(first, last, averages),
            MatrixFunction::PairedColumns => Ok(matrices.gather_columns(first)),
            MatrixFunction::InnerProducts => Ok(matrices.inner_products(first, last)),
            // A list may be one number.
            MatrixFunction::Product if matrices.shape(first).extra.is_none() => {
                Ok(matrices.to.add(Op::Binary(Binary::Multiply), vec![last, first]))
            }
            MatrixFunction::Product => Ok(matrices.product(first, last, None)),
            MatrixFunction::Apply => self.apply(first, last),
            MatrixFunction::Transpose => {
                let extra = self.term.extra.and(matrices.shape(first).extra);
                let whole = matrices.whole(first);
                let transposed = matrices.transposed(whole);
                Ok(matrices.scattered(transposed, Shape { kind: self.term.kind, extra }))
            }
            MatrixFunction::Move => {
                let shape = Shape { kind: self.term.kind, ..matrices.shape(first) };
                let vectors = matrices.vectors(first);
                Ok(matrices.scattered(vectors, shape))
            }
            MatrixFunction::Identity => Ok(self.identity(self.matrices.shape(first))),
            MatrixFunction::Solve => self.solve(first, last),
            MatrixFunction::Eigenvectors | MatrixFunction::Eigenvalues => {
                self.eigen(function, first)
            }
            MatrixFunction::Orthonormalize => self.orthonormalize(first),
        }
    }

    fn weighted_sums(&mut self, values: NodeId, weights: NodeId, averages: bool) -> Lowered {
        let matrices = &mut self.matrices;
        // A list may be one number, and keys may be left out.
        if matrices.shape(weights).extra.is_none() {
            if averages {
                let mean = Op::across_rows(uri::WEIGHTED_MEAN, true);
                return Ok(matrices.to.add(mean, vec![values, weights]));
            }
            let terms = matrices.to.add(Op::Binary(Binary::Multiply), vec![values, weights]);
            return Ok(matrices.to.add(Op::across_rows(uri::SUM, false), vec![terms]));
        }
        let groups = matrices.side(values).length();
        if groups > MOST_PAIRED_GROUPS {
            return Err(format!(
                "`crossprod` has a limit of {MOST_PAIRED_GROUPS} groups, not {groups}"
            ));
        }
        Ok(matrices.weighted_sums(values, weights, averages))
    }

    fn apply(&mut self, square: NodeId, value: NodeId) -> Lowered {
        let matrices = &mut self.matrices;
        let shape = matrices.shape(value);
        match matrices.shape(square).kind {
            Kind::PerRow => {
                let whole = matrices.whole(value);
                Ok(matrices.product(square, whole, shape.extra))
            }
            Kind::PerColumn => {
                let vectors = matrices.vectors(value);
                let whole = matrices.whole(square);
                let transposed = matrices.transposed(whole);
                let mapped = matrices.product(vectors, transposed, matrices.shape(vectors).extra);
                Ok(matrices.scattered(mapped, shape))
            }
            _ => self.combined(square, value),
        }
    }

    fn combined(&mut self, matrix: NodeId, value: NodeId) -> Lowered {
        let (down, across) = self.matrices.sides(matrix);
        let groups = match self.matrices.shape(value).extra {
            Some(Extra::Matrix(groups, _)) => groups,
            _ => self.matrices.side(value),
        };
        if across != groups {
            let [down, across, groups] = [down, across, groups].map(Side::length);
            return Err(format!("{down} x {across} pairs of groups cannot take {groups} groups"));
        }
        Ok(self.matrices.combined(matrix, value))
    }

    fn identity(&mut self, shape: Shape) -> NodeId {
        if shape.kind == Kind::Scalar {
            return self.matrices.dense(Dense::Identity, vec![], shape.extra);
        }
        let to = &mut *self.matrices.to;
        let own = to.shaped(Op::Index, vec![], Shape::plain(shape.kind), 0);
        let paired = to.shaped(Op::Index, vec![], Shape { kind: Kind::Scalar, ..shape }, 0);
        to.add(Op::Binary(Binary::Equal), vec![own, paired])
    }

    /// A square value as a scalar, and its side.
    fn square(&mut self, id: NodeId) -> Result<(NodeId, Side), String> {
        let whole = self.matrices.whole(id);
        let (down, across) = self.matrices.sides(whole);
        let size = format!("{} x {}", down.length(), across.length());
        if down != across {
            return Err(format!("the matrix must be square, not {size}"));
        }
        if down.length() > Dense::LONGEST_SIDE {
            let limit = Dense::LONGEST_SIDE;
            return Err(format!("dense algebra has a limit of {limit} x {limit}, not {size}"));
        }
        Ok((whole, down))
    }

    /// It gets the term's place, for the errors of a run.
    fn dense(&mut self, function: Dense, operands: Vec<NodeId>, extra: Option<Extra>) -> NodeId {
        let node = self.matrices.dense(function, operands, extra);
        self.matrices.to.annotate(node, None, self.term.place.as_deref());
        node
    }

    fn solve(&mut self, matrix: NodeId, value: NodeId) -> Lowered {
        let (square, _) = self.square(matrix)?;
        let of_matrix = self.matrices.shape(matrix);
        if of_matrix.kind == Kind::Scalar {
            // The value may be long, so it stays where it is.
            let identity = self.identity(of_matrix);
            let solutions = self.dense(Dense::Solve, vec![square, identity], of_matrix.extra);
            let inverse = self.matrices.transposed(solutions);
            return self.combined(inverse, value);
        }
        let vectors = self.matrices.vectors(value);
        let extra = self.matrices.shape(vectors).extra;
        let solutions = self.dense(Dense::Solve, vec![square, vectors], extra);
        Ok(self.matrices.scattered(solutions, self.matrices.shape(value)))
    }

    fn eigen(&mut self, function: MatrixFunction, matrix: NodeId) -> Lowered {
        let (square, side) = self.square(matrix)?;
        let length = side.length();
        let count = self.count.map_or(length, Extra::length);
        if count > length {
            return Err(format!("a matrix of {length} x {length} has no {count} eigenvectors"));
        }
        let groups = Some(Extra::Groups(count));
        let extra = Some(Extra::Matrix(Side::Groups(count), side));
        let vectors = self.dense(Dense::Eigenvectors, vec![square], extra);
        if function == MatrixFunction::Eigenvalues {
            return Ok(self.dense(Dense::Eigenvalues, vec![square, vectors], groups));
        }
        Ok(self.matrices.scattered(vectors, Shape { kind: self.term.kind, extra: groups }))
    }

    fn orthonormalize(&mut self, value: NodeId) -> Lowered {
        let vectors = self.matrices.vectors(value);
        let (count, length) = self.matrices.sides(vectors);
        let [count, length] = [count, length].map(Side::length);
        if count > length {
            return Err(format!("{count} vectors of {length} values cannot be orthogonal"));
        }
        if count > Dense::LONGEST_SIDE {
            return Err(format!("dense algebra has a limit of {} vectors", Dense::LONGEST_SIDE));
        }
        let extra = self.matrices.shape(vectors).extra;
        let orthonormal = self.dense(Dense::Orthonormalize, vec![vectors], extra);
        Ok(self.matrices.scattered(orthonormal, self.matrices.shape(value)))
    }
}
