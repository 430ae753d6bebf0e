//! The rows and columns that a pass or a step goes through, and how they are cut into tasks.

use crate::{
    Axis, Configuration, Graph, NodeId,
    search::{
        moves::{LogicalPass, Space},
        runs::Runs,
    },
};

/// The choices of a configuration that change what its pass holds, and how often it sweeps.
#[derive(Clone, Copy)]
pub(in crate::search) struct Variant {
    pub group_slices: u64,
    pub partition_bytes: u64,
    pub selects_at_once: bool,
}

impl Variant {
    pub const PLAIN: Self = Self { group_slices: 1, partition_bytes: 0, selects_at_once: false };

    pub fn of(configuration: &Configuration) -> Self {
        Self {
            group_slices: configuration.group_slices,
            partition_bytes: configuration.partition_bytes,
            selects_at_once: configuration.selects_at_once,
        }
    }
}

pub(in crate::search) struct Region {
    pub by_rows: bool,
    /// 1 for a step by columns.
    pub rows: u64,
    pub columns: u64,
    /// The widths of the stack's bands. A step by rows has none.
    pub bands: Vec<u64>,
    /// The runs of the swept axis: all rows, or each band, or each tensor. A task never spans two.
    runs: Runs,
    /// Whether those runs are the tensors.
    pub has_tensor_runs: bool,
    /// It is gone through once for each of so many slices of the groups.
    pub group_slices: u64,
    pub selects_at_once: bool,
    /// The columns that its leaves across rows follow from.
    pub leaf_columns: u64,
}

impl Region {
    pub fn of(space: &Space<'_>, pass: &LogicalPass, variant: Variant) -> Self {
        let extent = space.problem.statistics.extent(pass.domain);
        let is_pass = pass.schedule.scans_stack();
        let by_rows = pass.axis == Axis::Rows;
        let bands = if is_pass || !by_rows { extent.bands.clone() } else { Vec::new() };
        let has_tensor_runs = !by_rows && pass.schedule.reduces_tensors(space.graph);
        let runs = match pass.axis {
            Axis::Rows => Runs::of(&[extent.rows]),
            Axis::Columns if has_tensor_runs => space.topology.tensor_runs(pass.domain).clone(),
            Axis::Columns => Runs::of(&bands),
        };
        Self {
            by_rows,
            rows: if is_pass || by_rows { extent.rows } else { 1 },
            columns: bands.iter().sum(),
            bands,
            runs,
            has_tensor_runs,
            group_slices: variant.group_slices,
            selects_at_once: variant.selects_at_once,
            leaf_columns: space.topology.leaf_columns(pass.domain),
        }
    }

    pub fn axis(&self) -> Axis {
        if self.by_rows { Axis::Rows } else { Axis::Columns }
    }

    /// The rows or columns along the sweep.
    pub fn length(&self) -> u64 {
        if self.by_rows { self.rows } else { self.columns }
    }

    /// The columns or rows across it.
    pub fn length_across(&self) -> u64 {
        if self.by_rows { self.columns } else { self.rows }
    }

    pub fn longest_run(&self) -> u64 {
        self.runs.longest
    }

    /// The tasks or blocks of this length along the sweep.
    pub fn pieces(&self, length: u64) -> u64 {
        self.runs.pieces(length)
    }

    /// The rows or columns of a block, along the sweep.
    pub fn block_length(&self, configuration: &Configuration) -> u64 {
        if self.by_rows { configuration.block_rows } else { configuration.block_columns }
    }

    /// Whether a block of so many columns has only a part of some band.
    pub fn cuts_band(&self, block_columns: u64) -> bool {
        self.bands.iter().any(|&width| width > block_columns)
    }

    /// A node's breadth in one slice. Only a pass in which all extra axes are of the same groups is sliced.
    pub fn breadth_of(&self, graph: &Graph, id: NodeId) -> u64 {
        graph[id].breadth().div_ceil(self.group_slices)
    }
}
