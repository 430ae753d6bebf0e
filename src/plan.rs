use std::sync::Arc;

use aggplan_planner::Refusal;

use crate::{Error, ExplainFormat, Monitor, Outputs, Result, Runtime, execute, prepare::Prepared};

/// The chosen way to run a job, which it borrows for `'j`.
#[derive(Clone)]
pub struct Plan<'j> {
    pub(crate) runtime: Runtime,
    pub(crate) prepared: Arc<Prepared<'j>>,
    pub(crate) chosen: Arc<aggplan_planner::Plan>,
}

impl<'j> Plan<'j> {
    pub(crate) fn best(runtime: &Runtime, prepared: Prepared<'j>) -> Result<Self> {
        let chosen = prepared.problem.optimize().map_err(|refusal| match refusal {
            Refusal::Budget { least } => Error::Budget { least_bytes: least },
            Refusal::Invalid(reason) => Error::Invalid(reason),
        })?;
        Ok(Self {
            runtime: runtime.clone(),
            prepared: Arc::new(prepared),
            chosen: Arc::new(chosen),
        })
    }

    /// Each pass with what it reads, computes and keeps, its properties, time and memory.
    pub fn explain(&self) -> String {
        self.explain_as(ExplainFormat::Text)
    }

    /// The explanation in another format.
    pub fn explain_as(&self, format: ExplainFormat) -> String {
        self.chosen.explain(format, None)
    }

    /// The explanation, with the runners-up and what each validity check rejected.
    pub fn explain_why(&self, format: ExplainFormat) -> String {
        self.chosen.explain(format, Some(&self.prepared.problem))
    }

    /// The time that the cost model expects.
    pub fn estimated_seconds(&self) -> f64 {
        self.chosen.cost.seconds
    }

    /// The most bytes that a run holds at once, which it reserves from the budget.
    pub fn peak_bytes(&self) -> u64 {
        self.chosen.cost.peak_bytes
    }

    /// The number of scans of a stack.
    pub fn passes(&self) -> usize {
        self.chosen.passes().count()
    }

    /// Whether the search proved that no plan is cheaper.
    pub fn is_optimal(&self) -> bool {
        self.chosen.search.optimal
    }

    /// What the user should know before any data is read.
    pub fn warnings(&self) -> &[String] {
        &self.prepared.warnings
    }

    /// Up to `limit` valid plans of the same job, to test or to time against this one. Unless the
    /// limit cuts them short, they have every sequence of passes and every configuration of each.
    pub fn alternatives(&self, limit: usize) -> Vec<Plan<'j>> {
        let plan = |chosen| Self {
            runtime: self.runtime.clone(),
            prepared: self.prepared.clone(),
            chosen,
        };
        self.prepared.problem.alternatives(limit).into_iter().map(Arc::new).map(plan).collect()
    }

    /// Runs the plan, first waiting for its share of the runtime's budget.
    pub fn run(&self) -> Result<Outputs> {
        self.run_with(&Monitor::new())
    }

    /// Runs the plan under a monitor, through which another thread can watch and cancel it.
    pub fn run_with(&self, monitor: &Monitor) -> Result<Outputs> {
        execute::run(self, monitor)
    }
}

impl std::fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.explain())
    }
}
