//! A job with its inputs opened, and the limits under which it is planned.

use std::sync::Arc;

use aggplan_planner::{Constraint, Constraints, Exec};

use super::{binding, intake::Intake, sinks};
use crate::{Job, Result, Runtime, error::require, tensors::Selection};

/// What a job is planned from.
#[derive(Clone)]
pub(crate) struct Setup<'j> {
    pub runtime: Runtime,
    pub job: &'j Job<'j>,
    pub intake: Arc<Intake<'j>>,
    pub budget: u64,
    pub constraints: Constraints,
    /// The rows that are left, once a run has dropped some.
    pub finite: Option<Selection>,
}

impl<'j> Setup<'j> {
    pub fn new(runtime: &Runtime, job: &'j Job<'j>) -> Result<Self> {
        binding::check_options(job)?;
        sinks::of_outputs(job)?;
        sinks::check_overwriting(job)?;
        require!(
            runtime.0.cluster.is_some() || !job.constraints.has(Constraint::Exec(Exec::Cluster)),
            "no valid plan is left by exec=cluster: there is no cluster, which only the library and the Python package can be given"
        );
        Ok(Self {
            runtime: runtime.clone(),
            job,
            intake: Intake::open(runtime, job)?.into(),
            budget: runtime.0.budget.total,
            constraints: job.constraints.clone(),
            finite: None,
        })
    }
}
