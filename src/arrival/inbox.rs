//! Contributions as a table that can be read once. Each is checked before anything of it is used.

use std::{
    collections::HashMap,
    sync::{
        Mutex,
        mpsc::{Receiver, SyncSender},
    },
};

use itertools::Itertools;

use super::{Contribution, ledger::Ledger};
use crate::{
    Error, Result, Tensor,
    error::{diagnostic, invalid, require},
    runtime::lock,
    table::{Batch, Errand, HeldSender, Piece, Pieces, Reading, Schema, Shape, Table},
    tensors::Entry,
};

pub(super) enum Message {
    /// A contribution, and where to say whether it was taken.
    Row(Contribution, SyncSender<Result<()>>),
    /// A client that the caller has left out.
    LeftOut(String),
    /// To say who has contributed, and then to hand out what the job holds.
    Save(SyncSender<Ledger>, HeldSender),
    /// The clients of a saved round, and where to say whether they are taken.
    Claim(Ledger, SyncSender<Result<()>>),
    /// What that round has folded.
    Merge(Errand),
    /// Its clients again, if the job has refused that.
    Unclaim(Ledger),
    /// A row of a saved round whose clients are taken.
    Saved(Box<Batch>),
    /// Nothing. That it is received shows that the job holds no contribution.
    Probe,
    End,
}

pub(super) struct Inbox {
    pub schema: Schema,
    /// Whether a contribution may lack tensors.
    pub takes_partial: bool,
    pub messages: Mutex<Receiver<Message>>,
}

fn noun(tensor: &str) -> String {
    if tensor.is_empty() { "its array".into() } else { format!("tensor {tensor:?}") }
}

/// The tensors in the order of the entries.
fn matched(
    name: &str,
    tensors: Vec<Tensor>,
    entries: &[Entry],
    takes_partial: bool,
) -> Result<Vec<Tensor>> {
    let problem =
        |tensor: &str, what: &str| invalid!("{name}: {} {what}", noun(tensor)).with_tensor(tensor);
    let count = tensors.len();
    let mut unmatched: HashMap<_, _> =
        tensors.into_iter().map(|it| (it.name().to_owned(), it)).collect();
    require!(unmatched.len() == count, "{name}: two of its tensors have the same name");
    let mut matched = Vec::with_capacity(entries.len());
    for Entry { name: wanted, dtype, shape, .. } in entries {
        let tensor = match unmatched.remove(wanted) {
            Some(tensor) => tensor,
            None if takes_partial && count > 0 => continue,
            None => return Err(problem(wanted, "is missing")),
        };
        if tensor.dtype() != *dtype || tensor.shape() != shape {
            let found = format!("{} {:?}", tensor.dtype(), tensor.shape());
            return Err(problem(wanted, &format!("is {found}, and must be {dtype} {shape:?}")));
        }
        matched.push(tensor);
    }
    match unmatched.keys().min() {
        Some(extra) => Err(problem(extra, "is not one of the job's")),
        None => Ok(matched),
    }
}

impl Inbox {
    pub fn entries(&self) -> &[Entry] {
        let Shape::Tensors(entries) = &self.schema.shape else {
            unreachable!("contributions are tensors")
        };
        entries
    }

    fn checked(
        &self,
        Contribution { name, tensors, numbers, keys, .. }: Contribution,
        reading: &Reading,
    ) -> Result<Batch> {
        let projection = &reading.projection;
        let columns = &self.schema.columns;
        let absent = |column: usize| {
            let column = &columns[column].name;
            invalid!("{name}: it gives nothing for the column {column:?}").with_column(column)
        };
        let mut batch = Batch {
            rows: 1,
            tensors: matched(&name, tensors, self.entries(), self.takes_partial)?,
            ..Batch::default()
        };
        for column in projection.numbers.iter().map(|it| it.column) {
            let value = numbers.get(&columns[column].name).ok_or_else(|| absent(column))?;
            batch.numbers.push(vec![*value]);
        }
        let fields = projection.keys.iter().map(|&column| {
            keys.get(&columns[column].name).map(Vec::as_slice).ok_or_else(|| absent(column))
        });
        batch.keys.push_fields(fields.collect::<Result<Vec<_>>>()?);
        self.screened(Batch { name, ..batch }, reading)
    }

