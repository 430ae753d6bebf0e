//! Runs a plan: one round of the coordinator for each of its nodes, and then one commit.
//!
//! A `Run` holds what outlives a round. A `Round` describes one sweep, its `Combiner` is the
//! master, and each `Sweeper` is a worker that takes blocks through the schedule.

mod accumulate;
mod call;
mod combiner;
mod delivery;
mod elementwise;
mod non_finite;
mod pairwise;
mod registers;
mod round;
mod scalars;
mod store;
mod sweeper;

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use aggplan_aggregators::{Buffer, Level, Registry};
use aggplan_planner::{Bytes, Count, NodeId};
use itertools::Itertools;
use scalars::Scalars;
use store::Kept;

use crate::{
    Error, Monitor, Outputs, Plan, Report, Result,
    error::require,
    prepare::Prepared,
    runtime::lock,
    sink::{PendingFile, Writer},
    source::{OpenFiles, Reader, Selection},
};

const MOST_NAMED_ROWS: usize = 10_000;

/// Why an attempt ended early.
pub(crate) enum Stop {
    Failed(Error),
    /// An input may hold a NaN or an infinity. If none does, this is the error, or all is well.
    Suspect(Option<Error>),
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
    monitor: &'r Monitor,
    /// Whether a scan of the inputs has found every value finite.
    is_verified: bool,
    /// For each of the program's inputs.
    files: Vec<OpenFiles>,
    one_row: Selection,
    kept: BTreeMap<NodeId, Kept>,
    scalars: Scalars,
    writers: BTreeMap<usize, Writer<'r>>,
    /// For each output that is not finite, the first place where.
    odd_results: Mutex<BTreeMap<usize, (usize, u64)>>,
    /// The first node for which an integer was rounded to an f64.
    rounds_integers: AtomicUsize,
}

pub(crate) fn run(plan: &Plan<'_>, monitor: &Monitor) -> Result<Outputs> {
    let start = Instant::now();
    let is_described = plan.prepared.views.iter().flatten().any(|view| view.is_described());
    require!(!is_described, "a described source has no data, so its plan cannot run");
    let (mut replanned, mut is_verified, mut bytes_read) = (None, false, 0);
    loop {
        let plan = replanned.as_ref().unwrap_or(plan);
        let reservation = plan.runtime.0.budget.reserve(plan.peak_bytes(), monitor)?;
        let mut run = Run::open(plan, monitor, is_verified)?;
        let report_file =
            plan.prepared.job.report.as_deref().map(PendingFile::create).transpose()?;
        let stop = match run.rounds(plan) {
            Ok(()) => return run.commit(plan, report_file, start, bytes_read),
            Err(stop) => stop,
        };
        (run.kept, run.writers) = Default::default();
        let finite = non_finite::investigate(&run, stop)?;
        (is_verified, bytes_read) = (true, bytes_read + run.bytes_read());
        drop((run, reservation));
        if let Some(finite) = finite {
            let prepared = Prepared::new(&plan.runtime, plan.prepared.job, Some(finite))?;
            replanned = Some(Plan::best(&plan.runtime, prepared)?);
        }
    }
}

impl<'r> Run<'r> {
    fn open(plan: &'r Plan<'r>, monitor: &'r Monitor, is_verified: bool) -> Result<Self> {
        let (prepared, registry) = (&*plan.prepared, &plan.runtime.0.registry);
        let writers = prepared
            .outputs
            .iter()
            .map(|(&position, output)| Writer::open(output).map(|it| (position, it)));
        Ok(Self {
            prepared,
            registry,
            level: registry.level(),
            monitor,
            is_verified,
            files: prepared
                .views
                .iter()
                .map(|view| OpenFiles::new(view.as_ref().map_or(0, |it| it.parts.len())))
                .collect(),
            one_row: Selection::all(1),
            kept: BTreeMap::new(),
            scalars: Scalars::new(prepared.graph()),
            writers: writers.try_collect()?,
            odd_results: Mutex::default(),
            rounds_integers: AtomicUsize::new(usize::MAX),
        })
    }

