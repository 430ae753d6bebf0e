//! What planning concluded from values, which may be others by the time of a run.
//!
//! Headers and samples of a file are trusted while its size and time stay. These values are read again.

use aggplan_planner::Kind;

use super::{Prepared, inputs, rows};
use crate::Result;

impl Prepared<'_> {
    /// Whether planning would still conclude the same, given that no input's file has changed.
    pub fn still_holds(&self) -> Result<bool> {
        let intake = &self.setup.intake;
        let rounds = self.job.state.as_ref().map(|state| state.rounds()).transpose()?;
        Ok(rounds == intake.rounds
            && intake.models.ties.still_hold()?
            && self.has_same_numbers()?
            && self.has_same_weights()?)
    }

    /// An input of one number is a constant of the graph.
    fn has_same_numbers(&self) -> Result<bool> {
        let level = self.setup.runtime.0.registry.level();
        for input in self.job.program.inputs().iter().filter(|it| it.kind == Kind::Scalar) {
            let Some(tensors) = self.setup.intake.models.inputs.get(&input.name) else { continue };
            let view = inputs::narrow(input, tensors.parts.clone())?;
            let number = rows::only_value(&view, level)?;
            if self.numbers.get(&input.name).map(|it| it.to_bits()) != Some(number.to_bits()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Weights decide which rows are read, and how they are scaled.
    fn has_same_weights(&self) -> Result<bool> {
        let level = self.setup.runtime.0.registry.level();
        self.rows.still_hold(self.job, &self.views, level)
    }
}
