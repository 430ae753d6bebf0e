//! Seconds that no plan can beat, which prune the search and measure the gap of one that stops.

use super::{
    memo::Memo,
    model::floor::Floor,
    moves::{Done, Move, Space},
    physical::loop_seconds,
};
use crate::{Axis, NodeId};

/// For all that is left once so much is done: the floor of what is needed, and each loop. Each input is
/// priced as the cheapest copy that can be reached.
pub(super) fn of_rest(space: &Space<'_>, memo: &Memo, done: &Done) -> f64 {
    let needed = space.needed(done);
    let open = needed.ones().filter(|&id| !done[id]);
    let loops = space.topology.iterations.keys().filter(|&&id| needed[id] && !done[id]);
    let of_loops: f64 = loops.map(|&id| loop_seconds(space, id, of_body(space, memo, id))).sum();
    Floor::sum(open.map(|id| &memo.bounds.floors[id])).least_seconds(space) + of_loops
}

/// For the pass of one move, so that a hopeless one need not be priced.
pub(super) fn of_move(space: &Space<'_>, next: &Move) -> f64 {
    let Some(pass) = next.pass() else { return 0.0 };
    Floor::of_pass(space, pass, pass.axis == Axis::Rows).least_seconds(space)
}

fn of_body(space: &Space<'_>, memo: &Memo, repeat: NodeId) -> f64 {
    if let Some(&least) = memo.bounds.least_of_bodies.get(&repeat) {
        return least;
    }
    let inside = space.inside(repeat, 0);
    of_rest(&inside, memo, &inside.head())
}
