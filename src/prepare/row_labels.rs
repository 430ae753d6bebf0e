//! Some programs take row i and column i for the same thing, such as a node. A table's labels must not say otherwise.

use std::collections::HashMap;

use crate::{
    Error, Result, Runtime,
    error::invalid,
    table::{Feed, Key},
};

/// Refuses a table in which a row has the name of another column than its own.
///
/// The labels are the first column that is no data.
pub(super) fn check_fit_columns(runtime: &Runtime, stack: &Feed) -> Result<()> {
    let is_free = |column: usize| stack.projection.columns().all(|used| used != column);
    let columns = &stack.schema().columns;
    let Some(labels) = (0..columns.len()).find(|&it| !columns[it].is_numeric && is_free(it)) else {
        return Ok(());
    };
    let names = stack.names(&stack.projection.stack);
    let places: HashMap<&str, usize> = names.iter().map(String::as_str).zip(0..).collect();
    let mut row = 0;
    let mut misfit = None;
    let outcome = stack.visit_column(runtime, labels, |key| {
        let label = match key {
            Key::Integer(integer) => integer.to_string(),
            Key::Joined(text) => String::from_utf8_lossy(text).into_owned(),
        };
        if let Some(&place) = places.get(label.trim())
            && place != row
        {
            misfit.get_or_insert([row, place]);
        }
        row += 1;
    });
    match (outcome, misfit) {
        (Ok(()), Some([row, place])) => Err(invalid!(
            "{}: {:?} is row {} and column {}, but the program pairs rows and columns by position; give both the same labels in the same order",
            stack.name(),
            names[place],
            row + 1,
            place + 1
        )),
        // A column that cannot be read tells nothing, and the job does not need it.
        (Err(Error::Invalid(_)), _) => Ok(()),
        (outcome, _) => outcome,
    }
}
