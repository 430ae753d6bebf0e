//! The oracles: the cheapest of all plans, found with no bound, no dominance and no order of domains,
//! and plans that are drawn from all.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
};

use itertools::Itertools;

use super::{
    assemble,
    classes::{Classifier, PACK_COLUMNS, Solver},
    configure::{self, tally::Tally},
    memo::Memo,
    moves::{Choice, Done, Logical, LogicalPass, LogicalSweep, Move, Space},
    physical::{Physical, Rank, ScopePlan, SweepPlan, loop_seconds},
    placement::{Limits, Method, Offers, Placement},
    scope::{Aim, Searcher},
    state::{Decision, State},
    topology::Topology,
    transition::Transition,
};
use crate::{Cost, Domain, Plan, Scope};

/// Drawing ends after so many draws in a row that give nothing new.
const MOST_MISSES: usize = 60;

/// The seconds of the cheapest plan, if there is one.
pub(super) fn least_seconds(topologies: &[Topology<'_>], limits: Limits<'_>) -> Option<f64> {
    let of_form = |topology| {
        let offers = Offers::of(topology, limits.constraints);
        let space = Space::of_program(with_every_offer(topology, &offers, limits));
        let head = State::at_head(&space, space.head());
        space.placement.fixed_seconds() + Remainders::default().of_state(&space, head)
    };
    topologies.iter().map(of_form).filter(|seconds| seconds.is_finite()).reduce(f64::min)
}

/// Up to `limit` different plans, taken from the forms in turn.
pub(super) fn plans(topologies: &[Topology<'_>], limits: Limits<'_>, limit: usize) -> Vec<Plan> {
    let offers = topologies.iter().map(|it| Offers::of(it, limits.constraints)).collect_vec();
    let mut forms = topologies.iter().zip(&offers).cycle();
    let mut draws = Draws(0);
    let mut plans: Vec<Plan> = Vec::new();
    let mut misses = 0;
    while plans.len() < limit
        && misses < MOST_MISSES
        && let Some((topology, offers)) = forms.next()
    {
        let space = Space::of_program(Placement::new(topology, offers, limits));
        let work = draws.scope(&space, State::at_head(&space, space.head()));
        let is_new =
            |plan: &Plan| plans.iter().all(|it| it.pins != plan.pins || it.nodes != plan.nodes);
        match work.map(|work| assemble::plan(space.placement, &work)).filter(is_new) {
            Some(plan) => {
                plans.push(plan);
                misses = 0;
            }
            None => misses += 1,
        }
    }
    plans
}

fn with_every_offer<'p>(
    topology: &'p Topology<'p>,
    offers: &'p Offers,
    limits: Limits<'p>,
) -> Placement<'p> {
    Placement { offered: offers.all(), ..Placement::new(topology, offers, limits) }
}

/// The passes that can follow a state, each with all the targets that it could take.
fn fullest_passes(space: &Space<'_>, done: &Done) -> Vec<Choice> {
    let sweeps = space.axes().cartesian_product([Domain::Computed, Domain::Carried]);
    let passes = sweeps.map(|(axis, domain)| Choice::Pass(axis, space.targets(done, axis, domain)));
    passes.filter(|it| !matches!(it, Choice::Pass(_, targets) if targets.is_empty())).collect()
}

/// All that can follow a state, but for the passes with fewer targets.
fn fullest_choices(space: &Space<'_>, state: &State) -> Vec<Choice> {
    if !state.has_started {
        return vec![Choice::Steps];
    }
    let passes = fullest_passes(space, &state.done);
    [space.loop_choices(&state.done), state.copy_choices(space), passes].concat()
}

fn choices(space: &Space<'_>, state: &State) -> Vec<Choice> {
    let with_subsets = |choice| match choice {
        Choice::Pass(axis, targets) => {
            targets.into_iter().powerset().skip(1).map(|it| Choice::Pass(axis, it)).collect()
        }
        other => vec![other],
    };
    fullest_choices(space, state).into_iter().flat_map(with_subsets).collect()
}

