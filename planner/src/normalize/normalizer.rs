//! Builds a graph node by node. It applies the rules to each, and never makes the same one twice.

use std::collections::HashMap;

use super::{
    constants, dead_code, fusion, identities, lists,
    rule::{Rule, Simpler},
    tensor_level::expanded_operand,
    uniform_weights,
};
use crate::{ColumnLevel, Domain, Extra, Graph, Kind, Node, NodeId, Op, Scope, Side};

const RULES: [Rule; 5] =
    [constants::fold, lists::fold, identities::remove, uniform_weights::drop, fusion::fuse];

/// All the axes of a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub kind: Kind,
    pub extra: Option<Extra>,
}

impl Shape {
    pub const SCALAR: Self = Self::plain(Kind::Scalar);
    pub const PER_ROW: Self = Self::plain(Kind::PerRow);
    pub const PER_COLUMN: Self = Self::plain(Kind::PerColumn);
    pub const STACK: Self = Self::plain(Kind::Stack);

    /// Without an extra axis.
    pub const fn plain(kind: Kind) -> Self {
        Self { kind, extra: None }
    }

    pub fn of(node: &Node) -> Self {
        Self { kind: node.kind, extra: node.extra }
    }
}

/// All that tells one node from another.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct NodeKey {
    pub op: Op,
    pub operands: Vec<NodeId>,
    pub shape: Shape,
    pub domain: Domain,
    pub scope: Scope,
    /// A level that it has whatever its operands.
    pub level: Option<ColumnLevel>,
}

/// A value here has only the axes along which it varies, and is spread where more are needed.
#[derive(Default)]
pub(crate) struct Normalizer {
    pub graph: Graph,
    known: HashMap<NodeKey, NodeId>,
}

impl Normalizer {
    /// Adds a node whose axes follow from its operands.
    pub fn add(&mut self, mut op: Op, mut operands: Vec<NodeId>) -> NodeId {
        while let Some(simpler) = RULES.iter().find_map(|rule| rule(&self.graph, &op, &operands)) {
            match simpler {
                Simpler::Existing(node) => return node,
                Simpler::New(new_op, new_operands) => {
                    op = new_op;
                    operands = new_operands;
                }
            }
        }
        if let Some(expanded) = self.at_tensor_level(&op, &operands) {
            return expanded;
        }
        if let Op::PerRow(_) = op {
            let each = self.shaped(op, operands, Shape::PER_ROW, 0);
            return self.expanded(each);
        }
        let all = operands.iter().fold(Kind::Scalar, |kind, &id| kind.join(self.graph[id].kind));
        let extra = operands.iter().find_map(|&id| self.graph[id].extra);
        let shape = match op {
            Op::AcrossRows { .. } => {
                Shape { kind: Kind::with_axes(false, all.has_columns()), extra }
            }
            Op::WithinRows(_) => Shape { kind: Kind::with_axes(all.has_rows(), false), extra },
            Op::AlongExtra(_) | Op::AcrossExtra { .. } => Shape::plain(all),
            Op::PerTensor(_) => Shape::PER_COLUMN,
            Op::List { parameter, ref numbers } => {
                let list = Extra::List { parameter, length: numbers.len() as u64, groups: None };
                Shape { kind: Kind::Scalar, extra: Some(list) }
            }
            _ => Shape { kind: all, extra },
        };
        self.shaped(op, operands, shape, 0)
    }

    /// Adds a node in the innermost of `scope` and the scopes of its operands.
    pub fn shaped(&mut self, op: Op, operands: Vec<NodeId>, shape: Shape, scope: Scope) -> NodeId {
        let scope = operands.iter().fold(scope, |scope, &id| scope.max(self.graph[id].scope));
        let domain = operands.first().map_or(Domain::Computed, |&first| self.graph[first].domain);
        self.intern(NodeKey { op, operands, shape, domain, scope, level: None })
    }

