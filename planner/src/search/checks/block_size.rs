//! Blocks that would change the order of a reduction, or that do not line up on a cluster.

use super::{Candidate, Check, Rule};
use crate::{Axis, Count, geometry::LANES};

pub(super) const CHECK: Check = Check {
    name: "block size",
    is_about_budget: false,
    rules: &[
        Rule { rejects: splits_lanes, reason: why_lanes },
        Rule { rejects: cuts_unlike_copy, reason: why_unlike_copy },
    ],
};

fn splits_lanes(Candidate { load, configuration, .. }: &Candidate<'_>) -> bool {
    let columns = configuration.block_columns;
    load.reducers != [0, 0]
        && columns < LANES as u64
        && load.bands.iter().any(|band| band.width > columns)
}

fn why_lanes(_: &Candidate<'_>) -> String {
    format!("a reduction within a row takes {LANES} columns at a time, which fixes its order")
}

/// What is small is sent with each task, and so matches any.
fn cuts_unlike_copy(Candidate { load, configuration, .. }: &Candidate<'_>) -> bool {
    load.cluster.as_ref().and_then(|it| it.copy).is_some_and(|(_, axis, length)| {
        let longest = load.lengths().max().unwrap_or(0);
        (axis == Axis::Rows, length.min(longest))
            != (load.by_rows, configuration.task_length.min(longest))
    })
}

fn why_unlike_copy(Candidate { space, load, configuration, .. }: &Candidate<'_>) -> String {
    let (id, axis, length) =
        load.cluster.as_ref().and_then(|it| it.copy).expect("it reads the copy");
    let (label, own) =
        (space.graph.label(id), if load.by_rows { Axis::Rows } else { Axis::Columns });
    format!(
        "`{label}` is on the cluster in blocks of {} {axis}, and tasks take {own} {} at a time",
        Count(length),
        Count(configuration.task_length)
    )
}
