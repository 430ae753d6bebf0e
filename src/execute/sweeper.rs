//! A worker of a round. It takes each block of a task through the stages of the schedule.

use std::ops::Range;

use aggplan_aggregators::{Buffer, internal::Share};
use aggplan_planner::{Action, Instruction, Kind, Place, geometry::TILE_COLUMNS};
use itertools::Itertools;

use super::{
    Stop,
    across_rows::Strips,
    call::{Call, Position, Slot},
    combiner::{Combiner, Partial, Scalars, State, Task, cut},
    elementwise::Scratch,
    registers::{Area, Registers},
    round::{Round, Spot, Window},
    sparse::SparseBlock,
};
use crate::{Result, coordinator::Worker};

pub(super) struct Sweeper<'r> {
    pub round: &'r Round<'r>,
    pub registers: Registers<'r>,
    pub tiles: Vec<Buffer>,
    /// For each instruction, in the schedule's order.
    pub slots: Vec<Slot>,
    /// For each instruction, its share in asking for the next rows of the stack.
    pub shares: Vec<Option<Share>>,
    pub sparse: SparseBlock<'r>,
    /// The band and the width for which the slots have aggregators, in a sweep by columns.
    fitted: Option<(usize, usize)>,
    /// The first column of the run that reducers are in.
    pub run_start: u64,
    pub scratch: Scratch,
}

/// Some rows of some windows.
pub(super) struct Block<'b> {
    pub rows: Range<u64>,
    pub windows: &'b [Window],
    /// Whether it is fetched whole. If not, its scan fetches a panel at a time.
    pub is_held: bool,
}

impl Block<'_> {
    pub fn area(&self, index: usize) -> Area {
        let window = self.windows.get(index).cloned().unwrap_or(Window::without_columns(1));
        Area { rows: self.rows.clone(), window, index }
    }
}

impl<'r> Sweeper<'r> {
    pub fn new(round: &'r Round<'r>) -> Self {
        Self {
            round,
            registers: Registers::new(round),
            tiles: vec![Buffer::default(); round.node.schedule.tile_registers],
            slots: round.node.schedule.instructions().map(|step| Slot::new(round, step)).collect(),
            shares: shares(round),
            sparse: SparseBlock::default(),
            fitted: None,
            run_start: 0,
            scratch: Scratch::default(),
        }
    }

    /// Makes new aggregators for these windows, after freeing all the old ones.
    pub fn fit(&mut self, windows: &[Window]) -> Result<()> {
        for is_making in [false, true] {
            for (step, slot) in self.round.node.schedule.instructions().zip(&mut self.slots) {
                if let Slot::Across(strips) = slot {
                    *strips = if is_making {
                        Strips::new(self.round, step, windows)?
                    } else {
                        Strips::default()
                    };
                }
            }
        }
        Ok(())
    }

    /// Whether any of these slots needs all its rows again.
    fn next_round(&mut self, slots: Range<usize>) -> bool {
        let goes_on = |slot: &mut Slot| {
            if let Slot::Across(strips) = slot { strips.next_round() } else { false }
        };
        self.slots[slots].iter_mut().map(goes_on).fold(false, |any, goes_on| any | goes_on)
    }

    pub fn block(&mut self, rows: Range<u64>, windows: &[Window]) -> Result<(), Stop> {
        let (round, configuration) = (self.round, &self.round.node.configuration);
        let is_held = rows.end - rows.start <= configuration.block_rows
            && windows.iter().all(|window| window.width() as u64 <= configuration.block_columns);
        let block = Block { rows, windows, is_held };
        let whole = block.area(0);
        self.registers.fetch(&whole, true)?;
        for index in (0..windows.len()).filter(|_| is_held) {
            self.registers.fetch(&block.area(index), false)?;
        }
        let mut first_slot = 0;
        for stage in &round.node.schedule.stages {
            round.run.session.go_on()?;
            for (step, slot) in stage.on_vectors.iter().zip(first_slot..) {
                self.on_vectors(step, slot, &whole)?;
            }
            first_slot += stage.on_vectors.len();
            let slots = first_slot..first_slot + stage.on_tiles.len();
            first_slot = slots.end;
            if round.is_sparse {
                stage
                    .on_tiles
                    .iter()
                    .zip(slots)
                    .try_for_each(|(step, slot)| self.on_sparse(step, slot, &whole))?;
            } else if !slots.is_empty() {
                self.scan(&stage.on_tiles, slots.start, &block, false)?;
                (1..=slots.len()).try_for_each(|count| {
                    self.select(&stage.on_tiles[..count], slots.start, &block)
                })?;
                while !round.by_rows && self.next_round(slots.clone()) {
                    self.scan(&stage.on_tiles, slots.start, &block, true)?;
                }
                stage
                    .on_tiles
                    .iter()
                    .zip(slots)
                    .try_for_each(|(step, slot)| self.finish_along(step, slot, &whole))?;
            }
        }
        if round.node.schedule.scans_stack() {
            let columns: usize = windows.iter().map(Window::width).sum();
            round.run.session.advance((block.rows.end - block.rows.start) * columns as u64)?;
        }
        Ok(())
    }

