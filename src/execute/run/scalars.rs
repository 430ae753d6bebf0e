//! The scalars of a run that are known so far.

use std::collections::BTreeMap;

use aggplan_aggregators::Tile;
use aggplan_planner::{ColumnLevel, Graph, Kind, NodeId, Op, Scope};

use crate::Tensor;

pub(in crate::execute) struct Scalars {
    /// An output or a check has the value 0 once it is done.
    values: Vec<Option<Tensor>>,
    by_scope: BTreeMap<Scope, Vec<NodeId>>,
}

impl Scalars {
    pub(super) fn new(graph: &Graph) -> Self {
        let mut by_scope = BTreeMap::<_, Vec<_>>::new();
        for id in graph.ids().filter(|&id| graph[id].kind == Kind::Scalar) {
            by_scope.entry(graph[id].scope).or_default().push(id);
        }
        Self {
            values: graph.ids().map(|id| graph.constant(id).map(Tensor::scalar)).collect(),
            by_scope,
        }
    }

    /// Those that hold for every tensor.
    pub(super) fn of_pack(&self, graph: &Graph) -> Self {
        let value =
            |id: NodeId| if graph[id].level == ColumnLevel::None { self.tensor(id) } else { None };
        Self { values: graph.ids().map(value).collect(), by_scope: self.by_scope.clone() }
    }

    /// The scalar nodes of a scope that have no value yet, operands first.
    pub fn unknown_in(&self, scope: Scope) -> Vec<NodeId> {
        let all = self.by_scope.get(&scope).into_iter().flatten().copied();
        all.filter(|&id| self.values[id].is_none()).collect()
    }

    pub fn get(&self, id: NodeId) -> Option<Tile<'_>> {
        self.values[id].as_ref().map(Tensor::as_tile)
    }

    pub fn tensor(&self, id: NodeId) -> Option<Tensor> {
        self.values[id].clone()
    }

    pub fn set(&mut self, id: NodeId, value: Tensor) {
        self.values[id] = Some(value);
    }

    /// Forgets the last iteration of a loop, and numbers the next.
    pub fn begin_iteration(&mut self, graph: &Graph, scope: Scope, index: u64) {
        for &id in self.by_scope.get(&scope).into_iter().flatten() {
            self.values[id] = (graph[id].op == Op::Iteration).then(|| Tensor::scalar(index as f64));
        }
    }
}
