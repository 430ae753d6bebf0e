//! A plan as a file: the choices that the search made, which are made again through the checks.

mod replay;
mod shape;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Axis, Exec, Format, Graph, InputStatistics, Location, NodeId, Order, Plan, Rewrite, Statistics,
    Strategy, Sweep, Work,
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

fn number(ids: &[NodeId], node: NodeId) -> usize {
    ids.iter().position(|&id| id == node).expect("a plan does no work on a constant")
}

fn inputs(graph: &Graph, statistics: &Statistics) -> Vec<Input> {
    let input = |(&id, input): (&NodeId, &InputStatistics)| {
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
        let ids = shape::numbered(&self.graph);
        let mut strategy = self.strategy.clone();
        for caching in &mut strategy.caches {
            caching.node = number(&ids, caching.node);
        }
        Pinned {
            program: shape::checksum_of(&self.graph, &self.statistics),
            identity: Some(identity),
            inputs: inputs(&self.graph, &self.statistics),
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
                let configuration = &node.configuration;
                let is_on_cluster = configuration.exec == Exec::Cluster;
                node.schedule.scans_stack().then(|| Pin::Pass {
                    axis: node.axis,
                    targets: node.targets.iter().copied().map(number).collect(),
                    sweep: configuration.sweep,
                    format: configuration.format,
                    block: [configuration.block_rows, configuration.block_columns],
                    exec: configuration.exec,
                    threads: configuration.threads,
                    task_length: is_on_cluster.then_some(configuration.task_length),
                    group_slices: configuration.group_slices,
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
