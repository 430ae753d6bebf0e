//! The adapter that gives the grouped contract to an aggregate which has only a plain accumulator.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::ops::Range;

use crate::{
    Aggregator, AnyTile, Buffer, ErrorKind, GroupedAccumulator, GroupedRows, Grouping, Intrinsic,
    Registry, Result, Tile, Unrounded, error::invalid, is_missing,
};

/// An aggregator for each group, and with missing values for each column of each.
pub struct EachGroup {
    registry: Registry,
    /// That of one cell.
    intrinsic: Arc<Intrinsic>,
    /// Without one, all rows are one group, and having no result is an error.
    grouping: Option<Grouping>,
    width: usize,
    /// The results of one cell. A parameter that is a list makes several for each column.
    cell_results: usize,
    /// Each is made for its first row.
    cells: Vec<Option<Cell>>,
}

struct Cell {
    aggregator: Aggregator,
    /// Whether it needs no more rounds, while another cell does.
    is_complete: bool,
}

impl EachGroup {
    /// Makes one for an intrinsic whose values are one row.
    pub fn boxed(
        registry: &Registry,
        mut intrinsic: Arc<Intrinsic>,
        grouping: Option<Grouping>,
    ) -> Result<Box<dyn GroupedAccumulator>> {
        let width = intrinsic.inputs.first().and_then(|values| values.element_count());
        let width = width.ok_or_else(|| invalid!("`{}` needs a known shape", intrinsic.uri))?;
        let results = intrinsic.outputs.first().and_then(|output| output.element_count());
        let mut cell_results = results.unwrap_or(width);
        let mut count = grouping.map_or(1, |grouping| grouping.groups);
        if grouping.is_some_and(|grouping| grouping.has_missing) {
            count *= width;
            cell_results /= width.max(1);
            let Intrinsic { inputs, outputs, .. } = Arc::make_mut(&mut intrinsic);
            let axes = inputs[0].shape.len();
            for spec in inputs.iter_mut().take(1).chain(outputs) {
                let of_list = spec.shape.iter().skip(axes).copied();
                spec.shape = [Some(1)].into_iter().chain(of_list).collect();
            }
        }
        let cells = (0..count).map(|_| None).collect();
        let registry = registry.clone();
        Ok(Box::new(Self { registry, intrinsic, grouping, width, cell_results, cells }))
    }

    fn groups(&self) -> usize {
        self.grouping.map_or(1, |grouping| grouping.groups)
    }

    fn cells_of_group(&self) -> usize {
        if self.grouping.is_some_and(|grouping| grouping.has_missing) { self.width } else { 1 }
    }

    fn cell(&mut self, at: usize) -> Result<&mut Cell> {
        match &mut self.cells[at] {
            Some(cell) => Ok(cell),
            none => {
                let aggregator = self.registry.create(self.intrinsic.clone())?;
                Ok(none.insert(Cell { aggregator, is_complete: false }))
            }
        }
    }

    fn accumulate(&mut self, at: usize, rows: &GroupedRows<'_>) -> Result<()> {
        let Cell { aggregator, is_complete: false } = self.cell(at)? else { return Ok(()) };
        match (rows.values, rows.weights, rows.factors) {
            (values, _, Some(factors)) => aggregator.accumulate_scaled(values, factors),
            (AnyTile::Sparse(values), weights, _) => {
                aggregator.accumulate_sparse(&values, weights.as_ref())
            }
            (AnyTile::Dense(values), Some(weights), _) => {
                aggregator.accumulate_tiles(&[values, weights])
            }
            (AnyTile::Dense(values), None, _) => aggregator.accumulate_tiles(&[values]),
        }
    }

    /// Gives each cell the rows that it has a value in, all at once.
    fn fold_dense(
        &mut self,
        values: Tile<'_>,
        rows: &GroupedRows<'_>,
        scratch: &mut Buffer,
    ) -> Result<()> {
        let group_of = |row: u32| rows.groups.map_or(0, |groups| groups[row as usize] as usize);
        let sorted = sorted_by_group(values.rows(), self.groups(), group_of, scratch);
        let mut listed_values = Vec::with_capacity(values.rows());
        let mut listed_weights = Vec::new();
        let mut present = Vec::new();
        for members in sorted.chunk_by(|&one, &next| group_of(one) == group_of(next)) {
            let first_cell = group_of(members[0]) * self.cells_of_group();
            for cell in 0..self.cells_of_group() {
                let mut values = values;
                let mut members = members;
                if let Some(presence) = &rows.presence {
                    let is_present = |row: &u32| !is_missing(presence.row(*row as usize)[cell]);
                    present.clear();
                    present.extend(members.iter().copied().filter(is_present));
                    values = values.part(0..values.rows(), cell..cell + 1);
                    members = &present;
                }
                if members.is_empty() {
                    continue;
                }
                let values = AnyTile::Dense(values.picked(members, &mut listed_values));
                let weights = rows.weights.map(|it| it.picked(members, &mut listed_weights));
                let picked = GroupedRows { weights, ..GroupedRows::new(values) };
                self.accumulate(first_cell + cell, &picked)?;
            }
        }
        Ok(())
    }

