//! Computes what is made of a list and constants, so that it can still be a parameter of an aggregate.

use super::rule::Simpler;
use crate::{Graph, NodeId, Op};

pub(super) fn fold(graph: &Graph, op: &Op, operands: &[NodeId]) -> Option<Simpler> {
    let is_known = |&id: &NodeId| graph.list(id).is_some() || graph.constant(id).is_some();
    if !op.is_operator() || !operands.iter().all(is_known) {
        return None;
    }
    let (parameter, length) = operands.iter().find_map(|&id| match &graph[id].op {
        Op::List { parameter, numbers } => Some((*parameter, numbers.len())),
        _ => None,
    })?;
    let number = |id: NodeId, place: usize| match graph.list(id) {
        Some(numbers) => numbers[place].get(),
        None => graph.constant(id).expect("it is known"),
    };
    let result = |place| op.apply(|operand| number(operands[operand], place)).into();
    let numbers = (0..length).map(result).collect();
    Some(Simpler::New(Op::List { parameter, numbers }, vec![]))
}
