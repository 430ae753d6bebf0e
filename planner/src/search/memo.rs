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
use crate::{NodeId, Sweep};

/// The most effort of one search, beyond its quick plan.
pub(super) const EFFORT: usize = 1_200_000;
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

/// One way to a state.
struct Entry {
    state: State,
    rank: Rank,
    /// An earlier entry, and the sweep and targets of the pass from there. Only the passes of the
    /// winner are drafted again, which keeps the memo small.
    last_pass: Option<(usize, Sweep, Vec<NodeId>)>,
}

pub(super) fn search(space: &Space<'_>, aim: Aim, tally: &mut Tally) -> Option<Found> {
    let mut start = space.start();
    let first_steps = space.configured(&mut start, tally)?;
    let start =
        Entry { state: start.next, rank: Rank::default().then(&first_steps), last_pass: None };
    // A quick plan bounds the search, and is the answer if the effort runs out.
    let mut best = first_fit::plan(space, &start.state, aim, tally)
        .map(|rounds| (start.rank.then(&rounds), rounds));
    let mut queue = BinaryHeap::from([Reverse((promise(space, &start), 0))]);
    let mut memo = HashMap::from([(start.state.clone(), 0)]);
    let mut entries = vec![start];
    let (most_effort, mut unexplored_bound) = (tally.effort + EFFORT, f64::INFINITY);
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
                best = Some((rank, path(space, &entries, index)?));
            }
            continue;
        };
        for sweep in space.sweeps() {
            let targets = space.targets(&state, sweep, domain);
            let subsets = 1 << targets.len().min(30);
            for (tried, subset) in targets.into_iter().powerset().enumerate().skip(1) {
                if tally.effort + (subsets - tried) * space.least_effort_of_pass() > most_effort {
                    unexplored_bound = unexplored_bound.min(bound.0);
                    break;
                }
                let step =
                    space.attempt(&state, sweep, &subset, tally).filter(|step| !step.is_wasteful);
                let Some(mut step) = step else { continue };
                let Some(rounds) = space.configured(&mut step, tally) else { continue };
                let entry = Entry {
                    state: step.next,
                    rank: rank.then(&rounds),
                    last_pass: Some((index, sweep, subset)),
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
    best.map(|(_, rounds)| Found {
        rounds: first_steps.into_iter().chain(rounds).collect(),
        unexplored_bound,
    })
}

/// The fewest seconds of any plan that goes through this entry.
fn promise(space: &Space<'_>, entry: &Entry) -> OrderedFloat<f64> {
    (entry.rank.seconds + lower_bound(space, &entry.state)) * SLACK
}

fn path(space: &Space<'_>, entries: &[Entry], last: usize) -> Option<Vec<Round>> {
    let first = entries[last].last_pass.as_ref();
    let backwards =
        std::iter::successors(first, |(parent, ..)| entries[*parent].last_pass.as_ref());
    let mut rounds = Vec::new();
    for (parent, sweep, targets) in backwards.collect_vec().into_iter().rev() {
        let mut step = space.advance(&entries[*parent].state, *sweep, targets)?;
        rounds.extend(space.configured(&mut step, &mut Tally::default())?);
    }
    Some(rounds)
}
