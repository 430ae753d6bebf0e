//! A quick plan, in which each pass takes as many of its possible targets as fit, in order.

use itertools::Itertools;

use super::searcher::{Aim, Searcher, Taken};
use crate::{
    Axis, Caching, Domain, Kind, NodeId,
    search::{
        moves::{Choice, Space},
        physical::{Physical, Rank, ScopePlan},
        placement::OfferSet,
        state::State,
    },
};

/// What becomes of an aggregate that a later pass could compute again on its way.
#[derive(Clone, Copy, PartialEq)]
enum Reuse {
    Keep,
    Recompute,
}

/// The cheapest of a few, if it takes fewer seconds than `to_beat`. Each sweeps one way wherever it can,
/// either keeps or recomputes what later passes need, and makes the `wanted` copies as early as it can.
pub(super) fn plan(
    searcher: &mut Searcher<'_>,
    space: &Space<'_>,
    head: &State,
    wanted: OfferSet,
    to_beat: f64,
) -> Option<ScopePlan> {
    let mut best: Option<ScopePlan> = None;
    for (preferred, reuse) in space.axes().cartesian_product([Reuse::Keep, Reuse::Recompute]) {
        if best.is_some() && searcher.aim == Aim::Any {
            break;
        }
        let to_beat = best.as_ref().map_or(to_beat, |plan| plan.rank.seconds.0);
        let mut packer = Packer { searcher, space, preferred, reuse, wanted, last_count: None };
        best = packer.plan(head, to_beat).or(best);
    }
    best
}

/// The vectors alone, and with each copy of a stack. Of the lengths of one copy, only the two longest.
pub(super) fn promising_copies(space: &Space<'_>) -> Vec<OfferSet> {
    let offers = space.placement.offers;
    let offered = space.placement.offered;
    let is_of_vectors = |it: &usize| space.graph[offers[*it].cachings[0].node].kind != Kind::Stack;
    let vectors: OfferSet = offered.iter().filter(is_of_vectors).collect();
    let longer = |offer: usize| {
        let own = offers[offer].cachings[0];
        let is_longer =
            |it: Caching| it.eighths > own.eighths && Caching { eighths: own.eighths, ..it } == own;
        offers.those(offered, |it| is_longer(it.cachings[0]))
    };
    let stacks = offered.without(vectors).iter().filter(|&offer| longer(offer).len() < 2);
    let all = [vectors].into_iter().chain(stacks.map(|offer| vectors.with(OfferSet::of(offer))));
    all.filter(|set| !set.is_empty()).collect()
}

struct Packer<'p, 's> {
    searcher: &'p mut Searcher<'s>,
    space: &'p Space<'p>,
    preferred: Axis,
    reuse: Reuse,
    /// The copies that it has yet to make.
    wanted: OfferSet,
    /// The targets of the last pass. Trying far more than that again and again would be slow.
    last_count: Option<usize>,
}

impl Packer<'_, '_> {
    /// Gives up as soon as it cannot take fewer seconds than `to_beat`.
    fn plan(&mut self, head: &State, to_beat: f64) -> Option<ScopePlan> {
        let mut taken = self.take(head, &Choice::Steps)?;
        let mut rank = Rank::default();
        let mut work: Vec<Physical> = Vec::new();
        loop {
            rank = rank.then(&taken.work);
            work.extend(taken.work);
            if rank.seconds.0 + taken.rest >= to_beat {
                return None;
            }
            let Some(domain) = self.space.open_domain(&taken.next.done) else {
                return Some(ScopePlan::of(work));
            };
            taken = self.next(&taken.next, domain)?;
        }
    }

    /// A copy that is wanted, or else a loop if one is ready, and otherwise a pass.
    fn next(&mut self, state: &State, domain: Domain) -> Option<Taken> {
        let space = self.space;
        if let Some(copied) = self.copy(state) {
            return Some(copied);
        }
        let loops = space.loop_choices(&state.done);
        if let Some(looped) = loops.iter().find_map(|choice| self.take(state, choice)) {
            return Some(looped);
        }
        let preferred = self.preferred;
        let mut axes = space.axes().sorted_by_key(|&axis| axis != preferred);
        axes.find_map(|axis| self.pass(state, axis, domain))
    }

    fn copy(&mut self, state: &State) -> Option<Taken> {
        if self.wanted.is_empty() {
            return None;
        }
        let offer = state.copy_choices(self.space).into_iter().find_map(|choice| match choice {
            Choice::Copy(offer) if self.wanted.has_all(OfferSet::of(offer)) => Some(offer),
            _ => None,
        })?;
        self.wanted = self.wanted.without(OfferSet::of(offer));
        self.take(state, &Choice::Copy(offer))
    }

    /// The cheapest way to make a move.
    fn take(&mut self, state: &State, choice: &Choice) -> Option<Taken> {
        let moves = self.searcher.logical(self.space, state, choice);
        let all = self.searcher.take(self.space, state, choice, &moves, f64::INFINITY);
        all.into_iter().min_by_key(|taken| Rank::default().then(&taken.work))
    }

    fn pass(&mut self, state: &State, axis: Axis, domain: Domain) -> Option<Taken> {
        let graph = self.space.graph;
        let all = self.space.targets(&state.done, axis, domain);
        if self.reuse == Reuse::Recompute {
            let can_be_recomputed =
                |id: NodeId| graph[id].op.is_aggregate() && graph[id].kind == axis.along();
            let near = self.last_count.map_or(all.len(), |count| 8 * (count + 5));
            let others = all.iter().copied().take(near).filter(|&id| !can_be_recomputed(id));
            if let Some(taken) = self.longest_prefix(state, axis, &others.collect_vec()) {
                return Some(taken);
            }
        }
        self.longest_prefix(state, axis, &all)
    }

    /// The pass of the most of these targets that is valid, by doubling and then bisecting.
    fn longest_prefix(&mut self, state: &State, axis: Axis, targets: &[NodeId]) -> Option<Taken> {
        let mut fullest = None;
        let mut fitting = 0;
        let mut too_many = None;
        let mut count = targets.len();
        if let Some(last) = self.last_count {
            count = count.min((2 * last).max(16));
        }
        while count > fitting {
            match self.take(state, &Choice::Pass(axis, targets[..count].into())) {
                Some(taken) => {
                    fullest = Some(taken);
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
