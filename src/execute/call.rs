//! One instruction on one tile or vector.

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{Action, Instruction};

use super::{
    accumulate::{Reducer, Strips},
    elementwise::Scratch,
    round::{Round, Spot},
};
use crate::Result;

/// What an instruction carries from one call to the next.
pub(super) enum Slot {
    Stateless,
    Across(Strips),
    Within(Reducer),
}

/// Where a call's values are.
pub(super) struct Position {
    pub spot: Spot,
    /// Their rows and columns.
    pub shape: (usize, usize),
    /// Their first row and column within a reducer's run.
    pub in_run: (usize, usize),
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
    pub fn run(
        &mut self,
        operands: &[Tile<'_>],
        position: &Position,
        result: Option<&mut Buffer>,
    ) -> Result<()> {
        let (round, run, id, spot) = (self.round, self.round.run, self.step.node, position.spot);
        match (&self.step.action, &mut *self.slot) {
            (_, Slot::Across(strips)) => strips
                .feed(round, position.strip, operands)
                .map_err(|cause| run.failure(id, &cause)),
            (_, Slot::Within(reducer)) => reducer.feed(round, id, position, operands, self.scratch),
            (Action::Write, _) => run.write_tile(id, spot, &operands[0], self.scratch),
            (Action::Keep, _) => {
                let spot = spot.within(round.kind(id));
                round.filling[&id].write(spot.band, spot.row, spot.column, &operands[0]);
                Ok(())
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
}
