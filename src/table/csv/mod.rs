//! CSV and TSV, as people and spreadsheets save them.

mod cells;
mod dialect;
mod spelling;

use std::{borrow::Cow, sync::Arc};

use aggplan_planner::Format;
use cells::Cells;
use dialect::Dialect;
use itertools::Itertools;

use super::{
    Batch, Column, Origin, Piece, Pieces, Projection, Reading, Schema, Shape, Table, TableOptions,
    chained,
    lines::{Chunk, Lines},
    quoted,
};
use crate::{
    Result,
    error::{invalid, require},
};

/// To find and parse one byte of a number.
const OPERATIONS: f64 = 16.0;
const MOST_WARNINGS: usize = 5;

pub(super) struct Csv {
    origins: Arc<[Origin]>,
    options: TableOptions,
    /// For each file, and for each of its cells the column of the schema.
    dialects: Vec<(Dialect, Vec<usize>)>,
    schema: Schema,
}

/// Where one cell of each row goes.
#[derive(Clone, Default)]
struct Role {
    stack: Option<usize>,
    numbers: Vec<usize>,
    keys: Vec<usize>,
    /// How many cells from this one on are plain numbers for neighboring columns of the stack alone.
    run: usize,
}

pub(crate) fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(Csv::open(origins, options)?))
}

impl Csv {
    pub fn open(origins: Arc<[Origin]>, options: &TableOptions) -> Result<Self> {
        let (mut known, mut counts, mut dialects) =
            (std::collections::HashMap::new(), Vec::new(), Vec::new());
        let (mut bytes, mut rows, mut warnings) = (0, 0, Vec::new());
        for (index, origin) in origins.iter().enumerate() {
            let (dialect, sample) =
                Dialect::find(origin, options, if index == 0 { 256 << 10 } else { 16 << 10 })?;
            let mut seen = std::collections::HashMap::new();
            let columns = sample.columns.into_iter().map(|(name, numbers, others)| {
                let repeats =
                    *seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(0);
                let column = *known.entry((name.clone(), repeats)).or_insert(counts.len());
                counts.extend((column == counts.len()).then_some((name, 0, 0)));
                (counts[column].1, counts[column].2) =
                    (counts[column].1 + numbers, counts[column].2 + others);
                column
            });
            dialects.push((dialect, columns.collect()));
            (bytes, rows) = (bytes + sample.size.0, rows + sample.size.1);
            warnings.extend(
                sample.warnings.into_iter().take(MOST_WARNINGS.saturating_sub(warnings.len())),
            );
        }
        // A column without a name is the index that a data frame writes.
        let column = |(name, numbers, others): (String, _, _)| Column {
            is_numeric: numbers >= others && !name.is_empty(),
            name,
        };
        let schema = Schema {
            name: origins[0].name(),
            parts: origins.len(),
            columns: counts.into_iter().map(column).collect(),
            shape: Shape::Columns,
            format: Format::Text,
            rows,
            bytes,
            operations: OPERATIONS,
            is_once: origins[0].file().is_none(),
            warnings,
        };
        Ok(Self { origins, options: options.clone(), dialects, schema })
    }

