//! The rows of a table beside the stack count by position. These checks refuse one that was meant to be joined.

use std::hash::{DefaultHasher, Hasher};

use crate::{
    Error, Result, Runtime,
    error::invalid,
    source::TableSource,
    table::{Feed, Origin, Schema},
};

/// The rows of an input with groups count by position, which a table with the stack's keys would not expect.
pub(super) fn refuse_keys(stack: &Feed, own: &Schema) -> Result<()> {
    let keys = stack.names(&stack.projection.keys);
    match own.columns.iter().find(|column| keys.contains(&column.name)) {
        Some(key) => Err(invalid!(
            "{}: its rows are not matched by the key {:?}; put them in the order in which the keys first appear, and remove that column",
            own.name,
            key.name
        )),
        None => Ok(()),
    }
}

/// Beside a stack of files, a column of text may have been meant to name them.
pub(super) fn refuse_names(own: &Schema) -> Result<()> {
    match own.columns.iter().find(|column| !column.is_numeric) {
        Some(names) => Err(invalid!(
            "{}: only a CSV is matched to the files by name; save it as one, or remove the column {:?} to take its rows in order",
            own.name,
            names.name
        )),
        None => Ok(()),
    }
}

/// Whether a table can be read once more.
pub(super) fn is_in_files(table: &TableSource) -> bool {
    let origins = table.origins();
    !origins.is_empty() && origins.iter().all(|origin| origin.file().is_some())
}

/// The names of a table's files if they seem to hold a row each, and otherwise none.
pub(super) fn files_of_one_row(schema: &Schema, table: &TableSource) -> Vec<String> {
    // The number of rows is an estimate.
    if schema.parts < 2 || schema.rows > 2 * schema.parts as u64 {
        return Vec::new();
    }
    let files = table.origins().iter().filter_map(Origin::file);
    files.map(|file| file.path.display().to_string()).collect()
}

/// Refuses a table whose first column in common with the stack's has the same values in another order.
pub(super) fn check_same_order(
    runtime: &Runtime,
    stack: &Feed,
    source: &TableSource,
) -> Result<()> {
    match column_out_of_order(runtime, stack, source) {
        Ok(Some((table, column))) => Err(invalid!(
            "{table}: its column {column:?} is in another order than in {}, and rows are matched by position; sort both alike, or join them",
            stack.name()
        )),
        // A column that cannot be read tells nothing, and the job may not need it.
        Ok(None) | Err(Error::Invalid(_)) => Ok(()),
        Err(failure) => Err(failure),
    }
}

/// The name of the table, and that of the column.
fn column_out_of_order(
    runtime: &Runtime,
    stack: &Feed,
    source: &TableSource,
) -> Result<Option<(String, String)>> {
    let side = Feed { table: source.open(&runtime.0.temp_dir)?, ..stack.clone() };
    let schema = side.schema();
    // A lone column is the values.
    if schema.columns.len() < 2 {
        return Ok(None);
    }
    for (own, column) in schema.columns.iter().enumerate() {
        let same_name = stack.schema().columns.iter().position(|it| it.name == column.name);
        let Some(of_stack) = same_name else { continue };
        let own = Digest::of(runtime, &side, own)?;
        let of_stack = Digest::of(runtime, stack, of_stack)?;
        let is_shuffled = own.as_set == of_stack.as_set && own.in_order != of_stack.in_order;
        return Ok(is_shuffled.then(|| (schema.name.clone(), column.name.clone())));
    }
    Ok(None)
}

/// Hashes of a column's values, with and without their order.
struct Digest {
    in_order: u64,
    as_set: u64,
}

impl Digest {
    fn of(runtime: &Runtime, feed: &Feed, column: usize) -> Result<Self> {
        let mut in_order = DefaultHasher::new();
        let mut as_set = 0u64;
        let mut bytes = Vec::new();
        feed.visit_column(runtime, column, |key| {
            bytes.clear();
            key.write(&mut bytes);
            let mut hasher = DefaultHasher::new();
            hasher.write(&bytes);
            in_order.write_u64(hasher.finish());
            as_set = as_set.wrapping_add(hasher.finish());
        })?;
        Ok(Self { in_order: in_order.finish(), as_set })
    }
}
