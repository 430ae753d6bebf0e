//! Seconds that no plan can beat, which prune the search and measure the gap of one that stops.

use super::{
    cost::{ROWS_AT_ONCE, Work, padded, sparse_bytes},
    load::operations,
    setting::Prefix,
    space::{Space, State},
};
use crate::{Format, Kind, Location, NodeId, geometry::TILE_VALUES};

/// From `state` on, each needed stack is fetched once, each needed operation on one is done once on
/// full tiles in the fastest cache, all on every thread, each output is written, and each loop runs.
pub(super) fn lower_bound(space: &Space<'_>, state: &State) -> f64 {
    let (problem, machine, needed) = (space.problem, &space.problem.machine, space.needed(state));
    let (mut operating, mut seconds) = (0.0, 0.0);
    for id in needed.ones().filter(|&id| !state[id]) {
        if let Some(output) =
            problem.statistics.outputs.get(&id).filter(|_| space.graph[id].kind != Kind::Scalar)
        {
            seconds += output.bytes as f64 * output.files as f64 / machine.write_bandwidth;
        }
        if space.topology.body(id).is_some() {
            seconds += space.loop_seconds(id, of_body(space, id));
        } else if space.topology.swept(id) == Kind::Stack && space.setting.sparse().is_none() {
            operating += of_operation(space, id);
        }
    }
    let stacks = needed
        .ones()
        .filter(|&id| space.graph[id].kind == Kind::Stack && space.topology.input(id).is_some());
    let stacks: Vec<_> = stacks.collect();
    let of_prefix = |(prefix, weight): (Prefix, f64)| {
        let mut work = Work::default();
        work.thread_seconds = operating;
        stacks.iter().for_each(|&id| fetch(space, id, prefix, &mut work));
        weight * work.seconds(machine, problem.threads as f64)
    };
    seconds + space.setting.prefixes().map(of_prefix).sum::<f64>()
}

fn of_body(space: &Space<'_>, repeat: NodeId) -> f64 {
    if let Some(Some(body)) = space.setting.bodies.borrow().get(&(repeat, 0)) {
        return body.lower_bound;
    }
    let inside = space.inside(repeat, 0);
    lower_bound(&inside, &inside.head())
}

fn fastest_byte(space: &Space<'_>) -> f64 {
    let machine = &space.problem.machine;
    1.0 / machine.cache_bandwidth.max(machine.shared_cache_bandwidth).max(machine.memory_bandwidth)
}

fn fetch(space: &Space<'_>, id: NodeId, prefix: Prefix, work: &mut Work) {
    let (machine, bytes) = (&space.problem.machine, space.topology.bytes(id));
    if let Some(density) =
        space.setting.cached(id, Format::Sparse, prefix).and_then(|it| it.caching.density)
    {
        // A pass may read the copy or the input, so this is less than either.
        let extent = &space.problem.statistics.computed;
        let least = bytes.min(sparse_bytes(extent.rows, extent.columns(), density));
        work.thread_seconds += least / machine.memory_bandwidth.max(machine.read_bandwidth);
        return;
    }
    let location = space.setting.storage(id, prefix).location;
    work.fetch(machine, location, bytes);
    if location == Location::Disk && space.setting.sparse().is_none() {
        work.thread_seconds += 2.0 * bytes * fastest_byte(space);
    }
}

/// The seconds of one thread for a node that goes through a stack.
fn of_operation(space: &Space<'_>, id: NodeId) -> f64 {
    let (machine, mut infos) = (&space.problem.machine, space.setting.infos(id));
    let extent = space.problem.statistics.extent(space.graph[id].domain);
    let is_tiled = space.topology.input(id).is_none()
        && infos.clone().is_none_or(|mut infos| infos.any(|info| !info.reads_tiles_in_place));
    let of_band = |&width: &u64| {
        let info = infos.as_mut().and_then(Iterator::next);
        let operations = padded(width) as f64
            * info.map_or_else(|| operations(space.graph, id, true), |it| it.operations);
        let calls = if is_tiled { width as f64 / TILE_VALUES as f64 } else { 0.0 };
        let folded =
            info.filter(|info| is_tiled && info.mergeable).map_or(0, |info| info.column_bytes);
        let state_bytes = 2.0 * width as f64 * folded as f64 / ROWS_AT_ONCE as f64;
        operations / machine.operations_per_second
            + calls * machine.call_seconds
            + state_bytes * fastest_byte(space)
    };
    extent.rows as f64 * extent.bands.iter().map(of_band).sum::<f64>()
}
