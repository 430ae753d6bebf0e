//! More than the budget, here or on an executor.

use super::candidate::{Candidate, Check, Rule};
use crate::{
    Bytes,
    search::model::{cluster::Oversized, footprint::Footprint},
};

pub(super) const CHECK: Check = Check {
    name: "memory",
    is_about_budget: true,
    rules: &[
        Rule { rejects: exceeds_budget, reason: why_too_large },
        Rule { rejects: exceeds_cluster, reason: why_too_large_there },
    ],
};

fn exceeds_budget(Candidate { space, footprint, .. }: &Candidate<'_>) -> bool {
    footprint.peak() > space.placement.budget
}

fn why_too_large(Candidate { space, profile, footprint, .. }: &Candidate<'_>) -> String {
    let partials =
        if profile.cluster.is_some() { "tasks and their states" } else { "accumulators" };
    let Footprint { resident, of_worker, workers, .. } = *footprint;
    let mut largest = "kept values";
    let mut bytes = resident;
    for (part, of_part) in [
        ("read buffers", of_worker.reading * workers),
        (partials, of_worker.accumulators * workers + footprint.partials),
        ("scratch space", of_worker.scratch * workers),
    ] {
        if of_part > bytes {
            largest = part;
            bytes = of_part;
        }
    }
    format!(
        "it needs {}, of which {} for {largest}, and the budget is {}",
        Bytes(footprint.peak()),
        Bytes(bytes as u64),
        Bytes(space.placement.budget)
    )
}

fn exceeds_cluster(Candidate { space, profile, configuration, footprint }: &Candidate<'_>) -> bool {
    footprint.executor > space.placement.budget as f64
        || profile.cluster.as_ref().is_some_and(|it| it.oversized(configuration).is_some())
}

fn why_too_large_there(
    Candidate { space, profile, configuration, footprint }: &Candidate<'_>,
) -> String {
    match profile.cluster.as_ref().and_then(|it| it.oversized(configuration)) {
        Some(Oversized { bytes, most_bytes }) => format!(
            "it sends {} at once, and the cluster takes {}",
            Bytes(bytes as u64),
            Bytes(most_bytes)
        ),
        None => format!(
            "an executor needs {}, and the budget is {}",
            Bytes(footprint.executor as u64),
            Bytes(space.placement.budget)
        ),
    }
}
