//! One task, or one part of a copy, in the process of an executor.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use aggplan_aggregators::Buffer;
use aggplan_planner::{ClusterCopy, Domain, Location, NodeId, PlanNode};

use super::{Reader, Writer, context::Context, states::Verdict, wire::damaged};
use crate::{
    DType, Result,
    coordinator::{Session, Worker},
    execute::{
        Run,
        combiner::{Task, tasks},
        round::Round,
        store::{Filling, Region},
        sweeper::Sweeper,
    },
    prepare::Prepared,
    runtime::lock,
};

/// Calls `work` with a run that holds nothing yet. A panic becomes an error.
fn running(
    prepared: &Prepared<'_>,
    work: impl FnOnce(Run<'_>) -> Result<Writer>,
) -> Result<Vec<u8>> {
    let session = Session::new(&prepared.setup.runtime, Vec::new());
    session.job(|| work(Run::new(prepared, &session, None, true))).map(Writer::finish)
}

/// Reads one part of a [`SharedCopy`](crate::cluster::SharedCopy) from the files.
pub fn load(origin: &[u8], part: u64) -> Result<Vec<u8>> {
    let mut origin = Reader::versioned(origin)?;
    let (context, copy): (Context, ClusterCopy) = origin.take()?;
    context.enter(&[], |prepared| {
        let task = tasks(prepared, (copy.axis, Domain::Computed), copy.length)
            .nth(part as usize)
            .ok_or_else(damaged)?;
        running(prepared, |run| {
            let mut message = Writer::default();
            copy.nodes.iter().try_for_each(|&id| run.send(id, Some(&task), &mut message))?;
            run.files.iter().try_for_each(|(files, _)| files.verify()).map(|()| message)
        })
    })
}

/// Turns a task of a [`ClusterJob`](crate::cluster::ClusterJob) into its state, with its `part` of the job's copy if
/// there is one.
///
/// A fault in the data is part of the state. An error, such as a failed read, may be worth another try.
pub fn execute(shared: &[u8], task: &[u8], part: Option<&[u8]>) -> Result<Vec<u8>> {
    let (mut shared, mut own) = (Reader::versioned(shared)?, Reader(task));
    let (context, node, task): (Context, PlanNode, Task) =
        (shared.take()?, shared.take()?, own.take()?);
    context.enter(&node.computes, |prepared| {
        running(prepared, |mut run| {
            let (copied, dtypes): (Vec<NodeId>, BTreeMap<NodeId, Vec<DType>>);
            (run.unverified, copied, dtypes) = shared.take()?;
            for id in shared.take::<Vec<NodeId>>()? {
                let bytes = shared.bytes()?;
                let mut values = Buffer::zeroed(bytes.len());
                values.copy_from_slice(bytes);
                run.scalars.set(id, run.scalar(id, values)?);
            }
            let (sent, mut part) = (
                &node.dispatch.as_ref().ok_or_else(damaged)?.sent,
                Reader(part.unwrap_or_default()),
            );
            node.schedule.holds.iter().try_for_each(|&id| run.take_in(id, None, &mut shared))?;
            sent.iter().try_for_each(|&id| run.take_in(id, Some(&task), &mut own))?;
            copied.iter().try_for_each(|&id| run.take_in(id, Some(&task), &mut part))?;
            let [outputs, kept] = run.made_by_tasks(&node);
            for id in outputs {
                let region = Region::of(&run, id, Some(&task));
                run.outbox.insert(
                    id,
                    Filling::of(&run, &region, Location::Memory, |band| dtypes[&id][band])?,
                );
            }
            let filling = kept.into_iter().map(|id| {
                Ok((
                    id,
                    Filling::part(&run, id, &Region::of(&run, id, Some(&task)), Location::Memory)?,
                ))
            });
            let round = Round::new(&run, &node, filling.collect::<Result<_>>()?);
            answer(&round, task)
        })
    })
}

fn answer(round: &Round<'_>, task: Task) -> Result<Writer> {
    let (run, mut message) = (round.run, Writer::default());
    let verified = || Ok(run.files.iter().try_for_each(|(files, _)| files.verify())?);
    let outcome =
        Sweeper::new(round).compute(task, None).and_then(|state| verified().map(|()| state));
    message.put(&run.bytes_read())?;
    match outcome {
        Err(stop) => message.put(&Some(Verdict::of(stop)?))?,
        Ok(state) => {
            message.put(&(
                None::<Verdict>,
                run.rounds_integers.load(Relaxed),
                &*lock(&run.odd_results),
            ))?;
            state.save(&mut message)?;
            run.outbox
                .values()
                .chain(round.filling.values())
                .for_each(|part| part.drain(&mut message));
        }
    }
    Ok(message)
}

impl Run<'_> {
    fn take_in(&mut self, id: NodeId, task: Option<&Task>, message: &mut Reader<'_>) -> Result<()> {
        let part = Filling::part(self, id, &Region::of(self, id, task), Location::Memory)?
            .received(message)?;
        // Only what is read through a cache is looked at for NaNs.
        if self.unverified.contains(&id) { &mut self.caches } else { &mut self.kept }
            .insert(id, part);
        Ok(())
    }
}
