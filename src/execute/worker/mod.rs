//! A worker of a round. It takes each block of a task through the stages of the schedule.

mod buffers;
mod chain;
mod registers;
mod scan;
mod slot;
mod sparse_block;
mod sparse_scan;

use std::ops::Range;

use aggplan_aggregators::Tile;
use aggplan_planner::{CHAIN_INPUTS, geometry::TILE_COLUMNS};
use itertools::Itertools;
use registers::{Bank, Registers};
use scan::Scan;
use slot::Slot;
use sparse_block::SparseBlock;
use sparse_scan::SparseScan;

use super::{
    combiner::{Combiner, Partials, Scalar, State},
    kernels::Scratch,
    ranges::{Area, Section, Task, TileOrigin, TileShape, cut, len},
    reductions::{Position, Reduction},
    round::Round,
    stop::Stop,
};
use crate::{Result, coordinator::Worker, tensors::Block};

pub(super) struct Sweeper<'r> {
    round: &'r Round<'r>,
    /// For each instruction, in the schedule's order.
    slots: Vec<Slot<'r>>,
    registers: Registers<'r>,
    tiles: Bank,
    sparse: SparseBlock<'r>,
    scratch: Scratch,
}

impl<'r> Sweeper<'r> {
    pub fn new(round: &'r Round<'r>) -> Result<Self> {
        Ok(Self {
            round,
            slots: Slot::all(round)?,
            registers: Registers::new(round),
            tiles: Bank::of_tiles(round),
            sparse: SparseBlock::default(),
            scratch: buffers::scratch(round.node),
        })
    }

