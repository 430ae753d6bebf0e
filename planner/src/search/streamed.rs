//! What a pass can do straight from a source that is read in order, whose rows are not yet counted.

use super::{scheduling::Draft, space::Space};
use crate::{Axis, NodeId, Op, Sequence};

/// A pass or a step of a job that reads such a source.
#[derive(Clone, Copy)]
pub(super) struct Streamed {
    pub sequence: Sequence,
    pub obstacle: Option<Obstacle>,
    /// An input that a later pass, or a later iteration, needs too.
    pub needed_again: Option<NodeId>,
}

#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    ByColumns,
    /// It holds something for each row, or lines them up with another input.
    NeedsCount(NodeId),
}

pub(super) fn load(space: &Space<'_>, draft: &Draft) -> Option<Streamed> {
    let (graph, schedule) = (space.graph, &draft.schedule);
    let sequence =
        space.topology.sequence.filter(|_| schedule.scans_stack() || draft.axis == Axis::Rows)?;
    let is_sequential =
        |id: NodeId| space.topology.input(id).is_some_and(|input| input.sequence.is_some());
    let holds_rows = |id: NodeId| {
        graph[id].op == Op::Gather
            || space
                .problem
                .catalog
                .get(&id)
                .is_some_and(|infos| infos.iter().any(|it| !it.mergeable))
    };
    let needs_count = (draft.computes.iter().copied().find(|&id| holds_rows(id)))
        .or_else(|| draft.keeps.iter().copied().find(|&id| graph[id].kind.has_rows()))
        .or_else(|| schedule.reads.iter().copied().find(|&id| !is_sequential(id)))
        .or_else(|| {
            schedule
                .instructions()
                .next()
                .map(|step| step.node)
                .filter(|_| schedule.reads.is_empty())
        });
    let needed_again = match space.scope {
        0 => space.needed(&draft.after).ones().find(|&id| is_sequential(id)),
        _ => schedule.reads.first().copied(),
    };
    let obstacle = if draft.axis == Axis::Columns {
        Some(Obstacle::ByColumns)
    } else {
        needs_count.map(Obstacle::NeedsCount)
    };
    Some(Streamed { sequence, obstacle, needed_again })
}
