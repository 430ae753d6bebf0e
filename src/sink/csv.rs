//! An output as a CSV or a TSV: a header, and a line for each group or row, with its keys first.

use std::{borrow::Cow, fmt::Write as _, io, path::Path};

use aggplan_aggregators::{Buffer, Tile};

use super::{OutputLayout, PendingFile};
use crate::{DType, Error, Result, storage::Spool};

const VALUES_AT_ONCE: u64 = 1024;

pub(super) fn delimiter(path: &Path) -> Option<u8> {
    [("csv", b','), ("tsv", b'\t')]
        .into_iter()
        .find(|it| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(it.0)))
        .map(|it| it.1)
}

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

struct Appender<'a>(&'a PendingFile, u64);

impl io::Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(self.1, bytes).map_err(io::Error::other)?;
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn failure(path: &Path) -> impl Fn(csv::Error) -> Error {
    move |cause| match cause.into_kind() {
        csv::ErrorKind::Io(cause) => cause.downcast().unwrap_or_else(Error::io(path)),
        other => Error::System(format!("{}: {other:?}", path.display())),
    }
}

/// `values` has all of the output's one tensor.
pub(super) fn write(
    output: &OutputLayout,
    values: &Spool,
    (file, path): (&PendingFile, &Path),
    go_on: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let (mut builder, failed) = (csv::WriterBuilder::new(), failure(path));
    let delimiter = delimiter(path).unwrap_or(b',');
    builder
        .delimiter(delimiter)
        .quote_style(csv::QuoteStyle::Never)
        .buffer_capacity(Spool::BUFFER_BYTES as usize);
    let (mut out, (lines, width), dtype) =
        (builder.from_writer(Appender(file, 0)), output.table_shape(), output.dtype(0));
    let titles = (0..width).map(|at| match output.layout.columns.get(at as usize) {
        Some(name) => name.clone(),
        None if output.kind.has_columns() => at.to_string(),
        None if width == 1 => output.name.clone(),
        None => format!("{}[{at}]", output.name),
    });
    let keys = output.keys.iter().flat_map(|keys| keys.names.iter().cloned());
    out.write_record(
        keys.chain(titles).map(|title| cell_of(title.as_bytes(), delimiter).into_owned()),
    )
    .map_err(&failed)?;

    let has_null = output.keys.as_ref().is_some_and(|keys| keys.has_null);
    let (mut keys, mut buffer, mut cell) =
        (output.keys.as_ref().map(|keys| keys.in_order()), Buffer::default(), String::new());
    for first in (0..lines * width).step_by(VALUES_AT_ONCE as usize) {
        let count = VALUES_AT_ONCE.min(lines * width - first) as usize;
        go_on().and_then(|()| {
            values.read_at(first * dtype.size() as u64, buffer.reuse(count * dtype.size()))
        })?;
        let tile = Tile::strided(dtype, &buffer, 1, count, count)?;
        for at in 0..count {
            let column = (first + at as u64) % width;
            if let (Some(keys), 0) = (&mut keys, column) {
                for field in keys.next()? {
                    // Databases and Polars tell a null from the empty text in this way.
                    let written = match field {
                        None => out.write_field(""),
                        Some([]) if has_null => out.write_field("\"\""),
                        Some(text) => out.write_field(cell_of(text, delimiter)),
                    };
                    written.map_err(&failed)?;
                }
            }
            cell.clear();
            let _ = match (tile.integer(0, at), dtype) {
                (Some(integer), _) => write!(cell, "{integer}"),
                (None, DType::F64) => write!(cell, "{:?}", tile.float(0, at)),
                (None, _) => write!(cell, "{:?}", tile.float(0, at) as f32),
            };
            out.write_field(&cell).map_err(&failed)?;
            if column + 1 == width {
                out.write_record(None::<&[u8]>).map_err(&failed)?;
            }
        }
    }
    out.flush().map_err(|cause| failed(cause.into()))
}
