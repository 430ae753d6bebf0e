//! Warnings that look at the largest magnitude of a value.
//!
//! A core has another largest magnitude than its tensor. Both lie between the norm and the norm over the
//! root of the number of columns, so each bounds the other. On cores, such a warning is given if it may hold.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::linearity::Linearity;
use crate::{Binary, Graph, NodeId, Op, Unary, normalize::Normalizer, reduction::names};

/// Nodes of the new graph between which the value of an old one lies.
#[derive(Clone, Copy)]
struct Bounds {
    low: NodeId,
    high: NodeId,
}

/// Whether a node is `row_max(abs(v))` of a change.
pub(super) fn is_largest_magnitude(graph: &Graph, id: NodeId, linearities: &[Linearity]) -> bool {
    let is_magnitude = |values: NodeId| {
        graph[values].op == Op::Unary(Unary::Abs)
            && graph.operands(values).all(|operand| linearities[operand].is_change())
    };
    graph[id].op.reduces_rows_by(names::MAX) && graph.operands(id).all(is_magnitude)
}

/// The graph with bounds in place of the `largest` magnitudes. Nothing, if more than a warning needs one.
pub(super) fn with_bounds(graph: &Graph, largest: &[NodeId], columns: u64) -> Option<Graph> {
    let mut to = Normalizer::default();
    let mut copies = Vec::new();
    let mut bounded = BTreeMap::<NodeId, Bounds>::new();
    for id in graph.ids() {
        let node = &graph[id];
        let operands = graph.operands(id).collect_vec();
        let bounds_of = |operand: NodeId| {
            let copy = copies[operand];
            bounded.get(&operand).copied().unwrap_or(Bounds { low: copy, high: copy })
        };
        let mut new_operands = operands.iter().map(|&operand| copies[operand]).collect_vec();
        let mut bounds = None;
        if let Some(last) = operands.iter().rposition(|operand| bounded.contains_key(operand)) {
            match (&node.op, &operands[..]) {
                (Op::Check { is_required: false, names_place: false, .. }, _) if last == 0 => {
                    new_operands[0] = bounds_of(operands[0]).high;
                }
                (&Op::Binary(op), &[left, right]) => {
                    bounds = Some(of_binary(&mut to, op, bounds_of(left), bounds_of(right))?);
                }
                _ => return None,
            }
        }
        let copy = to.copy(node, new_operands);
        to.annotate(copy, node.name.as_deref(), node.place.as_deref());
        copies.push(copy);
        if largest.contains(&id) {
            let root = to.constant((columns as f64).sqrt());
            let low = to.add(Op::Binary(Binary::Divide), vec![copy, root]);
            let high = to.add(Op::Binary(Binary::Multiply), vec![copy, root]);
            bounds = Some(Bounds { low, high });
        }
        bounded.extend(bounds.map(|bounds| (id, bounds)));
    }
    Some(to.finish())
}

/// No bounded value is negative, so `and` and `or` rise with it.
fn of_binary(to: &mut Normalizer, op: Binary, left: Bounds, right: Bounds) -> Option<Bounds> {
    let mut apply = |left, right| to.add(Op::Binary(op), vec![left, right]);
    Some(match op {
        Binary::Maximum | Binary::And | Binary::Or => {
            Bounds { low: apply(left.low, right.low), high: apply(left.high, right.high) }
        }
        Binary::Less | Binary::LessOrEqual => {
            Bounds { low: apply(left.high, right.low), high: apply(left.low, right.high) }
        }
        Binary::Greater | Binary::GreaterOrEqual => {
            Bounds { low: apply(left.low, right.high), high: apply(left.high, right.low) }
        }
        _ => return None,
    })
}
