//! How a staging shares out the budget, from the estimates of a table's size.

use aggplan_planner::{Constraints, Exec, Format, Location, Sequence, Staging};

use super::{Numberer, Spool};
use crate::{
    Runtime,
    table::{Feed, Shape, Triple},
};

/// For a dictionary of keys, or to sort entries.
const LEAST_SPARE_BYTES: u64 = 64 << 10;
/// A dictionary in which each row has a short key of its own needs no more.
const SPARE_BYTES_OF_A_KEY: u64 = 128;
/// To find the group of one key of an array.
const KEY_OPERATIONS: f64 = 8.0;

#[derive(Clone)]
pub(crate) struct Allowance {
    pub staging: Staging,
    /// The rows and the sparse entries that stay in memory. With more, they move to disk.
    pub rows: u64,
    pub entries: u64,
    /// For a dictionary of keys, or to sort entries.
    pub spare_bytes: u64,
    /// What the rows and the entries take in memory.
    pub room_bytes: u64,
}

/// What is to be staged.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'d> {
    pub feed: Option<&'d Feed>,
    /// An estimate.
    pub rows: u64,
    pub has_keys: bool,
}

impl Allowance {
    pub fn new(
        runtime: &Runtime,
        Demand { feed, rows, has_keys }: Demand<'_>,
        location: Location,
        (budget, constraints): (u64, &Constraints),
    ) -> Self {
        let source = feed.map_or_else(|| of_array(rows), |feed| feed.sequence(budget));
        let (stack_bytes, entries, to_sort) = match feed.map(|feed| (&feed.schema().shape, feed)) {
            None => (0, 0, 0),
            Some((Shape::Columns, feed)) => (8 * feed.projection.stack.len() as u64, 0, 0),
            Some((&Shape::Sparse { entries, is_ordered, .. }, _)) => {
                (8, entries, if is_ordered { 0 } else { entries })
            }
            Some((Shape::Tensors(entries), _)) => {
                (entries.iter().map(|it| it.bytes().next_multiple_of(8)).sum(), 0, 0)
            }
        };
        let numbers = feed.map_or(0, |feed| feed.projection.numbers.len() as u64);
        let row_bytes = stack_bytes + 8 * numbers + 4 * u64::from(has_keys);
        let bytes = |rows: u64, entries: u64| {
            rows.saturating_mul(row_bytes).saturating_add(entries.saturating_mul(12))
        };
        let room = |count: u64| {
            if location == Location::Memory { count.saturating_add(count / 8 + 1) } else { 0 }
        };
        let room_bytes = bytes(room(rows), room(entries));

        // The bits of the rows that are dropped are held twice.
        let buffers = (3 + numbers) * Spool::BUFFER_BYTES
            + u64::from(has_keys) * Numberer::BUFFER_BYTES
            + rows / 2;
        let mut staging = Staging {
            source,
            inputs: Vec::new(),
            location,
            bytes: bytes(rows, entries),
            threads: 1,
            peak_bytes: 0,
            is_done: false,
        };
        let most = if constraints.allow_exec(Exec::Threads) {
            runtime.0.threads.min(source.most_threads)
        } else {
            1
        };
        let possible = (1..=most)
            .filter(|&threads| threads == 1 || source.working_bytes(threads) <= budget / 2);
        let machine = runtime.0.machine.with_files(source.bytes);
        let seconds =
            |&threads: &usize| Staging { threads, ..staging.clone() }.seconds(&machine).to_bits();
        staging.threads = possible.min_by_key(seconds).unwrap_or(1);

        let held = room_bytes.saturating_add(buffers + source.working_bytes(staging.threads));
        let for_keys = rows
            .saturating_mul(SPARE_BYTES_OF_A_KEY)
            .saturating_add(source.bytes)
            .saturating_mul(has_keys.into());
        let wanted = for_keys.max(to_sort.saturating_mul(size_of::<Triple>() as u64));
        // Rows that stay in memory must not starve the dictionary, whose rounds cost far more.
        let least = if location == Location::Memory { wanted.min(budget / 2) } else { 0 };
        let spare_bytes = if wanted == 0 {
            0
        } else {
            wanted.min(budget.saturating_sub(held + 1024)).max(least).max(LEAST_SPARE_BYTES)
        };
        staging.peak_bytes = held.saturating_add(spare_bytes).div_ceil(1024).saturating_mul(1024);
        Self { staging, rows: room(rows), entries: room(entries), spare_bytes, room_bytes }
    }
}

/// The numbering of keys that are an array.
fn of_array(rows: u64) -> Sequence {
    Sequence {
        format: Format::Records,
        bytes: rows.saturating_mul(8),
        operations: rows as f64 * KEY_OPERATIONS,
        is_once: false,
        batch_rows: 1,
        most_threads: 1,
        working_bytes: [8 * Spool::BUFFER_BYTES, 0],
    }
}
