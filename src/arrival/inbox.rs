//! Contributions as a table that can be read once. Each is checked before anything of it is used.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Mutex,
        mpsc::{Receiver, SyncSender},
    },
};

use itertools::Itertools;

use super::Contribution;
use crate::{
    Error, Result, Tensor,
    error::{diagnostic, invalid, require},
    runtime::lock,
    table::{Batch, Piece, Pieces, Reading, Schema, Shape, Table},
    tensors::Entry,
};

pub(super) enum Message {
    /// A contribution, and where to say whether it was taken.
    Row(Contribution, SyncSender<Result<()>>),
    /// A client that the caller has left out.
    LeftOut(String),
    /// Nothing. That it is received shows that the job holds no contribution.
    Probe,
    End,
}

pub(super) struct Inbox {
    pub schema: Schema,
    pub messages: Mutex<Receiver<Message>>,
}

fn noun(tensor: &str) -> String {
    if tensor.is_empty() { "its array".into() } else { format!("tensor {tensor:?}") }
}

/// The tensors in the order of the entries.
fn matched(name: &str, tensors: Vec<Tensor>, entries: &[Entry]) -> Result<Vec<Tensor>> {
    let problem =
        |tensor: &str, what: &str| invalid!("{name}: {} {what}", noun(tensor)).with_tensor(tensor);
    let count = tensors.len();
    let mut unmatched: HashMap<_, _> =
        tensors.into_iter().map(|it| (it.name().to_owned(), it)).collect();
    require!(unmatched.len() == count, "{name}: two of its tensors have the same name");
    let mut matched = Vec::with_capacity(entries.len());
    for Entry { name: wanted, dtype, shape, .. } in entries {
        let tensor = unmatched.remove(wanted).ok_or_else(|| problem(wanted, "is missing"))?;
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
    fn checked(
        &self,
        Contribution { name, tensors, numbers, keys, .. }: Contribution,
        reading: &Reading,
    ) -> Result<Batch> {
        let projection = &reading.projection;
        let Schema { shape: Shape::Tensors(entries), columns, .. } = &self.schema else {
            unreachable!("contributions are tensors")
        };
        let absent = |column: usize| {
            let column = &columns[column].name;
            invalid!("{name}: it gives nothing for the column {column:?}").with_column(column)
        };
        let mut batch =
            Batch { rows: 1, tensors: matched(&name, tensors, entries)?, ..Batch::default() };
        for column in projection.numbers.iter().map(|it| it.column) {
            let value = numbers.get(&columns[column].name).ok_or_else(|| absent(column))?;
            batch.numbers.push(vec![*value]);
        }
        let fields = projection.keys.iter().map(|&column| {
            keys.get(&columns[column].name).map(Vec::as_slice).ok_or_else(|| absent(column))
        });
        batch.keys.push_fields(fields.collect::<Result<Vec<_>>>()?);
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
        Ok(Batch { name, ..batch })
    }
}

impl Table for Inbox {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        let mut reception = Reception {
            inbox: self,
            reading,
            taken: BTreeSet::new(),
            left_out: BTreeSet::new(),
            has_ended: false,
        };
        let batches = std::iter::from_fn(move || reception.next_batch().transpose());
        Box::new(batches.map_ok(|batch| Box::new(|| Ok(batch)) as Piece<'t>))
    }
}

/// The one reading of an inbox.
struct Reception<'t> {
    inbox: &'t Inbox,
    reading: &'t Reading,
    /// The clients that have contributed.
    taken: BTreeSet<String>,
    left_out: BTreeSet<String>,
    has_ended: bool,
}

impl Reception<'_> {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        while !self.has_ended {
            let message = lock(&self.inbox.messages).recv().map_err(|_| Error::Cancelled)?;
            match message {
                // A caller that no longer waits for the answer needs none.
                Message::Row(contribution, answer) => match self.take(contribution) {
                    Err(refusal) => drop(answer.send(Err(refusal.with_input(&self.reading.input)))),
                    Ok(batch) => {
                        drop(answer.send(Ok(())));
                        return Ok(Some(batch));
                    }
                },
                Message::LeftOut(client) => drop(self.left_out.insert(client)),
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
            return self.inbox.checked(contribution, self.reading);
        }
        let client = contribution.name.clone();
        require!(!self.taken.contains(&client), "{client}: this client has already contributed");
        let batch = self.inbox.checked(contribution, self.reading)?;
        self.taken.insert(client);
        Ok(batch)
    }

    /// No rows, but the clients that were left out and never contributed.
    fn last_batch(&self) -> Option<Batch> {
        let mut batch = Batch::default();
        for client in self.left_out.difference(&self.taken) {
            batch.dropped.push(|| client.clone());
        }
        (batch.dropped.count > 0).then_some(batch)
    }
}
