//! One column of a row group, from its cells to the library.

use parquet::{
    column::writer::{ColumnWriter, ColumnWriterImpl},
    data_type::{ByteArray, DataType},
    errors::ParquetError,
};

use super::{
    PAGE_BYTES,
    cells::Cells,
    types::{ColumnType, integer},
};
use crate::{Error, Result, table::frame::Cell};

const MOST_ROWS_AT_ONCE: usize = 1024;

/// A float that is not whole is a key by its shortest text.
fn float<F: std::str::FromStr>(cell: Cell<'_>, narrowed: impl Fn(f64) -> F) -> F {
    let Cell::Text(text) = cell else { return narrowed(cell.number()) };
    let parsed = String::from_utf8_lossy(text).parse().ok();
    parsed.expect("it was written from a float")
}

fn text(cell: Cell<'_>) -> ByteArray {
    let mut text = Vec::new();
    cell.write_key(&mut text).expect("it was checked as it was read");
    text.into()
}

struct Transfer<'t> {
    cells: &'t mut dyn Cells,
    rows: u64,
    rows_at_once: usize,
    go_on: &'t dyn Fn() -> Result<()>,
    failed: &'t dyn Fn(ParquetError) -> Error,
}

impl Transfer<'_> {
    fn to<T: DataType>(
        self,
        writer: &mut ColumnWriterImpl<'_, T>,
        stored: impl Fn(Cell<'_>) -> T::T,
    ) -> Result<()> {
        let mut levels = Vec::new();
        let mut values = Vec::new();
        for first in (0..self.rows).step_by(self.rows_at_once) {
            (self.go_on)()?;
            levels.clear();
            values.clear();
            let count = (self.rows - first).min(self.rows_at_once as u64);
            self.cells.next(count as usize, &mut |cell| {
                let has_value = !matches!(cell, Cell::Null);
                levels.push(has_value.into());
                if has_value {
                    values.push(stored(cell));
                }
            })?;
            writer.write_batch(&values, Some(&levels), None).map_err(self.failed)?;
        }
        Ok(())
    }
}

/// Writes the next `rows` cells, all of which fit the type.
pub(super) fn write(
    writer: &mut ColumnWriter<'_>,
    column_type: &ColumnType,
    cells: &mut dyn Cells,
    rows: u64,
    go_on: &dyn Fn() -> Result<()>,
    failed: &dyn Fn(ParquetError) -> Error,
) -> Result<()> {
    use ColumnWriter as W;
    let rows_at_once = (PAGE_BYTES / column_type.longest.max(1)).clamp(1, MOST_ROWS_AT_ONCE);
    let transfer = Transfer { cells, rows, rows_at_once, go_on, failed };
    let units =
        |cell: Cell<'_>| integer(cell).expect("its type is one of integers") / column_type.unit;
    match writer {
        W::BoolColumnWriter(writer) => transfer.to(writer, |cell| units(cell) != 0),
        // An unsigned integer is stored as the signed one with its bits.
        W::Int32ColumnWriter(writer) => transfer.to(writer, |cell| units(cell) as i32),
        W::Int64ColumnWriter(writer) => transfer.to(writer, |cell| units(cell) as i64),
        W::FloatColumnWriter(writer) => transfer.to(writer, |cell| float(cell, |it| it as f32)),
        W::DoubleColumnWriter(writer) => transfer.to(writer, |cell| float(cell, |it| it)),
        W::ByteArrayColumnWriter(writer) => transfer.to(writer, text),
        W::FixedLenByteArrayColumnWriter(writer) => {
            transfer.to(writer, |cell| units(cell).to_be_bytes().to_vec().into())
        }
        W::Int96ColumnWriter(_) => unreachable!("no column has that type"),
    }
}
