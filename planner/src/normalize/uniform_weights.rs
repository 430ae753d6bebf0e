//! A mean whose rows all have the same valid weight is the plain mean, which has less state.

use super::rule::Simpler;
use crate::{Graph, NodeId, Op, language::uri};

pub(super) fn drop(graph: &Graph, op: &Op, operands: &[NodeId]) -> Option<Simpler> {
    let (Op::AcrossRows { uri, is_weighted: true, .. }, &[values, weights]) = (op, operands) else {
        return None;
    };
    let weight = graph.constant(graph.operands(weights).next()?)?;
    let is_uniform = graph[weights].op == Op::Spread && weight > 0.0 && weight.is_finite();
    if !is_uniform {
        return None;
    }
    let plain = match uri.as_str() {
        uri::WEIGHTED_MEAN => uri::MEAN,
        uri::EXACT_MEAN => uri::EXACT_MEAN,
        _ => return None,
    };
    Some(Simpler::New(Op::across_rows(plain, false), vec![values]))
}
