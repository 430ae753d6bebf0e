//! Computes an operator whose operands are all known: constants, or a constant for each tensor.

use itertools::Itertools;

use super::rule::Simpler;
use crate::{Graph, NodeId, Number, Op};

pub(super) fn fold(graph: &Graph, op: &Op, operands: &[NodeId]) -> Option<Simpler> {
    let of_tensor = |tensor: usize| {
        let operand = |at: usize| graph.known(operands[at], tensor);
        Some(Number::from(match op {
            Op::Unary(op) => op.apply(operand(0)?),
            Op::Binary(op) => op.apply(operand(0)?, operand(1)?),
            Op::Where => {
                let yes = operand(1)?;
                let no = operand(2)?;
                if operand(0)? == 0.0 { no } else { yes }
            }
            _ => return None,
        }))
    };
    let tensors = operands.iter().find_map(|&id| {
        if let Op::PerTensor(all) = &graph[id].op { Some(all.len()) } else { None }
    });
    let numbers = (0..tensors.unwrap_or(1)).map(of_tensor).collect::<Option<_>>()?;
    Some(Simpler::New(per_tensor(numbers), vec![]))
}

/// The operator for a number in each tensor, which is one constant if all are the same.
pub(super) fn per_tensor(numbers: Vec<Number>) -> Op {
    if numbers.iter().all_equal() {
        Op::Constant(numbers.first().copied().unwrap_or(0.0.into()))
    } else {
        Op::PerTensor(numbers)
    }
}
