//! Binds a program to a job's parameters, and normalizes it into a [`Graph`].
//!
//! What happens here always pays, so it is not costed: rules, common subexpressions, loop
//! invariants, dead code.

mod before_data;
mod bind;
mod bindings;
mod constants;
mod dead_code;
mod fusion;
mod identities;
mod tensors;
mod uniform_weights;

use std::collections::HashMap;

pub use bindings::{BindError, Binding, Bindings};
pub(crate) use dead_code::needed_by;

use crate::{Domain, Extra, Graph, Kind, Node, NodeId, Op, Scope};

/// A rule looks at a node that is about to be added, and may give a simpler one in its place.
type Rule = fn(&Graph, &Op, &[NodeId]) -> Option<Simpler>;

const RULES: [Rule; 4] = [constants::fold, identities::remove, uniform_weights::drop, fusion::fuse];

enum Simpler {
    Existing(NodeId),
    New(Op, Vec<NodeId>),
}

/// All the axes of a value.
pub(crate) type Shape = (Kind, Option<Extra>);

/// A value here has only the axes along which it varies, and is spread where more are needed.
#[derive(Default)]
pub(crate) struct Normalizer {
    pub graph: Graph,
    known: HashMap<(Op, Vec<NodeId>, Shape, Domain, Scope), NodeId>,
}

impl Normalizer {
    /// Adds a node whose axes follow from its operands.
    pub fn add(&mut self, mut op: Op, mut operands: Vec<NodeId>) -> NodeId {
        while let Some(simpler) = RULES.iter().find_map(|rule| rule(&self.graph, &op, &operands)) {
            match simpler {
                Simpler::Existing(node) => return node,
                Simpler::New(new_op, new_operands) => (op, operands) = (new_op, new_operands),
            }
        }
        let all = operands.iter().fold(Kind::Scalar, |kind, &id| kind.join(self.graph[id].kind));
        let extra = operands.iter().find_map(|&id| self.graph[id].extra);
        let shape = match op {
            Op::AcrossRows { .. } => (Kind::with_axes(false, all.has_columns()), extra),
            Op::WithinRow(_) | Op::Pairs(_) => (Kind::with_axes(all.has_rows(), false), extra),
            Op::AlongExtra(_) => (all, None),
            Op::PerTensor(_) => (Kind::PerColumn, None),
            _ => (all, extra),
        };
        self.shaped(op, operands, shape, 0)
    }

    /// Adds a node in the innermost of `scope` and the scopes of its operands.
    pub fn shaped(&mut self, op: Op, operands: Vec<NodeId>, shape: Shape, scope: Scope) -> NodeId {
        let scope = operands.iter().fold(scope, |scope, &id| scope.max(self.graph[id].scope));
        let domain = operands.first().map_or(Domain::Computed, |&first| self.graph[first].domain);
        self.intern((op, operands, shape, domain, scope))
    }

    pub fn intern(&mut self, key: (Op, Vec<NodeId>, Shape, Domain, Scope)) -> NodeId {
        let graph = &mut self.graph;
        *self.known.entry(key).or_insert_with_key(
            |&(ref op, ref operands, (kind, extra), domain, scope)| {
                let node =
                    Node { op: op.clone(), kind, extra, scope, domain, name: None, place: None };
                graph.add(node, operands)
            },
        )
    }

    pub fn constant(&mut self, value: f64) -> NodeId {
        self.add(Op::Constant(value.into()), vec![])
    }

    pub fn spread(&mut self, node: NodeId, shape: Shape) -> NodeId {
        if (self.graph[node].kind, self.graph[node].extra) == shape {
            return node;
        }
        self.shaped(Op::Spread, vec![node], shape, 0)
    }

    /// Turns the `rows` rows of a value into an extra axis.
    pub fn gather(&mut self, node: NodeId, rows: u64) -> NodeId {
        let Node { kind, extra, .. } = self.graph[node];
        let extra = if extra.is_some() { Extra::Pairs(rows) } else { Extra::Peers(rows) };
        self.shaped(
            Op::Gather,
            vec![node],
            (Kind::with_axes(false, kind.has_columns()), Some(extra)),
            0,
        )
    }

    pub fn finish(self) -> Graph {
        dead_code::remove(&self.graph)
    }
}
