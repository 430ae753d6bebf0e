//! Multiplies a chain of three matrices from its other end, where that takes fewer operations.

use itertools::Itertools;

use super::{replacing::replacing, subject::Subject};
use crate::{
    Graph, Kind, NodeId, Op, RowReduction, dense::MOST_PAIRED_GROUPS, language::uri,
    normalize::Matrices, reduction::names,
};

pub(super) fn apply(written: &Graph, stack: Subject) -> Option<Graph> {
    let has_product = |id| written[id].op == Op::Product || written.weight_matrix(id).is_some();
    if !written.ids().any(has_product) {
        return None;
    }
    replacing(written, stack, |matrices, id| {
        sums_of_product(matrices, id)
            .or_else(|| dots_of_product(matrices, id))
            .or_else(|| dots_with_sums(matrices, id))
    })
}

fn weighted_sums() -> Op {
    Op::across_rows(uri::WEIGHTED_SUMS, true)
}

fn dots() -> Op {
    Op::WithinRows(RowReduction::of_pairs(names::DOT))
}

/// The two operands of a node, if it is this operation.
fn factors(graph: &Graph, id: NodeId, op: &Op) -> Option<(NodeId, NodeId)> {
    if graph[id].op == *op { graph.operands(id).collect_tuple() } else { None }
}

/// Those of a stack that is a product with fewer terms than it has rows or columns.
fn narrow_factors(matrices: &Matrices<'_>, stack: NodeId) -> Option<(NodeId, NodeId)> {
    let graph = &matrices.to.graph;
    let (left, right) = factors(graph, stack, &Op::Product)?;
    let terms = graph[left].breadth();
    let is_narrow = terms < matrices.rows.min(matrices.columns) && terms <= MOST_PAIRED_GROUPS;
    (graph[stack].kind == Kind::Stack && is_narrow).then_some((left, right))
}

/// Uᵀ(WH) as (UᵀW)H.
fn sums_of_product(matrices: &mut Matrices<'_>, id: NodeId) -> Option<NodeId> {
    let (stack, weights) = factors(&matrices.to.graph, id, &weighted_sums())?;
    let (left, right) = narrow_factors(matrices, stack)?;
    let small = matrices.weighted_sums(left, weights, false);
    Some(matrices.product(small, right, matrices.shape(id).extra))
}

/// (WH)Vᵀ as W(HVᵀ).
fn dots_of_product(matrices: &mut Matrices<'_>, id: NodeId) -> Option<NodeId> {
    let (stack, partners) = factors(&matrices.to.graph, id, &dots())?;
    let (left, right) = narrow_factors(matrices, stack)?;
    let small = matrices.inner_products(right, partners);
    Some(matrices.product(left, small, matrices.shape(id).extra))
}

/// A(BᵀU) as (ABᵀ)U, if a loop changes only U.
fn dots_with_sums(matrices: &mut Matrices<'_>, id: NodeId) -> Option<NodeId> {
    let graph = &matrices.to.graph;
    let (stack, sums) = factors(graph, id, &dots())?;
    let (other, weights) = factors(graph, sums, &weighted_sums())?;
    let are_fixed = graph[stack].scope == 0 && graph[other].scope == 0;
    if !are_fixed || graph[weights].scope == 0 || matrices.rows > matrices.columns {
        return None;
    }
    let peers = matrices.to.gather(other, matrices.rows);
    let gram = matrices.to.add(dots(), vec![stack, peers]);
    matrices.to.graph.name(gram, "gram");
    let whole = matrices.whole(weights);
    Some(matrices.product(gram, whole, matrices.shape(id).extra))
}
