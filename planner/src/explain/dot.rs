//! A plan in the DOT language of Graphviz.

use std::{
    collections::BTreeSet,
    fmt::{self, Formatter},
};

use itertools::Itertools;

use super::explanation::{Explanation, title};
use crate::{Bytes, Graph, NodeId, Op, Part, words::Seconds};

/// Written here because petgraph's writer has no clusters.
pub(super) struct Dot<'p>(pub &'p Explanation<'p>);

impl fmt::Display for Dot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(explanation) = self;
        writeln!(f, "digraph plan {{\n  node [shape=box, style=rounded];")?;
        values(f, &explanation.plan.graph)?;
        frames(f, explanation)?;
        edges(f, &explanation.plan.graph)?;
        writeln!(f, "}}")
    }
}

fn is_drawn(graph: &Graph, id: NodeId) -> bool {
    !matches!(graph[id].op, Op::Constant(_))
}

fn values(f: &mut Formatter<'_>, graph: &Graph) -> fmt::Result {
    for id in graph.ids().filter(|&id| is_drawn(graph, id)) {
        let style = match graph[id].op {
            Op::Input(_) => ", shape=cylinder",
            Op::Output(_) => ", shape=note",
            Op::Repeat(_) => ", shape=octagon",
            ref op if op.is_aggregate() => ", style=bold",
            _ => "",
        };
        writeln!(
            f,
            "  n{id} [label=\"{}\\n{}\"{style}];",
            quoted(&graph.definition(id)),
            graph[id].kind
        )?;
    }
    Ok(())
}

/// A frame for each pass and step, around its values.
fn frames(f: &mut Formatter<'_>, explanation: &Explanation<'_>) -> fmt::Result {
    let mut placed = BTreeSet::new();
    for node in &explanation.plan.nodes {
        let seconds = Seconds(node.cost.seconds);
        let peak = Bytes(node.cost.peak_bytes);
        let took = explanation.measured(Part::Node(node.id)).map(|it| format!("\\ntook {it}"));
        writeln!(f, "  subgraph cluster_{} {{", node.id)?;
        writeln!(
            f,
            "    label=\"{}: {seconds}, {peak}\\n{}{}\";",
            title(explanation.plan, node.id),
            node.configuration,
            took.unwrap_or_default()
        )?;
        // A value that is recomputed is drawn where it is first made.
        for id in node.computes.iter().copied().chain(node.schedule.outputs()) {
            if placed.insert(id) {
                writeln!(f, "    n{id};")?;
            }
        }
        writeln!(f, "  }}")?;
    }
    Ok(())
}

fn edges(f: &mut Formatter<'_>, graph: &Graph) -> fmt::Result {
    for (from, to) in graph.edges().filter(|&(from, _)| is_drawn(graph, from)) {
        writeln!(f, "  n{from} -> n{to};")?;
    }
    // What a slot holds goes from its first and its next value to its head and its end.
    let of_slots = graph.ids().filter(|&id| graph[id].op.slot().is_some());
    for (from, to) in of_slots.clone().cartesian_product(of_slots) {
        if let (Op::Enter(slot) | Op::Next(slot), Op::Carried(same) | Op::Exit(same)) =
            (&graph[from].op, &graph[to].op)
            && slot == same
        {
            writeln!(f, "  n{from} -> n{to} [style=dashed];")?;
        }
    }
    Ok(())
}

/// Graphviz reads escapes and HTML entities inside a quoted label.
fn quoted(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