/// Every way to make a move, with every release and every spill.
fn decisions(space: &Space<'_>, state: &State, choice: &Choice) -> Vec<(Decision, Rc<Move>)> {
    let mut all = Vec::new();
    for selects_in_rounds in [false, true] {
        let selecting = space.selecting_in_rounds(selects_in_rounds);
        let Some(logical) = selecting.advance(&state.done, choice).map(Rc::new) else { break };
        let mut pending = state.decisions(space, choice, &logical, selects_in_rounds);
        let mut seen = HashSet::new();
        while let Some(decision) = pending.pop() {
            if seen.insert((decision.releases, decision.method)) {
                pending.extend(state.tighter(space, &decision));
                all.push((decision, logical.clone()));
            }
        }
        if !logical.sweeps().any(|pass| pass.can_select_in_rounds(space.topology)) {
            break;
        }
    }
    all
}

/// The least seconds from each state to the end of its scope, and those of each pass.
#[derive(Default)]
struct Remainders {
    of_states: HashMap<Situation, f64>,
    /// The costs of all its valid configurations.
    of_passes: HashMap<PassSituation, Vec<Cost>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Situation {
    scope: Scope,
    outside_kib: u64,
    state: State,
}

#[derive(PartialEq, Eq, Hash)]
struct PassSituation {
    scope: Scope,
    outside_kib: u64,
    done: Done,
    choice: Choice,
    position: usize,
    method: Method,
}

impl Remainders {
    /// Infinite if there is no plan.
    fn of_state(&mut self, space: &Space<'_>, state: State) -> f64 {
        if state.is_final(space) {
            return 0.0;
        }
        let situation = Situation { scope: space.scope, outside_kib: space.outside_kib, state };
        if let Some(&known) = self.of_states.get(&situation) {
            return known;
        }
        let state = &situation.state;
        let mut least = f64::INFINITY;
        for choice in choices(space, state) {
            for (decision, logical) in decisions(space, state, &choice) {
                least = least.min(self.with_move(space, state, &decision, &logical));
            }
        }
        self.of_states.insert(situation, least);
        least
    }

    /// The seconds of the cheapest plan of a pack, with the rounds of the one that the search finds.
    fn plan(&mut self, space: &Space<'_>, head: State) -> Option<ScopePlan> {
        let seconds = self.of_state(space, head);
        let mut tally = Tally::default();
        let found = Searcher::new(&mut Memo::default(), &mut tally, Aim::Cheapest)
            .search(space, f64::INFINITY);
        assert_eq!(
            found.is_some(),
            seconds.is_finite(),
            "only one of the two finds a plan of a pack"
        );
        let mut plan = found?;
        plan.rank.seconds = seconds.into();
        Some(plan)
    }

    /// Where the budget only rules configurations out, they are priced once beside nothing.
    fn of_pass(
        &mut self,
        space: &Space<'_>,
        pass: &LogicalPass,
        mut situation: PassSituation,
    ) -> f64 {
        let Placement { budget, constraints, .. } = space.placement;
        let mut priced_in = Space { outside_kib: 0, ..*space };
        if space.problem.cluster.is_some() || constraints.block().is_some() {
            priced_in = *space;
            situation.outside_kib = space.outside_kib;
        }
        let costs = self.of_passes.entry(situation).or_insert_with(|| {
            let valid = configure::valid(&priced_in, pass, &mut Tally::default());
            valid.iter().map(|priced| priced.cost).collect()
        });
        let beside = (space.outside_kib - priced_in.outside_kib).saturating_mul(1024);
        let fitting = costs.iter().filter(|cost| cost.peak_bytes.saturating_add(beside) <= budget);
        fitting.map(|cost| cost.seconds).fold(f64::INFINITY, f64::min)
    }

    /// Those of a move and of all that follows it.
    fn with_move(
        &mut self,
        space: &Space<'_>,
        state: &State,
        decision: &Decision,
        logical: &Move,
    ) -> f64 {
        let Some(transition) = Transition::of(space, state, decision, logical) else {
            return f64::INFINITY;
        };
        let mut seconds = Rank::default().then(&transition.before).seconds.0;
        for (position, part) in &transition.parts {
            seconds += match part {
                Logical::Pass(pass) => {
                    let situation = PassSituation {
                        scope: space.scope,
                        outside_kib: 0,
                        done: state.done.clone(),
                        choice: decision.choice.clone(),
                        position: *position,
                        method: decision.method,
                    };
                    self.of_pass(&transition.space, pass, situation)
                }
                Logical::Loop(repeat) => {
                    let (inside, head) = transition.inside(repeat);
                    match self.of_state(&inside, head) {
                        f64::INFINITY => f64::INFINITY,
                        body => loop_seconds(space, repeat.node, body),
                    }
                }
                Logical::Tensors(sweep) => {
                    let solve = &mut |space: &Space<'_>, head| {
                        (Remainders::default().plan(space, head), true)
                    };
                    swept(&transition, sweep, solve, |it| it.best())
                        .map_or(f64::INFINITY, |it| it.rank().seconds.0)
                }
            };
            if seconds.is_infinite() {
                return seconds;
            }
        }
        seconds + self.of_state(space, transition.next)
    }
}

