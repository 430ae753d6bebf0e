//! A best-first search over the states of one scope. It drops a state only if another dominates it: one
//! with the same goals and values, all of its copies, and no more cost.

use std::{cmp::Reverse, collections::BinaryHeap};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    first_fit,
    searcher::{Aim, Searcher, Taken, least_effort_of_pass},
};
use crate::search::{
    model::floor::SLACK,
    moves::{Choice, Done, Space},
    physical::{Physical, Rank, ScopePlan},
    placement::OfferSet,
    state::State,
};

type Seconds = OrderedFloat<f64>;

const NEVER: Seconds = OrderedFloat(f64::INFINITY);

/// One way to a state.
struct Way {
    state: State,
    rank: Rank,
    /// The way that it goes on from, and its work since.
    earlier: Option<usize>,
    work: Vec<Physical>,
    is_dominated: bool,
}

/// A way that has yet to be followed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Open {
    /// No plan that starts with it takes fewer seconds.
    bound: Seconds,
    way: usize,
}

struct BestFirst<'b, 's> {
    searcher: &'b mut Searcher<'s>,
    space: &'b Space<'b>,
    ways: Vec<Way>,
    /// For each set of goals and values, the ways to it that no other dominates.
    kept: HashMap<Done, Vec<usize>>,
    queue: BinaryHeap<Reverse<Open>>,
    best: Option<ScopePlan>,
    /// What a plan must beat besides the best one.
    limit: Seconds,
    /// The bound on all plans, and that on those which the effort did not reach.
    least: Seconds,
    unexplored: Seconds,
}

pub(super) fn search(
    searcher: &mut Searcher<'_>,
    space: &Space<'_>,
    head: State,
    to_beat: f64,
) -> Option<ScopePlan> {
    // A quick plan bounds the search, and is the answer if the effort runs out.
    let effort = searcher.tally.effort;
    let quick = first_fit::plan(searcher, space, &head, OfferSet::NONE, to_beat);
    if quick.is_none() {
        searcher.tally.most_effort += searcher.tally.effort - effort;
    }
    let least = OrderedFloat(searcher.lower_bound(space, &head.done) * SLACK);
    let mut search = BestFirst {
        searcher,
        space,
        ways: Vec::new(),
        kept: HashMap::default(),
        queue: BinaryHeap::new(),
        best: quick,
        limit: to_beat.into(),
        least,
        unexplored: NEVER,
    };
    let rank = Rank::default();
    let start =
        Way { state: head.clone(), rank, earlier: None, work: Vec::new(), is_dominated: false };
    search.add(start, least);
    search.run();
    if search.unexplored < search.to_beat() {
        search.try_quick_plans_with_copies(&head);
    }
    if space.is_outermost() {
        let tally = &mut *search.searcher.tally;
        tally.unexplored = tally.unexplored.min(search.unexplored.0);
    }
    let plan = search.best?;
    Some(ScopePlan { lower_bound: search.unexplored.min(plan.rank.seconds).0, ..plan })
}

impl BestFirst<'_, '_> {
    fn to_beat(&self) -> Seconds {
        self.best.as_ref().map_or(self.limit, |best| best.rank.seconds)
    }

    fn run(&mut self) {
        while let Some(Reverse(open)) = self.queue.pop() {
            if open.bound > self.to_beat() || self.searcher.aim == Aim::Any && self.best.is_some() {
                break;
            }
            let Way { ref state, rank, is_dominated, .. } = self.ways[open.way];
            if is_dominated {
                continue;
            }
            if !state.is_final(self.space) {
                self.follow(&open);
            } else if self.best.as_ref().map_or(rank.seconds < self.limit, |best| rank < best.rank)
            {
                self.best = Some(ScopePlan::of(self.work_of(open.way)));
            }
        }
    }

    /// Every copy, every loop that is ready and every subset of the targets, as far as the effort allows.
    fn choices(&mut self, open: &Open) -> Vec<Choice> {
        let space = self.space;
        let state = &self.ways[open.way].state;
        if !state.has_started {
            return vec![Choice::Steps];
        }
        let domain = space.open_domain(&state.done).expect("a final state is not followed");
        let tally = &self.searcher.tally;
        let is_affordable =
            |count: usize| tally.effort + count * least_effort_of_pass(space) <= tally.most_effort;
        let mut choices = space.loop_choices(&state.done);
        choices.extend(state.copy_choices(space));
        if !is_affordable(choices.len()) {
            self.unexplored = self.unexplored.min(open.bound);
            return Vec::new();
        }
        for axis in space.axes() {
            let targets = space.targets(&state.done, axis, domain);
            if !is_affordable(choices.len() + (1 << targets.len().min(30)) - 1) {
                self.unexplored = self.unexplored.min(open.bound);
                continue;
            }
            let subsets = targets.into_iter().powerset().skip(1);
            choices.extend(subsets.map(|subset| Choice::Pass(axis, subset)));
        }
        choices
    }

    /// Adds the ways that go on from one, and may still win.
    fn follow(&mut self, open: &Open) {
        let space = self.space;
        let state = self.ways[open.way].state.clone();
        let rank = self.ways[open.way].rank;
        let to_beat = self.to_beat();
        let mut tried = HashSet::default();
        for choice in self.choices(open) {
            let moves = self.searcher.logical(space, &state, &choice);
            // Asking for an aggregate that is computed anyway and then dropped changes nothing.
            if let Some((_, known)) = moves.first()
                && let Some(pass) = known.logical.pass()
                && !tried.insert((pass.axis, pass.computes.clone(), known.logical.next.clone()))
            {
                continue;
            }
            let further = (to_beat / SLACK - rank.seconds).0;
            for taken in self.searcher.take(space, &state, &choice, &moves, further) {
                let Taken { work, next, rest } = taken;
                if work.iter().any(Physical::is_unproved) {
                    self.unexplored = self.least;
                }
                let rank = rank.then(&work);
                let bound = (rank.seconds + rest) * SLACK;
                if bound <= to_beat {
                    let earlier = Some(open.way);
                    self.add(Way { state: next, rank, earlier, work, is_dominated: false }, bound);
                }
            }
        }
    }

    /// Keeps a way unless another dominates it, and drops those that it dominates.
    fn add(&mut self, way: Way, bound: Seconds) {
        let Self { space, ways, .. } = self;
        let dominates = |one: &Way, other: &Way| {
            one.rank <= other.rank && one.state.covers(space, &other.state)
        };
        let rivals = self.kept.entry(way.state.done.clone()).or_default();
        if rivals.iter().any(|&rival| dominates(&ways[rival], &way)) {
            return;
        }
        rivals.retain(|&rival| {
            ways[rival].is_dominated = dominates(&way, &ways[rival]);
            !ways[rival].is_dominated
        });
        rivals.push(ways.len());
        self.queue.push(Reverse(Open { bound, way: ways.len() }));
        ways.push(way);
    }

    fn work_of(&self, way: usize) -> Vec<Physical> {
        let backwards =
            std::iter::successors(Some(way), |&way| self.ways[way].earlier).collect_vec();
        backwards.into_iter().rev().flat_map(|way| self.ways[way].work.iter().cloned()).collect()
    }

    /// A search that the effort has stopped may not have come to the copies that pay.
    fn try_quick_plans_with_copies(&mut self, head: &State) {
        if !self.space.is_outermost() {
            return;
        }
        for wanted in first_fit::promising_copies(self.space) {
            let to_beat = self.to_beat().0;
            let quick = first_fit::plan(self.searcher, self.space, head, wanted, to_beat);
            self.best = quick.or(self.best.take());
        }
    }
}
