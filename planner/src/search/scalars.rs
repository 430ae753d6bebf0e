//! The memory and the time of a graph's scalars. A run works them out between its rounds, so no choice changes either.

use std::collections::BTreeMap;

use crate::{Extra, Kind, NodeId, Op, PRODUCT_OPERATIONS, Problem, Scope};

fn all(problem: &Problem) -> impl Iterator<Item = NodeId> + Clone {
    problem.graph.ids().filter(|&id| problem.graph[id].kind == Kind::Scalar)
}

pub(super) fn bytes(problem: &Problem) -> f64 {
    let graph = &problem.graph;
    let sizes = all(problem).filter(|&id| graph[id].is_broad());
    let sizes = sizes.map(|id| 8.0 * graph[id].breadth() as f64);
    let of_call = all(problem).map(|id| problem.call_bytes(id)).fold(0.0, f64::max);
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
