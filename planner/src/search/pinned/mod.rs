//! A plan as a file: the choices that the search made, which are made again through the checks.

mod replay;
mod shape;
mod version_1;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Graph, InputStatistics, Location, NodeId, Order, Plan, Rewrite, Statistics,
    copies::SparseStack,
    pins::Pin,
    stored::{StoredFormat, checksum},
};

const FORMAT: StoredFormat = StoredFormat { kind: "aggplan plan", version: 4 };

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
    #[serde(default)]
    is_surveyed: bool,
    sparse: Option<SparseStack>,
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
        let mut pinned = Pinned {
            program: shape::checksum_of(&self.graph, &self.statistics),
            identity: Some(identity),
            inputs: inputs(&self.graph, &self.statistics),
            rewrite: self.graph.rewrite,
            staging: self.statistics.staging.as_ref().map(|it| it.location),
            is_surveyed: self.statistics.is_surveyed(),
            sparse: self.sparse,
            work: self.pins.clone(),
        };
        pinned.each_node(&mut |node| *node = number(&ids, *node));
        pinned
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
        if file["plan"].get("strategy").is_some() {
            return Ok(version_1::OldPlan::deserialize(&file["plan"]).map_err(damaged)?.migrated());
        }
        Self::deserialize(&file["plan"]).map_err(damaged)
    }

    /// The same choices, tied to the program alone.
    pub(super) fn for_any_size(self) -> Self {
        Self { inputs: Vec::new(), ..self }
    }

    /// Whether it takes a stack in the sparse format.
    pub fn is_sparse(&self) -> bool {
        self.sparse.is_some()
    }

    /// Visits every node that it names.
    fn each_node(&mut self, visit: &mut dyn FnMut(&mut NodeId)) {
        if let Some(stack) = &mut self.sparse {
            visit(&mut stack.node);
        }
        self.work.iter_mut().for_each(|pin| pin.each_node(visit));
    }
}
