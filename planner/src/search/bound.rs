//! Seconds that no plan can beat, which prune the search and measure the gap of one that stops.

use super::{
    memo::{BodyKey, Memo},
    model::floor::Floor,
    moves::{Move, Space, State},
    physical::loop_seconds,
};
use crate::{Axis, NodeId};

/// For all that is left from `state` on: the floor of what is needed, and each loop.
pub(super) fn of_rest(space: &Space<'_>, memo: &Memo, state: &State) -> f64 {
    let needed = space.needed(state);
    let open = needed.ones().filter(|&id| !state[id]);
    let loops = space.topology.iterations.keys().filter(|&&id| needed[id] && !state[id]);
    let of_loops: f64 = loops.map(|&id| loop_seconds(space, id, of_body(space, memo, id))).sum();
    Floor::of_nodes(space, open, true).least_seconds(space) + of_loops
}

/// For the pass of one move, so that a hopeless one need not be priced.
pub(super) fn of_move(space: &Space<'_>, next: &Move) -> f64 {
    let passes = next.sweeps.passes.iter().filter(|pass| pass.schedule.scans_stack());
    passes
        .map(|pass| Floor::of_pass(space, pass, pass.axis == Axis::Rows).least_seconds(space))
        .sum()
}

fn of_body(space: &Space<'_>, memo: &Memo, repeat: NodeId) -> f64 {
    if let Some(Some(body)) = memo.body(BodyKey { repeat, outside_kib: 0 }) {
        return body.lower_bound;
    }
    let inside = space.inside(repeat, 0);
    of_rest(&inside, memo, &inside.head())
}
