//! A plan as a file: the choices that the search made, which are made again through the checks.
//!
//! Nodes are numbered without the constants, so a pinned plan outlives a change of a parameter's
//! value as long as the graph keeps its shape.

mod replay;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Axis, Configuration, Exec, Extra, Format, Graph, Location, NodeId, Op, Order, Plan, Rewrite,
    Statistics, Strategy, Sweep, Work,
    normalize::needed_by,
    stored::{StoredFormat, checksum},
};

const FORMAT: StoredFormat = StoredFormat { kind: "aggplan plan", version: 2 };

/// The choices of a plan, apart from any budget, machine or file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pinned {
    /// A checksum of the graph's shape.
    program: u32,
    /// The [identity](crate::language::Program::identity) of the program. Version 1 has none.
    pub identity: Option<u32>,
    inputs: Vec<Input>,
    rewrite: Option<Rewrite>,
    staging: Option<Location>,
    strategy: Strategy,
    work: Vec<Pin>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Input {
    name: String,
    shape: String,
    layout: Layout,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Layout {
    SeparateRows,
    RowMajor,
    ColumnMajor,
    SparseRows,
}

impl Layout {
    fn words(self) -> &'static str {
        match self {
            Self::SeparateRows => "rows that are stored apart",
            Self::RowMajor => "an array in row-major order",
            Self::ColumnMajor => "arrays in column-major order",
            Self::SparseRows => "sparse rows",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pin {
    Pass {
        axis: Axis,
        targets: Vec<usize>,
        sweep: Sweep,
        format: Format,
        block: [u64; 2],
        exec: Exec,
        threads: usize,
        /// Only on the cluster is it a choice.
        task_length: Option<u64>,
        group_slices: u64,
    },
    Loop {
        node: usize,
        body: Vec<Pin>,
    },
}

/// The nodes that are not constants, and that the program itself needs.
fn needed(graph: &Graph) -> Vec<NodeId> {
    let is_needed = needed_by(graph, |op| matches!(op, Op::Output(_) | Op::Check { .. }));
    graph.ids().filter(|&id| is_needed[id] && graph.constant(id).is_none()).collect()
}

/// Those nodes, and then the ones that only a guard needs, so that a new guard changes no number.
fn numbered(graph: &Graph) -> Vec<NodeId> {
    let variables = graph.ids().filter(|&id| graph.constant(id).is_none());
    needed(graph).into_iter().chain(variables).unique().collect()
}

fn number(ids: &[NodeId], node: NodeId) -> usize {
    ids.iter().position(|&id| id == node).expect("a plan does no work on a constant")
}

/// A staging may be what counts the groups.
fn shape_of(graph: &Graph, statistics: &Statistics) -> u32 {
    let ids = needed(graph);
    let nodes = ids.iter().map(|&id| {
        let (node, operands) =
            (&graph[id], graph.operands(id).map(|it| ids.binary_search(&it).ok()));
        // The number of peers is that of the rows whose weight is not 0.
        let groups = node.extra.map(|extra| {
            if let (Extra::Groups(count), None) = (extra, &statistics.staging) { count } else { 0 }
        });
        json!([node.op.without_message(), node.kind, groups, node.scope, operands.collect_vec()])
    });
    checksum(&nodes.collect())
}

fn inputs(graph: &Graph, statistics: &Statistics) -> Vec<Input> {
    let input = |(&id, input): (&NodeId, &crate::InputStatistics)| {
        let layout = match input.order {
            Order::SeparateRows => Layout::SeparateRows,
            Order::AdjacentRows => Layout::RowMajor,
            Order::SparseRows(_) => Layout::SparseRows,
            Order::Columns | Order::TransposedRows(_) => Layout::ColumnMajor,
        };
        Input { name: graph.label(id), shape: input.shape.clone(), layout }
    };
    statistics.inputs.iter().map(input).collect()
}

impl Plan {
    /// Its choices, for the program of this identity.
    pub fn pinned(&self, identity: u32) -> Pinned {
        let (ids, mut strategy) = (numbered(&self.graph), self.strategy.clone());
        strategy.caches.iter_mut().for_each(|it| it.node = number(&ids, it.node));
        let (program, inputs) =
            (shape_of(&self.graph, &self.statistics), inputs(&self.graph, &self.statistics));
        Pinned {
            program,
            identity: Some(identity),
            inputs,
            rewrite: self.graph.rewrite,
            staging: self.statistics.staging.as_ref().map(|it| it.location),
            strategy,
            work: self.pins(&self.work, &ids),
        }
    }

    fn pins(&self, work: &[Work], ids: &[NodeId]) -> Vec<Pin> {
        let number = |node: NodeId| number(ids, node);
        let pin = |work: &Work| match work {
            Work::Loop(it) => {
                Some(Pin::Loop { node: number(it.node), body: self.pins(&it.body, ids) })
            }
            &Work::Node(id) => {
                let node = &self.nodes[id];
                let Configuration {
                    sweep,
                    format,
                    exec,
                    threads,
                    block_rows,
                    block_columns,
                    group_slices,
                    task_length,
                    ..
                } = node.configuration;
                let (axis, targets) =
                    (node.axis, node.targets.iter().copied().map(number).collect());
                let block = [block_rows, block_columns];
                node.schedule.scans_stack().then_some(Pin::Pass {
                    axis,
                    targets,
                    sweep,
                    format,
                    block,
                    exec,
                    threads,
                    task_length: (exec == Exec::Cluster).then_some(task_length),
                    group_slices,
                })
            }
        };
        work.iter().filter_map(pin).collect()
    }
}

impl Pinned {
    /// The text of its file.
    pub fn to_json(&self) -> String {
        let plan = json!(self);
        format!("{:#}\n", FORMAT.stamp(json!({ "checksum": checksum(&plan), "plan": plan })))
    }

    /// Reads the text of a file, or says why it cannot.
    pub fn from_json(text: &str) -> Result<Self, String> {
        let damaged = |cause: serde_json::Error| format!("the pinned plan is damaged: {cause}");
        let file: Value = serde_json::from_str(text).map_err(damaged)?;
        FORMAT.check(&file).map_err(|problem| format!("the pinned plan {problem}"))?;
        if file["checksum"] != checksum(&file["plan"]) {
            return Err("the pinned plan is damaged: its checksum is wrong".into());
        }
        Self::deserialize(&file["plan"]).map_err(damaged)
    }

    /// Whether it takes a stack in the sparse format.
    pub fn is_sparse(&self) -> bool {
        self.strategy.caches.iter().any(|caching| caching.density.is_some())
    }
}
