//! Where a worker finds the operands of an instruction.

use std::ops::Range;

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{
    Action, BlockOf, Instruction, Kind, NodeId, Operand, Place, PlanNode, Purpose,
    geometry::TILE_COLUMNS,
};

use super::buffers;
use crate::{
    DType, Result,
    execute::{
        delivery::tile_of,
        ranges::{Area, ColumnRange, TileShape},
        round::Round,
        run::ReadOrHold,
        stop::Stop,
    },
    tensors::{Block, Reader},
};

/// The values that last as long as a block.
pub(super) struct Registers<'r> {
    round: &'r Round<'r>,
    /// For each read and then each hold, a block for each column range.
    blocks: Vec<Vec<Block<'r>>>,
    pub vectors: Bank,
    conversion: Buffer,
}

/// The registers of one size.
pub(super) struct Bank {
    buffers: Vec<Buffer>,
    /// Each register from this one on lasts, and so has a buffer for each tile of a block.
    first_lasting: usize,
    /// Which of those buffers are meant now.
    tile: usize,
    lasting: usize,
    /// An empty list, which is kept for its memory.
    spare: Vec<Lent>,
}

/// A register that is out of its bank, so that it can be written while the others are read.
pub(super) struct Lent {
    register: usize,
    pub buffer: Buffer,
}

impl Bank {
    fn of_vectors(round: &Round<'_>) -> Self {
        let count = round.node.schedule.vector_registers;
        let buffer = |register| buffers::buffer(round.node, Purpose::VectorRegister(register));
        Self {
            buffers: (0..count).map(buffer).collect(),
            first_lasting: count,
            tile: 0,
            lasting: 0,
            spare: Vec::new(),
        }
    }

    pub fn of_tiles(round: &Round<'_>) -> Self {
        let PlanNode { schedule, configuration, .. } = round.node;
        let first_lasting = schedule.tile_registers;
        let lasting = schedule.lasting_registers;
        let tiles = configuration.block_columns.div_ceil(TILE_COLUMNS as u64) as usize;
        let buffer = |register| buffers::buffer(round.node, Purpose::TileRegister(register));
        let passing = (0..first_lasting).map(buffer);
        let of_tiles = (0..tiles * lasting)
            .map(|_| buffers::share(round.node, Purpose::LastingTiles, tiles * lasting));
        Self {
            buffers: passing.chain(of_tiles).collect(),
            first_lasting,
            tile: 0,
            lasting,
            spare: Vec::new(),
        }
    }

    /// Turns to the tile of a block that starts at this column.
    pub fn turn_to(&mut self, column: usize) {
        self.tile = column / TILE_COLUMNS;
    }

    fn position(&self, register: usize) -> usize {
        if register < self.first_lasting { register } else { register + self.tile * self.lasting }
    }

    pub fn get(&self, register: usize) -> &Buffer {
        &self.buffers[self.position(register)]
    }

    pub fn exchange(&mut self, register: usize, other: &mut Buffer) {
        let position = self.position(register);
        std::mem::swap(&mut self.buffers[position], other);
    }

    pub fn lend(&mut self, register: Option<usize>) -> Option<Lent> {
        let mut lent = Lent { register: register?, buffer: Buffer::default() };
        self.exchange(lent.register, &mut lent.buffer);
        Some(lent)
    }

    pub fn lend_all(&mut self, registers: &[usize]) -> Vec<Lent> {
        let mut all = std::mem::take(&mut self.spare);
        all.extend(registers.iter().filter_map(|&register| self.lend(Some(register))));
        all
    }

    pub fn put_back_all(&mut self, mut all: Vec<Lent>) {
        for lent in all.drain(..) {
            self.put_back(Some(lent));
        }
        self.spare = all;
    }

    pub fn put_back(&mut self, lent: Option<Lent>) {
        if let Some(Lent { register, mut buffer }) = lent {
            self.exchange(register, &mut buffer);
        }
    }
}

impl<'r> Registers<'r> {
    pub fn new(round: &'r Round<'r>) -> Self {
        let schedule = &round.node.schedule;
        let mut blocks = Vec::new();
        for (value, &id) in schedule.reads.iter().chain(&schedule.holds).enumerate() {
            let has_each_band = round.by_rows() && round[id].kind.has_columns();
            let bands = if has_each_band { round.whole.columns.len() } else { 1 };
            blocks.push(
                (0..bands)
                    .map(|band| buffers::block(round.node, BlockOf { value, band }))
                    .collect(),
            );
        }
        Self {
            round,
            blocks,
            vectors: Bank::of_vectors(round),
            conversion: buffers::buffer(round.node, Purpose::Conversion),
        }
    }

    /// Fetches a block's part of the vectors along the sweep.
    pub fn fetch_vectors(&mut self, block: &Area) -> Result<(), Stop> {
        let along = self.round.node.axis.along();
        self.fetch(block, |kind| kind == along)
    }

