//! The scalars of a run that are known so far.

use std::collections::BTreeMap;

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{ColumnLevel, Graph, Kind, NodeId, Op, Scope};

use super::environment::Environment;
use crate::{Result, Tensor};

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

    /// Those that hold for every tensor, and the pack's part of what loops have left for each.
    pub(super) fn of_pack(&self, env: &Environment<'_>) -> Result<Self> {
        let graph = env.graph;
        let value = |id: NodeId| match (graph[id].level, &graph[id].op, self.get(id)) {
            (ColumnLevel::None, ..) => Ok(self.tensor(id)),
            (level, Op::Exit(_), Some(all)) => {
                // Each group has its tensors side by side, in numbers of 64 bits.
                let groups = all.row::<u64>(0).chunks(level.tensors() as usize);
                let own: Vec<_> = groups.flat_map(|it| &it[env.tensors(id)]).copied().collect();
                let mut bytes = Buffer::default();
                bytes.reuse_as(own.len()).copy_from_slice(&own);
                env.scalar(id, bytes).map(Some)
            }
            _ => Ok(None),
        };
        Ok(Self {
            values: graph.ids().map(value).collect::<Result<_>>()?,
            by_scope: self.by_scope.clone(),
        })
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
