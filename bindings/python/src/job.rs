//! Programs, and jobs with their runtimes. The options are the command's.

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use aggplan::{Runtime, Sink, aggregators::Registry, command::Options};
use pyo3::prelude::*;

use crate::{
    cluster::PythonCluster,
    errors::{detached, in_keywords, raised},
    runtime,
    sources::Source,
};

#[pyclass(frozen, module = "aggplan._native")]
pub struct Program(aggplan::Program);

#[pymethods]
impl Program {
    #[new]
    fn new(source: &str) -> PyResult<Self> {
        aggplan::Program::parse(source).map(Self).map_err(raised)
    }

    #[staticmethod]
    fn load(name_or_path: PathBuf) -> PyResult<Self> {
        aggplan::command::program(name_or_path).map(Self).map_err(raised)
    }

    /// Each one's name, kind and default, and whether it is keys.
    fn inputs(&self) -> Vec<(&str, String, Option<f64>, bool)> {
        self.0
            .inputs()
            .iter()
            .map(|it| (&*it.name, it.kind.to_string(), it.default, it.is_key))
            .collect()
    }

    /// Each one's name and kind.
    fn outputs(&self) -> Vec<(&str, String)> {
        self.0.outputs().iter().map(|it| (&*it.name, it.kind.to_string())).collect()
    }

    /// Each output's name, the dtype that it asks for, and whether that is only the least.
    fn output_dtypes(&self) -> Vec<(&str, Option<&str>, bool)> {
        let outputs = self.0.outputs().iter();
        outputs.map(|it| (&*it.name, it.dtype.as_deref(), it.may_be_wider)).collect()
    }

    /// Each one's name, its default as a number or as patterns, and whether it may be a list.
    fn parameters(&self) -> Vec<(&str, Option<f64>, Option<&str>, bool)> {
        let parameters = self.0.parameters().iter();
        parameters.map(|it| (&*it.name, it.default, it.patterns.as_deref(), it.is_list)).collect()
    }

    /// Whether it takes row i and column i for the same thing.
    fn pairs_rows_with_columns(&self) -> bool {
        self.0.pairs_rows_with_columns()
    }

    /// Of a rule for hostile clients, the parameter that counts them, and the one that it needs.
    fn robustness(&self) -> Option<(Option<&str>, Option<&str>)> {
        self.0.robustness().map(|it| (it.faulty.as_deref(), it.needs.as_deref()))
    }
}

/// Unless it is given one, each has a runtime of its own, so no call waits for another's budget, and a forked child inherits no lock.
#[pyclass(frozen, module = "aggplan._native")]
pub struct Job {
    pub job: aggplan::Job<'static>,
    pub runtime: Runtime,
    pub options: Arc<Options>,
    /// The inputs that are in Python's memory.
    pub lent: Vec<String>,
    #[pyo3(get)]
    warnings: Vec<String>,
    _sources: Vec<Py<Source>>,
}

#[pymethods]
impl Job {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "Python has no struct to pass")]
    fn new(
        py: Python<'_>,
        program: &Program,
        words: Vec<OsString>,
        sources: Vec<(String, Py<Source>)>,
        in_memory: Vec<String>,
        cluster: Option<Bound<'_, PyAny>>,
        shared: Option<&runtime::Runtime>,
        precedents: Option<&runtime::Precedents>,
    ) -> PyResult<Self> {
        let cluster = cluster.map(PythonCluster::new).transpose()?;
        let inputs =
            sources.iter().map(|(name, it)| (name.clone(), it.get().source.clone())).collect();
        let options = detached(py, || Options::parse(words, in_keywords))?;
        let shared = shared.map(runtime::Runtime::shared).transpose()?;
        let runtime = detached(py, || {
            if let Some(shared) = shared {
                return options.check_for_shared_runtime().map(|()| shared.clone());
            }
            let mut builder = options.runtime()?.registry(Registry::default());
            if let Some(cluster) = cluster {
                builder = builder.cluster(Arc::new(cluster));
            }
            builder.build()
        })?;
        let mut warnings = Vec::new();
        let mut job = detached(py, || options.job(program.0.clone(), inputs, &mut warnings))?;
        for name in &in_memory {
            job = job.output(name, Sink::memory_beside_budget());
        }
        if let Some(precedents) = precedents {
            job = job.following(precedents.0.clone());
        }
        let (lent, _sources) = sources.into_iter().unzip();
        Ok(Self { job, runtime, options: options.into(), lent, warnings, _sources })
    }

    /// Raises what is wrong whatever the data, or with any data of so many rows.
    fn check(&self, py: Python<'_>, rows: Option<u64>) -> PyResult<()> {
        detached(py, || self.job.check(rows))
    }
}
