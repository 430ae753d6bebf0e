//! Computes an operator whose operands are all constants.

use super::Simpler;
use crate::{Graph, NodeId, Op};

pub(super) fn fold(graph: &Graph, op: &Op, operands: &[NodeId]) -> Option<Simpler> {
    let operand = |at: usize| graph.constant(operands[at]);
    let value = match op {
        Op::Unary(op) => op.apply(operand(0)?),
        Op::Binary(op) => op.apply(operand(0)?, operand(1)?),
        _ => return None,
    };
    Some(Simpler::New(Op::Constant(value.into()), vec![]))
}
