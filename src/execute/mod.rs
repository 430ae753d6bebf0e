//! Runs a plan: one round of the coordinator for each run of a plan node, and then one commit.
//!
//! A `Run` holds what outlives a round. A `Round` describes one sweep, its `Combiner` is the
//! master, and each `Sweeper` is a worker that takes blocks through the schedule.

mod across_rows;
mod cache;
mod call;
mod combiner;
mod delivery;
mod elementwise;
mod extra_axis;
mod loops;
mod non_finite;
mod pairwise;
mod positions;
mod registers;
mod resume;
mod round;
mod scalars;
mod scan;
mod sorter;
mod sparse;
mod store;
mod sweeper;
mod within_rows;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use aggplan_aggregators::{Buffer, Level, Registry, SparseRows};
use aggplan_planner::{Bytes, Constraint, Count, Domain, NodeId};
use itertools::Itertools;
pub(crate) use loops::LoopState;
pub(crate) use resume::RESUME_BYTES;
use resume::Saver;
use scalars::Scalars;
use store::Kept;

use crate::{
    Error, Outputs, Plan, Report, Result,
    coordinator::{Interceptor, Session, Statistics},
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
    writers: BTreeMap<usize, Writer<'r>>,
    warnings: Vec<String>,
    resumed_from: u64,
    spilled_bytes_read: AtomicU64,
    /// For each output that is not finite, the first place where.
    odd_results: Mutex<BTreeMap<usize, (usize, u64)>>,
    /// The first node for which an integer was rounded to an f64.
    rounds_integers: AtomicUsize,
}

/// What the attempts at a job have taken.
struct Spent {
    start: Instant,
    bytes_read: u64,
    iterations: u64,
}

pub(crate) fn run(plan: &Plan<'_>, interceptors: &[&dyn Interceptor]) -> Result<Outputs> {
    let is_described = plan.prepared().views.iter().flatten().any(|view| view.is_described());
    require!(!is_described, "a described source has no data, so its plan cannot run");
    let (statistics, saver) = (Statistics::new(), Saver::new(plan.prepared()));
    let own = saver.iter().map(|saver| saver as &dyn Interceptor).chain([&statistics as _]);
    let session = Session::new(&plan.runtime, interceptors.iter().copied().chain(own).collect());
    session.job(|| attempts(plan, &session, saver.as_ref(), &statistics))
}

fn attempts(
    first: &Plan<'_>,
    session: &Session<'_>,
    saver: Option<&Saver<'_>>,
    statistics: &Statistics,
) -> Result<Outputs> {
    let (runtime, job) = (&first.runtime, first.prepared().job);
    let mut spent = Spent { start: Instant::now(), bytes_read: 0, iterations: 0 };
    let (mut plan, mut constraints, mut pinned) =
        (first.clone(), job.constraints.clone(), job.pinned.as_ref());
    let (mut is_verified, mut warnings) = (false, Vec::new());
    saver.map_or(Ok(()), |saver| saver.open(session))?;
    loop {
        let (reservation, mut run, report_file) = session.barrier(|| {
            let reservation = runtime.0.budget.reserve(plan.peak_bytes(), || session.go_on())?;
            let run = Run::open(&plan, session, saver, is_verified)?;
            Ok::<_, Error>((
                reservation,
                run,
                job.report.as_deref().map(PendingFile::create).transpose()?,
            ))
        })?;
        let (chosen, earlier) = (&*plan.chosen, statistics.iterations());
        let values = chosen.passes().map(|pass| (chosen.statistics.extent(pass.domain), pass.runs));
        session.expect(
            values.map(|(it, runs)| (it.rows * it.columns()) as f64 * runs).sum::<f64>() as u64,
        );
        run.warnings.clone_from(&warnings);
        let Err(stop) = run.work(chosen, &chosen.work, (0, 0)) else {
            spent.iterations = statistics.iterations() - earlier;
            return run.commit(&plan, report_file, &spent);
        };
        (run.kept, run.caches, run.sparse, run.writers) = Default::default();
        let finite = if let Stop::Unsound(constraint) = stop {
            constraints.set(constraint);
            pinned = None;
            warnings.push(format!(
                "the plan could not take these values, so the job ran again under {constraint}"
            ));
            Some(plan.prepared().rows.finite.clone())
        } else {
            is_verified = true;
            non_finite::investigate(&run, stop)?
        };
        spent.bytes_read += run.bytes_read();
        drop((run, reservation));
        if let Some(finite) = finite {
            plan = Plan::new(
                runtime,
                Prepared::new(runtime, job, Some(finite), &constraints)?,
                pinned,
            )?;
        }
    }
}

