//! A file's footer, of which only one row group is in memory at a time.
//!
//! The numbers of fields are those of `parquet.thrift`, in the format's specification.

use std::{io::Read, ops::Range};

use parquet::{
    basic::CompressionCodec,
    errors::ParquetError,
    file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader},
    schema::types::{ColumnDescPtr, SchemaDescPtr},
};

use super::{
    guard::{Result, damaged, within_limit},
    thrift::{Tag, Thrift},
};
use crate::storage::FileStream;

pub(super) const BUFFER_BYTES: usize = 32 << 10;

/// By their numbers in the format.
const CODECS: [CompressionCodec; 8] = [
    CompressionCodec::UNCOMPRESSED,
    CompressionCodec::SNAPPY,
    CompressionCodec::GZIP,
    CompressionCodec::LZO,
    CompressionCodec::BROTLI,
    CompressionCodec::LZ4,
    CompressionCodec::ZSTD,
    CompressionCodec::LZ4_RAW,
];

/// Where the parts of a footer are in its file.
pub(super) struct Footer {
    schema: Range<u64>,
    row_groups: Range<u64>,
    pandas: Option<Range<u64>>,
}

pub(super) struct RowGroup {
    pub rows: u64,
    pub chunks: Vec<Chunk>,
}

/// One column of a row group.
#[derive(Clone)]
pub(super) struct Chunk {
    pub codec: CompressionCodec,
    /// Where its pages are in the file.
    pub bytes: Range<u64>,
    pub inflated_bytes: u64,
    pub has_dictionary: bool,
    /// How many of its values are null, if the writer says so.
    pub nulls: Option<u64>,
}

fn problem(text: &str) -> ParquetError {
    ParquetError::General(text.into())
}

/// A file ends with its footer, the length of that, and four letters.
fn locate(file: &FileStream) -> Result<Range<u64>> {
    let foreign = || problem("it is not Parquet, or its end is missing");
    let end = file.file.len.checked_sub(8).ok_or_else(foreign)?;
    let mut tail = [[0; 4]; 2];
    file.part(end..end + 8).read_exact(tail.as_flattened_mut())?;
    match &tail[1] {
        b"PAR1" => {}
        b"PARE" => return Err(problem("it is encrypted")),
        _ => return Err(foreign()),
    }
    let start = end.checked_sub(u32::from_le_bytes(tail[0]).into()).ok_or_else(damaged)?;
    Ok(start..end)
}

/// Passes over a value, and returns where it is.
fn span(thrift: &mut Thrift, tag: Tag) -> Result<Range<u64>> {
    let start = thrift.position();
    thrift.skip(tag)?;
    Ok(start..thrift.position())
}

/// Finds the value of the key `pandas` in a list of keys and values.
fn find_pandas(thrift: &mut Thrift) -> Result<Option<Range<u64>>> {
    let mut found = None;
    for _ in 0..thrift.structs()? {
        let mut is_pandas = false;
        thrift.fields(|thrift, number, tag| {
            match (number, tag) {
                (1, Tag::BINARY) => is_pandas = thrift.binary()? == b"pandas",
                (2, Tag::BINARY) if is_pandas => found = Some(span(thrift, tag)?),
                _ => thrift.skip(tag)?,
            }
            Ok(())
        })?;
    }
    Ok(found)
}

impl Footer {
    /// Reads through a footer once, and shows each row group to `visit` on the way.
    pub fn read(file: &FileStream, mut visit: impl FnMut(RowGroup)) -> Result<Self> {
        let mut thrift = Thrift::new(file, locate(file)?, BUFFER_BYTES);
        let mut schema = None;
        let mut row_groups = None;
        let mut pandas = None;
        thrift.fields(|thrift, number, tag| {
            match (number, tag) {
                (2, Tag::LIST) => schema = Some(span(thrift, tag)?),
                (4, Tag::LIST) => {
                    let start = thrift.position();
                    for _ in 0..thrift.structs()? {
                        visit(RowGroup::read(thrift)?);
                    }
                    row_groups = Some(start..thrift.position());
                }
                (5, Tag::LIST) => pandas = find_pandas(thrift)?,
                _ => thrift.skip(tag)?,
            }
            Ok(())
        })?;
        let schema = schema.ok_or_else(damaged)?;
        let row_groups = row_groups.ok_or_else(damaged)?;
        Ok(Self { schema, row_groups, pandas })
    }

    pub fn schema_bytes(&self) -> u64 {
        self.schema.end - self.schema.start
    }

    pub fn schema(&self, file: &FileStream) -> Result<SchemaDescPtr> {
        within_limit(self.schema_bytes())?;
        // The library takes a footer, so this starts one with its field 2, a list.
        let mut footer = vec![0x29];
        file.part(self.schema.clone()).read_to_end(&mut footer)?;
        ParquetMetaDataReader::decode_schema(&footer)
    }

