//! A CSV with a value for each row of the stack, such as each client's number of samples.
//!
//! The reader of any CSV reads it. If it names the stack's files, its rows are then matched to them, and
//! otherwise they are taken in order.

mod columns;
mod names;

use std::{collections::HashSet, sync::Arc};

use aggplan_aggregators::is_missing;
use aggplan_planner::language::Input;
use itertools::Itertools;

use self::{
    columns::{filled_columns, value_column},
    names::{ListedName, Names},
};
use crate::{
    DType, Diagnostic, Error, Result, Runtime,
    coordinator::Session,
    error::invalid,
    storage::Spool,
    table::{
        Batch, EmptyRows, FIELD_SEPARATOR, Feed, Key, Origin, Projection, Table, TableOptions,
        Usage, ValueRules,
        csv::{self, Csv, SampledColumn},
        quoted,
    },
    tensors::{Backing, Entry, Part},
};

/// So many values are held in memory. More go to a temporary file.
const MOST_HELD_VALUES: usize = 50_000;

/// An open list, and the input that it is for.
pub(crate) struct ValueList<'l> {
    runtime: &'l Runtime,
    csv: Arc<Csv>,
    options: &'l TableOptions,
    position: usize,
    input: &'l str,
    /// Whether the values are keys, which must not be rounded.
    are_keys: bool,
}

/// The values of a list, as an array.
pub(crate) struct Listed {
    pub values: Part<'static>,
    pub is_matched_by_name: bool,
}

/// The column that names the stack's files, and what the rows that name one have in each column.
struct Survey {
    name_column: usize,
    columns: Vec<SampledColumn>,
}

/// A row that may name one of the stack's files.
struct ListedRow {
    name: ListedName,
    /// The value is missing if the text is no number.
    value: f64,
    text: String,
}

/// Rows that have a name and a number, and name none of the stack's files.
#[derive(Default)]
struct UnusedRows {
    first: Option<ListedName>,
    count: usize,
}

impl UnusedRows {
    fn add(&mut self, row: ListedRow) {
        if is_missing(row.value) || row.name.path.is_empty() {
            return;
        }
        self.count += 1;
        if self.first.as_ref().is_none_or(|first| row.name.line < first.line) {
            self.first = Some(row.name);
        }
    }

    fn warning(&self, input: &str) -> Option<String> {
        let first = &self.first.as_ref()?.path;
        let more =
            if self.count > 1 { format!(" and {} more", self.count - 1) } else { String::new() };
        Some(format!("`{input}` lists {first:?}{more}, not among the files given"))
    }
}

/// The cells of a row in the columns that were read as text.
fn cells(batch: &Batch, row: usize) -> Vec<&str> {
    let Key::Joined(key) = batch.keys.form.get(row) else { unreachable!("a CSV has text") };
    let fields = key.split(|&byte| byte == FIELD_SEPARATOR);
    fields.map(|field| str::from_utf8(field).unwrap_or_default().trim()).collect()
}

impl<'l> ValueList<'l> {
    /// `position` is the place of the `input` in its program.
    pub fn open(
        runtime: &'l Runtime,
        origins: Arc<[Origin]>,
        options: &'l TableOptions,
        position: usize,
        input: &'l Input,
    ) -> Result<Self> {
        let csv = Arc::new(csv::open_list(origins, options)?);
        Ok(Self { runtime, csv, options, position, input: &input.name, are_keys: input.is_key })
    }

