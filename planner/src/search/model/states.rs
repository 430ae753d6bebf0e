//! What the reductions of a pass hold, added up from their descriptions.

use super::{calls::Call, region::Region};
use crate::{
    AggregateInfo, Op, ReducerInfo,
    geometry::{LEAF_COLUMNS, PRODUCT_TERMS, TILE_COLUMNS, leaf_rows, tile_rows},
    search::{moves::Space, reading::OBJECT_BYTES},
};

/// For the bookkeeping of the partial results of one tensor.
const TENSOR_BYTES: f64 = 192.0;

pub(in crate::search) struct States {
    /// The aggregators across rows, for each band.
    pub bands: Vec<BandStates>,
    /// Those of `per_row` values, as a band of one column.
    pub per_row: BandStates,
    pub reducers: Reducers,
}

pub(in crate::search) struct BandStates {
    pub width: u64,
    /// The rows of the shortest leaf that a mergeable aggregate can have, and of the longest that one has.
    pub shortest_leaf: u64,
    pub longest_leaf: u64,
    pub mergeable: Aggregators,
    /// Those of them that have groups, and the rows of the shortest leaf that one of those has.
    grouped: Aggregators,
    grouped_leaf: u64,
    /// Those that take all the rows.
    pub whole: Aggregators,
    pub in_place: Aggregators,
    /// Those of the mergeable ones that need no state if a block has all the rows.
    pub at_once: Aggregators,
}

/// Some aggregators of a band, added up.
#[derive(Default, Clone, Copy)]
pub(in crate::search) struct Aggregators {
    /// One for each group, and of those the ones that are allocated apart.
    pub count: f64,
    pub objects: f64,
    fixed_bytes: f64,
    column_bytes: f64,
    /// Of those, the bytes that one row is folded into.
    pub folded_bytes: f64,
    /// More for each column, if the rows are sparse.
    sparse_bytes: f64,
}

/// The reducers within rows, added up.
#[derive(Default)]
pub(in crate::search) struct Reducers {
    /// What they hold for each row of a stack, and for the `per_column` values that they reduce.
    pub of_row: ReducerBytes,
    of_vectors: ReducerBytes,
    /// Their packed partners, for each column.
    pub partner_bytes: f64,
    /// A block that cuts rows must be at least so wide.
    pub lanes: u64,
    /// How many have one result for each row, and how many one for each tensor.
    pub within_rows: usize,
    pub within_tensors: usize,
    /// The tensors of all of those.
    tensors: f64,
}

#[derive(Default, Clone, Copy)]
pub(in crate::search) struct ReducerBytes {
    open: f64,
    /// Of those, the bytes that each tile is folded into.
    pub folded: f64,
    /// The partial results of one leaf or one run.
    partial: f64,
    /// Those of all runs, until they are finished.
    totals: f64,
}

/// The partial results that are held at once while `count` are combined in a tree.
pub(super) fn depth(count: u64) -> f64 {
    f64::from(count.max(1).ilog2() + 1)
}

impl States {
    pub(super) fn of(space: &Space<'_>, region: &Region, calls: &[Call<'_>]) -> Self {
        let mut states = Self {
            bands: region
                .bands
                .iter()
                .map(|&width| BandStates::new(width, region.leaf_columns))
                .collect(),
            per_row: BandStates::new(1, 1),
            reducers: Reducers::default(),
        };
        for call in calls {
            if let Some(info) = call.reducer {
                states.reducers.add(call, info, region);
            } else if call.is_across_rows {
                for (band, info) in space.placement.infos(call.id).enumerate() {
                    match call.is_on_tiles {
                        true => states.bands[band].add(call, info, region.leaf_columns),
                        false => states.per_row.add(call, info, 1),
                    }
                }
            }
        }
        states
    }

    /// Each band, and then that of the `per_row` aggregates.
    pub fn all_bands(&self) -> impl Iterator<Item = &BandStates> {
        self.bands.iter().chain([&self.per_row])
    }

    /// Whether an aggregator needs all the rows in one task.
    pub fn has_whole(&self) -> bool {
        self.all_bands().any(|band| band.whole.count > 0.0)
    }

    /// What one task leaves to be combined.
    pub fn of_task(&self, region: &Region) -> f64 {
        if region.by_rows {
            let of_band =
                |band: &BandStates| band.mergeable.bytes(band.width) + band.whole.bytes(band.width);
            return self.all_bands().map(of_band).sum();
        }
        let Reducers { of_row, of_vectors, .. } = self.reducers;
        region.rows as f64 * of_row.partial
            + of_vectors.partial
            + self.reducers.count() as f64 * OBJECT_BYTES
    }
}

impl BandStates {
    /// `columns` are those of all bands.
    fn new(width: u64, columns: u64) -> Self {
        Self {
            width,
            shortest_leaf: leaf_rows(columns, None),
            longest_leaf: 0,
            mergeable: Aggregators::default(),
            grouped: Aggregators::default(),
            grouped_leaf: u64::MAX,
            whole: Aggregators::default(),
            in_place: Aggregators::default(),
            at_once: Aggregators::default(),
        }
    }

