//! Counts the candidates and the effort, and remembers what each check rejected.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use ordered_float::OrderedFloat;

use crate::{
    Plan, Rejection, Search, Sweep,
    search::{
        checks::{Candidate, Objection},
        moves::LogicalPass,
    },
};

/// The most effort of all the exact searches for one plan. Quick plans are made beyond it.
pub(in crate::search) const EFFORT: usize = 1_500_000;

pub(in crate::search) struct Tally {
    /// Trying one pass costs 100, the size of its scope, and its instructions.
    pub effort: usize,
    pub most_effort: usize,
    pub enumerated: u64,
    /// Whether more memory might have made a difference.
    pub is_pinched: bool,
    /// No plan that the effort did not reach takes fewer seconds.
    pub unexplored: f64,
    rejections: BTreeMap<Heading, Shown>,
}

/// The rejected candidates for which explain shows one example.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Heading {
    check: &'static str,
    is_on_cluster: bool,
    sweep: Sweep,
}

struct Shown {
    promise: Promise,
    rejection: Rejection,
}

/// The lesser of two rejected candidates computes more, or else would have been faster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Promise {
    computes: Reverse<usize>,
    seconds: OrderedFloat<f64>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            effort: 0,
            most_effort: EFFORT,
            enumerated: 0,
            is_pinched: false,
            unexplored: f64::INFINITY,
            rejections: BTreeMap::new(),
        }
    }
}

impl Tally {
    pub(super) fn reject(
        &mut self,
        objection: Objection,
        pass: &LogicalPass,
        candidate: &Candidate<'_>,
        seconds: f64,
    ) {
        let graph = candidate.space.graph;
        let aggregates = pass.computes.iter().filter(|&&id| graph[id].op.is_aggregate());
        let promise = Promise { computes: Reverse(pass.computes.len()), seconds: seconds.into() };
        let example = |count| {
            let rejection = Rejection {
                check: objection.check.name.into(),
                count,
                example: candidate.configuration,
                aggregates: aggregates.clone().map(|&id| graph.label(id)).take(4).collect(),
                reason: (objection.rule.reason)(candidate),
            };
            Shown { promise, rejection }
        };
        let heading = Heading {
            check: objection.check.name,
            is_on_cluster: candidate.profile.cluster.is_some(),
            sweep: candidate.configuration.sweep,
        };
        let shown = self.rejections.entry(heading).or_insert_with(|| example(0));
        shown.rejection.count += 1;
        if promise < shown.promise {
            *shown = example(shown.rejection.count);
        }
    }

    pub fn reasons(&self) -> impl Iterator<Item = String> {
        let rejections = self.rejections.values().map(|shown| &shown.rejection);
        rejections.map(|it| format!("the {} check finds that {}", it.check, it.reason)).unique()
    }

    pub fn into_search(self, plan: &Plan, unexplored_bound: f64) -> Search {
        let rejections = self.rejections.into_values().map(|shown| shown.rejection).collect_vec();
        let invalid = rejections.iter().map(|rejection| rejection.count).sum();
        Search {
            optimal: unexplored_bound >= plan.cost.seconds,
            lower_bound: unexplored_bound.min(plan.cost.seconds),
            enumerated: self.enumerated,
            invalid,
            dominated: (self.enumerated - invalid).saturating_sub(plan.passes().count() as u64),
            rejections,
            ..Search::default()
        }
    }
}
