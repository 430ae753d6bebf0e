//! A sparse stack as compressed rows in three spools, and the ways to read it.

use std::{
    ops::Range,
    sync::{Arc, atomic::AtomicU64},
};

use aggplan_aggregators::{Buffer, SparseTile, internal::SparseRows};
use aggplan_planner::{Location, geometry::CONVERSION_BYTES};

use super::Spool;
use crate::Result;

/// Their starts are read onto the stack.
const ROWS_AT_ONCE: usize = 1024;

#[derive(Debug)]
pub(crate) struct SparseSpool {
    pub width: u64,
    pub entries: u64,
    /// The most entries of a row.
    pub longest: u64,
    /// Where each row starts and the last one ends, as `usize`.
    pub starts: Arc<Spool>,
    /// For each entry, as `u32` and as `f64`.
    pub columns: Arc<Spool>,
    pub values: Arc<Spool>,
}

impl SparseSpool {
    pub fn spools(&self) -> [&Arc<Spool>; 3] {
        [&self.starts, &self.columns, &self.values]
    }

    pub fn spools_mut(&mut self) -> [&mut Arc<Spool>; 3] {
        [&mut self.starts, &mut self.columns, &mut self.values]
    }

    pub fn location(&self) -> Location {
        self.starts.location().max(self.columns.location()).max(self.values.location())
    }

    /// Some rows where they lie, if that is in memory.
    pub fn borrow(&self, rows: Range<u64>) -> Option<SparseTile<'_>> {
        let starts: &[usize] = bytemuck::cast_slice(self.starts.in_memory()?);
        let columns: &[u32] = bytemuck::cast_slice(self.columns.in_memory()?);
        let values: &[f64] = bytemuck::cast_slice(self.values.in_memory()?);
        let starts = &starts[rows.start as usize..=rows.end as usize];
        let span = starts[0]..starts[starts.len() - 1];
        SparseTile::new(self.width as usize, starts, &columns[span.clone()], &values[span]).ok()
    }

    /// Visits the starts of some rows at a time, each with the end of its last, while `visit` returns true.
    fn each(
        &self,
        rows: Range<u64>,
        count: &AtomicU64,
        mut visit: impl FnMut(&[usize]) -> Result<bool>,
    ) -> Result<bool> {
        let mut starts = [0; ROWS_AT_ONCE + 1];
        for row in rows.clone().step_by(ROWS_AT_ONCE) {
            let starts = &mut starts[..=ROWS_AT_ONCE.min((rows.end - row) as usize)];
            self.starts.read_counted(
                row * size_of::<usize>() as u64,
                bytemuck::cast_slice_mut(starts),
                count,
            )?;
            if !visit(starts)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn read(
        &self,
        first: usize,
        columns: &mut [u32],
        values: &mut [f64],
        count: &AtomicU64,
    ) -> Result<()> {
        self.columns.read_counted(4 * first as u64, bytemuck::cast_slice_mut(columns), count)?;
        self.values.read_counted(8 * first as u64, bytemuck::cast_slice_mut(values), count)
    }

    /// Appends rows as long as they fit, and returns whether all did.
    pub fn copy(&self, rows: Range<u64>, into: &mut SparseRows, count: &AtomicU64) -> Result<bool> {
        self.each(rows, count, |starts| {
            let (most_rows, most_values) = into.room();
            let fitting =
                starts[1..].partition_point(|end| end - starts[0] <= most_values).min(most_rows);
            let lengths = starts.windows(2).take(fitting).map(|pair| pair[1] - pair[0]);
            into.push_filled(lengths, |columns, values| {
                self.read(starts[0], columns, values, count)
            })?;
            Ok(fitting + 1 == starts.len())
        })
    }

    /// Writes a rectangle with all its zeros.
    pub fn spread(
        &self,
        rows: Range<u64>,
        wanted: Range<u64>,
        into: &mut [f64],
        conversion: &mut Buffer,
        count: &AtomicU64,
    ) -> Result<()> {
        let at_once = CONVERSION_BYTES / 12;
        let width = (wanted.end - wanted.start) as usize;
        let (values, columns) = conversion.reuse(12 * at_once).split_at_mut(8 * at_once);
        let values: &mut [f64] = bytemuck::cast_slice_mut(values);
        let columns: &mut [u32] = bytemuck::cast_slice_mut(columns);
        let mut first_row = 0;
        into.fill(0.0);
        let visit = |starts: &[usize]| {
            let end = starts[starts.len() - 1];
            let mut row = 0;
            for first in (starts[0]..end).step_by(at_once) {
                let len = at_once.min(end - first);
                self.read(first, &mut columns[..len], &mut values[..len], count)?;
                for (at, &column) in columns[..len].iter().enumerate() {
                    if !wanted.contains(&column.into()) {
                        continue;
                    }
                    row += starts[row + 1..].iter().take_while(|&&next| next <= first + at).count();
                    into[(first_row + row) * width + column as usize - wanted.start as usize] =
                        values[at];
                }
            }
            first_row += starts.len() - 1;
            Ok(true)
        };
        self.each(rows, count, visit).map(drop)
    }
}
