//! Stores the batches of a table as they come.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    Allowance, Numberer, Route, Spool, Stack, Staged,
    compress::{Compressor, Sorter},
};
use crate::{
    NonFinite, Result,
    coordinator::Session,
    error::require,
    execute::Stop,
    source::{Entry, Selection},
    table::{Batch, Dropped, Feed, Findings, Reading, Shape},
};

pub(crate) struct Stager {
    feed: Feed,
    stack: Growing,
    numbers: Vec<Spool>,
    keys: Option<Numberer>,
    rows: u64,
    /// A bit for each row, up to the last that is left out.
    left_out: Vec<u64>,
    dropped: Dropped,
    has_missing: bool,
    findings: Findings,
    /// The places of the tensors that are not stored.
    pub skipped: std::collections::BTreeSet<usize>,
}

enum Growing {
    Dense(Spool),
    Sparse(Box<Compressor>, Option<Sorter>),
    Checkpoints(Spool, Vec<String>),
}

impl Stager {
    /// Reads a whole table in one round.
    pub fn run(
        session: &Session<'_>,
        feed: &Feed,
        reading: &Reading,
        allowance: &Allowance,
    ) -> Result<Route> {
        let (mut stager, threads, mut counted) = (
            Stager::new(session, feed, reading.non_finite, allowance)?,
            allowance.staging.threads,
            0,
        );
        session.progress.expect(feed.schema().bytes);
        let outcome = reading.run(session, &*feed.table, (threads > 1, threads), |batch| {
            let read = reading.bytes_read.load(Relaxed);
            session.advance(read - std::mem::replace(&mut counted, read))?;
            Ok(stager.push(&batch)?)
        });
        if let Err(Stop::Failed(error)) = outcome {
            return Err(error);
        }
        stager.findings = reading.findings(feed.schema());
        Ok(Route { location: Some(allowance.staging.location), ..stager.finish(session)? })
    }

    pub fn new(
        session: &Session<'_>,
        feed: &Feed,
        non_finite: NonFinite,
        allowance: &Allowance,
    ) -> Result<Self> {
        let (folder, &Allowance { rows, entries, spare_bytes, .. }) =
            (&session.runtime.0.temp_dir, allowance);
        let stack = match &feed.schema().shape {
            Shape::Columns => {
                Growing::Dense(Spool::new(rows * 8 * feed.projection.stack.len() as u64, folder))
            }
            Shape::Tensors(entries) => {
                let row_bytes: u64 =
                    entries.iter().map(|entry| entry.bytes().next_multiple_of(8)).sum();
                Growing::Checkpoints(Spool::new(rows * row_bytes, folder), Vec::new())
            }
            &Shape::Sparse { is_ordered, has_known_size, .. } => {
                let mut compressor = Box::new(Compressor::new(rows, entries, folder)?);
                compressor.odd_rows =
                    (has_known_size && non_finite == NonFinite::Drop).then(Vec::new);
                Growing::Sparse(
                    compressor,
                    (!is_ordered).then(|| Sorter::new(spare_bytes, folder)).transpose()?,
                )
            }
        };
        Ok(Self {
            feed: feed.clone(),
            stack,
            numbers: feed.projection.numbers.iter().map(|_| Spool::new(8 * rows, folder)).collect(),
            keys: (!feed.projection.keys.is_empty())
                .then(|| Numberer::new(rows, spare_bytes, folder))
                .transpose()?,
            rows: 0,
            left_out: Vec::new(),
            dropped: Dropped::default(),
            has_missing: false,
            findings: Findings::default(),
            skipped: Default::default(),
        })
    }

