//! How a staging shares out the budget, from the estimates of a table's size.

use aggplan_planner::{
    Constraints, Exec, Format, Location, Sequence, Splits, Staging, geometry::TASKS_IN_FLIGHT,
};

use super::Numberer;
use crate::{
    Runtime,
    storage::Spool,
    table::{Feed, Shape, Triple},
};

/// For a dictionary of keys, or to sort entries.
const LEAST_SPARE_BYTES: u64 = 64 << 10;
/// A dictionary in which each row has a short key of its own needs no more.
const SPARE_BYTES_OF_A_KEY: u64 = 128;
/// A dictionary is given no more unless the groups are known to be many, since other jobs wait for it.
/// It holds about five million short keys.
const AMPLE_SPARE_BYTES: u64 = 256 << 20;
/// To find the group of one key of an array.
const KEY_OPERATIONS: f64 = 20.0;
/// What any key takes more once the dictionary has left the caches.
const FAR_KEY_OPERATIONS: f64 = 30.0;
/// To add a key to the dictionary, and to put one off that does not fit.
const NEW_KEY_OPERATIONS: f64 = 500.0;
const PUT_OFF_OPERATIONS: f64 = 600.0;
/// About what a short key takes of a dictionary's room.
const BYTES_OF_A_KEY: u64 = 48;
/// The tasks of a survey, for each that a cluster runs at once.
const TASKS_OF_A_SLOT: u64 = 2;
/// A key of an array with its label, if it is a float that is written as text.
const BATCH_BYTES_OF_A_KEY: u64 = 96;
const MOST_KEYS_OF_A_BATCH: u64 = 16_384;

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
    /// An estimate, for the time that the keys take.
    pub groups: u64,
}

/// The sizes that follow from a [`Demand`].
#[derive(Default)]
struct StagedSize {
    /// What each row takes, beside its sparse entries.
    row_bytes: u64,
    entries: u64,
    /// The entries that must be sorted.
    unordered_entries: u64,
    /// The columns that are `per_row` inputs.
    number_columns: u64,
}

impl StagedSize {
    fn of(demand: Demand<'_>) -> Self {
        let mut size = demand.feed.map(Self::of_table).unwrap_or_default();
        if demand.has_keys {
            size.row_bytes += 4;
        }
        size
    }

    fn of_table(feed: &Feed) -> Self {
        let number_columns = feed.projection.numbers.len() as u64;
        let mut size = Self { row_bytes: 8 * number_columns, number_columns, ..Self::default() };
        match &feed.schema().shape {
            Shape::Columns => size.row_bytes += 8 * feed.projection.stack.len() as u64,
            Shape::Tensors(entries) => {
                size.row_bytes +=
                    entries.iter().map(|it| it.bytes().next_multiple_of(8)).sum::<u64>();
            }
            &Shape::Sparse { entries, is_ordered, .. } => {
                size.row_bytes += 8;
                size.entries = entries;
                size.unordered_entries = if is_ordered { 0 } else { entries };
            }
        }
        size
    }

    fn bytes(&self, rows: u64, entries: u64) -> u64 {
        rows.saturating_mul(self.row_bytes).saturating_add(entries.saturating_mul(12))
    }
}

impl Allowance {
    pub fn new(
        runtime: &Runtime,
        demand: Demand<'_>,
        location: Location,
        budget: u64,
        constraints: &Constraints,
    ) -> Self {
        let Demand { feed, rows, has_keys, .. } = demand;
        let source = feed.map_or_else(|| of_array(rows, budget), |feed| feed.sequence(budget));
        let size = StagedSize::of(demand);
        // An eighth more than the estimate.
        let room = |count: u64| {
            if location == Location::Memory { count.saturating_add(count / 8 + 1) } else { 0 }
        };
        let room_bytes = size.bytes(room(rows), room(size.entries));
        let serial = serial_staging(source, location, size.bytes(rows, size.entries));
        let may_use_threads = constraints.allow_exec(Exec::Threads);
        let threads = if may_use_threads { fastest_threads(runtime, &serial, budget) } else { 1 };

        // The bits of the rows that are dropped are held twice.
        let mut buffers = (3 + size.number_columns) * Spool::BUFFER_BYTES + rows / 2;
        let mut wanted = size.unordered_entries.saturating_mul(size_of::<Triple>() as u64);
        if has_keys {
            buffers += Numberer::BUFFER_BYTES;
            wanted = wanted.max(room_for_keys(demand, &source));
        }
        let held = room_bytes.saturating_add(buffers + source.working_bytes(threads));
        // Rows that stay in memory must not starve the dictionary, whose rounds cost far more.
        let least = if location == Location::Memory { wanted.min(budget / 2) } else { 0 };
        let spare_bytes = if wanted == 0 {
            0
        } else {
            wanted.min(budget.saturating_sub(held + 1024)).max(least).max(LEAST_SPARE_BYTES)
        };
        let peak_bytes = held.saturating_add(spare_bytes).div_ceil(1024).saturating_mul(1024);
        let mut staging = Staging { threads, peak_bytes, ..serial };
        if has_keys {
            add_numbering(runtime, demand, spare_bytes, &mut staging);
        }
        Self { staging, rows: room(rows), entries: room(size.entries), spare_bytes, room_bytes }
    }

