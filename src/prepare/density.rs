//! Estimates the share of a stack's values that are not 0. Only costs depend on it.

use aggplan_aggregators::Buffer;
use aggplan_planner::{Constraint, Domain, Format, Graph, Order};

use super::routed::{Routed, stack_node};
use crate::{
    Result,
    storage::OpenFiles,
    tensors::{Backing, Block, Reader},
};

const PIECES: u64 = 64;
const PIECE_VALUES: u64 = 1024;
/// No more than about one value in this many is read.
const SPARING: u64 = 32;
/// Steps of the golden ratio spread pieces evenly, and fall in with no period of the data.
const STEP: f64 = 0.618_033_988_749_895;

/// That of the first stack, if a plan might make it sparse.
pub(super) fn of_stack(routed: &Routed<'_>, graph: &Graph) -> Result<Option<f64>> {
    let Some(id) = stack_node(graph) else { return Ok(None) };
    let Some((_, view)) = routed.input(graph, id) else { return Ok(None) };
    let [band] = routed.layout.bands_of(&graph[id])[..] else { return Ok(None) };
    let can_be_made_sparse = view.dtypes[band].is_float()
        && view.parts[0].sparse_size().is_none()
        && !routed.is_direct()
        && routed.setup.intake.models.adapted.is_none()
        && u32::try_from(routed.layout.bands[band].width).is_ok();
    if !can_be_made_sparse || !is_wanted(routed, graph) {
        return Ok(None);
    }
    let reader = Reader {
        view,
        files: &OpenFiles::new(view.file_count()),
        selection: routed.rows.of(Domain::Computed),
        level: routed.setup.runtime.0.registry.level(),
    };
    let order = view.statistics(&[band], reader.selection.len(), 0.0).order;
    sample(reader, band, order).map(Some)
}

/// Only a loop reads a stack often enough to pay for making it sparse, unless the user asks for it.
fn is_wanted(routed: &Routed<'_>, graph: &Graph) -> bool {
    let setup = &routed.setup;
    let is_demanded = |format| setup.constraints.has(Constraint::Format(format));
    let is_pinned_sparse = setup.job.pinned.as_ref().is_some_and(|it| it.0.is_sparse());
    let may_pay = graph.has_loop() && !is_demanded(Format::Dense) && !routed.is_estimate();
    is_demanded(Format::Sparse) || is_pinned_sparse || may_pay
}

fn sample(reader: Reader<'_>, band: usize, order: Order) -> Result<f64> {
    if let Backing::Described { density, .. } = reader.view.parts[0].backing {
        return Ok(density);
    }
    let rows = reader.selection.len();
    let columns = reader.view.layout.bands[band].width;
    let width = columns.min(if order == Order::Columns { 4 } else { PIECE_VALUES });
    let height = rows.min(PIECE_VALUES / width);
    let pieces = (rows * columns / (SPARING * height * width)).clamp(1, PIECES);
    let mut block = Block::default();
    let mut conversion = Buffer::default();
    let mut wide = Buffer::default();
    let mut found = 0;
    for piece in 0..pieces {
        let row = ((rows - height) as f64 * (piece as f64 + 0.5) / pieces as f64) as u64;
        let column = ((columns - width) as f64 * ((piece + 1) as f64 * STEP).fract()) as u64;
        reader.fetch(
            band,
            row..row + height,
            column..column + width,
            &mut block,
            &mut conversion,
        )?;
        let tile = block.tile()?.widened(reader.level, &mut wide);
        found +=
            (0..tile.rows()).flat_map(|row| tile.row::<f64>(row)).filter(|&&it| it != 0.0).count();
    }
    Ok(found as f64 / (pieces * height * width) as f64)
}
