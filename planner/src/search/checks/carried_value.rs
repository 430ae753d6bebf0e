//! A value whose properties differ between a loop's head and its end.

use super::candidate::{Candidate, Check, Rule};

pub(super) const CHECK: Check = Check {
    name: "carried value",
    is_about_budget: false,
    rules: &[Rule { rejects: changes_carried_value, reason: why_carried }],
};

/// A carried value has one size, so it is in the same place at both ends. Only its format can differ.
fn changes_carried_value(candidate: &Candidate<'_>) -> bool {
    candidate.sparse().is_some_and(|sparse| sparse.carries.is_some())
}

fn why_carried(candidate: &Candidate<'_>) -> String {
    let carried = candidate.sparse().and_then(|sparse| sparse.carries);
    let label = carried.map(|id| candidate.space.graph.label(id)).unwrap_or_default();
    format!("`{label}` would be left sparse, but is dense at the head of its loop")
}
