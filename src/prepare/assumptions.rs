//! What planning concluded from values, which may be others by the time of a run.
//!
//! Headers and samples of a file are trusted while its size and time stay. These values are read again.

use aggplan_aggregators::Level;
use aggplan_planner::Kind;

use super::{inputs, routed::Routed, rows, setup::Setup};
use crate::Result;

impl Routed<'_> {
    /// Whether planning would still conclude the same, given that no input's file has changed.
    pub fn still_holds(&self) -> Result<bool> {
        let Setup { runtime, job, intake, .. } = &self.setup;
        let level = runtime.0.registry.level();
        let rounds = job.state.as_ref().map(|state| state.rounds()).transpose()?;
        Ok(rounds == intake.rounds
            && intake.models.still_hold()?
            && self.has_same_numbers(level)?
            && self.rows.still_hold(job, &self.views, level)?)
    }

    /// An input of one number is a constant of the graph.
    fn has_same_numbers(&self, level: Level) -> Result<bool> {
        for input in self.setup.job.program.inputs().iter().filter(|it| it.kind == Kind::Scalar) {
            let Some(tensors) = self.setup.intake.models.inputs.get(&input.name) else { continue };
            let view = inputs::narrow(input, tensors.parts.clone())?;
            let number = rows::value_in_row(&view, 0, level)?;
            if self.numbers.get(&input.name).map(|it| it.to_bits()) != Some(number.to_bits()) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
