//! A worker of a round. It takes each block of a task through the stages of the schedule.

use std::ops::Range;

use aggplan_aggregators::Buffer;
use aggplan_planner::{
    Action, Instruction, Kind, Stage,
    geometry::{TILE_COLUMNS, tile_rows},
};
use itertools::Itertools;

use super::{
    Stop,
    accumulate::{Reducer, Strips, reduction, strips},
    call::{Call, Position, Slot},
    combiner::{Combiner, Partial, State, Task, cut},
    elementwise::Scratch,
    registers::{Area, Registers},
    round::{Round, Spot, Window},
};
use crate::{Result, coordinator::Worker};

pub(super) struct Sweeper<'r> {
    round: &'r Round<'r>,
    registers: Registers<'r>,
    tiles: Vec<Buffer>,
    /// For each instruction, in the schedule's order.
    slots: Vec<Slot>,
    /// The band and the width for which the slots have aggregators, in a sweep by columns.
    fitted: Option<(usize, usize)>,
    /// The first column of the run that reducers are in.
    run_start: u64,
    scratch: Scratch,
}

impl<'r> Sweeper<'r> {
    pub fn new(round: &'r Round<'r>) -> Self {
        let slot = |step: &Instruction| match (
            &step.action,
            reduction(&round.run.prepared.graph()[step.node].op),
        ) {
            (Action::Aggregate { .. }, Some(reduction)) => {
                Slot::Within(Reducer::new(round, reduction))
            }
            (Action::Aggregate { is_in_place: false, .. }, None) => Slot::Across(Strips::default()),
            _ => Slot::Stateless,
        };
        Self {
            round,
            registers: Registers::new(round),
            tiles: vec![Buffer::default(); round.node.schedule.tile_registers],
            slots: round.node.schedule.instructions().map(slot).collect(),
            fitted: None,
            run_start: 0,
            scratch: Scratch::default(),
        }
    }

    /// Makes new aggregators for these windows, after freeing all the old ones.
    fn fit(&mut self, windows: &[Window]) -> Result<()> {
        let round = self.round;
        for is_making in [false, true] {
            for (step, slot) in round.node.schedule.instructions().zip(&mut self.slots) {
                let Slot::Across(strips) = slot else { continue };
                let windows =
                    if round.kind(step.node).has_columns() { windows } else { &[Window::NONE] };
                *strips = if is_making {
                    Strips::new(round, step.node, windows)?
                } else {
                    Strips::default()
                };
            }
        }
        Ok(())
    }

    fn block(&mut self, rows: Range<u64>, windows: &[Window]) -> Result<(), Stop> {
        let round = self.round;
        let area = |index: usize| Area {
            rows: rows.clone(),
            window: windows.get(index).cloned().unwrap_or(Window::NONE),
            index,
        };
        self.registers.fetch(&area(0), false)?;
        let is_held = rows.end - rows.start <= round.node.configuration.block_rows;
        for index in (0..windows.len()).filter(|_| is_held) {
            self.registers.fetch(&area(index), true)?;
        }
        let mut first_slot = 0;
        for stage in &round.node.schedule.stages {
            round.run.monitor.go_on()?;
            for (step, slot) in stage.on_vectors.iter().zip(first_slot..) {
                self.on_vectors(step, slot, &area(0))?;
            }
            first_slot += stage.on_vectors.len();
            if !stage.on_tiles.is_empty() {
                self.scan(stage, first_slot, &rows, windows, is_held)?;
                for (step, slot) in stage.on_tiles.iter().zip(first_slot..) {
                    self.finish_along(step, slot, &area(0))?;
                }
            }
            first_slot += stage.on_tiles.len();
        }
        if round.node.schedule.scans_stack() {
            let columns: usize = windows.iter().map(Window::width).sum();
            round.run.monitor.advance((rows.end - rows.start) * columns as u64);
        }
        Ok(())
    }

