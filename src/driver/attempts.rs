//! The one loop that takes a job from its plan to its outputs, and plans again for each [`Reason`].

use std::{mem, time::Instant};

use aggplan_planner::{Constraint, Domain, Exec, Location, Part};

use super::{
    classes,
    commit::{self, PendingCommit},
    finishing::{self, Findings},
    planning::Chosen,
    report::Spent,
    saved_job, staging,
};
use crate::{
    Error, Job, Meter, NonFinite, Outputs, PinnedPlan, Result,
    coordinator::{Interceptor, Session, Statistics},
    error::require,
    execute::{
        BEFORE_COMMIT, Environment, Observations, Run, Saver, Sinks, Stop, Stopwatch, finite_rows,
        run_plan,
    },
    prepare::{Form, Routed, Setup},
    runtime::{Reservation, lock},
    sink::Writer,
    stage::Route,
    tensors::Selection,
};

const NOT_ON_CLUSTER: &str = "the job ran in this process, since its table has more keys than executors \
    can send within the budget, or CSV files whose totals or decimal marks depend on each other";

/// Why a job must start again.
enum Reason {
    /// A staging has counted the rows or the keys, which are now on this route.
    Staged(Route),
    /// A survey could not be completed.
    Unsurveyed,
    /// Rows with a NaN or an infinity were dropped, and these are left.
    DroppedRows(Selection),
    /// The plan could not take the values, and one under this constraint can.
    Unsound(Constraint),
    /// A result looked like that of a NaN or an infinity, but every input is finite.
    FalseAlarm,
}

enum Outcome {
    Done(Box<Outputs>),
    Again(Reason),
}

pub(super) fn run(chosen: &Chosen<'_>, interceptors: &[&dyn Interceptor]) -> Result<Outputs> {
    let Routed { setup, views, .. } = &*chosen.form().routed;
    for (input, view) in views.iter().enumerate() {
        // What stands for a table is described until the table is read.
        let has_no_data =
            view.as_ref().is_some_and(|view| view.is_described()) && !setup.intake.feeds(input);
        require!(!has_no_data, "a described source has no data, so its plan cannot run");
    }
    let statistics = Statistics::new();
    let mut interceptors = interceptors.to_vec();
    interceptors.push(&statistics);
    let session = Session::new(&setup.runtime, interceptors);
    let attempts = Attempts {
        session: &session,
        job: setup.job,
        statistics: &statistics,
        pinned: setup.job.pinned.as_ref(),
        saver: None,
        reservation: None,
        has_finite_inputs: false,
        spent: Spent {
            start: Instant::now(),
            bytes_read: 0,
            stopwatch: Stopwatch::default(),
            warnings: Vec::new(),
        },
    };
    session.job(|| attempts.run(chosen))
}

/// A plan that fits the memory which unfinished `Arrivals` leave. It is this one if that fits.
fn beside_open_shares<'j>(chosen: &Chosen<'j>) -> Option<Chosen<'j>> {
    let setup = &chosen.form().routed.setup;
    let budget = setup.runtime.0.budget.obtainable();
    if chosen.plan.cost.peak_bytes <= budget {
        return Some(chosen.clone());
    }
    Meter::set_aside(|| Chosen::of_setup(&Setup { budget, ..setup.clone() })).ok()
}

/// What lasts from one attempt at a job to the next.
struct Attempts<'a> {
    session: &'a Session<'a>,
    job: &'a Job<'a>,
    statistics: &'a Statistics,
    pinned: Option<&'a PinnedPlan>,
    /// It is made once the inputs are staged, since it describes them by their values.
    saver: Option<Saver<'a>>,
    reservation: Option<Reservation<'a>>,
    /// Whether the inputs have been scanned, so that the rows which are left hold no NaN or infinity.
    has_finite_inputs: bool,
    spent: Spent,
}

