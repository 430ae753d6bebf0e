//! A quick plan, in which each pass takes as many of its possible targets as fit.

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    configure::{Rank, Round, Tally},
    cost::lower_bound,
    space::{Space, State},
};
use crate::{Constraint, Kind, NodeId, Op, Sweep};

/// The cheaper of a plan that keeps what later passes need and one that recomputes it.
pub(super) fn plan(space: &Space<'_>, start: &State, tally: &mut Tally) -> Option<Vec<Round>> {
    let plans = [true, false].into_iter().filter_map(|keeps| {
        let (mut state, mut rounds) = (start.clone(), Vec::new());
        while let Some(domain) = space.open_domain(&state) {
            let passes = space.sweeps().filter_map(|sweep| {
                fullest_pass(
                    space,
                    &state,
                    sweep,
                    space.targets(&state, sweep, domain),
                    keeps,
                    tally,
                )
            });
            let (more, next) = passes.min_by_key(|(rounds, next)| {
                Rank::default().then(rounds).seconds + lower_bound(space, next)
            })?;
            rounds.extend(more);
            state = next;
        }
        Some(rounds)
    });
    plans.min_by_key(|rounds| Rank::default().then(rounds))
}

fn fullest_pass(
    space: &Space<'_>,
    state: &State,
    sweep: Sweep,
    mut targets: Vec<NodeId>,
    keeps: bool,
    tally: &mut Tally,
) -> Option<(Vec<Round>, State)> {
    let graph = space.graph;
    let is_optional = |id: NodeId| graph[id].op.is_aggregate() && graph[id].kind == sweep.along();
    targets.retain(|&id| !matches!(graph[id].op, Op::Input(_)));
    if !space.constraints.has(Constraint::NoSharing) {
        // What ends in a sink or a scalar leaves nothing to hold, so it goes first.
        let leaves = |id: NodeId| if graph[id].op.is_goal() { 0.0 } else { space.kept_bytes(id) };
        targets.sort_by_key(|&id| (is_optional(id), OrderedFloat(leaves(id))));
    }
    let required =
        targets.iter().filter(|&&id| !is_optional(id) || graph[id].kind == Kind::Scalar).count();
    let mut attempt = |targets: &[NodeId]| {
        let mut step = space.advance(state, sweep, targets)?;
        Some((space.configured(&mut step, tally)?, step.next))
    };
    let all = if keeps || required == 0 { targets.len() } else { required };
    if let Some(pass) = (all > 0).then(|| attempt(&targets[..all])).flatten() {
        return Some(pass);
    }
    // Bisection keeps a program of many aggregates quick to plan.
    let (mut fitting, mut too_many, mut pass) = (0, all, None);
    while too_many - fitting > 1 {
        let count = fitting.midpoint(too_many);
        match attempt(&targets[..count]) {
            Some(fuller) => (fitting, pass) = (count, Some(fuller)),
            None => too_many = count,
        }
    }
    let alone = targets.iter().skip(1).sorted_by_key(|&&id| id).take(8);
    pass.or_else(|| alone.into_iter().find_map(|&target| attempt(&[target])))
}
