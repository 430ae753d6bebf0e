//! Turns the axis of columns into an extra one. It needs every column, but only copies them.

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{Kind, NodeId};

use super::contract::{Position, Reduction, SparseOperands};
use crate::{
    Result,
    execute::{
        delivery::Delivery,
        kernels::Scratch,
        ranges::{Section, TileOrigin, len},
        round::Round,
        stop::Stop,
    },
};

pub(super) fn create(round: &Round<'_>, id: NodeId) -> Box<dyn Reduction> {
    if round[id].kind == Kind::Scalar {
        return Box::new(OfVectors { id });
    }
    let width = round.env.breadth(id) as usize;
    Box::new(OfStack { id, width, first_row: 0, rows: 0, values: Buffer::default() })
}

/// The place of a tile's first column among those of all bands.
fn first_column(round: &Round<'_>, origin: TileOrigin) -> u64 {
    round.env.layout().bands[origin.band].start + origin.column
}

/// Makes a scalar of a `per_column` value.
struct OfVectors {
    id: NodeId,
}

impl Reduction for OfVectors {
    fn begin(&mut self, _: &Round<'_>, _: &Section) {}

    fn feed(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let tile = &operands[0];
        round.run.observations.note_widening(self.id, operands);
        let values = scratch.rounded.reuse_as::<f64>(tile.rows() * tile.columns());
        tile.widen(round.env.level(), values);
        let origin = TileOrigin { band: 0, row: 0, column: first_column(round, position.origin) };
        round.fillings[&self.id].write(origin, &Tile::new(values, tile.rows(), tile.columns())?)
    }

    fn finish(&mut self, _: &mut Delivery<'_>) -> Result<(), Stop> {
        Ok(())
    }
}

/// Makes a `per_row` value of each block of a stack.
struct OfStack {
    id: NodeId,
    width: usize,
    first_row: u64,
    rows: usize,
    values: Buffer,
}

impl Reduction for OfStack {
    fn begin(&mut self, _: &Round<'_>, section: &Section) {
        self.first_row = section.rows.start;
        self.rows = len(&section.rows);
    }

    fn result_buffer(&mut self) -> Option<&mut Buffer> {
        Some(&mut self.values)
    }

    fn feed(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        _: &mut Scratch,
    ) -> Result<()> {
        let tile = &operands[0];
        let level = round.env.level();
        round.run.observations.note_widening(self.id, operands);
        let first_row = (position.origin.row - self.first_row) as usize;
        let values = self.values.reuse_as::<f64>(self.rows * self.width);
        let own_rows = &mut values[first_row * self.width..][..tile.rows() * self.width];
        if tile.columns() == self.width {
            tile.widen(level, own_rows);
            return Ok(());
        }
        let first_column = first_column(round, position.origin) as usize;
        for (row, out) in own_rows.chunks_mut(self.width).enumerate() {
            let out = &mut out[first_column..][..tile.columns()];
            tile.part(row..row + 1, 0..tile.columns()).widen(level, out);
        }
        Ok(())
    }

    fn feed_sparse(
        &mut self,
        _: &Round<'_>,
        operands: &SparseOperands<'_>,
        _: &mut Scratch,
    ) -> Result<(), Stop> {
        let all = self.values.reuse_as::<f64>(self.rows * self.width);
        all.fill(0.0);
        for (row, out) in all.chunks_mut(self.width).enumerate() {
            let (columns, values) = operands.rows.row(row);
            for (&column, &value) in columns.iter().zip(values) {
                out[column as usize] = value;
            }
        }
        Ok(())
    }

    fn finish(&mut self, delivery: &mut Delivery<'_>) -> Result<(), Stop> {
        let Some(filling) = delivery.round.fillings.get(&self.id) else { return Ok(()) };
        let tile = Tile::new(bytemuck::cast_slice::<_, f64>(&self.values), self.rows, self.width)?;
        Ok(filling.write(TileOrigin { row: self.first_row, ..TileOrigin::default() }, &tile)?)
    }
}
