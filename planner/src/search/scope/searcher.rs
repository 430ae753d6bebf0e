//! Prices the moves of one state, for the searches of a scope.

use std::rc::Rc;

use foldhash::HashSet;

use crate::search::{
    bound,
    classes::Classifier,
    configure::{self, tally::Tally},
    memo::{BodyKey, KnownMove, Memo, Outcome, PassKey},
    model::floor::{Floor, SLACK},
    moves::{Choice, Done, Logical, LogicalLoop, LogicalPass, LogicalSweep, Space},
    physical::{Physical, Priced, Rank, ScopePlan},
    placement::{Method, Placement},
    state::{Decision, State},
    topology::Role,
    transition::Transition,
};

/// The effort of one more way to make a move.
const EFFORT_OF_DECISION: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::search) enum Aim {
    Cheapest,
    Any,
}

/// Finds the best plan of a scope that takes fewer seconds than these.
pub(super) type ScopeSearch = fn(&mut Searcher<'_>, &Space<'_>, State, f64) -> Option<ScopePlan>;

pub(in crate::search) struct Searcher<'s> {
    pub(super) memo: &'s mut Memo,
    pub(super) tally: &'s mut Tally,
    pub(super) aim: Aim,
    /// How it searches a loop's body.
    pub(super) search_scope: ScopeSearch,
}

/// A move that is valid, with each of its parts at its best.
pub(super) struct Taken {
    pub work: Vec<Physical>,
    pub next: State,
    /// No plan takes fewer seconds from there on.
    pub rest: f64,
}

pub(super) fn least_effort_of_pass(space: &Space<'_>) -> usize {
    100 + space.members.len()
}

