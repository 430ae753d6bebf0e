//! A quick plan, in which each pass takes as many of its possible targets as fit, in order.

use itertools::Itertools;

use super::{
    configure::{Rank, Round, Tally},
    cost::lower_bound,
    memo::Aim,
    space::{Space, State},
};
use crate::{Domain, NodeId, Op, Sweep};

type Pass = (Vec<Round>, State);

/// The cheapest of a few: each sweeps one way wherever it can, and either keeps or recomputes what
/// later passes need.
pub(super) fn plan(
    space: &Space<'_>,
    start: &State,
    aim: Aim,
    tally: &mut Tally,
) -> Option<Vec<Round>> {
    let mut best: Option<(Rank, Vec<Round>)> = None;
    for (preferred, keeps) in space.sweeps().cartesian_product([true, false]) {
        let (mut state, mut rank, mut rounds) = (start.clone(), Rank::default(), Vec::new());
        let mut packer = Packer { space, tally, keeps, last_count: usize::MAX };
        let may_win = |best: &Rank, rank: Rank, state: &State| {
            aim == Aim::Cheapest && rank.seconds + lower_bound(space, state) < best.seconds
        };
        while best.as_ref().is_none_or(|(best, _)| may_win(best, rank, &state)) {
            let Some(domain) = space.open_domain(&state) else {
                best = Some((rank, rounds));
                break;
            };
            let mut sweeps = space.sweeps().sorted_by_key(|&sweep| sweep != preferred);
            let Some((more, next)) = sweeps.find_map(|sweep| packer.pass(&state, sweep, domain))
            else {
                break;
            };
            (rank, state) = (rank.then(&more), next);
            rounds.extend(more);
        }
    }
    best.map(|(_, rounds)| rounds)
}

struct Packer<'p> {
    space: &'p Space<'p>,
    tally: &'p mut Tally,
    keeps: bool,
    /// The targets of the last pass. Drafting far more than that again and again would be slow.
    last_count: usize,
}

impl Packer<'_> {
    fn pass(&mut self, state: &State, sweep: Sweep, domain: Domain) -> Option<Pass> {
        let (graph, mut all) = (self.space.graph, self.space.targets(state, sweep, domain));
        all.retain(|&id| !matches!(graph[id].op, Op::Input(_)));
        let can_be_recomputed =
            |id: NodeId| graph[id].op.is_aggregate() && graph[id].kind == sweep.along();
        let is_near =
            |&(position, _): &(usize, &NodeId)| position / 8 <= self.last_count.saturating_add(4);
        let others = all
            .iter()
            .enumerate()
            .filter(is_near)
            .map(|(_, &id)| id)
            .filter(|&id| !can_be_recomputed(id));
        let others = if self.keeps { Vec::new() } else { others.collect_vec() };
        self.longest_prefix(state, sweep, &others)
            .or_else(|| self.longest_prefix(state, sweep, &all))
    }

    fn longest_prefix(&mut self, state: &State, sweep: Sweep, targets: &[NodeId]) -> Option<Pass> {
        let (mut fitting, mut too_many, mut pass) = (0, targets.len() + 1, None);
        let mut count = targets.len().min(self.last_count.saturating_mul(2).max(16));
        while count > fitting {
            let step = self.space.attempt(state, sweep, &targets[..count], self.tally);
            match step.and_then(|mut step| {
                Some((self.space.configured(&mut step, self.tally)?, step.next))
            }) {
                Some(fuller) => (fitting, pass, self.last_count) = (count, Some(fuller), count),
                None => too_many = count,
            }
            count = if too_many > targets.len() {
                targets.len().min(2 * count)
            } else {
                fitting.midpoint(too_many)
            };
        }
        pass
    }
}
