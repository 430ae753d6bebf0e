//! Plans a job on each of its routes and in each of its forms, and finds the least budget for one that is refused.

use std::{fmt, slice, sync::Arc};

use aggplan_planner::{
    Constraint, Constraints, Domain, ExplainFormat, Format, Forms, Plan, Refusal,
};

use crate::{
    Error, Job, PinnedPlan, Result, Runtime,
    error::invalid,
    prepare::{Prepared, Setup, Unprepared, stage_early},
    stage::Route,
    table::Shape,
};

/// A reading takes a share of any budget, so the least one is approached in steps.
const MOST_STEPS: usize = 32;

/// A plan, with the forms of the job that it was chosen among.
#[derive(Clone)]
pub(super) struct Chosen<'j> {
    /// The job on each route, as it was written and as each rewrite makes it.
    forms: Arc<[Prepared<'j>]>,
    pub plan: Arc<Plan>,
}

/// What is left to choose from.
#[derive(Clone, Copy)]
struct Options<'o> {
    routes: &'o [Route],
    domain: Option<Domain>,
    pinned: Option<&'o PinnedPlan>,
}

impl<'j> Chosen<'j> {
    pub fn of_job(runtime: &Runtime, job: &'j Job<'j>) -> Result<Self> {
        let setup = Setup::new(runtime, job)?;
        let routes = setup.intake.routes(job);
        let options = Options { routes: &routes, domain: None, pinned: job.pinned.as_ref() };
        let usage = match preferred(&setup, options) {
            Ok(chosen) => return Ok(chosen),
            Err(Unprepared::Failed(error)) => return Err(error),
            Err(Unprepared::NeedsCount(usage)) => usage,
        };
        let feed = setup.intake.feed.as_ref().expect("only a table has an estimated size");
        let routes = [stage_early(runtime, job.value_rules(), feed, &usage)?];
        counted(preferred(&setup, Options { routes: &routes, ..options }))
    }

    /// Plans again, for a table that has been counted, for other rows or under other constraints.
    pub fn again(
        setup: &Setup<'j>,
        mut route: Route,
        domain: Option<Domain>,
        pinned: Option<&PinnedPlan>,
    ) -> Result<Self> {
        let setup = &Setup { budget: setup.runtime.0.budget.for_replanning(), ..setup.clone() };
        let on = |route: &Route| {
            counted(fitting(setup, Options { routes: slice::from_ref(route), domain, pinned }))
        };
        let mut chosen = on(&route);
        if matches!(chosen, Err(Error::Budget { .. })) && route.memory_bytes() > 0 {
            route.spill()?;
            chosen = on(&route);
        }
        chosen
    }

    /// The form that was chosen.
    pub fn prepared(&self) -> &Prepared<'j> {
        let is_chosen = |form: &&Prepared<'j>| {
            form.graph().rewrite == self.plan.graph.rewrite
                && form.problem.statistics.staging == self.plan.statistics.staging
        };
        self.forms.iter().find(is_chosen).expect("a plan is of one of its forms")
    }

    /// The problems of all its forms.
    pub fn problems(&self) -> Forms<'_> {
        problems(&self.forms)
    }

    /// Up to `limit` valid plans of the same job.
    pub fn alternatives(&self, limit: usize) -> Vec<Self> {
        let plans = self.problems().alternatives(limit).into_iter();
        plans.map(|plan| Self { forms: self.forms.clone(), plan: plan.into() }).collect()
    }
}

