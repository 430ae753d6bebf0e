use std::sync::Arc;

use crate::{
    Explanation, Outputs, PinnedPlan, Result, Runtime, StateFolder, coordinator::Interceptor,
    execute, planning::forms, prepare::Prepared,
};

/// The chosen way to run a job, which it borrows for `'j`.
#[derive(Clone)]
pub struct Plan<'j> {
    pub(crate) runtime: Runtime,
    /// The job on each route, as it was written and as each rewrite makes it.
    pub(crate) prepared: Arc<[Prepared<'j>]>,
    pub(crate) chosen: Arc<aggplan_planner::Plan>,
}

impl<'j> Plan<'j> {
    /// The form that was chosen.
    pub(crate) fn prepared(&self) -> &Prepared<'j> {
        let is_chosen = |it: &&Prepared<'j>| {
            it.graph().rewrite == self.chosen.graph.rewrite
                && it.problem.statistics.staging == self.chosen.statistics.staging
        };
        self.prepared.iter().find(is_chosen).expect("a plan is of one of its forms")
    }

    /// Each pass with what it reads, computes and keeps, its properties, time and memory.
    pub fn explain(&self) -> String {
        self.explanation().to_string()
    }

    /// The same, to be given another format or more to say.
    pub fn explanation(&self) -> Explanation<'_> {
        Explanation::new(self)
    }

    /// The time that the cost model expects.
    pub fn estimated_seconds(&self) -> f64 {
        self.chosen.cost.seconds
    }

    /// The most bytes that a run holds at once, which it reserves from the budget.
    pub fn peak_bytes(&self) -> u64 {
        self.chosen.cost.peak_bytes
    }

    /// The number of scans of a stack, with those of a loop counted once.
    pub fn pass_count(&self) -> usize {
        self.chosen.passes().count()
    }

    /// Whether the search proved that no plan is cheaper.
    pub fn is_optimal(&self) -> bool {
        self.chosen.search.optimal
    }

    /// Whether it has a rewrite or a change of format, so that its results may differ from another
    /// plan's by rounding.
    pub fn may_change_rounding(&self) -> bool {
        self.chosen.may_change_rounding()
    }

    /// Its choices, for [`Job::pinned`](crate::Job::pinned).
    pub fn pin(&self) -> PinnedPlan {
        PinnedPlan(self.chosen.pinned(self.prepared().job.program.identity()))
    }

    /// What the user should know before any data is read.
    pub fn warnings(&self) -> &[String] {
        &self.prepared().warnings
    }

    /// What was chosen for the user, such as the columns of a table.
    pub fn notices(&self) -> &[String] {
        &self.prepared().setup.intake.notices
    }

    /// Up to `limit` valid plans of the same job, to test or to time against this one. Unless the
    /// limit cuts them short, they have every strategy, every sequence of passes and every configuration of each.
    #[doc(hidden)]
    pub fn alternatives(&self, limit: usize) -> Vec<Plan<'j>> {
        let plan = |chosen| Self {
            runtime: self.runtime.clone(),
            prepared: self.prepared.clone(),
            chosen,
        };
        forms(&self.prepared).alternatives(limit).into_iter().map(Arc::new).map(plan).collect()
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
        let prepared = self.prepared();
        let _turn = prepared.job.state.as_ref().map(StateFolder::take_turn).transpose()?;
        let reopened = prepared.job.reopened()?;
        if reopened.is_none() && prepared.still_holds()? {
            return execute::run(self, interceptors);
        }
        let job = reopened.as_ref().unwrap_or(prepared.job);
        execute::run(&Plan::of_job(&self.runtime, job)?, interceptors)
    }
}

impl std::fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.explain())
    }
}
