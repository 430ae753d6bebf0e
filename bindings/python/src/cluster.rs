//! A Python object as a cluster, and what its executors call.

use aggplan::cluster::{Cluster, ClusterJob, ClusterProfile};
use pyo3::{prelude::*, pybacked::PyBackedBytes, types::PyBytes};

use crate::errors::{InputError, detached};

/// An `aggplan.spark.Cluster`.
pub struct PythonCluster {
    object: Py<PyAny>,
    profile: ClusterProfile,
}

impl PythonCluster {
    pub fn new(object: Bound<'_, PyAny>) -> PyResult<Self> {
        if !object.hasattr("_profile")? {
            return Err(InputError::new_err("`cluster` must be an aggplan.spark.Cluster"));
        }
        let invalid = |cause: serde_json::Error| {
            InputError::new_err(format!("the cluster's profile is not valid: {cause}"))
        };
        let given: serde_json::Map<_, _> =
            serde_json::from_str(&object.call_method0("_profile")?.extract::<String>()?)
                .map_err(invalid)?;
        let mut profile = serde_json::json!(ClusterProfile::new(1, 1));
        for (name, value) in given {
            profile[name] = value;
        }
        Ok(Self {
            object: object.unbind(),
            profile: serde_json::from_value(profile).map_err(invalid)?,
        })
    }
}

impl Cluster for PythonCluster {
    fn profile(&self) -> ClusterProfile {
        self.profile
    }

    fn run(
        &self,
        job: &ClusterJob<'_>,
    ) -> Result<Vec<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>> {
        Python::attach(|py| {
            let copy = job.copy.map(|copy| (copy.id, copy.origin, copy.parts, copy.first_part));
            let answer =
                self.object.bind(py).call_method1("_run", (job.shared, job.tasks, copy))?;
            let (states, loaded): (Vec<PyBackedBytes>, u64) = answer.extract()?;
            job.count_loaded(loaded);
            Ok(states.iter().map(|state| state.to_vec()).collect())
        })
    }

    fn release(&self, copy: u64) {
        Python::attach(|py| {
            if let Err(error) = self.object.call_method1(py, "_release", (copy,)) {
                error.write_unraisable(py, None);
            }
        });
    }
}

#[pyfunction]
pub fn execute<'py>(
    py: Python<'py>,
    shared: &[u8],
    task: &[u8],
    part: Option<&[u8]>,
) -> PyResult<Bound<'py, PyBytes>> {
    detached(py, || aggplan::cluster::execute(shared, task, part))
        .map(|state| PyBytes::new(py, &state))
}

#[pyfunction]
pub fn load<'py>(py: Python<'py>, origin: &[u8], part: u64) -> PyResult<Bound<'py, PyBytes>> {
    detached(py, || aggplan::cluster::load(origin, part)).map(|part| PyBytes::new(py, &part))
}