    fn on_vectors(&mut self, step: &Instruction, slot: usize, area: &Area) -> Result<(), Stop> {
        let mut result = lend(&mut self.registers.vectors, step.result);
        let operands = self.registers.operands(step, area)?;
        let spot = area.spot();
        let mut call = Call {
            round: self.round,
            step,
            slot: &mut self.slots[slot],
            scratch: &mut self.scratch,
        };
        if let Slot::Within(_) = call.slot {
            for columns in cut(0..area.window.width() as u64, TILE_COLUMNS as u64) {
                let (spot, part) = (
                    Spot { column: spot.column + columns.start, ..spot },
                    operands[0].part(0..1, columns.start as usize..columns.end as usize),
                );
                let in_run = (0, (spot.column - self.run_start) as usize);
                call.run(
                    &[part],
                    &Position { spot, shape: (1, part.columns()), in_run, strip: 0 },
                    None,
                )?;
            }
        } else {
            let shape = area.shape(self.round.kind(step.node));
            call.run(
                &operands,
                &Position { spot, shape, in_run: (0, 0), strip: 0 },
                result.as_mut().map(|(_, buffer)| buffer),
            )?;
        }
        put_back(&mut self.registers.vectors, result);
        Ok(())
    }

    fn scan(
        &mut self,
        stage: &Stage,
        first_slot: usize,
        rows: &Range<u64>,
        windows: &[Window],
        is_held: bool,
    ) -> Result<(), Stop> {
        let round = self.round;
        let slots = first_slot..first_slot + stage.on_tiles.len();
        let mut first_strip = 0;
        for (index, window) in windows.iter().enumerate() {
            // By rows each band is a run of its own. By columns a run is a whole task.
            for slot in self.slots[slots.clone()].iter_mut().filter(|_| round.by_rows) {
                if let Slot::Within(reducer) = slot {
                    reducer.begin_run(round, (rows.end - rows.start) as usize, window);
                }
            }
            for group in cut(rows.clone(), round.node.configuration.block_rows) {
                let area = Area { rows: group, window: window.clone(), index };
                if !is_held {
                    round.run.monitor.go_on()?;
                    self.registers.fetch(&area, true)?;
                }
                self.scan_area(
                    stage,
                    first_slot,
                    &area,
                    (area.rows.start - rows.start) as usize,
                    first_strip,
                )?;
            }
            for slot in self.slots[slots.clone()].iter_mut().filter(|_| round.by_rows) {
                if let Slot::Within(reducer) = slot {
                    reducer.end_run();
                }
            }
            first_strip += window.width().div_ceil(TILE_COLUMNS);
        }
        Ok(())
    }

    /// Runs a stage on each tile of an area that starts at `first_row` of its block.
    fn scan_area(
        &mut self,
        stage: &Stage,
        first_slot: usize,
        area: &Area,
        first_row: usize,
        first_strip: usize,
    ) -> Result<(), Stop> {
        let (round, band) = (self.round, area.window.band);
        let steps = stage.on_tiles.iter().zip(first_slot..);
        let steps = steps.filter(|(step, _)| {
            !matches!(step.action, Action::Aggregate { is_in_place: true, .. })
        });
        let steps: Vec<_> = steps
            .map(|(step, slot)| Ok((step, slot, self.registers.sources(step, area)?)))
            .collect::<Result<_>>()?;
        let (height, width) = area.shape(Kind::Stack);
        for rows in cut(0..height as u64, tile_rows(width) as u64).take_while(|_| !steps.is_empty())
        {
            let rows = rows.start as usize..rows.end as usize;
            for (strip, start) in (0..width).step_by(TILE_COLUMNS).enumerate() {
                let columns = start..width.min(start + TILE_COLUMNS);
                let spot = Spot {
                    band,
                    row: area.rows.start + rows.start as u64,
                    column: area.window.columns.start + start as u64,
                };
                let in_run = (first_row + rows.start, (spot.column - self.run_start) as usize);
                let position = Position {
                    spot,
                    shape: (rows.len(), columns.len()),
                    in_run,
                    strip: first_strip + strip,
                };
                for (step, slot, sources) in &steps {
                    let register = step.result.filter(|_| step.action == Action::Compute);
                    let mut result = lend(&mut self.tiles, register);
                    let operand = |at: usize| sources[at].tile(&self.tiles, &rows, &columns);
                    let mut operands = [operand(0)?; 3];
                    for (at, place) in operands.iter_mut().enumerate().take(sources.len()).skip(1) {
                        *place = operand(at)?;
                    }
                    let mut call = Call {
                        round,
                        step,
                        slot: &mut self.slots[*slot],
                        scratch: &mut self.scratch,
                    };
                    call.run(
                        &operands[..sources.len()],
                        &position,
                        result.as_mut().map(|(_, buffer)| buffer),
                    )?;
                    put_back(&mut self.tiles, result);
                }
            }
        }
        Ok(())
    }

