//! An output as a Parquet file: a row for each group, row or tensor, with its keys first.

mod cells;
mod column;
mod types;

use std::{ops::Range, path::Path, sync::Arc};

use cells::{Cells, KeyField, ListNumbers, TensorNames, Transposed};
use itertools::Itertools;
use parquet::{
    basic::Compression,
    errors::ParquetError,
    file::{
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
    schema::types::{ColumnPath, Type},
};
use types::ColumnType;

use super::{OutputLayout, PendingFile};
use crate::{DType, Error, Result, error::invalid, storage::Spool};

const PAGE_BYTES: usize = 64 << 10;
/// The library holds a page as values, encoded and compressed, in vectors that grow by doubling.
const PAGE_COPIES: u64 = 8;
/// The values of a row group, unless the footer would be too large. So many are turned in memory.
const ROW_GROUP_BYTES: u64 = 1 << 20;
/// The footer is in memory until the end, and describes each column of each row group.
const MOST_CHUNKS: u64 = 2048;
const CHUNK_BYTES: u64 = 1024;
const COLUMN_BYTES: u64 = 1024;
/// No reader takes many more.
const MOST_COLUMNS: u64 = 1_000_000;

/// How an output is cut into row groups.
struct RowGroups {
    rows_each: u64,
    /// The most that there may be.
    most: u64,
}

impl RowGroups {
    fn of(output: &OutputLayout) -> Self {
        let most = (MOST_CHUNKS / columns(output)).max(1);
        let in_memory = (ROW_GROUP_BYTES / row_bytes(output)).max(1);
        Self { rows_each: in_memory.max(output.table_lines().div_ceil(most)), most }
    }
}

fn key_fields(output: &OutputLayout) -> u64 {
    output.keys.as_ref().map_or(1, |keys| keys.names.len() as u64)
}

/// With one for keys, even if it has none.
fn columns(output: &OutputLayout) -> u64 {
    output.table_width() + key_fields(output) + u64::from(output.list.is_some())
}

fn row_bytes(output: &OutputLayout) -> u64 {
    output.table_width().max(1) * output.dtype(0).size() as u64
}

/// Refuses an output that no reader would take.
pub(super) fn check(output: &OutputLayout) -> Result<()> {
    let name = &output.name;
    if output.table_width() > MOST_COLUMNS {
        return Err(invalid!(
            "the output `{name}` has over 1,000,000 columns; write it to a .npy file"
        ));
    }
    match output.titles().duplicates().next() {
        Some(twice) => Err(invalid!("the output `{name}` would have two columns named {twice:?}")
            .with_column(&twice)),
        None => Ok(()),
    }
}

/// The memory that [`write`] takes.
pub(super) fn working_bytes(output: &OutputLayout) -> u64 {
    let RowGroups { rows_each, most } = RowGroups::of(output);
    let lines = output.table_lines();
    let (groups, values) = if output.is_open_ended {
        (most, ROW_GROUP_BYTES)
    } else {
        (lines.div_ceil(rows_each), lines.saturating_mul(row_bytes(output)))
    };
    let footer = columns(output) * (COLUMN_BYTES + groups * CHUNK_BYTES);
    let of_keys = key_fields(output) * Spool::BUFFER_BYTES;
    let of_values = values.min(ROW_GROUP_BYTES) + 2 * values.min(Transposed::TILE_BYTES);
    footer + of_keys + of_values + PAGE_COPIES * PAGE_BYTES as u64
}

fn failure(path: &Path, cause: ParquetError) -> Error {
    let ParquetError::External(cause) = cause else {
        return Error::System(format!("{}: {cause}", path.display()));
    };
    match cause.downcast::<std::io::Error>() {
        Ok(cause) => cause.downcast().unwrap_or_else(Error::io(path)),
        Err(cause) => Error::System(format!("{}: {cause}", path.display())),
    }
}

/// A column that says which row is which.
struct Label<'o> {
    column_type: ColumnType,
    cells: Box<dyn Cells + 'o>,
}

fn labels(output: &OutputLayout) -> Result<Vec<Label<'_>>> {
    if output.tensor_titles.is_some() {
        let cells = Box::new(TensorNames(output.layout.segments.iter()));
        return Ok(vec![Label { column_type: ColumnType::text(0), cells }]);
    }
    let mut labels = Vec::new();
    if let Some(keys) = &output.keys {
        let types = ColumnType::of_keys(keys, &output.key_widths)?;
        for (field, column_type) in types.into_iter().enumerate() {
            let reader = keys.each_repeated(output.lines_of_group());
            labels.push(Label { column_type, cells: Box::new(KeyField { reader, field }) });
        }
    }
    if let Some(list) = &output.list {
        let cells = Box::new(ListNumbers(list.numbers.iter().cycle()));
        labels.push(Label { column_type: ColumnType::of_values(DType::F64), cells });
    }
    Ok(labels)
}

fn properties(labels: impl Iterator<Item = String>) -> WriterProperties {
    // With a dictionary or an index of pages, the library would hold more the more rows there are.
    let mut properties = WriterProperties::builder()
        .set_created_by(concat!("aggplan version ", env!("CARGO_PKG_VERSION")).into())
        .set_compression(Compression::SNAPPY)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_enabled(false)
        .set_offset_index_disabled(true)
        .set_statistics_enabled(EnabledStatistics::None);
    for name in labels {
        properties = properties
            .set_column_statistics_enabled(ColumnPath::from(name), EnabledStatistics::Chunk);
    }
    properties.build()
}

fn schema<'t>(
    output: &OutputLayout,
    types: impl Iterator<Item = &'t ColumnType>,
) -> Result<Arc<Type>, ParquetError> {
    let fields = output.titles().zip(types).map(|(name, it)| it.field(&name).map(Arc::new));
    Ok(Type::group_type_builder("schema").with_fields(fields.try_collect()?).build()?.into())
}

fn row_groups(output: &OutputLayout) -> impl Iterator<Item = Range<u64>> {
    let lines = output.table_lines();
    let each = RowGroups::of(output).rows_each;
    (0..lines).step_by(each as usize).map(move |first| first..lines.min(first + each))
}

/// `values` has all of the output's values, row after row. Temporary files go to `folder`.
pub(super) fn write(
    output: &OutputLayout,
    values: &Spool,
    file: &PendingFile,
    folder: &Path,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let failed = |cause| failure(&file.path, cause);
    let mut labels = labels(output)?;
    let of_values = ColumnType::of_values(output.dtype(0));
    let types = labels.iter().map(|label| &label.column_type).chain(std::iter::repeat(&of_values));
    let schema = schema(output, types).map_err(failed)?;
    let properties = properties(output.titles().take(labels.len())).into();
    let mut writer =
        SerializedFileWriter::new(file.appender(), schema, properties).map_err(failed)?;
    for rows in row_groups(output) {
        let count = rows.end - rows.start;
        let mut group = writer.next_row_group().map_err(failed)?;
        let mut write_column = |column_type: &ColumnType, cells: &mut dyn Cells| {
            let mut writer = group.next_column().map_err(failed)?.expect("the schema has it");
            column::write(writer.untyped(), column_type, cells, count, go_on, &failed)?;
            writer.close().map_err(failed)
        };
        for label in &mut labels {
            write_column(&label.column_type, &mut *label.cells)?;
        }
        let mut columns = Transposed::new(output, values, rows, ROW_GROUP_BYTES, folder, go_on)?;
        for _ in 0..output.table_width() {
            write_column(&of_values, &mut columns)?;
        }
        group.close().map_err(failed)?;
    }
    writer.close().map(drop).map_err(failed)
}
