//! What the planner is told of the staging that makes arrays of a table, and numbers its keys.

use aggplan_planner::{Domain, Location, Staging};

use super::{
    group_count,
    routed::{ASSUMED_GROUPS, Routed},
    setup::Setup,
};
use crate::{
    stage::{Allowance, Demand, Scope},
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
    if route.survey.is_some() {
        return of_survey(routed, usage, resident_bytes);
    }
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

fn of_survey(routed: &Routed<'_>, usage: &Usage, resident_bytes: u64) -> StagingEstimate {
    let Setup { runtime, job, intake, constraints, budget, .. } = &routed.setup;
    let route = &routed.route;
    let table = intake.feed.as_ref().expect("a survey is of a table");
    let Scope { feed, .. } = Scope::new(table, job.value_rules(), usage, route.is_on_cluster());
    let demand = Demand {
        feed: Some(&feed),
        rows: routed.stack().rows(),
        has_keys: intake.keys.is_some(),
        groups: expected_groups(routed),
    };
    let splits = intake.splits().filter(|_| route.is_on_cluster());
    let room = budget.saturating_sub(resident_bytes);
    let mut allowance = Allowance::of_survey(runtime, demand, splits, room, constraints);
    let is_whole = !feed.projection.stack.is_empty();
    allowance.staging.inputs =
        input_names(routed, |input| is_whole && intake.feeds(input) || intake.keys == Some(input));
    if allowance.staging.inputs.is_empty() {
        allowance.staging.inputs.push(job.stack_name().into());
    }
    let mut staging = allowance.staging.clone();
    if route.census().is_some() {
        staging.bytes = route.memory_bytes();
        staging.peak_bytes = staging.peak_bytes.min(*budget);
        staging.is_done = true;
    }
    StagingEstimate {
        held_bytes: staging.bytes,
        staging: Some(staging),
        allowance: Some(allowance),
    }
}

fn input_names(routed: &Routed<'_>, is_read: impl Fn(usize) -> bool) -> Vec<String> {
    let inputs = routed.setup.job.program.inputs().iter().enumerate();
    inputs.filter(|&(position, _)| is_read(position)).map(|(_, input)| input.name.clone()).collect()
}

/// About how many groups the keys have.
fn expected_groups(routed: &Routed<'_>) -> u64 {
    let Some(input) = routed.setup.intake.keys else { return 0 };
    if let Some(keys) = &routed.route.keys {
        return keys.count;
    }
    let level = routed.setup.runtime.0.registry.level();
    let sampled = routed.views[input].as_ref().and_then(|view| group_count::sample(view, level));
    let expected = routed.setup.intake.stated_groups.or(sampled).unwrap_or(ASSUMED_GROUPS);
    expected.min(routed.stack().rows())
}

/// That of the next staging, or once all is staged, of the whole.
fn allowance(routed: &Routed<'_>, location: Location) -> Allowance {
    let Setup { runtime, intake, constraints, .. } = &routed.setup;
    let has_keys = intake.keys.is_some_and(|keys| intake.feeds(keys) || !routed.is_estimate());
    let mut feed = intake.feed.as_ref();
    let mut budget = routed.setup.budget;
    if routed.awaits_staging() {
        feed = routed.uncounted_table();
        budget = budget.saturating_sub(routed.route.memory_bytes());
    }
    let groups = expected_groups(routed);
    let demand = Demand { feed, rows: routed.stack().rows(), has_keys, groups };
    let mut allowance = Allowance::new(runtime, demand, location, budget, constraints);
    // Keys that are not in the table are numbered right after it is read, and that must fit too.
    if !has_keys && let Some(keys) = intake.keys.and_then(|keys| routed.views[keys].as_ref()) {
        let demand = Demand { feed: None, rows: keys.rows(), has_keys: true, groups };
        let least = Allowance::new(runtime, demand, Location::Disk, 0, constraints);
        allowance.staging.peak_bytes = allowance.staging.peak_bytes.max(least.staging.peak_bytes);
    }
    allowance.staging.inputs =
        input_names(routed, |input| intake.feeds(input) || intake.keys == Some(input));
    allowance
}
