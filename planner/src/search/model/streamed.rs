//! What a pass can do straight from a source that is read in order, whose rows are not yet counted.

use crate::{
    Axis, NodeId, Op, Sequence,
    search::moves::{LogicalPass, Space},
};

/// A pass or a step of a job that reads such a source.
#[derive(Clone, Copy)]
pub(in crate::search) struct Streamed {
    pub sequence: Sequence,
    pub obstacle: Option<Obstacle>,
    /// An input that a later pass, or a later iteration, needs too.
    pub needed_again: Option<NodeId>,
}

#[derive(Clone, Copy)]
pub(in crate::search) enum Obstacle {
    ByColumns,
    /// It holds something for each row, or lines them up with another input.
    NeedsCount(NodeId),
}

impl Streamed {
    pub(super) fn of(space: &Space<'_>, pass: &LogicalPass, is_partitioned: bool) -> Option<Self> {
        let sequence = space.topology.sequence?;
        let obstacle = match pass.axis {
            Axis::Rows => needing_count(space, pass, is_partitioned).map(Obstacle::NeedsCount),
            Axis::Columns if pass.schedule.scans_stack() => Some(Obstacle::ByColumns),
            // A step by columns reads no rows.
            Axis::Columns => return None,
        };
        let needed_again = match space.scope {
            0 => space.needed(&pass.after).ones().find(|&id| is_sequential(space, id)),
            _ => pass.schedule.reads.first().copied(),
        };
        Some(Self { sequence, obstacle, needed_again })
    }
}

fn is_sequential(space: &Space<'_>, id: NodeId) -> bool {
    space.topology.input(id).is_some_and(|input| input.sequence.is_some())
}

/// A node for which a pass must know the number of rows.
fn needing_count(space: &Space<'_>, pass: &LogicalPass, is_partitioned: bool) -> Option<NodeId> {
    let graph = space.graph;
    let reads = &pass.schedule.reads;
    let holds_rows = |id: NodeId| match graph[id].op {
        Op::AcrossRows { is_grouped: true, .. } if is_partitioned => false,
        Op::AcrossRows { .. } => space.topology.needs_one_task(id),
        _ => graph[id].op == Op::Gather,
    };
    let holding = pass.computes.iter().filter(|&&id| holds_rows(id));
    let kept = pass.keeps.iter().filter(|&&id| graph[id].kind.has_rows());
    let lined_up = reads.iter().filter(|&&id| !is_sequential(space, id));
    match holding.chain(kept).chain(lined_up).next() {
        // Nothing that it reads would tell it where the rows end.
        None if reads.is_empty() => pass.schedule.instructions().next().map(|first| first.node),
        found => found.copied(),
    }
}
