//! Scalars are worked out between rounds, as soon as their operands are known.

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{ColumnLevel, Constraint, Kind, NodeId, Op, Scope};
use itertools::Itertools;

use super::{
    delivery::write_tile,
    kernels::Scratch,
    ranges::{TileOrigin, TileShape},
    run::{Environment, Run},
    stop::Stop,
};
use crate::{Diagnostic, Error, ErrorKind, Tensor, error::diagnostic};

/// Computes each scalar of a scope that can be, writes those that are outputs, and runs the checks.
pub(super) fn settle_scalars(run: &mut Run<'_>, scope: Scope) -> Result<(), Stop> {
    let mut scratch = Scratch::default();
    for id in run.values.scalars.unknown_in(scope) {
        let op = &run.env.graph[id].op;
        let is_left_by_work =
            op.is_aggregate() || matches!(op, Op::Carried(_) | Op::Exit(_) | Op::Repeat(_));
        if !is_left_by_work && let Some(value) = settle(run, id, &mut scratch)? {
            run.values.scalars.set(id, value);
        }
    }
    Ok(())
}

/// The value of a node, if its operands are known.
fn settle(run: &mut Run<'_>, id: NodeId, scratch: &mut Scratch) -> Result<Option<Tensor>, Stop> {
    let graph = run.env.graph;
    let operands: Option<Vec<_>> =
        graph.operands(id).map(|it| run.values.scalars.get(it)).collect();
    let Some(operands) = operands else { return Ok(None) };
    match &graph[id].op {
        Op::Output(_) => write_tile(run, id, TileOrigin::default(), &operands[0], scratch)?,
        Op::Guard if operands[0].float(0, 0) != 0.0 => {
            return Err(Stop::Unsound(Constraint::NoRewrite));
        }
        Op::Guard => {}
        &Op::Check { is_required, .. } => match complaint(&run.env, id, &operands) {
            Some(message) if is_required => {
                return Err(Error::invalid(message).with_kind(ErrorKind::Requirement).into());
            }
            Some(warning) => run.observations.warn(warning.to_string()),
            None => {}
        },
        _ => {
            let mut values = Buffer::default();
            let shape = TileShape { rows: 1, columns: run.env.breadth(id) as usize };
            run.compute(id, TileOrigin::default(), shape, &operands, scratch, &mut values)?;
            return Ok(Some(run.env.scalar(id, values)?));
        }
    }
    Ok(Some(Tensor::scalar(0.0)))
}

/// The message of a check, if it has one to give.
fn complaint(env: &Environment<'_>, id: NodeId, operands: &[Tile<'_>]) -> Option<Diagnostic> {
    let op = &env.graph[id].op;
    let mut numbers = operands.iter().map(|operand| operand.float(0, 0)).collect_vec();
    if !matches!(op, Op::Check { names_place: true, .. }) {
        return op.complaint(&numbers).map(Diagnostic::from);
    }
    let first_rows = (0..operands[0].columns()).map(|at| operands[0].float(0, at));
    let (at, row) = first_rows.enumerate().find(|(_, row)| row.is_finite())?;
    // Both kinds of check complain of this.
    numbers[0] = f64::NAN;
    let mut message = Diagnostic::from(op.complaint(&numbers)?);
    if env.graph[id].level != ColumnLevel::None {
        let name = &env.layout().segments[env.first_tensor() + at].name;
        message = diagnostic!(message, format!(", in tensor {name:?}")).with_tensor(name);
    }
    if row >= 0.0 {
        let origin = TileOrigin { row: row as u64, ..TileOrigin::default() };
        message = diagnostic!(message, ",", env.place(Kind::PerRow, origin, 1, 0));
    }
    Some(message)
}
