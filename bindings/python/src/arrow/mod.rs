//! Frames that come through Arrow's C stream interface, read in place.
//!
//! The interface is three frozen structs. Reading them here spares the build of Arrow's crates, and a column
//! of a type that only its own library knows, such as Polars' `Object`, is no obstacle to the others.

mod column;
mod ffi;
mod types;

use std::sync::Arc;

pub use column::ArrowColumn;
pub use ffi::Stream;
pub use types::Field;

/// The columns of a stream of record batches.
pub fn fields(stream: &mut Stream) -> Result<Vec<Field>, String> {
    let schema = stream.schema()?;
    if schema.format() != "+s" {
        return Err("it is one column, and no table".into());
    }
    Ok(schema.children().map(Field::of).collect())
}

/// Reads a stream to its end. Its batches live as long as any of the columns.
pub fn columns(stream: &mut Stream) -> Result<Vec<(Field, ArrowColumn)>, String> {
    let fields = fields(stream)?;
    let mut batches = Vec::new();
    while let Some(batch) = stream.next_batch()? {
        let is_whole = |(at, field): (usize, &Field)| {
            batch.child(at).is_some_and(|child| {
                child.len() >= batch.offset() + batch.len() && field.storage.fits(child)
            })
        };
        if !fields.iter().enumerate().all(is_whole) {
            return Err("a batch does not fit its schema".into());
        }
        batches.push(batch);
    }
    let batches = Arc::new(column::Batches::new(batches));
    let column = |(at, field): (usize, Field)| {
        let column = ArrowColumn::new(batches.clone(), at, field.storage.clone());
        (field, column)
    };
    Ok(fields.into_iter().enumerate().map(column).collect())
}