    /// Replaces `result` with that of one cell.
    fn finish_cell(&self, at: usize, result: &mut Unrounded) -> Result<()> {
        let results = core::slice::from_mut(result);
        let outcome = match &self.cells[at] {
            Some(cell) => cell.aggregator.unrounded(results),
            None => self.registry.create(self.intrinsic.clone())?.unrounded(results),
        };
        let has_none = matches!(&outcome, Err(it) if it.kind() == ErrorKind::FailedPrecondition);
        if has_none && self.grouping.is_some() {
            result.clear();
            result.floats.resize(self.cell_results, f64::NAN);
            return Ok(());
        }
        outcome
    }
}

/// The rows that are in one of so many groups, by their group and then in order.
fn sorted_by_group(
    rows: usize,
    groups: usize,
    group_of: impl Fn(u32) -> usize,
    scratch: &mut Buffer,
) -> &[u32] {
    let held = (0..rows as u32).filter(|&row| group_of(row) < groups);
    let count = held.clone().count();
    // Counting pays only if there are few groups.
    if groups > rows {
        let sorted = scratch.reuse_as(count);
        for (place, row) in sorted.iter_mut().zip(held) {
            *place = row;
        }
        sorted.sort_unstable_by_key(|&row| (group_of(row), row));
        return sorted;
    }
    let (sorted, starts) = scratch.reuse_as::<u32>(count + groups).split_at_mut(count);
    starts.fill(0);
    for row in held.clone() {
        starts[group_of(row)] += 1;
    }
    let mut end = 0;
    for start in starts.iter_mut() {
        end += core::mem::replace(start, end);
    }
    for row in held {
        let start = &mut starts[group_of(row)];
        sorted[*start as usize] = row;
        *start += 1;
    }
    sorted
}

impl GroupedAccumulator for EachGroup {
    fn fold(&mut self, rows: &GroupedRows<'_>, scratch: &mut Buffer) -> Result<()> {
        if rows.groups.is_none() && rows.presence.is_none() {
            return self.accumulate(0, rows);
        }
        if let AnyTile::Dense(values) = rows.values {
            return self.fold_dense(values, rows, scratch);
        }
        for (row, &group) in rows.groups.unwrap_or_default().iter().enumerate() {
            if (group as usize) < self.groups() {
                self.accumulate(group as usize, &rows.part(row..row + 1))?;
            }
        }
        Ok(())
    }

    fn merge(&mut self, later: &dyn GroupedAccumulator) -> Result<()> {
        for (at, later) in later.downcast::<Self>()?.cells.iter().enumerate() {
            if let Some(later) = later {
                self.cell(at)?.aggregator.merge_borrowed(&later.aggregator)?;
            }
        }
        Ok(())
    }

    fn finish(&self, groups: Range<usize>, output: &mut Unrounded) -> Result<()> {
        let mut result = Unrounded::default();
        for at in groups.start * self.cells_of_group()..groups.end * self.cells_of_group() {
            if output.floats.is_empty() {
                self.finish_cell(at, output)?;
            } else {
                self.finish_cell(at, &mut result)?;
                output.append(&result);
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        for cell in self.cells.iter_mut().flatten() {
            cell.aggregator.reset();
            cell.is_complete = false;
        }
    }

    fn expect_rows(&mut self, rows: usize) -> Result<()> {
        for at in 0..self.cells.len() {
            self.cell(at)?.aggregator.expect_rows(rows);
        }
        Ok(())
    }

    fn next_round(&mut self) -> bool {
        let mut goes_on = false;
        for cell in self.cells.iter_mut().flatten().filter(|cell| !cell.is_complete) {
            cell.is_complete = !cell.aggregator.next_round();
            goes_on |= !cell.is_complete;
        }
        goes_on
    }

    fn save(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        for cell in &self.cells {
            let state = cell.as_ref().map(|cell| cell.aggregator.serialize()).unwrap_or_default();
            bytes.extend((state.len() as u64).to_le_bytes());
            bytes.extend(state);
        }
        Ok(())
    }

    fn load(&mut self, bytes: &mut &[u8]) -> Result<()> {
        let cut_short = || invalid!("the state is cut short");
        for cell in &mut self.cells {
            let (len, rest) = bytes.split_first_chunk().ok_or_else(cut_short)?;
            *bytes = rest;
            let len = u64::from_le_bytes(*len) as usize;
            let state = bytes.split_off(..len).ok_or_else(cut_short)?;
            if !state.is_empty() {
                let aggregator = self.registry.deserialize(self.intrinsic.clone(), state)?;
                *cell = Some(Cell { aggregator, is_complete: false });
            }
        }
        Ok(())
    }
}
