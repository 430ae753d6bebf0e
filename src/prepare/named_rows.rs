//! The rows that explain names, with their weights and other numbers.

use aggplan_aggregators::Level;
use aggplan_planner::{Domain, Graph, Kind, NamedRow, NamedRows};

use super::{routed::Routed, rows::value_in_row};
use crate::Result;

/// More would bury the plan.
const MOST_NAMED: u64 = 32;

/// Only rows that are files or clients of their own have names.
pub(super) fn of(routed: &Routed<'_>, graph: &Graph, level: Level) -> Result<NamedRows> {
    let stack = routed.stack();
    if stack.has_many_rows || stack.is_described() || routed.setup.intake.feed.is_some() {
        return Ok(NamedRows::default());
    }
    let vectors = graph
        .ids()
        .filter(|&id| graph[id].kind == Kind::PerRow && graph[id].domain == Domain::Computed);
    let inputs = vectors.filter_map(|id| Some((id, routed.input(graph, id)?)));
    let inputs: Vec<_> = inputs
        .filter(|(_, (position, view))| {
            !view.is_described() && routed.setup.intake.keys != Some(*position)
        })
        .collect();
    let rows = &routed.rows.finite;
    let mut first = Vec::new();
    for row in (0..rows.len().min(MOST_NAMED)).map(|at| rows.original(at)) {
        let mut numbers = Vec::new();
        for &(id, (_, view)) in &inputs {
            numbers.push((graph.label(id), value_in_row(view, row, level)?.into()));
        }
        first.push(NamedRow { name: stack.row_name(row), numbers });
    }
    Ok(NamedRows { first, more: rows.len().saturating_sub(MOST_NAMED) })
}