impl Searcher<'_> {
    /// No plan takes fewer seconds once so much is done.
    pub fn lower_bound(&mut self, space: &Space<'_>, done: &Done) -> f64 {
        if self.memo.bounds.floors.is_empty() {
            let floors = space.graph.ids().map(|id| Floor::under_any_copies(space, id));
            self.memo.bounds.floors = floors.collect();
        }
        if let Some(&seconds) = self.memo.bounds.of_rests.get(done) {
            return seconds;
        }
        let seconds = bound::of_rest(space, self.memo, done);
        self.memo.bounds.of_rests.insert(done.clone(), seconds);
        seconds
    }

    /// What a choice does, without and with selection in rounds where that is another move.
    pub(super) fn logical(
        &mut self,
        space: &Space<'_>,
        state: &State,
        choice: &Choice,
    ) -> Vec<(bool, Rc<KnownMove>)> {
        let mut all = Vec::new();
        for selects_in_rounds in [false, true] {
            self.tally.effort += least_effort_of_pass(space);
            let space = space.selecting_in_rounds(selects_in_rounds);
            let Some(known) = self.memo.advance(&space, &state.done, choice) else { break };
            let sweeps = || known.logical.sweeps();
            self.tally.effort += sweeps().flat_map(|it| it.schedule.instructions()).count();
            let has_other_way = sweeps().any(|pass| pass.can_select_in_rounds(space.topology));
            all.push((selects_in_rounds, known));
            if !has_other_way {
                break;
            }
        }
        all
    }

    /// The valid ways to make a move that may be part of a plan of fewer than `to_beat` further seconds.
    /// Only a way that is short of memory is tried again with releases and spills.
    pub(super) fn take(
        &mut self,
        space: &Space<'_>,
        state: &State,
        choice: &Choice,
        moves: &[(bool, Rc<KnownMove>)],
        to_beat: f64,
    ) -> Vec<Taken> {
        let mut taken = Vec::new();
        for (selects_in_rounds, known) in moves {
            let rest = self.lower_bound(space, &known.logical.next);
            let mut pending = state.decisions(space, choice, &known.logical, *selects_in_rounds);
            pending.reverse();
            let mut tried = HashSet::default();
            while let Some(decision) = pending.pop() {
                self.tally.effort += EFFORT_OF_DECISION;
                let attempt = Attempt { state, decision: &decision, known, rest, to_beat };
                let (made, is_pinched) = self.pinching(|searcher| searcher.make(space, &attempt));
                taken.extend(made);
                if self.aim == Aim::Any && !taken.is_empty() {
                    return taken;
                }
                if is_pinched {
                    let tighter = state.tighter(space, &decision).into_iter();
                    pending.extend(tighter.filter(|it| tried.insert((it.releases, it.method))));
                }
            }
        }
        taken
    }

    /// Does some work, and also returns whether more memory might have changed it.
    pub(in crate::search) fn pinching<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T,
    ) -> (T, bool) {
        let was_pinched = std::mem::take(&mut self.tally.is_pinched);
        let result = work(self);
        let is_pinched = self.tally.is_pinched;
        self.tally.is_pinched |= was_pinched;
        (result, is_pinched)
    }

    fn make(&mut self, space: &Space<'_>, attempt: &Attempt<'_>) -> Option<Taken> {
        let Attempt { state, decision, known, rest, to_beat } = *attempt;
        let Some(mut transition) = Transition::of(space, state, decision, &known.logical) else {
            self.tally.is_pinched = true;
            return None;
        };
        let mut work = std::mem::take(&mut transition.before);
        let converting = Rank::default().then(&work).seconds.0;
        if (converting + bound::of_move(&transition.space, &known.logical) + rest) * SLACK > to_beat
        {
            return None;
        }
        for (position, part) in &transition.parts {
            work.push(match part {
                Logical::Pass(pass) => {
                    let priced = self.best(&transition.space, pass, known.numbers[*position])?;
                    Physical::of_pass(space, pass.clone(), priced)
                }
                Logical::Loop(repeat) => self.repeat(&transition, repeat)?,
                Logical::Tensors(sweep) => self.sweep(&transition, sweep)?,
            });
        }
        work.extend(transition.after);
        Some(Taken { work, next: transition.next, rest })
    }

    fn repeat(
        &mut self,
        transition: &Transition<'_>,
        repeat: &Rc<LogicalLoop>,
    ) -> Option<Physical> {
        let (inside, head) = transition.inside(repeat);
        let body = self.body(&inside, BodyKey { repeat: repeat.node, head })?;
        Some(Physical::of_loop(
            &transition.space,
            repeat.clone(),
            transition.kib_beside(repeat),
            body,
        ))
    }

    fn sweep(
        &mut self,
        transition: &Transition<'_>,
        logical: &Rc<LogicalSweep>,
    ) -> Option<Physical> {
        let space = &transition.space;
        let room = transition.room_for(logical);
        let spilled = logical.beside.iter().copied().filter(|&id| space.placement.is_spilled(id));
        let spilled: Vec<_> = spilled
            .filter(|id| space.topology.split().is_some_and(|it| it.given.contains(id)))
            .collect();
        if self.memo.sweep(&spilled, room).is_none() {
            let solve = &mut |space: &Space<'_>, head: State| self.of_pack(space, head);
            let mut classifier = Classifier { space, room, solve, is_pinched: false };
            let best = classifier.best().map(Rc::new);
            let is_pinched = classifier.is_pinched;
            // With less room a regime may take fewer packs, even if it was given none.
            let outcome = Outcome { room, bytes: room, best, is_pinched };
            self.memo.add_sweep(spilled.clone(), outcome);
        }
        let known = self.memo.sweep(&spilled, room)?;
        self.tally.is_pinched |= known.is_pinched;
        let beside_bytes = transition.bytes_beside(logical);
        Some(Physical::Tensors {
            logical: logical.clone(),
            beside_bytes,
            plan: known.best.clone()?,
        })
    }

    /// The best plan of a pack, and whether more memory might have changed it.
    fn of_pack(&mut self, space: &Space<'_>, head: State) -> (Option<ScopePlan>, bool) {
        let unexplored = self.tally.unexplored;
        let search = self.search_scope;
        let mut own = Searcher { memo: &mut Memo::default(), tally: self.tally, ..*self };
        let found = own.pinching(|it| search(it, space, head, f64::INFINITY));
        // The bound of a pack is none of the whole job.
        self.tally.unexplored = unexplored;
        found
    }

    /// Sharpens the bound of each loop of a scope: no iteration beats the best one that has these copies and
    /// spills, and unlimited memory.
    pub(super) fn bound_loops_under(&mut self, space: &Space<'_>, method: Method) {
        // With these, more memory or another copy can make a pass dearer.
        if self.aim == Aim::Any
            || space.placement.cluster().is_some()
            || space.placement.constraints.block().is_some()
        {
            return;
        }
        let placement = Placement { budget: u64::MAX, method, ..space.placement };
        for repeat in space.loops() {
            let inside = Space { placement, ..*space }.inside(repeat, 0);
            let mut invariants = space.topology.operands[repeat].iter();
            // The copy of an invariant is read, or it is recomputed. Neither is always cheaper.
            if invariants.any(|&id| space.topology.roles[id] == Role::Inline) {
                continue;
            }
            let key = BodyKey { repeat, head: State::at_head(&inside, inside.head()) };
            if let Some(body) = self.body(&inside, key) {
                self.memo.bounds.least_of_bodies.insert(repeat, body.lower_bound);
                self.memo.bounds.of_rests.clear();
            }
        }
    }

    /// The best plan of a loop's body.
    pub(super) fn body(&mut self, inside: &Space<'_>, key: BodyKey) -> Option<Rc<ScopePlan>> {
        let Some(room) =
            inside.placement.budget.checked_sub(inside.outside_kib.saturating_mul(1024))
        else {
            self.tally.is_pinched = true;
            return None;
        };
        if let Some(known) = self.memo.body(&key, room) {
            self.tally.is_pinched |= known.is_pinched;
            return known.best.clone();
        }
        // A body can make no copy, so it has sharper bounds than the scope around it.
        let placement = Placement { offered: key.head.copies, ..inside.placement };
        let inside = &Space { placement, ..*inside };
        let around = std::mem::take(&mut self.memo.bounds);
        self.bound_loops_under(inside, inside.placement.method);
        let search = self.search_scope;
        let (best, is_pinched) =
            self.pinching(|it| search(it, inside, key.head.clone(), f64::INFINITY).map(Rc::new));
        self.memo.bounds = around;
        let bytes = best.as_ref().map_or(0, |plan| plan.rank.peak_bytes);
        self.memo.add_body(key, Outcome { room, best: best.clone(), bytes, is_pinched });
        best
    }

    /// The cheapest valid configuration of a pass.
    fn best(
        &mut self,
        space: &Space<'_>,
        pass: &LogicalPass,
        number: Option<usize>,
    ) -> Option<Priced> {
        let resident = space.resident_bytes(pass.beside.iter().copied()) as u64;
        let room = space.placement.budget.saturating_sub(resident);
        let key = number.map(|number| PassKey { number, method: pass.own_part_of(space) });
        if let Some(known) = key.and_then(|key| self.memo.configuration(key, room)) {
            self.tally.is_pinched |= known.is_pinched;
            return known.best.map(|priced| priced.moved(0, resident));
        }
        let (priced, is_pinched) = self.pinching(|it| configure::best(space, pass, it.tally));
        if let Some(key) = key {
            let best = priced.map(|priced| priced.moved(resident, 0));
            let bytes = best.map_or(0, |priced| priced.cost.peak_bytes);
            self.memo.add_configuration(key, Outcome { room, best, bytes, is_pinched });
        }
        priced
    }
}

#[derive(Clone, Copy)]
struct Attempt<'a> {
    state: &'a State,
    decision: &'a Decision,
    known: &'a KnownMove,
    rest: f64,
    to_beat: f64,
}
