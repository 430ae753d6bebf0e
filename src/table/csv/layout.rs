//! One way to read a CSV: a delimiter, and the header and the columns that it gives the sample.

use std::ops::Range;

use itertools::Itertools;

use super::{
    cells::Delimiter,
    evidence::Evidence,
    header::{Form, Header, Search},
    sample::{Row, Sample, SampledRows, is_comment},
    spelling::{Kind, not_utf8},
};
use crate::{
    Diagnostic, Result,
    table::{
        TableOptions,
        lines::{Chunk, Position},
    },
};

pub(super) struct Layout {
    pub delimiter: Delimiter,
    pub header: Header,
    /// The usual number of cells in a row of data.
    pub width: usize,
    /// A name for each column, and the line that they are on.
    pub titles: Vec<Vec<u8>>,
    pub header_line: u64,
    pub columns: Vec<Evidence>,
    /// Where the data starts.
    pub start: Position,
    pub leading_total: Option<LeadingTotal>,
    /// The first row of the sample that has its quotes wrong, or lacks a cell for each column.
    pub misfit_line: Option<u64>,
    /// Whether a quote stands within a cell that is not quoted.
    pub has_stray_quotes: bool,
    /// The bytes of the sample that are cells of numbers, in order, and how many were looked at.
    pub numbers: Vec<Range<usize>>,
    pub seen_bytes: usize,
    /// Whether that was the whole file.
    pub has_seen_all: bool,
}

/// A first row of data that has a label such as `Total`.
pub(super) struct LeadingTotal {
    pub row: Chunk,
    /// Where the other rows start.
    pub end: Position,
}

impl Layout {
    /// It gives nothing if the sample has no row.
    pub fn new(sample: &Sample, delimiter: Delimiter, options: &TableOptions) -> Option<Self> {
        let found = sample.rows(delimiter, options);
        let rows = &found.rows[..];
        let seen_bytes = rows.last()?.end.offset;
        let search = Search::new(&found, delimiter, options);
        let header = search.header();
        let titles = titles(sample, &found, &header, search.width);
        let start = rows[..header.rows.end].last().map_or(found.after_comments, |row| row.end);
        let data = without_footnotes(sample, &rows[header.rows.end..], titles.len(), found.are_all);
        let is_total = |at: usize| (at == 0 || at + 1 == data.len()) && data[at].may_be_total();

        let mut columns = vec![Evidence::default(); titles.len()];
        let mut misfit_line = None;
        for (at, row) in data.iter().enumerate() {
            let is_total = is_total(at);
            let fits = row.reach() <= titles.len() && (row.cells.len() >= titles.len() || is_total);
            if !fits {
                misfit_line.get_or_insert(row.start.line);
            }
            for (column, cell) in columns.iter_mut().zip(&row.cells) {
                if cell.kind != Kind::Text || !is_total {
                    column.add(&cell.text, cell.kind, delimiter);
                }
            }
        }
        let cells = data.iter().flat_map(|row| row.cells.iter().zip(&columns));
        let numbers = cells
            .filter(|(cell, column)| cell.kind.is_number() && column.is_numeric())
            .map(|(cell, _)| cell.span.clone())
            .collect();
        let mut cells = rows.iter().flat_map(|row| &row.cells);
        let has_stray_quotes = cells.any(|cell| !cell.is_quoted && cell.text.contains(&b'"'));
        let leading_total = data.first().filter(|row| row.may_be_total()).map(|row| {
            let text = sample.chunk.text[row.start.offset..row.end.offset].into();
            LeadingTotal { row: Chunk { text, line: row.start.line }, end: row.end }
        });
        Some(Self {
            delimiter,
            width: search.width,
            header_line: rows.get(header.rows.start).map_or(1, |row| row.start.line),
            header,
            titles,
            columns,
            start,
            leading_total,
            misfit_line,
            has_stray_quotes,
            numbers,
            seen_bytes,
            has_seen_all: found.are_all,
        })
    }

    /// The names of the columns of the file `name`.
    pub fn names(&self, name: &str) -> Result<Vec<String>> {
        let names: Result<_, _> = self.titles.iter().cloned().map(String::from_utf8).collect();
        names.map_err(|_| not_utf8(Diagnostic::of_line(name, self.header_line)))
    }

    pub fn fits(&self) -> bool {
        self.misfit_line.is_none()
    }

    /// Whether it fits, and finds a column of numbers.
    pub fn is_sound(&self) -> bool {
        self.fits() && !self.numbers.is_empty()
    }

    /// Whether each digit that `other` reads as part of a number is part of one here too.
    pub fn covers(&self, other: &Self, sample: &Sample) -> bool {
        let mut own = self.numbers.iter().peekable();
        let bytes = other.numbers.iter().cloned().flatten().take_while(|&at| at < self.seen_bytes);
        bytes.filter(|&at| sample.chunk.text[at].is_ascii_digit()).all(|at| {
            while own.next_if(|span| span.end <= at).is_some() {}
            own.peek().is_some_and(|span| span.contains(&at))
        })
    }
}

/// Leaves off what may be footnotes, which say nothing of the table. The parser judges them.
fn without_footnotes<'r, 's>(
    sample: &Sample,
    mut rows: &'r [Row<'s>],
    width: usize,
    are_all: bool,
) -> &'r [Row<'s>] {
    if !are_all {
        return rows;
    }
    if let Some(last) = rows.iter().rposition(|row| row.has_number() || row.is_broken())
        && rows[last].may_be_total()
    {
        return &rows[..=last];
    }
    while let [rest @ .., last] = rows
        && !last.has_number()
        && !last.is_broken()
        && (last.cells.len() < width
            || last.follows_gap && last.reach() == 1
            || is_comment(&sample.chunk.text[last.start.offset..]))
    {
        rows = rest;
    }
    rows
}

fn titles(sample: &Sample, found: &SampledRows<'_>, header: &Header, width: usize) -> Vec<Vec<u8>> {
    let row = match (&found.rows[header.rows.clone()], &found.comment) {
        ([levels @ .., names], _) if !levels.is_empty() => return of_levels(levels, names, header),
        ([row], _) => row,
        (_, Some(comment)) if header.form != Form::Absent => comment,
        _ => return (0..width).map(|at| at.to_string().into()).collect(),
    };
    let cells = &row.cells[..row.reach()];
    let counts = cells.iter().map(|cell| cell.text.trim_ascii()).counts();
    let titles = cells.iter().map(|cell| {
        let trimmed = cell.text.trim_ascii();
        if counts[trimmed] == 1 || trimmed.is_empty() {
            return trimmed.into();
        }
        // Spaces are part of a name only where they tell it from another.
        if cell.is_quoted {
            return cell.text.to_vec();
        }
        let bytes = &sample.chunk.text[cell.span.clone()];
        let leading = bytes.iter().take_while(|&&byte| byte == b' ').count();
        [&bytes[..leading], trimmed].concat()
    });
    let mut all = Vec::new();
    if header.form == Form::Short {
        // The column of the rows' names.
        all.push(Vec::new());
    }
    all.extend(titles);
    all
}

/// Such as `sales[2020]`, so that `sales` chooses all of its columns.
fn of_levels(levels: &[Row<'_>], names: &Row<'_>, header: &Header) -> Vec<Vec<u8>> {
    let title = |column: usize| {
        if column < header.index_columns {
            return names.cells[column].text.to_vec();
        }
        let mut title = levels[0].cells[column].text.to_vec();
        for level in &levels[1..] {
            title.extend([b"[", &*level.cells[column].text, b"]"].concat());
        }
        title
    };
    (0..names.cells.len()).map(title).collect()
}
