//! Reading one stored value: how it lies, the buffers that it takes and what it costs.

pub(super) mod cost;

use super::topology::{BandSize, Topology};
use crate::{
    Access, Configuration, Factored, Format, InputStatistics, Kind, Location, NodeId, Order,
    geometry::{SPARSE_ROW_BYTES, SPARSE_VALUE_BYTES, fill_block, row_stride},
};

/// For the bookkeeping of one aggregator, one instruction or one buffer.
pub(super) const OBJECT_BYTES: f64 = 1024.0;
/// For the bookkeeping of a round, and of each of its threads.
pub(super) const ROUND_BYTES: f64 = 8192.0;

/// How the values of a read lie.
#[derive(Clone, Copy)]
pub(super) struct Storage {
    pub location: Location,
    pub order: Order,
    pub breaks: u64,
    pub is_converted: bool,
    pub reopened: f64,
    pub access: Option<Access>,
    pub is_input: bool,
    /// Whether they come in batches from a source that is read in order.
    pub is_decoded: bool,
    /// The share of the values that are stored.
    pub density: f64,
    pub factored: Option<Factored>,
}

impl Storage {
    pub fn of_input(input: &InputStatistics) -> Self {
        Self {
            location: input.location,
            order: input.order,
            breaks: input.breaks,
            is_converted: input.is_converted,
            reopened: input.reopened,
            access: input.access,
            is_input: true,
            is_decoded: input.sequence.is_some(),
            density: input.density.unwrap_or(1.0),
            factored: input.factored,
        }
    }

    pub fn of_copy(location: Location) -> Self {
        Self {
            location,
            order: Order::AdjacentRows,
            breaks: 0,
            is_converted: false,
            reopened: 0.0,
            access: None,
            is_input: false,
            is_decoded: false,
            density: 1.0,
            factored: None,
        }
    }

    /// Whether blocks are copied. If not, they are borrowed where they lie.
    pub fn is_buffered(&self) -> bool {
        self.location == Location::Disk || self.breaks > 0 || self.is_converted
    }

    /// The bytes that are stored for each byte of a dense block.
    pub fn stored_share(&self) -> f64 {
        self.factored.map_or(1.0, |factored| factored.stored_share)
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self.order, Order::SparseRows(_))
    }
}

/// The rows and columns that are read at once.
#[derive(Clone, Copy)]
pub(super) struct BlockShape {
    pub rows: u64,
    pub columns: u64,
}

impl BlockShape {
    pub fn of(configuration: &Configuration) -> Self {
        Self { rows: configuration.block_rows, columns: configuration.block_columns }
    }

    /// That in which so many rows and columns are copied, or made sparse.
    pub fn to_fill(rows: u64, columns: u64, order: Order, format: Format) -> Self {
        let (rows, columns) = fill_block(rows, columns, order, format);
        Self { rows, columns }
    }

    /// Sparse rows that have room for all of such a dense block, and one row as f64.
    pub fn bytes_to_make_sparse(self) -> f64 {
        let row = self.columns as f64 * SPARSE_VALUE_BYTES as f64 + SPARSE_ROW_BYTES as f64;
        self.rows as f64 * row + 8.0 * self.columns as f64 + OBJECT_BYTES
    }
}

/// One value that is fetched a block at a time.
pub(super) struct Read {
    pub kind: Kind,
    pub rows: u64,
    pub bands: Vec<BandSize>,
    pub storage: Storage,
    /// Whether it lies across the sweep, so that it is fetched again for each block.
    pub is_held: bool,
}

/// What one band of a block takes.
#[derive(Clone, Copy, Default)]
pub(super) struct BlockBytes {
    pub values: f64,
    pub row_list: f64,
}

impl Read {
    pub fn of(topology: &Topology<'_>, id: NodeId, storage: Storage) -> Self {
        Self {
            kind: topology.graph[id].kind,
            rows: topology.rows(id),
            bands: topology.bands(id).collect(),
            storage,
            is_held: false,
        }
    }

    pub fn columns(&self) -> u64 {
        self.bands.iter().map(|band| band.width).sum()
    }

    /// The most rows and columns of it in a block of this shape. An extra axis is never cut.
    pub fn part_of(&self, block: BlockShape) -> BlockShape {
        BlockShape {
            rows: if self.kind.has_rows() { block.rows.min(self.rows) } else { self.rows },
            columns: if self.kind.has_columns() { block.columns } else { u64::MAX },
        }
    }

    /// What each of its bands takes in a block.
    pub fn block_bytes(&self, block: BlockShape) -> impl Iterator<Item = BlockBytes> {
        let BlockShape { rows, columns } = self.part_of(block);
        let is_buffered = self.storage.is_buffered() || self.storage.is_decoded;
        let is_listed = self.storage.is_input && self.storage.location == Location::Memory;
        self.bands.iter().map(move |band| {
            let row_bytes = band.width.min(columns).saturating_mul(band.value_bytes);
            let stride = if is_buffered { row_stride(row_bytes as usize) as f64 } else { 0.0 };
            let row_list = if is_listed { 16.0 * rows as f64 } else { 0.0 };
            BlockBytes { values: rows as f64 * stride, row_list }
        })
    }

    /// What a block takes that holds any one of its bands.
    pub fn widest_block_bytes(&self, block: BlockShape) -> BlockBytes {
        self.block_bytes(block).fold(BlockBytes::default(), |most, band| BlockBytes {
            values: most.values.max(band.values),
            row_list: most.row_list.max(band.row_list),
        })
    }
}

/// The bytes of a stack as sparse rows.
pub(super) fn sparse_bytes(rows: u64, columns: u64, density: f64) -> f64 {
    rows as f64 * (columns as f64 * density * SPARSE_VALUE_BYTES as f64 + SPARSE_ROW_BYTES as f64)
}