    fn parse(
        &self,
        file: usize,
        roles: &[Role],
        chunk: &Chunk,
        reading: &Reading,
    ) -> Result<Batch> {
        let ((dialect, columns), name) = (&self.dialects[file], self.origins[file].name());
        let (mut cells, width) =
            (Cells::new(chunk, dialect.delimiter), reading.projection.stack.len());
        let most_rows = memchr::memchr2_iter(b'\n', b'\r', &chunk.text)
            .count()
            .min(chunk.text.len() / roles.len())
            + 1;
        let (mut batch, mut lines) = (reading.batch(most_rows), Vec::with_capacity(most_rows));
        let mut key = vec![Cow::default(); reading.projection.keys.len()];
        while cells.next_row() {
            let line = cells.line;
            let unclosed =
                || invalid!("{name} line {line}: a quote is never closed, or text follows it");
            if line < dialect.first_line {
                cells.rest_of_row().ok_or_else(unclosed)?;
                continue;
            }
            let start = batch.values.len();
            batch.values.resize(start + width, 0.0);
            let mut at = 0;
            while at < roles.len() {
                if let (Some(column), run @ 1.., false) =
                    (roles[at].stack, roles[at].run, cells.has_ended_row)
                {
                    at += cells.plain_numbers(&mut batch.values[start + column..][..run]);
                }
                let role = &roles[at];
                let place = || {
                    format!(
                        "{name} line {line}, column {:?}",
                        self.schema.columns[columns[at]].name
                    )
                };
                require!(
                    !cells.has_ended_row,
                    "{name} line {line}: it has {at} of the {} cells, and ends before the column {:?}",
                    roles.len(),
                    self.schema.columns[columns[at]].name
                );
                let (is_number, spelling) =
                    (role.stack.is_some() || !role.numbers.is_empty(), dialect.spellings[at]);
                let plain = if is_number
                    && role.keys.is_empty()
                    && spelling.is_plain()
                    && self.options.na.is_empty()
                {
                    cells.plain_number()
                } else {
                    None
                };
                let value = match plain {
                    Some(value) => value,
                    None => {
                        let cell = cells.cell().ok_or_else(unclosed)?;
                        let value = if is_number {
                            spelling.read(&cell, &self.options.na)
                        } else {
                            Ok(0.0)
                        };
                        let value = value.map_err(|problem| {
                            invalid!("{}: {} {problem}", place(), quoted(&cell))
                        })?;
                        require!(
                            role.keys.is_empty() || std::str::from_utf8(&cell).is_ok(),
                            "{}: this is not UTF-8; name its encoding with --encoding",
                            place()
                        );
                        role.keys.iter().for_each(|&field| key[field] = cell.clone());
                        value
                    }
                };
                role.stack.inspect(|&column| batch.values[start + column] = value);
                role.numbers.iter().for_each(|&input| batch.numbers[input].push(value));
                at += 1;
            }
            if !cells.has_ended_row {
                let extra = cells.rest_of_row().ok_or_else(unclosed)?;
                require!(
                    extra.iter().all(|cell| cell.is_empty()),
                    "{name} line {line}: it has {} cells, and the header {}; a cell that holds the delimiter needs quotes",
                    roles.len() + extra.len(),
                    roles.len()
                );
            }
            if !key.is_empty() {
                batch.keys.push_fields(key.iter().map(|field| &**field));
            }
            lines.push(line);
        }
        batch.rows = lines.len();
        reading.screened(&self.schema, batch, |row| format!("{name} line {}", lines[row]))
    }
}

impl Table for Csv {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn check(&self, projection: &Projection) -> Result<()> {
        for (origin, (_, columns)) in self
            .origins
            .iter()
            .zip(&self.dialects)
            .filter(|(_, it)| it.1.len() < self.schema.columns.len())
        {
            let columns: std::collections::HashSet<_> = columns.iter().collect();
            if let Some(absent) = projection.columns().find(|column| !columns.contains(column)) {
                return Err(invalid!(
                    "{}: the column {:?} is missing, and another file has it",
                    origin.name(),
                    self.schema.columns[absent].name
                ));
            }
        }
        Ok(())
    }

    fn pieces<'t>(&'t self, reading: &'t Reading) -> Pieces<'t> {
        let (projection, mut roles) =
            (&reading.projection, vec![Role::default(); self.schema.columns.len()]);
        projection
            .stack
            .iter()
            .enumerate()
            .for_each(|(at, &column)| roles[column].stack = Some(at));
        projection
            .numbers
            .iter()
            .enumerate()
            .for_each(|(at, &(_, column))| roles[column].numbers.push(at));
        projection.keys.iter().enumerate().for_each(|(at, &column)| roles[column].keys.push(at));
        chained(self.dialects.iter().enumerate(), move |(file, (dialect, columns))| {
            let mut roles = columns.iter().map(|&column| roles[column].clone()).collect_vec();
            // The last cell has no delimiter after it.
            for at in (0..roles.len().saturating_sub(1))
                .rev()
                .filter(|&at| dialect.spellings[at].is_plain() && self.options.na.is_empty())
            {
                if let (Some(column), [], []) =
                    (roles[at].stack, &roles[at].numbers[..], &roles[at].keys[..])
                {
                    roles[at].run = 1 + if roles[at + 1].stack == Some(column + 1) {
                        roles[at + 1].run
                    } else {
                        0
                    };
                }
            }
            let roles: Arc<[Role]> = roles.into();
            let mut lines =
                Lines::all(&self.origins[file], self.options.encoding.as_deref(), reading)?;
            lines.delimiter = Some(dialect.delimiter);
            Ok(lines.map_ok(move |chunk| {
                let roles = roles.clone();
                Box::new(move || self.parse(file, &roles, &chunk, reading)) as Piece<'t>
            }))
        })
    }
}
