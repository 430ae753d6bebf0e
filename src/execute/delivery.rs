//! Rounds results and hands them to outputs, kept copies and registers, or says why it cannot.

use aggplan_aggregators::{
    Buffer, Tile, Unrepresentable,
    internal::{round_floats, round_integers},
};
use aggplan_planner::{Instruction, NodeId, Op};

use super::{
    kernels::Scratch,
    non_finite,
    ranges::{TileOrigin, TileShape},
    round::Round,
    run::{ColumnAt, Run},
    stop::Stop,
};
use crate::{DType, NonFinite, Result};

/// Takes the result of one aggregate, a piece at a time and in order.
pub(super) struct Delivery<'d> {
    pub round: &'d Round<'d>,
    pub instruction: &'d Instruction,
    /// Its `result` is the next piece.
    pub scratch: &'d mut Scratch,
    /// What is left to fill of the register, if the result goes to one.
    pub register: Option<&'d mut [u8]>,
}

impl Delivery<'_> {
    /// Hands on the next piece, which is so many rows or groups from `origin` on.
    pub fn deliver(&mut self, origin: TileOrigin, rows: usize) -> Result<(), Stop> {
        let Round { run, env, .. } = *self.round;
        let id = self.instruction.node;
        let kind = env.graph[id].kind;
        let origin = origin.within(kind);
        let Scratch { result, rounded, .. } = &mut *self.scratch;
        let shape = TileShape { rows, columns: result.floats.len() / rows };
        if result.suspect {
            suspect(run, id, origin, shape.columns, &result.floats)?;
        }
        for &output in self.instruction.outputs() {
            write(run, output, origin, shape, rounded, |dtype, out| result.round(dtype, out))?;
        }
        let filling = self.round.fillings.get(&id);
        let dtype = env.dtype(id, origin.band);
        let bytes = shape.values() * dtype.size();
        let values = match &mut self.register {
            Some(rest) => rest.split_off_mut(..bytes).expect("a register has room for its result"),
            None if filling.is_some() => rounded.reuse(bytes),
            None => return Ok(()),
        };
        result
            .round(dtype, values)
            .map_err(|unfit| env.overflow(id, origin, shape.columns, unfit))?;
        if dtype.is_float() {
            run.observations.note_widened_results(id, &result.integers);
        }
        if let Some(filling) = filling {
            filling.write(origin, &tile_of(dtype, values, shape)?)?;
        }
        Ok(())
    }

    /// Hands on a row of floats that is in its register already, if it has one.
    pub fn deliver_row(
        &mut self,
        origin: TileOrigin,
        floats: &[f64],
        is_suspect: bool,
    ) -> Result<(), Stop> {
        let run = self.round.run;
        let id = self.instruction.node;
        if is_suspect {
            suspect(run, id, origin, floats.len(), floats)?;
        }
        let row = Tile::of_row(floats);
        for &output in self.instruction.outputs() {
            write_tile(run, output, origin, &row, self.scratch)?;
        }
        if let Some(filling) = self.round.fillings.get(&id) {
            filling.write(origin, &row)?;
        }
        Ok(())
    }
}

/// Follows up results, in rows of so many columns, that may come from a NaN or an infinity.
fn suspect(
    run: &Run<'_>,
    id: NodeId,
    origin: TileOrigin,
    columns: usize,
    floats: &[f64],
) -> Result<(), Stop> {
    let first = floats.iter().position(|value| !value.is_finite()).unwrap_or(0);
    let kind = run.env.graph[id].kind;
    non_finite::suspect(run, id, origin.band, || run.env.place(kind, origin, columns, first))
}

/// Views values whose rows lie side by side.
pub(super) fn tile_of(dtype: DType, values: &[u8], shape: TileShape) -> Result<Tile<'_>> {
    Ok(Tile::strided(dtype, values, shape.rows, shape.columns, shape.columns)?)
}

/// Writes computed values to an output node.
pub(super) fn write_tile(
    run: &Run<'_>,
    id: NodeId,
    origin: TileOrigin,
    tile: &Tile<'_>,
    scratch: &mut Scratch,
) -> Result<()> {
    let shape = TileShape { rows: tile.rows(), columns: tile.columns() };
    let Scratch { result: wide, rounded, .. } = scratch;
    write(run, id, origin, shape, rounded, |dtype, out| {
        if !tile.dtype().is_float() {
            let of_row =
                |row| (0..shape.columns).filter_map(move |column| tile.integer(row, column));
            return round_integers((0..shape.rows).flat_map(of_row), dtype, out);
        }
        if let Some(flat) = tile.reshaped(1, shape.values())
            && flat.dtype() == DType::F64
        {
            return round_floats(flat.row(0), dtype, out);
        }
        wide.clear();
        wide.reserve(shape.values(), false);
        wide.floats.resize(shape.values(), 0.0);
        tile.widen(run.env.level(), &mut wide.floats);
        wide.round(dtype, out)
    })
}

/// Writes to an output node what `round` makes in its dtype.
fn write(
    run: &Run<'_>,
    id: NodeId,
    origin: TileOrigin,
    shape: TileShape,
    buffer: &mut Buffer,
    round: impl FnOnce(DType, &mut [u8]) -> Result<(), Unrepresentable>,
) -> Result<()> {
    let env = &run.env;
    let Op::Output(output) = env.graph[id].op else { unreachable!("only outputs are written") };
    let mut origin = origin.within(env.graph[id].kind);
    // The tensors are the columns of an output that has a number for each.
    origin.column += env.tensors(id).start as u64;
    let dtype = run.sinks.dtype(output, origin.band);
    let follows_ieee = env.structure.non_finite == NonFinite::Keep;
    let values = buffer.reuse(shape.values() * dtype.size());
    if let Err(unfit) = round(dtype, values)
        && !(follows_ieee && dtype.is_float())
    {
        return Err(env.overflow(id, origin, shape.columns, unfit));
    }
    let written = tile_of(dtype, values, shape)?;
    if !follows_ieee && !written.is_finite(env.level()) {
        let is_odd = |column| (0..shape.rows).any(|row| !written.float(row, column).is_finite());
        let first = (0..shape.columns).find(|&column| is_odd(column)).unwrap_or(0);
        run.observations
            .note_odd(output, ColumnAt { band: origin.band, column: origin.column + first as u64 });
    }
    run.sinks.write(output, origin, &written)
}