impl<'r> Run<'r> {
    fn open(
        plan: &'r Plan<'r>,
        session: &'r Session<'r>,
        saver: Option<&'r Saver<'r>>,
        is_verified: bool,
    ) -> Result<Self> {
        let (prepared, registry) = (plan.prepared(), &plan.runtime.0.registry);
        let writers = prepared
            .outputs
            .iter()
            .map(|(&position, output)| Writer::open(output).map(|it| (position, it)));
        let inputs = prepared.problem.statistics.inputs.keys().copied();
        let sizes = prepared
            .views
            .iter()
            .map(|view| view.as_ref().map_or((0, 1), |it| (it.parts.len(), it.rows())));
        Ok(Self {
            prepared,
            registry,
            level: registry.level(),
            session,
            saver,
            unverified: inputs
                .filter(|&id| !is_verified && prepared.graph()[id].domain == Domain::Computed)
                .collect(),
            files: sizes
                .map(|(parts, rows)| (OpenFiles::new(parts), Selection::all(rows)))
                .collect(),
            kept: BTreeMap::new(),
            caches: BTreeMap::new(),
            sparse: None,
            scalars: Scalars::new(prepared.graph()),
            writers: writers.try_collect()?,
            warnings: Vec::new(),
            resumed_from: 0,
            spilled_bytes_read: AtomicU64::new(0),
            odd_results: Mutex::default(),
            rounds_integers: AtomicUsize::new(usize::MAX),
        })
    }

    /// The reader of a node that is an input.
    fn reader(&self, id: NodeId) -> Option<Reader<'_>> {
        let ((input, view), node) = (self.prepared.input(id)?, &self.prepared.graph()[id]);
        let (files, all) = &self.files[input];
        let selection = if node.kind.has_rows() { self.prepared.rows.of(node.domain) } else { all };
        Some(Reader { view, files, selection, level: self.level })
    }

    fn bytes_read(&self) -> u64 {
        let counts = self.files.iter().map(|(files, _)| &files.bytes_read);
        counts.chain([&self.spilled_bytes_read]).map(|count| count.load(Relaxed)).sum()
    }

    /// Nothing is renamed until everything is written and synced.
    fn commit(
        self,
        plan: &Plan<'_>,
        report_file: Option<PendingFile>,
        spent: &Spent,
    ) -> Result<Outputs> {
        for (view, (files, _)) in self.prepared.views.iter().zip(&self.files) {
            view.as_ref().map_or(Ok(()), |view| files.verify(&view.parts))?;
        }
        let mut report = self.report(plan, spent);
        let (mut files, mut outputs) = (Vec::new(), Vec::new());
        for writer in self.writers.into_values() {
            let (written, in_memory) = writer.finish()?;
            files.extend(written);
            outputs.extend(in_memory);
        }
        files.iter().try_for_each(PendingFile::sync)?;
        report.seconds = spent.start.elapsed().as_secs_f64();
        if let Some(file) = report_file {
            file.write(0, report.to_json().as_bytes())?;
            file.sync()?;
            files.push(file);
        }
        self.session.go_on()?;
        files.into_iter().try_for_each(PendingFile::commit)?;
        Ok(Outputs { outputs, report })
    }

    fn report(&self, plan: &Plan<'_>, spent: &Spent) -> Report {
        let (prepared, finite) = (self.prepared, &self.prepared.rows.finite);
        let dropped = finite
            .left_out()
            .take(MOST_NAMED_ROWS)
            .map(|row| prepared.stack().row_name(row))
            .collect_vec();
        let mut warnings = [&prepared.warnings[..], &self.warnings].concat();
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
        let to_resume = self.saver.map_or(0, |saver| saver.bytes_read.load(Relaxed));
        Report {
            seconds: 0.0,
            bytes_read: spent.bytes_read + to_resume + self.bytes_read(),
            iterations: self.resumed_from + spent.iterations,
            resumed_from: self.resumed_from,
            dropped,
            dropped_count: finite.left_out_count(),
            warnings,
            plan: plan.chosen.clone(),
        }
    }
}

/// For what can be as large as the budget, which may be more than the system gives.
pub(crate) fn allocate(bytes: u64) -> Result<Buffer> {
    usize::try_from(bytes).ok().and_then(Buffer::try_zeroed).ok_or_else(|| refused_memory(bytes))
}

fn refused_memory(bytes: u64) -> Error {
    Error::System(format!("the system refused {} of memory; lower --memory", Bytes(bytes)))
}
