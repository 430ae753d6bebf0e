//! What every format of explain is made from.

use super::why::RunnerUp;
use crate::{Measured, Measurements, Part, Plan};

/// A plan, with what else there is to say of it.
pub(super) struct Explanation<'p> {
    pub plan: &'p Plan,
    pub runners_up: Option<Vec<RunnerUp>>,
    pub measurements: Option<&'p Measurements>,
}

impl Explanation<'_> {
    /// The mean of a part's runs. In a run that was measured, a part that never ran has 0 of them.
    pub fn measured(&self, part: Part) -> Option<Measured> {
        Some(self.measurements?.get(&part).copied().unwrap_or_default().of_one_run())
    }
}

/// What a plan node is called: passes and steps are numbered apart.
pub(super) fn title(plan: &Plan, id: usize) -> String {
    let is_pass = plan.nodes[id].schedule.scans_stack();
    let number =
        plan.nodes[..=id].iter().filter(|node| node.schedule.scans_stack() == is_pass).count();
    format!("{} {number}", if is_pass { "Pass" } else { "Step" })
}
