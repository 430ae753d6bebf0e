//! Work that threads cannot share, or that cannot leave this process.

use super::candidate::{Candidate, Check, Rule};
use crate::{Constraint, Count, Exec, search::model::cluster};

pub(super) const CHECK: Check = Check {
    name: "exec type",
    is_about_budget: false,
    rules: &[
        Rule { rejects: has_nothing_to_share, reason: why_one_thread },
        Rule { rejects: cannot_leave_process, reason: why_in_process },
    ],
};

/// A single task goes to the pool only if a constraint leaves it no other place.
fn has_nothing_to_share(Candidate { space, configuration, .. }: &Candidate<'_>) -> bool {
    let is_demanded = || {
        space.placement.constraints.has(Constraint::Exec(Exec::Threads))
            && space.problem.threads > 1
    };
    configuration.exec == Exec::Threads && configuration.threads == 1 && !is_demanded()
}

fn why_one_thread(Candidate { space, profile, .. }: &Candidate<'_>) -> String {
    match profile.region.by_rows {
        _ if space.problem.threads == 1 => "the runtime has one thread".into(),
        _ if profile.streamed.is_some() => "its source is decoded by one thread".into(),
        true => format!(
            "its {} are one task, since a block or a leaf of a sum is never split",
            Count(profile.region.rows).of("row")
        ),
        false => format!("its {} are one task", Count(profile.region.columns).of("column")),
    }
}

fn cannot_leave_process(Candidate { profile, .. }: &Candidate<'_>) -> bool {
    profile.cluster.as_ref().is_some_and(|it| it.obstacle.is_some())
}

fn why_in_process(Candidate { space, profile, .. }: &Candidate<'_>) -> String {
    match profile.cluster.as_ref().and_then(|it| it.obstacle) {
        Some(cluster::Obstacle::HostFunction(id)) => format!(
            "the aggregator of `{}` is registered only in this process",
            space.graph.label(id)
        ),
        Some(cluster::Obstacle::HostSource(id)) => format!(
            "`{}` exists only in this process; executors read checkpoints and arrays in files",
            space.graph.label(id)
        ),
        Some(cluster::Obstacle::Secret) => "the key of the noise never leaves this process".into(),
        Some(cluster::Obstacle::OneTask) | None => {
            "an aggregate needs all the rows in one task, so executors cannot share them".into()
        }
    }
}
