//! One plan node as a round: what its master and its workers share.

use std::{
    collections::BTreeMap,
    ops::{Index, Range},
};

use aggplan_aggregators::Buffer;
use aggplan_planner::{
    Action, Axis, Configuration, Exec, Format, Instruction, Kind, Node, NodeId, Op, PlanNode,
    geometry::TILE_COLUMNS,
};
use itertools::Itertools;

use super::{
    Run, Stop,
    combiner::{Combiner, Scalars},
    store::{Filling, Region},
    sweeper::Sweeper,
};
use crate::{Tensor, coordinator::Verdict};

pub(super) struct Round<'r> {
    pub run: &'r Run<'r>,
    pub node: &'r PlanNode,
    pub by_rows: bool,
    pub is_sparse: bool,
    /// The rows that are swept: 1 for a step by columns.
    pub rows: u64,
    /// The bands that are swept: none for a step by rows.
    pub bands: Vec<usize>,
    /// For each band and each read and hold, whether to look for NaNs and infinities.
    pub unguarded: Vec<Vec<bool>>,
    pub filling: BTreeMap<NodeId, Filling>,
    /// Which of the slices of the groups it is at.
    slice: u64,
}

/// Where a tile starts. The row of a `per_column` value is its group.
#[derive(Clone, Copy, Default)]
pub(super) struct Spot {
    pub band: usize,
    pub row: u64,
    pub column: u64,
}

/// Some columns of one band.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Window {
    pub band: usize,
    pub columns: Range<u64>,
}

impl Window {
    /// The place of a value that has no columns, and an extra axis of this length.
    pub fn without_columns(breadth: u64) -> Self {
        Self { band: 0, columns: 0..breadth }
    }

    pub fn width(&self) -> usize {
        (self.columns.end - self.columns.start) as usize
    }
}

impl Spot {
    /// This spot as one of a value that may have no columns.
    pub fn within(self, kind: Kind) -> Self {
        if kind.has_columns() { self } else { Self { band: 0, column: 0, ..self } }
    }
}

impl Run<'_> {
    /// Runs a plan node, and keeps what it leaves.
    pub(super) fn round(&mut self, node: &PlanNode) -> Result<(), Stop> {
        let graph = self.prepared.graph();
        let filled = node
            .keeps
            .iter()
            .filter(|it| graph[it.node].kind != Kind::Scalar || graph[it.node].op == Op::Gather);
        let filling = filled.map(|it| {
            Filling::part(self, it.node, &Region::of(self, it.node, None), it.properties.location)
                .map(|made| (it.node, made))
        });
        let (mut round, mut scalars) = (Round::new(self, node, filling.try_collect()?), Vec::new());
        while round.slice < node.configuration.group_slices {
            scalars = match &node.dispatch {
                Some(dispatch) => round.on_cluster(dispatch),
                None if round.is_streamed() => round.stream(),
                None => round.sweep(),
            }?;
            round.slice += 1;
        }
        for (id, filling) in round.filling {
            let kept = filling.finish();
            if graph[id].kind == Kind::Scalar {
                let mut values = Buffer::zeroed(kept.bytes() as usize);
                kept.read_bytes(0, &mut values)?;
                self.scalars.set(id, self.scalar(id, values)?);
            } else {
                self.kept.insert(id, kept);
            }
        }
        self.kept.retain(|id, _| !node.releases.contains(id));
        scalars.into_iter().for_each(|(id, value): (_, Tensor)| self.scalars.set(id, value));
        self.unverified
            .retain(|id| !node.schedule.reads.contains(id) && !node.schedule.holds.contains(id));
        Ok(())
    }
}

impl<'r> Round<'r> {
    pub fn new(run: &'r Run<'r>, node: &'r PlanNode, filling: BTreeMap<NodeId, Filling>) -> Self {
        let (prepared, is_pass, by_rows) =
            (run.prepared, node.schedule.scans_stack(), node.axis == Axis::Rows);
        Self {
            slice: 0,
            run,
            node,
            by_rows,
            is_sparse: node.configuration.format == Format::Sparse,
            rows: if is_pass || by_rows { prepared.rows.of(node.domain).len() } else { 1 },
            bands: if is_pass || !by_rows {
                prepared.layout.swept(node.domain)
            } else {
                Vec::new()
            },
            unguarded: (0..prepared.layout.bands.len())
                .map(|band| run.unguarded_reads(&node.schedule, band))
                .collect(),
            filling,
        }
    }

    /// The aggregates of which each task leaves a partial.
    pub fn across_sweep(&self) -> impl Iterator<Item = &Instruction> {
        self.node.schedule.instructions().filter(|step| {
            matches!(step.action, Action::Aggregate { is_along: false, .. })
                && self[step.node].op != Op::Gather
        })
    }

    fn sweep(&self) -> Result<Scalars, Stop> {
        let Configuration { threads, exec, .. } = self.node.configuration;
        let sweepers = (0..threads).map(|_| Sweeper::new(self)).collect();
        let (Verdict::Halt(scalars) | Verdict::Continue(scalars)) = self.run.session.round(
            exec == Exec::Threads,
            &mut Combiner::new(self),
            sweepers,
            None,
        )?;
        Ok(scalars)
    }

    /// Whether it reads a table itself.
    pub fn is_streamed(&self) -> bool {
        self.node.configuration.format.is_sequential()
    }

    /// The part of a node's extra axis that it works on.
    pub fn groups_of(&self, id: NodeId) -> Range<u64> {
        let (all, slices) = (self[id].breadth(), self.node.configuration.group_slices);
        if self[id].extra.is_some() {
            all * self.slice / slices..all * (self.slice + 1) / slices
        } else {
            0..1
        }
    }

    pub fn first_group(&self, id: NodeId) -> u64 {
        self.groups_of(id).start
    }

    /// Every swept band, whole.
    pub fn windows(&self) -> impl Iterator<Item = Window> {
        self.bands
            .iter()
            .map(|&band| Window { band, columns: 0..self.run.prepared.layout.bands[band].width })
    }

    /// The columns of each aggregator that an aggregate across rows has for these windows.
    pub fn strips(&self, id: NodeId, windows: &[Window]) -> impl Iterator<Item = Window> + use<> {
        let (node, mut width) = (&self[id], TILE_COLUMNS as u64);
        let windows = match node.op {
            _ if node.kind.has_columns() => {
                width = if self.is_sparse { u64::MAX } else { width };
                windows.to_vec()
            }
            Op::AcrossRows { is_grouped: true, .. } => vec![Window::without_columns(1)],
            _ => vec![Window::without_columns(node.breadth())],
        };
        windows.into_iter().flat_map(move |Window { band, columns }| {
            super::combiner::cut(columns, width).map(move |columns| Window { band, columns })
        })
    }
}

impl Index<NodeId> for Round<'_> {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.run.prepared.graph()[id]
    }
}
