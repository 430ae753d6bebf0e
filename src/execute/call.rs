//! One instruction on one tile or vector.

use aggplan_aggregators::{AnyTile, Buffer, Tile};
use aggplan_planner::{Action, Instruction, Kind, Op, geometry::TILE_COLUMNS};

use super::{
    across_rows::{Rows, Strips},
    elementwise::Scratch,
    kth::Selectors,
    round::{Round, Spot, Window},
    within_rows::{Pairs, Reducer, reduction},
};
use crate::Result;

/// What an instruction carries from one call to the next.
pub(super) enum Slot {
    Stateless,
    Across(Strips),
    Within(Reducer),
    Pairs(Pairs),
    Kth(Selectors),
    /// The rows of a block as f64, if a later instruction reads them.
    Gathered(Buffer),
}

impl Slot {
    pub fn new(round: &Round<'_>, step: &Instruction) -> Self {
        let op = &round[step.node].op;
        match (&step.action, op, reduction(op)) {
            (Action::Aggregate { .. }, _, Some(reduction)) => {
                Self::Within(Reducer::new(round, reduction))
            }
            (Action::Aggregate { .. }, &Op::Pairs(op), _) => {
                Self::Pairs(Pairs::new(round, step.node, op))
            }
            (Action::Aggregate { .. }, Op::Kth { .. }, _) => Self::Kth(Selectors::default()),
            (Action::Aggregate { .. }, Op::Gather, _) => Self::Gathered(Buffer::default()),
            (Action::Aggregate { is_in_place: false, .. }, ..) => Self::Across(Strips::default()),
            _ => Self::Stateless,
        }
    }

    /// Starts a reduction within so many rows on a run of columns.
    pub fn begin_run(&mut self, round: &Round<'_>, rows: usize, run: &Window) {
        match self {
            Self::Within(reducer) => reducer.begin_run(round, rows, run),
            Self::Pairs(pairs) => pairs.begin_run(rows, run),
            _ => {}
        }
    }

    pub fn end_run(&mut self) {
        match self {
            Self::Within(reducer) => reducer.end_run(),
            Self::Pairs(pairs) => pairs.end_run(),
            _ => {}
        }
    }
}

/// Where a call's values are.
#[derive(Default)]
pub(super) struct Position {
    pub spot: Spot,
    /// The rows and columns of its result.
    pub shape: (usize, usize),
    /// Their first row and column within a reducer's run.
    pub in_run: (usize, usize),
    /// Which of the block's windows they are in, and their first column within its area.
    pub in_window: (usize, usize),
    /// The strip of aggregators that takes their columns.
    pub strip: usize,
}

pub(super) struct Call<'c> {
    pub round: &'c Round<'c>,
    pub step: &'c Instruction,
    pub slot: &'c mut Slot,
    pub scratch: &'c mut Scratch,
}

impl Call<'_> {
    /// After the operands of an aggregate that passes over missing values comes the stack.
    pub fn run(
        &mut self,
        operands: &[Tile<'_>],
        position: &Position,
        result: Option<&mut Buffer>,
    ) -> Result<()> {
        let (round, run, id, spot) = (self.round, self.round.run, self.step.node, position.spot);
        match (&self.step.action, &mut *self.slot) {
            (_, Slot::Across(strips)) => {
                let (values, width, Scratch { operands: [buffer, ..], sorter, .. }) =
                    (&operands[0], operands[0].columns(), &mut *self.scratch);
                if let Action::Aggregate { is_scaled: true, .. } = self.step.action {
                    run.note_rounding(id, &operands[1..], true);
                }
                // Only an extra axis makes the values wider than a strip.
                for (start, strip) in (0..width).step_by(TILE_COLUMNS).zip(position.strip..) {
                    let values = AnyTile::Dense(
                        values.part(0..values.rows(), start..width.min(start + TILE_COLUMNS)),
                    );
                    let (own, presence) = operands.split_at(self.step.operands.len());
                    let rows = Rows {
                        presence: presence.first().copied(),
                        ..Rows::new(round, self.step, values, &own[1..], buffer)
                    };
                    strips.feed(round, id, strip, &rows, sorter)?;
                }
                Ok(())
            }
            (_, Slot::Within(reducer)) => reducer.feed(round, id, position, operands, self.scratch),
            (_, Slot::Pairs(pairs)) => {
                pairs.feed(position, &operands[0], self.scratch);
                Ok(())
            }
            (_, Slot::Kth(selectors)) => {
                run.note_rounding(id, operands, true);
                selectors.feed(
                    run.level,
                    position.in_run.0,
                    &operands[0],
                    &mut self.scratch.operands[0],
                );
                Ok(())
            }
            (_, Slot::Gathered(_)) => self.gather(&operands[0], position),
            (Action::Write, _) => run.write_tile(id, spot, &operands[0], self.scratch),
            (Action::Keep, _) => {
                round.filling[&id].write(spot.within(round[id].kind), &operands[0])
            }
            _ => run.compute(
                id,
                (spot, position.shape),
                operands,
                self.scratch,
                result.expect("what is computed is used"),
            ),
        }
    }

    fn gather(&mut self, tile: &Tile<'_>, position: &Position) -> Result<()> {
        let (round, run, id) = (self.round, self.round.run, self.step.node);
        let (spot, (rows, columns)) =
            (position.spot.within(round[id].kind), (tile.rows(), tile.columns()));
        if let (Slot::Gathered(block), Some(_)) = (&mut *self.slot, self.step.result)
            && !round.packs_in_place(id)
        {
            let block: &mut [f64] = bytemuck::cast_slice_mut(block);
            let width = block.len() / round.rows as usize;
            for (row, out) in
                block[spot.row as usize * width..].chunks_mut(width).take(rows).enumerate()
            {
                tile.part(row..row + 1, 0..columns)
                    .widen(run.level, &mut out[position.in_window.1..][..columns]);
            }
        }
        run.note_rounding(id, std::slice::from_ref(tile), round[id].kind == Kind::PerColumn);
        let Some(filling) = round.filling.get(&id) else { return Ok(()) };
        let (mut values, dtype) =
            (std::mem::take(&mut self.scratch.rounded), run.prepared.types.of(id, spot.band));
        run.compute(id, (spot, (rows, columns)), &[*tile], self.scratch, &mut values)?;
        filling.write(spot, &Tile::strided(dtype, &values, rows, columns, columns)?)?;
        self.scratch.rounded = values;
        Ok(())
    }
}
