//! The round in which threads read keys that are an array, and look them up.

use std::{ops::Range, sync::Arc};

use aggplan_aggregators::{Buffer, Tile};

use super::Numberer;
use crate::{
    DType, Error, Result,
    coordinator::{Master, Session, Verdict, Worker},
    table::{
        Batch, KeyColumn, KeyList, KeyType, NULL_KEY, RowKeys, SharedDictionary, Strings,
        frame::Cell,
    },
    tensors::{Block, Reader, Selection},
};

/// An array whose numbers are keys, or the places of those in its texts.
pub(crate) struct ArrayKeys<'a> {
    pub reader: Reader<'a>,
    /// The rows that make groups.
    pub kept: &'a Selection,
    pub batch_rows: u64,
}

impl ArrayKeys<'_> {
    /// Gives all keys to the numberer, in order.
    pub fn run(
        &self,
        session: &Session<'_>,
        numberer: &mut Numberer,
        threads: usize,
    ) -> Result<()> {
        let texts = self.reader.view.parts[0].key_texts.as_deref();
        let texts = texts.map(Texts::new);
        let worker = |_| Looker {
            array: self,
            texts: texts.as_ref(),
            dictionary: numberer.dictionary(),
            block: Block::default(),
            conversion: Buffer::default(),
        };
        let workers = (0..threads).map(worker).collect();
        let rows = 0..self.reader.selection.len();
        let mut master = Taker { session, numberer, rows, batch_rows: self.batch_rows };
        session.round(threads > 1, &mut master, workers, None)?;
        Ok(())
    }
}

/// What the numbers of an array stand for. A null follows them, for any other number.
struct Texts {
    list: Arc<KeyList>,
    count: usize,
}

impl Texts {
    fn new(texts: &[String]) -> Self {
        let mut keys = Strings::default();
        for text in texts {
            keys.push(text.as_bytes());
        }
        keys.push(NULL_KEY);
        Self { list: KeyList::new(keys), count: texts.len() }
    }

    fn keys(&self, column: &Tile<'_>) -> KeyColumn {
        let code = |row| {
            let code = column.integer(row, 0).and_then(|code| usize::try_from(code).ok());
            code.map_or(self.count, |code| code.min(self.count)) as u32
        };
        KeyColumn::coded((0..column.rows()).map(code).collect(), self.list.clone())
    }
}

fn keys_of_numbers(column: &Tile<'_>) -> KeyColumn {
    match column.reshaped(1, column.rows()) {
        Some(flat) if flat.dtype() == DType::I64 => {
            return KeyColumn::of_integers(flat.row(0).into(), KeyType::Integer);
        }
        Some(flat) if flat.dtype() == DType::I32 => {
            let integers = flat.row::<i32>(0).iter().map(|&key| key.into()).collect();
            return KeyColumn::of_integers(integers, KeyType::Integer);
        }
        _ => {}
    }
    let mut keys = KeyColumn::with_capacity(column.rows());
    for row in 0..column.rows() {
        let float = || Cell::Float(column.float(row, 0));
        keys.push(column.integer(row, 0).map_or_else(float, Cell::Integer));
    }
    keys
}

struct Taker<'t> {
    session: &'t Session<'t>,
    numberer: &'t mut Numberer,
    /// Those that no task has yet.
    rows: Range<u64>,
    batch_rows: u64,
}

impl Master for Taker<'_> {
    type Task = Range<u64>;
    type State = Batch;
    type Result = ();
    type Error = Error;

    fn next_task(&mut self) -> Option<Range<u64>> {
        let task = self.rows.start..self.rows.end.min(self.rows.start + self.batch_rows);
        self.rows.start = task.end;
        (!task.is_empty()).then_some(task)
    }

    fn combine(&mut self, batch: Batch) -> Result<()> {
        self.session.advance(batch.rows as u64)?;
        self.numberer.push(&batch)
    }

    fn end_round(&mut self) -> Result<Verdict<()>> {
        Ok(Verdict::Halt(()))
    }
}

struct Looker<'l, 'a> {
    array: &'l ArrayKeys<'a>,
    texts: Option<&'l Texts>,
    dictionary: Arc<SharedDictionary>,
    block: Block<'a>,
    conversion: Buffer,
}

impl Worker<Taker<'_>> for Looker<'_, '_> {
    fn compute(&mut self, rows: Range<u64>, _: Option<&()>) -> Result<Batch> {
        let ArrayKeys { reader, kept, .. } = self.array;
        reader.fetch(0, rows.clone(), 0..1, &mut self.block, &mut self.conversion)?;
        let column = self.block.tile()?;
        let keys = match self.texts {
            Some(texts) => texts.keys(&column),
            None => keys_of_numbers(&column),
        };
        let keys = RowKeys::of_columns(vec![keys]);
        let mut batch = Batch { rows: column.rows(), keys, ..Batch::default() };
        if kept.left_out_count() > 0 {
            let is_left_out = |row: &usize| kept.is_left_out(rows.start + *row as u64);
            batch.left_out = (0..batch.rows).filter(is_left_out).collect();
        }
        self.dictionary.look_up(&mut batch);
        Ok(batch)
    }
}
