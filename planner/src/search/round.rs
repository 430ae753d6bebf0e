//! The pieces of a plan while it is being searched, and how plans are compared.

use std::rc::Rc;

use ordered_float::OrderedFloat;

use super::{
    memo::{self, Found},
    scheduling::Draft,
    space::{Choice, LoopDraft, Move, Space, State},
    tally::Tally,
};
use crate::{Configuration, Cost, NodeId};

/// To work out one scalar between two rounds.
const CALLS_PER_MEMBER: f64 = 4.0;

/// Orders plans: by time, then the preferred one, then by memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub seconds: OrderedFloat<f64>,
    /// How far the passes' properties are from those of what they read.
    mismatch: u32,
    pub peak_bytes: u64,
}

impl Rank {
    pub fn then(self, rounds: &[Round]) -> Self {
        rounds.iter().map(Round::rank).fold(self, |rank, next| Self {
            seconds: rank.seconds + next.seconds,
            mismatch: rank.mismatch + next.mismatch,
            peak_bytes: rank.peak_bytes.max(next.peak_bytes),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Priced {
    pub configuration: Configuration,
    pub cost: Cost,
    pub mismatch: u32,
}

impl Priced {
    pub fn rank(&self) -> Rank {
        let Cost { seconds, peak_bytes, .. } = self.cost;
        Rank { seconds: seconds.into(), mismatch: self.mismatch, peak_bytes }
    }
}

#[derive(Clone)]
pub(super) enum Round {
    /// A pass or a step with its configuration.
    Sweep(Rc<Draft>, Priced),
    /// A loop with its body, and the rank of all its iterations.
    Loop(LoopDraft, Rc<Found>, Rank),
}

impl Round {
    pub fn rank(&self) -> Rank {
        match self {
            Self::Sweep(_, priced) => priced.rank(),
            Self::Loop(.., rank) => *rank,
        }
    }
}

impl Found {
    /// Its peak if so many KiB are held outside it, in place of those that it was planned for.
    pub fn peak_beside(&self, outside_kib: u64) -> u64 {
        let own = self.rank.peak_bytes.saturating_sub(self.outside_kib.saturating_mul(1024));
        own.saturating_add(outside_kib.saturating_mul(1024))
    }
}

impl Space<'_> {
    pub(super) fn least_effort_of_pass(&self) -> usize {
        100 + self.members.len()
    }

    /// Like [`advance`](Self::advance), and counts the effort.
    pub(super) fn attempt(
        &self,
        state: &State,
        choice: &Choice,
        tally: &mut Tally,
    ) -> Option<Move> {
        tally.effort += self.least_effort_of_pass();
        let step = self.advance(state, choice)?;
        tally.effort += step.drafts.iter().flat_map(|draft| draft.schedule.instructions()).count();
        Some(step)
    }

    /// Each part of a move at its best, if all are valid.
    pub(super) fn configured(&self, step: &mut Move, tally: &mut Tally) -> Option<Vec<Round>> {
        let mut rounds = Vec::with_capacity(step.drafts.len() + 1);
        if let Some(draft) = step.repeats.take() {
            let body = self.body(draft.node, draft.outside_kib, tally)?;
            rounds.push(self.looped(draft, body));
        }
        for draft in step.drafts.iter() {
            rounds.push(Round::Sweep(draft.clone(), self.best(draft, tally)?));
        }
        Some(rounds)
    }

    /// The best plan of a loop's body beside so much. The best one beside nothing will do if it fits.
    pub(super) fn body(
        &self,
        repeat: NodeId,
        outside_kib: u64,
        tally: &mut Tally,
    ) -> Option<Rc<Found>> {
        if outside_kib > 0 {
            let alone = self.body(repeat, 0, tally)?;
            if alone.peak_beside(outside_kib) <= self.setting.budget {
                return Some(alone);
            }
            tally.is_pinched = true;
        }
        if let Some(known) = self.setting.bodies.borrow().get(&(repeat, outside_kib)) {
            return known.clone();
        }
        let found = memo::search(&self.inside(repeat, outside_kib), tally).map(Rc::new);
        self.setting.bodies.borrow_mut().insert((repeat, outside_kib), found.clone());
        found
    }

    pub(super) fn looped(&self, draft: LoopDraft, body: Rc<Found>) -> Round {
        let seconds = self.loop_seconds(draft.node, body.rank.seconds.0).into();
        let rank = Rank { seconds, peak_bytes: body.peak_beside(draft.outside_kib), ..body.rank };
        Round::Loop(draft, body, rank)
    }

    /// The time of an iteration whose rounds take so long.
    pub(super) fn iteration_seconds(&self, repeat: NodeId, rounds: f64) -> f64 {
        let scalars = self.inside(repeat, 0).members.len() as f64;
        rounds + scalars * CALLS_PER_MEMBER * self.problem.machine.call_seconds
    }

    /// The time of all the iterations of a loop, but for the caches that the first one fills.
    pub(super) fn loop_seconds(&self, repeat: NodeId, rounds: f64) -> f64 {
        self.topology.iterations[&repeat].0 as f64 * self.iteration_seconds(repeat, rounds)
    }
}
