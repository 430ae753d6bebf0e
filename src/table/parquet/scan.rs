//! One reading of one file: its row groups cut into pieces, and the pieces decoded.

use std::{ops::Range, sync::Arc};

use aggplan_aggregators::MISSING;
use itertools::Itertools;
use parquet::schema::types::SchemaDescPtr;

use super::{
    Parquet,
    catalog::File,
    column::Column,
    decoded::{Decoded, Keys, Numbers},
    footer::RowGroup,
    guard::guarded,
    stretch::Stretch,
    turns::{Ticket, Turns},
    waves::{self, Cut, Needs, in_waves},
};
use crate::{
    Diagnostic, Error, Result,
    storage::{FileStream, Spool},
    table::{
        Batch, KeyColumn, Origin, Partition, Piece, Pieces, Reading, RowKeys, batch::transposed,
        cell::Cell,
    },
};

const SPILLED_ROWS: usize = 8192;
/// The buffers through which a column goes to disk.
pub(super) const SPILL_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub rows_at_once: usize,
    /// Whether the numbers go through the disk, since not all their readers fit at once.
    pub spills: bool,
    /// The bytes of the pages that are inflated ahead, if any are.
    pub wave_bytes: Option<u64>,
    /// The bytes of one column's pages that a thread inflates at once.
    pub stretch_bytes: u64,
}

/// A column of a row group, or where it was decoded to.
enum Supply {
    Numbers(Column<Numbers>),
    Keys(Column<Keys>),
    Spilled {
        spool: Arc<Spool>,
        offset: u64,
    },
    /// The file does not hold it. It is a partition, or else missing in all rows.
    Constant,
}

impl Supply {
    fn stretches(&self) -> Vec<Arc<Stretch>> {
        match self {
            Self::Numbers(column) => column.stretches(),
            Self::Keys(column) => column.stretches(),
            Self::Spilled { .. } | Self::Constant => Vec::new(),
        }
    }
}

pub(super) struct Scan<'t> {
    table: &'t Parquet,
    file: &'t File,
    origin: &'t Origin,
    reading: &'t Reading,
    stream: FileStream,
    schema: SchemaDescPtr,
    pace: Pace,
}