fn swept(
    transition: &Transition<'_>,
    logical: &Rc<LogicalSweep>,
    solve: Solver<'_>,
    choose: impl FnOnce(&mut Classifier<'_>) -> Option<SweepPlan>,
) -> Option<Physical> {
    let room = transition.room_for(logical);
    let plan =
        choose(&mut Classifier { space: &transition.space, room, solve, is_pinched: false })?
            .into();
    Some(Physical::Tensors {
        logical: logical.clone(),
        beside_bytes: transition.bytes_beside(logical),
        plan,
    })
}

/// The same choices in every run, by a count of those that it has made.
struct Draws(u64);

impl Draws {
    fn below(&mut self, count: usize) -> usize {
        self.0 += 1;
        let mut hasher = DefaultHasher::new();
        self.0.hash(&mut hasher);
        (hasher.finish() % count as u64) as usize
    }

    fn one_of<T>(&mut self, mut all: Vec<T>) -> Option<T> {
        (!all.is_empty()).then(|| all.swap_remove(self.below(all.len())))
    }

    /// A plan of a scope, unless the draws lead to a dead end.
    fn scope(&mut self, space: &Space<'_>, mut state: State) -> Option<Vec<Physical>> {
        let mut all = Vec::new();
        while !state.is_final(space) {
            let (work, next) = (0..MOST_MISSES / 4).find_map(|_| self.next(space, &state))?;
            all.extend(work);
            state = next;
        }
        Some(all)
    }

    fn choice(&mut self, space: &Space<'_>, state: &State) -> Option<Choice> {
        // There are many more copies than other choices.
        let wants_copy = self.below(4) == 0;
        let (copies, others): (Vec<_>, Vec<_>) =
            fullest_choices(space, state).into_iter().partition(|it| matches!(it, Choice::Copy(_)));
        let mut choice =
            self.one_of(if wants_copy && !copies.is_empty() { copies } else { others })?;
        if let Choice::Pass(_, targets) = &mut choice
            && self.below(2) == 0
        {
            let first = targets[self.below(targets.len())];
            targets.retain(|&id| id == first || self.below(2) == 0);
        }
        Some(choice)
    }

    fn next(&mut self, space: &Space<'_>, state: &State) -> Option<(Vec<Physical>, State)> {
        let choice = self.choice(space, state)?;
        let (decision, logical) = self.one_of(decisions(space, state, &choice))?;
        let mut transition = Transition::of(space, state, &decision, &logical)?;
        let mut work = std::mem::take(&mut transition.before);
        for (_, part) in &transition.parts {
            work.push(match part {
                Logical::Pass(pass) => {
                    let valid = configure::valid(&transition.space, pass, &mut Tally::default());
                    Physical::of_pass(space, pass.clone(), self.one_of(valid)?)
                }
                Logical::Loop(repeat) => {
                    let (inside, head) = transition.inside(repeat);
                    let body = ScopePlan::of(self.scope(&inside, head)?);
                    Physical::of_loop(
                        space,
                        repeat.clone(),
                        transition.kib_beside(repeat),
                        body.into(),
                    )
                }
                Logical::Tensors(sweep) => {
                    let columns = PACK_COLUMNS[self.below(2) * (PACK_COLUMNS.len() - 1)];
                    let packs = space.problem.statistics.computed.packs(columns);
                    let solve = &mut |space: &Space<'_>, head| {
                        (self.scope(space, head).map(ScopePlan::of), true)
                    };
                    swept(&transition, sweep, solve, |it| it.of_packs(columns, packs))?
                }
            });
        }
        work.extend(transition.after);
        Some((work, transition.next))
    }
}
