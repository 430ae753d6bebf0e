//! The memory and the time of a graph's scalars. A run works them out between its rounds, so no choice changes either.

use std::collections::BTreeMap;

use crate::{
    AggregateInfo, Extra, Kind, NodeId, Op, PRODUCT_OPERATIONS, Problem, Scope,
    geometry::{ACROSS_EXTRA_COLUMNS, PRODUCT_BYTES},
};

/// An aggregator's intrinsic and its bookkeeping.
const AGGREGATOR_BYTES: u64 = 2 << 10;

fn all(problem: &Problem) -> impl Iterator<Item = NodeId> + Clone {
    problem.graph.ids().filter(|&id| problem.graph[id].kind == Kind::Scalar)
}

pub(super) fn bytes(problem: &Problem) -> f64 {
    let graph = &problem.graph;
    let sizes = all(problem).filter(|&id| graph[id].is_broad());
    let sizes = sizes.map(|id| 8.0 * graph[id].breadth() as f64);
    let of_call = all(problem).map(|id| call_bytes(problem, id)).fold(0.0, f64::max);
    // The largest also needs room to be sorted, rounded or decomposed.
    sizes.clone().sum::<f64>() + 4.0 * sizes.fold(0.0, f64::max) + of_call
}

/// For each scope that has any, the time of its linear algebra.
pub(super) fn seconds(problem: &Problem) -> BTreeMap<Scope, f64> {
    let graph = &problem.graph;
    let mut seconds = BTreeMap::new();
    for id in all(problem) {
        let first = graph.operands(id).next().and_then(|operand| graph[operand].extra);
        let operations = match (&graph[id].op, first) {
            (Op::Product, _) => {
                PRODUCT_OPERATIONS * graph.terms(id) as f64 * graph[id].breadth() as f64
            }
            (Op::Dense(function), Some(Extra::Matrix(down, across))) => {
                function.operations(down.length() as f64, across.length() as f64)
            }
            _ => continue,
        };
        *seconds.entry(graph[id].scope).or_default() +=
            operations / problem.machine.operations_per_second;
    }
    seconds
}

/// What a product, or an aggregate across an extra axis, allocates for one call. That holds in a pass too.
pub(super) fn call_bytes(problem: &Problem, id: NodeId) -> f64 {
    let node = &problem.graph[id];
    let columns = if node.kind.has_columns() { problem.statistics.computed.columns() } else { 1 };
    let columns = columns.min(ACROSS_EXTRA_COLUMNS as u64);
    let of_strip = |info: &AggregateInfo| {
        let of_column = info.column_bytes + info.result_bytes;
        (AGGREGATOR_BYTES + info.fixed_bytes + info.scratch_bytes) as f64
            + columns as f64 * of_column as f64
    };
    match node.op {
        Op::Product => PRODUCT_BYTES as f64,
        Op::AcrossExtra { .. } => {
            problem.catalog.aggregates[&id].iter().map(of_strip).fold(0.0, f64::max)
        }
        _ => 0.0,
    }
}