    /// The block of one of the schedule's reads in one of the bands, for a caller that fills it from a table.
    pub fn block_of(&mut self, read: usize, band: usize) -> &mut Block<'r> {
        self.registers.block(read, band)
    }

    /// Begins the aggregates across the sweep.
    pub fn begin_task(&mut self, task: &Section) {
        self.begin(task, |slot| !slot.is_along());
    }

    fn begin(&mut self, section: &Section, is_wanted: fn(&Slot<'_>) -> bool) {
        for slot in self.slots.iter_mut().filter(|slot| is_wanted(slot)) {
            if let Some(reduction) = &mut slot.reduction {
                reduction.begin(self.round, section);
            }
        }
    }

    /// Takes what the blocks of the task have left.
    pub fn end_task(&mut self) -> Result<Partials> {
        let round = self.round;
        let across = self.slots.iter_mut().filter(|slot| round.leaves_partial(slot.instruction));
        across
            .filter_map(|slot| slot.reduction.as_mut())
            .map(|reduction| reduction.partial(round))
            .collect()
    }

    /// The aggregates across the sweep, in the graph's order, which no plan changes.
    pub fn across_sweep(&mut self) -> impl Iterator<Item = &mut Box<dyn Reduction>> {
        let round = self.round;
        let across = self.slots.iter_mut().filter(|slot| round.leaves_partial(slot.instruction));
        let across = across.sorted_by_key(|slot| slot.instruction.node);
        across.filter_map(|slot| slot.reduction.as_mut())
    }

    fn sweep_rows(&mut self, task: &Section) -> Result<(), Stop> {
        let round = self.round;
        let mut block = task.clone();
        loop {
            let mut start = task.rows.start;
            while start < task.rows.end {
                block.rows = start..task.rows.end.min(start + round.node.configuration.block_rows);
                if round.is_sparse() {
                    block.rows = self.sparse.fetch(round, block.rows, &mut self.registers)?;
                }
                self.block(&block)?;
                start = block.rows.end;
            }
            // Whatever else a round does is the same each time, so doing it again is harmless.
            if !scan::next_round(&mut self.slots) {
                return Ok(());
            }
        }
    }

    fn sweep_columns(&mut self, task: &Section) -> Result<(), Stop> {
        let mut block = task.clone();
        for range in task.columns[0].cut(self.round.node.configuration.block_columns) {
            block.columns[0] = range;
            self.block(&block)?;
        }
        Ok(())
    }

    /// Takes one block through every stage.
    pub fn block(&mut self, block: &Section) -> Result<(), Stop> {
        let round = self.round;
        let configuration = &round.node.configuration;
        let is_held = len(&block.rows) as u64 <= configuration.block_rows
            && block
                .columns
                .iter()
                .all(|range| range.width() as u64 <= configuration.block_columns);
        let whole = block.area(0);
        self.begin(block, |slot| slot.is_along());
        self.registers.fetch_vectors(&whole)?;
        if is_held {
            for index in 0..block.columns.len() {
                self.registers.fetch_area(&block.area(index))?;
            }
        }
        let mut done = 0;
        for stage in &round.node.schedule.stages {
            round.env.session.go_on()?;
            let on_vectors = done..done + stage.on_vectors.len();
            let on_tiles = on_vectors.end..on_vectors.end + stage.on_tiles.len();
            done = on_tiles.end;
            self.on_vectors(on_vectors, &whole)?;
            if !on_tiles.is_empty() {
                self.on_tiles(on_tiles, block, is_held)?;
            }
        }
        if round.node.schedule.scans_stack() {
            round.env.session.advance(block.values())?;
        }
        Ok(())
    }

    fn on_vectors(&mut self, slots: Range<usize>, block: &Area) -> Result<()> {
        let round = self.round;
        let mut next = slots.start;
        while next < slots.end {
            let width = block.range.width();
            let Some(chain) = self.slots[next].chain_for(round, block.range.band, width) else {
                self.on_vector(next, block)?;
                next += 1;
                continue;
            };
            let mut results = self.registers.vectors.lend_all(&chain.results);
            let mut inputs = [Tile::of_row::<f64>(&[]); CHAIN_INPUTS];
            for (input, &operand) in inputs.iter_mut().zip(&chain.inputs) {
                *input = self.registers.operand(operand, block)?;
            }
            let inputs = &inputs[..chain.inputs.len()];
            let shape = TileShape { rows: 1, columns: width };
            chain.run(round, block.origin(), shape, inputs, &mut self.scratch.strips, &mut results);
            self.registers.vectors.put_back_all(results);
            next += chain.len();
        }
        Ok(())
    }

    fn on_vector(&mut self, slot: usize, block: &Area) -> Result<()> {
        let round = self.round;
        let slot = &mut self.slots[slot];
        let id = slot.instruction.node;
        let mut result = self.registers.vectors.lend(slot.instruction.result);
        let operands = self.registers.operands(slot.instruction, block)?;
        let origin = block.origin();
        let shape = round.shape_of(id, block);
        if round[id].op.reduction().is_none() {
            let origin = TileOrigin { row: origin.row + round.slice_of(id).start, ..origin };
            let position = Position { origin, shape, range: 0, column_in_area: 0 };
            let buffer = result.as_mut().map(|lent| &mut lent.buffer);
            slot.call(round, &position, &operands, &mut self.scratch, buffer)?;
        } else {
            // A reducer takes tiles, which cross no leaf.
            for row in 0..operands[0].rows() {
                for columns in cut(0..block.range.width() as u64, TILE_COLUMNS as u64) {
                    let origin = TileOrigin {
                        row: row as u64,
                        column: origin.column + columns.start,
                        ..origin
                    };
                    let columns = columns.start as usize..columns.end as usize;
                    let position =
                        Position { origin, shape, range: 0, column_in_area: columns.start };
                    let tile = operands[0].part(row..row + 1, columns);
                    slot.call(round, &position, &[tile], &mut self.scratch, None)?;
                }
            }
        }
        self.registers.vectors.put_back(result);
        Ok(())
    }

    /// Scans a block for the slots of one stage, and finishes the aggregates along the sweep.
    fn on_tiles(
        &mut self,
        slots: Range<usize>,
        block: &Section,
        is_held: bool,
    ) -> Result<(), Stop> {
        let Self { round, registers, tiles, scratch, .. } = self;
        let slots = &mut self.slots[slots];
        let whole = block.area(0);
        for slot in slots.iter_mut() {
            slot.exchange_results(&mut registers.vectors);
        }
        if round.is_sparse() {
            let mut scan = SparseScan {
                round,
                registers,
                tiles,
                scratch,
                block: &mut self.sparse,
                area: &whole,
            };
            slots.iter_mut().try_for_each(|slot| scan.call(slot))?;
        } else {
            Scan { round, slots, registers, tiles, scratch, block, is_held }.run()?;
        }
        for slot in slots {
            slot.finish_along(round, &whole, registers, scratch)?;
            slot.exchange_results(&mut registers.vectors);
        }
        Ok(())
    }
}

impl<'r> Worker<Combiner<'r>> for Sweeper<'r> {
    fn compute(&mut self, task: Task, _: Option<&Vec<Scalar>>) -> Result<State, Stop> {
        let section = self.round.section_of(&task);
        self.begin_task(&section);
        if self.round.by_rows() {
            self.sweep_rows(&section)?;
        } else {
            self.sweep_columns(&section)?;
        }
        Ok(State { run: task.run(), partials: self.end_task()? })
    }
}
