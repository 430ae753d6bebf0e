//! Blocks and tasks that would change the order of a reduction, or that do not line up on a cluster.

use super::candidate::{Candidate, Check, Rule};
use crate::Count;

pub(super) const CHECK: Check = Check {
    name: "block size",
    is_about_budget: false,
    rules: &[
        Rule { rejects: splits_lanes, reason: why_lanes },
        Rule { rejects: needs_two_cuts, reason: why_two_cuts },
        Rule { rejects: cuts_unlike_copy, reason: why_unlike_copy },
    ],
};

fn splits_lanes(Candidate { profile, configuration, .. }: &Candidate<'_>) -> bool {
    let columns = configuration.block_columns;
    let region = &profile.region;
    let is_cut = || {
        if region.has_tensor_runs {
            region.longest_run() > columns
        } else {
            region.cuts_band(columns)
        }
    };
    columns < profile.states.reducers.lanes && is_cut()
}

fn why_lanes(Candidate { profile, .. }: &Candidate<'_>) -> String {
    let lanes = profile.states.reducers.lanes;
    format!("a reduction within a row takes {lanes} columns at a time, which fixes its order")
}

fn needs_two_cuts(Candidate { profile, .. }: &Candidate<'_>) -> bool {
    profile.region.has_tensor_runs && profile.states.reducers.within_rows > 0
}

fn why_two_cuts(_: &Candidate<'_>) -> String {
    "one reduction counts its leaves from the start of each tensor, and another from that of the row".into()
}

/// What is small is sent with each task, and so matches any.
fn cuts_unlike_copy(Candidate { profile, configuration, .. }: &Candidate<'_>) -> bool {
    let Some(copy) = profile.cluster.as_ref().and_then(|cluster| cluster.copy) else {
        return false;
    };
    let region = &profile.region;
    let longest = region.longest_run();
    copy.axis != region.axis()
        || copy.length.min(longest) != configuration.task_length.min(longest)
        || region.has_tensor_runs
}

fn why_unlike_copy(Candidate { space, profile, configuration, .. }: &Candidate<'_>) -> String {
    let copy =
        profile.cluster.as_ref().and_then(|cluster| cluster.copy).expect("it reads the copy");
    let of_each = if profile.region.has_tensor_runs { " of one tensor" } else { "" };
    format!(
        "`{}` is on the cluster in blocks of {} {}, and tasks take {}{of_each} {} at a time",
        space.graph.label(copy.node),
        Count(copy.length),
        copy.axis,
        profile.region.axis(),
        Count(configuration.task_length)
    )
}
