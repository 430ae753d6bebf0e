//! The data-flow graph of a whole program.
//!
//! It has no cycles. The nodes of a loop's body have its [`Scope`], and a value goes from one
//! iteration to the next through a [`Slot`](crate::Slot). Any other node has the innermost scope of
//! its operands, so what a loop does not change is outside it.

use std::{fmt, ops::Index};

use itertools::Itertools;
use petgraph::{
    Direction,
    graph::{DiGraph, NodeIndex},
    visit::EdgeRef,
};
use serde::{Deserialize, Serialize};

use crate::{Axis, Binary, ColumnLevel, Domain, Extra, Kind, Known, Number, Op, Scope};

/// A node's position in its graph. Operands come before what they feed.
pub type NodeId = usize;

/// One value of a program, or one of its goals.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Its axes.
    pub kind: Kind,
    /// How finely it divides the columns.
    pub level: ColumnLevel,
    /// Its further axis.
    pub extra: Option<Extra>,
    /// The innermost loop that it is in.
    pub scope: Scope,
    /// Which columns it has or reduces.
    pub domain: Domain,
    /// What the program calls it.
    pub name: Option<String>,
    /// For an aggregate or a loop of a parsed program, its file and line.
    pub place: Option<String>,
}

impl Node {
    /// The numbers that it has at each place of its [`Kind`]: one for each place of its extra axis,
    /// and of those one for each tensor if that is its level.
    pub fn breadth(&self) -> u64 {
        self.extra.map_or(1, Extra::length).saturating_mul(self.level.tensors())
    }

    /// Whether it has an axis that its [`Kind`] does not tell.
    pub fn is_broad(&self) -> bool {
        self.extra.is_some() || matches!(self.level, ColumnLevel::Tensor(_))
    }

    /// Whether each task of a sweep along this axis has a part of it to itself.
    pub fn is_along(&self, axis: Axis) -> bool {
        match axis {
            Axis::Rows => self.kind.has_rows() || self.op == Op::Gather,
            Axis::Columns => self.kind.has_columns(),
        }
    }
}

/// A rewrite that made a graph. Its results may differ from the program's own by rounding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rewrite {
    /// Loops work on the products of the rows with each other.
    Gram,
    /// Loops work on the products of the columns with each other.
    Covariance,
    /// Chains of products of matrices are multiplied in another order.
    ProductOrder,
}

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gram => {
                "the Gram form, in which loops work on the products of the rows with each other"
            }
            Self::Covariance => {
                "the covariance form, in which loops work on the products of the columns with each other"
            }
            Self::ProductOrder => {
                "another order of products, which multiplies what is small or does not change first"
            }
        })
    }
}

/// A variable that a rewrite carries in another form.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Substitution {
    /// Its name in the program.
    pub variable: String,
    /// Its value, in terms of what is carried in its place.
    pub formula: String,
}

/// Nodes, with an edge from each operand to its consumer that holds the operand's position.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Graph {
    nodes: DiGraph<Node, usize>,
    /// What made it out of the program as it was written.
    pub rewrite: Option<Rewrite>,
    /// What that did to the program's variables.
    pub substitutions: Vec<Substitution>,
}

impl Graph {
    pub(crate) fn add(&mut self, node: Node, operands: &[NodeId]) -> NodeId {
        let index = self.nodes.add_node(node);
        // petgraph lists a node's edges from the last added to the first.
        for (position, &operand) in operands.iter().enumerate().rev() {
            self.nodes.add_edge(NodeIndex::new(operand), index, position);
        }
        index.index()
    }

    pub(crate) fn name(&mut self, id: NodeId, name: &str) {
        self.nodes[NodeIndex::new(id)].name.get_or_insert_with(|| name.into());
    }

    pub(crate) fn locate(&mut self, id: NodeId, place: &str) {
        self.nodes[NodeIndex::new(id)].place.get_or_insert_with(|| place.into());
    }