    /// The same for a node that has no columns, and a level of its own.
    pub fn leveled(
        &mut self,
        op: Op,
        operands: Vec<NodeId>,
        kind: Kind,
        level: ColumnLevel,
        scope: Scope,
    ) -> NodeId {
        let scope = operands.iter().fold(scope, |scope, &id| scope.max(self.graph[id].scope));
        let shape = Shape::plain(Kind::with_axes(kind.has_rows(), false));
        self.intern(NodeKey {
            op,
            operands,
            shape,
            domain: Domain::Computed,
            scope,
            level: Some(level),
        })
    }

    /// Adds a node of another graph as it is, with these operands and without its name.
    pub fn copy(&mut self, node: &Node, operands: Vec<NodeId>) -> NodeId {
        self.intern(NodeKey {
            op: node.op.clone(),
            operands,
            shape: Shape::of(node),
            domain: node.domain,
            scope: node.scope,
            level: Some(node.level),
        })
    }

    /// The node with this key, which is added if there is none yet.
    pub(super) fn intern(&mut self, mut key: NodeKey) -> NodeId {
        let level = key.level.unwrap_or_else(|| self.level(&key));
        key.level = Some(level);
        if let Some(&id) = self.known.get(&key) {
            return id;
        }
        let Shape { kind, extra } = key.shape;
        let node = Node {
            op: key.op.clone(),
            kind,
            level,
            extra,
            scope: key.scope,
            domain: key.domain,
            name: None,
            place: None,
        };
        let id = self.graph.add(node, &key.operands);
        self.known.insert(key, id);
        id
    }

    fn level(&self, key: &NodeKey) -> ColumnLevel {
        let of_operands = key.operands.iter().map(|&id| self.graph[id].level);
        let mut of_tensors = of_operands.filter(|level| matches!(level, ColumnLevel::Tensor(_)));
        match &key.op {
            Op::WithinRows(reduction) => reduction.level,
            _ if key.shape.kind.has_columns() => ColumnLevel::Column,
            Op::PerTensor(numbers) => ColumnLevel::Tensor(numbers.len() as u64),
            Op::PerRow(known) if known.tensors() > 1 => ColumnLevel::Tensor(known.tensors() as u64),
            _ => of_tensors.next().unwrap_or(ColumnLevel::None),
        }
    }

    /// Gives a node the name and the place that it lacks. A constant is shown as its number, and gets neither.
    pub fn annotate(&mut self, id: NodeId, name: Option<&str>, place: Option<&str>) {
        if self.graph.constant(id).is_some() {
            return;
        }
        // What is computed is the value for each tensor.
        let is_expanded = self.graph[id].op == Op::Expand;
        let id = if is_expanded { expanded_operand(&self.graph, id) } else { id };
        if let Some(name) = name {
            self.graph.name(id, name);
        }
        if let Some(place) = place {
            self.graph.locate(id, place);
        }
    }

    pub fn constant(&mut self, value: f64) -> NodeId {
        self.add(Op::Constant(value.into()), vec![])
    }

    /// Repeats a value along the axes of `shape` that it lacks.
    pub fn spread(&mut self, node: NodeId, shape: Shape) -> NodeId {
        if Shape::of(&self.graph[node]) == shape {
            return node;
        }
        self.shaped(Op::Spread, vec![node], shape, 0)
    }

    /// Turns the `rows` rows of a value into an extra axis.
    pub fn gather(&mut self, node: NodeId, rows: u64) -> NodeId {
        let Node { kind, extra, .. } = self.graph[node];
        let extra =
            extra.map_or(Extra::Peers(rows), |it| Extra::Matrix(Side::Rows(rows), it.side()));
        let shape = Shape { kind: Kind::with_axes(false, kind.has_columns()), extra: Some(extra) };
        self.shaped(Op::Gather, vec![node], shape, 0)
    }

    pub fn finish(self) -> Graph {
        dead_code::remove(&self.graph)
    }
}
