//! Any job, fed one contribution at a time.

mod contribution;
mod inbox;
mod ledger;
mod saved;

use std::{
    path::Path,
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
pub use saved::SavedRound;
use saved::{Header, RoundWriter};
use serde_json::json;

use crate::{
    Error, Job, Mismatch, Monitor, NonFinite, Outputs, Plan, Result, Runtime, Source, TensorSpec,
    Wording,
    error::{invalid, require},
    runtime::lock,
    source::Content,
    table::{Column, Errand, Held, Schema, Shape},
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
    /// It is locked for a save or a merge, each of which takes several messages.
    header: Mutex<Header>,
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

/// What else decides how a job holds its rows. Saved rounds store it, so no release may change it.
fn options(job: &Job<'_>) -> serde_json::Value {
    let outputs = job.program.outputs().iter().map(|output| &output.name);
    json!({
        "outputs": outputs.filter(|name| job.asks_for(name)).collect_vec(),
        "dtype": job.dtype.map(|dtype| dtype.name()),
        "integers": job.integers,
        "mismatch": job.mismatch == Mismatch::Skip,
        "non_finite": [job.non_finite == NonFinite::Drop, job.non_finite == NonFinite::Keep],
    })
}

/// Plans a job within a share of a budget, which then holds the plan's memory.
fn reserved_plan<'j>(runtime: &Runtime, job: &'j Job<'_>) -> Result<Plan<'j>> {
    let share = &runtime.0.budget;
    let plan = Plan::new(runtime, job).map_err(|error| share.blame_others(error))?;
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
        let inbox = Inbox {
            schema: schema(&job, tensors, expected)?,
            takes_partial: job.mismatch == Mismatch::Skip,
            messages: inbox.into(),
        };
        let options = options(&job);
        let tensors = inbox.entries().iter().map_into().collect();
        let columns = inbox.schema.columns.iter().map(|column| column.name.clone()).collect();
        let job = job.input(&stack, Source::of_table(inbox));
        let runtime = runtime.with_budget(runtime.0.budget.share(&job.terms));
        let monitor = Monitor::new();
        let work = {
            let runtime = runtime.clone();
            let monitor = monitor.clone();
            move || {
                let plan = reserved_plan(&runtime, &job)?;
                let header = Header { job: plan.description()?, options, tensors, columns };
                planned.send((plan.explain(), header)).map_err(|_| Error::Cancelled)?;
                plan.run_with(&[&monitor])
            }
        };
        let thread = thread::Builder::new().name("aggplan-arrivals".into()).spawn(work);
        let thread =
            thread.map_err(|cause| Error::System(format!("cannot start a thread: {cause}")))?;
        let mut job = Running { thread: Some(thread), outcome: Err(Error::Cancelled) };
        match explanation.recv() {
            Ok((explanation, header)) => {
                let header = header.into();
                Ok(Self {
                    messages,
                    job: job.into(),
                    runtime,
                    monitor,
                    explanation,
                    wording,
                    header,
                })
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
        answered.recv().map_err(|_| self.ended())?
    }

    /// The error for a message that got no answer.
    fn ended(&self) -> Error {
        let job = &mut lock(&self.job);
        let cause = job.wait().as_ref().err().map(|error| error.diagnostic().worded(self.wording));
        Error::System(format!("the job has ended: {}", cause.unwrap_or_default()))
    }

    /// Writes the round so far to a file, which is replaced whole or not at all. The round goes on.
    ///
    /// The file has what the job holds: its sums if it folds, and otherwise the contributions.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let header = lock(&self.header);
        let (to_ledger, ledger) = mpsc::sync_channel(1);
        let (to_held, held) = mpsc::sync_channel(0);
        drop(self.messages.send(Message::Save(to_ledger, to_held)));
        let ledger = ledger.recv().map_err(|_| self.ended())?;
        let mut file = RoundWriter::new(path.as_ref(), &header, &ledger)?;
        loop {
            match held.recv().map_err(|_| self.ended())?? {
                Held::Folded(bytes) => file.folded(&bytes)?,
                Held::Row(batch) => file.row(&batch)?,
                Held::Pause => {}
                Held::End => return file.commit(),
            }
        }
    }

    /// Adds the contributions of a saved round, as if they came now.
    ///
    /// One with a client that this round has, or of another program, other parameters, inputs or tensors, is
    /// refused and changes nothing. If the file cannot be read to its end, the job fails.
    pub fn merge(&self, mut saved: SavedRound) -> Result<()> {
        let header = lock(&self.header);
        if !saved.is_empty() {
            let name = saved.path.display().to_string();
            self.merge_rows(&mut saved, &header).map_err(|error| error.within(name))?;
        }
        saved.left_out().for_each(|client| self.leave_out(client));
        Ok(())
    }

    fn merge_rows(&self, saved: &mut SavedRound, header: &Header) -> Result<()> {
        saved.check_fits(header)?;
        self.wait_for_room();
        let mut piece = saved.next(header)?;
        let (answer, answered) = mpsc::sync_channel(1);
        drop(self.messages.send(Message::Claim(saved.ledger.clone(), answer)));
        answered.recv().map_err(|_| self.ended())??;
        let mut to_pass = None;
        if matches!(piece, Held::Folded(_)) {
            let (sender, held) = mpsc::sync_channel(0);
            let (answer, answered) = mpsc::sync_channel(1);
            drop(self.messages.send(Message::Merge(Errand::Merge { held, answer })));
            if let Err(refusal) = answered.recv().map_err(|_| self.ended())? {
                drop(self.messages.send(Message::Unclaim(saved.ledger.clone())));
                return Err(refusal);
            }
            to_pass = Some(sender);
        }
        loop {
            let is_last = matches!(piece, Held::End);
            let is_taken = match (&to_pass, piece) {
                (Some(pass), piece) => pass.send(piece).is_ok(),
                (None, Held::Row(batch)) => {
                    self.messages.send(Message::Saved(batch)).is_ok()
                        && self.messages.send(Message::Probe).is_ok()
                }
                (None, _) => true,
            };
            if !is_taken {
                return Err(self.ended());
            }
            if is_last {
                return Ok(());
            }
            // Half of a saved round must give no result.
            piece = saved.next(header).inspect_err(|_| self.monitor.cancel())?;
        }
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