    /// Fetches an area of the stacks, and of the vectors across the sweep. Sparse rows are fetched apart.
    pub fn fetch_area(&mut self, area: &Area) -> Result<(), Stop> {
        let along = self.round.node.axis.along();
        let is_sparse = self.round.is_sparse();
        self.fetch(area, |kind| kind != along && !(kind == Kind::Stack && is_sparse))
    }

    fn fetch(&mut self, area: &Area, is_wanted: impl Fn(Kind) -> bool) -> Result<(), Stop> {
        let round = self.round;
        let Round { run, env, node, .. } = *round;
        for (value, &id) in node.schedule.reads.iter().chain(&node.schedule.holds).enumerate() {
            let comes_from_table = round.is_streamed() && env.is_fed(id);
            if !is_wanted(round[id].kind) || comes_from_table {
                continue;
            }
            let Area { rows, range, index } = round.part_of(id, area);
            let must_look =
                round.unguarded[range.band][value] && !run.values.kept.contains_key(&id);
            let block = &mut self.blocks[value][index];
            let taken = ReadOrHold::of(node, id, value >= node.schedule.reads.len());
            run.values.fetch(env, taken, rows, range, block, &mut self.conversion)?;
            if must_look && !block.tile()?.is_finite(env.level()) {
                return Err(Stop::Suspect(None));
            }
        }
        Ok(())
    }

    /// Fetches whole rows of the stack that is the schedule's read at this position, by its own reader.
    pub fn fetch_with(
        &mut self,
        reader: Reader<'r>,
        read: usize,
        rows: Range<u64>,
    ) -> Result<Tile<'_>> {
        let ColumnRange { band, columns } = self.round.whole.columns[0].clone();
        let block = &mut self.blocks[read][0];
        reader.fetch(band, rows, columns, block, &mut self.conversion)?;
        block.tile()
    }

    /// The block of one of the schedule's reads, in one of the column ranges.
    pub fn block(&mut self, read: usize, range: usize) -> &mut Block<'r> {
        &mut self.blocks[read][range]
    }

    /// Where each operand of an instruction has its values in an area, and then the stack if it has a mask.
    pub fn sources(&self, instruction: &Instruction, area: &Area) -> Result<Vec<Source<'_>>> {
        let operands = instruction.operands.iter().copied().chain(self.presence(instruction));
        operands.map(|operand| self.source(operand, area)).collect()
    }

    /// The stack that tells an aggregate which values are missing.
    fn presence(&self, instruction: &Instruction) -> Option<Operand> {
        let Round { env, node, .. } = *self.round;
        if instruction.action == Action::Keep
            || !env.structure.types.masked.contains(&instruction.node)
        {
            return None;
        }
        let is_table = |&id: &NodeId| env.graph[id].kind == Kind::Stack && env.is_fed(id);
        let read = node.schedule.reads.iter().position(is_table)?;
        Some(Operand { node: node.schedule.reads[read], place: Place::Read(read) })
    }

    /// The operands of an instruction that takes a whole area, and so none from a tile register.
    pub fn operands(&self, instruction: &Instruction, area: &Area) -> Result<Vec<Tile<'_>>> {
        let has_columns = self.round[instruction.node].kind.has_columns();
        let whole = |&operand: &Operand| {
            let tile = self.operand(operand, area)?;
            // Beside columns, an extra axis runs down.
            let runs_down = has_columns && operand.place == Place::Scalar;
            Ok(if runs_down { tile.reshaped(tile.columns(), 1).unwrap_or(tile) } else { tile })
        };
        instruction.operands.iter().map(whole).collect()
    }

    /// All of an area of an operand that is not in a tile register.
    pub fn operand(&self, Operand { node: id, place }: Operand, area: &Area) -> Result<Tile<'_>> {
        let round = self.round;
        let range = if round[id].kind.has_columns() { area.index } else { 0 };
        match place {
            Place::Scalar => {
                Ok(round.run.values.scalars.get(id).expect("a round's scalars are known before it"))
            }
            Place::Read(read) => self.blocks[read][range].tile(),
            Place::Held(hold) => self.blocks[round.node.schedule.reads.len() + hold][range].tile(),
            Place::Vector(register) => tile_of(
                round.env.dtype(id, area.range.band),
                self.vectors.get(register),
                round.shape_of(id, area),
            ),
            Place::Tile(_) => unreachable!("a tile register holds only part of an area"),
        }
    }

    pub fn source(&self, operand: Operand, area: &Area) -> Result<Source<'_>> {
        Ok(match operand.place {
            Place::Tile(register) => {
                Source::Register(register, self.round.env.dtype(operand.node, area.range.band))
            }
            _ => Source::Area(self.operand(operand, area)?, self.round[operand.node].kind),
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
        tiles: &'t Bank,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> Result<Tile<'t>> {
        match *self {
            Self::Area(tile, kind) => {
                let rows = if kind.has_rows() { rows.clone() } else { 0..tile.rows() };
                let columns = if kind.has_columns() { columns.clone() } else { 0..tile.columns() };
                Ok(tile.part(rows, columns))
            }
            Self::Register(register, dtype) => tile_of(
                dtype,
                tiles.get(register),
                TileShape { rows: rows.len(), columns: columns.len() },
            ),
        }
    }
}