    /// That of a survey of `demand`'s table. On a cluster, it has so many `splits`.
    pub fn of_survey(
        runtime: &Runtime,
        demand: Demand<'_>,
        splits: Option<Splits>,
        budget: u64,
        constraints: &Constraints,
    ) -> Self {
        let feed = demand.feed.expect("a survey is of a table");
        let source = Sequence { splits, ..feed.sequence(budget) };
        // The dictionary stays, so most of the budget is left to the passes.
        let wanted = room_for_keys(demand, &source);
        let spare_bytes =
            if demand.has_keys { wanted.min(budget / 4).max(LEAST_SPARE_BYTES) } else { 0 };
        let bytes = (demand.groups * BYTES_OF_A_KEY).min(spare_bytes);
        let mut staging =
            Staging { is_survey: true, ..serial_staging(source, Location::Memory, bytes) };
        let working_bytes = match splits.zip(runtime.0.cluster.as_ref()) {
            Some((splits, cluster)) => {
                staging.location = Location::Cluster;
                staging.threads =
                    splits.count.clamp(1, TASKS_OF_A_SLOT * cluster.profile.slots()) as usize;
                // The answers of the tasks, which are held twice, or on an executor its readings.
                let readings = u64::from(cluster.profile.cores) * source.working_bytes(1);
                (2 * spare_bytes).max(readings)
            }
            None => {
                if constraints.allow_exec(Exec::Threads) {
                    staging.threads = fastest_threads(runtime, &staging, budget);
                }
                source.working_bytes(staging.threads)
            }
        };
        staging.peak_bytes =
            (working_bytes + spare_bytes + Numberer::BUFFER_BYTES).next_multiple_of(1024);
        if demand.has_keys {
            add_numbering(runtime, demand, u64::MAX, &mut staging);
        }
        Self { room_bytes: staging.bytes, staging, rows: 0, entries: 0, spare_bytes }
    }
}

/// A staging on one thread that stores so many bytes. Its peak and its numbering are yet to be added.
fn serial_staging(source: Sequence, location: Location, bytes: u64) -> Staging {
    Staging {
        source,
        inputs: Vec::new(),
        is_survey: false,
        numbering: 0.0,
        location,
        bytes,
        threads: 1,
        peak_bytes: 0,
        is_done: false,
    }
}

/// What a dictionary could use.
fn room_for_keys(demand: Demand<'_>, source: &Sequence) -> u64 {
    let most = demand.rows.saturating_mul(SPARE_BYTES_OF_A_KEY).saturating_add(source.bytes);
    // A sample may miss half of the groups.
    most.min(AMPLE_SPARE_BYTES.max(demand.groups.saturating_mul(2 * SPARE_BYTES_OF_A_KEY)))
}

/// Adds what keys take if they have many groups, with this room for a dictionary.
fn add_numbering(runtime: &Runtime, demand: Demand<'_>, room: u64, staging: &mut Staging) {
    let rows = demand.rows as f64;
    let groups = demand.groups.max(1) as f64;
    let held = groups.min((room / BYTES_OF_A_KEY) as f64);
    if held * BYTES_OF_A_KEY as f64 > runtime.0.machine.cache_bytes {
        staging.source.operations += rows * FAR_KEY_OPERATIONS;
    }
    let put_off = rows * (1.0 - held / groups);
    staging.numbering = groups * NEW_KEY_OPERATIONS + put_off * PUT_OFF_OPERATIONS;
}

/// The number of threads with which a staging is fastest, among those that work in half of the budget.
fn fastest_threads(runtime: &Runtime, staging: &Staging, budget: u64) -> usize {
    let source = &staging.source;
    let most = runtime.0.threads.min(source.most_threads);
    let possible =
        (1..=most).filter(|&threads| threads == 1 || source.working_bytes(threads) <= budget / 2);
    let machine = runtime.0.machine.with_files(source.bytes);
    let seconds =
        |&threads: &usize| Staging { threads, ..staging.clone() }.seconds(&machine).to_bits();
    possible.min_by_key(seconds).unwrap_or(1)
}

/// The reading of keys that are an array.
fn of_array(rows: u64, budget: u64) -> Sequence {
    let batch_rows = (budget / 64 / BATCH_BYTES_OF_A_KEY).clamp(256, MOST_KEYS_OF_A_BATCH);
    let of_thread = (TASKS_IN_FLIGHT as u64 + 1) * BATCH_BYTES_OF_A_KEY * batch_rows;
    Sequence {
        format: Format::Records,
        bytes: rows.saturating_mul(8),
        operations: rows as f64 * KEY_OPERATIONS,
        is_once: false,
        is_counted: true,
        splits: None,
        batch_rows,
        most_threads: rows.div_ceil(batch_rows).max(1) as usize,
        working_bytes: [2 * Spool::BUFFER_BYTES, of_thread + Spool::BUFFER_BYTES],
    }
}
