//! Takes a job from its plan to its outputs. It plans again after a staging, after dropping rows, and
//! when the values turn out to need another format or form.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use aggplan_planner::{Domain, Location, Part};
use itertools::Itertools;

use super::{
    Run, Stop,
    commit::{Ending, Spent},
    loops::BEFORE_COMMIT,
    non_finite,
    resume::Saver,
};
use crate::{
    Meter, Outputs, PinnedPlan, Plan, Result,
    coordinator::{Interceptor, Session, Statistics},
    error::require,
    prepare::{Prepared, Setup},
    runtime::{Reservation, lock},
    sink::{PendingFile, Writer},
    stage::{Allowance, Demand, Numberer, Route, Stager},
    storage::OpenFiles,
    tensors::{Reader, Selection},
};

pub(crate) fn run(plan: &Plan<'_>, interceptors: &[&dyn Interceptor]) -> Result<Outputs> {
    let prepared = plan.prepared();
    let mut views = prepared
        .views
        .iter()
        .enumerate()
        .filter(|it| !prepared.setup.intake.feeds(it.0))
        .filter_map(|it| it.1.as_ref());
    require!(
        !views.any(|view| view.is_described()),
        "a described source has no data, so its plan cannot run"
    );
    let (statistics, saver) = (Statistics::new(), Saver::new(prepared.job));
    let own = saver.iter().map(|saver| saver as &dyn Interceptor).chain([&statistics as _]);
    let session = Session::new(&plan.runtime, interceptors.iter().copied().chain(own).collect());
    let attempts = Attempts {
        session: &session,
        saver: saver.as_ref(),
        statistics: &statistics,
        pinned: prepared.job.pinned.as_ref(),
        reservation: None,
        spent: Spent {
            start: Instant::now(),
            bytes_read: 0,
            iterations: 0,
            stopwatch: Default::default(),
            warnings: Vec::new(),
        },
    };
    session.job(|| attempts.run(plan.clone()))
}

struct Attempts<'a> {
    session: &'a Session<'a>,
    saver: Option<&'a Saver<'a>>,
    statistics: &'a Statistics,
    pinned: Option<&'a PinnedPlan>,
    reservation: Option<Reservation<'a>>,
    spent: Spent,
}

impl<'a> Attempts<'a> {
    /// It keeps what it has if that is enough, and holds nothing while it waits for more.
    fn reserve(&mut self, plan: &Plan<'_>) -> Result<()> {
        self.reservation.take_if(|held| held.bytes < plan.peak_bytes());
        if self.reservation.is_none() {
            self.reservation = Some(
                self.session
                    .runtime
                    .0
                    .budget
                    .reserve(plan.peak_bytes(), || self.session.go_on())?,
            );
        }
        Ok(())
    }

    fn verify_checksums(&mut self, prepared: &Prepared<'_>) -> Result<()> {
        let parts = prepared.setup.intake.models.inputs.values().flat_map(|it| it.parts.iter());
        parts.flat_map(|part| part.unverified.iter()).try_for_each(|member| {
            member.read_whole(|piece| {
                self.spent.bytes_read += piece.len() as u64;
                self.session.go_on()
            })
        })
    }

    fn run(mut self, mut plan: Plan<'_>) -> Result<Outputs> {
        let (session, mut is_verified, mut warnings) = (self.session, false, Vec::new());
        self.verify_checksums(plan.prepared())?;
        plan = self.staged(plan)?;
        if let Some(saver) = self.saver {
            self.spent.warnings = saver.open(session, plan.prepared())?;
        }
        loop {
            let (prepared, chosen, earlier) =
                (plan.prepared(), &*plan.chosen, self.statistics.iterations());
            let (mut run, ending) = session.barrier(|| self.open(&plan, is_verified))?;
            run.warnings.clone_from(&warnings);
            let Err(stop) = run.all_work(chosen) else {
                self.spent.iterations = self.statistics.iterations() - earlier;
                self.carry(&mut run)?;
                return run.commit(&plan, ending, &self.spent);
            };
            (run.kept, run.caches, run.sparse, run.writers) = Default::default();
            let (mut setup, mut route) = (prepared.setup.clone(), prepared.route.clone());
            let is_changed = if let Stop::Unsound(constraint) = stop {
                setup.constraints.set(constraint);
                self.pinned = None;
                warnings.push(format!(
                    "the plan could not take these values, so the job ran again under {constraint}"
                ));
                true
            } else {
                is_verified = true;
                let finite = non_finite::investigate(&run, stop)?;
                // A key that only dropped rows have is no group.
                route.keys.take_if(|_| {
                    finite.is_some()
                        && setup.intake.keys.is_some_and(|keys| !setup.intake.feeds(keys))
                });
                finite.map(|finite| setup.finite = Some(finite)).is_some()
            };
            self.spent.bytes_read += run.bytes_read();
            drop((run, ending));
            if is_changed {
                drop(plan);
                plan = Plan::again(&setup, route, None, self.pinned)
                    .and_then(|plan| self.staged(plan))?;
            }
        }
    }

