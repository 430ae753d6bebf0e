//! The search for the plan of one scope. A loop's body is such a search of its own.

mod best_first;
mod first_fit;
mod searcher;

pub(super) use searcher::{Aim, Searcher};

use super::{
    configure::tally::Tally,
    memo::Memo,
    moves::Space,
    physical::ScopePlan,
    placement::{Method, Placement},
    state::State,
};

impl<'s> Searcher<'s> {
    pub fn new(memo: &'s mut Memo, tally: &'s mut Tally, aim: Aim) -> Self {
        Self { memo, tally, aim, search_scope: best_first::search }
    }

    /// The best plan of the outermost scope, if one takes fewer seconds than `to_beat`.
    pub fn search(&mut self, space: &Space<'_>, to_beat: f64) -> Option<ScopePlan> {
        best_first::search(self, space, State::at_head(space, space.head()), to_beat)
    }

    /// Sharpens the bound of each outermost loop, as if it had every copy for free.
    pub fn bound_loops(&mut self, space: &Space<'_>) {
        let Placement { offers, offered, .. } = space.placement;
        let is_reachable = |offer: &usize| !offers.rivals(offered, *offer).is_empty();
        let reads = offers.all().without(offers.prefixes).iter().filter(is_reachable).collect();
        self.bound_loops_under(space, Method { reads, ..Method::default() });
    }
}
