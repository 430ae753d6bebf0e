//! A small CSV with a value for each row of the stack, such as each client's number of samples.
//!
//! The names of the stack's files are known, so they show the separator, the column of names and
//! where the data starts, and nothing has to be guessed from the look of the file.

mod column;
mod names;

use itertools::Itertools;

use self::{column::parse_column, names::Names};

use crate::{
    Result,
    error::{invalid, require},
    table::{Origin, numbers::looks_numeric},
};

const MAX_BYTES: u64 = 4 << 20;
/// Every line and cell is held while names are matched, which must stay small beside any budget.
const MAX_LINES: usize = 50_000;
const MAX_SEPARATORS: usize = 500_000;
const SEPARATORS: [u8; 4] = *b",;\t|";

/// Its text, unless that is over 4 MiB, 50,000 lines or 500,000 cells.
pub(crate) fn read(origin: &Origin, encoding: Option<&str>) -> Result<Option<String>> {
    if origin.file().is_none_or(|file| file.len > MAX_BYTES) {
        return Ok(None);
    }
    let text = std::io::read_to_string(origin.text(encoding, false)?);
    let text = text.map_err(|cause| {
        invalid!("{}: {cause}; save it as CSV in UTF-8, or give --encoding", origin.name())
    })?;
    let lines = text.split(['\r', '\n']).filter(|line| !line.is_empty()).count();
    let separators = text.bytes().filter(|byte| SEPARATORS.contains(byte)).count();
    Ok((lines <= MAX_LINES && separators <= MAX_SEPARATORS).then_some(text))
}

struct Record {
    line: u64,
    cells: csv::StringRecord,
}

impl Record {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default().trim()
    }

    fn filled(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&column| !self.cell(column).is_empty())
    }

    fn has_number(&self) -> bool {
        self.filled().any(|column| looks_numeric(self.cell(column)))
    }
}

/// The records that are not empty.
fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
    let mut builder = csv::ReaderBuilder::new();
    let reader =
        builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Flexible records of valid UTF-8 in memory cannot fail.
    let records = reader.into_records().flatten().map(|cells| {
        // A position is where reading began, before any empty lines.
        let (start, line) = cells.position().map_or((0, 0), |at| (at.byte() as usize, at.line()));
        let skipped = text.as_bytes()[start..].iter().take_while(|byte| b"\r\n".contains(byte));
        Record { line: line + skipped.filter(|&&byte| byte == b'\n').count() as u64, cells }
    });
    records.filter(|record| record.filled().next().is_some())
}

/// The value for each of `files`, or if the table names none, its one column in order.
pub(crate) fn values(
    table: &str,
    text: &str,
    input: &str,
    files: &[&str],
    warnings: &mut Vec<String>,
) -> Result<Vec<f64>> {
    let names = Names::new(files);
    let named_cells = SEPARATORS.iter().flat_map(|&separator| {
        let names = &names;
        records(text, separator).flat_map(move |record| {
            let is_name = |&column: &usize| names.may_match(record.cell(column));
            record.filled().filter(is_name).map(|column| (separator, column)).collect_vec()
        })
    });
    let most_named = named_cells
        .counts()
        .into_iter()
        .max_by_key(|&(place, count)| (count, std::cmp::Reverse(place)));
    let found = match most_named {
        Some(((separator, column), _)) => by_name(text, separator, column, input, &names, warnings),
        None => in_order(text, files),
    };
    found.map_err(|problem| invalid!("{table}, for `{input}`: {problem}"))
}

fn by_name(
    text: &str,
    separator: u8,
    name_column: usize,
    input: &str,
    names: &Names<'_>,
    warnings: &mut Vec<String>,
) -> Result<Vec<f64>> {
    let records = records(text, separator).collect_vec();
    let listed = records.iter().map(|record| (record.line, record.cell(name_column))).collect_vec();
    let chosen = names.find_in(&listed, input, warnings)?;
    let first = chosen.iter().copied().min().unwrap_or(0);
    let is_header = |record: &&Record| !record.has_number() && !record.cell(name_column).is_empty();
    let header =
        records[..first].iter().rfind(is_header).filter(|header| header.filled().count() > 1);
    let rows = chosen.iter().map(|&index| &records[index]).collect_vec();
    let column = value_column(header, &rows, name_column, input)?;
    let values = parse_column(
        &rows.iter().map(|row| (row.line, row.cell(column))).collect_vec(),
        separator,
    )?;
    let used: std::collections::HashSet<_> = chosen.into_iter().collect();
    let unused = records.iter().enumerate().filter(|(index, record)| {
        !used.contains(index)
            && looks_numeric(record.cell(column))
            && !record.cell(name_column).is_empty()
    });
    if let [(_, first), others @ ..] = &unused.collect_vec()[..] {
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        warnings.push(format!(
            "`{input}` lists {:?}{more}, not among the files given",
            first.cell(name_column)
        ));
    }
    Ok(values)
}

fn value_column(
    header: Option<&Record>,
    rows: &[&Record],
    name_column: usize,
    input: &str,
) -> Result<usize> {
    let title = |column: usize| header.map_or("", |header| header.cell(column));
    if let Some(width) = header.and_then(|header| header.filled().last())
        && let Some(row) = rows.iter().find(|row| row.filled().any(|column| column > width))
    {
        return Err(invalid!(
            "line {} has more cells than the header; quote a number that has a comma",
            row.line
        ));
    }
    let filled = rows.iter().flat_map(|row| row.filled()).filter(|&column| column != name_column);
    // A column without a title is the index that a data frame writes.
    let filled = filled
        .filter(|&column| header.is_none() || !title(column).is_empty())
        .unique()
        .sorted()
        .collect_vec();
    let numeric = filled
        .iter()
        .copied()
        .filter(|&column| rows.iter().any(|row| looks_numeric(row.cell(column))));
    let stem = |name: &str| name.to_lowercase().trim_end_matches('s').to_owned();
    let titled = filled.iter().copied().filter(|&column| stem(title(column)) == stem(input));
    match (&titled.collect_vec()[..], &numeric.collect_vec()[..], &filled[..]) {
        (&[column], _, _) | (_, &[column], _) | (_, [], &[column]) => Ok(column),
        (_, [], _) => Err(invalid!("no column beside the file names holds numbers")),
        (_, several, _) => {
            let shown = |&column: &usize| {
                if header.is_some() {
                    format!("{:?}", title(column))
                } else {
                    (column + 1).to_string()
                }
            };
            let several = several.iter().take(10).map(shown).join(", ");
            Err(invalid!(
                "the columns {several} all hold numbers; give the right one the header `{input}`"
            ))
        }
    }
}

fn in_order(text: &str, files: &[&str]) -> Result<Vec<f64>> {
    // With this separator a decimal comma stays in its cell.
    let rows = records(text, b';').skip_while(|record| !record.has_number()).collect_vec();
    let cells = rows.iter().map(|row| Some((row.line, row.cell(row.filled().exactly_one().ok()?))));
    let cells: Vec<_> = cells.collect::<Option<_>>().unwrap_or_default();
    let example = files
        .first()
        .map_or(String::new(), |file| format!("names no input file, such as {file}, and "));
    require!(!cells.is_empty(), "it {example}is not one column of numbers");
    // Here `1,5` could as well be a row's number and its value.
    if let Some((line, cell)) = cells.iter().find(|(_, cell)| cell.contains(',')) {
        return Err(invalid!(
            "line {line}: {cell:?} may be one number or two; write one, with a decimal point"
        ));
    }
    parse_column(&cells, b',')
}
