//! Counts the candidates and the effort, and remembers what each check rejected.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    checks::{Candidate, Check, Rule},
    scheduling::Draft,
};
use crate::{Plan, Rejection, Search, Sweep};

/// The most effort of all the exact searches for one plan. Quick plans are made beyond it.
pub(super) const EFFORT: usize = 1_500_000;

pub(super) struct Tally {
    /// Trying one pass costs 100, the size of its scope, and its instructions.
    pub effort: usize,
    pub most_effort: usize,
    pub enumerated: u64,
    /// Whether more memory might have made a difference.
    pub is_pinched: bool,
    rejections: BTreeMap<(&'static str, bool, Sweep), (Promise, Rejection)>,
}

/// The lesser of two rejected candidates computes more, or else would have been faster.
type Promise = (Reverse<usize>, OrderedFloat<f64>);

impl Default for Tally {
    fn default() -> Self {
        Self {
            effort: 0,
            most_effort: EFFORT,
            enumerated: 0,
            is_pinched: false,
            rejections: BTreeMap::new(),
        }
    }
}

impl Tally {
    pub fn reject(
        &mut self,
        (check, rule): (&Check, &Rule),
        draft: &Draft,
        candidate: &Candidate<'_>,
        seconds: f64,
    ) {
        let graph = candidate.space.graph;
        let aggregates = draft.computes.iter().filter(|&&id| graph[id].op.is_aggregate());
        let promise = (Reverse(draft.computes.len()), seconds.into());
        let rejection = |count| Rejection {
            check: check.name.into(),
            count,
            example: candidate.configuration,
            aggregates: aggregates.clone().map(|&id| graph.label(id)).take(4).collect(),
            reason: (rule.reason)(candidate),
        };
        let entry = self.rejections.entry((
            check.name,
            candidate.load.cluster.is_some(),
            candidate.configuration.sweep,
        ));
        let shown = entry.or_insert_with(|| (promise, rejection(0)));
        shown.1.count += 1;
        if promise < shown.0 {
            *shown = (promise, rejection(shown.1.count));
        }
    }

    pub fn reasons(&self) -> impl Iterator<Item = String> {
        let rejections = self.rejections.values().map(|(_, rejection)| rejection);
        rejections.map(|it| format!("the {} check finds that {}", it.check, it.reason)).unique()
    }

    pub fn into_search(self, plan: &Plan, unexplored_bound: f64) -> Search {
        let rejections =
            self.rejections.into_values().map(|(_, rejection)| rejection).collect_vec();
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
