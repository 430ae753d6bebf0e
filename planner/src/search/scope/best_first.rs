//! A best-first search over the states of one scope, which keeps the cheapest way to each.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, HashSet},
};

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{Aim, Searcher, first_fit, least_effort_of_pass};
use crate::{
    Domain,
    search::{
        bound,
        configure::tally::Tally,
        model::floor::SLACK,
        moves::{Choice, Space, State},
        physical::{Physical, Rank, ScopePlan},
    },
};

type Seconds = OrderedFloat<f64>;

const NEVER: Seconds = OrderedFloat(f64::INFINITY);

/// One way to a state.
struct Way {
    state: State,
    rank: Rank,
    /// Only the passes of the winner are made again, which keeps the ways small.
    last: Option<LastChoice>,
}

struct LastChoice {
    /// The way to the state in which it was made.
    earlier: usize,
    choice: Choice,
}

/// A way that has yet to be followed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Open {
    /// No plan that starts with it takes fewer seconds.
    bound: Seconds,
    way: usize,
}

/// A way to the end.
struct Complete {
    rank: Rank,
    work: Vec<Physical>,
}

struct BestFirst<'b, 's> {
    searcher: &'b mut Searcher<'s>,
    space: &'b Space<'b>,
    ways: Vec<Way>,
    /// The best of the ways to each state.
    cheapest: HashMap<State, usize>,
    queue: BinaryHeap<Reverse<Open>>,
    best: Option<Complete>,
    /// The bound on all plans, and that on those which the effort did not reach.
    least: Seconds,
    unexplored: Seconds,
}

pub(super) fn search(searcher: &mut Searcher<'_>, space: &Space<'_>) -> Option<ScopePlan> {
    let start = searcher.memo.start(space);
    let mut work = searcher.configured(space, &start)?;
    let state = start.sweeps.next;
    let rank = Rank::default().then(&work);
    // A quick plan bounds the search, and is the answer if the effort runs out.
    let effort = searcher.tally.effort;
    let quick = first_fit::plan(searcher, space, &state);
    if quick.is_none() {
        searcher.tally.most_effort += searcher.tally.effort - effort;
    }
    let least = (rank.seconds + searcher.lower_bound(space, &state)) * SLACK;
    let mut search = BestFirst {
        searcher,
        space,
        cheapest: HashMap::from([(state.clone(), 0)]),
        ways: vec![Way { state, rank, last: None }],
        queue: BinaryHeap::from([Reverse(Open { bound: least, way: 0 })]),
        best: quick.map(|work| Complete { rank: rank.then(&work), work }),
        least,
        unexplored: NEVER,
    };
    search.run()?;
    work.extend(search.best?.work);
    let plan = ScopePlan::of(space, work);
    Some(ScopePlan { lower_bound: search.unexplored.min(plan.rank.seconds).0, ..plan })
}

impl BestFirst<'_, '_> {
    fn to_beat(&self) -> Seconds {
        self.best.as_ref().map_or(NEVER, |best| best.rank.seconds)
    }

    fn run(&mut self) -> Option<()> {
        while let Some(Reverse(open)) = self.queue.pop() {
            if open.bound > self.to_beat() || self.searcher.aim == Aim::Any && self.best.is_some() {
                break;
            }
            let Way { ref state, rank, .. } = self.ways[open.way];
            if self.cheapest[state] != open.way {
                continue;
            }
            if let Some(domain) = self.space.open_domain(state) {
                self.follow(&open, domain);
            } else if self.best.as_ref().is_none_or(|best| rank < best.rank) {
                self.best = Some(Complete { rank, work: self.work_of(open.way)? });
            }
        }
        Some(())
    }

    /// Every loop that is ready and every subset of the targets, as far as the effort allows.
    fn choices(&mut self, open: &Open, domain: Domain) -> Vec<Choice> {
        let space = self.space;
        let state = &self.ways[open.way].state;
        let mut choices = space.ready_loops(state).map(Choice::Loop).collect_vec();
        for axis in space.axes() {
            let targets = space.targets(state, axis, domain);
            let count = choices.len() + (1 << targets.len().min(30)) - 1;
            let tally = &self.searcher.tally;
            if !targets.is_empty()
                && tally.effort + count * least_effort_of_pass(space) > tally.most_effort
            {
                self.unexplored = self.unexplored.min(open.bound);
                continue;
            }
            choices.extend(
                targets.into_iter().powerset().skip(1).map(|subset| Choice::Pass(axis, subset)),
            );
        }
        choices
    }

    /// Adds the ways that go on from one, and may still win.
    fn follow(&mut self, open: &Open, domain: Domain) {
        let space = self.space;
        let state = self.ways[open.way].state.clone();
        let rank = self.ways[open.way].rank;
        let to_beat = self.to_beat();
        let mut tried = HashSet::new();
        for choice in self.choices(open, domain) {
            let Some(next) = self.searcher.attempt(space, &state, &choice) else { continue };
            // Asking for an aggregate that is computed anyway and then dropped changes nothing.
            if next.repeat.is_none()
                && let Some(pass) = next.pass()
                && !tried.insert((pass.axis, pass.computes.clone(), next.sweeps.next.clone()))
            {
                continue;
            }
            let rest = self.searcher.lower_bound(space, &next.sweeps.next);
            if (rank.seconds + bound::of_move(space, &next) + rest) * SLACK > to_beat {
                continue;
            }
            let Some(work) = self.searcher.configured(space, &next) else { continue };
            if matches!(work.first(), Some(Physical::Loop { body, .. }) if !body.is_optimal()) {
                self.unexplored = self.least;
            }
            let last = Some(LastChoice { earlier: open.way, choice });
            let way = Way { state: next.sweeps.next, rank: rank.then(&work), last };
            let bound = (way.rank.seconds + rest) * SLACK;
            let is_cheapest =
                self.cheapest.get(&way.state).is_none_or(|&old| way.rank < self.ways[old].rank);
            if bound <= to_beat && is_cheapest {
                self.cheapest.insert(way.state.clone(), self.ways.len());
                self.queue.push(Reverse(Open { bound, way: self.ways.len() }));
                self.ways.push(way);
            }
        }
    }

    /// Makes the choices of a way again.
    fn work_of(&mut self, way: usize) -> Option<Vec<Physical>> {
        let ways = &self.ways;
        let backwards =
            std::iter::successors(ways[way].last.as_ref(), |last| ways[last.earlier].last.as_ref());
        // They have been counted once.
        let mut uncounted = Searcher {
            memo: self.searcher.memo,
            tally: &mut Tally::default(),
            aim: self.searcher.aim,
        };
        let mut work = Vec::new();
        for last in backwards.collect_vec().into_iter().rev() {
            let next =
                uncounted.memo.advance(self.space, &ways[last.earlier].state, &last.choice)?;
            work.extend(uncounted.configured(self.space, &next)?);
        }
        Some(work)
    }
}
