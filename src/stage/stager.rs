//! Stores the batches of a table as they come.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{
    Allowance, Numberer, Route, RowLabel, Stack, Staged,
    compress::{Compressor, Sorter},
};
use crate::{
    NonFinite, Result, Tensor,
    coordinator::Session,
    error::{invalid, require},
    storage::{Spool, allocate},
    table::{Batch, Dropped, Errand, Feed, Findings, Held, HeldSender, Reading, Shape},
    tensors::{Entry, Selection},
};

static ZEROS: [u8; 1 << 16] = [0; _];

pub(crate) struct Stager {
    feed: Feed,
    stack: GrowingStack,
    numbers: Vec<Spool>,
    keys: Option<Numberer>,
    rows: u64,
    left_out: RowSet,
    dropped: Dropped,
    has_missing: bool,
    findings: Findings,
    /// The places of the tensors that are not stored.
    pub skipped: BTreeSet<usize>,
}

/// A [`Stack`] while it is written.
enum GrowingStack {
    Dense(Spool),
    Sparse {
        compressor: Box<Compressor>,
        /// For entries that do not come row by row.
        sorter: Option<Sorter>,
        /// The number of columns, if the table states its size.
        width: Option<u64>,
    },
    Checkpoints {
        spool: Spool,
        entries: Arc<[Entry]>,
        labels: Vec<RowLabel>,
    },
}

impl GrowingStack {
    fn new(
        feed: &Feed,
        non_finite: NonFinite,
        allowance: &Allowance,
        folder: &Path,
    ) -> Result<Self> {
        let rows = allowance.rows;
        Ok(match &feed.schema().shape {
            Shape::Columns => {
                Self::Dense(Spool::new(rows * 8 * feed.projection.stack.len() as u64, folder))
            }
            Shape::Tensors(entries) => {
                let row_bytes: u64 =
                    entries.iter().map(|entry| entry.bytes().next_multiple_of(8)).sum();
                let spool = Spool::new(rows * row_bytes, folder);
                Self::Checkpoints { spool, entries: entries.clone(), labels: Vec::new() }
            }
            &Shape::Sparse { width, is_ordered, has_known_size, .. } => {
                // A matrix gives entries and no rows, so its reading cannot drop any.
                let finds_odd_rows = has_known_size && non_finite == NonFinite::Drop;
                let compressor = Compressor::new(rows, allowance.entries, finds_odd_rows, folder)?;
                let sorter = if is_ordered {
                    None
                } else {
                    Some(Sorter::new(allowance.spare_bytes, folder)?)
                };
                Self::Sparse {
                    compressor: compressor.into(),
                    sorter,
                    width: has_known_size.then_some(width),
                }
            }
        })
    }
}

/// A bit for each row, up to the last that is in the set.
#[derive(Default)]
struct RowSet {
    words: Vec<u64>,
}

impl RowSet {
    fn insert(&mut self, row: u64) {
        let word = row as usize / 64;
        self.words.resize(self.words.len().max(word + 1), 0);
        self.words[word] |= 1 << (row % 64);
    }

