//! The validity checks. Each is a file, and a line in [`CHECKS`].

mod block_size;
mod carried_value;
mod exec_type;
mod format;
mod memory;
mod rescan;

use super::{load::Load, memory::Footprint, space::Space, sparse::Sparse};
use crate::{Configuration, Format};

/// In the order in which they are asked. Those about the budget come last, as they mean that nothing else is wrong.
const CHECKS: &[Check] = &[
    format::CHECK,
    rescan::CHECK,
    carried_value::CHECK,
    exec_type::CHECK,
    block_size::CHECK,
    memory::CHECK,
];

/// One pass in one configuration.
pub(super) struct Candidate<'c> {
    pub space: &'c Space<'c>,
    pub load: &'c Load,
    pub configuration: Configuration,
    pub footprint: Footprint,
}

pub(super) struct Check {
    pub name: &'static str,
    /// Whether a larger budget could let a candidate pass.
    pub is_about_budget: bool,
    rules: &'static [Rule],
}

pub(super) struct Rule {
    rejects: fn(&Candidate<'_>) -> bool,
    /// Apart from `rejects`, because few of the rejected candidates are ever shown.
    pub reason: fn(&Candidate<'_>) -> String,
}

impl Candidate<'_> {
    /// The first check that rejects it, and by which rule.
    pub fn objection(&self) -> Option<(&'static Check, &'static Rule)> {
        CHECKS
            .iter()
            .find_map(|check| Some((check, check.rules.iter().find(|it| (it.rejects)(self))?)))
    }

    fn sparse(&self) -> Option<&Sparse> {
        self.load.sparse.as_ref().filter(|_| self.configuration.format == Format::Sparse)
    }
}
