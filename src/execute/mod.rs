//! Runs a plan: one round of the coordinator for each run of a plan node, and then one commit.
//!
//! A `Run` holds what outlives a round. A `Round` describes one sweep, its `Combiner` is the
//! master, and each `Sweeper` is a worker that takes blocks through the schedule.

mod across_rows;
mod attempts;
mod cache;
mod call;
mod combiner;
mod commit;
mod copying;
mod delivery;
mod elementwise;
mod extra_axis;
mod groups;
mod kth;
mod loops;
mod non_finite;
mod pairwise;
mod positions;
mod registers;
pub(crate) mod remote;
mod resume;
mod round;
mod scalars;
mod scan;
mod sorter;
mod sparse;
mod stopwatch;
mod store;
mod stream;
mod sweeper;
mod within_rows;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use aggplan_aggregators::{Buffer, Level, Registry, internal::SparseRows};
use aggplan_planner::{Constraint, Domain, NodeId, Op};
pub(crate) use attempts::run;
pub(crate) use loops::LoopState;
pub(crate) use resume::RESUME_BYTES;
use resume::Saver;
use scalars::Scalars;
use stopwatch::Stopwatch;
use store::{Filling, Kept};

use crate::{
    Error, Result,
    coordinator::Session,
    prepare::Prepared,
    sink::Writer,
    stage::Stager,
    storage::OpenFiles,
    table::{Dropped, Findings},
    tensors::{Block, Reader, Selection},
};

/// Why an attempt ended early.
pub(crate) enum Stop {
    Failed(Error),
    /// An input may hold a NaN or an infinity. If none does, this is the error, or all is well.
    Suspect(Option<Error>),
    /// These values need a plan under this constraint: one without a rewrite, or a dense one.
    Unsound(Constraint),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// One attempt at a plan.
struct Run<'r> {
    prepared: &'r Prepared<'r>,
    registry: &'r Registry,
    level: Level,
    session: &'r Session<'r>,
    saver: Option<&'r Saver<'r>>,
    /// The inputs that are not yet known to be finite.
    unverified: BTreeSet<NodeId>,
    /// For each of the program's inputs, its files and all its rows.
    files: Vec<(OpenFiles, Selection)>,
    kept: BTreeMap<NodeId, Kept>,
    caches: BTreeMap<NodeId, Kept>,
    /// The first rows of the stack that is made sparse.
    sparse: Option<SparseRows>,
    scalars: Scalars,
    cluster_copy: Option<remote::HeldCopy>,
    writers: BTreeMap<usize, Writer>,
    /// On an executor, its task's part of each output node, in place of the writers.
    outbox: BTreeMap<NodeId, Filling>,
    /// Stores the carried tensors of the rows that a pass takes straight from the table.
    carried: Mutex<Option<Stager>>,
    /// The rows that the table's last reading dropped.
    dropped: Mutex<Dropped>,
    /// What else it found.
    findings: Mutex<Findings>,
    warnings: Vec<String>,
    resumed_from: u64,
    stopwatch: Stopwatch,
    /// Of spilled values, and of a table.
    other_bytes_read: AtomicU64,
    /// For each output that is not finite, the first place where.
    odd_results: Mutex<BTreeMap<usize, (usize, u64)>>,
    /// The first node for which an integer was rounded to an f64.
    rounds_integers: AtomicUsize,
}

impl<'r> Run<'r> {
    fn new(
        prepared: &'r Prepared<'r>,
        session: &'r Session<'r>,
        saver: Option<&'r Saver<'r>>,
        is_verified: bool,
    ) -> Self {
        let (registry, inputs) =
            (&session.runtime.0.registry, prepared.problem.statistics.inputs.keys().copied());
        let sizes = prepared
            .views
            .iter()
            .map(|view| view.as_ref().map_or((0, 1), |it| (it.file_count(), it.rows())));
        Self {
            prepared,
            registry,
            level: registry.level(),
            session,
            saver,
            unverified: inputs
                .filter(|&id| {
                    !is_verified
                        && !prepared.is_screened(id)
                        && (prepared.graph()[id].domain == Domain::Computed
                            || prepared
                                .bands(id)
                                .into_iter()
                                .any(|band| prepared.types.of(id, band).is_float()))
                })
                .collect(),
            files: sizes
                .map(|(parts, rows)| (OpenFiles::new(parts), Selection::all(rows)))
                .collect(),
            kept: BTreeMap::new(),
            caches: BTreeMap::new(),
            sparse: None,
            scalars: Scalars::new(prepared.graph()),
            cluster_copy: None,
            writers: BTreeMap::new(),
            outbox: BTreeMap::new(),
            carried: Mutex::default(),
            dropped: prepared
                .route
                .rows
                .as_ref()
                .map(|staged| staged.dropped.clone())
                .unwrap_or_default()
                .into(),
            findings: Mutex::new(
                prepared.route.rows.as_ref().map(|it| it.findings.clone()).unwrap_or_default(),
            ),
            warnings: Vec::new(),
            resumed_from: 0,
            stopwatch: Stopwatch::default(),
            other_bytes_read: AtomicU64::new(0),
            odd_results: Mutex::default(),
            rounds_integers: AtomicUsize::new(usize::MAX),
        }
    }

    /// The reader of a node that is an input.
    fn reader(&self, id: NodeId) -> Option<Reader<'_>> {
        let ((input, view), node) = (self.prepared.input(id)?, &self.prepared.graph()[id]);
        let (files, all) = &self.files[input];
        let selection = if node.kind.has_rows() { self.prepared.rows.of(node.domain) } else { all };
        Some(Reader { view, files, selection, level: self.level })
    }

    /// Fetches some rows and columns of a value from wherever they are nearest.
    fn fetch<'b>(
        &'b self,
        id: NodeId,
        band: usize,
        (rows, columns): (Range<u64>, Range<u64>),
        block: &mut Block<'b>,
        staging: &mut Buffer,
    ) -> Result<()> {
        let cache = || self.caches.get(&id).filter(|cache| cache.has(band, &rows, &columns));
        match self.kept.get(&id).or_else(cache) {
            Some(copy) => copy.fetch(self, band, (rows, columns), block),
            None => self
                .reader(id)
                .expect("what is read is kept or an input")
                .fetch(band, rows, columns, block, staging),
        }
    }

    fn writer(&self, output: NodeId) -> &Writer {
        let Op::Output(position) = self.prepared.graph()[output].op else {
            unreachable!("only outputs are written")
        };
        &self.writers[&position]
    }

    fn bytes_read(&self) -> u64 {
        let counts = self.files.iter().map(|(files, _)| &files.bytes_read);
        counts.chain([&self.other_bytes_read]).map(|count| count.load(Relaxed)).sum()
    }
}
