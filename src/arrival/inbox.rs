//! Contributions as a table that can be read once. Each is checked before anything of it is used.

use std::{
    collections::HashMap,
    sync::{
        Mutex,
        mpsc::{Receiver, SyncSender},
    },
};

use super::Contribution;
use crate::{
    Error, Result, Tensor,
    error::{invalid, require},
    runtime::lock,
    source::Entry,
    table::{Batch, Piece, Pieces, Reading, Schema, Shape, Table},
};

pub(super) enum Message {
    /// A contribution, and where to say whether it was taken.
    Row(Contribution, SyncSender<Result<()>>),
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
    let (count, mut unmatched) = (
        tensors.len(),
        tensors.into_iter().map(|it| (it.name().to_owned(), it)).collect::<HashMap<_, _>>(),
    );
    require!(unmatched.len() == count, "{name}: two of its tensors have the same name");
    let tensors = entries.iter().map(|Entry { name: wanted, dtype, shape, .. }| {
        let tensor = unmatched
            .remove(wanted)
            .ok_or_else(|| invalid!("{name}: {} is missing", noun(wanted)))?;
        let (its_dtype, its_shape) = (tensor.dtype(), tensor.shape());
        require!(
            (its_dtype, its_shape) == (*dtype, shape),
            "{name}: {} is {its_dtype} {its_shape:?}, and must be {dtype} {shape:?}",
            noun(wanted)
        );
        Ok(tensor)
    });
    let tensors = tensors.collect::<Result<_>>()?;
    unmatched.into_keys().min().map_or(Ok(tensors), |extra| {
        Err(invalid!("{name}: {} is not one of the job's", noun(&extra)))
    })
}

impl Inbox {
    fn checked(
        &self,
        Contribution { name, tensors, numbers, keys }: Contribution,
        reading: &Reading,
    ) -> Result<Batch> {
        let (Schema { shape: Shape::Tensors(entries), columns, .. }, projection) =
            (&self.schema, &reading.projection)
        else {
            unreachable!("contributions are tensors")
        };
        let absent = |column: usize| {
            invalid!("{name}: it gives nothing for the column {:?}", columns[column].name)
        };
        let mut batch =
            Batch { rows: 1, tensors: matched(&name, tensors, entries)?, ..Batch::default() };
        for &(_, column) in &projection.numbers {
            batch
                .numbers
                .push(vec![*numbers.get(&columns[column].name).ok_or_else(|| absent(column))?]);
        }
        let fields = projection.keys.iter().map(|&column| {
            keys.get(&columns[column].name).map(String::as_bytes).ok_or_else(|| absent(column))
        });
        batch.keys.push_fields(fields.collect::<Result<Vec<_>>>()?);
        let mut batch = reading.screened(&self.schema, batch, |_| name.clone())?;
        if let Some(tensor) =
            batch.tensors.iter().find(|tensor| !tensor.as_tile().is_finite(reading.level))
        {
            let values = (0..tensor.as_tile().columns()).map(|at| tensor.as_tile().float(0, at));
            let odd = if values.into_iter().any(f64::is_nan) { f64::NAN } else { f64::INFINITY };
            if reading.drops(odd, None, || format!("{name}, {}", noun(tensor.name())))?
                && batch.dropped.count == 0
            {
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
        Box::new(std::iter::from_fn(move || {
            loop {
                match lock(&self.messages).recv() {
                    Err(_) => return Some(Err(Error::Cancelled)),
                    Ok(Message::End) => return None,
                    // A caller that no longer waits for the answer needs none.
                    Ok(Message::Row(contribution, answer)) => {
                        match self.checked(contribution, reading) {
                            Err(refusal) => drop(answer.send(Err(refusal))),
                            Ok(batch) => {
                                drop(answer.send(Ok(())));
                                return Some(Ok(Box::new(|| Ok(batch)) as Piece<'t>));
                            }
                        }
                    }
                }
            }
        }))
    }
}
