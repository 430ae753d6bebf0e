//! A job with its inputs opened, and the limits under which it is planned.

use std::sync::Arc;

use aggplan_planner::{Constraint, Constraints, Exec};

use super::{binding, intake::Intake, partial::Class, sinks};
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
    /// The tensors that it is for, if the rows lack some.
    pub class: Option<Arc<Class>>,
}

impl<'j> Setup<'j> {
    /// How many threads have room for so many bytes each, beside what is held. It is at least one.
    pub(super) fn threads_within(&self, held_bytes: u64, bytes_each: u64) -> usize {
        if self.constraints.has(Constraint::Exec(Exec::Serial)) {
            return 1;
        }
        let room = self.budget.saturating_sub(held_bytes) / bytes_each.max(1);
        room.clamp(1, self.runtime.0.threads as u64) as usize
    }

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
            class: None,
        })
    }
}
