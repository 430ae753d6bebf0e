//! An aggregator to which the places of an extra axis are rows. A block has them all, so it needs no state.

use aggplan_aggregators::{Tile, Unrounded};
use aggplan_planner::{NodeId, Op, geometry::ACROSS_EXTRA_COLUMNS};

use super::environment::Environment;
use crate::Result;

/// Gives each column of a block its result.
pub(super) fn aggregate(
    env: &Environment<'_>,
    id: NodeId,
    band: usize,
    operands: &[Tile<'_>],
    out: &mut [f64],
) -> Result<()> {
    let is_weighted = matches!(env.graph[id].op, Op::AcrossExtra { is_weighted: true, .. });
    let places = operands[0].rows() * operands[0].columns() / out.len();
    let values = operands[0].reshaped(places, out.len()).unwrap_or(operands[0]);
    let weights = if is_weighted { operands[1].reshaped(places, 1) } else { None };
    let mut result = Unrounded::default();
    for (strip, out) in out.chunks_mut(ACROSS_EXTRA_COLUMNS).enumerate() {
        let first = strip * ACROSS_EXTRA_COLUMNS;
        let mut inputs = vec![values.part(0..places, first..first + out.len())];
        inputs.extend(weights);
        let intrinsic = env.structure.types.intrinsic(env.graph, id, band, out.len());
        let mut aggregator = env.registry().create(intrinsic)?;
        let finished = aggregator.unrounded_of(&inputs, std::slice::from_mut(&mut result));
        finished.map_err(|cause| env.failure(id, cause))?;
        if result.floats.len() != out.len() {
            return Err(
                env.failure(id, format!("the aggregator did not report {} values", out.len()))
            );
        }
        out.copy_from_slice(&result.floats);
    }
    Ok(())
}
