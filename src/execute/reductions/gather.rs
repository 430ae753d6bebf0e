//! Turns the axis of rows into one of peers. It needs every row, as any aggregate does, but only copies them.

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{Instruction, Kind, NodeId};

use super::contract::{Position, Reduction};
use crate::{
    Result,
    execute::{
        delivery::{Delivery, tile_of},
        kernels::Scratch,
        ranges::{Section, TileShape},
        round::Round,
        stop::Stop,
    },
};

pub(super) struct Gather {
    id: NodeId,
    /// The rows of a block as f64, if a later instruction reads them from a register.
    block: Option<Buffer>,
    width: usize,
}

impl Gather {
    pub fn new(round: &Round<'_>, instruction: &Instruction) -> Self {
        let is_read = instruction.result.is_some() && !round.packs_in_place(instruction.node);
        Self { id: instruction.node, block: is_read.then(Buffer::default), width: 0 }
    }
}

impl Reduction for Gather {
    fn begin(&mut self, _: &Round<'_>, section: &Section) {
        if let Some(block) = &mut self.block {
            self.width = section.columns[0].width();
            block.reuse_as::<f64>(section.values() as usize);
        }
    }

    fn feed(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Round { run, env, .. } = *round;
        let tile = &operands[0];
        let kind = round[self.id].kind;
        let origin = position.origin.within(kind);
        let shape = TileShape { rows: tile.rows(), columns: tile.columns() };
        if let Some(block) = &mut self.block {
            let block: &mut [f64] = bytemuck::cast_slice_mut(block);
            let own_rows = block[origin.row as usize * self.width..].chunks_mut(self.width);
            for (row, out) in own_rows.take(shape.rows).enumerate() {
                let out = &mut out[position.column_in_area..][..shape.columns];
                tile.part(row..row + 1, 0..shape.columns).widen(env.level(), out);
            }
        }
        if kind == Kind::PerColumn {
            run.observations.note_widening(self.id, operands);
        }
        if let Some(filling) = round.fillings.get(&self.id) {
            let mut values = std::mem::take(&mut scratch.rounded);
            run.compute(self.id, origin, shape, operands, scratch, &mut values)?;
            filling.write(origin, &tile_of(env.dtype(self.id, origin.band), &values, shape)?)?;
            scratch.rounded = values;
        }
        Ok(())
    }

    fn finish(&mut self, delivery: &mut Delivery<'_>) -> Result<(), Stop> {
        if let (Some(block), Some(register)) = (&self.block, &mut delivery.register) {
            register.copy_from_slice(block);
        }
        Ok(())
    }
}
