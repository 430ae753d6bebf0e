//! The master of a round on a cluster, and the one worker that takes its jobs there.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use aggplan_planner::{ClusterCopy, Dispatch, Location, Op, Operand, Place};
use itertools::Itertools;

use super::{
    answer::Answer,
    carrier,
    context::{Context, SharedPass},
    parts::{self, Written},
    wire::{Incoming, Job, Outgoing, damaged},
};
use crate::{
    Result,
    coordinator::{Master, Verdict, Worker},
    execute::{
        combiner::{Combiner, Scalar, State, empty_partials},
        ranges::Task,
        round::Round,
        run::ReadOrHold,
        run::{
            Environment,
            store::{Filling, section_of},
        },
        stop::Stop,
    },
    runtime::{
        cluster::{Cluster, SharedCopy},
        lock,
    },
};

static NEXT_COPY: AtomicU64 = AtomicU64::new(0);

/// The copy that the executors keep until this is dropped. The first job that reads it fills it.
pub(in crate::execute) struct HeldCopy {
    cluster: Arc<dyn Cluster>,
    id: u64,
    origin: Vec<u8>,
    copy: ClusterCopy,
}

impl HeldCopy {
    pub fn new(env: &Environment<'_>, copy: &ClusterCopy) -> Result<Self> {
        let mut origin = Outgoing::versioned()?;
        origin.put(&Context::of(env)?)?;
        origin.put(copy)?;
        Ok(Self {
            cluster: carrier::attached(env.session).cluster.clone(),
            id: NEXT_COPY.fetch_add(1, Relaxed),
            origin: origin.finish(),
            copy: copy.clone(),
        })
    }
}

impl Drop for HeldCopy {
    fn drop(&mut self) {
        self.cluster.release(self.id);
    }
}

/// Runs a round on the cluster.
pub(in crate::execute) fn dispatch(
    round: &Round<'_>,
    dispatch: &Dispatch,
    held: Option<&HeldCopy>,
) -> Result<Vec<Scalar>, Stop> {
    let copy = if dispatch.copied.is_empty() { None } else { held };
    let courier = Courier { round, dispatch, shared: shared(round, copy)?, copy, tasks_sent: 0 };
    let mut master = Dispatcher { round, combiner: Combiner::new(round) };
    if let Some(census) = round.env.data.table.and_then(|table| table.census) {
        *lock(&round.run.observations.dropped) = census.counts.dropped.clone();
    }
    Ok(round.env.session.round(false, &mut master, vec![courier], None)?.into_result())
}

/// The message that all the tasks of a round share.
fn shared(round: &Round<'_>, copy: Option<&HeldCopy>) -> Result<Vec<u8>> {
    let Round { run, env, node, .. } = *round;
    let operands = node.schedule.instructions().flat_map(|instruction| &instruction.operands);
    let is_worked_out =
        |it: &&Operand| it.place == Place::Scalar && !matches!(round[it.node].op, Op::Constant(_));
    let written = parts::written_by_tasks(env.graph, node).into_iter();
    let pass = SharedPass {
        context: Context::of(env)?,
        node: node.clone(),
        unverified: run.values.unverified.clone(),
        copied: copy.map(|held| held.copy.nodes.clone()).unwrap_or_default(),
        output_dtypes: written
            .map(|it| (it.output, run.sinks.writers[&it.output].output.dtypes.clone()))
            .collect(),
        scalars: operands.filter(is_worked_out).map(|operand| operand.node).unique().collect(),
    };
    let mut message = Outgoing::of_job(Job::Pass)?;
    message.put(&pass)?;
    for &id in &pass.scalars {
        let scalar = run.values.scalars.get(id).expect("a round's scalars are known before it");
        message.bytes(scalar.row_bytes(0))?;
    }
    for &id in &node.schedule.holds {
        parts::send(run, ReadOrHold::of(node, id, true), None, &mut message)?;
    }
    Ok(message.finish())
}

/// A task with what its executor sent back.
struct Answered {
    task: Task,
    message: Vec<u8>,
}

