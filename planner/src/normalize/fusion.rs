//! Turns common shapes of expression into single kernels. No bit of the result changes.

use itertools::Itertools;

use super::rule::Simpler;
use crate::{Binary, Graph, Kind, NodeId, Op, RowReduction, TermKind, reduction::names};

pub(super) fn fuse(graph: &Graph, op: &Op, operands: &[NodeId]) -> Option<Simpler> {
    // The operands of `node`, if it is this operator on a stack and another value with columns.
    let pair = |node: NodeId, wanted: Binary| {
        let (left, right) = graph.operands(node).collect_tuple()?;
        let is_paired = graph[left].kind == Kind::Stack && graph[right].kind.has_columns();
        (graph[node].op == Op::Binary(wanted) && is_paired).then_some([left, right])
    };
    let shift_scale = |difference: NodeId, scale: NodeId| {
        let [stack, shift] = pair(difference, Binary::Subtract)?;
        (graph[shift].kind == Kind::PerColumn && !graph[scale].kind.has_columns())
            .then(|| Simpler::New(Op::ShiftScale, vec![stack, shift, scale]))
    };
    match (op, operands) {
        (Op::WithinRows(reduction), &[terms]) => {
            let fused = match &*reduction.name {
                names::SUM => Binary::Multiply,
                names::NORM => Binary::Subtract,
                _ => return None,
            };
            let operands = pair(terms, fused)?.into();
            let reduction = RowReduction { terms: TermKind::Fused(fused), ..reduction.clone() };
            Some(Simpler::New(Op::WithinRows(reduction), operands))
        }
        (Op::Binary(Binary::Multiply), &[left, right]) => {
            shift_scale(left, right).or_else(|| shift_scale(right, left))
        }
        _ => None,
    }
}
