//! A best-first search over states, which keeps the cheapest way to each.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
};

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    configure::{Rank, Round, Tally},
    cost::lower_bound,
    first_fit,
    space::{Space, State},
};

/// The most effort of one search. Trying one pass costs 100 and the size of the graph.
const EFFORT: usize = 1_000_000;
/// Keeps rounding in a lower bound from pruning a plan that ties.
const SLACK: f64 = 1.0 - 1e-9;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    Cheapest,
    Any,
}

pub(super) struct Found {
    pub rounds: Vec<Round>,
    /// No plan that the search had no effort left for takes fewer seconds.
    pub unexplored_bound: f64,
}

/// One way to a state: an earlier entry, and the rounds from there.
struct Entry {
    state: State,
    rank: Rank,
    parent: Option<usize>,
    rounds: Vec<Round>,
}

pub(super) fn search(space: &Space<'_>, aim: Aim, tally: &mut Tally) -> Option<Found> {
    let mut start = space.start();
    let rounds = space.configured(&mut start, tally)?;
    let start =
        Entry { state: start.next, rank: Rank::default().then(&rounds), parent: None, rounds };
    // A quick plan bounds the search, and is the answer if the effort runs out.
    let mut best = first_fit::plan(space, &start.state, tally)
        .map(|rounds| (start.rank.then(&rounds), [start.rounds.clone(), rounds].concat()));
    let mut queue = BinaryHeap::from([Reverse((promise(space, &start), 0))]);
    let mut memo = HashMap::from([(start.state.clone(), 0)]);
    let mut entries = vec![start];
    let (mut passes_left, mut unexplored_bound) =
        (EFFORT / (100 + space.graph.ids().len()), f64::INFINITY);
    while let Some(Reverse((bound, index))) = queue.pop() {
        let to_beat = best.as_ref().map_or(OrderedFloat(f64::INFINITY), |(rank, _)| rank.seconds);
        if bound > to_beat || aim == Aim::Any && best.is_some() {
            break;
        }
        let (state, rank) = (entries[index].state.clone(), entries[index].rank);
        if memo[&state] != index {
            continue;
        }
        let Some(domain) = space.open_domain(&state) else {
            if best.as_ref().is_none_or(|(best, _)| rank < *best) {
                best = Some((rank, path(&entries, index)));
            }
            continue;
        };
        for sweep in space.sweeps() {
            let targets = space.targets(&state, sweep, domain);
            let Some(left) = passes_left.checked_sub(1 << targets.len().min(40)) else {
                unexplored_bound = unexplored_bound.min(bound.0);
                continue;
            };
            passes_left = left;
            for subset in targets.into_iter().powerset().skip(1) {
                let step = space.advance(&state, sweep, &subset).filter(|step| !step.is_wasteful);
                let Some(mut step) = step else { continue };
                let Some(rounds) = space.configured(&mut step, tally) else { continue };
                let entry = Entry {
                    state: step.next,
                    rank: rank.then(&rounds),
                    parent: Some(index),
                    rounds,
                };
                let is_better =
                    memo.get(&entry.state).is_none_or(|&old| entry.rank < entries[old].rank);
                let promise = promise(space, &entry);
                if is_better && promise <= to_beat {
                    memo.insert(entry.state.clone(), entries.len());
                    queue.push(Reverse((promise, entries.len())));
                    entries.push(entry);
                }
            }
        }
    }
    best.map(|(_, rounds)| Found { rounds, unexplored_bound })
}

/// The fewest seconds of any plan that goes through this entry.
fn promise(space: &Space<'_>, entry: &Entry) -> OrderedFloat<f64> {
    (entry.rank.seconds + lower_bound(space, &entry.state)) * SLACK
}

fn path(entries: &[Entry], last: usize) -> Vec<Round> {
    let backwards = std::iter::successors(Some(last), |&index| entries[index].parent).collect_vec();
    backwards.into_iter().rev().flat_map(|index| entries[index].rounds.clone()).collect()
}