impl<'t> Scan<'t> {
    pub fn pieces(
        table: &'t Parquet,
        part: usize,
        reading: &'t Reading,
        pace: Pace,
    ) -> Result<Pieces<'t>> {
        let file = &table.catalog.files[part];
        let origin = &table.origins[part];
        let stream = file.file.stream(0..file.file.len)?;
        let path = || file.file.path.display().to_string();
        let schema = guarded(path, || file.footer.schema(&stream))?;
        let mut groups = guarded(path, || file.footer.row_groups(&stream))?;
        let groups = std::iter::from_fn(move || guarded(path, || groups.next()).transpose());
        let scan = Arc::new(Self { table, file, origin, reading, stream, schema, pace });
        let mut next = 0u64;
        let cuts = groups.zip(file.row_groups.start..).map(move |(group, split)| {
            scan.stream.verify()?;
            let group = group?;
            let start = next;
            next = start.saturating_add(group.rows);
            reading
                .takes(split..split + 1)
                .then(|| scan.clone().cuts(&group, start..next))
                .transpose()
        });
        Ok(in_waves(cuts.flatten_ok().flatten_ok(), pace.wave_bytes.unwrap_or(0)))
    }

    /// The pieces of a row group, which has these rows of the file.
    fn cuts(
        self: Arc<Self>,
        group: &RowGroup,
        rows: Range<u64>,
    ) -> Result<impl Iterator<Item = Cut<'t>> + use<'t>> {
        let supplies = self.supplies(group, rows.clone())?;
        let ahead = match self.pace.wave_bytes {
            Some(_) => supplies.iter().flat_map(Supply::stretches).collect(),
            None => Vec::new(),
        };
        let turns = Turns::new(supplies);
        let cuts = waves::cuts(rows, ahead, self.pace.rows_at_once as u64);
        let mark = self.reading.split_mark();
        let mark = mark.map(|piece| Cut { start: Box::new(|| piece), needs: Needs::default() });
        let cuts = cuts.enumerate().map(move |(piece, (rows, needs))| {
            let scan = self.clone();
            let turns = turns.clone();
            let start = move || {
                let ticket = turns.ticket(piece);
                Box::new(move || scan.decode(rows, ticket)) as Piece<'t>
            };
            Cut { start: Box::new(start), needs }
        });
        Ok(mark.into_iter().chain(cuts))
    }

    /// A row of the file, for a message. Its place in the input is known if the table has no other file.
    fn row(&self, row: u64) -> Diagnostic {
        let place = Diagnostic::from(format!("{} row {row}", self.file.file.path.display()));
        if self.table.schema.parts == 1 { place.with_row(row) } else { place }
    }

    /// A column from some row on, for a message.
    fn rest_of_column(&self, first: u64, column: usize) -> Diagnostic {
        let rows = format!("{} from row {first}", self.file.file.path.display());
        Diagnostic::from(rows).in_column(&self.table.schema.columns[column].name)
    }

    /// Nothing, if the file does not hold it.
    fn column<D: Decoded>(
        &self,
        group: &RowGroup,
        first: u64,
        column: usize,
    ) -> Result<Option<Column<D>>> {
        let Some(place) = self.file.place(column) else { return Ok(None) };
        let Some(leaf) = place.leaf else {
            let index = self.file.range_index.expect("a column that is not stored is the index");
            return Ok(Some(Column::of_range(index, first)));
        };
        let open = || {
            let chunk = group.chunk(leaf)?;
            self.reading.count(chunk.stored_bytes() as usize);
            let descriptor = self.schema.column(leaf);
            let rows = first..first.saturating_add(group.rows);
            let stretches =
                Stretch::all_of(&self.stream, chunk, &descriptor, rows, self.pace.stretch_bytes)?;
            Ok(Some(Column::stored(stretches, group.rows, descriptor, place.meaning)))
        };
        guarded(|| self.rest_of_column(first, column), open)
    }

    fn supplies(&self, group: &RowGroup, rows: Range<u64>) -> Result<Vec<Supply>> {
        let projection = &self.reading.projection;
        let supply = |column| {
            let values = self.column(group, rows.start, column)?;
            Ok(values.map_or(Supply::Constant, Supply::Numbers))
        };
        let mut supplies = if self.pace.spills {
            self.spilled(group, rows.clone())?
        } else {
            projection.number_columns().map(supply).collect::<Result<_>>()?
        };
        for &column in &projection.keys {
            let keys = self.column(group, rows.start, column)?;
            supplies.push(keys.map_or(Supply::Constant, Supply::Keys));
        }
        Ok(supplies)
    }

    fn spilled(&self, group: &RowGroup, rows: Range<u64>) -> Result<Vec<Supply>> {
        let mut spool = Spool::new(0, &self.reading.temp_dir);
        let mut offsets = Vec::new();
        for column in self.reading.projection.number_columns() {
            let Some(mut values) = self.column(group, rows.start, column)? else {
                offsets.push(None);
                continue;
            };
            offsets.push(Some(spool.len()));
            for first in rows.clone().step_by(SPILLED_ROWS) {
                let count = SPILLED_ROWS.min((rows.end - first) as usize);
                let numbers = self.numbers(&mut values, column, first, count)?;
                spool.append(bytemuck::cast_slice(&numbers))?;
            }
        }
        let spool = spool.sealed()?;
        let supply = |offset| match offset {
            Some(offset) => Supply::Spilled { spool: spool.clone(), offset },
            None => Supply::Constant,
        };
        Ok(offsets.into_iter().map(supply).collect())
    }

    fn partition(&self, column: usize) -> Option<&Partition> {
        self.origin.partition(&self.table.schema.columns[column].name)
    }

    fn constant_number(&self, column: usize) -> Result<f64> {
        let Some(partition) = self.partition(column) else { return Ok(MISSING) };
        partition.number(self.origin, column, self.reading)
    }

    fn numbers(
        &self,
        values: &mut Column<Numbers>,
        column: usize,
        first: u64,
        count: usize,
    ) -> Result<Vec<f64>> {
        let place = || self.rest_of_column(first, column);
        let mut numbers = Numbers::with_capacity(count);
        guarded(place, || values.read(count, &mut numbers))?;
        if let Some((row, integer)) = numbers.rounded {
            let name = &self.table.schema.columns[column].name;
            let place = || self.row(first + row as u64).in_column(name);
            self.reading.rounds(&integer, Some(column), &place)?;
        }
        Ok(numbers.values)
    }

    fn keys(
        &self,
        supply: &mut Supply,
        column: usize,
        first: u64,
        count: usize,
    ) -> Result<KeyColumn> {
        let is_mixed = self.table.catalog.columns[column].is_mixed;
        let place = || self.rest_of_column(first, column);
        guarded(place, || {
            let Supply::Keys(values) = supply else {
                let cell = self.partition(column).map_or(Cell::Null, Partition::cell);
                return Keys::repeated(cell, count, is_mixed);
            };
            let mut keys = Keys::new(count, is_mixed);
            values.read(count, &mut keys)?;
            keys.finish()
        })
    }

    fn decode(&self, rows: Range<u64>, mut ticket: Ticket<Supply>) -> Result<Batch> {
        let projection = &self.reading.projection;
        let first = rows.start;
        let count = (rows.end - first) as usize;
        let mut columns = Vec::new();
        for column in projection.number_columns() {
            let values = ticket.with_next(|supply| match supply {
                Supply::Numbers(values) => self.numbers(values, column, first, count),
                Supply::Spilled { spool, offset } => {
                    let mut values = vec![0.0; count];
                    spool.read_at(*offset, bytemuck::cast_slice_mut(&mut values))?;
                    *offset += 8 * count as u64;
                    Ok(values)
                }
                Supply::Constant => Ok(vec![self.constant_number(column)?; count]),
                Supply::Keys(_) => unreachable!("the keys follow the numbers"),
            });
            columns.push(values.ok_or(Error::Cancelled)??);
        }
        let mut fields = Vec::new();
        for &column in &projection.keys {
            let field = ticket.with_next(|supply| self.keys(supply, column, first, count));
            fields.push(field.ok_or(Error::Cancelled)??);
        }
        let mut batch = Batch { rows: count, ..Batch::default() };
        batch.numbers = columns.split_off(projection.stack.len());
        batch.values = transposed(columns, count);
        batch.keys = RowKeys::of_columns(fields);
        self.reading.screened(&self.table.schema, batch, &|row| self.row(first + row as u64))
    }
}
