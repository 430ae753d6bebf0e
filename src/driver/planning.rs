//! Plans a job on each of its routes and in each of its forms, and finds the least budget for one that is refused.

use std::{fmt, slice, sync::Arc};

use aggplan_planner::{
    Constraint, Constraints, Count, Domain, Exec, ExplainFormat, Format, Forms, Plan, Refusal,
};

use crate::{
    Error, ErrorKind, Job, Mismatch, PinnedPlan, Result, Runtime,
    error::{invalid, require},
    outputs::ClassSummary,
    prepare::{Form, Setup, Unprepared, partial::Class, stage_early},
    sink::COPYING_BYTES,
    stage::{Keys, Route},
    table::Shape,
};

/// A reading takes a share of any budget, so the least one is approached in steps.
const MOST_STEPS: usize = 32;

/// A plan, with the forms of the job that it was chosen among.
#[derive(Clone)]
pub(super) struct Chosen<'j> {
    /// The job on each route, as it was written and as each rewrite makes it.
    forms: Arc<[Form<'j>]>,
    pub plan: Arc<Plan>,
    /// If rows lack tensors, these run in place of the plan, which has only their cost.
    pub classes: Arc<[PlannedClass<'j>]>,
}

pub(super) struct PlannedClass<'j> {
    pub class: Arc<Class>,
    /// Nothing, if no row has its tensors.
    pub chosen: Option<Chosen<'j>>,
}

impl PlannedClass<'_> {
    pub fn summary(&self) -> ClassSummary {
        ClassSummary {
            tensors: self.class.tensors.clone(),
            rows: self.class.rows.len(),
            plan: self.chosen.as_ref().map(|chosen| chosen.plan.clone()),
            measurements: Default::default(),
        }
    }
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
        Self::of_setup(&Setup::new(runtime, job)?)
    }

    /// A plan that was made for this very form.
    pub fn of_form(form: Form<'j>, plan: Arc<Plan>) -> Self {
        Self { forms: [form].into(), plan, classes: Arc::default() }
    }

    pub fn of_setup(setup: &Setup<'j>) -> Result<Self> {
        let Setup { runtime, job, .. } = setup;
        let routes = setup.intake.routes(job);
        let options = Options { routes: &routes, domain: None, pinned: job.pinned.as_ref() };
        let usage = match preferred(setup, options) {
            Ok(chosen) => return Ok(chosen),
            Err(Unprepared::Failed(error)) => return Err(error),
            Err(Unprepared::NeedsCount(usage)) => usage,
        };
        let feed = setup.intake.feed.as_ref().expect("only a table has an estimated size");
        let routes = [stage_early(runtime, job.value_rules(), feed, &usage)?];
        counted(preferred(setup, Options { routes: &routes, ..options }))
    }

    /// Plans again, for a table that has been counted, for other rows or under other constraints.
    pub fn again(
        setup: &Setup<'j>,
        mut route: Route,
        domain: Option<Domain>,
        pinned: Option<&PinnedPlan>,
    ) -> Result<Self> {
        let setup = &Setup { budget: setup.runtime.0.budget.for_replanning(), ..setup.clone() };
        if route.survey.is_some() {
            return Self::surveyed(setup, route, pinned);
        }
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

    /// Now that the groups are counted, a staging may turn out to be better after all.
    fn surveyed(setup: &Setup<'j>, route: Route, pinned: Option<&PinnedPlan>) -> Result<Self> {
        let keys = route.keys.clone();
        let mut routes = vec![route];
        routes.extend(without_survey(setup, keys.clone()));
        let chosen = counted(preferred(setup, Options { routes: &routes, domain: None, pinned }))?;
        if chosen.plan.statistics.is_surveyed() {
            return Ok(chosen);
        }
        // Its forms would hold on to the dictionary.
        drop((chosen, routes));
        Self::unsurveyed(setup, keys, pinned)
    }

    /// Plans a job on its routes that have no survey. `keys` tell the number of its groups.
    pub fn unsurveyed(
        setup: &Setup<'j>,
        keys: Option<Arc<Keys>>,
        pinned: Option<&PinnedPlan>,
    ) -> Result<Self> {
        let setup = &Setup { budget: setup.runtime.0.budget.for_replanning(), ..setup.clone() };
        let routes = without_survey(setup, keys);
        counted(preferred(setup, Options { routes: &routes, domain: None, pinned }))
    }

    /// The form that was chosen.
    pub fn form(&self) -> &Form<'j> {
        let is_chosen = |form: &&Form<'j>| {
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
        plans
            .map(|plan| Self {
                forms: self.forms.clone(),
                plan: plan.into(),
                classes: self.classes.clone(),
            })
            .collect()
    }
}