/// Hands out the combiner's tasks a job at a time.
struct Dispatcher<'r> {
    round: &'r Round<'r>,
    combiner: Combiner<'r>,
}

impl Dispatcher<'_> {
    /// Delivers the parts that a task has made, and returns its state.
    fn receive(&self, Answered { task, message }: &Answered) -> Result<State, Stop> {
        let round = self.round;
        let Round { run, env, node, .. } = *round;
        let message = &mut Incoming(message);
        let answer: Answer = message.take()?;
        run.values.other_bytes_read.fetch_add(answer.bytes_read, Relaxed);
        lock(&run.observations.findings).merge(answer.findings);
        run.observations.merge(answer.outcome.map_err(|stop| stop.into_stop())?);
        let section = round.section_of(task);
        let mut partials = empty_partials(round, &section)?;
        for partial in &mut partials {
            partial.load(round, &mut message.0).map_err(|_| damaged())?;
        }
        for Written { id, output } in parts::written_by_tasks(env.graph, node) {
            let dtype = |band| run.sinks.dtype(output, band);
            let part =
                Filling::new(env, &section_of(env, id, Some(task)), Location::Memory, dtype)?;
            parts::receive(part, message)?
                .each_band(|origin, tile| run.sinks.write(output, origin, tile))?;
        }
        for id in parts::kept_by_tasks(env.graph, node) {
            let part = parts::receive(Filling::part(env, id, Some(task))?, message)?;
            part.each_band(|origin, tile| round.fillings[&id].write(origin, tile))?;
        }
        env.session.advance(section.values())?;
        Ok(State { run: task.run(), partials })
    }
}

impl Master for Dispatcher<'_> {
    type Task = Vec<Task>;
    type State = Vec<Answered>;
    type Result = Vec<Scalar>;
    type Error = Stop;

    fn next_task(&mut self) -> Option<Vec<Task>> {
        let tasks = std::iter::from_fn(|| self.combiner.next_task());
        let job = tasks.take(self.round.node.configuration.job_tasks as usize).collect_vec();
        (!job.is_empty()).then_some(job)
    }

    fn combine(&mut self, job: Vec<Answered>) -> Result<(), Stop> {
        for answered in job {
            let state = self.receive(&answered)?;
            self.combiner.combine(state)?;
        }
        Ok(())
    }

    fn end_round(&mut self) -> Result<Verdict<Vec<Scalar>>, Stop> {
        self.combiner.end_round()
    }
}

struct Courier<'r> {
    round: &'r Round<'r>,
    dispatch: &'r Dispatch,
    shared: Vec<u8>,
    copy: Option<&'r HeldCopy>,
    tasks_sent: u64,
}

impl Courier<'_> {
    fn message(&self, task: &Task) -> Result<Vec<u8>> {
        let mut message = Outgoing::default();
        message.put(task)?;
        for &id in &self.dispatch.sent {
            parts::send(
                self.round.run,
                ReadOrHold::of(self.round.node, id, false),
                Some(task),
                &mut message,
            )?;
        }
        Ok(message.finish())
    }
}

impl<'r> Worker<Dispatcher<'r>> for Courier<'r> {
    fn compute(
        &mut self,
        tasks: Vec<Task>,
        _: Option<&Vec<Scalar>>,
    ) -> Result<Vec<Answered>, Stop> {
        let Round { run, env, .. } = *self.round;
        let messages: Vec<_> = tasks.iter().map(|task| self.message(task)).try_collect()?;
        let copy = self.copy.map(|held| SharedCopy {
            id: held.id,
            origin: &held.origin,
            parts: held.copy.parts,
            first_part: self.tasks_sent,
        });
        let bytes_read = &run.values.other_bytes_read;
        let answers = carrier::run(env.session, &self.shared, &messages, copy, bytes_read)?;
        self.tasks_sent += tasks.len() as u64;
        Ok(tasks
            .into_iter()
            .zip(answers)
            .map(|(task, message)| Answered { task, message })
            .collect())
    }
}
