//! The sizes that the planner's estimates and the runtime's loops must agree on.

use crate::{Format, Order, dense::MOST_PAIRED_GROUPS};

const _: () = assert!(MOST_PAIRED_GROUPS == TILE_COLUMNS as u64);

/// The most columns of a tile, and so of one aggregator that takes tiles.
pub const TILE_COLUMNS: usize = 1024;
/// The most values of a tile. As f64 that is 64 KiB, so a few tiles stay in the nearest caches.
pub const TILE_VALUES: usize = 8192;
/// The values that go through a chain at once. As f64 that is 4 KiB, so a chain stays in the first cache.
pub const STRIP_VALUES: usize = 512;
/// Shorter rows are not worth a chain.
pub const LEAST_STRIP_VALUES: usize = 128;
/// The columns of a leaf of a reduction within a row.
pub const LEAF_COLUMNS: usize = 4096;
/// The columns that a kernel takes in one step.
pub const LANES: usize = 16;
/// The bytes through which a reader converts or reorders values.
pub const CONVERSION_BYTES: usize = 32 << 10;
/// A stored row or column up to this long is read whole, with its neighbors, even for a few of its
/// values: that is cheaper than a read for each.
pub const SHORT_RUN_BYTES: usize = 2 << 10;
/// The bytes of a value of a sparse row, with its column.
pub const SPARSE_VALUE_BYTES: usize = 12;
/// The further bytes of a sparse row.
pub const SPARSE_ROW_BYTES: usize = 8;
/// About how many values are read at once to fill a cache.
const FILL_VALUES: u64 = 1 << 14;
/// More rows than any stack has.
pub const ONE_LEAF: u64 = 1 << 62;
/// The most rows of a sum or a mean that needs no state.
pub const MOST_ROWS_AT_ONCE: u64 = 256;
/// The most operands of an instruction that are widened at once.
pub const WIDENED_OPERANDS: usize = 3;
/// The columns that an aggregate across an extra axis takes at once.
pub const ACROSS_EXTRA_COLUMNS: usize = 256;
/// The most that a product of tiles allocates, to widen them.
pub const PRODUCT_BYTES: usize = 120 << 10;
/// The rows that a product of tiles takes for each load and store of its sums.
pub const PRODUCT_TERMS: usize = 64;
/// How many tasks for each thread may be started and not yet combined.
pub const TASKS_IN_FLIGHT: usize = 2;

/// The rows of a tile that is this wide. A power of two, so tiles never cross a leaf.
pub fn tile_rows(columns: usize) -> usize {
    TILE_VALUES / columns.clamp(1, TILE_COLUMNS).next_power_of_two()
}

/// Whether so many rows fit in one tile, however wide it is.
pub fn fit_in_one_tile(rows: u64) -> bool {
    (1..=tile_rows(TILE_COLUMNS) as u64).contains(&rows)
}

/// The rows of a leaf of a mergeable aggregate with this many columns in all, and perhaps groups.
///
/// Merging a state costs about as much as folding a row, so wide states get long leaves. A stack of
/// checkpoints is then one leaf, with one accumulator.
pub fn leaf_rows(columns: u64, groups: Option<u64>) -> u64 {
    let cells = columns.saturating_mul(groups.unwrap_or(1));
    // A row is folded into one group, and a merge goes through all of them. Very many groups get only a
    // few rows each, so that threads still have leaves to share.
    let of_groups = |groups: u64| {
        groups.saturating_mul(64).clamp(1 << 14, 1 << 18).max(groups.saturating_mul(4))
    };
    let least = groups.map_or(4096, of_groups);
    (cells / 4).max(least).min(ONE_LEAF).next_power_of_two()
}

/// The rows and columns that are read at once to fill a cache, or to be made sparse.
pub fn fill_block(rows: u64, columns: u64, order: Order, format: Format) -> (u64, u64) {
    let width = match (format, order) {
        (Format::Sparse, _) => columns,
        (_, Order::Columns) => (FILL_VALUES / rows.clamp(1, 1024)).min(columns),
        _ => columns.min(FILL_VALUES),
    };
    ((FILL_VALUES / width.max(1)).clamp(1, rows.max(1)), width.max(1))
}

/// The bytes from one row to the next in a read buffer. Rows that are a large power of two apart
/// would fall into the same cache sets, so long ones get a spare line.
pub fn row_stride(row_bytes: usize) -> usize {
    if row_bytes >= 4096 { row_bytes.next_multiple_of(64).saturating_add(64) } else { row_bytes }
}
