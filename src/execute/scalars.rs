//! Scalars, which are worked out between rounds as soon as their operands are known.

use std::collections::BTreeMap;

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{Constraint, Graph, Kind, NodeId, Op, Scope};
use itertools::Itertools;

use super::{Run, Stop, elementwise::Scratch, round::Spot};
use crate::{Error, Result, Tensor};

/// A loop could give a new one in each iteration.
const MOST_WARNINGS: usize = 100;

pub(super) struct Scalars {
    /// Also a placeholder for each output and check that is done.
    values: Vec<Option<Tensor>>,
    by_scope: BTreeMap<Scope, Vec<NodeId>>,
}

impl Scalars {
    pub fn new(graph: &Graph) -> Self {
        let scalars = graph.ids().filter(|&id| graph[id].kind == Kind::Scalar);
        Self {
            values: graph.ids().map(|id| graph.constant(id).map(Tensor::scalar)).collect(),
            by_scope: scalars.into_group_map_by(|&id| graph[id].scope).into_iter().collect(),
        }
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

impl Run<'_> {
    pub(super) fn scalar(&self, id: NodeId, values: Buffer) -> Result<Tensor> {
        let shape = self.prepared.graph()[id].extra.map(|extra| extra.length() as usize);
        Ok(Tensor::from_buffer(self.prepared.types.of(id, 0), shape.as_slice(), values)?)
    }

    pub(super) fn warn(&mut self, warning: String) {
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Computes each scalar of a scope that can be, writes those that are outputs, and runs the checks.
    pub(super) fn settle_scalars(&mut self, scope: Scope) -> Result<(), Stop> {
        let (graph, mut scratch) = (self.prepared.graph(), Scratch::default());
        for at in 0..self.scalars.by_scope.get(&scope).map_or(0, Vec::len) {
            let id = self.scalars.by_scope[&scope][at];
            let is_given = graph[id].op.is_aggregate()
                || matches!(graph[id].op, Op::Carried(_) | Op::Exit(_) | Op::Repeat(_));
            if is_given || self.scalars.values[id].is_some() {
                continue;
            }
            let Some(operands): Option<Vec<_>> =
                graph.operands(id).map(|it| self.scalars.get(it)).collect()
            else {
                continue;
            };
            let mut value = Tensor::scalar(0.0);
            match &graph[id].op {
                Op::Output(_) => {
                    self.write_tile(id, Spot::default(), &operands[0], &mut scratch)?
                }
                Op::Guard if operands[0].float(0, 0) != 0.0 => {
                    return Err(Stop::Unsound(Constraint::NoRewrite));
                }
                Op::Guard => {}
                op @ Op::Check { is_required, .. } => {
                    match op.complaint(
                        &operands.iter().map(|operand| operand.float(0, 0)).collect_vec(),
                    ) {
                        Some(message) if *is_required => return Err(Error::invalid(message).into()),
                        warning => warning.into_iter().for_each(|warning| self.warn(warning)),
                    }
                }
                _ => {
                    let (mut values, shape) =
                        (Buffer::default(), (1, graph[id].breadth() as usize));
                    self.compute(
                        id,
                        (Spot::default(), shape),
                        &operands,
                        &mut scratch,
                        &mut values,
                    )?;
                    value = self.scalar(id, values)?;
                }
            }
            self.scalars.set(id, value);
        }
        Ok(())
    }
}
