//! The k-th value within rows, or within each of their tensors. One tensor takes all its rounds before the next.

use aggplan_aggregators::{Buffer, Level, Tile, internal::RowSelector};
use aggplan_planner::{Action, Instruction, Op, geometry::selector_cells};
use itertools::Itertools;

use super::{
    Stop,
    call::Slot,
    combiner::cut,
    registers::Area,
    round::Window,
    sweeper::{Block, Sweeper},
};

#[derive(Default)]
pub(super) struct Selectors {
    /// For each row of a block.
    selectors: Vec<RowSelector>,
    /// For each row and tensor.
    pub values: Vec<f64>,
}

impl Selectors {
    pub fn feed(&mut self, level: Level, first_row: usize, tile: &Tile<'_>, scratch: &mut Buffer) {
        let tile = tile.widened(level, scratch);
        self.selectors[first_row..][..tile.rows()]
            .iter_mut()
            .enumerate()
            .for_each(|(row, selector)| selector.feed(level, tile.row(row)));
    }
}

impl Sweeper<'_> {
    fn selectors(&mut self, slot: usize) -> &mut Selectors {
        if let Slot::Kth(selectors) = &mut self.slots[slot] {
            selectors
        } else {
            unreachable!("its instruction is a selection")
        }
    }

    /// Runs the last of these steps if it is a selection, with the element-wise ones before it.
    pub(super) fn select(
        &mut self,
        steps: &[Instruction],
        first_slot: usize,
        block: &Block<'_>,
    ) -> Result<(), Stop> {
        let (round, slot, layout) =
            (self.round, first_slot + steps.len() - 1, &self.round.run.prepared.layout);
        let (&Op::Kth { ref ranks, longest }, Slot::Kth(_)) =
            (&round[steps[steps.len() - 1].node].op, &self.slots[slot])
        else {
            return Ok(());
        };
        let steps = steps
            .iter()
            .zip(first_slot..)
            .filter(|&(step, at)| at == slot || step.action == Action::Compute)
            .collect_vec();
        let (rows, own) = ((block.rows.end - block.rows.start) as usize, self.selectors(slot));
        own.selectors.reserve_exact(rows.saturating_sub(own.selectors.len()));
        own.selectors.resize_with(rows, || RowSelector::new(selector_cells(longest) as usize));
        own.values.reserve_exact((rows * ranks.len()).saturating_sub(own.values.len()));
        own.values.resize(rows * ranks.len(), f64::NAN);
        for (at, &rank) in ranks.iter().enumerate() {
            let parts =
                block.windows.iter().enumerate().filter_map(|(index, window)| {
                    match layout.segments.get(at).filter(|_| ranks.len() > 1) {
                        None => Some((index, window.clone())),
                        Some(tensor) => (tensor.band == window.band).then(|| {
                            (
                                index,
                                Window {
                                    band: window.band,
                                    columns: tensor.start..tensor.start + tensor.len,
                                },
                            )
                        }),
                    }
                });
            let count = parts.clone().map(|(_, part)| part.width() as u64).sum();
            self.selectors(slot)
                .selectors
                .iter_mut()
                .for_each(|selector| selector.begin(count, rank));
            let mut goes_on = true;
            while goes_on {
                parts
                    .clone()
                    .try_for_each(|(index, part)| self.scan_part(&steps, block, index, &part))?;
                goes_on = self
                    .selectors(slot)
                    .selectors
                    .iter_mut()
                    .fold(false, |any, selector| selector.next_round() | any);
            }
            let Selectors { selectors, values } = self.selectors(slot);
            values[at..]
                .iter_mut()
                .step_by(ranks.len())
                .zip(selectors)
                .for_each(|(value, selector)| *value = selector.value());
        }
        Ok(())
    }

    fn scan_part(
        &mut self,
        steps: &[(&Instruction, usize)],
        block: &Block<'_>,
        index: usize,
        part: &Window,
    ) -> Result<(), Stop> {
        if block.is_held {
            return self.scan_area(
                steps,
                (&block.area(index), part.columns.start as usize..part.columns.end as usize),
                0,
                0,
            );
        }
        for columns in cut(part.columns.clone(), self.round.node.configuration.block_columns) {
            let area =
                Area { rows: block.rows.clone(), window: Window { columns, ..*part }, index };
            self.round.run.session.go_on()?;
            self.registers.fetch(&area, false)?;
            self.scan_area(steps, (&area, 0..area.window.width()), 0, 0)?;
        }
        Ok(())
    }
}
