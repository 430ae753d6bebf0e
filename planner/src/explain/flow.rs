//! A plan as a picture needs it: its values from top to bottom, the frames around them, and what feeds what.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::title;
use crate::{Count, Graph, NodeId, Op, Plan, Work};

/// The values of one frame, past which the rest are counted.
const MOST_VALUES: usize = 24;

pub(super) enum Line {
    /// Starts a frame of this kind, with a title and a remark.
    Open(&'static str, String, String),
    Close,
    Value(NodeId),
    /// So many values that are left out.
    More(usize),
}

pub(super) struct Flow {
    pub lines: Vec<Line>,
    /// For each line whose value is used, the lines that use it. An earlier one does so in the next iteration.
    pub uses: BTreeMap<usize, BTreeSet<usize>>,
}

impl Flow {
    pub fn of(plan: &Plan) -> Self {
        let (graph, mut flow) = (&plan.graph, Self { lines: Vec::new(), uses: BTreeMap::new() });
        flow.frame(
            ("inputs", "Inputs".into(), String::new()),
            plan.statistics.inputs.keys().copied(),
        );
        flow.work(plan, &plan.work);
        let shown: BTreeSet<_> = flow.values().map(|(_, id)| id).collect();
        let is_left = |id: &NodeId| matches!(graph[*id].op, Op::Output(_)) && !shown.contains(id);
        if graph.ids().any(|id| is_left(&id)) {
            flow.frame(("step", "Scalars".into(), String::new()), graph.ids().filter(is_left));
        }
        flow.connect(graph);
        flow
    }

    pub fn values(&self) -> impl Iterator<Item = (usize, NodeId)> {
        let lines = self.lines.iter().enumerate();
        lines.filter_map(
            |(at, line)| if let &Line::Value(id) = line { Some((at, id)) } else { None },
        )
    }

    fn frame(
        &mut self,
        (kind, title, remark): (&'static str, String, String),
        mut values: impl Iterator<Item = NodeId>,
    ) {
        self.lines.push(Line::Open(kind, title, remark));
        self.lines.extend(values.by_ref().take(MOST_VALUES).map(Line::Value));
        self.lines.extend(Some(values.count()).filter(|&more| more > 0).map(Line::More));
        self.lines.push(Line::Close);
    }

    fn work(&mut self, plan: &Plan, work: &[Work]) {
        for work in work {
            match work {
                &Work::Node(id) => {
                    let node = &plan.nodes[id];
                    let kind = if node.schedule.scans_stack() { "pass" } else { "step" };
                    self.frame(
                        (kind, title(plan, id), node.configuration.to_string()),
                        node.shown(&plan.graph).chain(node.schedule.outputs()).unique(),
                    );
                }
                Work::Loop(repeat) => {
                    let about = if repeat.is_estimate { "about " } else { "" };
                    let count = format!("{about}{}", Count(repeat.iterations).of("iteration"));
                    let place = plan.graph[repeat.node].place.iter().cloned();
                    self.lines.push(Line::Open(
                        "loop",
                        "Loop".into(),
                        place.chain([count]).join(", "),
                    ));
                    self.work(plan, &repeat.body);
                    self.lines.push(Line::Close);
                }
            }
        }
    }

    /// Joins each value to the nearest shown ones that it is made of.
    fn connect(&mut self, graph: &Graph) {
        let places = self.values().map(|(at, id)| (id, at)).into_group_map();
        let sources = graph.ids().filter(|&id| matches!(graph[id].op, Op::Enter(_) | Op::Next(_)));
        let of_slots = sources.map(|id| (graph[id].op.slot(), id)).into_group_map();
        for (at, id) in self.values().collect_vec() {
            let (mut pending, mut seen) = (graph.operands(id).collect_vec(), BTreeSet::new());
            while let Some(operand) = pending.pop() {
                match (places.get(&operand), &graph[operand].op) {
                    _ if !seen.insert(operand) => {}
                    // A value that is recomputed comes from where it was made last.
                    (Some(lines), _) => {
                        let from = lines.iter().rfind(|&&line| line < at).unwrap_or(&lines[0]);
                        self.uses.entry(*from).or_default().insert(at);
                    }
                    (None, op @ (Op::Carried(_) | Op::Exit(_))) => {
                        let sources = of_slots.get(&op.slot()).into_iter().flatten();
                        let is_source = |id: &&NodeId| {
                            !matches!((op, &graph[**id].op), (Op::Exit(_), Op::Enter(_)))
                        };
                        pending.extend(sources.filter(is_source))
                    }
                    (None, _) => pending.extend(graph.operands(operand)),
                }
            }
        }
    }
}
