//! A plan as a picture needs it: its values from top to bottom, the frames around them, and what feeds what.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;

use super::explanation::{title, title_of_class};
use crate::{Count, Graph, NodeId, Op, Plan, Work};

/// The values of one frame, past which the rest are counted.
const MOST_VALUES: usize = 24;

/// A box around some lines.
pub(super) struct Frame {
    /// Its class in the style sheet.
    pub class: &'static str,
    pub title: String,
    pub remark: String,
}

pub(super) enum Line {
    Open(Frame),
    Close,
    Value(NodeId),
    /// So many values that are left out.
    More(usize),
}

pub(super) struct Diagram {
    pub lines: Vec<Line>,
    /// For each line whose value is used, the lines that use it. An earlier one does so in the next iteration.
    pub uses: BTreeMap<usize, BTreeSet<usize>>,
}

impl Diagram {
    pub fn of(plan: &Plan) -> Self {
        let graph = &plan.graph;
        let mut lines = Vec::new();
        let inputs = Frame { class: "inputs", title: "Inputs".into(), remark: String::new() };
        add_frame(&mut lines, inputs, plan.statistics.inputs.keys().copied().collect());
        add_work(&mut lines, plan, &plan.work);
        let shown: BTreeSet<_> = values(&lines).map(|(_, id)| id).collect();
        let is_left = |id: &NodeId| matches!(graph[*id].op, Op::Output(_)) && !shown.contains(id);
        let scalars = graph.ids().filter(is_left).collect_vec();
        if !scalars.is_empty() {
            let frame = Frame { class: "step", title: "Scalars".into(), remark: String::new() };
            add_frame(&mut lines, frame, scalars);
        }
        Self { uses: uses(&lines, graph), lines }
    }
}

/// The position and the node of each line that is a value.
fn values(lines: &[Line]) -> impl Iterator<Item = (usize, NodeId)> {
    lines.iter().enumerate().filter_map(|(at, line)| match *line {
        Line::Value(id) => Some((at, id)),
        _ => None,
    })
}

fn add_frame(lines: &mut Vec<Line>, frame: Frame, values: Vec<NodeId>) {
    lines.push(Line::Open(frame));
    lines.extend(values.iter().copied().take(MOST_VALUES).map(Line::Value));
    if values.len() > MOST_VALUES {
        lines.push(Line::More(values.len() - MOST_VALUES));
    }
    lines.push(Line::Close);
}

fn add_work(lines: &mut Vec<Line>, plan: &Plan, work: &[Work]) {
    for work in work {
        match work {
            &Work::Node(id) => {
                let node = &plan.nodes[id];
                let frame = Frame {
                    class: if node.schedule.scans_stack() { "pass" } else { "step" },
                    title: title(plan, id),
                    remark: node.configuration.to_string(),
                };
                let values = node.shown(&plan.graph).chain(node.schedule.outputs()).unique();
                add_frame(lines, frame, values.collect());
            }
            Work::Loop(repeat) => {
                let about = if repeat.is_estimate { "about " } else { "" };
                let count = format!("{about}{}", Count(repeat.iterations).of("iteration"));
                let remark = match &plan.graph[repeat.node].place {
                    Some(place) => format!("{place}, {count}"),
                    None => count,
                };
                lines.push(Line::Open(Frame { class: "loop", title: "Loop".into(), remark }));
                add_work(lines, plan, &repeat.body);
                lines.push(Line::Close);
            }
            Work::Tensors(sweep) => {
                for class in &sweep.classes {
                    let remark = class.regime.to_string();
                    lines.push(Line::Open(Frame {
                        class: "loop",
                        title: title_of_class(class),
                        remark,
                    }));
                    add_work(lines, plan, &class.body);
                    lines.push(Line::Close);
                }
            }
            Work::Convert(_) | Work::Release(_) => {}
        }
    }
}

/// Joins each value to the nearest shown ones that it is made of.
fn uses(lines: &[Line], graph: &Graph) -> BTreeMap<usize, BTreeSet<usize>> {
    let mut lines_of_node = vec![Vec::new(); graph.ids().len()];
    for (at, id) in values(lines) {
        lines_of_node[id].push(at);
    }
    let sources = sources(graph);
    let mut uses = BTreeMap::<usize, BTreeSet<usize>>::new();
    for (at, id) in values(lines) {
        let mut pending = graph.operands(id).collect_vec();
        let mut seen = BTreeSet::new();
        while let Some(operand) = pending.pop() {
            if !seen.insert(operand) {
                continue;
            }
            let made_at = &lines_of_node[operand];
            if let Some(first) = made_at.first() {
                // A value that is recomputed comes from where it was made last.
                let from = made_at.iter().rfind(|&&line| line < at).unwrap_or(first);
                uses.entry(*from).or_default().insert(at);
            } else {
                pending.extend(&sources[operand]);
            }
        }
    }
    uses
}

/// For each node, those that its value comes from: its operands, or what is stored in its slot.
fn sources(graph: &Graph) -> Vec<Vec<NodeId>> {
    let with_op: HashMap<&Op, NodeId> = graph.ids().map(|id| (&graph[id].op, id)).collect();
    let find = |op: &Op| with_op.get(op).copied();
    let of_node = |id: NodeId| match graph[id].op {
        Op::Carried(slot) => [Op::Enter(slot), Op::Next(slot)].iter().filter_map(find).collect(),
        Op::Exit(slot) => find(&Op::Next(slot)).into_iter().collect(),
        _ => graph.operands(id).collect(),
    };
    graph.ids().map(of_node).collect()
}
