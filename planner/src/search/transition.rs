//! What one decision does to a state: the releases and conversions that come first, its work, and the
//! state after it.

use super::{
    moves::{Choice, Done, Logical, LogicalLoop, LogicalSweep, Move, Space},
    physical::Physical,
    placement::{OfferSet, Placement},
    reading::ROUND_BYTES,
    state::{Decision, State},
};
use crate::{Change, Conversion, Cost, Location, NodeId};

pub(super) struct Transition<'t> {
    /// The space in which its passes are priced, which has the copies beside them.
    pub space: Space<'t>,
    /// The memory of those copies.
    pub copies_kib: u64,
    /// The decision, and then the work that has nothing to configure.
    pub before: Vec<Physical>,
    /// Its passes, steps and loop, each with its place among the move's parts.
    pub parts: Vec<(usize, Logical)>,
    /// The releases of the copies that nothing needs after it.
    pub after: Vec<Physical>,
    pub next: State,
}

impl<'t> Transition<'t> {
    /// There is none if a conversion does not fit the budget.
    pub fn of(
        space: &Space<'t>,
        state: &State,
        decision: &Decision,
        logical: &Move,
    ) -> Option<Self> {
        let offers = space.placement.offers;
        let placement = Placement { method: decision.method, ..space.placement };
        let mut copies = state.copies.without(decision.releases);
        let mut unread = OfferSet::NONE;
        if let Choice::Copy(offer) = decision.choice {
            copies = copies.with(OfferSet::of(offer));
            unread = state.unread.with(OfferSet::of(offer));
        }
        // The copies of a loop's body are among what is held outside it.
        let copies_kib = if space.is_outermost() { offers.held_kib(copies) } else { 0 };
        let outside_kib = space.outside_kib.saturating_add(copies_kib);
        let inner = Space { placement, outside_kib, ..*space };

        let mut before = vec![Physical::Decided(decision.clone())];
        before.extend(offers.cachings(decision.releases).into_iter().map(Physical::Release));
        for conversion in conversions(&inner, state, &decision.choice) {
            if conversion.cost.peak_bytes > placement.budget {
                return None;
            }
            before.push(Physical::Convert(conversion.beside_none(space.outside_kib).into()));
        }
        let unneeded = unneeded(space, copies, &logical.next);
        let is_run = |(_, part): &(usize, Logical)| match part {
            Logical::Pass(step) => {
                !matches!(step.keeps[..], [only] if placement.is_read_in_place(only))
            }
            Logical::Loop(_) | Logical::Tensors(_) => true,
        };
        Some(Self {
            space: inner,
            copies_kib,
            before,
            parts: logical.parts.iter().cloned().enumerate().filter(is_run).collect(),
            after: offers.cachings(unneeded).into_iter().map(Physical::Release).collect(),
            next: State {
                done: logical.next.clone(),
                has_started: true,
                copies: copies.without(unneeded),
                unread,
                spills_from: least_spilled(&inner, &logical.next),
            },
        })
    }

    /// What its scope holds while a loop of it runs.
    pub fn kib_beside(&self, repeat: &LogicalLoop) -> u64 {
        self.copies_kib.saturating_add(self.space.kept_kib(repeat.beside.iter().copied()))
    }

    /// All that is held while its sweep by tensors runs.
    pub fn bytes_beside(&self, sweep: &LogicalSweep) -> u64 {
        (self.space.resident_bytes(sweep.beside.iter().copied()) + ROUND_BYTES) as u64
    }

    /// What is left of the budget beside that.
    pub fn room_for(&self, sweep: &LogicalSweep) -> u64 {
        self.space.placement.budget.saturating_sub(self.bytes_beside(sweep))
    }

    /// The body of a loop of it, and the state in which that starts.
    pub fn inside(&self, repeat: &LogicalLoop) -> (Space<'t>, State) {
        let kept_kib = self.space.kept_kib(repeat.beside.iter().copied());
        let body = self.space.inside(repeat.node, self.space.outside_kib.saturating_add(kept_kib));
        let head = State::at_head(&body, repeat.head.clone());
        (body, head)
    }
}

impl Conversion {
    /// The same, with a peak that leaves out what is held outside its scope.
    fn beside_none(mut self, outside_kib: u64) -> Self {
        self.cost.peak_bytes -= outside_kib * 1024;
        self
    }
}

/// Moves the kept values to where a move wants them, and then makes its copies.
fn conversions(space: &Space<'_>, state: &State, choice: &Choice) -> Vec<Conversion> {
    let placement = space.placement;
    let mut all = Vec::new();
    let is_copy = matches!(choice, Choice::Copy(_));
    if !is_copy && state.spills_from == placement.method.spills_from {
        return all;
    }
    let resident = space.resident_bytes(space.copies(&state.done)) + ROUND_BYTES;
    for id in space.copies(&state.done) {
        let to = placement.location_of_kept(id);
        if space.topology.is_spilled_from(id, state.spills_from) != (to == Location::Disk) {
            all.push(relocation(space, id, to, resident as u64));
        }
    }
    let Choice::Copy(offer) = *choice else { return all };
    let offer = &placement.offers[offer];
    let peak_bytes = ((resident + offer.filling_bytes) / 1024.0).ceil() * 1024.0;
    let cost = |seconds, bytes_read| Cost { seconds, peak_bytes: peak_bytes as u64, bytes_read };
    for cache in &offer.caches {
        let cost = cost(cache.seconds, cache.bytes_read);
        all.push(Conversion { change: Change::Cache(cache.clone()), cost });
    }
    if let Some(copy) = &offer.cluster_copy {
        let cost = cost(copy.seconds, copy.bytes);
        all.push(Conversion { change: Change::ClusterCopy(copy.clone()), cost });
    }
    all
}

fn relocation(space: &Space<'_>, node: NodeId, to: Location, peak_bytes: u64) -> Conversion {
    let machine = &space.problem.machine;
    let bytes = space.topology.bytes(node);
    let cost = match to {
        Location::Disk => {
            Cost { seconds: bytes / machine.spill_bandwidth, peak_bytes, bytes_read: 0 }
        }
        _ => {
            let reading = bytes / machine.read_bandwidth.min(machine.disk_bandwidth);
            let seconds = reading + bytes / machine.large_page_bandwidth;
            Cost { seconds, peak_bytes, bytes_read: bytes as u64 }
        }
    };
    Conversion { change: Change::Move { node, bytes: bytes as u64, to }, cost }
}

/// The copies that nothing reads any more.
fn unneeded(space: &Space<'_>, copies: OfferSet, done: &Done) -> OfferSet {
    if copies.is_empty() || !space.is_outermost() {
        return OfferSet::NONE;
    }
    let needed = space.needed(done);
    let in_loops = space.read_by(space.loops().filter(|&id| !done[id]));
    let offers = space.placement.offers;
    copies
        .without(offers.permanent)
        .without(offers.serving(copies, |id| needed[id] || in_loops[id]))
}

/// The size of the smallest value that is on disk, so that equal states look alike.
fn least_spilled(space: &Space<'_>, done: &Done) -> Option<u64> {
    let spills_from = space.placement.method.spills_from?;
    if !space.is_outermost() {
        return Some(spills_from);
    }
    let spilled = space.copies(done).filter(|&id| space.placement.is_spilled(id));
    spilled.map(|id| space.topology.bytes(id) as u64).min()
}
