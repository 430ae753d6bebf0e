//! One task, or one part of a copy, in the process of an executor.

use std::collections::BTreeMap;

use aggplan_aggregators::Buffer;
use aggplan_planner::{ClusterCopy, Domain, Location, NodeId};

use super::{
    answer::{Answer, SentStop},
    context::{Context, SharedPass},
    parts::{self, Written},
    survey,
    wire::{Incoming, Job, Outgoing, damaged},
};
use crate::{
    Result,
    coordinator::Worker,
    execute::{
        combiner::{Partials, tasks},
        ranges::Task,
        round::Round,
        run::{
            ReadOrHold, Run,
            store::{Filling, section_of},
        },
        stop::Stop,
        stream,
        worker::Sweeper,
    },
    runtime::lock,
};

/// Reads one part of a [`SharedCopy`](crate::cluster::SharedCopy) from the files.
pub fn load(origin: &[u8], part: u64) -> Result<Vec<u8>> {
    let mut origin = Incoming::versioned(origin)?;
    let context: Context = origin.take()?;
    let copy: ClusterCopy = origin.take()?;
    context.enter(&[], |run| {
        let task = tasks(&run.env, copy.axis, Domain::Computed, copy.length).nth(part as usize);
        let task = task.ok_or_else(damaged)?;
        let mut message = Outgoing::default();
        for &id in &copy.nodes {
            parts::send(
                &run,
                ReadOrHold { id, is_held: false, cache: None },
                Some(&task),
                &mut message,
            )?;
        }
        run.verify_files()?;
        Ok(message.finish())
    })
}

/// Turns a task of a [`ClusterJob`](crate::cluster::ClusterJob) into its state, with its `part` of the job's copy if
/// there is one.
///
/// A fault in the data is part of the state. An error, such as a failed read, may be worth another try.
pub fn execute(shared: &[u8], task: &[u8], part: Option<&[u8]>) -> Result<Vec<u8>> {
    let shared = &mut Incoming::versioned(shared)?;
    let own = &mut Incoming(task);
    match shared.take()? {
        Job::Pass => of_pass(shared, own, &mut Incoming(part.unwrap_or_default())),
        Job::Survey => survey::execute(shared, own),
    }
}

fn of_pass(
    shared: &mut Incoming<'_>,
    own: &mut Incoming<'_>,
    part: &mut Incoming<'_>,
) -> Result<Vec<u8>> {
    let SharedPass { context, node, unverified, copied, output_dtypes, scalars } = shared.take()?;
    let task: Task = own.take()?;
    context.enter(&node.computes, |mut run| {
        let env = run.env;
        run.values.unverified = unverified;
        for id in scalars {
            let bytes = shared.bytes()?;
            let mut values = Buffer::zeroed(bytes.len());
            values.copy_from_slice(bytes);
            run.values.scalars.set(id, env.scalar(id, values)?);
        }
        take_in(&mut run, &node.schedule.holds, None, shared)?;
        take_in(&mut run, &node.dispatch.as_ref().ok_or_else(damaged)?.sent, Some(&task), own)?;
        take_in(&mut run, &copied, Some(&task), part)?;
        for Written { id, output } in parts::written_by_tasks(env.graph, &node) {
            let dtype = |band: usize| output_dtypes[&output][band];
            let room =
                Filling::new(&env, &section_of(&env, id, Some(&task)), Location::Memory, dtype)?;
            run.sinks_mut().parts.insert(output, room);
        }
        let mut fillings = BTreeMap::new();
        for id in parts::kept_by_tasks(env.graph, &node) {
            fillings.insert(id, Filling::part(&env, id, Some(&task))?);
        }
        answer(&Round::new(&run, &node, &fillings, 0), task)
    })
}

/// Takes some values, or a task's parts of them, from a message.
fn take_in(
    run: &mut Run<'_>,
    ids: &[NodeId],
    task: Option<&Task>,
    message: &mut Incoming<'_>,
) -> Result<()> {
    for &id in ids {
        let part = parts::receive(Filling::part(&run.env, id, task)?, message)?;
        if run.env.input(id).is_some() {
            run.values.received.insert(id, part);
        } else {
            run.values.kept.insert(id, part.into());
        }
    }
    Ok(())
}

fn compute(round: &Round<'_>, task: Task) -> Result<Partials, Stop> {
    if let Task::Rows(rows) = &task
        && round.is_streamed()
    {
        return stream::task(round, rows.clone());
    }
    let state = Sweeper::new(round)?.compute(task, None)?;
    round.run.verify_files()?;
    Ok(state.partials)
}

fn answer(round: &Round<'_>, task: Task) -> Result<Vec<u8>> {
    let run = round.run;
    let computed = compute(round, task);
    let bytes_read = run.bytes_read();
    let findings = lock(&run.observations.findings).clone();
    let mut message = Outgoing::default();
    match computed {
        Err(stop) => {
            message.put(&Answer { bytes_read, findings, outcome: Err(SentStop::of(stop)?) })?
        }
        Ok(partials) => {
            message.put(&Answer {
                bytes_read,
                findings,
                outcome: Ok(lock(&run.observations.of_values).clone()),
            })?;
            for mut partial in partials {
                partial.save(round, &mut message.0)?;
            }
            for part in run.sinks.parts.values().chain(round.fillings.values()) {
                part.drain_into(&mut message.0);
            }
        }
    }
    Ok(message.finish())
}
