//! One scan of the dense tiles of a block, and the aggregates that it finishes.

use aggplan_aggregators::Tile;
use aggplan_planner::{
    Action, Instruction, NodeId,
    geometry::{TILE_COLUMNS, tile_rows},
};

use super::{
    Stop,
    call::{Call, Position, Slot},
    combiner::cut,
    registers::Area,
    round::{Spot, Window},
    sweeper::{Block, Sweeper, lend, put_back},
};
use crate::Result;

impl Sweeper<'_> {
    /// A rescan is for the aggregators that take several rounds, so reducers sit it out.
    pub(super) fn scan(
        &mut self,
        steps: &[Instruction],
        first_slot: usize,
        block: &Block<'_>,
        is_rescan: bool,
    ) -> Result<(), Stop> {
        let (round, configuration, rows) =
            (self.round, &self.round.node.configuration, &block.rows);
        let (slots, height) =
            (first_slot..first_slot + steps.len(), (rows.end - rows.start) as usize);
        let steps =
            steps.iter().zip(slots.clone()).filter(|&(step, slot)| match self.slots[slot] {
                Slot::Within(_) | Slot::Pairs(_) => !is_rescan,
                Slot::Kth(_) => false,
                _ => !matches!(step.action, Action::Aggregate { is_in_place: true, .. }),
            });
        let (steps, mut first_strip) = (steps.collect::<Vec<_>>(), 0);
        for (index, window) in block
            .windows
            .iter()
            .enumerate()
            .filter(|_| steps.iter().any(|it| it.0.action != Action::Compute))
        {
            for &(step, slot) in &steps {
                match &mut self.slots[slot] {
                    Slot::Gathered(values) if step.result.is_some() => {
                        _ = values.reuse_as::<f64>(height * window.width())
                    }
                    // By rows each band is a run of its own. By columns a run is a whole task.
                    slot if round.by_rows => slot.begin_run(round, height, window),
                    _ => {}
                }
            }
            for group in cut(rows.clone(), configuration.block_rows) {
                for columns in cut(window.columns.clone(), configuration.block_columns) {
                    let strip = first_strip
                        + (columns.start - window.columns.start) as usize / TILE_COLUMNS;
                    let area =
                        Area { rows: group.clone(), window: Window { columns, ..*window }, index };
                    if !block.is_held {
                        if self.passes_over(&steps, &area) {
                            continue;
                        }
                        round.run.session.go_on()?;
                        self.registers.fetch(&area, false)?;
                    }
                    self.scan_area(
                        &steps,
                        (&area, 0..area.window.width()),
                        (group.start - rows.start) as usize,
                        strip,
                    )?;
                }
            }
            self.slots[slots.clone()].iter_mut().filter(|_| round.by_rows).for_each(Slot::end_run);
            first_strip += window.width().div_ceil(TILE_COLUMNS);
        }
        Ok(())
    }

    /// Leaves an area unread if all that a scan does is one aggregate, in which its rows weigh 0.
    fn passes_over(&mut self, steps: &[(&Instruction, usize)], area: &Area) -> bool {
        let (round, run, height) = (self.round, self.round.run, area.shape().0);
        let mut aggregates = steps.iter().filter(|(step, _)| step.action != Action::Compute);
        let (Some(&(step, slot)), None) = (aggregates.next(), aggregates.next()) else {
            return false;
        };
        let is_weightless = |weights: NodeId| {
            let (mut block, weights) = (Default::default(), run.kept.get(&weights)?);
            weights.fetch(run, 0, (area.rows.clone(), 0..1), &mut block).ok()?;
            block.tile().ok().map(|tile| (0..height).all(|row| tile.float(row, 0) == 0.0))
        };
        let Slot::Across(strips) = &mut self.slots[slot] else { return false };
        !round.by_rows
            && !round.unguarded[area.window.band].contains(&true)
            && run.prepared.graph().weights(step.node).and_then(is_weightless) == Some(true)
            && strips.pass_over(height as u64)
    }

    /// Runs the steps on each tile of some columns of an area that starts at `first_row` of its block.
    pub(super) fn scan_area(
        &mut self,
        steps: &[(&Instruction, usize)],
        (area, columns): (&Area, std::ops::Range<usize>),
        first_row: usize,
        first_strip: usize,
    ) -> Result<(), Stop> {
        let (round, band, height) = (self.round, area.window.band, area.shape().0);
        for &(step, slot) in steps {
            if let Slot::Pairs(pairs) = &mut self.slots[slot] {
                let from = usize::from(!round.packs_in_place(step.operands[1].0));
                let partners = self.registers.operand(step.operands[from], area)?;
                pairs.pack(round, (area.index, &area.window), &partners, &mut self.scratch);
            }
        }
        let steps =
            steps.iter().map(|&(step, slot)| Ok((step, slot, self.registers.sources(step, area)?)));
        let steps: Vec<_> = steps.collect::<Result<_>>()?;
        // So many rows go through every kernel before the next ones are needed.
        let ahead = if round.node.schedule.scans() > 1 {
            height
        } else {
            tile_rows(columns.len()).min(height)
        };
        for rows in cut(0..height as u64, tile_rows(columns.len()) as u64) {
            let rows = rows.start as usize..rows.end as usize;
            for (strip, start) in columns.clone().step_by(TILE_COLUMNS).enumerate() {
                let columns = start..columns.end.min(start + TILE_COLUMNS);
                let spot = Spot {
                    band,
                    row: area.rows.start + rows.start as u64,
                    column: area.window.columns.start + start as u64,
                };
                let position = Position {
                    spot,
                    shape: (rows.len(), columns.len()),
                    in_run: (first_row + rows.start, (spot.column - self.run_start) as usize),
                    in_window: (area.index, start),
                    strip: first_strip + strip,
                };
                for (step, slot, sources) in &steps {
                    let mut result = lend(
                        &mut self.tiles,
                        step.result.filter(|_| step.action == Action::Compute),
                    );
                    let mut operands = [Tile::of_row::<f64>(&[]); 4];
                    for (operand, source) in operands.iter_mut().zip(sources) {
                        *operand = source.tile(&self.tiles, &rows, &columns)?;
                    }
                    if let Some(share) = self.shares[*slot] {
                        operands[0] = operands[0].looking_ahead(ahead, share);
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
    pub(super) fn finish_along(
        &mut self,
        step: &Instruction,
        slot: usize,
        area: &Area,
    ) -> Result<(), Stop> {
        let Action::Aggregate { is_along: true, .. } = step.action else { return Ok(()) };
        let (round, scratch, id) = (self.round, &mut self.scratch, step.node);
        let (prepared, (rows, columns), spot) =
            (round.run.prepared, area.shape_of(round, id), area.spot());
        let mut result = lend(&mut self.registers.vectors, step.result);
        let mut register =
            result.as_mut().map(|(_, result)| result.reuse(rows * columns * size_of::<f64>()));
        match &mut self.slots[slot] {
            Slot::Gathered(values) => {
                result.iter_mut().for_each(|(_, register)| std::mem::swap(register, values))
            }
            Slot::Within(reducer) => {
                reducer.partials.resize(rows, reducer.reduction.of_nothing());
                reducer.reduction.finish(&reducer.partials, &mut scratch.result[0]);
                reducer.partials.clear();
                round.deliver(step, (spot, 1), scratch, register)?;
            }
            Slot::Kth(selectors) => {
                round.deliver_floats(step, spot, &selectors.values, scratch, register)?
            }
            Slot::Pairs(pairs) => {
                pairs.totals.resize(rows * columns, 0.0);
                round.deliver_floats(step, spot, &pairs.totals, scratch, register)?;
                pairs.totals.clear();
            }
            Slot::Across(strips) => {
                let (mut all, mut part) = (strips.merged()?, [Default::default()]);
                for batch in all[0].batches(all.len() == 1) {
                    // Gathered, so that a block is one write and not one for each strip.
                    scratch.result[0].clear();
                    for (strip, groups) in
                        round.strips(id, std::slice::from_ref(&area.window)).zip(&mut all)
                    {
                        groups.finish(round, id, (batch.clone(), strip.band), &mut part)?;
                        scratch.result[0].reserve(columns, !part[0].integers.is_empty());
                        scratch.result[0].append(&part[0]);
                    }
                    let register = register.as_mut().and_then(|all| {
                        all.split_off_mut(..batch.len() * columns * size_of::<f64>())
                    });
                    let row = round.first_group(id) + batch.start as u64;
                    round.deliver(step, (Spot { row, ..spot }, batch.len()), scratch, register)?;
                }
                strips.reset();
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
                round.deliver(step, (spot, 1), scratch, register)?;
            }
        }
        put_back(&mut self.registers.vectors, result);
        Ok(())
    }
}
