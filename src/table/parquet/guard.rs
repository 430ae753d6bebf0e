//! Stands between a file and the Parquet library, which allocates what a header claims, and panics at some damage.

use std::{
    io::{BufRead, BufReader},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use parquet::{
    basic::{Encoding, Type},
    column::page::{Page, PageReader},
    errors::ParquetError,
    file::{
        metadata::ColumnChunkMetaData,
        reader::{ChunkReader, Length},
        serialized_reader::SerializedPageReader,
    },
};

use crate::{Diagnostic, error::invalid, storage::FileStream, table::varint::varint};

pub(super) type Result<T> = std::result::Result<T, ParquetError>;

/// Most writers end a page, and give up a dictionary, at about this size.
pub(super) const PAGE_BYTES: u64 = 1100 << 10;
/// Of a schema, and of a page when it is inflated. DuckDB's pages, the largest, end at 100 MiB.
const MOST_BYTES: u64 = 256 << 20;

/// Turns the library's errors and panics into an error that starts with `place`.
pub(super) fn guarded<T, P: Into<Diagnostic>>(
    place: impl FnOnce() -> P,
    work: impl FnOnce() -> Result<T>,
) -> crate::Result<T> {
    without_panic(work).map_err(|cause| invalid!("{cause}").within(place()))
}

pub(super) fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(damaged()))
}

pub(super) fn damaged() -> ParquetError {
    ParquetError::General("it is damaged".into())
}

pub(super) fn within_limit(bytes: u64) -> Result<()> {
    if bytes > MOST_BYTES {
        return Err(ParquetError::General(
            "a page or the schema is over the limit of 256 MiB".into(),
        ));
    }
    Ok(())
}

/// Refuses a page that claims more than its whole chunk does, when both are inflated.
pub(super) fn plausible_page(bytes: u64, chunk_bytes: u64) -> Result<()> {
    // Some writers leave the dictionary out of the size of its chunk.
    if bytes > chunk_bytes.max(2 * PAGE_BYTES) {
        return Err(damaged());
    }
    within_limit(bytes)
}

/// A page's size when it is inflated. Its header is compact Thrift that starts with two i32: its type, and this.
fn claimed_bytes(mut header: &[u8]) -> Option<u64> {
    const NEXT_FIELD_IS_I32: &[u8] = &[0x15];
    header = header.strip_prefix(NEXT_FIELD_IS_I32)?;
    let _page_type = varint(&mut header)?;
    header = header.strip_prefix(NEXT_FIELD_IS_I32)?;
    let zigzag = varint(&mut header)?;
    Some(zigzag / 2)
}

/// A file, for the pages of one column chunk.
struct Bytes {
    stream: FileStream,
    /// What all those take when they are inflated.
    chunk_bytes: u64,
}

impl Length for Bytes {
    fn len(&self) -> u64 {
        self.stream.file.len
    }
}

impl ChunkReader for Bytes {
    type T = BufReader<FileStream>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut reader = BufReader::with_capacity(512, self.stream.part(start..self.len()));
        let claimed = claimed_bytes(reader.fill_buf()?).ok_or_else(damaged)?;
        plausible_page(claimed, self.chunk_bytes)?;
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<bytes::Bytes> {
        if length as u64 > self.len().saturating_sub(start) {
            return Err(ParquetError::EOF("it claims more than the file holds".into()));
        }
        within_limit(length as u64)?;
        let bytes = self.stream.bytes_at(start, length).map_err(std::io::Error::other)?;
        Ok(bytes.into())
    }
}

/// The pages of a column that is not repeated, without those that claim more values than they can have.
pub(super) struct Pages {
    reader: SerializedPageReader<Bytes>,
    rows: u64,
    is_optional: bool,
    physical: Type,
}

/// Takes a run of deltas off the front, and returns the number of its values.
fn take_deltas(bytes: &mut &[u8]) -> Option<u64> {
    let block = varint(bytes)?;
    let miniblocks = varint(bytes)?;
    let count = varint(bytes)?;
    let _first_value = varint(bytes);
    let each = block.checked_div(miniblocks).filter(|&it| it > 0)?;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let _least_delta = varint(bytes)?;
        for &width in bytes.split_off(..miniblocks as usize)? {
            if left > 0 {
                bytes.split_off(..(each.checked_mul(width.into())? / 8) as usize)?;
            }
            left = left.saturating_sub(each);
        }
    }
    Some(count)
}

impl Pages {
    pub fn new(file: &FileStream, chunk: &ColumnChunkMetaData, rows: u64) -> Result<Self> {
        let stream = file.part(0..file.file.len);
        let bytes = Arc::new(Bytes { stream, chunk_bytes: chunk.uncompressed_size() as u64 });
        Ok(Self {
            reader: SerializedPageReader::new(bytes, chunk, rows as usize, None)?,
            rows,
            is_optional: chunk.column_descr().max_def_level() > 0,
            physical: chunk.column_type(),
        })
    }

    /// The next one, inflated.
    pub fn next(&mut self) -> Result<Option<Page>> {
        match self.reader.get_next_page()? {
            Some(page) if self.is_plausible(&page) != Some(true) => Err(damaged()),
            page => Ok(page),
        }
    }

    fn is_plausible(&self, page: &Page) -> Option<bool> {
        let mut bytes = &page.buffer()[..];
        let count = u64::from(page.num_values());
        let runs = match (page, page.encoding()) {
            (Page::DictionaryPage { .. }, _) => {
                let least_bytes = if self.physical == Type::FIXED_LEN_BYTE_ARRAY { 1 } else { 4 };
                return Some(count <= bytes.len() as u64 / least_bytes);
            }
            (_, Encoding::DELTA_LENGTH_BYTE_ARRAY) => 1,
            (_, Encoding::DELTA_BYTE_ARRAY) => 2,
            _ => return Some(count <= self.rows),
        };
        let level_bytes = match *page {
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                def_levels_byte_len as usize + rep_levels_byte_len as usize
            }
            _ if self.is_optional => 4 + u32::from_le_bytes(*bytes.first_chunk()?) as usize,
            _ => 0,
        };
        bytes.split_off(..level_bytes)?;
        // The lengths of strings are decoded all at once. A page of nulls may have none.
        if !bytes.is_empty() {
            for _ in 0..runs {
                if take_deltas(&mut bytes)? > count {
                    return Some(false);
                }
            }
        }
        Some(count <= self.rows.min(MOST_BYTES / 8))
    }
}
