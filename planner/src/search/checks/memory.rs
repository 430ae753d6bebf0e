//! More than the budget, here or on an executor.

use super::{Candidate, Check, Rule};
use crate::Bytes;

pub(super) const CHECK: Check = Check {
    name: "memory",
    is_about_budget: true,
    rules: &[
        Rule { rejects: exceeds_budget, reason: why_too_large },
        Rule { rejects: exceeds_cluster, reason: why_too_large_there },
    ],
};

fn exceeds_budget(Candidate { space, footprint, .. }: &Candidate<'_>) -> bool {
    footprint.peak() > space.setting.budget
}

fn why_too_large(Candidate { space, load, footprint, .. }: &Candidate<'_>) -> String {
    let partials = if load.cluster.is_some() { "tasks and their states" } else { "accumulators" };
    let parts = [
        ("kept values", footprint.resident),
        ("read buffers", footprint.buffers * footprint.threads),
        (partials, footprint.accumulators * footprint.threads + footprint.partials),
        ("scratch space", footprint.scratch * footprint.threads),
    ];
    let (largest, bytes) = parts.into_iter().fold(parts[0], |a, b| if b.1 > a.1 { b } else { a });
    format!(
        "it needs {}, of which {} for {largest}, and the budget is {}",
        Bytes(footprint.peak()),
        Bytes(bytes as u64),
        Bytes(space.setting.budget)
    )
}

fn exceeds_cluster(Candidate { space, load, configuration, footprint }: &Candidate<'_>) -> bool {
    footprint.executor > space.setting.budget as f64
        || load.cluster.as_ref().is_some_and(|it| it.oversized(configuration).is_some())
}

fn why_too_large_there(
    Candidate { space, load, configuration, footprint }: &Candidate<'_>,
) -> String {
    match load.cluster.as_ref().and_then(|it| it.oversized(configuration)) {
        Some((bytes, most)) => format!(
            "it sends {} at once, and the cluster takes {}",
            Bytes(bytes as u64),
            Bytes(most)
        ),
        None => format!(
            "an executor needs {}, and the budget is {}",
            Bytes(footprint.executor as u64),
            Bytes(space.setting.budget)
        ),
    }
}
