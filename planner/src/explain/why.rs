//! The runners-up: for each choice that a plan made, the best plan that makes another.

use itertools::Itertools;
use ordered_float::OrderedFloat;

use crate::{Constraint, Exec, Format, Forms, Plan, Sweep};

pub(super) struct RunnerUp {
    /// Given to a job, it reproduces this plan.
    pub constraint: Constraint,
    pub plan: Option<Plan>,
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
            runners_up.push(RunnerUp { constraint, plan: other });
        }
    }
    let seconds = |it: &RunnerUp| it.plan.as_ref().map_or(f64::INFINITY, |plan| plan.cost.seconds);
    runners_up.into_iter().sorted_by_key(|it| OrderedFloat(seconds(it))).collect()
}
