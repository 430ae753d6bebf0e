//! Computes an operator whose operands are all known: constants, or one for each row or tensor.

use super::rule::Simpler;
use crate::{Graph, Known, NodeId, Op};

pub(super) fn fold(graph: &Graph, op: &Op, operands: &[NodeId]) -> Option<Simpler> {
    if !op.is_operator() {
        return None;
    }
    let all: Vec<Known> = operands.iter().map(|&id| graph.numbers(id)).collect::<Option<_>>()?;
    let (rows, tensors) = Known::size_of_all(&all);
    let result = Known::new(rows, tensors, |row, tensor| op.apply(|at| all[at].get(row, tensor)));
    Some(Simpler::New(result.into(), vec![]))
}
