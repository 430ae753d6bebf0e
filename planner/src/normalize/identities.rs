//! Removes arithmetic that changes nothing, such as a `base` of 0 or a weight of 1.
//!
//! `x / 1` stays, because it is how a program turns integers into floats.

use super::rule::Simpler;
use crate::{Binary, Graph, NodeId, Op};

pub(super) fn remove(graph: &Graph, op: &Op, operands: &[NodeId]) -> Option<Simpler> {
    let (Op::Binary(op), &[left, right]) = (op, operands) else { return None };
    match (op, graph.constant(left), graph.constant(right)) {
        (Binary::Add | Binary::Subtract, _, Some(0.0)) | (Binary::Multiply, _, Some(1.0)) => {
            Some(Simpler::Existing(left))
        }
        (Binary::Add, Some(0.0), _) | (Binary::Multiply, Some(1.0), _) => {
            Some(Simpler::Existing(right))
        }
        _ => None,
    }
}
