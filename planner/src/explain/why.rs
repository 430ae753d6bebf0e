//! The runners-up: for each choice that a plan made, the best plan that makes another.

use itertools::Itertools;
use ordered_float::OrderedFloat;

use crate::{Constraint, Count, Exec, Format, Forms, Plan, Rejection, Sweep};

pub(super) struct RunnerUp {
    /// Given to a job, it reproduces this plan.
    pub constraint: Constraint,
    pub plan: Option<Plan>,
    /// Its estimated time over that of the chosen plan, or infinity.
    pub slowdown: f64,
}

impl RunnerUp {
    /// Its passes, with those that are alike in one line.
    pub fn passes(&self) -> impl Iterator<Item = String> {
        let passes = self.plan.iter().flat_map(Plan::passes).map(|pass| pass.configuration);
        passes
            .dedup_with_count()
            .map(|(count, it)| format!("{} {it}", Count(count as u64).of("pass")))
    }
}

impl Rejection {
    /// How many were rejected, and of which kind.
    pub(super) fn candidates(&self) -> String {
        let place = if self.example.exec == Exec::Cluster { " on the cluster" } else { "" };
        format!("{} by {}{place}", Count(self.count).of("candidate"), self.example.sweep)
    }

    /// The most promising of them.
    pub(super) fn most_promising(&self) -> String {
        let more = if self.aggregates.len() > 3 { ", ..." } else { "" };
        match self.aggregates.iter().take(3).join(", ") {
            none if none.is_empty() => self.example.to_string(),
            some => format!("{some}{more} {}", self.example),
        }
    }
}

pub(super) fn runners_up(plan: &Plan, forms: &Forms<'_>) -> Vec<RunnerUp> {
    let slowest = plan.passes().max_by_key(|pass| OrderedFloat(pass.cost.seconds * pass.runs));
    let blocks = slowest.map(|pass| pass.configuration.block_values).into_iter();
    let blocks = blocks.flat_map(|block| [block.div_ceil(4), block.saturating_mul(4)]);
    let is_sampled = plan.statistics.inputs.values().any(|input| input.density.is_some());
    let constraints =
        [Sweep::Rows, Sweep::Columns, Sweep::Panels].map(Constraint::Sweep).into_iter();
    let constraints = constraints
        .chain([Exec::Serial, Exec::Threads].map(Constraint::Exec))
        .chain(plan.cluster.map(|_| Constraint::Exec(Exec::Cluster)))
        .chain(
            [Format::Dense, Format::Sparse]
                .map(Constraint::Format)
                .into_iter()
                .filter(|_| is_sampled),
        )
        .chain([Constraint::NoSharing, Constraint::NoCache, Constraint::NoRewrite])
        .chain(blocks.map(Constraint::Block));
    let mut runners_up = Vec::new();
    for constraint in constraints {
        let mut narrower = forms.constraints().clone();
        narrower.set(constraint);
        if narrower.iter().count() == forms.constraints().iter().count() {
            continue;
        }
        let other = forms.optimize_under(&narrower);
        if other.as_ref().is_none_or(|other| other.nodes != plan.nodes) {
            let seconds = other.as_ref().map_or(f64::INFINITY, |other| other.cost.seconds);
            runners_up.push(RunnerUp {
                constraint,
                plan: other,
                slowdown: seconds / plan.cost.seconds,
            });
        }
    }
    runners_up.into_iter().sorted_by_key(|it| OrderedFloat(it.slowdown)).collect()
}
