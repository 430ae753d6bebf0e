//! Finds a CSV's delimiter, its header and its decimal marks from its first rows.

use std::borrow::Cow;

use itertools::Itertools;

use super::{
    cells::Cells,
    spelling::{Spelling, is_missing, readings},
};
use crate::{
    Result,
    error::{invalid, require},
    table::MOST_COLUMNS,
    table::{
        Origin, TableOptions,
        lines::{Chunk, Lines},
        quoted,
    },
};

/// The later of two that fit equally well wins, since commas also stand in numbers and in text.
const DELIMITERS: [u8; 4] = *b",|;\t";
const LEAST_SAMPLED_LINES: usize = 4;
/// The sample ends after this many cells, or after the least lines if they have more.
const SAMPLED_CELLS: usize = 50_000;
/// The end of a file that is searched for a row of totals, and how such a row starts.
const TAIL_BYTES: u64 = 16 << 10;
const TOTALS: [&str; 8] =
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"];

pub(super) struct Dialect {
    pub delimiter: u8,
    /// The line after the header.
    pub first_line: u64,
    pub spellings: Vec<Spelling>,
}

pub(super) struct Sample {
    /// The name of each, and how many of its cells are numbers and other text.
    pub columns: Vec<(String, usize, usize)>,
    /// About the bytes and the rows of the whole file.
    pub size: (u64, u64),
    pub warnings: Vec<String>,
}

struct Row<'c> {
    lines: std::ops::Range<u64>,
    cells: Vec<Cow<'c, [u8]>>,
}

impl Row<'_> {
    /// Without the empty cells at its end.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

fn is_number(cell: &[u8]) -> bool {
    readings(cell) != [None; 2] && cell.iter().any(u8::is_ascii_digit)
}

/// The first rows, up to one whose quotes are wrong.
fn rows(chunk: &Chunk, delimiter: u8) -> Vec<Row<'_>> {
    let (mut cells, mut rows, mut count) = (Cells::new(chunk, delimiter), Vec::new(), 0);
    while (count < SAMPLED_CELLS || rows.len() < LEAST_SAMPLED_LINES) && cells.next_row() {
        let (line, row) =
            (cells.line, std::iter::from_fn(|| (!cells.has_ended_row).then(|| cells.cell())));
        let Some(row): Option<Vec<_>> = row.take(MOST_COLUMNS + 1).collect() else { break };
        count += row.len();
        rows.push(Row { lines: line..cells.line.max(line + 1), cells: row });
    }
    rows
}