    /// The JSON in which pandas describes its frame.
    pub fn pandas(&self, file: &FileStream) -> Result<Option<Vec<u8>>> {
        let Some(bytes) = self.pandas.clone() else { return Ok(None) };
        within_limit(bytes.end - bytes.start)?;
        Thrift::new(file, bytes, BUFFER_BYTES).binary().map(Some)
    }

    pub fn row_groups(&self, file: &FileStream) -> Result<RowGroups> {
        let mut thrift = Thrift::new(file, self.row_groups.clone(), BUFFER_BYTES);
        let left = thrift.structs()?;
        Ok(RowGroups { thrift, left })
    }
}

pub(super) struct RowGroups {
    thrift: Thrift,
    left: u64,
}

impl RowGroups {
    /// The next one that has rows.
    pub fn next(&mut self) -> Result<Option<RowGroup>> {
        while self.left > 0 {
            self.left -= 1;
            let group = RowGroup::read(&mut self.thrift)?;
            if group.rows > 0 {
                return Ok(Some(group));
            }
        }
        Ok(None)
    }
}

impl RowGroup {
    fn read(thrift: &mut Thrift) -> Result<Self> {
        let mut rows = None;
        let mut chunks = Vec::new();
        thrift.fields(|thrift, number, tag| {
            match (number, tag) {
                (1, Tag::LIST) => {
                    for _ in 0..thrift.structs()? {
                        chunks.push(Chunk::read(thrift)?);
                    }
                }
                (3, Tag::I64) => rows = Some(thrift.size()?),
                _ => thrift.skip(tag)?,
            }
            Ok(())
        })?;
        Ok(Self { rows: rows.ok_or_else(damaged)?, chunks })
    }

    pub fn chunk(&self, leaf: usize) -> Result<&Chunk> {
        self.chunks.get(leaf).ok_or_else(damaged)
    }
}

fn null_count(statistics: &mut Thrift) -> Result<Option<u64>> {
    let mut nulls = None;
    statistics.fields(|thrift, number, tag| {
        match (number, tag) {
            (3, Tag::I64) => nulls = thrift.integer()?.try_into().ok(),
            _ => thrift.skip(tag)?,
        }
        Ok(())
    })?;
    Ok(nulls)
}

impl Chunk {
    fn read(thrift: &mut Thrift) -> Result<Self> {
        let mut chunk = None;
        thrift.fields(|thrift, number, tag| {
            match (number, tag) {
                (3, Tag::STRUCT) => chunk = Some(Self::read_metadata(thrift)?),
                _ => thrift.skip(tag)?,
            }
            Ok(())
        })?;
        chunk.ok_or_else(damaged)
    }

    fn read_metadata(thrift: &mut Thrift) -> Result<Self> {
        let mut codec = None;
        let mut inflated_bytes = None;
        let mut stored_bytes = None;
        let mut first_values = None;
        let mut dictionary = None;
        let mut nulls = None;
        thrift.fields(|thrift, number, tag| {
            match (number, tag) {
                (4, Tag::I32) => codec = CODECS.get(thrift.size()? as usize).copied(),
                (6, Tag::I64) => inflated_bytes = Some(thrift.size()?),
                (7, Tag::I64) => stored_bytes = Some(thrift.size()?),
                (9, Tag::I64) => first_values = Some(thrift.size()?),
                // No page starts a file, and some writers say 0 for none.
                (11, Tag::I64) => dictionary = Some(thrift.size()?).filter(|&start| start > 0),
                (12, Tag::STRUCT) => nulls = null_count(thrift)?,
                _ => thrift.skip(tag)?,
            }
            Ok(())
        })?;
        let start = dictionary.or(first_values).ok_or_else(damaged)?;
        Ok(Self {
            codec: codec.ok_or_else(damaged)?,
            bytes: start..start + stored_bytes.ok_or_else(damaged)?,
            inflated_bytes: inflated_bytes.ok_or_else(damaged)?,
            has_dictionary: dictionary.is_some(),
            nulls,
        })
    }

    pub fn stored_bytes(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// As much as the library's reader of pages needs.
    pub fn metadata(&self, column: ColumnDescPtr) -> Result<ColumnChunkMetaData> {
        ColumnChunkMetaData::builder(column)
            .set_compression_codec(self.codec)
            .set_data_page_offset(self.bytes.start as i64)
            .set_total_compressed_size(self.stored_bytes() as i64)
            .set_total_uncompressed_size(self.inflated_bytes as i64)
            .build()
    }
}
