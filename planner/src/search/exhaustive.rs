//! Every plan, with no bound, memo or order of domains. It is the oracle for the search.

use std::{collections::HashMap, rc::Rc};

use itertools::Itertools;

use super::{
    assemble,
    configure::{self, tally::Tally},
    moves::{Choice, Move, Space, State},
    physical::{Physical, ScopePlan, loop_seconds},
    placement::{Limits, Placement, strategies},
    topology::Topology,
};
use crate::{Domain, Plan, Scope};

/// In a tight budget most sequences are dead ends. This bounds the moves for each one that is wanted.
const MOVES_PER_SEQUENCE: usize = 20;

/// The seconds of the cheapest plan, if there is one.
pub(super) fn least_seconds(topologies: &[Topology<'_>], limits: Limits<'_>) -> Option<f64> {
    let of_placement = |placement: &Placement<'_>| {
        placement.fill_seconds() + Remainders::default().of_scope(&Space::of_program(placement))
    };
    with_every_placement(topologies, limits, |all| {
        all.iter().map(of_placement).filter(|seconds| seconds.is_finite()).reduce(f64::min)
    })
}

/// Up to `limit` plans, taken from the placements in turn.
pub(super) fn plans(topologies: &[Topology<'_>], limits: Limits<'_>, limit: usize) -> Vec<Plan> {
    with_every_placement(topologies, limits, |placements| {
        let share = limit.div_ceil(placements.len().max(1)).saturating_mul(2);
        let sequences =
            placements.iter().map(|it| sequences(&Space::of_program(it), share)).collect_vec();
        let mut variants = sequences.iter().map(|sequences| variants(sequences)).collect_vec();
        let mut plans = Vec::new();
        loop {
            let earlier = plans.len();
            let turn = placements.iter().zip(&mut variants);
            let turn = turn.filter_map(|(placement, variants)| {
                Some(assemble::plan(placement, &variants.next()?))
            });
            plans.extend(turn.take(limit - earlier));
            if plans.len() == earlier {
                return plans;
            }
        }
    })
}

fn with_every_placement<T>(
    topologies: &[Topology<'_>],
    limits: Limits<'_>,
    work: impl FnOnce(&[Placement<'_>]) -> T,
) -> T {
    let strategies =
        topologies.iter().map(|it| strategies::every(it, limits.constraints)).collect_vec();
    let mut placements = Vec::new();
    for (topology, strategies) in topologies.iter().zip(&strategies) {
        placements
            .extend(strategies.iter().map(|strategy| Placement::new(topology, strategy, limits)));
    }
    work(&placements)
}

/// All that can follow a state. The fullest passes come first, since a limit cuts off the rest.
fn choices(space: &Space<'_>, state: &State) -> impl Iterator<Item = Choice> {
    let sweeps = space.axes().cartesian_product([Domain::Computed, Domain::Carried]);
    let passes = sweeps.flat_map(move |(axis, domain)| {
        let targets = space.targets(state, axis, domain);
        let sizes = (1..=targets.len()).rev();
        let subsets = sizes.flat_map(move |size| targets.clone().into_iter().combinations(size));
        subsets.map(move |subset| Choice::Pass(axis, subset))
    });
    space.ready_loops(state).map(Choice::Loop).chain(passes)
}

/// The least seconds from each state to the end of its scope.
#[derive(Default)]
struct Remainders(HashMap<Situation, f64>);

#[derive(PartialEq, Eq, Hash)]
struct Situation {
    scope: Scope,
    outside_kib: u64,
    state: State,
}

impl Remainders {
    /// Infinite if there is no plan.
    fn of_scope(&mut self, space: &Space<'_>) -> f64 {
        self.with_move(space, space.start())
    }

    /// Those of a move and of all that follows it.
    fn with_move(&mut self, space: &Space<'_>, next: Move) -> f64 {
        let mut seconds = 0.0;
        if let Some(repeat) = next.repeat {
            let body = self.of_scope(&space.inside(repeat.node, repeat.outside_kib));
            seconds += loop_seconds(space, repeat.node, body);
        }
        for pass in next.sweeps.passes.iter() {
            let valid = configure::valid(space, pass, &mut Tally::default());
            seconds += valid.iter().map(|priced| priced.cost.seconds).fold(f64::INFINITY, f64::min);
        }
        if seconds.is_infinite() {
            seconds
        } else {
            seconds + self.of_state(space, next.sweeps.next)
        }
    }

    fn of_state(&mut self, space: &Space<'_>, state: State) -> f64 {
        if space.open_domain(&state).is_none() {
            return 0.0;
        }
        let situation = Situation { scope: space.scope, outside_kib: space.outside_kib, state };
        if let Some(&known) = self.0.get(&situation) {
            return known;
        }
        let moves = choices(space, &situation.state)
            .filter_map(|choice| space.advance(&situation.state, &choice));
        let rest = moves.map(|next| self.with_move(space, next)).fold(f64::INFINITY, f64::min);
        self.0.insert(situation, rest);
        rest
    }
}

/// Passes, steps and loops in one order, each in all its valid ways from the best to the worst.
struct Sequence(Vec<Rc<[Physical]>>);

impl Sequence {
    /// How many plans it takes to have each of those ways once.
    fn variants(&self) -> usize {
        self.0.iter().map(|ways| ways.len()).max().unwrap_or(1)
    }

    /// The first is the best.
    fn variant(&self, index: usize) -> Vec<Physical> {
        self.0.iter().map(|ways| ways[index % ways.len()].clone()).collect()
    }
}

/// One variant of each sequence, then another of each, and so on.
fn variants(sequences: &[Sequence]) -> impl Iterator<Item = Vec<Physical>> {
    let most = sequences.iter().map(Sequence::variants).max().unwrap_or(0);
    (0..most).cartesian_product(0..sequences.len()).filter_map(|(turn, at)| {
        let count = sequences[at].variants();
        (turn < count).then(|| sequences[at].variant((turn + at) % count))
    })
}

/// Up to `limit` of them.
fn sequences(space: &Space<'_>, limit: usize) -> Vec<Sequence> {
    let moves_left = limit.saturating_mul(MOVES_PER_SEQUENCE);
    let mut walk = Walk { space, limit, moves_left, path: Vec::new(), found: Vec::new() };
    walk.extend(space.start());
    walk.found
}

struct Walk<'w> {
    space: &'w Space<'w>,
    limit: usize,
    moves_left: usize,
    path: Vec<Rc<[Physical]>>,
    found: Vec<Sequence>,
}

impl Walk<'_> {
    fn extend(&mut self, next: Move) {
        let space = self.space;
        let depth = self.path.len();
        if let Some(repeat) = next.repeat {
            let inside = space.inside(repeat.node, repeat.outside_kib);
            let bodies = sequences(&inside, self.limit);
            let bodies =
                variants(&bodies).take(self.limit).map(|work| ScopePlan::of(&inside, work));
            let loops = bodies.map(|body| Physical::of_loop(space, repeat.clone(), body.into()));
            self.path.push(loops.sorted_by_key(Physical::rank).collect());
        }
        for pass in next.sweeps.passes.iter() {
            let valid = configure::valid(space, pass, &mut Tally::default()).into_iter();
            let ways = valid.map(|priced| Physical::Pass { logical: pass.clone(), priced });
            self.path.push(ways.sorted_by_key(Physical::rank).collect());
        }
        if self.path.iter().all(|ways| !ways.is_empty()) {
            self.go_on_from(&next.sweeps.next);
        }
        self.path.truncate(depth);
    }

    fn go_on_from(&mut self, state: &State) {
        let space = self.space;
        if space.open_domain(state).is_none() {
            self.found.push(Sequence(self.path.clone()));
        }
        for choice in choices(space, state) {
            if self.found.len() >= self.limit || self.moves_left == 0 {
                break;
            }
            self.moves_left -= 1;
            if let Some(next) = space.advance(state, &choice) {
                self.extend(next);
            }
        }
    }
}
