//! Makes compressed rows of entries that come in any order. Entries for the same place are added up.

use std::path::Path;

use itertools::Itertools;

use crate::{
    Result,
    coordinator::Session,
    storage::{SparseSpool, Spool, refused_memory},
    table::Triple,
};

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
            for triples in self.open.chunks(AT_ONCE) {
                session.go_on()?;
                rows.push(0, triples)?;
            }
            return Ok(());
        }
        self.close_run()?;
        let run = self.open.capacity();
        drop(self.open);
        let runs = &*self.runs.sealed()?;
        let all = runs.len() as usize / size_of::<Triple>();
        // The runs share the room that one of them had.
        let at_once = (run / all.div_ceil(run)).clamp(16, AT_ONCE);
        let of_run = |start: usize| {
            let end = all.min(start + run);
            let read = move |first: usize| -> Result<Vec<Triple>> {
                let mut triples = bytemuck::zeroed_vec(at_once.min(end - first));
                let offset = (first * size_of::<Triple>()) as u64;
                runs.read_at(offset, bytemuck::cast_slice_mut::<Triple, _>(&mut triples))?;
                session.go_on()?;
                Ok(triples)
            };
            (start..end).step_by(at_once).map(read).flatten_ok()
        };
        // An error sorts first.
        let key = |next: &Result<Triple>| next.as_ref().ok().map(order);
        let merged =
            (0..all).step_by(run).map(of_run).kmerge_by(|one, other| key(one) < key(other));
        for triple in merged {
            rows.push(0, &[triple?])?;
        }
        Ok(())
    }
}

/// Takes entries whose rows ascend.
pub(super) struct Compressor {
    stored_starts: Spool,
    stored_columns: Spool,
    stored_values: Spool,
    /// The number of the open row, and its entries.
    row: u64,
    columns: Vec<u32>,
    values: Vec<f64>,
    entries: usize,
    longest: usize,
    has_column_zero: bool,
    greatest_column: u32,
    /// The rows that hold a NaN or an infinity, if those are to be dropped.
    pub odd_rows: Option<Vec<u64>>,
}

impl Compressor {
    /// It has room in memory for so many rows and entries.
    pub fn new(rows: u64, entries: u64, finds_odd_rows: bool, folder: &Path) -> Result<Self> {
        let mut stored_starts = Spool::new(8 * rows, folder);
        stored_starts.append(&0usize.to_ne_bytes())?;
        Ok(Self {
            stored_starts,
            stored_columns: Spool::new(4 * entries, folder),
            stored_values: Spool::new(8 * entries, folder),
            row: 0,
            columns: Vec::new(),
            values: Vec::new(),
            entries: 0,
            longest: 0,
            has_column_zero: false,
            greatest_column: 0,
            odd_rows: finds_odd_rows.then(Vec::new),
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
                self.sort_open_row();
            }
            if let Some(odd_rows) = &mut self.odd_rows
                && !self.values.iter().all(|value| value.is_finite())
            {
                odd_rows.push(self.row);
            }
            self.has_column_zero |= self.columns.first() == Some(&0);
            if let Some(&last) = self.columns.last() {
                self.greatest_column = self.greatest_column.max(last);
            }
            self.row += 1;
            self.entries += self.columns.len();
            self.longest = self.longest.max(self.columns.len());
            self.stored_starts.append(&self.entries.to_ne_bytes())?;
            self.stored_columns.append(bytemuck::cast_slice(&self.columns))?;
            self.stored_values.append(bytemuck::cast_slice(&self.values))?;
            self.columns.clear();
            self.values.clear();
        }
        Ok(())
    }

    /// Sorts the open row by column, and adds up the values of each column.
    fn sort_open_row(&mut self) {
        let entries = self.columns.drain(..).zip(self.values.drain(..));
        for (column, value) in entries.sorted_by_key(|&(column, _)| column) {
            if self.columns.last() == Some(&column)
                && let Some(sum) = self.values.last_mut()
            {
                *sum += value;
            } else {
                self.columns.push(column);
                self.values.push(value);
            }
        }
    }

    /// Without a `width`, the columns end at the greatest, and count from 1 unless one is 0.
    pub fn finish(mut self, width: Option<u64>) -> Result<SparseSpool> {
        let width = match width {
            Some(width) => width,
            None if self.has_column_zero => u64::from(self.greatest_column) + 1,
            None => {
                self.count_columns_from_zero()?;
                self.greatest_column.into()
            }
        };
        Ok(SparseSpool {
            width,
            entries: self.entries as u64,
            longest: self.longest as u64,
            starts: self.stored_starts.sealed()?,
            columns: self.stored_columns.sealed()?,
            values: self.stored_values.sealed()?,
        })
    }

    fn count_columns_from_zero(&mut self) -> Result<()> {
        self.stored_columns.flush()?;
        for first in (0..self.entries).step_by(AT_ONCE) {
            let columns = &mut [0u32; AT_ONCE][..AT_ONCE.min(self.entries - first)];
            self.stored_columns.read_at(4 * first as u64, bytemuck::cast_slice_mut(columns))?;
            for column in columns.iter_mut() {
                *column -= 1;
            }
            self.stored_columns.write_at(4 * first as u64, bytemuck::cast_slice(columns))?;
        }
        Ok(())
    }
}