    /// The value for each of `files` as an array, or if the list names none, its one column of numbers.
    ///
    /// It may name the `table_files` instead. It need not, since its other columns may be a table's ids.
    pub fn values(
        &self,
        files: &[String],
        table_files: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<Listed> {
        let all = files.iter().chain(table_files).map(String::as_str).collect_vec();
        let names = Names::new(&all);
        let Some(survey) = self.survey(&names)? else {
            return Ok(Listed {
                values: self.in_order(files, warnings)?,
                is_matched_by_name: false,
            });
        };
        let values = self.by_name(&survey, &names, warnings)?;
        Ok(Listed { values: Part::of_numbers(self.name(), &values), is_matched_by_name: true })
    }

    fn name(&self) -> &str {
        &self.csv.schema().name
    }

    fn refusal(&self, problem: Error) -> Error {
        problem.within(format!("{}, for `{}`", self.name(), self.input))
    }

    /// Reads some columns as numbers and some as text, and returns the reading's warnings.
    fn read(
        &self,
        numbers: Vec<usize>,
        texts: Vec<usize>,
        take: &mut (dyn FnMut(Batch) -> Result<()> + Send),
    ) -> Result<Vec<String>> {
        let projection = Projection {
            stack: numbers,
            keys: texts,
            empty_rows: EmptyRows::WithCells,
            ..Projection::default()
        };
        let feed = Feed {
            table: self.csv.clone(),
            input: self.position,
            input_name: self.input.into(),
            projection,
        };
        let usage = Usage { is_exact: self.are_keys, ..Usage::default() };
        let reading = feed.reading(self.runtime, ValueRules::KEEPING_ALL_ROWS, &usage);
        let session = Session::new(self.runtime, Vec::new());
        session.job(|| reading.run(&session, &*self.csv, 1, take))?;
        Ok(reading.findings(feed.schema()).warnings)
    }

    /// Nothing, if no column names any of the files.
    fn survey(&self, names: &Names<'_>) -> Result<Option<Survey>> {
        let mut columns = self.csv.sampled_columns();
        // One column alone holds the values, even if a file is named like one of them.
        if columns.len() == 1 || names.is_empty() {
            return Ok(None);
        }
        for column in &mut columns {
            column.is_filled = false;
            column.has_numbers = false;
        }
        let mut matches = vec![0; columns.len()];
        self.read(Vec::new(), (0..columns.len()).collect(), &mut |batch| {
            for row in 0..batch.rows {
                let cells = cells(&batch, row);
                let naming = cells.iter().positions(|cell| names.may_match(cell)).collect_vec();
                if naming.is_empty() {
                    continue;
                }
                for column in naming {
                    matches[column] += 1;
                }
                for (column, cell) in columns.iter_mut().zip(cells) {
                    column.is_filled |= !cell.is_empty();
                    column.has_numbers |= self.csv.is_number(cell);
                }
            }
            Ok(())
        })?;
        // Of columns with equally many names, the first is taken.
        let best = (0..columns.len()).rev().max_by_key(|&column| matches[column]);
        let name_column = best.filter(|&column| matches[column] > 0);
        Ok(name_column.map(|name_column| Survey { name_column, columns }))
    }

    fn by_name(
        &self,
        survey: &Survey,
        names: &Names<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<f64>> {
        let column =
            value_column(&survey.columns, Some(survey.name_column), self.input, self.options)
                .map_err(|problem| self.refusal(problem))?;
        let most_listed = MOST_HELD_VALUES.max(2 * names.len());
        let mut listed = Vec::new();
        let mut unused = UnusedRows::default();
        let of_reading =
            self.read(vec![column], vec![survey.name_column, column], &mut |batch| {
                for row in 0..batch.rows {
                    let cells = cells(&batch, row);
                    let name = ListedName { line: batch.lines[row], path: cells[0].into() };
                    let row = ListedRow { name, value: batch.values[row], text: cells[1].into() };
                    if names.may_match(&row.name.path) {
                        listed.push(row);
                    } else {
                        unused.add(row);
                    }
                }
                if listed.len() > most_listed {
                    return Err(self
                        .refusal(invalid!("over {most_listed} of its lines could be the files")));
                }
                Ok(())
            })?;
        warnings.extend(of_reading);

        let listed_names = listed.iter().map(|row| &row.name).collect_vec();
        let chosen = names
            .find_in(&listed_names, self.input, warnings)
            .map_err(|problem| self.refusal(problem))?;
        let mut values = Vec::with_capacity(chosen.len());
        for &index in &chosen {
            let ListedRow { name, value, text } = &listed[index];
            if is_missing(*value) {
                return Err(self.no_value(name.line, text).with_row(values.len() as u64));
            }
            values.push(*value);
        }
        let chosen: HashSet<usize> = chosen.into_iter().collect();
        for (index, row) in listed.into_iter().enumerate() {
            if !chosen.contains(&index) {
                unused.add(row);
            }
        }
        warnings.extend(unused.warning(self.input));
        Ok(values)
    }

    fn in_order(&self, files: &[String], warnings: &mut Vec<String>) -> Result<Part<'static>> {
        let columns = self.csv.sampled_columns();
        // A second column was meant to name the files. Taking the rows in order could give each another's value.
        if let Some(file) = files.first()
            && filled_columns(&columns, self.options).len() != 1
        {
            return Err(self.refusal(invalid!(
                "it names no input file, such as {file}, and is not one column of numbers"
            )));
        }
        let column = value_column(&columns, None, self.input, self.options)
            .map_err(|problem| self.refusal(problem))?;
        let mut spool = Spool::new(8 * MOST_HELD_VALUES as u64, &self.runtime.0.temp_dir);
        let of_reading = self.read(vec![column], Vec::new(), &mut |batch| match batch
            .values
            .iter()
            .position(|&value| is_missing(value))
        {
            Some(row) => Err(self.no_value(batch.lines[row], "")),
            None => spool.append(bytemuck::cast_slice(&batch.values)),
        })?;
        warnings.extend(of_reading);
        let spool = spool.sealed()?;
        if let Some(bytes) = spool.in_memory() {
            return Ok(Part::of_numbers(self.name(), bytemuck::cast_slice(bytes)));
        }
        let entry = Entry::unchecked("", DType::F64, &[spool.len() as usize / 8]);
        Ok(Part::new(self.name().into(), Backing::spooled(&spool, 0), [entry].into()))
    }

    /// The refusal of a line that has this text in place of a number.
    fn no_value(&self, line: u64, text: &str) -> Error {
        let problem = if text.is_empty() {
            format!("line {line} has no value")
        } else {
            format!("line {line}: {} is not a number", quoted(text.as_bytes()))
        };
        self.refusal(Error::Invalid(Diagnostic::from(problem).with_line(line)))
    }
}
