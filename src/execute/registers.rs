//! Where a worker finds the operands of an instruction.

use std::ops::Range;

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{Action, Instruction, Kind, NodeId, Place};

use super::{
    Stop,
    round::{Round, Spot, Window},
};
use crate::{DType, Result, tensors::Block};

/// Some rows of one window: the part of the data that an instruction is run for.
#[derive(Clone)]
pub(super) struct Area {
    pub rows: Range<u64>,
    pub window: Window,
    /// Which of the block's windows it is in.
    pub index: usize,
}

impl Area {
    /// The part of a value that may lack an axis, and have an extra one.
    fn within(&self, round: &Round<'_>, id: NodeId) -> (Range<u64>, Window) {
        let (node, extra) = (&round[id], Window { band: 0, columns: round.groups_of(id) });
        match (node.kind.has_rows(), node.kind.has_columns()) {
            (true, true) => (self.rows.clone(), self.window.clone()),
            (true, false) => (self.rows.clone(), extra),
            (false, true) => (extra.columns, self.window.clone()),
            (false, false) => (0..1, extra),
        }
    }

    pub fn spot(&self) -> Spot {
        Spot { band: self.window.band, row: self.rows.start, column: self.window.columns.start }
    }

    pub fn shape(&self) -> (usize, usize) {
        ((self.rows.end - self.rows.start) as usize, self.window.width())
    }

    pub fn shape_of(&self, round: &Round<'_>, id: NodeId) -> (usize, usize) {
        let (rows, window) = self.within(round, id);
        ((rows.end - rows.start) as usize, window.width())
    }
}

/// The values that last as long as a block.
pub(super) struct Registers<'r> {
    round: &'r Round<'r>,
    /// For each read and then each hold, a block for each window.
    blocks: Vec<Vec<Block<'r>>>,
    pub vectors: Vec<Buffer>,
    pub staging: Buffer,
}

impl<'r> Registers<'r> {
    pub fn new(round: &'r Round<'r>) -> Self {
        let schedule = &round.node.schedule;
        let windows = |&id: &NodeId| {
            if round.by_rows && round[id].kind.has_columns() { round.bands.len() } else { 1 }
        };
        let blocks = schedule
            .reads
            .iter()
            .chain(&schedule.holds)
            .map(|id| (0..windows(id)).map(|_| Block::default()).collect());
        let vectors = vec![Buffer::default(); schedule.vector_registers];
        Self { round, blocks: blocks.collect(), vectors, staging: Buffer::default() }
    }

    /// Fetches an area of the vectors along the sweep, or else of all the other values.
    pub fn fetch(&mut self, area: &Area, is_along: bool) -> Result<(), Stop> {
        let (round, run, schedule) = (self.round, self.round.run, &self.round.node.schedule);
        for (position, &id) in schedule.reads.iter().chain(&schedule.holds).enumerate() {
            let kind = round[id].kind;
            if (kind == round.node.axis.along()) != is_along
                || kind == Kind::Stack && round.is_sparse
                || round.is_streamed() && run.prepared.is_fed(id)
            {
                continue;
            }
            let (rows, Window { band, columns }) = area.within(round, id);
            let block = &mut self.blocks[position][if kind.has_columns() { area.index } else { 0 }];
            run.fetch(id, band, (rows, columns), block, &mut self.staging)?;
            if round.unguarded[band][position]
                && !run.kept.contains_key(&id)
                && !block.tile()?.is_finite(run.level)
            {
                return Err(Stop::Suspect(None));
            }
        }
        Ok(())
    }

    /// The block of one of the schedule's reads, in one of the windows.
    pub fn block(&mut self, position: usize, window: usize) -> &mut Block<'r> {
        &mut self.blocks[position][window]
    }

    /// Where each operand of an instruction has its values in an area, and then the stack if it has a mask.
    pub fn sources(&self, step: &Instruction, area: &Area) -> Result<Vec<Source<'_>>> {
        let (prepared, reads) = (self.round.run.prepared, &self.round.node.schedule.reads);
        let is_masked = step.action != Action::Keep && prepared.types.masked.contains(&step.node);
        let stack = reads
            .iter()
            .position(|&id| is_masked && self.round[id].kind == Kind::Stack && prepared.is_fed(id));
        let operands = step
            .operands
            .iter()
            .copied()
            .chain(stack.map(|position| (reads[position], Place::Read(position))));
        operands.map(|operand| self.source(operand, area)).collect()
    }

    /// The operands of an instruction that takes a whole area, and so none from a tile register.
    pub fn operands(&self, step: &Instruction, area: &Area) -> Result<Vec<Tile<'_>>> {
        let has_columns = self.round[step.node].kind.has_columns();
        let operands = step.operands.iter().map(|&(id, place)| {
            let tile = self.operand((id, place), area)?;
            // Beside columns, an extra axis runs down.
            Ok(tile
                .reshaped(tile.columns(), 1)
                .filter(|_| has_columns && place == Place::Scalar)
                .unwrap_or(tile))
        });
        operands.collect()
    }

    /// All of an area of an operand that is not in a tile register.
    pub fn operand(&self, (id, place): (NodeId, Place), area: &Area) -> Result<Tile<'_>> {
        let (round, node) = (self.round, &self.round[id]);
        let block = |position: usize| {
            self.blocks[position][if node.kind.has_columns() { area.index } else { 0 }].tile()
        };
        match place {
            Place::Scalar => {
                Ok(round.run.scalars.get(id).expect("a round's scalars are known before it"))
            }
            Place::Read(position) => block(position),
            Place::Held(position) => block(round.node.schedule.reads.len() + position),
            Place::Vector(register) => {
                let (dtype, (rows, columns)) =
                    (round.run.prepared.types.of(id, area.window.band), area.shape_of(round, id));
                Ok(Tile::strided(dtype, &self.vectors[register], rows, columns, columns)?)
            }
            Place::Tile(_) => unreachable!("a tile register holds only part of an area"),
        }
    }

    fn source(&self, (id, place): (NodeId, Place), area: &Area) -> Result<Source<'_>> {
        Ok(match place {
            Place::Tile(register) => {
                Source::Register(register, self.round.run.prepared.types.of(id, area.window.band))
            }
            _ => Source::Area(self.operand((id, place), area)?, self.round[id].kind),
        })
    }
}

/// An operand, found once for all the tiles of an area.
pub(super) enum Source<'t> {
    Area(Tile<'t>, Kind),
    Register(usize, DType),
}

impl<'t> Source<'t> {
    /// Its values in these rows and columns of the area.
    #[inline]
    pub fn tile(
        &self,
        registers: &'t [Buffer],
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> Result<Tile<'t>> {
        let along = |has_axis: bool, range: &Range<usize>, all| {
            if has_axis { range.clone() } else { 0..all }
        };
        Ok(match *self {
            Self::Area(tile, kind) => tile.part(
                along(kind.has_rows(), rows, tile.rows()),
                along(kind.has_columns(), columns, tile.columns()),
            ),
            Self::Register(register, dtype) => Tile::strided(
                dtype,
                &registers[register],
                rows.len(),
                columns.len(),
                columns.len(),
            )?,
        })
    }
}
