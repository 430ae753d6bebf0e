//! The master of a round on a cluster, and the one worker that takes its jobs there.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use aggplan_aggregators::Buffer;
use aggplan_planner::{
    ClusterCopy, Dispatch, Format, Location, NodeId, Op, Order, Place, geometry::fill_block,
};
use itertools::Itertools;

use super::{Reader, Writer, context::Context, states};
use crate::{
    Error, Result,
    cluster::{Cluster, ClusterJob, SharedCopy},
    coordinator::{Master, Verdict, Worker},
    execute::{
        Run, Stop,
        combiner::{Combiner, Scalars, State, Task, cut},
        round::{Round, Spot},
        store::{Filling, Region},
    },
    tensors::Block,
};

static NEXT_COPY: AtomicU64 = AtomicU64::new(0);

/// The copy that the executors keep until this is dropped.
pub(in crate::execute) struct HeldCopy {
    cluster: Arc<dyn Cluster>,
    id: u64,
    origin: Vec<u8>,
    copy: ClusterCopy,
}

impl Drop for HeldCopy {
    fn drop(&mut self) {
        self.cluster.release(self.id);
    }
}

impl Run<'_> {
    fn cluster(&self) -> &Arc<dyn Cluster> {
        &self.session.runtime.0.cluster.as_ref().expect("the plan was made for a cluster").0
    }

    /// The first job that reads it fills it.
    pub(in crate::execute) fn hold_on_cluster(&mut self, copy: &ClusterCopy) -> Result<()> {
        let mut origin = Writer::versioned()?;
        origin.put(&(Context::of(self.prepared)?, copy))?;
        let (cluster, id) = (self.cluster().clone(), NEXT_COPY.fetch_add(1, Relaxed));
        self.cluster_copy =
            Some(HeldCopy { cluster, id, origin: origin.finish(), copy: copy.clone() });
        Ok(())
    }

    /// Appends a value, or a task's part of it.
    pub(super) fn send(&self, id: NodeId, task: Option<&Task>, message: &mut Writer) -> Result<()> {
        let (region, mut block, mut staging) =
            (Region::of(self, id, task), Block::default(), Buffer::default());
        let part = Filling::part(self, id, &region, Location::Memory)?;
        let order = self
            .prepared
            .problem
            .statistics
            .inputs
            .get(&id)
            .map_or(Order::AdjacentRows, |input| input.order);
        for window in &region.windows {
            let (height, width) = fill_block(
                region.rows.end - region.rows.start,
                window.width() as u64,
                order,
                Format::Dense,
            );
            for (rows, columns) in cut(region.rows.clone(), height)
                .cartesian_product(cut(window.columns.clone(), width))
            {
                let spot = Spot { band: window.band, row: rows.start, column: columns.start };
                self.session.go_on()?;
                self.fetch(id, window.band, (rows, columns), &mut block, &mut staging)?;
                part.write(spot, &block.tile()?)?;
            }
        }
        part.drain(message);
        Ok(())
    }
}

struct Driver<'r> {
    round: &'r Round<'r>,
    combiner: Combiner<'r>,
}

struct Courier<'r> {
    run: &'r Run<'r>,
    dispatch: &'r Dispatch,
    shared: Vec<u8>,
    copy: Option<&'r HeldCopy>,
    tasks_sent: u64,
}

