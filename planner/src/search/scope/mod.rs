//! The search for the plan of one scope. A loop's body is such a search of its own.

mod best_first;
mod first_fit;
mod searcher;

pub(super) use searcher::{Aim, Searcher};

use super::{
    configure::tally::Tally,
    memo::{BodyKey, Memo},
    moves::Space,
    physical::ScopePlan,
    placement::{Method, Placement},
    state::State,
    topology::Role,
};

impl<'s> Searcher<'s> {
    pub fn new(memo: &'s mut Memo, tally: &'s mut Tally, aim: Aim) -> Self {
        Self { memo, tally, aim, search_scope: best_first::search }
    }

    /// The best plan of the outermost scope, if one takes fewer seconds than `to_beat`.
    pub fn search(&mut self, space: &Space<'_>, to_beat: f64) -> Option<ScopePlan> {
        best_first::search(self, space, State::at_head(space, space.head()), to_beat)
    }

    /// Sharpens the bound of each loop: no iteration beats the best one that has every copy for free, and
    /// unlimited memory.
    pub fn bound_loops(&mut self, space: &Space<'_>) {
        let Placement { offers, offered, constraints, .. } = space.placement;
        // With these, more memory or another copy can make a pass dearer.
        if space.placement.cluster().is_some() || constraints.block().is_some() {
            return;
        }
        let is_reachable = |offer: &usize| !offers.rivals(offered, *offer).is_empty();
        let reads = offers.all().without(offers.prefixes).iter().filter(is_reachable).collect();
        let method = Method { reads, ..Method::default() };
        let placement = Placement { budget: u64::MAX, method, ..space.placement };
        // An inner loop has an earlier node.
        for &repeat in space.topology.iterations.keys() {
            let inside = Space { placement, ..*space }.inside(repeat, 0);
            let invariants = space.topology.operands[repeat].iter().copied();
            // The copy of an invariant is read, or it is recomputed. Neither is always cheaper.
            if invariants.clone().any(|id| space.topology.roles[id] == Role::Inline) {
                continue;
            }
            let key = BodyKey { repeat, head: State::at_head(&inside, inside.head()) };
            if let Some(body) = self.body(&inside, key) {
                self.memo.least_of_bodies.insert(repeat, body.lower_bound);
            }
        }
    }
}
