//! Hands one job to the runtime's cluster.

use std::sync::atomic::AtomicU64;

use crate::{
    Error, Result,
    coordinator::Session,
    runtime::cluster::{Attached, ClusterJob, SharedCopy},
};

pub(super) fn attached<'s>(session: &Session<'s>) -> &'s Attached {
    session.runtime.0.cluster.as_ref().expect("the plan was made for a cluster")
}

/// Returns an answer for each task.
pub(super) fn run(
    session: &Session<'_>,
    shared: &[u8],
    tasks: &[Vec<u8>],
    copy: Option<SharedCopy<'_>>,
    bytes_read: &AtomicU64,
) -> Result<Vec<Vec<u8>>> {
    let is_cancelled = &|| session.go_on().is_err();
    let job = ClusterJob { shared, tasks, copy, is_cancelled, bytes_read };
    let answers = attached(session).cluster.run(&job);
    session.go_on()?;
    let answers = answers.map_err(Error::Cluster)?;
    if answers.len() != tasks.len() {
        let problem = format!("it returned {} states for {} tasks", answers.len(), tasks.len());
        return Err(Error::Cluster(problem.into()));
    }
    Ok(answers)
}
