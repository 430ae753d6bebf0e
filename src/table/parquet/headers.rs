//! The header of a page, which tells its sizes without inflating it.

use super::{
    footer::Chunk,
    guard::{Result, damaged, plausible_page},
    thrift::{Tag, Thrift},
};
use crate::storage::FileStream;

#[derive(Default)]
pub(super) struct PageHeader {
    pub is_dictionary: bool,
    pub inflated_bytes: u64,
    pub stored_bytes: u64,
    pub values: u64,
    /// Where the next page starts.
    pub end: u64,
}

impl PageHeader {
    /// That of the chunk's page which starts at this byte of the file.
    pub fn read(file: &FileStream, chunk: &Chunk, start: u64) -> Result<Self> {
        let mut thrift = Thrift::new(file, start..chunk.bytes.end, 512);
        let mut header = Self::default();
        thrift.fields(|thrift, number, tag| {
            match (number, tag) {
                (2, Tag::I32) => header.inflated_bytes = thrift.size()?,
                (3, Tag::I32) => header.stored_bytes = thrift.size()?,
                // Those of a page of values, of a dictionary, and of a page of version 2.
                (5 | 7 | 8, Tag::STRUCT) => {
                    header.is_dictionary = number == 7;
                    header.values = value_count(thrift)?;
                }
                _ => thrift.skip(tag)?,
            }
            Ok(())
        })?;
        plausible_page(header.inflated_bytes, chunk.inflated_bytes)?;
        header.end = thrift.position().saturating_add(header.stored_bytes);
        if header.end > chunk.bytes.end.min(file.file.len) {
            return Err(damaged());
        }
        Ok(header)
    }
}

fn value_count(thrift: &mut Thrift) -> Result<u64> {
    let mut values = 0;
    thrift.fields(|thrift, number, tag| {
        match (number, tag) {
            (1, Tag::I32) => values = thrift.size()?,
            _ => thrift.skip(tag)?,
        }
        Ok(())
    })?;
    Ok(values)
}