    fn on_vectors(&mut self, step: &Instruction, slot: usize, area: &Area) -> Result<(), Stop> {
        let mut result = lend(&mut self.registers.vectors, step.result);
        let (operands, spot) = (self.registers.operands(step, area)?, area.spot());
        let mut call = Call {
            round: self.round,
            step,
            slot: &mut self.slots[slot],
            scratch: &mut self.scratch,
        };
        if let Slot::Within(_) = call.slot {
            let groups = operands[0].rows();
            for (row, columns) in (0..groups)
                .cartesian_product(cut(0..area.window.width() as u64, TILE_COLUMNS as u64))
            {
                let part =
                    operands[0].part(row..row + 1, columns.start as usize..columns.end as usize);
                let spot = Spot { column: spot.column + columns.start, ..spot };
                let in_run = (row, (spot.column - self.run_start) as usize);
                call.run(&[part], &Position { spot, in_run, ..Position::default() }, None)?;
            }
        } else {
            let spot = Spot { row: spot.row + self.round.first_group(step.node), ..spot };
            let position = Position {
                spot,
                shape: area.shape_of(self.round, step.node),
                ..Position::default()
            };
            call.run(&operands, &position, result.as_mut().map(|(_, buffer)| buffer))?;
        }
        put_back(&mut self.registers.vectors, result);
        Ok(())
    }

    fn by_rows(&mut self, rows: Range<u64>) -> Result<(), Stop> {
        let (round, windows) = (self.round, self.round.windows().collect_vec());
        self.fit(&windows)?;
        loop {
            let mut start = rows.start;
            while start < rows.end {
                let mut end = rows.end.min(start + round.node.configuration.block_rows);
                if round.is_sparse {
                    end = self.sparse.fetch(round, start..end, &mut self.registers.staging)?;
                }
                self.block(std::mem::replace(&mut start, end)..end, &windows)?;
            }
            // Whatever else a round does is the same each time, so doing it again is harmless.
            if !self.next_round(0..self.slots.len()) {
                return Ok(());
            }
        }
    }

    fn by_columns(&mut self, run: &Window) -> Result<(), Stop> {
        let round = self.round;
        self.run_start = run.columns.start;
        for (step, slot) in round.node.schedule.instructions().zip(&mut self.slots) {
            let node = &round[step.node];
            slot.begin_run(
                round,
                if node.kind.has_rows() { round.rows } else { node.breadth() } as usize,
                run,
            );
        }
        for columns in cut(run.columns.clone(), round.node.configuration.block_columns) {
            let windows = [Window { band: run.band, columns }];
            let shape = (run.band, windows[0].width());
            if self.fitted.replace(shape) != Some(shape) {
                self.fit(&windows)?;
            }
            self.block(0..round.rows, &windows)?;
        }
        self.slots.iter_mut().for_each(Slot::end_run);
        Ok(())
    }
}

impl<'r> Worker<Combiner<'r>> for Sweeper<'r> {
    fn compute(&mut self, task: Task, _: Option<&Scalars>) -> Result<State, Stop> {
        match task {
            Task::Rows(rows) => self.by_rows(rows).and_then(|()| self.state(0)),
            Task::Columns(run) => self.by_columns(&run).and_then(|()| self.state(run.band)),
        }
    }
}

impl Sweeper<'_> {
    /// Takes what the blocks since the last call have left.
    pub fn state(&mut self, band: usize) -> Result<State, Stop> {
        let by_rows = self.round.by_rows;
        let partials = self.slots.iter_mut().filter_map(|slot| match slot {
            Slot::Across(strips) if by_rows => {
                Some(std::mem::take(strips).into_groups().map(Partial::AcrossRows))
            }
            Slot::Within(it) if !by_rows => {
                Some(Ok(Partial::WithinRows(it.reduction, std::mem::take(&mut it.partials))))
            }
            Slot::Pairs(pairs) if !by_rows => {
                Some(Ok(Partial::Pairs(std::mem::take(&mut pairs.totals))))
            }
            _ => None,
        });
        Ok(State { band, partials: partials.try_collect()? })
    }
}

/// The first aggregate of the stack asks for its own rows as it goes. The later ones share out the next rows.
fn shares(round: &Round<'_>) -> Vec<Option<Share>> {
    let takes_stack = |step: &Instruction| match (&step.action, step.operands.first()) {
        (Action::Aggregate { .. }, Some(&(id, Place::Read(_)))) => round[id].kind == Kind::Stack,
        _ => false,
    };
    let mut shares = vec![None; round.node.schedule.instructions().count()];
    let later = round.node.schedule.instructions().positions(takes_stack).skip(1).collect_vec();
    for (turn, &slot) in later.iter().enumerate().filter(|_| round.by_rows) {
        shares[slot] = Some(Share::of(turn, later.len()));
    }
    shares
}

/// Takes a register out of its bank, so that it can be written while the others are read.
pub(super) fn lend(bank: &mut [Buffer], register: Option<usize>) -> Option<(usize, Buffer)> {
    register.map(|register| (register, std::mem::take(&mut bank[register])))
}

pub(super) fn put_back(bank: &mut [Buffer], lent: Option<(usize, Buffer)>) {
    if let Some((register, buffer)) = lent {
        bank[register] = buffer;
    }
}