    /// Every node, operands first.
    pub fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.nodes.node_count()
    }

    /// A node's operands, in order.
    pub fn operands(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        self.nodes.neighbors_directed(NodeIndex::new(id), Direction::Incoming).map(NodeIndex::index)
    }

    /// The nodes that have this one as an operand.
    pub fn consumers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes.neighbors_directed(NodeIndex::new(id), Direction::Outgoing).map(NodeIndex::index)
    }

    /// The value of a node that is a constant.
    pub fn constant(&self, id: NodeId) -> Option<f64> {
        if let Op::Constant(number) = self[id].op { Some(number.get()) } else { None }
    }

    /// The numbers of a node that is a list.
    pub fn list(&self, id: NodeId) -> Option<&[Number]> {
        if let Op::List { numbers, .. } = &self[id].op { Some(numbers) } else { None }
    }

    /// The results that an aggregate across rows has for each group and column, if that is not simply one: one
    /// for each number of a list, or for each weight of a row.
    pub fn results(&self, id: NodeId) -> Option<u64> {
        let Op::AcrossRows { .. } = self[id].op else { return None };
        if let Some(weights) = self.weight_matrix(id) {
            return Some(self[weights].breadth());
        }
        self.operands(id).find_map(|operand| Some(self.list(operand)?.len() as u64))
    }

    /// The number of groups, if a node is an aggregate by groups.
    pub fn groups(&self, id: NodeId) -> Option<u64> {
        let Op::AcrossRows { is_grouped: true, .. } = self[id].op else { return None };
        Some(self[id].breadth() / self.results(id).unwrap_or(1))
    }

    /// The value in one tensor of a node that is known before any data is read, and the same for all rows.
    pub fn known(&self, id: NodeId, tensor: usize) -> Option<f64> {
        if let Op::PerTensor(numbers) = &self[id].op {
            Some(numbers[tensor].get())
        } else {
            self.constant(id)
        }
    }

    /// All the numbers of a node, if they are known before any data is read.
    pub(crate) fn numbers(&self, id: NodeId) -> Option<Known> {
        match &self[id].op {
            &Op::Constant(number) => Some(Known::of_all_rows(&[number])),
            Op::PerTensor(numbers) => Some(Known::of_all_rows(numbers)),
            Op::PerRow(known) => Some(known.clone()),
            Op::Expand => self.numbers(self.operands(id).next()?),
            _ => None,
        }
    }

    /// The parameters of a reduction within rows.
    pub fn parameters(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.operands(id).skip(self[id].op.reduction().map_or(usize::MAX, |it| it.operand_count()))
    }

    /// The weights of an aggregate across rows that has one for each row.
    pub fn weights(&self, id: NodeId) -> Option<NodeId> {
        self.any_weights(id).filter(|&weights| self[weights].extra.is_none())
    }

    /// The weights of one that has several for each row.
    pub fn weight_matrix(&self, id: NodeId) -> Option<NodeId> {
        self.any_weights(id).filter(|&weights| self[weights].extra.is_some())
    }

    fn any_weights(&self, id: NodeId) -> Option<NodeId> {
        match self[id].op {
            Op::AcrossRows { is_weighted: true, .. } => self.operands(id).nth(1),
            _ => None,
        }
    }

    /// Whether the weights of an aggregate are its own values, as in XᵀX.
    pub fn weighs_by_itself(&self, id: NodeId) -> bool {
        let Some(weights) = self.weight_matrix(id) else { return false };
        let values = self.operands(id).next();
        let is_gathered = self[weights].op == Op::GatherColumns;
        values == if is_gathered { self.operands(weights).next() } else { Some(weights) }
    }

    /// The terms of each sum of a product of matrices.
    pub(crate) fn terms(&self, product: NodeId) -> u64 {
        let (left, right) = self.operands(product).collect_tuple().expect("it has two factors");
        let [left, right, own] = [left, right, product].map(|id| self[id].breadth() as f64);
        // The breadths of the two have the terms twice, and the other sides once.
        (left * right / own).sqrt().round() as u64
    }

    /// The stack and the `per_row` factors, for a plain aggregate of their product.
    pub fn scaled_operands(&self, id: NodeId) -> Option<[NodeId; 2]> {
        let product = self.operands(id).exactly_one().ok()?;
        let is_product = matches!(self[id].op, Op::AcrossRows { .. })
            && self[product].op == Op::Binary(Binary::Multiply);
        if !is_product {
            return None;
        }
        let of_kind = |kind| self.operands(product).find(|&it| self[it].kind == kind);
        Some([of_kind(Kind::Stack)?, of_kind(Kind::PerRow)?])
    }

    /// Whether a pairwise reduction is of a stack with its own rows.
    pub fn is_symmetric(&self, id: NodeId) -> bool {
        self.operands(id).collect_tuple().is_some_and(|(stack, partners)| {
            self[partners].op == Op::Gather && self.operands(partners).eq([stack])
        })
    }

    /// The node of a scope that ends its loop early.
    pub fn until(&self, scope: Scope) -> Option<NodeId> {
        self.ids().find(|&id| self[id].op == Op::Until && self[id].scope == scope)
    }

    /// Whether there is a loop.
    pub fn has_loop(&self) -> bool {
        self.ids().any(|id| matches!(self[id].op, Op::Repeat(_)))
    }

    /// Whether some value depends on the place that a row has among the others.
    pub fn numbers_rows(&self) -> bool {
        self.ids().any(|id| {
            matches!(self[id].op, Op::Index | Op::Random | Op::PerRow(_))
                && self[id].kind.has_rows()
                || matches!(self[id].op, Op::Gather | Op::Scatter)
                || matches!(self[id].extra, Some(Extra::Peers(_)))
        })
    }

    /// Whether a draw of noise that `is_chosen` goes into a node that `is_goal`.
    pub fn has_draw_for(
        &self,
        is_chosen: impl Fn(&Node) -> bool,
        is_goal: impl Fn(&Node) -> bool,
    ) -> bool {
        let mut is_noisy = Vec::new();
        for id in self.ids() {
            let is_draw = matches!(self[id].op, Op::Gaussian(_)) && is_chosen(&self[id]);
            is_noisy.push(is_draw || self.operands(id).any(|operand| is_noisy[operand]));
        }
        self.ids().any(|id| is_noisy[id] && is_goal(&self[id]))
    }

    /// The input that is a factor of the weights of every aggregate across the computed rows, if
    /// there is one. A row to which it gives 0 can affect only outputs that have rows themselves.
    pub fn common_weights(&self) -> Option<usize> {
        let draws_for_rows =
            |id: NodeId| matches!(self[id].op, Op::Gaussian(_)) && self[id].kind.has_rows();
        if self.numbers_rows() || self.ids().any(draws_for_rows) {
            return None;
        }
        // For each node, the `per_row` input that is a factor of it.
        let mut factors: Vec<Option<usize>> = Vec::new();
        for id in self.ids() {
            let mut operands = self.operands(id).map(|operand| factors[operand]);
            factors.push(match self[id].op {
                Op::Input(input) if self[id].kind == Kind::PerRow => Some(input),
                Op::Binary(Binary::Multiply) => operands.find_map(|factor| factor),
                Op::Binary(Binary::Divide) => operands.next().flatten(),
                _ => None,
            });
        }
        let across = self.ids().filter(|&id| {
            matches!(self[id].op, Op::AcrossRows { .. }) && self[id].domain == Domain::Computed
        });
        across.map(|id| factors[self.weights(id)?]).all_equal_value().ok()?
    }

    /// The part of it that works on the columns of one domain.
    pub fn of_domain(&self, domain: Domain) -> Self {
        self.retaining(&self.ids().map(|id| self[id].domain == domain).collect_vec())
    }

    /// The same nodes, for so many tensors.
    pub(crate) fn with_tensors(&self, count: u64) -> Self {
        let mut graph = self.clone();
        for node in graph.nodes.node_weights_mut() {
            if let ColumnLevel::Tensor(tensors) = &mut node.level {
                *tensors = count;
            }
        }
        graph
    }

    /// The graph with only these nodes.
    pub(crate) fn retaining(&self, is_kept: &[bool]) -> Self {
        let node = |index: NodeIndex, node: &Node| is_kept[index.index()].then(|| node.clone());
        let nodes = self.nodes.filter_map(node, |_, &at| Some(at));
        Self { nodes, rewrite: self.rewrite, substitutions: self.substitutions.clone() }
    }

    pub(crate) fn edges(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        self.nodes.edge_references().map(|edge| (edge.source().index(), edge.target().index()))
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[NodeIndex::new(id)]
    }
}