impl Attempts<'_> {
    fn run(mut self, planned: &Chosen<'_>) -> Result<Outputs> {
        self.verify_checksums(&planned.form().routed)?;
        let mut chosen = self.admitted(planned)?;
        if !chosen.form().finishings.is_empty() {
            commit::check_finished_outputs(self.session, chosen.form())?;
        }
        loop {
            let outcome = if chosen.form().routed.awaits_staging() {
                Outcome::Again(self.stage(&chosen)?.map_or(Reason::Unsurveyed, Reason::Staged))
            } else {
                self.attempt(&chosen)?
            };
            match outcome {
                Outcome::Done(outputs) => return Ok(*outputs),
                Outcome::Again(reason) => {
                    let budget = &self.session.runtime.0.budget;
                    let again = self.plan_again(chosen, reason);
                    chosen = again.map_err(|error| budget.blame_others(error))?;
                }
            }
        }
    }

    /// Waits for the memory of a plan, or of a smaller one if unfinished `Arrivals` leave too little.
    fn admitted<'j>(&mut self, planned: &Chosen<'j>) -> Result<Chosen<'j>> {
        let budget = &self.session.runtime.0.budget;
        let has_limit = self.job.terms.longest_wait.is_some();
        while let Some(fitting) = beside_open_shares(planned) {
            let bytes = fitting.plan.cost.peak_bytes;
            match self.reserve(&fitting) {
                // A round that waited too has got its memory first. An interceptor's timeout is final.
                Err(Error::Timeout(_)) if !has_limit && bytes > budget.obtainable() => {}
                reserved => return reserved.map(|()| fitting),
            }
        }
        self.reserve(planned)?;
        Ok(planned.clone())
    }

    fn plan_again<'j>(&mut self, chosen: Chosen<'j>, reason: Reason) -> Result<Chosen<'j>> {
        let routed = &chosen.form().routed;
        let mut setup = routed.setup.clone();
        let mut route = routed.route.clone();
        match reason {
            Reason::Staged(staged) => route = staged,
            Reason::Unsurveyed => {
                self.pinned = None;
                if setup.constraints.has(Constraint::Exec(Exec::Cluster)) {
                    setup.constraints.set(Constraint::Exec(Exec::Threads));
                    self.spent.warnings.push(NOT_ON_CLUSTER.into());
                }
                return Meter::set_aside(|| {
                    drop(chosen);
                    Chosen::unsurveyed(&setup, None, None)
                });
            }
            Reason::DroppedRows(finite) => {
                self.has_finite_inputs = true;
                setup.finite = Some(finite);
                // A key that only dropped rows have is no group.
                if setup.intake.keys.is_some_and(|keys| !setup.intake.feeds(keys)) {
                    route.keys = None;
                    route.labels = None;
                }
            }
            Reason::Unsound(constraint) => {
                setup.constraints.set(constraint);
                self.pinned = None;
                self.spent.warnings.push(format!(
                    "the plan could not take these values, so the job ran again under {constraint}"
                ));
            }
            Reason::FalseAlarm => {
                self.has_finite_inputs = true;
                return Ok(chosen);
            }
        }
        Meter::set_aside(|| {
            // What is staged can move to disk only if the old plan no longer holds it.
            drop(chosen);
            Chosen::again(&setup, route, None, self.pinned)
        })
    }

    /// It keeps what it has if that is enough, and holds nothing while it waits for more.
    fn reserve(&mut self, chosen: &Chosen<'_>) -> Result<()> {
        let session = self.session;
        let bytes = chosen.plan.cost.peak_bytes;
        if self.reservation.as_ref().is_none_or(|held| held.bytes < bytes) {
            self.reservation = None;
            self.reservation = Some(session.runtime.0.budget.reserve(bytes, || session.go_on())?);
        }
        Ok(())
    }

    /// Reads the members of archives whose checksums no pass would see.
    fn verify_checksums(&mut self, routed: &Routed<'_>) -> Result<()> {
        let parts = routed.setup.intake.models.inputs.values().flat_map(|it| it.parts.iter());
        for member in parts.flat_map(|part| part.unverified.iter()) {
            member.read_whole(|piece| {
                self.spent.bytes_read += piece.len() as u64;
                self.session.go_on()
            })?;
        }
        Ok(())
    }

    /// Runs the staging or the survey that a plan waits for. Nothing comes of a survey that must give up.
    fn stage(&mut self, chosen: &Chosen<'_>) -> Result<Option<Route>> {
        let session = self.session;
        let form = chosen.form();
        session.barrier(|| {
            commit::check_writable(form)?;
            self.reserve(chosen)
        })?;
        session
            .progress
            .allot(chosen.plan.staging_seconds / chosen.plan.cost.seconds, BEFORE_COMMIT);
        self.spent.stopwatch.begin(self.spent.bytes_read);
        let bytes_read = &mut self.spent.bytes_read;
        let route = match form.routed.route.survey {
            Some(_) => staging::survey(session, form, bytes_read)?,
            None => Some(staging::run(session, form, bytes_read)?),
        };
        self.spent.stopwatch.end(Part::Staging, self.spent.bytes_read);
        Ok(route)
    }

    fn attempt(&mut self, chosen: &Chosen<'_>) -> Result<Outcome> {
        let session = self.session;
        let form = chosen.form();
        self.open_saver(&form.routed)?;
        let earlier_iterations = self.statistics.iterations();
        let (mut run, pending) = session.barrier(|| {
            self.reserve(chosen)?;
            let run = self.open_run(session, form)?;
            let pending = PendingCommit::open(self.job, form, &run.sinks)?;
            Ok::<_, Error>((run, pending))
        })?;
        let outcome = if chosen.classes.is_empty() {
            run_plan(&mut run, &chosen.plan, self.saver.as_mut(), BEFORE_COMMIT)
                .map(|it| (it, Vec::new()))
        } else {
            classes::run(session, chosen, &run, &mut self.spent.bytes_read)
        };
        match outcome {
            Ok((completed, classes)) => {
                let iterations = self.statistics.iterations() - earlier_iterations;
                self.carry(&form.routed.setup, &mut run)?;
                let findings = self.finish(form, &mut run)?;
                self.spent.bytes_read += commit::copy_left_out(session, form, &run)?;
                run.verify_files()?;
                if let Some(saver) = self.saver.take() {
                    self.spent.warnings.extend(saver.warnings);
                }
                let mut report = self.spent.report(chosen, &run, completed, iterations);
                report.classes = classes;
                findings.add_to(&mut report);
                let outputs = pending.commit(
                    session,
                    mem::take(run.sinks_mut()),
                    report,
                    self.spent.start,
                )?;
                Ok(Outcome::Done(outputs.into()))
            }
            Err(stop) => {
                run.free_values();
                run.sinks_mut().writers.clear();
                let reason = investigate(form, &run, stop)?;
                self.spent.bytes_read += run.bytes_read();
                Ok(Outcome::Again(reason))
            }
        }
    }

    fn finish(&mut self, form: &Form<'_>, run: &mut Run<'_>) -> Result<Findings> {
        if form.finishings.is_empty() {
            return Ok(Findings::default());
        }
        run.free_values();
        self.spent.stopwatch.begin(self.spent.bytes_read);
        let findings = finishing::run(self.session, form, run.sinks_mut().writers.iter_mut())?;
        self.spent.bytes_read += findings.bytes_read;
        self.spent.stopwatch.end(Part::Finishing, self.spent.bytes_read);
        Ok(findings)
    }

    fn open_saver(&mut self, routed: &Routed<'_>) -> Result<()> {
        let job = self.job;
        if let Some(folder) = &job.resume_dir
            && self.saver.is_none()
        {
            let described = saved_job::describe(self.session, routed, &mut self.spent.bytes_read)?;
            let mut saver = Saver::new(folder, job.save_every, &job.program, described);
            saver.check_folder()?;
            self.saver = Some(saver);
        }
        Ok(())
    }

    fn open_run<'r>(&self, session: &'r Session<'r>, form: &'r Form<'r>) -> Result<Run<'r>> {
        let env = Environment::of(session, form);
        let writers = Writer::open_all(&form.outputs, &session.runtime.0.temp_dir)?;
        let mut observations = Observations::default();
        if let Some(staged) = &form.routed.route.rows {
            observations.dropped = staged.dropped.clone().into();
            observations.findings = staged.findings.clone().into();
        }
        let sinks = Sinks::new(writers, staging::for_carried_tensors(session, &form.routed)?);
        let mut run = Run::new(env, sinks, observations);
        if self.has_finite_inputs || self.job.non_finite == NonFinite::Keep {
            return Ok(run);
        }
        if form.routed.is_direct() {
            // A stream could not be read again after a false alarm, so the other inputs are scanned first.
            finite_rows(&run)?;
        } else {
            run.watch_inputs();
        }
        Ok(run)
    }

    /// Works out the carried tensors that a pass over a table has stored, by a plan of their own.
    fn carry(&mut self, setup: &Setup<'_>, run: &mut Run<'_>) -> Result<()> {
        let Some(stager) = lock(&run.sinks.carried).take() else { return Ok(()) };
        let route =
            Route { location: Some(Location::Disk), ..stager.finish(self.session, 1, &0.into())? };
        let setup = Setup { constraints: Default::default(), ..setup.clone() };
        let chosen = Chosen::again(&setup, route, Some(Domain::Carried), None)?;
        run.free_values();
        self.reserve(&chosen)?;
        let sinks = Sinks::new(mem::take(&mut run.sinks_mut().writers), None);
        let mut carrying =
            Run::new(Environment::of(self.session, chosen.form()), sinks, Observations::default());
        match run_plan(&mut carrying, &chosen.plan, None, BEFORE_COMMIT) {
            Ok(_) => {}
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Suspect(_) | Stop::Unsound(_)) => {
                unreachable!("this run watches no input, and is dense and as written")
            }
        }
        self.spent.bytes_read += carrying.bytes_read();
        run.sinks_mut().writers = mem::take(&mut carrying.sinks_mut().writers);
        Ok(())
    }
}

/// Finds out why a run has stopped, unless that is plainly an error.
fn investigate(form: &Form<'_>, run: &Run<'_>, stop: Stop) -> Result<Reason> {
    let may_drop_rows = run.is_watching() && form.structure.non_finite == NonFinite::Drop;
    let otherwise = match stop {
        Stop::Unsound(constraint) => return Ok(Reason::Unsound(constraint)),
        // A row that has yet to be dropped may be what overflowed, or what broke a requirement.
        Stop::Failed(error @ (Error::Invalid(_) | Error::Overflow(_))) if may_drop_rows => {
            Some(error)
        }
        Stop::Failed(error) => return Err(error),
        Stop::Suspect(otherwise) => otherwise,
    };
    let finite = finite_rows(run)?;
    if finite.len() < form.structure.rows.finite.len() {
        return Ok(Reason::DroppedRows(finite));
    }
    otherwise.map_or(Ok(Reason::FalseAlarm), Err)
}
