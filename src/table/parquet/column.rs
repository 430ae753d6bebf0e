//! One column of a row group, page after page.

use parquet::{
    basic::Encoding, column::page::Page, errors::ParquetError, file::metadata::ColumnChunkMetaData,
    schema::types::ColumnDescPtr,
};

use super::{
    decoded::Decoded,
    guard::{Pages, Result, damaged},
    meaning::Meaning,
    page::{Dictionary, OpenPage},
    pandas::RangeIndex,
    plain::Plain,
};
use crate::{storage::FileStream, table::cell::Cell};

pub(super) enum Column<D: Decoded> {
    Stored(Box<Stored<D>>),
    Range { next: i128, step: i128 },
}

pub(super) struct Stored<D: Decoded> {
    file: FileStream,
    chunk: ColumnChunkMetaData,
    meaning: Meaning,
    rows_left: u64,
    /// It exists only from the first row to the last, since several small row groups are under way at once.
    reader: Option<Reader<D>>,
}

struct Reader<D: Decoded> {
    pages: Pages,
    column: ColumnDescPtr,
    meaning: Meaning,
    dictionary: Option<Dictionary<D>>,
    /// Nothing between two pages, so that one is freed before the next is inflated.
    page: Option<OpenPage>,
}

impl<D: Decoded> Reader<D> {
    /// Opens the next page that has rows. `decoded` converts a dictionary on the way.
    fn next_page(&mut self, decoded: &D) -> Result<OpenPage> {
        let too_short = || ParquetError::General("it has fewer rows than its footer claims".into());
        loop {
            match self.pages.next()?.ok_or_else(too_short)? {
                Page::DictionaryPage { buf, num_values: len, encoding, .. } => {
                    let is_plain = matches!(encoding, Encoding::PLAIN | Encoding::PLAIN_DICTIONARY);
                    if !is_plain || self.dictionary.is_some() {
                        return Err(damaged());
                    }
                    let stored = Plain::new(buf, &self.column, self.meaning);
                    let entries = decoded.dictionary(stored, len as usize)?;
                    self.dictionary = Some(Dictionary { entries, len });
                }
                page if page.num_values() == 0 => {}
                page => return OpenPage::new(page, &self.column, self.meaning),
            }
        }
    }

    fn read(&mut self, mut rows: usize, into: &mut D) -> Result<()> {
        while rows > 0 {
            let mut page = match self.page.take() {
                Some(page) => page,
                None => self.next_page(into)?,
            };
            let of_page = rows.min(page.rows_left);
            page.read(of_page, self.dictionary.as_ref(), into)?;
            rows -= of_page;
            self.page = Some(page).filter(|page| page.rows_left > 0);
        }
        Ok(())
    }
}

impl<D: Decoded> Stored<D> {
    fn read(&mut self, rows: usize, into: &mut D) -> Result<()> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(Reader {
                pages: Pages::new(&self.file, &self.chunk, self.rows_left)?,
                column: self.chunk.column_descr_ptr(),
                meaning: self.meaning,
                dictionary: None,
                page: None,
            }),
        };
        reader.read(rows, into)?;
        self.rows_left -= rows as u64;
        if self.rows_left == 0 {
            self.reader = None;
        }
        Ok(())
    }
}

impl<D: Decoded> Column<D> {
    pub fn stored(
        file: &FileStream,
        chunk: ColumnChunkMetaData,
        meaning: Meaning,
        rows: u64,
    ) -> Self {
        let file = file.part(0..file.file.len);
        Self::Stored(Stored { file, chunk, meaning, rows_left: rows, reader: None }.into())
    }

    /// The index from row `first` on.
    pub fn of_range(index: RangeIndex, first: u64) -> Self {
        let step = i128::from(index.step);
        Self::Range { next: i128::from(index.start) + step * i128::from(first), step }
    }

    /// Appends its next rows.
    pub fn read(&mut self, rows: usize, into: &mut D) -> Result<()> {
        match self {
            Self::Stored(stored) => stored.read(rows, into),
            Self::Range { next, step } => {
                for _ in 0..rows {
                    into.push(Cell::Integer(*next));
                    *next += *step;
                }
                Ok(())
            }
        }
    }
}
