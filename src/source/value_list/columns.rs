//! Which column of a list holds its values.

use itertools::Itertools;

use crate::{
    Result,
    error::invalid,
    table::{TableOptions, csv::SampledColumn},
};

/// The columns that hold something, without an index and those that the options exclude.
pub(super) fn filled_columns(columns: &[SampledColumn], options: &TableOptions) -> Vec<usize> {
    let is_excluded = |at: usize| {
        let name = columns[at].title.clone().unwrap_or_else(|| at.to_string());
        options.exclude_columns.contains(&name)
    };
    (0..columns.len())
        .filter(|&at| columns[at].is_filled && !columns[at].is_index && !is_excluded(at))
        .collect()
}

/// The column that has the input's name, or else the only one of numbers, or else the only one.
pub(super) fn value_column(
    columns: &[SampledColumn],
    name_column: Option<usize>,
    input: &str,
    options: &TableOptions,
) -> Result<usize> {
    let mut filled = filled_columns(columns, options);
    filled.retain(|&column| Some(column) != name_column);
    let stem = |name: &str| name.to_lowercase().trim_end_matches('s').to_owned();
    let is_titled = |column: &&usize| {
        columns[**column].title.as_ref().is_some_and(|title| stem(title) == stem(input))
    };
    if let Ok(&column) = filled.iter().filter(is_titled).exactly_one() {
        return Ok(column);
    }
    let numeric =
        filled.iter().copied().filter(|&column| columns[column].has_numbers).collect_vec();
    match numeric[..] {
        [column] => Ok(column),
        // Reading it names the cell that is no number.
        [] if filled.len() == 1 => Ok(filled[0]),
        [] if name_column.is_some() => {
            Err(invalid!("no column beside the file names holds numbers"))
        }
        [] => Err(invalid!("no column holds numbers")),
        _ => {
            let shown = |&column: &usize| match &columns[column].title {
                Some(title) => format!("{title:?}"),
                None => (column + 1).to_string(),
            };
            let several = numeric.iter().take(10).map(shown).join(", ");
            Err(invalid!(
                "the columns {several} all hold numbers; give the right one the header `{input}`"
            ))
        }
    }
}
