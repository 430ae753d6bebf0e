//! The validity checks. To add one, write its two functions and list it in [`CHECKS`].

use super::{load::Load, memory::Footprint, space::Space};
use crate::{Bytes, Configuration, Constraint, Count, Exec, Sweep, geometry::LANES};

/// One pass in one configuration.
pub(super) struct Candidate<'c> {
    pub space: &'c Space<'c>,
    pub load: &'c Load<'c>,
    pub configuration: Configuration,
    pub footprint: Footprint,
}

pub(super) struct Check {
    pub name: &'static str,
    pub rejects: fn(&Candidate<'_>) -> bool,
    /// Apart from `rejects`, because few of the rejected candidates are ever shown.
    pub reason: fn(&Candidate<'_>) -> String,
}

pub(super) const CHECKS: [Check; 3] = [
    Check { name: "exec type", rejects: has_nothing_to_share, reason: why_one_thread },
    Check { name: "block size", rejects: splits_lanes, reason: why_lanes },
    Check { name: "memory", rejects: exceeds_budget, reason: why_too_large },
];

/// A single task goes to the pool only if a constraint leaves it no other place.
fn has_nothing_to_share(Candidate { space, configuration, .. }: &Candidate<'_>) -> bool {
    let is_demanded =
        space.constraints.has(Constraint::Exec(Exec::Threads)) && space.problem.threads > 1;
    configuration.exec == Exec::Threads && configuration.threads == 1 && !is_demanded
}

fn why_one_thread(Candidate { space, load, .. }: &Candidate<'_>) -> String {
    match load.sweep {
        _ if space.problem.threads == 1 => "the runtime has one thread".into(),
        Sweep::Rows => format!(
            "its {} are one task, since a block or a leaf of a sum is never split",
            Count(load.rows).of("row")
        ),
        Sweep::Columns => format!("its {} are one task", Count(load.columns).of("column")),
    }
}

fn splits_lanes(Candidate { load, configuration, .. }: &Candidate<'_>) -> bool {
    let columns = configuration.block_columns;
    load.reducers != [0, 0]
        && columns < LANES as u64
        && load.bands.iter().any(|band| band.width > columns)
}

fn why_lanes(_: &Candidate<'_>) -> String {
    format!("a reduction within a row takes {LANES} columns at a time, which fixes its order")
}

fn exceeds_budget(Candidate { space, footprint, .. }: &Candidate<'_>) -> bool {
    footprint.peak() > space.budget
}

fn why_too_large(Candidate { space, footprint, .. }: &Candidate<'_>) -> String {
    let parts = [
        ("kept values", footprint.resident),
        ("read buffers", footprint.buffers * footprint.threads),
        ("accumulators", footprint.accumulators * footprint.threads + footprint.partials),
        ("scratch space", footprint.scratch * footprint.threads),
    ];
    let (largest, bytes) = parts.into_iter().fold(parts[0], |a, b| if b.1 > a.1 { b } else { a });
    format!(
        "it needs {}, of which {} for {largest}, and the budget is {}",
        Bytes(footprint.peak()),
        Bytes(bytes as u64),
        Bytes(space.budget)
    )
}
