//! A survey on a cluster: each task reads some splits of the table, and the driver joins what they find.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};

use super::{
    answer::SentError,
    carrier,
    table::{SentTable, executor_runtime},
    wire::{Incoming, Job, Outgoing},
};
use crate::{
    Result,
    coordinator::Session,
    prepare::Form,
    stage::{PartialCensus, Scope, Surveyor},
    table::Reading,
};

/// What all its tasks share.
#[derive(Serialize, Deserialize)]
struct SharedSurvey {
    table: SentTable,
    leaves_out_weightless: bool,
    /// That of each task for keys.
    room: u64,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    bytes_read: u64,
    /// Nothing, if its keys did not fit, or its splits cannot be read without those before them.
    partial: Result<Option<PartialCensus>, SentError>,
}

/// Gives the surveyor all that the tasks find. Returns whether they all could.
pub(crate) fn survey(
    session: &Session<'_>,
    form: &Form<'_>,
    scope: &Scope,
    surveyor: &mut Surveyor,
    bytes_read: &mut u64,
) -> Result<bool> {
    let setup = &form.routed.setup;
    let allowance = form.allowance.as_ref().expect("a survey has one");
    let table = setup.intake.shared.as_ref().expect("executors can share the table");
    let splits = setup.intake.splits().map_or(0, |splits| splits.count);
    let count = allowance.staging.threads as u64;
    let most_bytes = carrier::attached(session).profile.most_job_bytes;
    let mut shared = Outgoing::of_job(Job::Survey)?;
    shared.put(&SharedSurvey {
        table: SentTable::new(
            session.runtime,
            table,
            &scope.feed,
            setup.job.value_rules(),
            &scope.usage,
        ),
        leaves_out_weightless: !form.routed.rows.reads_weightless(),
        room: allowance.spare_bytes.min(most_bytes) / count,
    })?;
    let mut tasks = Vec::new();
    for task in 0..count {
        let mut message = Outgoing::default();
        message.put(&(splits * task / count..splits * (task + 1) / count))?;
        tasks.push(message.finish());
    }
    for message in carrier::run(session, &shared.finish(), &tasks, None, &AtomicU64::new(0))? {
        let answer: Answer = Incoming(&message).take()?;
        *bytes_read += answer.bytes_read;
        let Some(partial) = answer.partial.map_err(SentError::into_error)? else {
            return Ok(false);
        };
        surveyor.merge(partial)?;
    }
    Ok(true)
}

/// One task, in the process of an executor.
pub(super) fn execute(shared: &mut Incoming<'_>, task: &mut Incoming<'_>) -> Result<Vec<u8>> {
    let SharedSurvey { table, leaves_out_weightless, room } = shared.take()?;
    let splits: Range<u64> = task.take()?;
    let runtime = executor_runtime(table.budget)?;
    let session = Session::new(&runtime, Vec::new());
    let feed = table.open(&runtime)?;
    let mut reading = Reading {
        leaves_out_weightless,
        splits: Some(splits),
        ..feed.reading(&runtime, table.rules, &table.usage)
    };
    let found = session.job(|| {
        let mut surveyor = Surveyor::new(&session, &feed, room);
        surveyor.read(&session, &feed, &mut reading, 1)?;
        let stands_alone =
            feed.schema().parts == 1 || !reading.log.needs_earlier_files.load(Relaxed);
        let findings = reading.findings(feed.schema());
        (stands_alone && !surveyor.is_full()).then(|| surveyor.into_partial(findings)).transpose()
    });
    let partial = match found {
        Ok(partial) => Ok(partial),
        Err(error) => Err(SentError::of(error)?),
    };
    let mut message = Outgoing::default();
    message.put(&Answer { bytes_read: reading.bytes_read.into_inner(), partial })?;
    Ok(message.finish())
}
