use std::{collections::BTreeSet, fmt};

use itertools::Itertools;

use super::{Explanation, title};
use crate::{Bytes, Op, Part, Plan, words::Seconds};

/// Written here because petgraph's writer has no clusters.
pub(super) struct Dot<'p>(pub &'p Explanation<'p>);

impl fmt::Display for Dot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { graph, nodes, .. } = self.0.plan;
        let is_drawn = |id| !matches!(graph[id].op, Op::Constant(_));
        writeln!(f, "digraph plan {{\n  node [shape=box, style=rounded];")?;
        for id in graph.ids().filter(|&id| is_drawn(id)) {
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
        let mut placed = BTreeSet::new();
        for node in nodes {
            let (seconds, peak) = (Seconds(node.cost.seconds), Bytes(node.cost.peak_bytes));
            let took = self.0.measured(Part::Node(node.id)).map(|it| format!("\\ntook {it}"));
            writeln!(f, "  subgraph cluster_{} {{", node.id)?;
            writeln!(
                f,
                "    label=\"{}: {seconds}, {peak}\\n{}{}\";",
                title(self.0.plan, node.id),
                node.configuration,
                took.unwrap_or_default()
            )?;
            // A value that is recomputed is drawn where it is first made.
            for id in node
                .computes
                .iter()
                .copied()
                .chain(node.schedule.outputs())
                .filter(|&id| placed.insert(id))
            {
                writeln!(f, "    n{id};")?;
            }
            writeln!(f, "  }}")?;
        }
        for (from, to) in graph.edges().filter(|&(from, _)| is_drawn(from)) {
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
        writeln!(f, "}}")
    }
}

/// Graphviz reads escapes and HTML entities inside a quoted label.
fn quoted(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