    fn contains(&self, row: u64) -> bool {
        self.words.get(row as usize / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    fn iter(&self) -> impl Iterator<Item = u64> {
        let rows = 0..64 * self.words.len() as u64;
        rows.filter(|&row| self.contains(row))
    }
}

/// The entries with their offsets in a stored row, where each is aligned and the `skipped` take no room.
fn placed(entries: &[Entry], skipped: &BTreeSet<usize>) -> Arc<[Entry]> {
    let mut placed = Vec::with_capacity(entries.len());
    let mut offset = 0;
    for (position, entry) in entries.iter().enumerate() {
        placed.push(Entry { offset, ..entry.clone() });
        if !skipped.contains(&position) {
            offset += entry.bytes().next_multiple_of(8);
        }
    }
    placed.into()
}

impl Stager {
    /// Reads a whole table in one round.
    pub fn run(
        session: &Session<'_>,
        feed: &Feed,
        reading: &mut Reading,
        allowance: &Allowance,
    ) -> Result<Route> {
        let mut stager = Stager::new(session, feed, reading.rules.non_finite, allowance)?;
        reading.dictionary = stager.keys.as_ref().map(Numberer::dictionary);
        let reading = &*reading;
        let threads = allowance.staging.threads;
        reading.run_with_progress(session, feed, threads, |batch| match batch.errand {
            None => stager.push(&batch),
            Some(Errand::Save(held)) => {
                drop(held.send(stager.copy_to(&held).map(|()| Held::End)));
                Ok(())
            }
            Some(Errand::Merge { answer, .. }) => {
                drop(answer.send(Err(invalid!(
                    "its rows are folded, and this job stores its own; give it the same budget"
                ))));
                Ok(())
            }
        })?;
        stager.findings = reading.findings(feed.schema());
        let route = stager.finish(session, threads, &reading.bytes_read)?;
        Ok(Route { location: Some(allowance.staging.location), ..route })
    }

    pub fn new(
        session: &Session<'_>,
        feed: &Feed,
        non_finite: NonFinite,
        allowance: &Allowance,
    ) -> Result<Self> {
        let folder = &session.runtime.0.temp_dir;
        let stack = GrowingStack::new(feed, non_finite, allowance, folder)?;
        let numbers =
            feed.projection.numbers.iter().map(|_| Spool::new(8 * allowance.rows, folder));
        let keys = if feed.projection.keys.is_empty() {
            None
        } else {
            let names = feed.names(&feed.projection.keys);
            Some(Numberer::new(names, allowance.rows, allowance.spare_bytes, folder))
        };
        Ok(Self {
            feed: feed.clone(),
            stack,
            numbers: numbers.collect(),
            keys,
            rows: 0,
            left_out: RowSet::default(),
            dropped: Dropped::default(),
            has_missing: false,
            findings: Findings::default(),
            skipped: BTreeSet::new(),
        })
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        match &mut self.stack {
            GrowingStack::Dense(spool) => spool.append(bytemuck::cast_slice(&batch.values))?,
            GrowingStack::Sparse { sorter: Some(sorter), .. } => sorter.push(&batch.triples)?,
            GrowingStack::Sparse { compressor, .. } => {
                compressor.push(self.rows, &batch.triples)?
            }
            GrowingStack::Checkpoints { .. } if batch.rows == 0 => {}
            GrowingStack::Checkpoints { spool, entries, labels } => {
                let mut tensors = batch.tensors.iter().peekable();
                let mut absent = Vec::new();
                for (position, entry) in entries.iter().enumerate() {
                    let tensor = tensors.next_if(|tensor| tensor.name() == entry.name);
                    if self.skipped.contains(&position) {
                        continue;
                    }
                    let end = spool.len() + entry.bytes().next_multiple_of(8);
                    match tensor {
                        Some(tensor) => spool.append(tensor.bytes())?,
                        None => absent.push(position),
                    }
                    while spool.len() < end {
                        spool.append(&ZEROS[..ZEROS.len().min((end - spool.len()) as usize)])?;
                    }
                }
                labels.push(RowLabel { name: batch.name.clone(), absent: absent.into() });
            }
        }
        for (spool, values) in self.numbers.iter_mut().zip(&batch.numbers) {
            spool.append(bytemuck::cast_slice(values))?;
        }
        if let Some(keys) = &mut self.keys {
            keys.push(batch)?;
        }
        for &row in &batch.left_out {
            self.left_out.insert(self.rows + row as u64);
        }
        self.dropped.append(&batch.dropped);
        self.rows += batch.rows as u64;
        self.has_missing |= batch.has_missing;
        Ok(())
    }

    /// Hands out a copy of each checkpoint so far, as the batch that it came in.
    pub fn copy_to(&mut self, held: &HeldSender) -> Result<()> {
        let GrowingStack::Checkpoints { spool, entries, labels } = &mut self.stack else {
            unreachable!("only contributions are saved")
        };
        require!(self.keys.is_none(), "a round with keys cannot be saved");
        spool.flush()?;
        self.numbers.iter_mut().try_for_each(Spool::flush)?;
        let entries = placed(entries, &self.skipped);
        let row_bytes = spool.len() / self.rows.max(1);
        for (label, row) in labels.iter().zip(0..) {
            let mut batch = Batch { rows: 1, name: label.name.clone(), ..Batch::default() };
            for (position, entry) in entries.iter().enumerate() {
                if !self.skipped.contains(&position)
                    && label.absent.binary_search(&position).is_err()
                {
                    let mut bytes = allocate(entry.bytes())?;
                    spool.read_at(row * row_bytes + entry.offset, &mut bytes)?;
                    let tensor = Tensor::from_buffer(entry.dtype, &entry.shape, bytes)?;
                    batch.tensors.push(tensor.named(&entry.name));
                }
            }
            for numbers in &self.numbers {
                let mut number = [0; 8];
                numbers.read_at(8 * row, &mut number)?;
                batch.numbers.push(vec![f64::from_ne_bytes(number)]);
            }
            batch.left_out.extend(self.left_out.contains(row).then_some(0));
            Held::Row(batch.into()).send(held)?;
            // The next one takes this one's room.
            Held::Pause.send(held)?;
        }
        Ok(())
    }

    /// Adds what it reads of temporary files to `bytes_read`.
    pub fn finish(
        mut self,
        session: &Session<'_>,
        threads: usize,
        bytes_read: &AtomicU64,
    ) -> Result<Route> {
        let name = self.feed.name();
        let stack = match self.stack {
            GrowingStack::Dense(spool) => Stack::Dense(spool.sealed()?),
            GrowingStack::Checkpoints { spool, entries, labels } => Stack::Checkpoints {
                spool: spool.sealed()?,
                entries: placed(&entries, &self.skipped),
                labels,
            },
            GrowingStack::Sparse { mut compressor, sorter, width } => {
                if width.is_some() {
                    self.rows = self.feed.schema().rows;
                }
                if let Some(sorter) = sorter {
                    sorter.drain(session, &mut compressor)?;
                }
                for end in (0..self.rows).step_by(1 << 16).chain([self.rows]) {
                    session.go_on()?;
                    compressor.close_rows(end)?;
                }
                for row in compressor.odd_rows.take().unwrap_or_default() {
                    self.left_out.insert(row);
                    self.dropped.push(|| format!("{name} row {row}"));
                }
                Stack::Sparse(compressor.finish(width)?.into())
            }
        };
        let kept = Selection::all(self.rows).without(|leave_out| {
            for row in self.left_out.iter() {
                leave_out(row);
            }
            Ok(())
        })?;
        if kept.len() == 0 {
            return Err(invalid!("{name}: {}", self.dropped.why_no_rows())
                .with_input(&self.feed.input_name));
        }
        let mut route = Route::default();
        if let Some(numberer) = self.keys {
            let numbered = numberer.finish(session, threads)?;
            bytes_read.fetch_add(numbered.bytes_read, Relaxed);
            route.keys = Some(numbered.keys.into());
            route.labels = Some(numbered.labels);
        }
        let staged = Staged {
            stack,
            numbers: self.numbers.into_iter().map(Spool::sealed).collect::<Result<_>>()?,
            rows: self.rows,
            kept,
            dropped: self.dropped,
            has_missing: self.has_missing,
            findings: self.findings,
        };
        Ok(Route { rows: Some(staged.into()), ..route })
    }
}
