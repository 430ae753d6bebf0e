//! Adjacent pages of one column. Any thread may inflate them before their reader needs them.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, Mutex},
};

use parquet::{column::page::Page, schema::types::ColumnDescPtr};

use super::{
    footer::Chunk,
    guard::{Pages, Result, without_panic},
    headers::PageHeader,
};
use crate::{runtime::lock, storage::FileStream};

pub(super) struct Stretch {
    /// In its file.
    pub rows: Range<u64>,
    pub inflated_bytes: u64,
    supply: Mutex<Supply>,
}

struct Supply {
    file: FileStream,
    chunk: Chunk,
    column: ColumnDescPtr,
    /// Those of the whole row group.
    most_rows: u64,
    /// It is opened for the first page, since many stretches wait at once.
    pages: Option<Box<Pages>>,
    inflated: VecDeque<Result<Page>>,
}

/// Where a stretch is.
struct Extent {
    bytes: Range<u64>,
    rows: Range<u64>,
    inflated_bytes: u64,
}

/// Each has one page of values, and more while they fit in `most_bytes`.
fn extents(
    file: &FileStream,
    chunk: &Chunk,
    rows: Range<u64>,
    most_bytes: u64,
) -> Result<Vec<Extent>> {
    if chunk.inflated_bytes <= most_bytes {
        let inflated_bytes = chunk.inflated_bytes;
        return Ok(vec![Extent { bytes: chunk.bytes.clone(), rows, inflated_bytes }]);
    }
    let empty = |byte, row| Extent { bytes: byte..byte, rows: row..row, inflated_bytes: 0 };
    let mut extents = Vec::new();
    let mut last = empty(chunk.bytes.start, rows.start);
    while last.bytes.end < chunk.bytes.end && last.rows.end < rows.end {
        let header = PageHeader::read(file, chunk, last.bytes.end)?;
        if !last.rows.is_empty() && last.inflated_bytes + header.inflated_bytes > most_bytes {
            let next = empty(last.bytes.end, last.rows.end);
            extents.push(std::mem::replace(&mut last, next));
        }
        last.bytes.end = header.end;
        last.inflated_bytes += header.inflated_bytes;
        if !header.is_dictionary {
            last.rows.end = last.rows.end.saturating_add(header.values);
        }
    }
    last.rows.end = rows.end;
    extents.push(last);
    Ok(extents)
}

impl Supply {
    fn inflate_next(&mut self) -> Result<Option<Page>> {
        let pages = match &mut self.pages {
            Some(pages) => pages,
            none => {
                let metadata = self.chunk.metadata(self.column.clone())?;
                none.insert(Pages::new(&self.file, &metadata, self.most_rows)?.into())
            }
        };
        pages.next()
    }

    /// Frees the library's reader, with its decoder.
    fn close(&mut self) {
        self.pages = None;
        self.chunk.bytes.start = self.chunk.bytes.end;
    }
}

impl Stretch {
    /// Cuts a chunk that has these rows into stretches of about `most_bytes`.
    pub fn all_of(
        file: &FileStream,
        chunk: &Chunk,
        column: &ColumnDescPtr,
        rows: Range<u64>,
        most_bytes: u64,
    ) -> Result<Vec<Arc<Self>>> {
        let most_rows = rows.end - rows.start;
        let stretch = |Extent { bytes, rows, inflated_bytes }| {
            let supply = Supply {
                file: file.part(0..file.file.len),
                chunk: Chunk { bytes, ..chunk.clone() },
                column: column.clone(),
                most_rows,
                pages: None,
                inflated: VecDeque::new(),
            };
            Arc::new(Self { rows, inflated_bytes, supply: supply.into() })
        };
        Ok(extents(file, chunk, rows, most_bytes)?.into_iter().map(stretch).collect())
    }

    /// Inflates its pages, but no more than it claims. A failure waits for the reader, who knows the row.
    pub fn inflate(&self) {
        let mut supply = lock(&self.supply);
        let mut bytes = 0;
        while bytes <= self.inflated_bytes {
            match without_panic(|| supply.inflate_next()) {
                Ok(Some(page)) => {
                    bytes += page.buffer().len().max(size_of::<Page>()) as u64;
                    supply.inflated.push_back(Ok(page));
                }
                Ok(None) => return supply.close(),
                Err(error) => return supply.inflated.push_back(Err(error)),
            }
        }
    }

    pub fn next_page(&self) -> Result<Option<Page>> {
        let mut supply = lock(&self.supply);
        match supply.inflated.pop_front() {
            Some(page) => page.map(Some),
            None if supply.chunk.bytes.is_empty() => Ok(None),
            None => supply.inflate_next(),
        }
    }
}
