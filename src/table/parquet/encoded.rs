//! A page in one of the rarer encodings, such as deltas or split bytes, which the library decodes.

use parquet::{
    column::{
        page::{Page, PageMetadata, PageReader},
        reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    },
    data_type::{DataType, Int96},
    schema::types::ColumnDescPtr,
};

use super::{
    guard::{Result, damaged},
    meaning::{Meaning, of_int96},
};
use crate::table::cell::Cell;

pub(super) struct Encoded {
    reader: ColumnReader,
    meaning: Meaning,
    /// The definition level of a value that is not null.
    defined: i16,
}

/// The library reads only whole columns, so this is one.
struct OnePage(Option<Page>);

impl Iterator for OnePage {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageReader for OnePage {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.take())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(None)
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0 = None;
        Ok(())
    }
}

#[inline(always)]
fn visit<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    rows: usize,
    defined: i16,
    cell: impl Fn(&T::T) -> Cell<'_>,
    mut take: impl FnMut(Cell<'_>),
) -> Result<()> {
    let mut levels = Vec::with_capacity(rows);
    let mut values = Vec::with_capacity(rows);
    let (records, ..) = reader.read_records(rows, Some(&mut levels), None, &mut values)?;
    if records < rows {
        return Err(damaged());
    }
    let mut values = values.iter();
    if values.len() == rows {
        for value in values {
            take(cell(value));
        }
        return Ok(());
    }
    for level in levels {
        let value = if level == defined { values.next() } else { None };
        take(value.map_or(Cell::Null, &cell));
    }
    Ok(())
}

fn int96(value: &Int96) -> Cell<'_> {
    of_int96(value.data().try_into().expect("it has three words"))
}

impl Encoded {
    pub fn new(page: Page, column: &ColumnDescPtr, meaning: Meaning) -> Self {
        let reader = get_column_reader(column.clone(), Box::new(OnePage(Some(page))));
        Self { reader, meaning, defined: column.max_def_level() }
    }

    /// Visits the next rows, nulls included.
    #[inline(always)]
    pub fn each(&mut self, rows: usize, take: impl FnMut(Cell<'_>)) -> Result<()> {
        use ColumnReader as R;
        let meaning = self.meaning;
        macro_rules! each {
            ($reader:ident, $cell:expr) => {
                visit($reader, rows, self.defined, $cell, take)
            };
        }
        match &mut self.reader {
            R::BoolColumnReader(reader) => each!(reader, |&it| Cell::Boolean(it)),
            R::Int32ColumnReader(reader) => each!(reader, |&it| meaning.of_i32(it)),
            R::Int64ColumnReader(reader) => each!(reader, |&it| meaning.of_i64(it)),
            R::Int96ColumnReader(reader) => each!(reader, int96),
            R::FloatColumnReader(reader) => each!(reader, |&it| Cell::Single(it)),
            R::DoubleColumnReader(reader) => each!(reader, |&it| Cell::Float(it)),
            R::ByteArrayColumnReader(reader) => each!(reader, |it| meaning.of_bytes(it.data())),
            R::FixedLenByteArrayColumnReader(reader) => {
                each!(reader, |it| meaning.of_bytes(it.data()))
            }
        }
    }
}
