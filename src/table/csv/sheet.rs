//! A small CSV as a whole, for a reader that picks its rows and its column by what they hold.
//! The rule for reading it is that of any other.

use itertools::Itertools;

use super::{
    cells::{Cells, Content, Delimiter},
    choice,
    evidence::Evidence,
    header::Form,
    sample::{Sample, is_comment},
    spelling::Kind,
    totals::{self, Sums, Total, TotalCell},
};
use crate::{
    Result,
    error::{invalid, require},
    table::{Origin, TableOptions, numbers::is_rounded_integer, quoted},
};

/// Every cell is held, which must stay small beside any budget.
const MOST_BYTES: u64 = 4 << 20;
const MOST_LINES: usize = 50_000;
const MOST_CELLS: usize = 500_000;

#[derive(Debug)]
pub(crate) struct Sheet {
    pub name: String,
    /// The names of its columns, if it has a header. Those of an index are empty.
    pub titles: Option<Vec<String>>,
    pub width: usize,
    /// Its rows, without blank lines and comments, and without empty rows at the end.
    pub records: Vec<Record>,
    delimiter: Delimiter,
    options: TableOptions,
}

#[derive(Debug)]
pub(crate) struct Record {
    pub line: u64,
    cells: csv::StringRecord,
}

impl Record {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default().trim()
    }

    fn reach(&self) -> usize {
        (0..self.cells.len()).rfind(|&column| !self.cell(column).is_empty()).map_or(0, |it| it + 1)
    }
}

impl Sheet {
    /// It gives nothing for a stream, or a file of over 4 MiB, 50,000 lines or 500,000 cells.
    /// A first row that holds numbers is data here, unless the options say otherwise.
    pub fn read(origin: &Origin, options: &TableOptions) -> Result<Option<Self>> {
        if origin.file().is_none_or(|file| file.len > MOST_BYTES) {
            return Ok(None);
        }
        let name = origin.name();
        let sample = Sample::whole(origin, options)?;
        let text = &sample.chunk.text;
        let layout = choice::choose(&name, &sample, options)?;
        let delimiters = memchr::memchr_iter(layout.delimiter.byte(), text).count();
        if sample.chunk.lines(0).count() > MOST_LINES || delimiters > MOST_CELLS {
            return Ok(None);
        }
        let has_header = layout.header.form != Form::Absent;
        if let (Some(doubt), true) = (&layout.header.doubt, has_header) {
            return Err(invalid!("{name} {doubt}"));
        }
        let mut titles = layout.names(&name)?;
        titles[..layout.header.index_columns].fill(String::new());

        let mut cells = Cells::new(text, layout.start.line, layout.delimiter);
        cells.at = layout.start.offset;
        let mut records = Vec::new();
        while let Some(content) = cells.next_row() {
            let line = cells.line;
            if content == Content::Blank || is_comment(&text[cells.at..]) {
                cells.skip_line();
                continue;
            }
            let mut record = csv::StringRecord::new();
            for cell in cells.rest_of_row() {
                let cell = cell.ok_or_else(|| {
                    invalid!("{name} line {line}: a quote is never closed, or text follows it")
                })?;
                record.push_field(str::from_utf8(&cell).map_err(|_| {
                    invalid!(
                        "{name} line {line}: this is not UTF-8; name its encoding with --encoding"
                    )
                })?);
            }
            records.push(Record { line, cells: record });
        }
        records.truncate(records.iter().rposition(|it| it.reach() > 0).map_or(0, |last| last + 1));
        Ok(Some(Self {
            name,
            width: titles.len(),
            titles: has_header.then_some(titles),
            records,
            delimiter: layout.delimiter,
            options: options.clone(),
        }))
    }

    pub fn is_number(&self, cell: &str) -> bool {
        Kind::of(cell.as_bytes(), &self.options).is_number()
    }

    /// One column of these rows, read with the one decimal mark that they show.
    pub fn numbers(
        &self,
        records: &[&Record],
        column: usize,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<f64>> {
        let spelling =
            self.evidence(records, column).spelling(self.options.decimal, None, self.delimiter);
        let mut values = Vec::with_capacity(records.len());
        let mut rounded = None;
        for record in records {
            let line = record.line;
            let cell = record.cell(column).as_bytes();
            require!(
                record.reach() <= self.width,
                "line {line} has more cells than the others; quote a number that has a comma"
            );
            match Kind::of(cell, &self.options) {
                Kind::Missing => return Err(invalid!("line {line} has no value")),
                Kind::Text => {
                    return Err(invalid!("line {line}: {} is not a number", quoted(cell)));
                }
                Kind::Number(_) => {}
            }
            let value = spelling
                .read(cell, &self.options)
                .map_err(|problem| invalid!("line {line}: {} {problem}", quoted(cell)))?;
            if is_rounded_integer(cell, value) {
                rounded.get_or_insert(line);
            }
            values.push(value);
        }
        warnings.extend(rounded.map(|line| {
            format!("{} line {line}: an integer past 2^53 was rounded to f64", self.name)
        }));
        Ok(values)
    }

    fn evidence(&self, records: &[&Record], column: usize) -> Evidence {
        let mut evidence = Evidence::default();
        for record in records {
            let cell = record.cell(column).as_bytes();
            evidence.add(cell, Kind::of(cell, &self.options), self.delimiter);
        }
        evidence
    }

    /// Its rows without a first or last one that is the total of this column, and the footnotes below it.
    pub fn without_total(&self, column: usize) -> Vec<&Record> {
        let all = self.records.iter().collect_vec();
        let last = all.iter().rposition(|record| self.is_number(record.cell(column)));
        let Some(last) = last else { return all };
        for (total, others) in [(all[last], &all[..last]), (all[0], &all[1..=last])] {
            if self.is_total(total, others, column) {
                let end = others.iter().rposition(|record| record.reach() > 0);
                return others[..end.map_or(0, |last| last + 1)].into();
            }
        }
        all
    }

    fn is_total(&self, record: &Record, others: &[&Record], column: usize) -> bool {
        let Some(label) = totals::label(record.cells.iter()) else { return false };
        let others =
            others.iter().copied().filter(|it| self.is_number(it.cell(column))).collect_vec();
        let Ok(values) = self.numbers(&others, column, &mut Vec::new()) else { return false };
        let evidence = self.evidence(&others, column);
        let step = evidence.step(evidence.spelling(self.options.decimal, None, self.delimiter));
        let cell = TotalCell { column: 0, text: record.cell(column).into(), value: 0.0, step };
        let total = Total { label: label.into(), line: record.line, cells: vec![cell] };
        total.is_sum(&Sums::of(values.len(), &values, 1, &[]))
    }
}
