//! An output as a CSV or a TSV: a header, and a line for each group, row or tensor, with its keys first.

use std::{borrow::Cow, fmt::Write as _, path::Path};

use aggplan_aggregators::{Buffer, Tile};

use super::{OutputLayout, PendingFile, pending_file::Appender};
use crate::{DType, Error, Result, storage::Spool};

const VALUES_AT_ONCE: u64 = 1024;

/// Puts an apostrophe before text that a spreadsheet would take for a formula.
fn escaped(text: &[u8]) -> Cow<'_, [u8]> {
    let is_number = || fast_float2::parse::<f64, _>(text).is_ok_and(f64::is_finite);
    let starts_formula =
        text.trim_ascii_start().first().is_some_and(|first| b"=+-@".contains(first))
            && !is_number();
    if starts_formula || text.starts_with(b"\t") || text.starts_with(b"\r") {
        [b"'", text].concat().into()
    } else {
        text.into()
    }
}

/// A cell of text, in quotes if it needs them. The library cannot be told to quote one empty cell.
fn cell_of(text: &[u8], delimiter: u8) -> Cow<'_, [u8]> {
    let text = escaped(text);
    if !text.iter().any(|&byte| byte == delimiter || b"\"\r\n".contains(&byte)) {
        return text;
    }
    let mut cell = vec![b'"'];
    for &byte in &*text {
        if byte == b'"' {
            cell.push(b'"');
        }
        cell.push(byte);
    }
    cell.push(b'"');
    cell.into()
}

fn failure(path: &Path) -> impl Fn(csv::Error) -> Error {
    move |cause| match cause.into_kind() {
        csv::ErrorKind::Io(cause) => cause.downcast().unwrap_or_else(Error::io(path)),
        other => Error::System(format!("{}: {other:?}", path.display())),
    }
}

/// Writes the fields of a group's key. `has_null` if any key of the output has a null.
fn write_key<'k>(
    out: &mut csv::Writer<Appender<'_>>,
    fields: impl Iterator<Item = Option<&'k [u8]>>,
    has_null: bool,
    delimiter: u8,
) -> csv::Result<()> {
    for field in fields {
        // Databases and Polars tell a null from the empty text in this way.
        match field {
            None => out.write_field("")?,
            Some([]) if has_null => out.write_field("\"\"")?,
            Some(text) => out.write_field(cell_of(text, delimiter))?,
        }
    }
    Ok(())
}

/// `values` has all of the output's values, in order.
pub(super) fn write(
    output: &OutputLayout,
    values: &Spool,
    file: &PendingFile,
    delimiter: u8,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let failed = failure(&file.path);
    let mut out = csv::WriterBuilder::new()
        .delimiter(delimiter)
        .quote_style(csv::QuoteStyle::Never)
        .buffer_capacity(Spool::BUFFER_BYTES as usize)
        .from_writer(file.appender());
    let header = output.titles().map(|title| cell_of(title.as_bytes(), delimiter).into_owned());
    out.write_record(header).map_err(&failed)?;

    let dtype = output.dtype(0);
    let width = output.table_width();
    let all = output.table_lines() * width;
    let has_null = output.keys.as_ref().is_some_and(|keys| keys.has_null);
    let mut keys = output.keys.as_ref().map(|keys| keys.each_repeated(output.lines_of_group()));
    let mut buffer = Buffer::default();
    let mut cell = String::new();
    for first in (0..all).step_by(VALUES_AT_ONCE as usize) {
        go_on()?;
        let count = VALUES_AT_ONCE.min(all - first) as usize;
        values.read_at(first * dtype.size() as u64, buffer.reuse(count * dtype.size()))?;
        let tile = Tile::strided(dtype, &buffer, 1, count, count)?;
        for at in 0..count {
            let column = (first + at as u64) % width;
            if column == 0
                && let Some(keys) = &mut keys
            {
                write_key(&mut out, keys.next()?, has_null, delimiter).map_err(&failed)?;
            }
            if column == 0
                && let Some(list) = &output.list
            {
                let number =
                    list.numbers[((first + at as u64) / width) as usize % list.numbers.len()];
                out.write_field(format!("{number:?}")).map_err(&failed)?;
            }
            if column == 0 && output.tensor_titles.is_some() {
                let tensor = &output.layout.segments[((first + at as u64) / width) as usize];
                out.write_field(cell_of(tensor.name.as_bytes(), delimiter)).map_err(&failed)?;
            }
            cell.clear();
            // Writing to a string cannot fail.
            let _ = match tile.integer(0, at) {
                Some(integer) => write!(cell, "{integer}"),
                None if dtype == DType::F64 => write!(cell, "{:?}", tile.float(0, at)),
                None => write!(cell, "{:?}", tile.float(0, at) as f32),
            };
            out.write_field(&cell).map_err(&failed)?;
            if column + 1 == width {
                out.write_record(None::<&[u8]>).map_err(&failed)?;
            }
        }
    }
    out.flush().map_err(|cause| failed(cause.into()))
}
