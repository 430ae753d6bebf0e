//! Plans a job on each of its routes and in each of its forms, and finds the least budget for one that is refused.

use std::sync::Arc;

use aggplan_planner::{Constraint, Constraints, Domain, Format, Forms, Refusal};

use crate::{
    Error, Job, Missing, PinnedPlan, Plan, Result, Runtime,
    error::invalid,
    prepare::{Prepared, Setup, stage_early},
    stage::Route,
    table::Shape,
};

/// A reading takes a share of any budget, so the least one is approached in steps.
const MOST_STEPS: usize = 32;

pub(crate) fn forms<'p>(prepared: &'p [Prepared<'_>]) -> Forms<'p> {
    Forms::new(&prepared[0].problem, prepared[1..].iter().map(|form| &form.problem))
}

/// The pinned plan, if there is one. One that a correction of its program has outdated leaves a warning.
fn replayed(
    prepared: &mut [Prepared<'_>],
    pinned: Option<&PinnedPlan>,
) -> Result<Option<aggplan_planner::Plan>> {
    let Some(PinnedPlan(pinned)) = pinned else { return Ok(None) };
    let program = &prepared[0].job.program;
    match forms(prepared).replay(pinned) {
        Ok(plan) => Ok(Some(plan)),
        Err(_) if program.outdates(pinned.identity) => {
            let warning = format!(
                "the pinned plan is from before `{}` was corrected, so the job is planned again",
                program.name()
            );
            for form in prepared {
                form.warnings.push(warning.clone());
            }
            Ok(None)
        }
        Err(reason) => Err(invalid!("the pinned plan cannot be used: {reason}")),
    }
}

/// What is left to choose from.
#[derive(Clone, Copy)]
pub(crate) struct Options<'o> {
    pub routes: &'o [Route],
    pub domain: Option<Domain>,
    pub pinned: Option<&'o PinnedPlan>,
}

impl<'j> Plan<'j> {
    pub(crate) fn of_job(runtime: &Runtime, job: &'j Job<'j>) -> Result<Self> {
        let (setup, pinned) = (Setup::new(runtime, job)?, job.pinned.as_ref());
        let routes = setup.intake.routes(job);
        if let Some(plan) =
            Self::preferred(&setup, Options { routes: &routes, domain: None, pinned })?
        {
            return Ok(plan);
        }
        let feed = setup.intake.feed.as_ref().expect("only a table has an estimated size");
        let routes = [stage_early(runtime, job.value_rules(), feed, job.missing == Missing::Drop)?];
        Ok(Self::preferred(&setup, Options { routes: &routes, domain: None, pinned })?
            .expect("its size is known"))
    }

    /// Plans again, for a table that has been counted or for other rows.
    pub(crate) fn again(
        setup: &Setup<'j>,
        mut route: Route,
        domain: Option<Domain>,
        pinned: Option<&PinnedPlan>,
    ) -> Result<Self> {
        let setup = &Setup { budget: setup.runtime.0.budget.for_replanning(), ..setup.clone() };
        let attempt = |route: &Route| {
            Self::fitting(setup, Options { routes: std::slice::from_ref(route), domain, pinned })
        };
        let plan = match attempt(&route) {
            Err(Error::Budget { .. }) if route.memory_bytes() > 0 => {
                route.spill().and_then(|()| attempt(&route))
            }
            plan => plan,
        };
        Ok(plan?.expect("it was planned before"))
    }

    /// Wishes that hold only where they can. Nothing is staged under `cache=none`, or of a stream, whose
    /// length has no bound. `--reproducible` leaves sparse rows sparse.
    fn preferred(setup: &Setup<'j>, options: Options<'_>) -> Result<Option<Self>> {
        let is_stream = setup.intake.feed.as_ref().is_some_and(|feed| feed.schema().is_once);
        if (is_stream || setup.constraints.has(Constraint::NoCache))
            && let [direct @ Route { location: None, .. }, _, ..] = options.routes
            && let Ok(Some(plan)) =
                Self::cheapest(setup, Options { routes: std::slice::from_ref(direct), ..options })
        {
            return Ok(Some(plan));
        }
        if setup.job.is_reproducible
            && setup
                .intake
                .feed
                .as_ref()
                .is_some_and(|feed| matches!(feed.schema().shape, Shape::Sparse { .. }))
        {
            let sparse = |mut constraints: Constraints, options| {
                constraints.set(Constraint::Format(Format::Sparse));
                constraints.set(Constraint::NoRewrite);
                Self::fitting(&Setup { constraints, ..setup.clone() }, options)
            };
            let is_possible =
                |outcome: &Result<_>| matches!(outcome, Ok(_) | Err(Error::Budget { .. }));
            let outcome = sparse(setup.constraints.clone(), options);
            // Only the program may make them dense, and no constraint or pinned plan.
            if is_possible(&outcome)
                || is_possible(&sparse(Constraints::default(), Options { pinned: None, ..options }))
            {
                return outcome;
            }
        }
        Self::fitting(setup, options)
    }

    fn fitting(setup: &Setup<'j>, options: Options<'_>) -> Result<Option<Self>> {
        let mut outcome = Self::cheapest(setup, options);
        for _ in
            (0..MOST_STEPS).filter(|_| setup.intake.feed.is_some() || setup.intake.keys.is_some())
        {
            let Err(Error::Budget { least_bytes: budget }) = outcome else { break };
            match Self::cheapest(&Setup { budget, ..setup.clone() }, options) {
                more @ Err(Error::Budget { .. }) => outcome = more,
                _ => break,
            }
        }
        outcome
    }

    fn cheapest(
        setup: &Setup<'j>,
        Options { routes, domain, pinned }: Options<'_>,
    ) -> Result<Option<Self>> {
        let (mut prepared, mut to_stage) = (Vec::new(), None);
        for route in routes {
            let Some(written) = Prepared::new(setup, route.clone(), domain)? else {
                return Ok(None);
            };
            // The last route is the leanest.
            to_stage = written
                .problem
                .statistics
                .staging
                .as_ref()
                .map(|it| it.peak_bytes)
                .filter(|&peak| peak > setup.budget);
            if to_stage.is_none() && written.is_possible() {
                let rewritten = written.rewritten()?;
                prepared.extend([written].into_iter().chain(rewritten));
            }
        }
        let chosen = if prepared.is_empty() {
            Err(Refusal::Invalid("no plan can read the table".into()))
        } else {
            match replayed(&mut prepared, pinned)? {
                Some(plan) => Ok(plan),
                None => forms(&prepared).optimize(),
            }
        };
        let chosen = chosen.map_err(|refusal| match (refusal, to_stage) {
            (Refusal::Budget { least }, _) => {
                Error::Budget { least_bytes: least.min(to_stage.unwrap_or(least)) }
            }
            (_, Some(least_bytes)) => Error::Budget { least_bytes },
            (Refusal::Invalid(reason), None) => Error::invalid(reason),
        })?;
        Ok(Some(Self {
            runtime: setup.runtime.clone(),
            prepared: prepared.into(),
            chosen: Arc::new(chosen),
        }))
    }
}
