//! The public face of a plan.

use aggplan_planner::tree::Tree;

use super::{Explanation, attempts, planning::Chosen, saved_job};
use crate::{
    Job, Outputs, PinnedPlan, Result, Runtime, StateFolder,
    coordinator::{Interceptor, Session},
};

impl Runtime {
    /// Finds the fastest plan that fits the budget, or one within 1% of it that takes less memory. Of the stack it reads only headers and a small
    /// sample, unless the program cannot be checked without the exact size of a table.
    pub fn optimize<'j>(&self, job: &'j Job<'_>) -> Result<Plan<'j>> {
        Plan::new(&self.with_budget(self.0.budget.on_terms(&job.terms)), job)
    }
}

/// The chosen way to run a job, which it borrows for `'j`.
#[derive(Clone)]
pub struct Plan<'j> {
    pub(super) chosen: Chosen<'j>,
}

impl<'j> Plan<'j> {
    /// `runtime` has the job's own budget.
    pub(crate) fn new(runtime: &Runtime, job: &'j Job<'_>) -> Result<Self> {
        Chosen::of_job(runtime, job).map(|chosen| Self { chosen })
    }

    pub(crate) fn job(&self) -> &'j Job<'j> {
        self.chosen.form().routed.setup.job
    }

    /// Each pass with what it reads, computes and keeps, its properties, time and memory.
    pub fn explain(&self) -> String {
        self.explanation().to_string()
    }

    /// The same, to be given another format or more to say.
    pub fn explanation(&self) -> Explanation<'_> {
        Explanation::new(&self.chosen)
    }

    /// It as data. Displayed, that is its snapshot.
    pub fn tree(&self) -> Tree {
        self.explanation().tree()
    }

    /// The time that the cost model expects.
    pub fn estimated_seconds(&self) -> f64 {
        self.chosen.plan.cost.seconds
    }

    /// The most bytes that a run holds at once, which it reserves from the budget.
    pub fn peak_bytes(&self) -> u64 {
        self.chosen.plan.cost.peak_bytes
    }

    /// The number of scans of a stack, with those of a loop counted once.
    pub fn pass_count(&self) -> usize {
        self.plans().map(|plan| plan.passes().count()).sum()
    }

    /// Those that run: its own, or one for each class of tensors.
    fn plans(&self) -> impl Iterator<Item = &aggplan_planner::Plan> {
        let own = self.chosen.classes.is_empty().then_some(&self.chosen);
        let of_classes = self.chosen.classes.iter().filter_map(|class| class.chosen.as_ref());
        own.into_iter().chain(of_classes).map(|chosen| &*chosen.plan)
    }

    /// Its program, its parameters and the inputs that no table gives, as what is saved of a job records them.
    pub(crate) fn description(&self) -> Result<serde_json::Value> {
        let routed = &self.chosen.form().routed;
        saved_job::describe(&Session::new(&routed.setup.runtime, Vec::new()), routed, &mut 0)
    }

    /// Whether the search proved that no plan is cheaper.
    pub fn is_optimal(&self) -> bool {
        self.plans().all(|plan| plan.search.optimal)
    }

    /// Whether it has a rewrite or a change of format, so that its results may differ from another
    /// plan's by rounding.
    pub fn may_change_rounding(&self) -> bool {
        self.plans().any(|plan| plan.may_change_rounding())
    }

    /// Its choices, for [`Job::pinned`](crate::Job::pinned).
    pub fn pin(&self) -> PinnedPlan {
        PinnedPlan(self.chosen.plan.pinned(self.job().program.identity()))
    }

    /// What the user should know before any data is read.
    pub fn warnings(&self) -> &[String] {
        &self.chosen.form().warnings
    }

    /// What was chosen for the user, such as the columns of a table.
    pub fn notices(&self) -> &[String] {
        &self.chosen.form().routed.setup.intake.notices
    }

    /// Up to `limit` valid plans of the same job, to test or to time against this one. Unless the
    /// limit cuts them short, they have every strategy, every sequence of passes and every configuration of each.
    #[doc(hidden)]
    pub fn alternatives(&self, limit: usize) -> Vec<Plan<'j>> {
        self.chosen.alternatives(limit).into_iter().map(|chosen| Self { chosen }).collect()
    }

    /// Runs the job on its inputs as they are now, first waiting for its share of the runtime's budget.
    ///
    /// A plan holds no data. If a file or the state has changed since planning, or what the plan
    /// assumed about weights in memory, this run is planned anew.
    pub fn run(&self) -> Result<Outputs> {
        self.run_with(&[])
    }

    /// Runs the plan inside interceptors, such as a [`Monitor`](crate::Monitor).
    pub fn run_with(&self, interceptors: &[&dyn Interceptor]) -> Result<Outputs> {
        let routed = &self.chosen.form().routed;
        let job = self.job();
        let _turn = job.state.as_ref().map(StateFolder::take_turn).transpose()?;
        let reopened = job.reopened()?;
        if reopened.is_none() && routed.still_holds()? {
            return attempts::run(&self.chosen, interceptors);
        }
        let anew = Chosen::of_job(&routed.setup.runtime, reopened.as_ref().unwrap_or(job))?;
        attempts::run(&anew, interceptors)
    }
}

impl std::fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.chosen.fmt(f)
    }
}