fn problems<'p>(forms: &'p [Prepared<'_>]) -> Forms<'p> {
    Forms::new(&forms[0].problem, forms[1..].iter().map(|form| &form.problem))
}

/// The cheapest plan among those that the job prefers, or if there is none, among all.
fn preferred<'j>(setup: &Setup<'j>, options: Options<'_>) -> Result<Chosen<'j>, Unprepared> {
    let schema = setup.intake.feed.as_ref().map(|feed| feed.schema());
    // Nothing is staged under `cache=none`, or of a stream, whose length has no bound.
    let avoids_staging =
        schema.is_some_and(|it| it.is_once) || setup.constraints.has(Constraint::NoCache);
    if avoids_staging
        && let [direct @ Route { location: None, .. }, _, ..] = options.routes
        && let Ok(chosen) = cheapest(setup, Options { routes: slice::from_ref(direct), ..options })
    {
        return Ok(chosen);
    }
    // A reproducible job leaves sparse rows sparse.
    if setup.job.is_reproducible
        && schema.is_some_and(|it| matches!(it.shape, Shape::Sparse { .. }))
    {
        let sparse = |mut constraints: Constraints, options| {
            constraints.set(Constraint::Format(Format::Sparse));
            constraints.set(Constraint::NoRewrite);
            fitting(&Setup { constraints, ..setup.clone() }, options)
        };
        let is_possible = |outcome: &Result<_, _>| {
            matches!(outcome, Ok(_) | Err(Unprepared::Failed(Error::Budget { .. })))
        };
        let outcome = sparse(setup.constraints.clone(), options);
        // Only the program may make them dense, and no constraint or pinned plan.
        if is_possible(&outcome)
            || is_possible(&sparse(Constraints::default(), Options { pinned: None, ..options }))
        {
            return outcome;
        }
    }
    fitting(setup, options)
}

/// The cheapest plan, or a refusal that names a budget which would do.
fn fitting<'j>(setup: &Setup<'j>, options: Options<'_>) -> Result<Chosen<'j>, Unprepared> {
    let has_reading = setup.intake.feed.is_some() || setup.intake.keys.is_some();
    let mut least_bytes = match cheapest(setup, options) {
        Err(Unprepared::Failed(Error::Budget { least_bytes })) if has_reading => least_bytes,
        outcome => return outcome,
    };
    for _ in 0..MOST_STEPS {
        match cheapest(&Setup { budget: least_bytes, ..setup.clone() }, options) {
            Err(Unprepared::Failed(Error::Budget { least_bytes: more })) => least_bytes = more,
            _ => break,
        }
    }
    Err(Error::Budget { least_bytes }.into())
}

fn cheapest<'j>(setup: &Setup<'j>, options: Options<'_>) -> Result<Chosen<'j>, Unprepared> {
    let mut forms = Vec::new();
    // The last route is the leanest, so only its staging counts for a refusal.
    let mut last_staging_bytes = 0;
    for route in options.routes {
        let written = Prepared::new(setup, route.clone(), options.domain)?;
        last_staging_bytes =
            written.problem.statistics.staging.as_ref().map_or(0, |it| it.peak_bytes);
        if last_staging_bytes <= setup.budget && written.is_possible() {
            let rewritten = written.rewritten()?;
            forms.push(written);
            forms.extend(rewritten);
        }
    }
    let plan = if forms.is_empty() {
        Err(Refusal::Invalid("no plan can read the table".into()))
    } else if let Some(plan) = replayed(&mut forms, options.pinned)? {
        Ok(plan)
    } else {
        problems(&forms).optimize()
    };
    let can_be_staged = last_staging_bytes <= setup.budget;
    let error = match plan {
        Ok(plan) => return Ok(Chosen { forms: forms.into(), plan: plan.into() }),
        Err(Refusal::Budget { least }) if can_be_staged => Error::Budget { least_bytes: least },
        Err(Refusal::Budget { least }) => {
            Error::Budget { least_bytes: least.min(last_staging_bytes) }
        }
        Err(Refusal::Invalid(reason)) if can_be_staged => Error::invalid(reason),
        Err(Refusal::Invalid(_)) => Error::Budget { least_bytes: last_staging_bytes },
    };
    Err(error.into())
}

/// The outcome of planning a job whose table has been counted, or was found to need no count.
fn counted(outcome: Result<Chosen<'_>, Unprepared>) -> Result<Chosen<'_>> {
    outcome.map_err(|unprepared| match unprepared {
        Unprepared::Failed(error) => error,
        Unprepared::NeedsCount(_) => unreachable!("a table is counted once"),
    })
}

/// The pinned plan, if there is one. One that a correction of its program has outdated leaves a warning.
fn replayed(forms: &mut [Prepared<'_>], pinned: Option<&PinnedPlan>) -> Result<Option<Plan>> {
    let Some(PinnedPlan(pinned)) = pinned else { return Ok(None) };
    let program = &forms[0].routed.setup.job.program;
    match problems(forms).replay(pinned) {
        Ok(plan) => Ok(Some(plan)),
        Err(_) if program.outdates(pinned.identity) => {
            let warning = format!(
                "the pinned plan is from before `{}` was corrected, so the job is planned again",
                program.name()
            );
            for form in forms {
                form.warnings.push(warning.clone());
            }
            Ok(None)
        }
        Err(reason) => Err(invalid!("the pinned plan cannot be used: {reason}")),
    }
}

impl fmt::Debug for Chosen<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plan.explain(ExplainFormat::Text, None, None))
    }
}
