//! A small CSV with a value for each row of the stack, such as each client's number of samples.
//!
//! The file is read like any other CSV. Its rows are then matched to the stack's files by name.

mod names;

use std::collections::HashSet;

use itertools::Itertools;

use self::names::Names;
use crate::{
    Result,
    error::{invalid, require},
    table::csv::{Record, Sheet},
};

/// The value for each of `files`, or if the table names none, its one column of numbers in order.
pub(crate) fn values(
    sheet: &Sheet,
    input: &str,
    files: &[&str],
    warnings: &mut Vec<String>,
) -> Result<Vec<f64>> {
    let names = Names::new(files);
    let named = |&column: &usize| {
        sheet.records.iter().filter(|record| names.may_match(record.cell(column))).count()
    };
    // One column alone holds the values, even if a file is named like one of them.
    let name_column = (0..sheet.width).rev().max_by_key(named);
    let found = match name_column.filter(|column| sheet.width > 1 && named(column) > 0) {
        Some(column) => by_name(sheet, column, input, &names, warnings),
        None => in_order(sheet, input, files, warnings),
    };
    found.map_err(|problem| invalid!("{}, for `{input}`: {problem}", sheet.name))
}

fn by_name(
    sheet: &Sheet,
    name_column: usize,
    input: &str,
    names: &Names<'_>,
    warnings: &mut Vec<String>,
) -> Result<Vec<f64>> {
    let records = &sheet.records;
    let listed = records.iter().map(|record| (record.line, record.cell(name_column))).collect_vec();
    let chosen = names.find_in(&listed, input, warnings)?;
    let rows = chosen.iter().map(|&index| &records[index]).collect_vec();
    let column = value_column(sheet, &rows, Some(name_column), input)?;
    let values = sheet.numbers(&rows, column, warnings)?;
    let used: HashSet<_> = rows.iter().map(|record| record.line).collect();
    let unused = sheet.without_total(column).into_iter().filter(|record| {
        !used.contains(&record.line)
            && sheet.is_number(record.cell(column))
            && !record.cell(name_column).is_empty()
    });
    if let [first, others @ ..] = &unused.collect_vec()[..] {
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        warnings.push(format!(
            "`{input}` lists {:?}{more}, not among the files given",
            first.cell(name_column)
        ));
    }
    Ok(values)
}

fn in_order(
    sheet: &Sheet,
    input: &str,
    files: &[&str],
    warnings: &mut Vec<String>,
) -> Result<Vec<f64>> {
    let rows = sheet.records.iter().collect_vec();
    // A second column was meant to name the files. Taking the rows in order could give each another's value.
    if let Some(file) = files.first() {
        require!(
            filled_columns(sheet, &rows).len() == 1,
            "it names no input file, such as {file}, and is not one column of numbers"
        );
    }
    let column = value_column(sheet, &rows, None, input)?;
    sheet.numbers(&sheet.without_total(column), column, warnings)
}

/// The columns in which these rows have something. One without a title is a data frame's index.
fn filled_columns(sheet: &Sheet, rows: &[&Record]) -> Vec<usize> {
    let is_index = |column: usize| sheet.titles.as_ref().is_some_and(|it| it[column].is_empty());
    let is_filled = |column: usize| rows.iter().any(|row| !row.cell(column).is_empty());
    (0..sheet.width).filter(|&column| !is_index(column) && is_filled(column)).collect()
}

/// The column that has the input's name, or else the only one of numbers.
fn value_column(
    sheet: &Sheet,
    rows: &[&Record],
    name_column: Option<usize>,
    input: &str,
) -> Result<usize> {
    let title = |column: usize| sheet.titles.as_ref().map(|titles| &*titles[column]);
    let stem = |name: &str| name.to_lowercase().trim_end_matches('s').to_owned();
    let mut filled = filled_columns(sheet, rows);
    filled.retain(|&column| Some(column) != name_column);
    let is_titled = |&column: &usize| title(column).is_some_and(|it| stem(it) == stem(input));
    let is_numeric = |&column: &usize| rows.iter().any(|row| sheet.is_number(row.cell(column)));
    let titled = filled.iter().copied().filter(is_titled).collect_vec();
    let numeric = filled.iter().copied().filter(is_numeric).collect_vec();
    match (&titled[..], &numeric[..], &filled[..]) {
        (&[column], _, _) | (_, &[column], _) | (_, [], &[column]) => Ok(column),
        (_, [], _) if name_column.is_some() => {
            Err(invalid!("no column beside the file names holds numbers"))
        }
        (_, [], _) => Err(invalid!("no column holds numbers")),
        (_, several, _) => {
            let shown = |&column: &usize| match title(column) {
                Some(title) => format!("{title:?}"),
                None => (column + 1).to_string(),
            };
            let several = several.iter().take(10).map(shown).join(", ");
            Err(invalid!(
                "the columns {several} all hold numbers; give the right one the header `{input}`"
            ))
        }
    }
}
