//! A quick plan, in which each pass takes as many of its possible targets as fit, in order.

use itertools::Itertools;

use super::{Aim, Searcher};
use crate::{
    Axis, Domain, NodeId,
    search::{
        moves::{Choice, Space, State},
        physical::{Physical, Rank},
    },
};

/// What becomes of an aggregate that a later pass could compute again on its way.
#[derive(Clone, Copy, PartialEq)]
enum Reuse {
    Keep,
    Recompute,
}

/// Some work, and the state after it.
struct Progress {
    work: Vec<Physical>,
    state: State,
}

/// The cheapest of a few: each sweeps one way wherever it can, and either keeps or recomputes what
/// later passes need.
pub(super) fn plan(
    searcher: &mut Searcher<'_>,
    space: &Space<'_>,
    start: &State,
) -> Option<Vec<Physical>> {
    let mut best: Option<Vec<Physical>> = None;
    for (preferred, reuse) in space.axes().cartesian_product([Reuse::Keep, Reuse::Recompute]) {
        if best.is_some() && searcher.aim == Aim::Any {
            break;
        }
        let to_beat = best.as_ref().map(|work| Rank::default().then(work).seconds.0);
        let mut packer = Packer { searcher, space, preferred, reuse, last_count: None };
        best = packer.plan(start, to_beat).or(best);
    }
    best
}

struct Packer<'p, 's> {
    searcher: &'p mut Searcher<'s>,
    space: &'p Space<'p>,
    preferred: Axis,
    reuse: Reuse,
    /// The targets of the last pass. Trying far more than that again and again would be slow.
    last_count: Option<usize>,
}

impl Packer<'_, '_> {
    /// Gives up as soon as it cannot take fewer seconds than `to_beat`.
    fn plan(&mut self, start: &State, to_beat: Option<f64>) -> Option<Vec<Physical>> {
        let mut state = start.clone();
        let mut rank = Rank::default();
        let mut work = Vec::new();
        loop {
            if let Some(to_beat) = to_beat
                && rank.seconds.0 + self.searcher.lower_bound(self.space, &state) >= to_beat
            {
                return None;
            }
            let Some(domain) = self.space.open_domain(&state) else { return Some(work) };
            let progress = self.next(&state, domain)?;
            rank = rank.then(&progress.work);
            work.extend(progress.work);
            state = progress.state;
        }
    }

    /// A loop if one is ready, and otherwise a pass.
    fn next(&mut self, state: &State, domain: Domain) -> Option<Progress> {
        let space = self.space;
        if let Some(looped) =
            space.ready_loops(state).find_map(|it| self.take(state, &Choice::Loop(it)))
        {
            return Some(looped);
        }
        let preferred = self.preferred;
        let mut axes = space.axes().sorted_by_key(|&axis| axis != preferred);
        axes.find_map(|axis| self.pass(state, axis, domain))
    }

    fn take(&mut self, state: &State, choice: &Choice) -> Option<Progress> {
        let next = self.searcher.attempt(self.space, state, choice)?;
        let work = self.searcher.configured(self.space, &next)?;
        Some(Progress { work, state: next.sweeps.next })
    }

    fn pass(&mut self, state: &State, axis: Axis, domain: Domain) -> Option<Progress> {
        let graph = self.space.graph;
        let all = self.space.targets(state, axis, domain);
        if self.reuse == Reuse::Recompute {
            let can_be_recomputed =
                |id: NodeId| graph[id].op.is_aggregate() && graph[id].kind == axis.along();
            let near = self.last_count.map_or(all.len(), |count| 8 * (count + 5));
            let others = all.iter().copied().take(near).filter(|&id| !can_be_recomputed(id));
            if let Some(progress) = self.longest_prefix(state, axis, &others.collect_vec()) {
                return Some(progress);
            }
        }
        self.longest_prefix(state, axis, &all)
    }

    /// The pass of the most of these targets that is valid, by doubling and then bisecting.
    fn longest_prefix(
        &mut self,
        state: &State,
        axis: Axis,
        targets: &[NodeId],
    ) -> Option<Progress> {
        let mut fullest = None;
        let mut fitting = 0;
        let mut too_many = None;
        let mut count = targets.len();
        if let Some(last) = self.last_count {
            count = count.min((2 * last).max(16));
        }
        while count > fitting {
            match self.take(state, &Choice::Pass(axis, targets[..count].into())) {
                Some(progress) => {
                    fullest = Some(progress);
                    fitting = count;
                    self.last_count = Some(count);
                }
                None => too_many = Some(count),
            }
            count = match too_many {
                Some(too_many) => fitting.midpoint(too_many),
                None => targets.len().min(2 * count),
            };
        }
        fullest
    }
}
