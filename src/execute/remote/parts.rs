//! Values, and a task's parts of them, in messages.

use aggplan_aggregators::Buffer;
use aggplan_planner::{Format, Graph, NodeId, Op, Order, PlanNode, geometry::fill_block};
use itertools::Itertools;

use super::wire::{Incoming, Outgoing};
use crate::{
    Result,
    execute::{
        ranges::{Task, TileOrigin, cut, len},
        run::{
            ReadOrHold, Run,
            store::{Filling, Kept, section_of},
        },
    },
    tensors::Block,
};

/// An output node of a pass.
pub(super) struct Written {
    pub id: NodeId,
    /// Its position in the program.
    pub output: usize,
}

/// The outputs of which each task of a pass makes a part, in the order of their positions.
pub(super) fn written_by_tasks(graph: &Graph, node: &PlanNode) -> Vec<Written> {
    let written = |id: NodeId| match graph[id].op {
        Op::Output(output) if graph[id].is_along(node.axis) => Some(Written { id, output }),
        _ => None,
    };
    node.schedule.outputs().filter_map(written).sorted_by_key(|it| it.output).collect()
}

/// The kept values of which each task of a pass makes a part, in order.
pub(super) fn kept_by_tasks(graph: &Graph, node: &PlanNode) -> Vec<NodeId> {
    node.keeps
        .iter()
        .map(|kept| kept.node)
        .filter(|&id| graph[id].is_along(node.axis))
        .sorted()
        .collect()
}

/// Appends a value, or a task's part of it.
pub(super) fn send(
    run: &Run<'_>,
    taken: ReadOrHold,
    task: Option<&Task>,
    message: &mut Outgoing,
) -> Result<()> {
    let id = taken.id;
    let env = &run.env;
    let section = section_of(env, id, task);
    let part = Filling::part(env, id, task)?;
    let order = env.statistics.inputs.get(&id).map_or(Order::AdjacentRows, |input| input.order);
    let mut block = Block::default();
    let mut conversion = Buffer::default();
    for band in &section.columns {
        let (height, width) =
            fill_block(len(&section.rows) as u64, band.width() as u64, order, Format::Dense);
        for (rows, range) in cut(section.rows.clone(), height).cartesian_product(band.cut(width)) {
            let origin =
                TileOrigin { band: range.band, row: rows.start, column: range.columns.start };
            env.session.go_on()?;
            run.values.fetch(env, taken, rows, range, &mut block, &mut conversion)?;
            part.write(origin, &block.tile()?)?;
        }
    }
    part.drain_into(&mut message.0);
    Ok(())
}

/// Takes all the values that `part` has room for from the front of a message.
pub(super) fn receive(part: Filling, message: &mut Incoming<'_>) -> Result<Kept> {
    part.write_bytes(0, message.raw(part.bytes() as usize)?)?;
    Ok(part.finish())
}