    fn open<'r>(&mut self, plan: &'r Plan<'r>, is_verified: bool) -> Result<(Run<'r>, Ending<'r>)>
    where
        'a: 'r,
    {
        self.reserve(plan)?;
        let (prepared, session) = (plan.prepared(), self.session);
        let mut run = Run::new(prepared, session, self.saver, is_verified);
        let writers = prepared.outputs.iter().map(|(&at, output)| {
            Writer::open(output, &session.runtime.0.temp_dir).map(|it| (at, it))
        });
        run.writers = writers.try_collect()?;
        if let Some(feed) = prepared.setup.intake.feed.as_ref().filter(|_| prepared.is_direct()) {
            // A stream could not be read again after a false suspicion.
            if run.is_watching() {
                non_finite::investigate(&run, Stop::Suspect(None))?;
            }
            run.unverified.clear();
            if !prepared.layout.swept(Domain::Carried).is_empty() {
                let (demand, setup) =
                    (Demand { feed: Some(feed), rows: 0, has_keys: false }, &prepared.setup);
                let allowance = Allowance::new(
                    session.runtime,
                    demand,
                    Location::Disk,
                    setup.budget,
                    &setup.constraints,
                );
                let mut stager = Stager::new(session, feed, prepared.job.non_finite, &allowance)?;
                let is_computed = |segment: &&crate::layout::Segment| {
                    prepared.layout.bands[segment.band].domain == Domain::Computed
                };
                stager.skipped = prepared
                    .layout
                    .segments
                    .iter()
                    .filter(is_computed)
                    .map(|segment| segment.position)
                    .collect();
                run.carried = Some(stager).into();
            }
        }
        let report_file = prepared.job.report.as_deref().map(PendingFile::create).transpose()?;
        let temporaries = run
            .writers
            .values()
            .flat_map(Writer::temporaries)
            .chain(report_file.iter().map(PendingFile::temporary));
        let round = prepared
            .job
            .state
            .as_ref()
            .map(|state| state.begin(&prepared.job.program, temporaries))
            .transpose()?;
        Ok((run, Ending { report_file, round }))
    }

    /// Runs the stagings that a plan waits for, and plans again after each.
    fn staged<'j>(&mut self, mut plan: Plan<'j>) -> Result<Plan<'j>> {
        while plan.prepared().awaits_staging() {
            let (session, prepared) = (self.session, plan.prepared());
            session.barrier(|| {
                // An output that cannot be written is refused before the work.
                prepared
                    .outputs
                    .values()
                    .flat_map(|output| &output.sinks)
                    .try_for_each(|sink| sink.pending().map(drop))?;
                prepared
                    .job
                    .report
                    .iter()
                    .try_for_each(|path| PendingFile::create(path).map(drop))?;
                self.reserve(&plan)
            })?;
            let share = plan.chosen.staging_seconds / plan.chosen.cost.seconds;
            session.progress.allot(share, BEFORE_COMMIT);
            let (start, earlier) = (self.spent.stopwatch.begin(), self.spent.bytes_read);
            let (setup, route) = (prepared.setup.clone(), self.stage(prepared)?);
            self.spent.stopwatch.end(Part::Staging, start, self.spent.bytes_read - earlier);
            plan = Meter::set_aside(|| {
                drop(plan);
                Plan::again(&setup, route, None, self.pinned)
            })?;
        }
        Ok(plan)
    }

    fn stage(&mut self, prepared: &Prepared<'_>) -> Result<Route> {
        let (session, Setup { runtime, job, intake, .. }) = (self.session, &prepared.setup);
        let allowance = prepared.allowance.as_ref().expect("a staging has one");
        if let Some(feed) = intake.feed.as_ref().filter(|_| prepared.is_estimate()) {
            let reading = feed.reading(runtime, job.value_rules(), &prepared.usage);
            let route = Stager::run(session, feed, &reading, allowance)?;
            self.spent.bytes_read += reading.bytes_read.into_inner();
            return Ok(route);
        }
        let input = intake.keys.expect("what is left to stage is keys");
        let view = prepared.views[input].as_ref().expect("keys are data");
        let (files, selection) = (&OpenFiles::new(view.file_count()), &Selection::all(view.rows()));
        let mut numberer =
            Numberer::new(allowance.rows, allowance.spare_bytes, &runtime.0.temp_dir)?;
        session.progress.expect(view.rows());
        numberer.push_array(
            session,
            Reader { view, files, selection, level: runtime.0.registry.level() },
            &prepared.rows.finite,
        )?;
        files.verify()?;
        self.spent.bytes_read += files.bytes_read.load(Relaxed);
        let keys = numberer.finish(session, [job.program.inputs()[input].name.clone()].into())?;
        Ok(Route { keys: Some(keys.into()), ..prepared.route.clone() })
    }

    /// Works out the carried tensors that a pass over a table has stored, by a plan of their own.
    fn carry(&mut self, run: &mut Run<'_>) -> Result<()> {
        let Some(stager) = lock(&run.carried).take() else { return Ok(()) };
        let route = Route { location: Some(Location::Disk), ..stager.finish(self.session)? };
        let plan = Plan::again(
            &Setup { constraints: Default::default(), ..run.prepared.setup.clone() },
            route,
            Some(Domain::Carried),
            None,
        )?;
        (run.kept, run.caches) = Default::default();
        self.reserve(&plan)?;
        let mut part = Run::new(plan.prepared(), self.session, None, true);
        part.writers = std::mem::take(&mut run.writers);
        if let Err(Stop::Failed(error)) = part.all_work(&plan.chosen) {
            return Err(error);
        }
        self.spent.bytes_read += part.bytes_read();
        run.writers = part.writers;
        Ok(())
    }
}