fn without_survey(setup: &Setup<'_>, keys: Option<Arc<Keys>>) -> Vec<Route> {
    let routes = setup.intake.routes(setup.job).into_iter().filter(|route| route.survey.is_none());
    routes.map(|route| Route { keys: keys.clone(), ..route }).collect()
}

fn problems<'p>(forms: &'p [Form<'_>]) -> Forms<'p> {
    Forms::new(&forms[0].problem, forms[1..].iter().map(|form| &form.problem))
}

/// The cheapest plan among those that the job prefers, or if there is none, among all.
fn preferred<'j>(setup: &Setup<'j>, options: Options<'_>) -> Result<Chosen<'j>, Unprepared> {
    let schema = setup.intake.feed.as_ref().map(|feed| feed.schema());
    // Nothing is staged under `cache=none`, or of a stream, whose length has no bound.
    let avoids_staging =
        schema.is_some_and(|it| it.is_once) || setup.constraints.has(Constraint::NoCache);
    let direct_count = options.routes.iter().take_while(|route| route.location.is_none()).count();
    let (direct, staged) = options.routes.split_at(direct_count);
    if avoids_staging
        && !direct.is_empty()
        && !staged.is_empty()
        && let Ok(chosen) = cheapest(setup, Options { routes: direct, ..options })
    {
        return Ok(chosen);
    }
    // A reproducible job leaves sparse rows sparse, and adapters of low rank.
    let is_sparse = schema.is_some_and(|it| matches!(it.shape, Shape::Sparse { .. }));
    let has_cores = options.routes.iter().any(|route| route.is_on_cores);
    if setup.job.is_reproducible && (is_sparse || has_cores) {
        let format = if is_sparse { Format::Sparse } else { Format::LowRank };
        let as_stored = |mut constraints: Constraints, options| {
            constraints.set(Constraint::Format(format));
            constraints.set(Constraint::NoRewrite);
            fitting(&Setup { constraints, ..setup.clone() }, options)
        };
        let is_possible = |outcome: &Result<_, _>| {
            matches!(outcome, Ok(_) | Err(Unprepared::Failed(Error::Budget { .. })))
        };
        let outcome = as_stored(setup.constraints.clone(), options);
        // Only the program may make them dense, and no constraint or pinned plan.
        if is_possible(&outcome)
            || is_possible(&as_stored(Constraints::default(), Options { pinned: None, ..options }))
        {
            return outcome;
        }
    }
    fitting(setup, options)
}

/// The cheapest plan, or a refusal that names a budget which would do.
fn fitting<'j>(setup: &Setup<'j>, options: Options<'_>) -> Result<Chosen<'j>, Unprepared> {
    let has_reading = setup.intake.feed.is_some()
        || setup.intake.keys.is_some()
        || setup.job.mismatch == Mismatch::Skip
        || setup.intake.models.adapted.is_some();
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
    // What the leanest route holds beside its passes, if no budget can do with less. That of a table is the last.
    let mut fixed_bytes = 0;
    let mut least_of_cores = u64::MAX;
    let mut has_route = false;
    let is_allowed = |route: &&Route| {
        let needs_cluster = route.is_on_cluster() && route.census().is_none();
        setup.constraints.allow_cores(route.is_on_cores)
            && (!needs_cluster || setup.constraints.allow_exec(Exec::Cluster))
    };
    for route in options.routes.iter().filter(is_allowed) {
        let Some(written) = Form::new(setup, route.clone(), options.domain)? else { continue };
        has_route = true;
        fixed_bytes = written.problem.statistics.peak_beside_passes().unwrap_or(0);
        if route.is_on_cores && fixed_bytes > setup.budget {
            least_of_cores = least_of_cores.min(fixed_bytes);
        }
        if fixed_bytes <= setup.budget && written.is_possible() {
            let rewritten = written.rewritten()?;
            forms.push(written);
            forms.extend(rewritten);
        }
    }
    require!(
        has_route,
        "no valid plan is left by format=low_rank: that takes adapters, and a program of their weighted sums, norms and products"
    );
    let plan = if forms.is_empty() {
        Err(Refusal::Invalid("no plan can read the table".into()))
    } else if let Some(plan) = replayed(&mut forms, options.pinned)? {
        Ok(plan)
    } else {
        searched(&forms, setup)
    };
    let can_be_staged = fixed_bytes <= setup.budget;
    let least_bytes = match plan {
        Ok(plan) => return Ok(with_classes(forms, plan)?),
        Err(Refusal::Budget { least }) if can_be_staged => least,
        Err(Refusal::Budget { least }) => least.min(fixed_bytes),
        Err(Refusal::Invalid(reason)) if can_be_staged => return Err(Error::invalid(reason).into()),
        Err(Refusal::Invalid(_)) => fixed_bytes,
    };
    Err(Error::Budget { least_bytes: least_bytes.min(least_of_cores).next_multiple_of(1024) }
        .into())
}

/// Plans each class of a job whose rows lack tensors, in the memory that the job's outputs leave.
fn with_classes(forms: Vec<Form<'_>>, mut plan: Plan) -> Result<Chosen<'_>> {
    let routed = &forms[0].routed;
    let is_whole = routed.setup.class.is_none();
    let classes = if is_whole { routed.classes(forms[0].graph())? } else { Vec::new() };
    let held_bytes = forms[0].problem.statistics.resident_bytes + COPYING_BYTES;
    let held_bytes = held_bytes.next_multiple_of(1024);
    if !classes.is_empty() {
        plan.cost.seconds = 0.0;
        plan.cost.peak_bytes = held_bytes;
    }
    let mut planned = Vec::new();
    for class in classes.into_iter().map(Arc::new) {
        if class.rows.len() == 0 {
            planned.push(PlannedClass { class, chosen: None });
            continue;
        }
        let setup = Setup {
            budget: routed.setup.budget.saturating_sub(held_bytes),
            finite: Some(class.rows.clone()),
            class: Some(class.clone()),
            ..routed.setup.clone()
        };
        let options =
            Options { routes: slice::from_ref(&routed.route), domain: None, pinned: None };
        let chosen = counted(fitting(&setup, options)).map_err(|error| match error {
            Error::Budget { least_bytes } => {
                Error::Budget { least_bytes: least_bytes + held_bytes }
            }
            other => {
                let name = &class.tensors[0];
                let rows = Count(class.rows.len()).of("row");
                other.within(format!("the tensor {name:?}, which is in {rows}")).with_tensor(name)
            }
        })?;
        plan.cost.seconds += chosen.plan.cost.seconds;
        plan.cost.peak_bytes = plan.cost.peak_bytes.max(held_bytes + chosen.plan.cost.peak_bytes);
        planned.push(PlannedClass { class, chosen: Some(chosen) });
    }
    Ok(Chosen { forms: forms.into(), plan: plan.into(), classes: planned.into() })
}

/// The outcome of planning a job whose table has been counted, or was found to need no count.
fn counted(outcome: Result<Chosen<'_>, Unprepared>) -> Result<Chosen<'_>> {
    outcome.map_err(|unprepared| match unprepared {
        Unprepared::Failed(error) => error,
        Unprepared::NeedsCount(_) => unreachable!("a table is counted once"),
    })
}

/// The plan that the search finds, unless the job has the decisions of an earlier one that are still good.
fn searched(forms: &[Form<'_>], setup: &Setup<'_>) -> Result<Plan, Refusal> {
    let problems = problems(forms);
    let Some(precedents) = &setup.job.precedents else { return problems.optimize() };
    let plan = problems.follow(&precedents.latest()).map_or_else(|| problems.optimize(), Ok)?;
    precedents.note(&plan);
    Ok(plan)
}

/// The pinned plan, if there is one. One that a correction of its program has outdated leaves a warning.
fn replayed(forms: &mut [Form<'_>], pinned: Option<&PinnedPlan>) -> Result<Option<Plan>> {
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
                form.warn(warning.clone());
            }
            Ok(None)
        }
        Err(reason) => {
            Err(invalid!("the pinned plan cannot be used: {reason}").with_kind(ErrorKind::StalePin))
        }
    }
}

impl fmt::Debug for Chosen<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plan.explain(ExplainFormat::Text, None, None))
    }
}
