//! Keeps work on values that have one number for each tensor at that level.
//!
//! `acos(tensor_dot(X, b) / tensor_norm(X))` is then one call for each tensor, and not one for each
//! column. Only the last value of such work is expanded.

use super::normalizer::{Normalizer, Shape};
use crate::{ColumnLevel, Graph, Kind, NodeId, Op, reduction::names};

impl Normalizer {
    /// The same node, worked out for each tensor and then expanded, if its operands allow that.
    pub(super) fn at_tensor_level(&mut self, op: &Op, operands: &[NodeId]) -> Option<NodeId> {
        let graph = &self.graph;
        let acts_on_each_column = match op {
            Op::Unary(_) | Op::Binary(_) | Op::Where => true,
            Op::AcrossRows { is_grouped, .. } => !is_grouped,
            _ => false,
        };
        let applies = acts_on_each_column
            && operands.iter().all(|&id| is_same_within_tensors(graph, id))
            && operands.iter().any(|&id| graph[id].op == Op::Expand && !is_kth(graph, id));
        if !applies {
            return None;
        }
        let lowered = operands.iter().map(|&id| self.unexpanded(id)).collect();
        let each = self.add(op.clone(), lowered);
        Some(self.expanded(each))
    }

    /// A value that has a number for each tensor, as one that has it in each column of that tensor.
    pub(super) fn expanded(&mut self, each: NodeId) -> NodeId {
        let node = &self.graph[each];
        if node.level == ColumnLevel::None || node.kind.has_columns() {
            return each;
        }
        let shape = Shape { kind: Kind::with_axes(node.kind.has_rows(), true), extra: node.extra };
        self.shaped(Op::Expand, vec![each], shape, 0)
    }

    /// Whether the node itself shows that a value is the same within each tensor.
    pub(super) fn is_even_in_tensors(&self, id: NodeId) -> bool {
        is_same_within_tensors(&self.graph, id)
    }

    /// A value that is the same within each tensor, without its columns.
    pub(super) fn unexpanded(&mut self, id: NodeId) -> NodeId {
        match &self.graph[id].op {
            Op::Expand => expanded_operand(&self.graph, id),
            op @ Op::PerTensor(_) => self.shaped(op.clone(), vec![], Shape::SCALAR, 0),
            _ => id,
        }
    }
}

pub(super) fn expanded_operand(graph: &Graph, expand: NodeId) -> NodeId {
    graph.operands(expand).next().expect("something is expanded")
}

/// Groups and peers would have to share a value's breadth with its tensors, so those stay expanded.
fn is_same_within_tensors(graph: &Graph, id: NodeId) -> bool {
    let node = &graph[id];
    node.extra.is_none()
        && (matches!(node.op, Op::Expand | Op::PerTensor(_)) || !node.kind.has_columns())
}

/// Pinned plans of version 1 are tied to graphs in which work on `tensor_kth` alone is expanded.
fn is_kth(graph: &Graph, expand: NodeId) -> bool {
    let reduction = graph[expanded_operand(graph, expand)].op.reduction();
    reduction.is_some_and(|reduction| reduction.name == names::KTH)
}