    fn leave_out(&mut self, row: u64) {
        self.left_out.resize(self.left_out.len().max(row as usize / 64 + 1), 0);
        self.left_out[row as usize / 64] |= 1 << (row % 64);
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        match &mut self.stack {
            Growing::Dense(spool) => spool.append(bytemuck::cast_slice(&batch.values))?,
            Growing::Sparse(_, Some(sorter)) => sorter.push(&batch.triples)?,
            Growing::Sparse(compressor, None) => compressor.push(self.rows, &batch.triples)?,
            Growing::Checkpoints(spool, names) => {
                for (_, tensor) in
                    batch.tensors.iter().enumerate().filter(|it| !self.skipped.contains(&it.0))
                {
                    spool.append(tensor.bytes())?;
                    spool.append(&[0; 8][..tensor.bytes().len().wrapping_neg() % 8])?;
                }
                names.extend((batch.rows > 0).then(|| batch.name.clone()));
            }
        }
        self.numbers
            .iter_mut()
            .zip(&batch.numbers)
            .try_for_each(|(spool, values)| spool.append(bytemuck::cast_slice(values)))?;
        self.keys.iter_mut().try_for_each(|keys| keys.push(batch))?;
        batch.left_out.iter().for_each(|&row| self.leave_out(self.rows + row as u64));
        self.dropped.append(&batch.dropped);
        (self.rows, self.has_missing) =
            (self.rows + batch.rows as u64, self.has_missing || batch.has_missing);
        Ok(())
    }

    pub fn finish(mut self, session: &Session<'_>) -> Result<Route> {
        let (schema, name, mut odd_rows) = (self.feed.schema(), self.feed.name(), Vec::new());
        let stack = match (
            std::mem::replace(&mut self.stack, Growing::Dense(Spool::new(0, "".as_ref()))),
            &schema.shape,
        ) {
            (
                Growing::Sparse(mut compressor, sorter),
                &Shape::Sparse { width, has_known_size, .. },
            ) => {
                self.rows = if has_known_size { schema.rows } else { self.rows };
                sorter.map_or(Ok(()), |sorter| sorter.drain(session, &mut compressor))?;
                for end in (0..self.rows).step_by(1 << 16).chain([self.rows]) {
                    session.go_on().and_then(|()| compressor.close_rows(end))?;
                }
                odd_rows = compressor.odd_rows.take().unwrap_or_default();
                Stack::Sparse(compressor.finish(has_known_size.then_some(width))?.into())
            }
            (Growing::Checkpoints(spool, names), Shape::Tensors(entries)) => {
                let placed = entries.iter().enumerate().scan(0, |end, (at, entry)| {
                    let bytes = if self.skipped.contains(&at) { 0 } else { entry.bytes() };
                    Some(Entry {
                        offset: std::mem::replace(end, *end + bytes.next_multiple_of(8)),
                        ..entry.clone()
                    })
                });
                Stack::Checkpoints(spool.sealed()?, placed.collect(), names)
            }
            (Growing::Dense(spool), _) => Stack::Dense(spool.sealed()?),
            _ => unreachable!("the stack was made for the shape"),
        };
        for row in odd_rows {
            self.leave_out(row);
            self.dropped.push(|| format!("{name} row {row}"));
        }
        let kept = Selection::all(self.rows).without(|leave_out| {
            let rows = 0..64 * self.left_out.len() as u64;
            rows.filter(|row| self.left_out[*row as usize / 64] >> (row % 64) & 1 == 1)
                .for_each(leave_out);
            Ok(())
        })?;
        require!(kept.len() > 0, "{name}: {}", self.dropped.why_no_rows());
        let keys = self
            .keys
            .map(|keys| keys.finish(session, self.feed.names(&self.feed.projection.keys)))
            .transpose()?;
        let numbers = self.numbers.into_iter().map(Spool::sealed).collect::<Result<_>>()?;
        let Self { rows, dropped, has_missing, findings, .. } = self;
        let staged = Staged { stack, numbers, rows, kept, dropped, has_missing, findings };
        Ok(Route { location: None, rows: Some(staged.into()), keys: keys.map(Arc::new) })
    }
}
