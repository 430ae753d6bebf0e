use std::{path::PathBuf, sync::Arc};

use aggplan::{PreparedPlan, command::Options};
use pyo3::prelude::*;
use self_cell::self_cell;

use crate::{
    arrays::{Results, results},
    errors::{detached, raised},
    job::Job,
    signals::Signals,
    sources::Source,
};

type Chosen<'j> = aggplan::Plan<'j>;

self_cell!(
    struct Planned {
        owner: Py<Job>,
        #[covariant]
        dependent: Chosen,
    }
);

#[pyclass(frozen, module = "aggplan._native")]
pub struct Plan(Planned);

#[pymethods]
impl Plan {
    #[new]
    fn new(py: Python<'_>, job: Py<Job>) -> PyResult<Self> {
        let planned = Planned::try_new(job, |job| {
            let Job { job, runtime, options, .. } = job.get();
            detached(py, || {
                runtime.optimize(job).and_then(|plan| options.save(&plan).map(|()| plan))
            })
        });
        planned.map(Self)
    }

    fn explain(&self, py: Python<'_>, format: &str, why: bool) -> PyResult<String> {
        let plan = self.0.borrow_dependent();
        let format = aggplan::command::explain_format(format).map_err(raised)?;
        detached(py, || Ok(plan.explanation().format(format).why(why).to_string()))
    }

    fn analyze(&self, py: Python<'_>, format: &str, why: bool) -> PyResult<String> {
        let plan = self.0.borrow_dependent();
        let signals = Signals::of_this_thread();
        let format = aggplan::command::explain_format(format).map_err(raised)?;
        let text = detached(py, || {
            let outputs = plan.run_with(&[&signals, &crate::METER])?;
            Ok(plan.explanation().format(format).why(why).measured(outputs.report()).to_string())
        });
        signals.raised.into_inner().map_or(text, Err)
    }

    fn prepare(&self, py: Python<'_>) -> PyResult<Prepared> {
        let Job { options, lent, .. } = self.0.borrow_owner().get();
        // It outlives the job, so it must keep nothing that points into Python's memory.
        let plan = detached(py, || self.0.borrow_dependent().prepare_without(lent))?;
        Ok(Prepared { plan, options: options.clone() })
    }

    fn notices(&self) -> Vec<String> {
        self.0.borrow_dependent().notices().into()
    }

    fn run<'py>(&self, py: Python<'py>) -> PyResult<Results<'py>> {
        let signals = Signals::of_this_thread();
        let outputs = detached(py, || self.0.borrow_dependent().run_with(&[&signals]));
        signals.raised.into_inner().map_or_else(|| results(py, outputs?), Err)
    }
}

#[pyclass(frozen, module = "aggplan._native")]
pub struct Prepared {
    plan: PreparedPlan,
    options: Arc<Options>,
}

#[pymethods]
impl Prepared {
    /// Returns the results, and the warnings about the files.
    fn run<'py>(
        &self,
        py: Python<'py>,
        files: Vec<PathBuf>,
        assigned: Vec<(String, String)>,
        sources: Vec<(String, Py<Source>)>,
    ) -> PyResult<(Results<'py>, Vec<String>)> {
        let signals = Signals::of_this_thread();
        let mut warnings = Vec::new();
        let outputs = detached(py, || {
            let given = sources.iter().map(|(name, it)| (name.clone(), it.get().source.clone()));
            let job = self.plan.job();
            let job =
                self.options.with_inputs(job, &files, assigned, given.collect(), &mut warnings)?;
            self.plan.run_job(&job, &[&signals])
        });
        signals.raised.into_inner().map_or_else(|| Ok((results(py, outputs?)?, warnings)), Err)
    }

    fn searches(&self) -> u64 {
        self.plan.searches()
    }
}
