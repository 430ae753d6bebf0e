//! Turns the rows of one file into batches.

use std::{borrow::Cow, sync::Arc};

use aggplan_aggregators::MISSING;

use super::{
    cells::{Cells, Content, Delimiter},
    constants::Constants,
    sample::is_comment,
    spelling::{Kind, Spelling, not_utf8, readings},
    totals::{self, Sums, Total, TotalCell},
};
use crate::{
    Diagnostic, Error, Result,
    error::{diagnostic, invalid},
    table::{
        Batch, Reading, Schema, TableOptions, lines::Chunk, numbers::is_rounded_integer,
        projection::EmptyRows, quoted,
    },
};

/// How much a file may depart from a table of whole rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strictness {
    Table,
    /// For a file of a partition, in which every line below the header is a row.
    Partition,
    /// For a list that someone typed. A first row that may be a header or data is data, a comment may
    /// stand on any line, and a row may end early. A cell that is read both as text and as a number is
    /// missing if it holds no number, and a batch has the line of each row.
    List,
}

/// Which lines of a file are rows.
pub(super) struct LineRules {
    pub strictness: Strictness,
    pub empty_rows: EmptyRows,
}

/// Where one cell of each row goes.
#[derive(Clone)]
pub(super) struct Role {
    /// Its place in the schema.
    pub column: usize,
    pub stack: Option<usize>,
    pub numbers: Vec<usize>,
    pub keys: Vec<usize>,
    pub spelling: Spelling,
    /// What its numbers were rounded to.
    pub step: f64,
    /// How many cells from this one on are plain numbers for neighboring columns of the stack alone.
    pub run: usize,
}

impl Role {
    pub fn is_number(&self) -> bool {
        self.stack.is_some() || !self.numbers.is_empty()
    }

    /// Whether its cells must be watched for two decimal marks.
    pub fn lacks_mark(&self) -> bool {
        self.is_number() && matches!(self.spelling, Spelling::Unknown { .. })
    }
}

pub(super) struct Parser {
    pub name: String,
    pub delimiter: Delimiter,
    pub roles: Vec<Role>,
    pub schema: Arc<Schema>,
    pub options: Arc<TableOptions>,
    constants: Constants,
    empty_rows: EmptyRows,
    strictness: Strictness,
    notes_points: bool,
}

/// Rows that have not been screened.
pub(super) struct Parsed {
    batch: Batch,
    lines: Vec<u64>,
}

/// The decimal marks that some rows have, in each cell whose column had shown none.
pub(super) struct Marks {
    pub points: Vec<bool>,
    /// The first line with a decimal comma.
    pub commas: Vec<Option<u64>>,
}

impl Parser {
    pub fn new(
        name: String,
        delimiter: Delimiter,
        mut roles: Vec<Role>,
        constants: Constants,
        schema: Arc<Schema>,
        options: Arc<TableOptions>,
        rules: LineRules,
    ) -> Self {
        let LineRules { strictness, empty_rows } = rules;
        if options.na.is_empty() && delimiter != Delimiter::Spaces {
            find_runs(&mut roles);
        }
        let notes_points = roles.iter().any(Role::lacks_mark);
        Self {
            name,
            delimiter,
            roles,
            schema,
            options,
            constants,
            empty_rows,
            strictness,
            notes_points,
        }
    }

    /// Whether not even a total or a footnote is left out.
    pub fn keeps_all_rows(&self) -> bool {
        self.strictness == Strictness::Partition
    }

    /// Whether such a line, between others, is a row.
    pub fn is_row(&self, content: Content) -> bool {
        match content {
            Content::Cells => true,
            Content::EmptyCells => self.empty_rows != EmptyRows::Skipped,
            Content::Blank => self.empty_rows == EmptyRows::EvenBlank && self.roles.len() == 1,
        }
    }

