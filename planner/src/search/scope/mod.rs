//! The search for the plan of one scope under one placement. A loop's body is such a search of its own.

mod best_first;
mod first_fit;

use std::rc::Rc;

use super::{
    bound,
    configure::{self, tally::Tally},
    memo::{BestConfiguration, BodyKey, Memo, PassKey},
    moves::{Choice, LogicalPass, Move, Space, State},
    physical::{Physical, Priced, ScopePlan},
};
use crate::NodeId;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    Cheapest,
    Any,
}

pub(super) struct Searcher<'s> {
    memo: &'s mut Memo,
    tally: &'s mut Tally,
    aim: Aim,
}

fn least_effort_of_pass(space: &Space<'_>) -> usize {
    100 + space.members.len()
}

impl<'s> Searcher<'s> {
    /// All the spaces that it is given must be of one placement.
    pub fn new(memo: &'s mut Memo, tally: &'s mut Tally, aim: Aim) -> Self {
        memo.begin_placement();
        Self { memo, tally, aim }
    }

    pub fn search(&mut self, space: &Space<'_>) -> Option<ScopePlan> {
        // The bodies come first, since their costs sharpen every bound.
        for repeat in space.loops() {
            self.body(space, repeat, 0)?;
        }
        best_first::search(self, space)
    }

    /// The best plan of a loop's body beside so much. The best one beside nothing will do if it fits.
    pub fn body(
        &mut self,
        space: &Space<'_>,
        repeat: NodeId,
        outside_kib: u64,
    ) -> Option<Rc<ScopePlan>> {
        if outside_kib > 0 {
            let alone = self.body(space, repeat, 0)?;
            if alone.peak_beside(outside_kib) <= space.placement.budget {
                return Some(alone);
            }
            self.tally.is_pinched = true;
        }
        let key = BodyKey { repeat, outside_kib };
        if let Some(known) = self.memo.body(key) {
            return known.clone();
        }
        let plan = self.search(&space.inside(repeat, outside_kib)).map(Rc::new);
        self.memo.set_body(key, plan.clone());
        plan
    }

    /// No plan takes fewer seconds from a state on.
    pub fn lower_bound(&self, space: &Space<'_>, state: &State) -> f64 {
        bound::of_rest(space, self.memo, state)
    }

    /// Makes a move, and counts the effort.
    fn attempt(&mut self, space: &Space<'_>, state: &State, choice: &Choice) -> Option<Move> {
        self.tally.effort += least_effort_of_pass(space);
        let next = self.memo.advance(space, state, choice)?;
        self.tally.effort +=
            next.sweeps.passes.iter().flat_map(|it| it.schedule.instructions()).count();
        Some(next)
    }

    /// Each part of a move at its best, if all are valid.
    fn configured(&mut self, space: &Space<'_>, next: &Move) -> Option<Vec<Physical>> {
        let mut work = Vec::with_capacity(next.sweeps.passes.len() + 1);
        if let Some(repeat) = &next.repeat {
            let body = self.body(space, repeat.node, repeat.outside_kib)?;
            work.push(Physical::of_loop(space, repeat.clone(), body));
        }
        for (position, pass) in next.sweeps.passes.iter().enumerate() {
            let outside_kib = space.outside_kib;
            let key = next.sweeps.number.map(|sweeps| PassKey { sweeps, position, outside_kib });
            work.push(Physical::Pass {
                logical: pass.clone(),
                priced: self.best(space, pass, key)?,
            });
        }
        Some(work)
    }

    /// The cheapest valid configuration of a pass.
    fn best(
        &mut self,
        space: &Space<'_>,
        pass: &LogicalPass,
        key: Option<PassKey>,
    ) -> Option<Priced> {
        if let Some(known) = key.and_then(|key| self.memo.configuration(key)) {
            self.tally.is_pinched |= known.is_pinched;
            return known.priced;
        }
        let was_pinched = std::mem::take(&mut self.tally.is_pinched);
        let priced = configure::best(space, pass, self.tally);
        if let Some(key) = key {
            self.memo.set_configuration(
                key,
                BestConfiguration { priced, is_pinched: self.tally.is_pinched },
            );
        }
        self.tally.is_pinched |= was_pinched;
        priced
    }
}
