//! Every group of an exact aggregate of integers in one accumulator.

use alloc::{boxed::Box, vec, vec::Vec};
use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{
    AnyTile, Buffer, DType, GroupedAccumulator, GroupedRows, Grouping, Result, Tile, Unrounded,
    dtype::{Integer, by_dtype},
    error::{invalid, require},
    is_missing,
    kernels::{prefer_large_pages, prefetch},
};

/// The state of a row's group is asked for this many rows ahead.
const AHEAD_ROWS: usize = 16;

/// The arithmetic of one column of one group. It gives the bits of the aggregate's plain accumulator.
pub(super) trait IntegerRule: 'static {
    /// It is all zeros before the first value.
    type Cell: Pod + Send;

    /// The result of no rows, if there is one.
    const OF_NOTHING: Option<i128> = None;

    /// Takes in the value that makes `count` of them.
    fn step(cell: &mut Self::Cell, value: i128, count: u64);

    /// Combines two cells, neither of them empty.
    fn merge(cell: &mut Self::Cell, count: u64, later: &Self::Cell, later_count: u64);

    fn finish(cell: &Self::Cell, count: u64, output: &mut Unrounded);
}

pub(super) struct IntegerCells<R: IntegerRule> {
    dtype: DType,
    width: usize,
    has_missing: bool,
    cells: Vec<R::Cell>,
    /// The values so far: of each group, or of each cell if values can be missing.
    counts: Vec<u64>,
}

impl<R: IntegerRule> IntegerCells<R> {
    /// The [`grouped_bytes`](crate::Description::grouped_bytes) of its aggregate.
    pub const BYTES: Option<u64> = Some(size_of::<R::Cell>() as u64);

    pub fn boxed(dtype: DType, width: usize, grouping: Grouping) -> Box<dyn GroupedAccumulator> {
        let Grouping { groups, has_missing } = grouping;
        let mut cells = vec![R::Cell::zeroed(); groups * width];
        prefer_large_pages(&mut cells);
        let counts = vec![0; if has_missing { groups * width } else { groups }];
        Box::new(Self { dtype, width, has_missing, cells, counts })
    }

    /// How many adjacent cells share a count.
    fn cells_of_count(&self) -> usize {
        if self.has_missing { 1 } else { self.width.max(1) }
    }

    /// The values of these rows, if they have the shapes that it was made for.
    fn values<'r>(&self, rows: &GroupedRows<'r>) -> Option<Tile<'r>> {
        let AnyTile::Dense(values) = rows.values else { return None };
        let fits = |tile: Tile<'_>, dtype| {
            tile.dtype() == dtype && tile.rows() == values.rows() && tile.columns() == self.width
        };
        let takes = fits(values, self.dtype)
            && rows
                .presence
                .map_or(!self.has_missing, |it| self.has_missing && fits(it, DType::F64))
            && rows.groups.is_none_or(|groups| groups.len() == values.rows())
            && rows.weights.is_none();
        takes.then_some(values)
    }

    fn fold_as<T: Integer>(&mut self, values: &Tile<'_>, rows: &GroupedRows<'_>) {
        let width = self.width;
        for row in 0..values.rows() {
            if let Some(&later) = rows.groups.and_then(|groups| groups.get(row + AHEAD_ROWS)) {
                prefetch(&self.cells, later as usize * width);
                prefetch(&self.counts, later as usize * if self.has_missing { width } else { 1 });
            }
            let group = rows.groups.map_or(0, |groups| groups[row] as usize);
            let own = group * width..(group + 1) * width;
            let Some(cells) = self.cells.get_mut(own.clone()) else { continue };
            let pairs = cells.iter_mut().zip(values.row::<T>(row));
            if let Some(presence) = &rows.presence {
                let counts = self.counts[own].iter_mut().zip(presence.row::<f64>(row));
                for ((cell, &value), (count, &presence)) in pairs.zip(counts) {
                    if !is_missing(presence) {
                        *count += 1;
                        R::step(cell, value.into(), *count);
                    }
                }
            } else if let Some(count) = self.counts.get_mut(group) {
                *count += 1;
                for (cell, &value) in pairs {
                    R::step(cell, value.into(), *count);
                }
            }
        }
    }
}

impl<R: IntegerRule> GroupedAccumulator for IntegerCells<R> {
    fn fold(&mut self, rows: &GroupedRows<'_>, _: &mut Buffer) -> Result<()> {
        let values = self.values(rows);
        let values =
            values.ok_or_else(|| invalid!("the rows are not what the aggregator was made for"))?;
        by_dtype!(self.dtype, T,
            float => unreachable!("floats have an accumulator of their own"),
            integer => self.fold_as::<T>(&values, rows));
        Ok(())
    }

    fn merge(&mut self, later: &dyn GroupedAccumulator) -> Result<()> {
        let later = later.downcast::<Self>()?;
        require!(
            later.cells.len() == self.cells.len() && later.counts.len() == self.counts.len(),
            "the aggregators differ in size"
        );
        let run = self.cells_of_count();
        let cells = self.cells.chunks_mut(run).zip(later.cells.chunks(run));
        for ((cells, more), (count, &later_count)) in
            cells.zip(self.counts.iter_mut().zip(&later.counts))
        {
            if *count == 0 {
                cells.copy_from_slice(more);
            } else if later_count > 0 {
                for (cell, more) in cells.iter_mut().zip(more) {
                    R::merge(cell, *count, more, later_count);
                }
            }
            *count += later_count;
        }
        Ok(())
    }

    fn finish(&self, groups: Range<usize>, output: &mut Unrounded) -> Result<()> {
        let places = groups.start * self.width..self.cells.len().min(groups.end * self.width);
        output.reserve(output.floats.len() + places.len(), true);
        for at in places {
            match (self.counts[at / self.cells_of_count()], R::OF_NOTHING) {
                (0, Some(value)) => output.push_integer(value),
                (0, None) => output.floats.push(f64::NAN),
                (count, _) => R::finish(&self.cells[at], count, output),
            }
        }
        // A NaN has no integer, so the results are then only floats.
        if output.integers.len() < output.floats.len() {
            output.integers.clear();
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.cells.fill(R::Cell::zeroed());
        self.counts.fill(0);
    }

    fn save(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.extend_from_slice(bytemuck::cast_slice(&self.cells));
        bytes.extend_from_slice(bytemuck::cast_slice(&self.counts));
        Ok(())
    }

    fn load(&mut self, bytes: &mut &[u8]) -> Result<()> {
        let cells: &mut [u8] = bytemuck::cast_slice_mut(&mut self.cells);
        for state in [cells, bytemuck::cast_slice_mut(&mut self.counts)] {
            let saved = bytes.split_off(..state.len());
            state.copy_from_slice(saved.ok_or_else(|| invalid!("the state is cut short"))?);
        }
        Ok(())
    }
}
