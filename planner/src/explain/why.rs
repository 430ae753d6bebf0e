//! The runners-up: for each choice that a plan made, the best plan that makes another.

use itertools::Itertools;
use ordered_float::OrderedFloat;

use crate::{Constraint, Count, Exec, Format, Forms, Op, Plan, PlanNode, Rejection, Sweep};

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
        if self.aggregates.is_empty() {
            return self.example.to_string();
        }
        let more = if self.aggregates.len() > 3 { ", ..." } else { "" };
        format!("{}{more} {}", self.aggregates.iter().take(3).join(", "), self.example)
    }
}

/// The constraints that could force another plan than this one.
fn constraints_to_try(plan: &Plan) -> Vec<Constraint> {
    let mut constraints = Vec::new();
    constraints.extend([Sweep::Rows, Sweep::Columns, Sweep::Panels].map(Constraint::Sweep));
    if plan.statistics.computed.tensors.len() > 1 {
        constraints.push(Constraint::Sweep(Sweep::Tensors));
    }
    constraints.extend([Exec::Serial, Exec::Threads].map(Constraint::Exec));
    if plan.cluster.is_some() {
        constraints.push(Constraint::Exec(Exec::Cluster));
    }
    let is_sampled = plan.statistics.inputs.values().any(|input| input.density.is_some());
    if is_sampled {
        constraints.extend([Format::Dense, Format::Sparse].map(Constraint::Format));
    }
    if plan.statistics.inputs.values().any(|input| input.factored.is_some()) {
        constraints.extend([Format::Dense, Format::LowRank].map(Constraint::Format));
    }
    constraints.extend([Constraint::NoSharing, Constraint::NoCache, Constraint::NoRewrite]);
    let has_groups = |pass: &PlanNode| {
        let mut nodes = pass.computes.iter().map(|&id| &plan.graph[id]);
        nodes.any(|node| matches!(node.op, Op::AcrossRows { is_grouped: true, .. }))
    };
    if plan.nodes.iter().any(has_groups) {
        constraints.extend([0, 1].map(Constraint::Partition));
    }
    let slowest = plan.passes().max_by_key(|pass| OrderedFloat(pass.cost.seconds * pass.runs));
    if let Some(slowest) = slowest {
        let block = slowest.configuration.block_values;
        constraints.extend([block.div_ceil(4), block.saturating_mul(4)].map(Constraint::Block));
    }
    constraints
}

/// From the fastest to the slowest.
pub(super) fn runners_up(plan: &Plan, forms: &Forms<'_>) -> Vec<RunnerUp> {
    let mut runners_up: Vec<RunnerUp> = Vec::new();
    for constraint in constraints_to_try(plan) {
        let mut narrower = forms.constraints().clone();
        narrower.set(constraint);
        let replaces_a_constraint = narrower.iter().count() == forms.constraints().iter().count();
        if replaces_a_constraint {
            continue;
        }
        let other = forms.optimize_under(&narrower);
        if other.as_ref().is_none_or(|other| other.nodes != plan.nodes) {
            let seconds = other.as_ref().map_or(f64::INFINITY, |other| other.cost.seconds);
            let slowdown = seconds / plan.cost.seconds;
            let rank = runners_up
                .partition_point(|it| OrderedFloat(it.slowdown) <= OrderedFloat(slowdown));
            runners_up.insert(rank, RunnerUp { constraint, plan: other, slowdown });
        }
    }
    runners_up
}
