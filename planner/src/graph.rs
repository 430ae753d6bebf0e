//! The data-flow graph of a whole program.

use std::{fmt, ops::Index};

use itertools::Itertools;
use petgraph::{
    Direction,
    graph::{DiGraph, NodeIndex},
    visit::{Dfs, EdgeRef, Reversed},
};
use serde::{Deserialize, Serialize};

use crate::{Binary, Unary, WithinRow};

/// A node's position in its graph. Operands come before what they feed.
pub type NodeId = usize;

/// The axes of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// One number.
    Scalar,
    /// A number for each row.
    PerRow,
    /// A number for each column.
    PerColumn,
    /// Rows by columns.
    Stack,
}

impl Kind {
    pub(crate) fn with_axes(has_rows: bool, has_columns: bool) -> Self {
        match (has_rows, has_columns) {
            (false, false) => Self::Scalar,
            (true, false) => Self::PerRow,
            (false, true) => Self::PerColumn,
            (true, true) => Self::Stack,
        }
    }

    /// Whether it has the axis of rows.
    pub fn has_rows(self) -> bool {
        matches!(self, Self::PerRow | Self::Stack)
    }

    /// Whether it has the axis of columns.
    pub fn has_columns(self) -> bool {
        matches!(self, Self::PerColumn | Self::Stack)
    }

    /// The kind with the axes of both.
    pub(crate) fn join(self, other: Self) -> Self {
        Self::with_axes(
            self.has_rows() | other.has_rows(),
            self.has_columns() | other.has_columns(),
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scalar => "scalar",
            Self::PerRow => "per_row",
            Self::PerColumn => "per_column",
            Self::Stack => "stack",
        })
    }
}

/// Which tensors of a stack a value's columns are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Domain {
    /// Those that the program works on.
    Computed,
    /// The integers that `stack(integers = carry)` keeps out of it.
    Carried,
}

/// A constant, compared and stored by its bits so that 0 and -0 stay apart and JSON can hold `inf`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Number(u64);

impl Number {
    /// Its value.
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self(value.to_bits())
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            value if value == 0.0 || (1e-4..1e16).contains(&value.abs()) => write!(f, "{value}"),
            value => write!(f, "{value:e}"),
        }
    }
}

/// What a node computes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// The program's input at this position.
    Input(usize),
    /// A scalar that is known before any data is read.
    Constant(Number),
    /// Its operand, repeated along the axes that it lacks.
    Spread,
    /// An element-wise operator.
    Unary(Unary),
    /// An element-wise operator.
    Binary(Binary),
    /// The second operand where the first is not 0, and the third elsewhere.
    Where,
    /// `(x - shift) * scale` in one kernel, for a stack, a `per_column` and a `per_row` or scalar.
    ShiftScale,
    /// A registered aggregator. The operands are the values, the weights, then the parameters.
    AcrossRows {
        /// Its name in the registry.
        uri: String,
        /// Whether there is an operand of weights.
        is_weighted: bool,
        /// The names of the last operands.
        parameters: Vec<String>,
    },
    /// A reduction within each row.
    WithinRow(WithinRow),
    /// Writes its operand to the program's output at this position.
    Output(usize),
    /// `require` or `warn`. The operands are the condition, then the numbers in the message.
    Check {
        /// Whether a false condition is an error. If not, a true one is a warning.
        is_required: bool,
        /// The text before, between and after the numbers.
        message: Vec<String>,
    },
}

impl Op {
    /// Whether it reduces an axis.
    pub fn is_aggregate(&self) -> bool {
        matches!(self, Self::AcrossRows { .. } | Self::WithinRow(_))
    }

    /// Whether it is one of the things that a run is for.
    pub fn is_goal(&self) -> bool {
        matches!(self, Self::Output(_) | Self::Check { .. })
    }

    /// For a check whose operands have these values, its message if it has one to give.
    pub fn complaint(&self, operands: &[f64]) -> Option<String> {
        let Self::Check { is_required, message } = self else { return None };
        let numbers = operands[1..].iter().map(|&value| Number::from(value).to_string());
        // A condition that is NaN has not been shown to be harmless.
        let complains = operands[0].is_nan() || (operands[0] == 0.0) == *is_required;
        complains.then(|| message.iter().cloned().interleave(numbers).collect())
    }
}

/// One value of a program, or one of its goals.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Its axes.
    pub kind: Kind,
    /// Which columns it has or reduces.
    pub domain: Domain,
    /// What the program calls it.
    pub name: Option<String>,
    /// For an aggregate of a parsed program, its file and line.
    pub place: Option<String>,
}

/// Nodes, with an edge from each operand to its consumer that holds the operand's position.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Graph(DiGraph<Node, usize>);

impl Graph {
    pub(crate) fn add(&mut self, node: Node, operands: &[NodeId]) -> NodeId {
        let index = self.0.add_node(node);
        // petgraph lists a node's edges from the last added to the first.
        for (position, &operand) in operands.iter().enumerate().rev() {
            self.0.add_edge(NodeIndex::new(operand), index, position);
        }
        index.index()
    }

    pub(crate) fn name(&mut self, id: NodeId, name: &str) {
        self.0[NodeIndex::new(id)].name.get_or_insert_with(|| name.into());
    }

    pub(crate) fn locate(&mut self, id: NodeId, place: &str) {
        self.0[NodeIndex::new(id)].place.get_or_insert_with(|| place.into());
    }

    /// Every node, operands first.
    pub fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.0.node_count()
    }

    /// A node's operands, in order.
    pub fn operands(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        self.0.neighbors_directed(NodeIndex::new(id), Direction::Incoming).map(NodeIndex::index)
    }

    /// The nodes that have this one as an operand.
    pub fn consumers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.0.neighbors_directed(NodeIndex::new(id), Direction::Outgoing).map(NodeIndex::index)
    }

    /// The value of a node that is a constant.
    pub fn constant(&self, id: NodeId) -> Option<f64> {
        if let Op::Constant(number) = self[id].op { Some(number.get()) } else { None }
    }

    /// The weights of a weighted aggregate.
    pub fn weights(&self, id: NodeId) -> Option<NodeId> {
        let is_weighted = matches!(self[id].op, Op::AcrossRows { is_weighted: true, .. });
        self.operands(id).nth(1).filter(|_| is_weighted)
    }

    /// The input that weighs every aggregate across the computed rows, if there is one. A row to
    /// which it gives 0 can affect only outputs that have rows themselves.
    pub fn common_weights(&self) -> Option<usize> {
        let across = self.ids().filter(|&id| {
            matches!(self[id].op, Op::AcrossRows { .. }) && self[id].domain == Domain::Computed
        });
        let weights = across.map(|id| self.weights(id)).all_equal_value().ok()??;
        if let Op::Input(input) = self[weights].op { Some(input) } else { None }
    }

    /// The graph without the nodes that no goal needs.
    pub(crate) fn without_dead_code(&self) -> Self {
        let upstream = Reversed(&self.0);
        let mut search = Dfs::empty(upstream);
        search.stack.extend(self.0.node_indices().filter(|&index| self.0[index].op.is_goal()));
        while search.next(upstream).is_some() {}
        let is_live = |index: NodeIndex| search.discovered[index.index()];
        Self(
            self.0
                .filter_map(|index, node| is_live(index).then(|| node.clone()), |_, &at| Some(at)),
        )
    }

    pub(crate) fn edges(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        self.0.edge_references().map(|edge| (edge.source().index(), edge.target().index()))
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.0[NodeIndex::new(id)]
    }
}