    /// Applies the job's rules for weights, NaNs and infinities.
    fn screened(&self, batch: Batch, reading: &Reading) -> Result<Batch> {
        let name = batch.name.clone();
        let mut batch = reading.screened(&self.schema, batch, &|_| name.as_str().into())?;
        if let Some(tensor) =
            batch.tensors.iter().find(|tensor| !tensor.as_tile().is_finite(reading.level))
        {
            let values = (0..tensor.as_tile().columns()).map(|at| tensor.as_tile().float(0, at));
            let odd = if values.into_iter().any(f64::is_nan) { f64::NAN } else { f64::INFINITY };
            let place =
                || diagnostic!(format!("{name}, "), noun(tensor.name())).with_tensor(tensor.name());
            if reading.drops(odd, None, &place)? && batch.dropped.count == 0 {
                batch.dropped.push(|| name.clone());
                batch.left_out = vec![0];
            }
        }
        Ok(batch)
    }
}

impl Table for Inbox {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        let mut reception =
            Reception { inbox: self, reading, ledger: Ledger::default(), has_ended: false };
        let batches = std::iter::from_fn(move || reception.next_batch().transpose());
        Box::new(batches.map_ok(|batch| Box::new(|| Ok(batch)) as Piece<'t>))
    }
}

/// The one reading of an inbox.
struct Reception<'t> {
    inbox: &'t Inbox,
    reading: &'t Reading,
    ledger: Ledger,
    has_ended: bool,
}

impl Reception<'_> {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        while !self.has_ended {
            let message = lock(&self.inbox.messages).recv().map_err(|_| Error::Cancelled)?;
            match message {
                // A caller that no longer waits for the answer needs none.
                Message::Row(contribution, answer) => {
                    let name = contribution.name.clone();
                    match self.take(contribution) {
                        Err(refusal) => {
                            let refusal =
                                refusal.with_input(&self.reading.input).with_row_name(&name);
                            drop(answer.send(Err(refusal)));
                        }
                        Ok(batch) => {
                            drop(answer.send(Ok(())));
                            return Ok(Some(batch));
                        }
                    }
                }
                Message::LeftOut(client) => drop(self.ledger.left_out.insert(client)),
                Message::Save(ledger, held) => {
                    drop(ledger.send(self.ledger.clone()));
                    return Ok(Some(Batch {
                        errand: Some(Errand::Save(held)),
                        ..Batch::default()
                    }));
                }
                Message::Claim(ledger, answer) => drop(answer.send(self.ledger.claim(ledger))),
                Message::Merge(errand) => {
                    return Ok(Some(Batch { errand: Some(errand), ..Batch::default() }));
                }
                Message::Unclaim(ledger) => self.ledger.unclaim(&ledger),
                Message::Saved(batch) => {
                    let is_whole = batch.tensors.len() == self.inbox.entries().len();
                    let fits = batch.numbers.len() == self.reading.projection.numbers.len()
                        && (is_whole || self.inbox.takes_partial);
                    require!(fits, "{}: its saved round does not fit this job", batch.name);
                    let batch = Batch { left_out: Vec::new(), ..*batch };
                    return self.inbox.screened(batch, self.reading).map(Some);
                }
                Message::Probe => {}
                Message::End => {
                    self.has_ended = true;
                    return Ok(self.last_batch());
                }
            }
        }
        Ok(None)
    }

    fn take(&mut self, contribution: Contribution) -> Result<Batch> {
        if !contribution.is_of_client {
            let batch = self.inbox.checked(contribution, self.reading)?;
            self.ledger.note_anonymous();
            return Ok(batch);
        }
        let client = contribution.name.clone();
        require!(
            !self.ledger.clients.contains(&client),
            "{client}: this client has already contributed"
        );
        let batch = self.inbox.checked(contribution, self.reading)?;
        self.ledger.clients.insert(client);
        Ok(batch)
    }

    /// No rows, but the clients that were left out and never contributed.
    fn last_batch(&self) -> Option<Batch> {
        let mut batch = Batch::default();
        for client in self.ledger.still_left_out() {
            batch.dropped.push(|| client.clone());
        }
        (batch.dropped.count > 0).then_some(batch)
    }
}
