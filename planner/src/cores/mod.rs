//! Which programs can run on the cores of low-rank tensors, and which of their results are of low rank.
//!
//! The changes that some rows make to one weight lie in a small space. In orthonormal bases of its two
//! sides, each change is a small matrix, its *core*. Cores have the same sums, norms and products as the
//! changes, so a program that needs nothing else gives on them the core of its result.
//!
//! A base model has no core. Each value therefore has a *share* of the base, such as 1 for `X` and 0 for
//! `X - base`. On cores the base is 0, which is right as long as no norm or product sees a share of it.

mod linearity;
mod warnings;

use itertools::Itertools;
use linearity::{Linearity, Share};

use crate::{Binary, Domain, Graph, Kind, NodeId, Op, TermKind, reduction::names};

impl Graph {
    /// The outputs, by their positions, that are a weighted sum of the inputs in each tensor. `has_base` says
    /// that every input is a base model and a change. The output must then be that base and a change too.
    pub fn linear_outputs(&self, has_base: bool) -> Vec<usize> {
        let linearities = linearity::of_nodes(self, has_base);
        let linear = |id: NodeId| match self[id].op {
            Op::Output(position) if is_linear_output(self, id, &linearities, has_base) => {
                Some(position)
            }
            _ => None,
        };
        self.ids().filter_map(linear).collect()
    }

    /// The graph to run on cores, if that gives the same results. The dense rows have so many columns.
    pub fn on_cores(&self, has_base: bool, columns: u64) -> Option<Self> {
        let linearities = linearity::of_nodes(self, has_base);
        let mut largest = Vec::new();
        for id in self.ids().filter(|&id| self[id].domain == Domain::Computed) {
            if warnings::is_largest_magnitude(self, id, &linearities) {
                largest.push(id);
            } else if !is_the_same_on_cores(self, id, &linearities, has_base) {
                return None;
            }
        }
        if largest.is_empty() {
            return Some(self.clone());
        }
        warnings::with_bounds(self, &largest, columns)
    }
}

fn is_linear_output(graph: &Graph, id: NodeId, linearities: &[Linearity], has_base: bool) -> bool {
    let node = &graph[id];
    let is_one_row = node.kind == Kind::PerColumn && node.extra.is_none();
    let share = Share::of_inputs(has_base);
    is_one_row && node.domain == Domain::Computed && linearities[id].share() == Some(share)
}

/// Only what leaves the columns can differ: a reduction within rows, or a goal.
fn is_the_same_on_cores(
    graph: &Graph,
    id: NodeId,
    linearities: &[Linearity],
    has_base: bool,
) -> bool {
    let node = &graph[id];
    let operands = graph.operands(id).map(|operand| linearities[operand]).collect_vec();
    let Op::WithinRows(reduction) = &node.op else {
        return match node.op {
            Op::Output(_) if node.kind.has_columns() => {
                is_linear_output(graph, id, linearities, has_base)
            }
            Op::Check { .. } | Op::Until => operands.iter().all(|it| it.is_even()),
            Op::GatherColumns => false,
            _ => true,
        };
    };
    match (&*reduction.name, reduction.terms, &operands[..]) {
        (names::NORM, TermKind::Values, &[values]) => values.is_change(),
        (names::SUM, TermKind::Values, &[terms]) => terms == Linearity::Product,
        (names::MIN | names::MAX, TermKind::Values, &[values]) => values.is_even(),
        (names::SUM, TermKind::Fused(Binary::Multiply), &[left, right])
        | (names::DOT, TermKind::Pairs, &[left, right]) => left.is_change() && right.is_change(),
        (names::NORM, TermKind::Fused(Binary::Subtract), &[left, right])
        | (names::SQUARED_DISTANCE, TermKind::Pairs, &[left, right]) => {
            left.minus(right).is_change()
        }
        _ => false,
    }
}
