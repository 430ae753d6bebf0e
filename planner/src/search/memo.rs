//! A best-first search over the states of one scope, which keeps the cheapest way to each.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, HashSet},
};

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    bound::{least_seconds, lower_bound},
    first_fit,
    round::{Rank, Round},
    space::{Choice, Space, State},
    tally::Tally,
};

/// Keeps rounding in a lower bound from pruning a plan that ties.
pub(super) const SLACK: f64 = 1.0 - 1e-9;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    Cheapest,
    Any,
}

pub(super) struct Found {
    pub rounds: Vec<Round>,
    pub rank: Rank,
    /// No plan of its scope takes fewer seconds. It is less than its own if the effort ran out.
    pub lower_bound: f64,
    /// What it was planned beside.
    pub outside_kib: u64,
}

impl Found {
    /// Rounds that no search has compared with others.
    pub fn of(space: &Space<'_>, rounds: Vec<Round>) -> Self {
        let rank = Rank::default().then(&rounds);
        Self { rounds, rank, lower_bound: rank.seconds.0, outside_kib: space.outside_kib }
    }

    pub fn is_optimal(&self) -> bool {
        self.lower_bound >= self.rank.seconds.0
    }
}

/// One way to a state.
struct Entry {
    state: State,
    rank: Rank,
    /// An earlier entry, and the choice from there. Only the passes of the winner are drafted
    /// again, which keeps the memo small.
    last: Option<(usize, Choice)>,
}

pub(super) fn search(space: &Space<'_>, tally: &mut Tally) -> Option<Found> {
    // The bodies come first, since their costs sharpen every bound.
    for repeat in space.loops() {
        space.body(repeat, 0, tally)?;
    }
    let mut start = space.start();
    let first_steps = space.configured(&mut start, tally)?;
    let start = Entry { state: start.next, rank: Rank::default().then(&first_steps), last: None };
    // A quick plan bounds the search, and is the answer if the effort runs out.
    let effort = tally.effort;
    let mut best = first_fit::plan(space, &start.state, tally)
        .map(|rounds| (start.rank.then(&rounds), rounds));
    tally.most_effort += (tally.effort - effort) * usize::from(best.is_none());
    let least = (start.rank.seconds + lower_bound(space, &start.state)) * SLACK;
    let mut queue = BinaryHeap::from([Reverse((least, 0))]);
    let mut memo = HashMap::from([(start.state.clone(), 0)]);
    let (mut entries, mut unexplored) = (vec![start], OrderedFloat(f64::INFINITY));
    while let Some(Reverse((bound, index))) = queue.pop() {
        let to_beat = best.as_ref().map_or(OrderedFloat(f64::INFINITY), |(rank, _)| rank.seconds);
        if bound > to_beat || space.setting.aim == Aim::Any && best.is_some() {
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
        let mut choices = space.ready_loops(&state).map(Choice::Loop).collect_vec();
        for axis in space.axes() {
            let targets = space.targets(&state, axis, domain);
            let count = choices.len() + (1 << targets.len().min(30)) - 1;
            if !targets.is_empty()
                && tally.effort + count * space.least_effort_of_pass() > tally.most_effort
            {
                unexplored = unexplored.min(bound);
                continue;
            }
            choices.extend(
                targets.into_iter().powerset().skip(1).map(|subset| Choice::Pass(axis, subset)),
            );
        }
        let mut tried = HashSet::new();
        for choice in choices {
            let Some(mut step) = space.attempt(&state, &choice, tally) else { continue };
            // Asking for an aggregate that is computed anyway and then dropped changes nothing.
            let pass = step
                .drafts
                .iter()
                .find(|it| it.schedule.scans_stack())
                .filter(|_| step.repeats.is_none());
            let is_new = pass
                .is_none_or(|it| tried.insert((it.axis, it.computes.clone(), step.next.clone())));
            let rest = lower_bound(space, &step.next);
            if !is_new || (rank.seconds + least_seconds(space, &step) + rest) * SLACK > to_beat {
                continue;
            }
            let Some(rounds) = space.configured(&mut step, tally) else { continue };
            if matches!(rounds.first(), Some(Round::Loop(_, body, _)) if !body.is_optimal()) {
                unexplored = least;
            }
            let entry =
                Entry { state: step.next, rank: rank.then(&rounds), last: Some((index, choice)) };
            let promise = (entry.rank.seconds + rest) * SLACK;
            if promise <= to_beat
                && memo.get(&entry.state).is_none_or(|&old| entry.rank < entries[old].rank)
            {
                memo.insert(entry.state.clone(), entries.len());
                queue.push(Reverse((promise, entries.len())));
                entries.push(entry);
            }
        }
    }
    let found = Found::of(space, first_steps.into_iter().chain(best?.1).collect());
    Some(Found { lower_bound: unexplored.min(found.rank.seconds).0, ..found })
}

fn path(space: &Space<'_>, entries: &[Entry], last: usize) -> Option<Vec<Round>> {
    let backwards = std::iter::successors(entries[last].last.as_ref(), |(parent, _)| {
        entries[*parent].last.as_ref()
    });
    let mut rounds = Vec::new();
    for (parent, choice) in backwards.collect_vec().into_iter().rev() {
        let mut step = space.advance(&entries[*parent].state, choice)?;
        rounds.extend(space.configured(&mut step, &mut Tally::default())?);
    }
    Some(rounds)
}
