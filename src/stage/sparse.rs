//! A sparse stack as compressed rows in three spools, and the ways to read it.

use std::{ops::Range, sync::atomic::AtomicU64};

use aggplan_aggregators::{Buffer, SparseTile, internal::SparseRows};
use aggplan_planner::{Location, geometry::STAGING_BYTES};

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
    /// Where each row starts and the last one ends, the columns, and the values.
    pub spools: [std::sync::Arc<Spool>; 3],
}

impl SparseSpool {
    pub fn location(&self) -> Location {
        self.spools.iter().map(|spool| spool.location()).max().unwrap_or(Location::Memory)
    }

    /// Some rows where they lie, if that is in memory.
    pub fn borrow(&self, rows: Range<u64>) -> Option<SparseTile<'_>> {
        let [starts, columns, values] = self.spools.each_ref().map(|spool| spool.in_memory());
        let starts: &[usize] =
            &bytemuck::cast_slice(starts?)[rows.start as usize..=rows.end as usize];
        let span = starts[0]..starts[starts.len() - 1];
        SparseTile::new(
            self.width as usize,
            starts,
            &bytemuck::cast_slice(columns?)[span.clone()],
            &bytemuck::cast_slice(values?)[span],
        )
        .ok()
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
            self.spools[0].read_counted(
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
        self.spools[1].read_counted(4 * first as u64, bytemuck::cast_slice_mut(columns), count)?;
        self.spools[2].read_counted(8 * first as u64, bytemuck::cast_slice_mut(values), count)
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
        (rows, wanted): (Range<u64>, Range<u64>),
        into: &mut [f64],
        staging: &mut Buffer,
        count: &AtomicU64,
    ) -> Result<()> {
        let (at_once, width, mut first_row) =
            (STAGING_BYTES / 12, (wanted.end - wanted.start) as usize, 0);
        let (values, columns) = staging.reuse(12 * at_once).split_at_mut(8 * at_once);
        let (values, columns): (&mut [f64], &mut [u32]) =
            (bytemuck::cast_slice_mut(values), bytemuck::cast_slice_mut(columns));
        into.fill(0.0);
        let visit = |starts: &[usize]| {
            let (end, mut row) = (starts[starts.len() - 1], 0);
            for first in (starts[0]..end).step_by(at_once) {
                let len = at_once.min(end - first);
                self.read(first, &mut columns[..len], &mut values[..len], count)?;
                for (at, &column) in
                    columns[..len].iter().enumerate().filter(|it| wanted.contains(&(*it.1).into()))
                {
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
