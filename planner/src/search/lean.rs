//! Among plans of nearly equal cost, the one with the least memory wins, since other jobs wait for it.

use super::{outer, placement::Limits, topology::Topology};
use crate::{Plan, Search};

/// A plan is nearly as fast as the fastest if it takes at most so many times as long.
const NEARLY: f64 = 1.01;
/// To save less than this, or less than an eighth, is not worth another search.
const LEAST_SAVING_BYTES: u64 = 16 << 20;

/// Bisects for the least budget that has a plan nearly as fast as the `fastest`.
pub(super) fn leanest(topologies: &[Topology<'_>], limits: Limits<'_>, fastest: Plan) -> Plan {
    // A search that ran out of effort would do so again in each budget.
    if !fastest.search.optimal {
        return fastest;
    }
    let ceiling = NEARLY * fastest.cost.seconds;
    let mut too_few = fastest.statistics.resident_bytes;
    let mut leanest: Option<Plan> = None;
    loop {
        let peak = leanest.as_ref().unwrap_or(&fastest).cost.peak_bytes;
        let worthwhile = peak.saturating_sub(LEAST_SAVING_BYTES.max(peak / 8));
        if worthwhile <= too_few {
            break;
        }
        // Most jobs have nothing to save, which the first search shows.
        let budget = match leanest {
            None => worthwhile,
            Some(_) => geometric_mean(too_few.max(LEAST_SAVING_BYTES), peak).min(worthwhile),
        };
        match outer::best(topologies, Limits { budget, ..limits }, ceiling) {
            Some(plan) if plan.cost.seconds <= ceiling => leanest = Some(plan),
            _ => too_few = budget,
        }
    }
    let Some(leanest) = leanest else { return fastest };
    let search = Search { fastest: Some(fastest.cost), ..fastest.search };
    Plan { budget: limits.budget, search, ..leanest }
}

fn geometric_mean(one: u64, other: u64) -> u64 {
    (u128::from(one) * u128::from(other)).isqrt() as u64
}
