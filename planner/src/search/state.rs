//! A state of the search: what is done, and the copies that there are. And all that can be decided in one.

use itertools::Itertools;

use super::{
    moves::{Choice, Done, Move, Space},
    placement::{Method, OfferSet},
};
use crate::{Kind, NodeId};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct State {
    pub done: Done,
    /// Whether the first steps of its scope are done.
    pub has_started: bool,
    /// The copies of inputs that it holds.
    pub copies: OfferSet,
    /// Those that the next pass or loop must read, since a copy is made just before its first reader.
    pub unread: OfferSet,
    /// Its kept values of so many bytes or more are on disk, and the others in memory.
    pub spills_from: Option<u64>,
}

/// One move, and how it goes about its work.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Decision {
    pub choice: Choice,
    /// The copies that are released before it.
    pub releases: OfferSet,
    pub method: Method,
}

impl State {
    /// That in which a scope starts, beside the copies and the spills of its space.
    pub fn at_head(space: &Space<'_>, done: Done) -> Self {
        let Method { reads, spills_from, .. } = space.placement.method;
        Self { done, has_started: false, copies: reads, unread: OfferSet::NONE, spills_from }
    }

    pub fn is_final(&self, space: &Space<'_>) -> bool {
        self.has_started && space.open_domain(&self.done).is_none()
    }

    /// Whether it can do all that another state with the same goals and values can. A release is free,
    /// so it can if it has all of the other's copies.
    pub fn covers(&self, space: &Space<'_>, other: &Self) -> bool {
        let more = self.copies.without(other.copies);
        self.has_started == other.has_started
            && self.unread == other.unread
            && self.spills_from == other.spills_from
            && self.copies.has_all(other.copies)
            && more.among(space.placement.offers.binding).is_empty()
    }

    /// The copies that can be made next: of stacks that are still needed, and of the vectors of a loop
    /// that is ready. A loop's body makes none, so it ends with the copies that it began with.
    pub fn copy_choices(&self, space: &Space<'_>) -> Vec<Choice> {
        let offers = space.placement.offers;
        let open = space.placement.offered.without(self.copies);
        if !space.is_outermost() || open.is_empty() {
            return Vec::new();
        }
        let needed = space.needed(&self.done);
        let in_loops = space.read_by(space.loops().filter(|&id| !self.done[id]));
        let in_ready_loops = space.read_by(space.ready_loops(&self.done).into_iter());
        let is_wanted = |id: NodeId| match space.graph[id].kind {
            Kind::Stack => needed[id] || in_loops[id],
            _ => in_ready_loops[id],
        };
        let wanted = offers.serving(open, is_wanted).iter();
        wanted.filter(|&it| offers.rivals(self.unread, it).is_empty()).map(Choice::Copy).collect()
    }

    /// The ways to make a move that give up no memory by choice. `method` has whether it selects in rounds.
    pub fn decisions(
        &self,
        space: &Space<'_>,
        choice: &Choice,
        logical: &Move,
        selects_in_rounds: bool,
    ) -> Vec<Decision> {
        let offers = space.placement.offers;
        let mut forced = OfferSet::NONE;
        if let Choice::Copy(offer) = *choice {
            forced = offers.rivals(self.copies, offer);
        }
        let is_held_in_place = |id: &NodeId| space.topology.can_be_read_in_place(*id);
        let may_read_in_place =
            logical.sweeps().any(|pass| pass.schedule.holds.iter().any(is_held_in_place));
        let in_place: &[bool] = if may_read_in_place { &[false, true] } else { &[false] };
        let mut decisions = Vec::new();
        for releases in self.releasable(space).among(offers.binding).without(forced).subsets() {
            let releases = releases.with(forced);
            let reads = self.readings(space, choice, logical, self.copies.without(releases));
            let methods = itertools::iproduct!(reads, self.present_spills(space), in_place);
            decisions.extend(methods.map(|(reads, spills_from, &reads_in_place)| Decision {
                choice: choice.clone(),
                releases,
                method: Method { reads, spills_from, selects_in_rounds, reads_in_place },
            }));
        }
        decisions
    }

    /// The decisions that give up a little more memory than this one: one more copy, or the next size of
    /// kept values.
    pub fn tighter(&self, space: &Space<'_>, decision: &Decision) -> Vec<Decision> {
        let mut all = Vec::new();
        if !space.is_outermost() {
            return all;
        }
        let method = decision.method;
        for offer in self.releasable(space).without(decision.releases).iter().map(OfferSet::of) {
            all.push(Decision {
                choice: decision.choice.clone(),
                releases: decision.releases.with(offer),
                method: Method { reads: method.reads.without(offer), ..method },
            });
        }
        let limit = method.spills_from.unwrap_or(u64::MAX);
        if let Some(&size) = space.topology.spill_sizes.iter().find(|&&size| size < limit) {
            let method = Method { spills_from: Some(size), ..method };
            all.push(Decision { method, ..decision.clone() });
        }
        all
    }

    fn releasable(&self, space: &Space<'_>) -> OfferSet {
        let fixed = self.unread.with(space.placement.offers.permanent);
        if space.is_outermost() { self.copies.without(fixed) } else { OfferSet::NONE }
    }

    /// The spills that move no further value to disk. In a loop's body, values lie as they do at its head.
    fn present_spills(&self, space: &Space<'_>) -> Vec<Option<u64>> {
        if !space.is_outermost() {
            return vec![self.spills_from];
        }
        let Some(present) = self.spills_from else { return vec![None] };
        let sizes = space.topology.spill_sizes.iter().copied().filter(|&size| size > present);
        [None].into_iter().chain(sizes.map(Some)).chain([Some(present)]).collect()
    }

    /// The sets of the copies that are `held` which a move can read.
    fn readings(
        &self,
        space: &Space<'_>,
        choice: &Choice,
        logical: &Move,
        held: OfferSet,
    ) -> Vec<OfferSet> {
        let offers = space.placement.offers;
        if held.is_empty() {
            return vec![held];
        }
        let is_taken = |id: NodeId| logical.sweeps().any(|pass| pass.takes(id));
        let serving = match *choice {
            Choice::Copy(_) => return vec![OfferSet::NONE],
            // Packs read the sources.
            Choice::Tensors(_) => offers.serving(held, is_taken).without(self.unread),
            Choice::Loop { node, .. } => {
                let in_loop = space.read_by([node].into_iter());
                offers.serving(held, |id| in_loop[id] || is_taken(id))
            }
            _ => offers.serving(held, is_taken),
        };
        if !serving.has_all(self.unread) {
            return Vec::new();
        }
        let always = serving.without(offers.of_stacks).with(held.among(offers.binding));
        if matches!(choice, Choice::Loop { .. }) {
            // Each pass of its body chooses among them.
            return vec![serving.with(always)];
        }
        let has_one_of_each =
            |set: &OfferSet| set.iter().map(|it| offers[it].nodes[0]).all_unique();
        let of_stacks = serving.among(offers.of_stacks).subsets().filter(has_one_of_each);
        of_stacks.map(|set| set.with(always)).filter(|set| set.has_all(self.unread)).collect()
    }
}
