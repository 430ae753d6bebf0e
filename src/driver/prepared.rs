//! A plan that is made once, and runs on new inputs.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
};

use aggplan_planner::{NamedRows, tree::Tree};

use super::{Plan, attempts, planning::Chosen};
use crate::{
    Job, Outputs, Precedents, Result, Runtime, Source, StateFolder,
    coordinator::Interceptor,
    error::invalid,
    prepare::{Mold, RowStructure, Setup},
    runtime::lock,
};

/// The sizes of inputs for which the bound program is kept. Each takes about as much memory as a header.
const MOST_SIZES: usize = 32;

/// A plan that borrows nothing, and runs on new inputs of the same structure, from any number of threads.
///
/// The number of rows may differ from run to run. Its decisions are kept while they fit the budget and no
/// other plan is a tenth faster. Clones share all that it has learned.
///
/// ```
/// use aggplan::{Job, Runtime, Source};
///
/// let runtime = Runtime::builder().build()?;
/// let mean = runtime.prepare(&Job::recipe("mean")?.input("X", Source::rows(&[[0.0f32; 2]])))?;
/// let rows = [[1.0f32, 10.0], [3.0, 30.0]];
/// let outputs = mean.run([("X", Source::rows(&rows))])?;
/// assert_eq!(outputs.values::<f32>("result")?, [2.0, 20.0]);
/// # Ok::<(), aggplan::Error>(())
/// ```
#[derive(Clone)]
pub struct PreparedPlan(Arc<Shared>);

struct Shared {
    runtime: Runtime,
    /// It has only the inputs that stay.
    job: Job<'static>,
    /// The others.
    needed: Vec<String>,
    structure: RowStructure,
    precedents: Precedents,
    tree: Tree,
    /// The latest first.
    sized: Mutex<Arc<[Arc<SizedPlan>]>>,
}

/// A plan for inputs of one size.
struct SizedPlan {
    mold: Mold,
    plan: Arc<aggplan_planner::Plan>,
}

impl Runtime {
    /// Plans a job once, from real or described inputs, to run it on others.
    pub fn prepare(&self, job: &Job<'_>) -> Result<PreparedPlan> {
        self.optimize(job)?.prepare()
    }
}

impl Plan<'_> {
    /// The same plan for other inputs. It keeps those of the job's inputs that it can own: numbers, files
    /// and owned tensors. Each run must give those that were borrowed or described.
    pub fn prepare(&self) -> Result<PreparedPlan> {
        self.prepare_without(&[])
    }

    /// The same, and each run must also give these inputs.
    #[doc(hidden)]
    pub fn prepare_without(&self, lent: &[String]) -> Result<PreparedPlan> {
        let setup = &self.chosen.form().routed.setup;
        let mut kept = BTreeMap::new();
        let mut needed = Vec::new();
        for (name, source) in &setup.job.inputs {
            if !lent.contains(name)
                && let Some(source) = source.owned()
            {
                kept.insert(name.clone(), source);
            } else {
                needed.push(name.clone());
            }
        }
        let precedents = Precedents::default();
        precedents.note(&self.chosen.plan);
        let prepared = PreparedPlan(Arc::new(Shared {
            runtime: setup.runtime.clone(),
            job: setup.job.with_inputs(kept).following(precedents.clone()),
            needed,
            structure: RowStructure::of(setup)?,
            precedents,
            tree: self.tree(),
            sized: Mutex::default(),
        }));
        prepared.remember(&self.chosen);
        Ok(prepared)
    }
}

impl PreparedPlan {
    /// Runs it on these inputs. One that is not given stays as it was.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, Source<'a>)>,
    ) -> Result<Outputs> {
        self.run_with(inputs, &[])
    }

    /// The same inside interceptors, such as a [`Monitor`](crate::Monitor).
    pub fn run_with<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, Source<'a>)>,
        interceptors: &[&dyn Interceptor],
    ) -> Result<Outputs> {
        let give = |job: Job<'a>, (name, source)| job.input(name, source);
        self.run_job(&inputs.into_iter().fold(self.job(), give), interceptors)
    }

    /// The plan for the inputs that it was prepared with, as data. Displayed, that is its snapshot.
    pub fn tree(&self) -> &Tree {
        &self.0.tree
    }

    /// How often its job has been planned by a search, the first time included.
    pub fn searches(&self) -> u64 {
        self.0.precedents.searches()
    }

    /// Its job, with the inputs that stay.
    #[doc(hidden)]
    pub fn job<'a>(&self) -> Job<'a> {
        self.0.job.with_inputs(self.0.job.inputs.clone())
    }

    /// Runs its [`job`](Self::job), in which nothing but inputs may have changed.
    #[doc(hidden)]
    pub fn run_job(&self, job: &Job<'_>, interceptors: &[&dyn Interceptor]) -> Result<Outputs> {
        if let Some(name) = self.0.needed.iter().find(|name| !job.inputs.contains_key(*name)) {
            let reason = "it was borrowed or described when the plan was prepared";
            return Err(invalid!("each run must give `{name}`, since {reason}").with_input(name));
        }
        let _turn = job.state.as_ref().map(StateFolder::take_turn).transpose()?;
        let reopened = job.reopened()?;
        let setup = Setup::new(&self.0.runtime, reopened.as_ref().unwrap_or(job))?;
        attempts::run(&self.chosen(&setup)?, interceptors)
    }

    fn chosen<'j>(&self, setup: &Setup<'j>) -> Result<Chosen<'j>> {
        let known = lock(&self.0.sized).clone();
        for sized in known.iter() {
            if let Some(form) = sized.mold.filled(setup)? {
                return Ok(Chosen::of_form(form, sized.plan.clone()));
            }
        }
        self.0.structure.check(setup)?;
        let chosen = Chosen::of_setup(setup)?;
        self.remember(&chosen);
        Ok(chosen)
    }

    fn remember(&self, chosen: &Chosen<'_>) {
        let Some(mold) = chosen.form().mold() else { return };
        let mut plan = (*chosen.plan).clone();
        // The names and weights of one run's rows must not be in the report of another.
        plan.statistics.rows = NamedRows::default();
        let latest = Arc::new(SizedPlan { mold, plan: plan.into() });
        let mut sized = lock(&self.0.sized);
        let earlier = sized.iter().take(MOST_SIZES - 1).cloned();
        *sized = [latest].into_iter().chain(earlier).collect();
    }
}

impl fmt::Debug for PreparedPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.tree)
    }
}
