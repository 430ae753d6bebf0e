//! Makes compressed rows of entries that come in any order. Entries for the same place are added up.

use std::path::Path;

use itertools::Itertools;

use super::{SparseSpool, Spool};
use crate::{Error, Result, coordinator::Session, execute::refused_memory, table::Triple};

const AT_ONCE: usize = 2048;

/// A total order, so that a sum does not depend on where the runs were cut.
fn order(triple: &Triple) -> (u64, u64) {
    (u64::from(triple.row) << 32 | u64::from(triple.column), triple.value.to_bits())
}

/// Sorts as many entries as fit at a time, and merges those runs.
pub(super) struct Sorter {
    open: Vec<Triple>,
    runs: Spool,
}

impl Sorter {
    pub fn new(room: u64, folder: &Path) -> Result<Self> {
        let mut open = Vec::new();
        open.try_reserve_exact((room as usize / size_of::<Triple>()).max(AT_ONCE))
            .map_err(|_| refused_memory(room))?;
        Ok(Self { open, runs: Spool::new(0, folder) })
    }

    pub fn push(&mut self, triples: &[Triple]) -> Result<()> {
        for &triple in triples {
            if self.open.len() == self.open.capacity() {
                self.close_run()?;
            }
            self.open.push(triple);
        }
        Ok(())
    }

    fn close_run(&mut self) -> Result<()> {
        self.open.sort_unstable_by_key(order);
        self.runs.append(bytemuck::cast_slice(&self.open))?;
        self.open.clear();
        Ok(())
    }

    pub fn drain(mut self, session: &Session<'_>, rows: &mut Compressor) -> Result<()> {
        if self.runs.len() == 0 {
            self.open.sort_unstable_by_key(order);
            return self
                .open
                .chunks(AT_ONCE)
                .try_for_each(|triples| session.go_on().and_then(|()| rows.push(0, triples)));
        }
        self.close_run()?;
        let (run, runs) = (std::mem::take(&mut self.open).capacity(), self.runs.sealed()?);
        let (runs, all) = (&*runs, runs.len() as usize / size_of::<Triple>());
        let at_once = (run / all.div_ceil(run)).clamp(16, AT_ONCE);
        let of_run = |start: usize| {
            let read = move |first: usize| {
                let mut triples = bytemuck::zeroed_vec(at_once.min(all.min(start + run) - first));
                runs.read_at(
                    (first * size_of::<Triple>()) as u64,
                    bytemuck::cast_slice_mut::<Triple, _>(&mut triples),
                )?;
                session.go_on().map(|()| triples)
            };
            (start..all.min(start + run)).step_by(at_once).map(read).flatten_ok()
        };
        let key = |next: &Result<Triple, Error>| next.as_ref().ok().map(order);
        let mut merged =
            (0..all).step_by(run).map(of_run).kmerge_by(|one, other| key(one) < key(other));
        merged.try_for_each(|triple| rows.push(0, &[triple?]))
    }
}

/// Takes entries whose rows ascend.
pub(super) struct Compressor {
    spools: [Spool; 3],
    /// The number of the open row, and its entries.
    row: u64,
    columns: Vec<u32>,
    values: Vec<f64>,
    entries: usize,
    longest: usize,
    /// The least and the greatest column so far.
    span: (u32, u32),
    /// The rows that hold a NaN or an infinity, if those are to be dropped.
    pub odd_rows: Option<Vec<u64>>,
}

impl Compressor {
    /// It has room in memory for so many rows and entries.
    pub fn new(rows: u64, entries: u64, folder: &Path) -> Result<Self> {
        let mut spools = [8 * rows, 4 * entries, 8 * entries].map(|room| Spool::new(room, folder));
        spools[0].append(&0usize.to_ne_bytes())?;
        let (columns, values) = Default::default();
        Ok(Self {
            spools,
            row: 0,
            columns,
            values,
            entries: 0,
            longest: 0,
            span: (u32::MAX, 0),
            odd_rows: None,
        })
    }

    /// Their rows count from `first_row`.
    pub fn push(&mut self, first_row: u64, triples: &[Triple]) -> Result<()> {
        for row in triples.chunk_by(|one, next| one.row == next.row) {
            self.close_rows(first_row + u64::from(row[0].row))?;
            self.columns.extend(row.iter().map(|triple| triple.column));
            self.values.extend(row.iter().map(|triple| triple.value));
        }
        Ok(())
    }

    /// Ends every row before this one.
    pub fn close_rows(&mut self, end: u64) -> Result<()> {
        while self.row < end {
            if !self.columns.is_sorted_by(|one, next| one < next) {
                let sorted = self
                    .columns
                    .drain(..)
                    .zip(self.values.drain(..))
                    .sorted_by_key(|entry| entry.0);
                let add = |one: (u32, f64), next: (u32, f64)| {
                    if one.0 == next.0 { Ok((one.0, one.1 + next.1)) } else { Err((one, next)) }
                };
                (self.columns, self.values) = sorted.coalesce(add).unzip();
            }
            if let Some(odd_rows) = &mut self.odd_rows
                && !self.values.iter().all(|value| value.is_finite())
            {
                odd_rows.push(self.row);
            }
            if let Some((&least, &most)) = self.columns.first().zip(self.columns.last()) {
                self.span = (self.span.0.min(least), self.span.1.max(most));
            }
            (self.row, self.entries, self.longest) = (
                self.row + 1,
                self.entries + self.columns.len(),
                self.longest.max(self.columns.len()),
            );
            self.spools[0].append(&self.entries.to_ne_bytes())?;
            self.spools[1].append(bytemuck::cast_slice(&self.columns))?;
            self.spools[2].append(bytemuck::cast_slice(&self.values))?;
            self.columns.clear();
            self.values.clear();
        }
        Ok(())
    }

    /// Without a `width`, the columns end at the greatest, and count from 1 unless one is 0.
    pub fn finish(self, width: Option<u64>) -> Result<SparseSpool> {
        let ([starts, mut columns, values], counts_from_one) =
            (self.spools, width.is_none() && self.span.0 > 0);
        columns.flush()?;
        for first in (0..self.entries).step_by(AT_ONCE).filter(|_| counts_from_one) {
            let some = &mut [0u32; AT_ONCE][..AT_ONCE.min(self.entries - first)];
            columns.read_at(4 * first as u64, bytemuck::cast_slice_mut(some))?;
            some.iter_mut().for_each(|column| *column -= 1);
            columns.write_at(4 * first as u64, bytemuck::cast_slice(some))?;
        }
        Ok(SparseSpool {
            width: width.unwrap_or(u64::from(self.span.1) + u64::from(!counts_from_one)),
            entries: self.entries as u64,
            longest: self.longest as u64,
            spools: [starts.sealed()?, columns.sealed()?, values.sealed()?],
        })
    }
}
