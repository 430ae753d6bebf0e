//! Scalars, which are worked out between rounds as soon as their operands are known.

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{Graph, Kind, NodeId, Op};

use super::{Run, Stop, elementwise::Scratch, round::Spot};
use crate::{Error, Tensor};

pub(super) struct Scalars {
    /// Also a placeholder for each goal that is reached.
    values: Vec<Option<Tensor>>,
    pub warnings: Vec<String>,
}

impl Scalars {
    pub fn new(graph: &Graph) -> Self {
        Self {
            values: graph.ids().map(|id| graph.constant(id).map(Tensor::scalar)).collect(),
            warnings: Vec::new(),
        }
    }

    pub fn get(&self, id: NodeId) -> Option<Tile<'_>> {
        self.values[id].as_ref().map(Tensor::as_tile)
    }

    pub fn extend(&mut self, values: Vec<(NodeId, Tensor)>) {
        values.into_iter().for_each(|(id, value)| self.values[id] = Some(value));
    }
}

impl Run<'_> {
    /// Computes each scalar that can be, writes those that are outputs, and runs the checks.
    pub(super) fn settle_scalars(&mut self) -> Result<(), Stop> {
        let (graph, mut scratch) = (self.prepared.graph(), Scratch::default());
        for id in
            graph.ids().filter(|&id| graph[id].kind == Kind::Scalar && !graph[id].op.is_aggregate())
        {
            let operands: Option<Vec<_>> =
                graph.operands(id).map(|operand| self.scalars.get(operand)).collect();
            let Some(operands) = operands.filter(|_| self.scalars.values[id].is_none()) else {
                continue;
            };
            let (dtype, mut value) = (self.prepared.types.of(id, 0), Buffer::default());
            match &graph[id].op {
                Op::Output(_) => {
                    self.write_tile(id, Spot::default(), &operands[0], &mut scratch)?
                }
                op @ Op::Check { is_required, .. } => {
                    let numbers: Vec<_> =
                        operands.iter().map(|operand| operand.float(0, 0)).collect();
                    match op.complaint(&numbers) {
                        Some(message) if *is_required => return Err(Error::Invalid(message).into()),
                        warning => self.scalars.warnings.extend(warning),
                    }
                }
                _ => self.compute(
                    id,
                    (Spot::default(), (1, 1)),
                    &operands,
                    &mut scratch,
                    &mut value,
                )?,
            }
            let is_goal = graph[id].op.is_goal();
            self.scalars.values[id] = Some(if is_goal {
                Tensor::scalar(0.0)
            } else {
                Tensor::from_buffer(dtype, &[], value)?
            });
        }
        Ok(())
    }
}