/// How many rows have the most common number of cells, and that number.
fn usual_width(rows: &[Row<'_>]) -> (usize, usize) {
    rows.iter()
        .map(|row| row.cells.len())
        .counts()
        .into_iter()
        .map(|(width, count)| (count, width))
        .max()
        .unwrap_or((0, 1))
}

fn delimiter(chunk: &Chunk, options: &TableOptions) -> Result<u8> {
    if let Some(delimiter) = options.delimiter {
        let is_possible = delimiter.is_ascii()
            && !delimiter.is_ascii_alphanumeric()
            && !"\"\r\n.+-".contains(delimiter);
        require!(is_possible, "{delimiter:?} cannot be the delimiter");
        return Ok(delimiter as u8);
    }
    let fit = |&delimiter: &u8| {
        let rows = rows(chunk, delimiter);
        let (count, width) = usual_width(&rows);
        // One column of numbers with decimal commas has a header of one cell, and no other.
        let is_split_number = delimiter == b','
            && options.header != Some(false)
            && (options.decimal == Some(',') || rows.iter().any(|row| row.cells.len() == 1))
            && rows.iter().all(|row| {
                row.cells.len() == 1
                    || row.cells.len() == 2
                        && options.decimal == Some(',')
                        && is_number(&row.cells.join(&b','))
            });
        (width > 1 && !is_split_number).then_some(count)
    };
    Ok(DELIMITERS.into_iter().max_by_key(fit).filter(|best| fit(best).is_some()).unwrap_or(b'\t'))
}

/// The row that is the header, after any title.
fn header(rows: &[Row<'_>]) -> usize {
    let (_, usual) = usual_width(rows);
    let used =
        rows.iter().filter(|row| row.cells.len() == usual).map(Row::width).max().unwrap_or(1);
    let first_number = rows.iter().position(|row| {
        row.cells.iter().any(|cell| is_number(cell)) && (used == 1 || row.filled() > 1)
    });
    let could_be = |row: &Row<'_>| {
        row.width() == used
            && (row.filled() > 1 || used <= 2 && row.cells[0].is_empty() || used == 1)
    };
    let above = &rows[..first_number.unwrap_or(0)];
    let last_above =
        above.iter().rposition(|row| could_be(row) && (used == 1 || row.filled() + 1 >= used));
    // Of several, the first is taken where there is more than one column, so a stray row is an error and is not passed over.
    let first = above
        .iter()
        .position(|row| could_be(row) && row.cells.len() >= usual && !row.cells[0].ends_with(b":"));
    (if used == 1 { last_above } else { first.or(last_above) })
        .or(above.iter().rposition(|row| row.filled() > 1))
        .or(first_number)
        .unwrap_or(0)
}

impl Dialect {
    pub fn find(
        origin: &Origin,
        options: &TableOptions,
        sampled_bytes: usize,
    ) -> Result<(Self, Sample)> {
        let (name, mut lines) =
            (origin.name(), Lines::sample(origin, options.encoding.as_deref(), sampled_bytes)?);
        let mut chunk = Chunk { text: Vec::new(), line: 1 };
        while chunk.lines(0).count() < LEAST_SAMPLED_LINES
            && chunk.text.len() < 64 * sampled_bytes
            && let Some(more) = lines.next()
        {
            chunk.text.extend(more?.text);
        }
        let delimiter = delimiter(&chunk, options)?;
        let rows = rows(&chunk, delimiter);
        require!(
            !rows.is_empty(),
            "{name}: there are no rows, or a quote on the first is never closed"
        );
        let at = match options.header {
            Some(false) => rows
                .iter()
                .position(|row| row.cells.iter().any(|cell| is_number(cell)))
                .filter(|&at| {
                    rows[..at].iter().all(|row| row.filled() == 1 && usual_width(&rows).1 > 1)
                })
                .unwrap_or(0),
            _ => header(&rows),
        };
        let (first, has_header) = (&rows[at], options.header != Some(false));
        let (width, data) = (
            if has_header { first.width() } else { first.cells.len() },
            &rows[at + usize::from(has_header)..],
        );
        require!(
            width <= MOST_COLUMNS,
            "{name}: a CSV has a limit of 50,000 columns; use an .npy file"
        );
        let mut columns = Vec::with_capacity(width);
        let mut marks = Vec::with_capacity(width);
        for (at, title) in first.cells[..width].iter().enumerate() {
            let title = std::str::from_utf8(title).map_err(|_| {
                invalid!(
                    "{name} line {}: this is not UTF-8; name its encoding with --encoding",
                    first.lines.start
                )
            });
            let cells = data
                .iter()
                .filter_map(|row| row.cells.get(at))
                .filter(|cell| !is_missing(cell, &options.na));
            let kinds = cells.map(|cell| readings(cell).map(|reading| reading.is_some())).counts();
            let count = |kind: [bool; 2]| kinds.get(&kind).copied().unwrap_or(0);
            let (numbers, others) =
                (kinds.values().sum::<usize>() - count([false; 2]), count([false; 2]));
            marks.push(if numbers >= others {
                [count([true, false]), count([false, true])]
            } else {
                [0; 2]
            });
            columns.push((
                if has_header { title?.trim().into() } else { at.to_string() },
                numbers,
                others,
            ));
        }
        let warning =
            if options.header.is_none() { check_titles(&name, first, &columns)? } else { None };
        let spellings = spellings(&marks, options.decimal, delimiter)?;
        let first_line = if has_header { first.lines.end } else { first.lines.start };
        let sampled_rows = chunk.lines(0).filter(|(line, _)| *line >= first_line).count();
        let tail = match origin.file().filter(|_| !lines.has_ended && options.encoding.is_none()) {
            Some(file) => {
                let mut text = vec![0; TAIL_BYTES.min(file.len) as usize];
                file.read(&file.reopen()?, file.len - text.len() as u64, &mut text)
                    .map(|()| Some(Chunk { text, line: 1 }))?
            }
            None => None,
        };
        let total = tail
            .as_ref()
            .or(lines.has_ended.then_some(&chunk))
            .and_then(|end| total_row(&name, end, delimiter));
        let warnings = warning.into_iter().chain(total).collect();
        let size = origin.estimate((chunk.text.len(), sampled_rows), lines.has_ended);
        Ok((Self { delimiter, first_line, spellings }, Sample { columns, size, warnings }))
    }
}

/// A warning, if the last row looks like the one that a spreadsheet adds up the others in.
fn total_row(name: &str, end: &Chunk, delimiter: u8) -> Option<String> {
    let cells = end.lines(0).filter_map(|(_, line)| {
        let cells = line
            .split(|&byte| byte == delimiter)
            .map(|cell| String::from_utf8_lossy(cell).trim_matches([' ', '"', ':']).to_owned());
        cells.into_iter().find(|cell| !cell.is_empty())
    });
    let first = cells.last().filter(|cell| TOTALS.contains(&&*cell.to_lowercase()))?;
    Some(format!(
        "{name}: its last row starts with {first:?}, and is taken as data; remove it if it adds up the others"
    ))
}

/// Refuses a header that may well be data. One of 0, 1, 2 and so on is what a data frame writes.
fn check_titles(
    name: &str,
    header: &Row<'_>,
    columns: &[(String, usize, usize)],
) -> Result<Option<String>> {
    let titles = columns
        .iter()
        .filter(|(title, numbers, others)| numbers >= others && !title.is_empty())
        .map(|it| &it.0);
    if titles.clone().next().is_none()
        || !titles
            .clone()
            .all(|title| is_number(title.as_bytes()) || is_missing(title.as_bytes(), &[]))
    {
        return Ok(None);
    }
    let (line, start) = (header.lines.start, quoted(&header.cells.join(&b' ')));
    require!(
        columns.len() > 1 && titles.zip(0..).all(|(title, at)| *title == at.to_string()),
        "{name} line {line}: {start} may be a header or data; say which with --header or --no-header, or give --delimiter or --decimal"
    );
    Ok(Some(format!("{name} line {line} is taken as a header; add --no-header if it is data")))
}

/// `marks` has, for each column, the cells that need a decimal point and a decimal comma.
fn spellings(marks: &[[usize; 2]], decimal: Option<char>, delimiter: u8) -> Result<Vec<Spelling>> {
    require!(matches!(decimal, None | Some('.' | ',')), "the decimal mark must be . or ,");
    let all = marks.iter().fold([0; 2], |all, own| [all[0] + own[0], all[1] + own[1]]);
    let spelling = |&own: &[usize; 2]| match (decimal, if own == [0; 2] { all } else { own }) {
        (Some(','), _) => Spelling::Comma,
        (Some(_), _) => Spelling::Point,
        (None, [points, commas])
            if points + commas == 0 || own == [0; 2] && points * commas > 0 =>
        {
            Spelling::Unknown { has_semicolons: delimiter == b';' }
        }
        (None, [points, commas]) => {
            if points >= commas {
                Spelling::Point
            } else {
                Spelling::Comma
            }
        }
    };
    Ok(marks.iter().map(spelling).collect())
}
