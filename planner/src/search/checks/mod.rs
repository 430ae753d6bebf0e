//! The validity checks. Each is a file, and a line in [`CHECKS`].

mod block_size;
mod candidate;
mod carried_value;
mod exec_type;
mod format;
mod memory;
mod rescan;

pub(super) use candidate::Candidate;
use candidate::{Check, Rule};

/// In the order in which they are asked. Those about the budget come last, as they mean that nothing else is wrong.
const CHECKS: &[Check] = &[
    format::CHECK,
    rescan::CHECK,
    carried_value::CHECK,
    exec_type::CHECK,
    block_size::CHECK,
    memory::CHECK,
];

/// The check that rejects a candidate, and by which of its rules.
#[derive(Clone, Copy)]
pub(super) struct Objection {
    pub check: &'static Check,
    pub rule: &'static Rule,
}

impl Candidate<'_> {
    /// That of the first check that rejects it.
    pub fn objection(&self) -> Option<Objection> {
        CHECKS.iter().find_map(|check| {
            let rule = check.rules.iter().find(|rule| (rule.rejects)(self))?;
            Some(Objection { check, rule })
        })
    }
}
