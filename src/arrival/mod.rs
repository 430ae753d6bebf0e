//! Any job, fed one contribution at a time.

mod contribution;
mod inbox;

use std::{
    sync::{
        Mutex,
        mpsc::{self, SyncSender},
    },
    thread::{self, JoinHandle},
};

use aggplan_planner::Format;
pub use contribution::Contribution;
use inbox::{Inbox, Message};
use itertools::Itertools;

use crate::{
    Error, Job, Monitor, Outputs, Plan, Result, Runtime, Source, TensorSpec, Wording,
    error::{invalid, require},
    runtime::lock,
    source::Content,
    table::{Column, Schema, Shape},
    tensors::Entry,
};

/// A job whose first stack comes one [`Contribution`] at a time, from any number of threads.
///
/// Its plan folds each contribution in at once where the program allows that, and otherwise stores
/// them, in memory or spilled. The job holds its share of the runtime's budget until it is finished
/// or dropped. Dropping it abandons the job, and leaves no file.
#[derive(Debug)]
pub struct Arrivals {
    messages: SyncSender<Message>,
    job: Mutex<Running>,
    /// The caller's runtime, with this job's share as its budget.
    runtime: Runtime,
    monitor: Monitor,
    explanation: String,
    wording: Wording,
}

#[derive(Debug)]
struct Running {
    thread: Option<JoinHandle<Result<Outputs>>>,
    outcome: Result<Outputs>,
}

impl Running {
    /// Waits for the job, and takes its outcome.
    fn take_outcome(&mut self) -> Result<Outputs> {
        std::mem::replace(self.wait(), Err(Error::Cancelled))
    }

    fn wait(&mut self) -> &mut Result<Outputs> {
        if let Some(thread) = self.thread.take() {
            self.outcome = thread
                .join()
                .unwrap_or_else(|_| Err(Error::System("the job's thread failed".into())));
        }
        &mut self.outcome
    }
}

fn schema(job: &Job<'_>, tensors: &[TensorSpec], expected: u64) -> Result<Schema> {
    let mut entries = Vec::new();
    for TensorSpec { name, dtype, shape, .. } in tensors {
        let Some(shape) = shape.iter().copied().collect::<Option<Vec<_>>>() else {
            return Err(invalid!("tensor {name:?} needs a shape that is known").with_tensor(name));
        };
        entries.push(Entry::new(name, *dtype, &shape)?);
    }
    let rows = expected.max(1);
    let bytes = entries.iter().map(Entry::bytes).fold(0, u64::saturating_add).saturating_mul(rows);
    require!(bytes < 1 << 56, "the contributions would have more than 2^56 bytes");
    let names = job.inputs.values().flat_map(|source| {
        if let Content::Columns(names) = &source.content { &names[..] } else { &[] }
    });
    Ok(Schema {
        name: "the contributions".into(),
        parts: 1,
        columns: names
            .unique()
            .map(|name| Column { name: name.clone(), is_numeric: true })
            .collect(),
        shape: Shape::Tensors(entries.into()),
        format: Format::Records,
        rows,
        bytes,
        operations: 0.5,
        is_once: true,
        warnings: Vec::new(),
    })
}

/// Plans a job within a share of a budget, which then holds the plan's memory.
fn reserved_plan<'j>(runtime: &Runtime, job: &'j Job<'_>) -> Result<Plan<'j>> {
    let share = &runtime.0.budget;
    let plan = runtime.optimize(job).map_err(|error| match error {
        Error::Budget { least_bytes } => share.crowded_out(least_bytes).unwrap_or(error),
        other => other,
    })?;
    share.reserve(plan.peak_bytes(), || Ok(()))?;
    Ok(plan)
}

impl Arrivals {
    /// Plans and starts a job that lacks its first stack. Each contribution must have these tensors.
    /// The plan is made for about `expected` of them, and any number may come.
    ///
    /// It is planned within the memory that the runtime's other unfinished `Arrivals` leave, and is
    /// refused if that is too little. It waits only for jobs that end by themselves.
    pub fn start(
        runtime: &Runtime,
        job: Job<'static>,
        tensors: &[TensorSpec],
        expected: u64,
    ) -> Result<Self> {
        let stack = job.stack_name().to_owned();
        let wording = job.wording;
        require!(
            !job.inputs.contains_key(&stack),
            "`{stack}` is given, but it is to be the contributions"
        );
        let (messages, inbox) = mpsc::sync_channel(0);
        let (planned, explanation) = mpsc::sync_channel(1);
        let inbox = Inbox { schema: schema(&job, tensors, expected)?, messages: inbox.into() };
        let job = job.input(&stack, Source::of_table(inbox));
        let runtime = runtime.with_budget(runtime.0.budget.share());
        let monitor = Monitor::new();
        let work = {
            let runtime = runtime.clone();
            let monitor = monitor.clone();
            move || {
                let plan = reserved_plan(&runtime, &job)?;
                planned.send(plan.explain()).map_err(|_| Error::Cancelled)?;
                plan.run_with(&[&monitor])
            }
        };
        let thread = thread::Builder::new().name("aggplan-arrivals".into()).spawn(work);
        let thread =
            thread.map_err(|cause| Error::System(format!("cannot start a thread: {cause}")))?;
        let mut job = Running { thread: Some(thread), outcome: Err(Error::Cancelled) };
        match explanation.recv() {
            Ok(explanation) => {
                Ok(Self { messages, job: job.into(), runtime, monitor, explanation, wording })
            }
            // The thread has ended without a plan.
            Err(_) => Err(job.take_outcome().err().unwrap_or(Error::Cancelled)),
        }
    }

    /// The plan, as [`Plan::explain`](crate::Plan::explain) gives it.
    pub fn explain(&self) -> &str {
        &self.explanation
    }

    /// Through it another thread can watch or cancel [`finish`](Self::finish).
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Waits until the job holds no contribution. The budget has room for one, so a caller that
    /// makes the next one only now stays within it.
    pub fn wait_for_room(&self) {
        // If the job has failed, `add` says so.
        drop(self.messages.send(Message::Probe));
    }

    /// Waits until the contribution before it is dealt with, and hands it over.
    ///
    /// A client's second, and one with other tensors, a bad weight, or a NaN or an infinity that the job
    /// does not allow, is refused and changes nothing. If the job itself has failed, the error says so, and [`finish`](Self::finish) gives its cause.
    pub fn add(&self, contribution: Contribution) -> Result<()> {
        let (answer, answered) = mpsc::sync_channel(1);
        drop(self.messages.send(Message::Row(contribution, answer)));
        answered.recv().unwrap_or_else(|_| {
            let cause = lock(&self.job)
                .wait()
                .as_ref()
                .err()
                .map(|error| error.diagnostic().worded(self.wording));
            Err(Error::System(format!("the job has ended: {}", cause.unwrap_or_default())))
        })
    }

    /// Notes that a client sent something unusable. Unless [its contribution](Contribution::new)
    /// is taken after all, the report names it, and a rule for hostile clients counts it as one of the faulty.
    pub fn leave_out(&self, client: impl Into<String>) {
        // If the job has failed, `finish` says so.
        drop(self.messages.send(Message::LeftOut(client.into())));
    }

    /// Ends the contributions, and waits for the rest of the job.
    pub fn finish(self) -> Result<Outputs> {
        self.runtime.0.budget.close();
        drop(self.messages.send(Message::End));
        lock(&self.job).take_outcome()
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        self.monitor.cancel();
        // Hanging up wakes a job that waits for a contribution.
        self.messages = mpsc::sync_channel(0).0;
        lock(&self.job).wait();
    }
}