    /// Finishes an aggregate along the sweep, once its scan has seen the whole block.
    fn finish_along(&mut self, step: &Instruction, slot: usize, area: &Area) -> Result<(), Stop> {
        let Action::Aggregate { is_along: true, .. } = step.action else { return Ok(()) };
        let (round, scratch, id) = (self.round, &mut self.scratch, step.node);
        let (prepared, (rows, columns)) = (round.run.prepared, area.shape(round.kind(id)));
        let mut result = lend(&mut self.registers.vectors, step.result);
        let register =
            result.as_mut().map(|(_, result)| result.reuse(rows * columns * size_of::<f64>()));
        let spot = area.spot();
        match &mut self.slots[slot] {
            Slot::Within(reducer) => {
                reducer.partials.resize(rows, reducer.reduction.of_nothing());
                reducer.reduction.finish(&reducer.partials, &mut scratch.result[0]);
                reducer.partials.clear();
            }
            Slot::Across(all) => {
                // Gathered, so that a block is one write and not one for each strip.
                let mut part = [Default::default()];
                scratch.result[0].clear();
                for (index, strip) in strips(std::slice::from_ref(&area.window)).enumerate() {
                    let aggregator = all.take(index)?;
                    round.finished(id, aggregator.unrounded(&mut part), &part[0], strip.width())?;
                    all.recycle(index, aggregator);
                    scratch.result[0].reserve(columns, !part[0].integers.is_empty());
                    scratch.result[0].append(&part[0]);
                }
            }
            Slot::Stateless => {
                let inputs = self.registers.operands(step, area)?;
                let intrinsic = prepared.types.intrinsic(prepared.graph(), id, spot.band, columns);
                let outcome = round
                    .run
                    .registry
                    .create(intrinsic)?
                    .unrounded_of(&inputs, &mut scratch.result);
                round.finished(id, outcome, &scratch.result[0], columns)?;
            }
        }
        round.deliver(step, spot, scratch, register)?;
        put_back(&mut self.registers.vectors, result);
        Ok(())
    }
}

impl<'r> Worker<Combiner<'r>> for Sweeper<'r> {
    fn compute(&mut self, task: Task) -> Result<State, Stop> {
        let (round, configuration) = (self.round, &self.round.node.configuration);
        let steps = || round.node.schedule.instructions();
        let band = match task {
            Task::Rows(rows) => {
                let windows = round.windows().collect_vec();
                self.fit(&windows)?;
                cut(rows, configuration.block_rows)
                    .try_for_each(|rows| self.block(rows, &windows))?;
                0
            }
            Task::Columns(run) => {
                self.run_start = run.columns.start;
                for (step, slot) in steps().zip(&mut self.slots) {
                    if let Slot::Within(reducer) = slot {
                        reducer.begin_run(
                            round,
                            if round.kind(step.node).has_rows() { round.rows as usize } else { 1 },
                            &run,
                        );
                    }
                }
                for columns in cut(run.columns, configuration.block_columns) {
                    let windows = [Window { band: run.band, columns }];
                    let shape = (run.band, windows[0].width());
                    if self.fitted.replace(shape) != Some(shape) {
                        self.fit(&windows)?;
                    }
                    self.block(0..round.rows, &windows)?;
                }
                run.band
            }
        };
        let partials = self.slots.iter_mut().filter_map(|slot| match slot {
            Slot::Across(strips) if round.by_rows => {
                Some(std::mem::take(strips).into_aggregators().map(Partial::AcrossRows))
            }
            Slot::Within(reducer) if !round.by_rows => {
                reducer.end_run();
                Some(Ok(Partial::WithinRows(
                    reducer.reduction,
                    std::mem::take(&mut reducer.partials),
                )))
            }
            _ => None,
        });
        Ok(State { band, partials: partials.try_collect()? })
    }
}

/// Takes a register out of its bank, so that it can be written while the others are read.
fn lend(bank: &mut [Buffer], register: Option<usize>) -> Option<(usize, Buffer)> {
    register.map(|register| (register, std::mem::take(&mut bank[register])))
}

fn put_back(bank: &mut [Buffer], lent: Option<(usize, Buffer)>) {
    if let Some((register, buffer)) = lent {
        bank[register] = buffer;
    }
}
