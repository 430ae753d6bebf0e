//! Where a worker finds the operands of an instruction.

use std::ops::Range;

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{Instruction, Kind, NodeId, Place};

use super::{
    Stop,
    round::{Round, Spot, Window},
};
use crate::{DType, Result, source::Block};

/// Some rows of one window: the part of the data that an instruction is run for.
#[derive(Clone)]
pub(super) struct Area {
    pub rows: Range<u64>,
    pub window: Window,
    /// Which of the block's windows it is.
    pub index: usize,
}

impl Area {
    /// The part of a value that may lack an axis.
    fn within(&self, kind: Kind) -> (Range<u64>, Window) {
        let rows = if kind.has_rows() { self.rows.clone() } else { 0..1 };
        (rows, if kind.has_columns() { self.window.clone() } else { Window::NONE })
    }

    pub fn spot(&self) -> Spot {
        Spot { band: self.window.band, row: self.rows.start, column: self.window.columns.start }
    }

    pub fn shape(&self, kind: Kind) -> (usize, usize) {
        let (rows, window) = self.within(kind);
        ((rows.end - rows.start) as usize, window.width())
    }
}

/// The values that last as long as a block.
pub(super) struct Registers<'r> {
    round: &'r Round<'r>,
    /// For each read, a block for each window.
    reads: Vec<Vec<Block<'r>>>,
    pub vectors: Vec<Buffer>,
    staging: Buffer,
}

impl<'r> Registers<'r> {
    pub fn new(round: &'r Round<'r>) -> Self {
        let schedule = &round.node.schedule;
        let windows = |&id: &NodeId| {
            if round.by_rows && round.kind(id) == Kind::Stack { round.bands.len() } else { 1 }
        };
        let reads =
            schedule.reads.iter().map(|id| (0..windows(id)).map(|_| Block::default()).collect());
        let vectors = vec![Buffer::default(); schedule.vector_registers];
        Self { round, reads: reads.collect(), vectors, staging: Buffer::default() }
    }

    /// Fetches an area of each read that is a stack, or of each that is not.
    pub fn fetch(&mut self, area: &Area, stacks: bool) -> Result<(), Stop> {
        let (round, run) = (self.round, self.round.run);
        for (position, &id) in round.node.schedule.reads.iter().enumerate() {
            if (round.kind(id) == Kind::Stack) != stacks {
                continue;
            }
            let (rows, Window { band, columns }) = area.within(round.kind(id));
            let block = &mut self.reads[position][if stacks { area.index } else { 0 }];
            if let Some(kept) = run.kept.get(&id) {
                block.borrow(kept.tile(band, rows, columns)?);
                continue;
            }
            let reader = run.reader(id).expect("what is read is kept or an input");
            reader.fetch(band, rows, columns, block, &mut self.staging)?;
            if round.unguarded[band][position] && !block.tile()?.is_finite(run.level) {
                return Err(Stop::Suspect(None));
            }
        }
        Ok(())
    }

    /// Where each operand of an instruction has its values in an area.
    pub fn sources(&self, step: &Instruction, area: &Area) -> Result<Vec<Source<'_>>> {
        step.operands.iter().map(|&(id, place)| self.source(id, place, area)).collect()
    }

    /// The operands of an instruction that takes a whole area, and so none from a tile register.
    pub fn operands(&self, step: &Instruction, area: &Area) -> Result<Vec<Tile<'_>>> {
        let (rows, columns) = area.shape(Kind::Stack);
        self.sources(step, area)?
            .iter()
            .map(|source| source.tile(&[], &(0..rows), &(0..columns)))
            .collect()
    }

    fn source(&self, id: NodeId, place: Place, area: &Area) -> Result<Source<'_>> {
        let (run, kind) = (self.round.run, self.round.kind(id));
        let dtype = run.prepared.types.of(id, area.window.band);
        let tile = match place {
            Place::Tile(register) => return Ok(Source::Register(register, dtype)),
            Place::Scalar => run.scalars.get(id).expect("a round's scalars are known before it"),
            Place::Read(position) => {
                self.reads[position][if kind == Kind::Stack { area.index } else { 0 }].tile()?
            }
            Place::Held => {
                let (rows, window) = area.within(kind);
                run.kept[&id].tile(window.band, rows, window.columns)?
            }
            Place::Vector(register) => {
                let (rows, columns) = area.shape(kind);
                Tile::strided(dtype, &self.vectors[register], rows, columns, columns)?
            }
        };
        Ok(Source::Area(tile, kind))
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
        let along =
            |has_axis: bool, range: &Range<usize>| if has_axis { range.clone() } else { 0..1 };
        Ok(match *self {
            Self::Area(tile, kind) => {
                tile.part(along(kind.has_rows(), rows), along(kind.has_columns(), columns))
            }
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