    fn rounds(&mut self, plan: &Plan<'_>) -> Result<(), Stop> {
        let extents = plan.chosen.passes().map(|pass| plan.chosen.statistics.extent(pass.domain));
        self.monitor.begin(extents.map(|it| it.rows * it.columns()).fold(0, u64::saturating_add));
        self.settle_scalars()?;
        for node in &plan.chosen.nodes {
            let (kept, scalars) = round::run(self, node, &plan.runtime)?;
            self.kept.extend(kept);
            self.kept.retain(|id, _| !node.releases.contains(id));
            self.scalars.extend(scalars);
            self.settle_scalars()?;
        }
        Ok(())
    }

    /// The reader of a node that is an input.
    fn reader(&self, id: NodeId) -> Option<Reader<'_>> {
        let ((input, view), node) = (self.prepared.input(id)?, &self.prepared.graph()[id]);
        let selection =
            if node.kind.has_rows() { self.prepared.rows.of(node.domain) } else { &self.one_row };
        Some(Reader { view, files: &self.files[input], selection, level: self.level })
    }

    fn bytes_read(&self) -> u64 {
        self.files.iter().map(|files| files.bytes_read.load(Relaxed)).sum()
    }

    /// Nothing is renamed until everything is written and synced.
    fn commit(
        self,
        plan: &Plan<'_>,
        report_file: Option<PendingFile>,
        start: Instant,
        bytes_read: u64,
    ) -> Result<Outputs> {
        for (view, files) in self.prepared.views.iter().zip(&self.files) {
            view.as_ref().map_or(Ok(()), |view| files.verify(&view.parts))?;
        }
        let mut report = self.report(plan, bytes_read);
        let (mut files, mut outputs) = (Vec::new(), Vec::new());
        for writer in self.writers.into_values() {
            let (written, in_memory) = writer.finish()?;
            files.extend(written);
            outputs.extend(in_memory);
        }
        files.iter().try_for_each(PendingFile::sync)?;
        report.seconds = start.elapsed().as_secs_f64();
        if let Some(file) = report_file {
            file.write(0, report.to_json().as_bytes())?;
            file.sync()?;
            files.push(file);
        }
        self.monitor.go_on()?;
        files.into_iter().try_for_each(PendingFile::commit)?;
        Ok(Outputs { outputs, report })
    }

    fn report(&self, plan: &Plan<'_>, earlier_bytes: u64) -> Report {
        let (prepared, finite) = (self.prepared, &self.prepared.rows.finite);
        let dropped = finite
            .left_out()
            .take(MOST_NAMED_ROWS)
            .map(|row| prepared.stack().row_name(row))
            .collect_vec();
        let mut warnings = [&prepared.warnings[..], &self.scalars.warnings].concat();
        if let count @ 1.. = finite.left_out_count() {
            let (names, more) =
                (dropped.iter().take(10).join(", "), if count > 10 { ", ..." } else { "" });
            warnings.push(format!(
                "dropped {} with a NaN or an infinity: {names}{more}",
                Count(count).of("row")
            ));
        }
        for (position, &(band, column)) in lock(&self.odd_results).iter() {
            let output = &prepared.outputs[position];
            let place = output.layout.place(band, column);
            warnings
                .push(format!("the output `{}` holds a NaN or an infinity{place}", output.name));
        }
        if let id @ ..usize::MAX = self.rounds_integers.load(Relaxed) {
            let label = prepared.graph().label(id);
            warnings.push(format!(
                "`{label}` takes integers past 2^53 as f64, so results may not be exact"
            ));
        }
        let (bytes_read, dropped_count) =
            (earlier_bytes + self.bytes_read(), finite.left_out_count());
        Report {
            seconds: 0.0,
            bytes_read,
            dropped,
            dropped_count,
            warnings,
            plan: plan.chosen.clone(),
        }
    }
}

/// For what can be as large as the budget, which may be more than the system gives.
pub(crate) fn allocate(bytes: u64) -> Result<Buffer> {
    let refused =
        || Error::System(format!("the system refused {} of memory; lower --memory", Bytes(bytes)));
    usize::try_from(bytes).ok().and_then(Buffer::try_zeroed).ok_or_else(refused)
}
