//! Estimates the share of a stack's values that are not 0. Only costs depend on it.

use aggplan_aggregators::Buffer;
use aggplan_planner::Order;

use crate::{
    Result,
    tensors::{Backing, Block, Reader},
};

const PIECES: u64 = 64;
const PIECE_VALUES: u64 = 1024;
/// No more than about one value in this many is read.
const SPARING: u64 = 32;
/// Steps of the golden ratio spread pieces evenly, and fall in with no period of the data.
const STEP: f64 = 0.618_033_988_749_895;

pub(super) fn sample(reader: Reader<'_>, band: usize, order: Order) -> Result<f64> {
    if let Backing::Described { density, .. } = reader.view.parts[0].backing {
        return Ok(density);
    }
    let (rows, columns) = (reader.selection.len(), reader.view.layout.bands[band].width);
    let width = columns.min(if order == Order::Columns { 4 } else { PIECE_VALUES });
    let height = rows.min(PIECE_VALUES / width);
    let pieces = (rows * columns / (SPARING * height * width)).clamp(1, PIECES);
    let (mut block, mut staging, mut wide, mut found) =
        (Block::default(), Buffer::default(), Buffer::default(), 0);
    for piece in 0..pieces {
        let row = ((rows - height) as f64 * (piece as f64 + 0.5) / pieces as f64) as u64;
        let column = ((columns - width) as f64 * ((piece + 1) as f64 * STEP).fract()) as u64;
        reader.fetch(band, row..row + height, column..column + width, &mut block, &mut staging)?;
        let tile = block.tile()?.widened(reader.level, &mut wide);
        found +=
            (0..tile.rows()).flat_map(|row| tile.row::<f64>(row)).filter(|&&it| it != 0.0).count();
    }
    Ok(found as f64 / (pieces * height * width) as f64)
}
