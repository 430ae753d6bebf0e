//! Finds out why a job has no plan, and the least budget in which it has one.

use itertools::Itertools;

use super::{
    configure::tally::{EFFORT, Tally},
    memo::Memo,
    moves::Space,
    placement::{Limits, Offers, Placement},
    scope::{Aim, Searcher},
    topology::Topology,
};
use crate::{Caching, Constraints, Kind, Location};

/// Why there is no plan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// Nothing fits the budget.
    Budget {
        /// The least budget that would do, a whole number of KiB.
        least: u64,
    },
    /// No budget would do, for this reason.
    Invalid(String),
}

/// Bisects for the least budget, so the one that it names is one at which a search succeeded.
pub(super) fn find(topologies: &[Topology<'_>], limits: Limits<'_>) -> Refusal {
    let Limits { budget, constraints } = limits;
    let mut prober = Prober::new(topologies, constraints);
    let Some(peak) = prober.peak_in(u64::MAX) else {
        let mut reason = prober.tally.reasons().join("; ");
        if reason.is_empty() {
            reason = "a sparse pass and a k-th value go by whole rows".into();
        }
        return Refusal::Invalid(format!(
            "no valid plan is left by {}: {reason}",
            constraints.iter().join(", ")
        ));
    };
    let mut too_few_kib = budget / 1024;
    let mut enough_kib = peak.max(budget.saturating_add(1)).div_ceil(1024);
    while !prober.fits(enough_kib) {
        too_few_kib = enough_kib;
        enough_kib = enough_kib.saturating_mul(2);
    }
    // Only a program past the limit of one search can use up the effort of so many.
    while enough_kib - too_few_kib > 1 && prober.tally.effort < 20 * EFFORT {
        let geometric_mean = too_few_kib.max(16).saturating_mul(enough_kib).isqrt();
        let middle = geometric_mean.clamp(too_few_kib + 1, enough_kib - 1);
        if prober.fits(middle) {
            enough_kib = middle;
        } else {
            too_few_kib = middle;
        }
    }
    Refusal::Budget { least: enough_kib.saturating_mul(1024) }
}

/// Looks for any plan that copies a stack only to disk. Any other copy of one takes more memory than it saves.
struct Prober<'p> {
    forms: Vec<Form<'p>>,
    constraints: &'p Constraints,
    tally: Tally,
}

struct Form<'p> {
    topology: &'p Topology<'p>,
    offers: Offers,
    memo: Memo,
}

impl<'p> Prober<'p> {
    fn new(topologies: &'p [Topology<'p>], constraints: &'p Constraints) -> Self {
        let form = |topology| Form {
            topology,
            offers: Offers::of(topology, constraints),
            memo: Memo::default(),
        };
        Self { forms: topologies.iter().map(form).collect(), constraints, tally: Tally::default() }
    }

    /// The peak of some plan that fits a budget.
    fn peak_in(&mut self, budget: u64) -> Option<u64> {
        self.tally.most_effort = self.tally.effort + EFFORT;
        let limits = Limits { budget, constraints: self.constraints };
        self.forms.iter_mut().find_map(|Form { topology, offers, memo }| {
            let mut placement = Placement::new(topology, offers, limits);
            placement.offered = offers.those(placement.offered, |offer| {
                let Caching { node, location, .. } = offer.cachings[0];
                topology.graph[node].kind != Kind::Stack || location == Location::Disk
            });
            memo.forget_costs();
            let mut searcher = Searcher::new(memo, &mut self.tally, Aim::Any);
            Some(searcher.search(&Space::of_program(placement), f64::INFINITY)?.rank.peak_bytes)
        })
    }

    fn fits(&mut self, kib: u64) -> bool {
        self.peak_in(kib.saturating_mul(1024)).is_some()
    }
}
