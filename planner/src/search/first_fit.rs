//! A quick plan, in which each pass takes as many of its possible targets as fit.

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    configure::{Rank, Round, Tally},
    cost::lower_bound,
    space::{Space, State},
};
use crate::{Constraint, NodeId, Op, Sweep};

/// The cheapest of a few: each sweeps one way wherever it can, and either keeps or recomputes what
/// later passes need.
pub(super) fn plan(space: &Space<'_>, start: &State, tally: &mut Tally) -> Option<Vec<Round>> {
    let mut best: Option<(Rank, Vec<Round>)> = None;
    for (preferred, keeps) in space.sweeps().cartesian_product([true, false]) {
        let (mut state, mut rank, mut rounds) = (start.clone(), Rank::default(), Vec::new());
        while best
            .as_ref()
            .is_none_or(|(best, _)| rank.seconds + lower_bound(space, &state) < best.seconds)
        {
            let Some(domain) = space.open_domain(&state) else {
                best = Some((rank, rounds));
                break;
            };
            let mut sweeps = space.sweeps().sorted_by_key(|&sweep| sweep != preferred);
            let pass = sweeps.find_map(|sweep| {
                fullest_pass(
                    space,
                    &state,
                    sweep,
                    space.targets(&state, sweep, domain),
                    keeps,
                    tally,
                )
            });
            let Some((more, next)) = pass else { break };
            (rank, state) = (rank.then(&more), next);
            rounds.extend(more);
        }
    }
    best.map(|(_, rounds)| rounds)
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
    let required = targets.iter().filter(|&&id| !is_optional(id)).count();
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