    fn add(&mut self, call: &Call<'_>, info: &AggregateInfo, columns_of_all_bands: u64) {
        let is_grouped = matches!(call.node.op, Op::AcrossRows { is_grouped: true, .. });
        let leaf = leaf_rows(
            columns_of_all_bands,
            is_grouped.then_some(call.node.breadth() / call.results as u64),
        );
        if info.mergeable {
            self.longest_leaf = self.longest_leaf.max(leaf);
        }
        // Without groups, an extra axis is more columns.
        let groups = if is_grouped { call.breadth / call.results } else { 1.0 };
        let columns = if is_grouped { 1.0 } else { call.node.breadth() as f64 / call.results };
        let strips = (columns / TILE_COLUMNS as f64).ceil();
        let column_bytes = if call.is_in_place { 0.0 } else { info.column_bytes as f64 * columns };
        // A product takes the rows of a narrow tile together, and other kernels as many as a wide tile has.
        let rows_at_once = tile_rows(self.width as usize).min(PRODUCT_TERMS);
        let folds_at_once = if call.has_weight_matrix {
            (rows_at_once / tile_rows(TILE_COLUMNS)) as f64
        } else {
            1.0
        };
        let own = Aggregators {
            count: strips * groups,
            objects: if info.holds_groups { strips } else { strips * groups },
            fixed_bytes: info.fixed_bytes as f64 * strips * groups,
            column_bytes: column_bytes * groups,
            folded_bytes: column_bytes / folds_at_once,
            sparse_bytes: info.sparse_bytes as f64 * groups,
        };
        match call.is_in_place {
            true => self.in_place.add(own),
            false if info.mergeable => self.mergeable.add(own),
            false => self.whole.add(own),
        }
        if is_grouped && info.mergeable {
            self.grouped.add(own);
            self.grouped_leaf = self.grouped_leaf.min(leaf);
        }
        if call.instruction.folds_at_once() {
            self.at_once.count += 1.0;
            self.at_once.folded_bytes += column_bytes;
        }
    }

    /// What the open leaves hold beside their states, if the rows are sparse.
    pub fn sparse_bytes(&self) -> f64 {
        self.width as f64 * (self.mergeable.sparse_bytes + self.whole.sparse_bytes)
    }

    /// The leaves that wait in their trees while so many rows of so many columns are folded.
    pub fn closed_bytes(&self, rows: u64, columns: u64, is_sparse: bool) -> f64 {
        let sparse_columns = if is_sparse { columns as f64 } else { 0.0 };
        let bytes = |of: &Aggregators| of.bytes(columns) + sparse_columns * of.sparse_bytes;
        let waiting = |leaf: u64| depth(rows.div_ceil(leaf)) - 1.0;
        let grouped = bytes(&self.grouped);
        let others = bytes(&self.mergeable) - grouped;
        grouped * waiting(self.grouped_leaf) + others * waiting(self.shortest_leaf)
    }
}

impl Aggregators {
    fn add(&mut self, more: Self) {
        self.count += more.count;
        self.objects += more.objects;
        self.fixed_bytes += more.fixed_bytes;
        self.column_bytes += more.column_bytes;
        self.folded_bytes += more.folded_bytes;
        self.sparse_bytes += more.sparse_bytes;
    }

    /// What they hold for so many columns.
    pub fn bytes(&self, columns: u64) -> f64 {
        let strips = columns.div_ceil(TILE_COLUMNS as u64) as f64;
        strips * (self.fixed_bytes + self.objects * OBJECT_BYTES)
            + columns as f64 * self.column_bytes
    }
}

impl Reducers {
    fn add(&mut self, call: &Call<'_>, info: &ReducerInfo, region: &Region) {
        let tensors = call.node.level.tensors() as f64;
        // The rows of a `per_column` value are its groups.
        let rows = if call.is_on_tiles { 1.0 } else { call.widest };
        let sum = if call.is_on_tiles { &mut self.of_row } else { &mut self.of_vectors };
        sum.open += rows * info.row_bytes as f64;
        if region.selects_at_once {
            sum.open += rows * info.bytes_at_once * call.longest as f64;
        }
        sum.folded += rows * info.folded_bytes as f64;
        sum.totals += rows * info.partial_bytes as f64 * tensors;
        if info.mergeable {
            sum.partial += rows * info.partial_bytes as f64;
        }
        self.partner_bytes += info.partner_bytes as f64;
        self.lanes = self.lanes.max(info.lanes);
        if call.node.op.is_within_tensors() {
            self.within_tensors += 1;
            self.tensors += tensors;
        } else {
            self.within_rows += 1;
        }
    }

    pub fn count(&self) -> usize {
        self.within_rows + self.within_tensors
    }

    /// What they hold while they reduce a run, with so many columns of their partners packed.
    pub fn running_bytes(&self, rows: u64, run_columns: u64, packed_columns: u64) -> f64 {
        let leaves = run_columns.div_ceil(LEAF_COLUMNS as u64);
        let digits = if leaves > 1 { depth(leaves) } else { 0.0 };
        let of = |bytes: ReducerBytes| bytes.open + digits * bytes.partial;
        rows as f64 * of(self.of_row)
            + of(self.of_vectors)
            + (packed_columns as f64 + 1.0) * self.partner_bytes
    }

    /// The partial results of all the runs of so many rows.
    pub fn total_bytes(&self, rows: u64) -> f64 {
        rows as f64 * self.of_row.totals + self.of_vectors.totals + self.tensors * TENSOR_BYTES
    }
}
