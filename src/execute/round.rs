//! One plan node as a round: what its master and its workers share.

use std::{
    collections::BTreeMap,
    ops::{Index, Range},
};

use aggplan_planner::{Action, Axis, Format, Instruction, Node, NodeId, Place, PlanNode};

use super::{
    non_finite::unguarded_reads,
    ranges::{Area, ColumnRange, Section, Task, TileShape, len},
    run::{Environment, Run, store::Filling},
};

pub(super) struct Round<'r> {
    pub run: &'r Run<'r>,
    pub env: &'r Environment<'r>,
    pub node: &'r PlanNode,
    /// All that is swept. A step by columns has one row, and a step by rows no columns.
    pub whole: Section,
    /// For each band and each read and hold, whether to look for NaNs and infinities.
    pub unguarded: Vec<Vec<bool>>,
    /// The values that it keeps.
    pub fillings: &'r BTreeMap<NodeId, Filling>,
    /// Which of the slices of the groups it is for.
    slice: u64,
}

impl<'r> Round<'r> {
    pub fn new(
        run: &'r Run<'r>,
        node: &'r PlanNode,
        fillings: &'r BTreeMap<NodeId, Filling>,
        slice: u64,
    ) -> Self {
        let env = &run.env;
        let is_pass = node.schedule.scans_stack();
        let by_rows = node.axis == Axis::Rows;
        let rows = if is_pass || by_rows { env.rows(node.domain) } else { 1 };
        let bands = if is_pass || !by_rows { env.swept(node.domain) } else { Vec::new() };
        let columns = bands.into_iter().map(|band| env.whole_band(band)).collect();
        let all_bands = 0..env.layout().bands.len();
        Self {
            run,
            env,
            node,
            whole: Section { rows: 0..rows, columns, tensor: None },
            unguarded: all_bands.map(|band| unguarded_reads(run, &node.schedule, band)).collect(),
            fillings,
            slice,
        }
    }

    pub fn by_rows(&self) -> bool {
        self.node.axis == Axis::Rows
    }

    pub fn is_sparse(&self) -> bool {
        self.node.configuration.format == Format::Sparse
    }

    /// Whether its aggregates by groups write their rows to partitions.
    pub fn is_partitioned(&self) -> bool {
        self.node.configuration.partition_bytes > 0
    }

    /// Whether it reads a table itself.
    pub fn is_streamed(&self) -> bool {
        self.node.configuration.format.is_sequential()
    }

    pub fn section_of(&self, task: &Task) -> Section {
        match task {
            Task::Rows(rows) => Section { rows: rows.clone(), ..self.whole.clone() },
            Task::Columns { range, tensor } => Section {
                rows: self.whole.rows.clone(),
                columns: vec![range.clone()],
                tensor: *tensor,
            },
        }
    }

    /// Whether an instruction is an aggregate of which each task leaves a partial result.
    pub fn leaves_partial(&self, instruction: &Instruction) -> bool {
        matches!(instruction.action, Action::Aggregate { is_along: false, .. })
            && !self[instruction.node].op.is_gather()
    }

    /// The part of a node's breadth that it works on.
    pub fn slice_of(&self, id: NodeId) -> Range<u64> {
        let all = self.env.breadth(id);
        if self[id].extra.is_none() {
            return 0..all;
        }
        let slices = self.node.configuration.group_slices;
        all * self.slice / slices..all * (self.slice + 1) / slices
    }

    /// What a value has of an area. It may lack an axis, and its breadth takes the place of that.
    pub fn part_of(&self, id: NodeId, area: &Area) -> Area {
        let kind = self[id].kind;
        let breadth = || ColumnRange { band: 0, columns: self.slice_of(id) };
        match (kind.has_rows(), kind.has_columns()) {
            (true, true) => area.clone(),
            (true, false) => Area { rows: area.rows.clone(), range: breadth(), index: 0 },
            (false, true) => Area { rows: self.slice_of(id), ..area.clone() },
            (false, false) => Area { rows: 0..1, range: breadth(), index: 0 },
        }
    }

    pub fn shape_of(&self, id: NodeId, area: &Area) -> TileShape {
        self.part_of(id, area).shape()
    }

    /// Whether these partners are only ever paired with the block that they are a copy of, so that no copy is needed.
    pub fn packs_in_place(&self, partners: NodeId) -> bool {
        let uses_them =
            |instruction: &&Instruction| instruction.operands.iter().any(|it| it.node == partners);
        let pairs_block_with_itself = |instruction: &Instruction| {
            self[instruction.node].op.is_pairwise()
                && self.env.graph.is_symmetric(instruction.node)
                && matches!(instruction.operands[0].place, Place::Read(_))
        };
        !self.by_rows()
            && self.node.configuration.block_rows as usize >= len(&self.whole.rows)
            && self.node.schedule.instructions().filter(uses_them).all(pairs_block_with_itself)
    }
}

impl Index<NodeId> for Round<'_> {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.env.graph[id]
    }
}
