//! The sizes that the planner's estimates and the runtime's loops must agree on.

/// The most columns of a tile, and so of one aggregator that takes tiles.
pub const TILE_COLUMNS: usize = 512;
/// The most values of a tile. As f64 that is 32 KiB, so a few tiles stay in the nearest caches.
pub const TILE_VALUES: usize = 4096;
/// The columns of a leaf of a reduction within a row.
pub const LEAF_COLUMNS: usize = 4096;
/// The lanes of a reduction within a row, and the columns that a kernel takes in one step.
pub const LANES: usize = 16;
/// The bytes of the reduction of a part of one row.
pub const ROW_PARTIAL_BYTES: usize = 48;
/// The bytes through which a reader converts or reorders values.
pub const STAGING_BYTES: usize = 32 << 10;
/// A stored row or column up to this long is read whole, with its neighbors, even for a few of its
/// values: that is cheaper than a read for each.
pub const SHORT_RUN_BYTES: usize = 2 << 10;
/// How many tasks for each thread may be started and not yet combined.
pub const TASKS_IN_FLIGHT: usize = 2;

/// The rows of a tile that is this wide. A power of two, so tiles never cross a leaf.
pub fn tile_rows(columns: usize) -> usize {
    TILE_VALUES / columns.clamp(1, TILE_COLUMNS).next_power_of_two()
}

/// The rows of a leaf of a mergeable aggregate with this many columns in all.
///
/// Merging a state costs about as much as folding a row, so wide states get long leaves. A stack of
/// checkpoints is then one leaf, with one accumulator.
pub fn leaf_rows(columns: u64) -> u64 {
    (columns / 4).next_power_of_two().max(4096)
}

/// The bytes from one row to the next in a read buffer. Rows that are a large power of two apart
/// would fall into the same cache sets, so long ones get a spare line.
pub fn row_stride(row_bytes: usize) -> usize {
    if row_bytes >= 4096 { row_bytes.next_multiple_of(64).saturating_add(64) } else { row_bytes }
}
