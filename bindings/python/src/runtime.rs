//! What several jobs share.

use std::ffi::OsString;

use aggplan::{Claim, aggregators::Registry, command::Options};
use pyo3::prelude::*;

use crate::errors::{InputError, detached, in_keywords};

#[pyclass(frozen, module = "aggplan._native")]
pub struct Runtime {
    runtime: aggplan::Runtime,
    process: u32,
}

/// A job's name, its bytes, and the seconds for which it has held them or waited.
type Claimed = (String, u64, f64);

impl Runtime {
    /// A forked child would wait for memory that only its parent's threads give back.
    pub fn shared(&self) -> PyResult<&aggplan::Runtime> {
        if self.process != std::process::id() {
            return Err(InputError::new_err(
                "the runtime was made before a fork, and belongs to the parent",
            ));
        }
        Ok(&self.runtime)
    }
}

#[pymethods]
impl Runtime {
    #[new]
    fn new(py: Python<'_>, words: Vec<OsString>) -> PyResult<Self> {
        let runtime = detached(py, || {
            Options::parse(words, in_keywords)?.runtime()?.registry(Registry::default()).build()
        })?;
        Ok(Self { runtime, process: std::process::id() })
    }

    /// The budget, what is reserved, the jobs that run, and those that wait.
    fn status(&self) -> PyResult<(u64, u64, Vec<Claimed>, Vec<Claimed>)> {
        let status = self.shared()?.status();
        let claimed = |claims: Vec<Claim>| {
            claims.into_iter().map(|it| (it.job, it.bytes, it.age.as_secs_f64())).collect()
        };
        Ok((
            status.budget_bytes,
            status.reserved_bytes,
            claimed(status.running),
            claimed(status.waiting),
        ))
    }
}

/// The decisions for the earlier jobs of one program.
#[pyclass(frozen, module = "aggplan._native")]
#[derive(Default)]
pub struct Precedents(pub aggplan::Precedents);

#[pymethods]
impl Precedents {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn searches(&self) -> u64 {
        self.0.searches()
    }
}
