//! Every plan, with no bound, pruning or order of domains. It is the oracle for the search.

use std::{collections::HashMap, rc::Rc};

use itertools::Itertools;

use super::{
    memo::Found,
    round::Round,
    space::{Choice, Move, Space, State},
    tally::Tally,
};
use crate::{Domain, Scope};

/// In a tight budget most sequences are dead ends. This bounds the moves for each one that is wanted.
const MOVES_PER_SEQUENCE: usize = 20;

/// Passes, steps and loops in one order, each with all its valid forms from the best to the worst.
pub(super) struct Sequence(Vec<Rc<[Round]>>);

impl Sequence {
    /// How many plans it takes to have each form of each round once.
    fn variants(&self) -> usize {
        self.0.iter().map(|forms| forms.len()).max().unwrap_or(1)
    }

    /// The first is the best.
    fn variant(&self, index: usize) -> Vec<Round> {
        self.0.iter().map(|forms| forms[index % forms.len()].clone()).collect()
    }
}

/// One variant of each sequence, then another of each, and so on.
pub(super) fn variants(sequences: &[Sequence]) -> impl Iterator<Item = Vec<Round>> {
    let most = sequences.iter().map(Sequence::variants).max().unwrap_or(0);
    let all = (0..most).cartesian_product(sequences.iter().enumerate());
    all.filter(|(turn, (_, sequence))| *turn < sequence.variants())
        .map(|(turn, (at, sequence))| sequence.variant((turn + at) % sequence.variants()))
}

/// All that can follow a state. The fullest passes come first, since a limit cuts off the rest.
fn choices(space: &Space<'_>, state: &State) -> impl Iterator<Item = Choice> {
    let sweeps = space.axes().cartesian_product([Domain::Computed, Domain::Carried]);
    let passes = sweeps.flat_map(move |(axis, domain)| {
        let targets = space.targets(state, axis, domain);
        let subsets = (1..=targets.len())
            .rev()
            .flat_map(move |size| targets.clone().into_iter().combinations(size));
        subsets.map(move |subset| Choice::Pass(axis, subset))
    });
    space.ready_loops(state).map(Choice::Loop).chain(passes)
}

/// The least seconds from each state of each scope to its end, beside so many KiB.
#[derive(Default)]
pub(super) struct Remainders(HashMap<(Scope, u64, State), f64>);

impl Remainders {
    /// Infinite if there is no plan.
    pub fn of_scope(&mut self, space: &Space<'_>) -> f64 {
        self.of_move(space, space.start())
    }

    fn of_move(&mut self, space: &Space<'_>, step: Move) -> f64 {
        let mut seconds = 0.0;
        if let Some(draft) = step.repeats {
            let body = self.of_scope(&space.inside(draft.node, draft.outside_kib));
            seconds += space.loop_seconds(draft.node, body);
        }
        for draft in step.drafts.iter() {
            let valid = space.valid(draft, &mut Tally::default());
            seconds += valid.iter().map(|it| it.cost.seconds).fold(f64::INFINITY, f64::min);
        }
        let (state, key) = (&step.next, (space.scope, space.outside_kib, step.next.clone()));
        if seconds.is_infinite() || space.open_domain(state).is_none() {
            return seconds;
        } else if let Some(known) = self.0.get(&key) {
            return seconds + known;
        }
        let moves = choices(space, state).filter_map(|choice| space.advance(state, &choice));
        let rest = moves.map(|next| self.of_move(space, next)).fold(f64::INFINITY, f64::min);
        self.0.insert(key, rest);
        seconds + rest
    }
}

/// Up to `limit` of them.
pub(super) fn sequences(space: &Space<'_>, limit: usize) -> Vec<Sequence> {
    let moves_left = limit.saturating_mul(MOVES_PER_SEQUENCE);
    let mut walk = Walk { space, limit, moves_left, path: Vec::new(), found: Vec::new() };
    walk.extend(space.start());
    walk.found
}

struct Walk<'w> {
    space: &'w Space<'w>,
    limit: usize,
    moves_left: usize,
    path: Vec<Rc<[Round]>>,
    found: Vec<Sequence>,
}

impl Walk<'_> {
    fn extend(&mut self, step: Move) {
        let (space, depth) = (self.space, self.path.len());
        if let Some(draft) = step.repeats {
            let inside = space.inside(draft.node, draft.outside_kib);
            let bodies = sequences(&inside, self.limit);
            let loops = variants(&bodies)
                .take(self.limit)
                .map(|body| space.looped(draft.clone(), Found::of(&inside, body).into()));
            self.path.push(loops.sorted_by_key(Round::rank).collect());
        }
        for draft in step.drafts.iter() {
            let valid = space.valid(draft, &mut Tally::default()).into_iter();
            self.path.push(
                valid
                    .map(|it| Round::Sweep(draft.clone(), it))
                    .sorted_by_key(Round::rank)
                    .collect(),
            );
        }
        if self.path.iter().all(|forms| !forms.is_empty()) {
            if space.open_domain(&step.next).is_none() {
                self.found.push(Sequence(self.path.clone()));
            }
            for choice in choices(space, &step.next) {
                if self.found.len() >= self.limit || self.moves_left == 0 {
                    break;
                }
                self.moves_left -= 1;
                space.advance(&step.next, &choice).into_iter().for_each(|next| self.extend(next));
            }
        }
        self.path.truncate(depth);
    }
}
