//! Computes an operator whose operands are all known: constants, or one for each row or tensor.

use super::rule::Simpler;
use crate::{Graph, Known, NodeId, Op};

pub(super) fn fold(graph: &Graph, op: &Op, operands: &[NodeId]) -> Option<Simpler> {
    if !matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Where) {
        return None;
    }
    let all: Vec<Known> = operands.iter().map(|&id| graph.numbers(id)).collect::<Option<_>>()?;
    let (rows, tensors) = Known::size_of_all(&all);
    let result = Known::new(rows, tensors, |row, tensor| {
        let operand = |at: usize| all[at].get(row, tensor);
        match op {
            Op::Unary(op) => op.apply(operand(0)),
            Op::Binary(op) => op.apply(operand(0), operand(1)),
            _ => operand(if operand(0) == 0.0 { 2 } else { 1 }),
        }
    });
    Some(Simpler::New(result.into(), vec![]))
}
