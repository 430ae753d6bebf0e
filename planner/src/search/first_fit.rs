//! A quick plan, in which each pass takes as many of its possible targets as fit, in order.

use itertools::Itertools;

use super::{
    bound::lower_bound,
    memo::Aim,
    round::{Rank, Round},
    space::{Choice, Space, State},
    tally::Tally,
};
use crate::{Axis, Domain, NodeId};

type Pass = (Vec<Round>, State);

/// The cheapest of a few: each sweeps one way wherever it can, and either keeps or recomputes what
/// later passes need.
pub(super) fn plan(space: &Space<'_>, start: &State, tally: &mut Tally) -> Option<Vec<Round>> {
    let mut best: Option<(Rank, Vec<Round>)> = None;
    for (preferred, keeps) in space.axes().cartesian_product([true, false]) {
        let (mut state, mut rank, mut rounds) = (start.clone(), Rank::default(), Vec::new());
        let mut packer = Packer { space, tally, keeps, last_count: usize::MAX };
        let may_win = |best: &Rank, rank: Rank, state: &State| {
            space.setting.aim == Aim::Cheapest
                && rank.seconds + lower_bound(space, state) < best.seconds
        };
        while best.as_ref().is_none_or(|(best, _)| may_win(best, rank, &state)) {
            let Some(domain) = space.open_domain(&state) else {
                best = Some((rank, rounds));
                break;
            };
            let mut axes = space.axes().sorted_by_key(|&axis| axis != preferred);
            let repeated =
                space.ready_loops(&state).find_map(|it| packer.take(&state, &Choice::Loop(it)));
            let Some((more, next)) =
                repeated.or_else(|| axes.find_map(|axis| packer.pass(&state, axis, domain)))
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
    fn take(&mut self, state: &State, choice: &Choice) -> Option<Pass> {
        let mut step = self.space.attempt(state, choice, self.tally)?;
        Some((self.space.configured(&mut step, self.tally)?, step.next))
    }

    fn pass(&mut self, state: &State, axis: Axis, domain: Domain) -> Option<Pass> {
        let (graph, all) = (self.space.graph, self.space.targets(state, axis, domain));
        let can_be_recomputed =
            |id: NodeId| graph[id].op.is_aggregate() && graph[id].kind == axis.along();
        let is_near =
            |&(position, _): &(usize, &NodeId)| position / 8 <= self.last_count.saturating_add(4);
        let others = all
            .iter()
            .enumerate()
            .filter(is_near)
            .map(|(_, &id)| id)
            .filter(|&id| !can_be_recomputed(id));
        let others = if self.keeps { Vec::new() } else { others.collect_vec() };
        self.longest_prefix(state, axis, &others).or_else(|| self.longest_prefix(state, axis, &all))
    }

    fn longest_prefix(&mut self, state: &State, axis: Axis, targets: &[NodeId]) -> Option<Pass> {
        let (mut fitting, mut too_many, mut pass) = (0, targets.len() + 1, None);
        let mut count = targets.len().min(self.last_count.saturating_mul(2).max(16));
        while count > fitting {
            match self.take(state, &Choice::Pass(axis, targets[..count].into())) {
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