    pub fn cells<'c>(&self, chunk: &'c Chunk) -> Cells<'c> {
        Cells::new(&chunk.text, chunk.line, self.delimiter)
    }

    pub fn no_marks(&self) -> Marks {
        Marks { points: vec![false; self.roles.len()], commas: vec![None; self.roles.len()] }
    }

    /// Takes the rows of a chunk that start before the byte `end`.
    pub fn parse<'c>(
        &self,
        chunk: &'c Chunk,
        end: usize,
        marks: &mut Marks,
        reading: &Reading,
    ) -> Result<(Parsed, Cells<'c>)> {
        let mut cells = self.cells(chunk);
        let width = reading.projection.stack.len();
        let line_ends = memchr::memchr2_iter(b'\n', b'\r', &chunk.text).count();
        let most_rows = line_ends.min(chunk.text.len() / self.roles.len().max(1)) + 1;
        let mut batch = reading.batch(most_rows);
        let mut lines = Vec::with_capacity(most_rows);
        let mut key: Vec<_> = self.constants.key.iter().map(|it| Cow::from(&it[..])).collect();
        let is_list = self.strictness == Strictness::List;
        while cells.at < end
            && let Some(content) = cells.next_row()
        {
            if !self.is_row(content) || is_list && is_comment(&chunk.text[cells.at..]) {
                cells.skip_line();
                continue;
            }
            let line = cells.line;
            let start = batch.values.len();
            batch.values.resize(start + width, 0.0);
            let mut at = 0;
            while at < self.roles.len() {
                if let Role { stack: Some(column), run: run @ 1.., .. } = self.roles[at]
                    && !cells.has_ended_row
                {
                    let values = &mut batch.values[start + column..][..run];
                    at += if self.notes_points {
                        cells.plain_numbers::<true>(values, &mut marks.points[at..])
                    } else {
                        cells.plain_numbers::<false>(values, &mut [])
                    };
                }
                let role = &self.roles[at];
                if cells.has_ended_row && !is_list {
                    return Err(self.too_few_cells(line, at));
                }
                let may_be_plain = role.is_number()
                    && role.keys.is_empty()
                    && role.spelling.is_plain()
                    && self.options.na.is_empty();
                let value = if cells.has_ended_row {
                    for &field in &role.keys {
                        key[field] = Cow::default();
                    }
                    MISSING
                } else if may_be_plain
                    && let Some(value) = cells.plain_number(&mut marks.points[at])
                {
                    value
                } else {
                    let cell = cells.cell().ok_or_else(|| self.unclosed(line))?;
                    if !role.keys.is_empty() && str::from_utf8(&cell).is_err() {
                        return Err(not_utf8(self.place(line, at)));
                    }
                    for &field in &role.keys {
                        key[field] = cell.clone();
                    }
                    if role.is_number() {
                        self.number(&cell, line, at, marks, reading)?
                    } else {
                        0.0
                    }
                };
                if let Some(column) = role.stack {
                    batch.values[start + column] = value;
                }
                for &input in &role.numbers {
                    batch.numbers[input].push(value);
                }
                at += 1;
            }
            if !cells.has_ended_row {
                self.pass_empty_cells(&mut cells, line)?;
            }
            if !key.is_empty() {
                batch.keys.push_fields(key.iter().map(|field| &**field));
            }
            lines.push(line);
        }
        batch.rows = lines.len();
        self.constants.fill(&mut batch, width);
        Ok((Parsed { batch, lines }, cells))
    }

    /// The value of a cell that is more than a plain number.
    fn number(
        &self,
        cell: &[u8],
        line: u64,
        at: usize,
        marks: &mut Marks,
        reading: &Reading,
    ) -> Result<f64> {
        let role = &self.roles[at];
        let is_told_as_text = self.strictness == Strictness::List && !role.keys.is_empty();
        if is_told_as_text && Kind::of(cell, &self.options) == Kind::Text {
            return Ok(MISSING);
        }
        let value = role.spelling.read(cell, &self.options).map_err(|problem| {
            Error::invalid(diagnostic!(self.place(line, at), ": ", quoted(cell), " ", problem))
        })?;
        if role.lacks_mark() && !value.is_nan() && memchr::memchr2(b'.', b',', cell).is_some() {
            let [with_point, _] = readings(cell);
            if with_point.is_some() {
                marks.points[at] = true;
            } else {
                marks.commas[at].get_or_insert(line);
            }
        }
        if is_rounded_integer(cell, value) {
            reading.rounds(&cell.escape_ascii(), Some(role.column), &|| self.place(line, at))?;
        }
        Ok(value)
    }

    /// A row may end with further delimiters, but with no further value.
    fn pass_empty_cells(&self, cells: &mut Cells<'_>, line: u64) -> Result<()> {
        let mut count = self.roles.len();
        let mut are_empty = true;
        for cell in cells.rest_of_row() {
            are_empty &= cell.ok_or_else(|| self.unclosed(line))?.is_empty();
            count += 1;
        }
        if are_empty {
            return Ok(());
        }
        Err(Error::invalid(diagnostic!(
            Diagnostic::of_line(&self.name, line),
            format!(": it has {count} cells, and the table {}; ", self.roles.len()),
            "a cell that holds the delimiter needs quotes"
        )))
    }

    pub fn screened(&self, parsed: Parsed, reading: &Reading) -> Result<Batch> {
        let Parsed { batch, lines } = parsed;
        let locate = |row: usize| Diagnostic::of_line(&self.name, lines[row]);
        let mut batch = reading.screened(&self.schema, batch, &locate)?;
        if self.strictness == Strictness::List {
            batch.lines = lines;
        }
        Ok(batch)
    }

    /// The numbers of a row that has the label of a total.
    pub fn total(&self, row: &Chunk, reading: &Reading) -> Total {
        let mut cells = self.cells(row);
        cells.next_row();
        let texts: Vec<_> = cells.rest_of_row().flatten().take(self.roles.len()).collect();
        let number = |(role, text): (&Role, &Cow<'_, [u8]>)| {
            let width = reading.projection.stack.len();
            let column = role.stack.or(role.numbers.first().map(|input| width + input))?;
            let [with_point, with_comma] = readings(text);
            let value = role.spelling.read(text, &self.options).ok().or(with_point).or(with_comma);
            let value = value.filter(|value| !value.is_nan())?;
            Some(TotalCell { column, text: text.to_vec(), value, step: role.step })
        };
        Total {
            label: totals::label(texts.iter()).map_or(String::new(), |label| quoted(label)),
            line: row.line,
            cells: self.roles.iter().zip(&texts).filter_map(number).collect(),
        }
    }

    pub fn place(&self, line: u64, at: usize) -> Diagnostic {
        Diagnostic::of_line(&self.name, line)
            .in_column(&self.schema.columns[self.roles[at].column].name)
    }

    #[cold]
    pub fn unclosed(&self, line: u64) -> Error {
        invalid!("a quote is never closed, or text follows it")
            .within(Diagnostic::of_line(&self.name, line))
    }

    #[cold]
    fn too_few_cells(&self, line: u64, count: usize) -> Error {
        let column = &self.schema.columns[self.roles[count].column].name;
        let all = self.roles.len();
        invalid!("it has {count} of the {all} cells, and ends before the column {column:?}")
            .within(Diagnostic::of_line(&self.name, line))
            .with_column(column)
    }
}

impl Parsed {
    pub fn sums(&self, reading: &Reading) -> Sums {
        let Batch { rows, values, numbers, .. } = &self.batch;
        Sums::of(*rows, values, reading.projection.stack.len(), numbers)
    }

    pub fn has_rows(&self) -> bool {
        self.batch.rows > 0
    }
}

/// Sets the `run` of each role. The last cell is in none, since no delimiter follows it.
fn find_runs(roles: &mut [Role]) {
    for at in (0..roles.len().saturating_sub(1)).rev() {
        let role = &roles[at];
        if let Some(column) = role.stack
            && role.spelling.is_plain()
            && role.numbers.is_empty()
            && role.keys.is_empty()
        {
            let next = &roles[at + 1];
            let further = if next.stack == Some(column + 1) { next.run } else { 0 };
            roles[at].run = 1 + further;
        }
    }
}
