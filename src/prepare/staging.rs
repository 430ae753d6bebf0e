//! What the planner is told of the staging that makes arrays of a table, and numbers its keys.

use aggplan_planner::{Domain, Location, Staging};

use super::{routed::Routed, setup::Setup};
use crate::{
    stage::{Allowance, Demand},
    storage::Spool,
    table::Usage,
};

pub(super) struct StagingEstimate {
    pub staging: Option<Staging>,
    pub allowance: Option<Allowance>,
    /// The memory that what is staged holds until the run ends.
    pub held_bytes: u64,
}

/// `resident_bytes` are what the job holds beside its staging.
pub(super) fn describe(routed: &Routed<'_>, usage: &Usage, resident_bytes: u64) -> StagingEstimate {
    let route = &routed.route;
    let Some(location) = route.location else {
        // A pass that reads a table stores its carried tensors, and its columns of numbers.
        let carries = routed.is_direct() && !routed.layout.swept(Domain::Carried).is_empty();
        let spools = if carries { 1 + usage.uses.len() as u64 } else { 0 };
        return StagingEstimate {
            staging: None,
            allowance: None,
            held_bytes: spools * Spool::BUFFER_BYTES,
        };
    };
    if let Some(on_cores) = &routed.on_cores {
        let in_memory = if location == Location::Memory { on_cores.spans.core_bytes() } else { 0 };
        let held_bytes = in_memory.saturating_add(on_cores.spans.heap_bytes());
        let staging = on_cores.staging(routed, location, held_bytes.saturating_add(resident_bytes));
        return StagingEstimate { staging: Some(staging), allowance: None, held_bytes };
    }
    let allowance = allowance(routed, location);
    let mut staging = allowance.staging.clone();
    let mut held_bytes = route.memory_bytes();
    if routed.awaits_staging() {
        staging.peak_bytes = staging.peak_bytes.saturating_add(route.memory_bytes());
        held_bytes = held_bytes.saturating_add(allowance.room_bytes);
    } else {
        let largest = route.spools().max_by_key(|spool| spool.len());
        staging.location = largest.map_or(Location::Memory, |spool| spool.location());
        staging.bytes = route.spools().map(|spool| spool.len()).sum();
        staging.peak_bytes = staging.peak_bytes.min(routed.setup.budget);
        staging.is_done = true;
    }
    StagingEstimate { staging: Some(staging), allowance: Some(allowance), held_bytes }
}

/// That of the next staging, or once all is staged, of the whole.
fn allowance(routed: &Routed<'_>, location: Location) -> Allowance {
    let Setup { runtime, job, intake, constraints, .. } = &routed.setup;
    let has_keys = intake.keys.is_some_and(|keys| intake.feeds(keys) || !routed.is_estimate());
    let mut feed = intake.feed.as_ref();
    let mut budget = routed.setup.budget;
    if routed.awaits_staging() {
        feed = routed.uncounted_table();
        budget = budget.saturating_sub(routed.route.memory_bytes());
    }
    let demand = Demand { feed, rows: routed.stack().rows(), has_keys };
    let mut allowance = Allowance::new(runtime, demand, location, budget, constraints);
    // Keys that are not in the table are numbered right after it is read, and that must fit too.
    if !has_keys && let Some(keys) = intake.keys.and_then(|keys| routed.views[keys].as_ref()) {
        let demand = Demand { feed: None, rows: keys.rows(), has_keys: true };
        let least = Allowance::new(runtime, demand, Location::Disk, 0, constraints);
        allowance.staging.peak_bytes = allowance.staging.peak_bytes.max(least.staging.peak_bytes);
    }
    for (position, input) in job.program.inputs().iter().enumerate() {
        if intake.feeds(position) || intake.keys == Some(position) {
            allowance.staging.inputs.push(input.name.clone());
        }
    }
    allowance
}