impl Round<'_> {
    pub(in crate::execute) fn on_cluster(&self, dispatch: &Dispatch) -> Result<Scalars, Stop> {
        let (run, copy) =
            (self.run, self.run.cluster_copy.as_ref().filter(|_| !dispatch.copied.is_empty()));
        let courier = Courier { run, dispatch, shared: self.shared(copy)?, copy, tasks_sent: 0 };
        let mut driver = Driver { round: self, combiner: Combiner::new(self) };
        let (Verdict::Halt(scalars) | Verdict::Continue(scalars)) =
            run.session.round(false, &mut driver, vec![courier], None)?;
        Ok(scalars)
    }

    fn shared(&self, copy: Option<&HeldCopy>) -> Result<Vec<u8>> {
        let (run, schedule, mut message) = (self.run, &self.node.schedule, Writer::versioned()?);
        let dtypes: BTreeMap<_, _> =
            schedule.outputs().map(|id| (id, &run.writer(id).output.dtypes)).collect();
        let copied = copy.map_or(&[][..], |held| &held.copy.nodes);
        message.put(&(Context::of(run.prepared)?, self.node, &run.unverified, copied, dtypes))?;
        let operands = schedule.instructions().flat_map(|step| &step.operands);
        let is_worked_out = |&&(id, place): &&(NodeId, Place)| {
            place == Place::Scalar && !matches!(self[id].op, Op::Constant(_))
        };
        let scalars = operands.filter(is_worked_out).map(|it| it.0).unique().collect_vec();
        message.put(&scalars)?;
        for id in scalars {
            message.bytes(
                run.scalars.get(id).expect("a round's scalars are known before it").row_bytes(0),
            )?;
        }
        schedule.holds.iter().try_for_each(|&id| run.send(id, None, &mut message))?;
        Ok(message.finish())
    }

    /// Delivers the parts that a task has made, and returns its state.
    fn receive(&self, task: &Task, mut message: Reader<'_>) -> Result<State, Stop> {
        let run = self.run;
        run.other_bytes_read.fetch_add(message.take()?, Relaxed);
        if let Some(verdict) = message.take::<Option<states::Verdict>>()? {
            return Err(verdict.stop());
        }
        run.rounds_integers.fetch_min(message.take()?, Relaxed);
        for (position, place) in message.take::<BTreeMap<usize, (usize, u64)>>()? {
            run.note_odd(position, place);
        }
        let (state, [outputs, kept]) =
            (State::load(self, &mut message)?, run.made_by_tasks(self.node));
        for id in outputs {
            let (writer, region) = (run.writer(id), Region::of(run, id, Some(task)));
            let part =
                Filling::of(run, &region, Location::Memory, |band| writer.output.dtypes[band])?;
            part.received(&mut message)?.each_band(|Spot { band, row, column }, tile| {
                let all = tile
                    .reshaped(1, tile.rows() * tile.columns())
                    .expect("its rows lie side by side");
                writer.write(band, row, column..column + tile.columns() as u64, all.row_bytes(0))
            })?;
        }
        for id in kept.into_iter().sorted() {
            let part = Filling::part(run, id, &Region::of(run, id, Some(task)), Location::Memory)?;
            part.received(&mut message)?
                .each_band(|spot, tile| self.filling[&id].write(spot, tile))?;
        }
        run.session.advance(match task {
            Task::Rows(rows) => {
                (rows.end - rows.start) * self.windows().map(|it| it.width() as u64).sum::<u64>()
            }
            Task::Columns(window) => self.rows * window.width() as u64,
        })?;
        Ok(state)
    }
}

impl Master for Driver<'_> {
    type Task = Vec<Task>;
    type State = Vec<(Task, Vec<u8>)>;
    type Result = Scalars;
    type Error = Stop;

    fn next_task(&mut self) -> Option<Vec<Task>> {
        let tasks = std::iter::from_fn(|| self.combiner.next_task());
        Some(tasks.take(self.round.node.configuration.job_tasks as usize).collect_vec())
            .filter(|job| !job.is_empty())
    }

    fn combine(&mut self, answers: Self::State) -> Result<(), Stop> {
        answers.into_iter().try_for_each(|(task, answer)| {
            self.combiner.combine(self.round.receive(&task, Reader(&answer))?)
        })
    }

    fn end_round(&mut self) -> Result<Verdict<Scalars>, Stop> {
        self.combiner.end_round()
    }
}

impl<'r> Worker<Driver<'r>> for Courier<'r> {
    fn compute(
        &mut self,
        tasks: Vec<Task>,
        _: Option<&Scalars>,
    ) -> Result<Vec<(Task, Vec<u8>)>, Stop> {
        let (run, first_part) = (self.run, self.tasks_sent);
        let message = |task: &Task| {
            let mut message = Writer::default();
            message.put(task)?;
            self.dispatch.sent.iter().try_for_each(|&id| run.send(id, Some(task), &mut message))?;
            Ok(message.finish())
        };
        let job = ClusterJob {
            shared: &self.shared,
            tasks: &tasks.iter().map(message).collect::<Result<Vec<_>>>()?,
            copy: self.copy.map(|held| SharedCopy {
                id: held.id,
                origin: &held.origin,
                parts: held.copy.parts,
                first_part,
            }),
            session: run.session,
            bytes_read: &run.other_bytes_read,
        };
        let answers = run.cluster().run(&job);
        run.session.go_on()?;
        let answers = answers.map_err(Error::Cluster)?;
        if answers.len() != tasks.len() {
            return Err(Error::Cluster(
                format!("it returned {} states for {} tasks", answers.len(), tasks.len()).into(),
            )
            .into());
        }
        self.tasks_sent += tasks.len() as u64;
        Ok(tasks.into_iter().zip(answers).collect())
    }
}
