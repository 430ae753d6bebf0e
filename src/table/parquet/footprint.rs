//! What a reader of a column holds, from the headers of all its pages.

use parquet::basic::{CompressionCodec, Type};

use super::{
    footer::Chunk,
    guard::{PAGE_BYTES, Result},
    headers::PageHeader,
};
use crate::storage::FileStream;

/// A reader's own buffers, and those of its Zstandard decoder.
const READER_BYTES: u64 = 16 << 10;
const ZSTD_BYTES: u64 = 96 << 10;
/// What a dictionary's entry takes once it is decoded: a string beside its bytes, and a number.
const STRING_BYTES: u64 = 12;
const NUMBER_BYTES: u64 = 8;

/// The most memory that a reader of one column takes, in any row group.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    /// Its dictionary and one page.
    pub held: u64,
    /// Beside that, the next page while it is inflated.
    pub turnover: u64,
    /// The bytes of a value, on average in the page whose values are longest.
    pub value_bytes: u64,
}

impl Footprint {
    pub fn of(file: &FileStream, chunk: &Chunk, physical: Type) -> Result<Self> {
        let has_strings = matches!(physical, Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
        let mut footprint = if has_strings || chunk.inflated_bytes > PAGE_BYTES {
            Self::of_pages(file, chunk, has_strings)?
        } else {
            // No page is larger than its chunk, so a small one is not worth a look.
            let copies = if chunk.has_dictionary { 2 } else { 1 };
            Self {
                held: copies * chunk.inflated_bytes,
                turnover: chunk.inflated_bytes,
                value_bytes: 8,
            }
        };
        footprint.held += READER_BYTES;
        if chunk.codec == CompressionCodec::ZSTD {
            footprint.held += ZSTD_BYTES;
        }
        Ok(footprint)
    }

    fn of_pages(file: &FileStream, chunk: &Chunk, has_strings: bool) -> Result<Self> {
        let mut footprint = Self::default();
        let mut dictionary = 0;
        let mut next = chunk.bytes.start;
        while next < chunk.bytes.end {
            let header = PageHeader::read(file, chunk, next)?;
            let bytes = header.inflated_bytes;
            next = header.end;
            if header.is_dictionary {
                let entries = header.values.min(bytes);
                dictionary = if has_strings {
                    bytes + entries * STRING_BYTES
                } else {
                    bytes.max(entries * NUMBER_BYTES)
                };
            }
            footprint = footprint.max(Self {
                held: dictionary + if header.is_dictionary { 0 } else { bytes },
                turnover: bytes + header.stored_bytes,
                value_bytes: bytes / header.values.max(1),
            });
        }
        Ok(footprint)
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            held: self.held.max(other.held),
            turnover: self.turnover.max(other.turnover),
            value_bytes: self.value_bytes.max(other.value_bytes),
        }
    }
}

/// What readers of these columns take if all are open at once.
pub(super) fn side_by_side(columns: &[Footprint]) -> u64 {
    let held: u64 = columns.iter().map(|column| column.held).sum();
    // A thread's own share covers a page of the usual size. Any number of the larger ones may turn over at once.
    let turnovers = columns.iter().map(|column| column.turnover);
    let large: u64 = turnovers.clone().filter(|&bytes| bytes > 3 * PAGE_BYTES).sum();
    held + large.max(turnovers.max().unwrap_or(0))
}
