//! Whether two files, or two tensors of one checkpoint, have the same bytes.

use std::path::Path;

use super::{Entry, InputFile, Part, Store};
use crate::Result;

const PIECE_BYTES: u64 = 64 << 10;

/// Copies the bytes at an offset.
type Fetch<'f> = Box<dyn Fn(u64, &mut [u8]) -> Result<()> + 'f>;

/// Reads no further than the first difference.
fn are_same(one: &Fetch<'_>, other: &Fetch<'_>, bytes: u64) -> Result<bool> {
    let mut left = vec![0; PIECE_BYTES.min(bytes) as usize];
    let mut right = left.clone();
    for offset in (0..bytes).step_by(PIECE_BYTES as usize) {
        let length = PIECE_BYTES.min(bytes - offset) as usize;
        one(offset, &mut left[..length])?;
        other(offset, &mut right[..length])?;
        if left[..length] != right[..length] {
            return Ok(false);
        }
    }
    Ok(true)
}

fn of_file(file: &InputFile, start: u64) -> Result<Fetch<'_>> {
    let handle = file.reopen()?;
    Ok(Box::new(move |offset, into| file.read(&handle, start + offset, into)))
}

pub(crate) fn are_same_files(one: &Path, other: &Path) -> Result<bool> {
    let (one, _) = InputFile::open(one)?;
    let (other, _) = InputFile::open(other)?;
    Ok(one.len == other.len && are_same(&of_file(&one, 0)?, &of_file(&other, 0)?, one.len)?)
}

impl Part<'_> {
    /// Tensors whose values cannot be read, such as described ones, count as different.
    pub fn has_same_values(&self, one: &Entry, other: &Entry) -> Result<bool> {
        let is_alike = one.dtype == other.dtype
            && one.shape == other.shape
            && one.is_big_endian == other.is_big_endian
            && one.is_column_major == other.is_column_major;
        if !is_alike {
            return Ok(false);
        }
        let (Some(left), Some(right)) = (self.fetch(one)?, self.fetch(other)?) else {
            return Ok(false);
        };
        let is_one_place = one.store == other.store && one.offset == other.offset;
        Ok(is_one_place || are_same(&left, &right, one.bytes())?)
    }

    fn fetch(&self, entry: &Entry) -> Result<Option<Fetch<'_>>> {
        if entry.dtype == crate::DType::String {
            return Ok(None);
        }
        if let Some(bytes) = self.slice(entry) {
            return Ok(Some(Box::new(move |offset, into| {
                into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
                Ok(())
            })));
        }
        match self.stores().get(entry.store) {
            Some(Store::File(file, start)) => of_file(file, start + entry.offset).map(Some),
            Some(Store::Spool(spool, start)) => {
                let start = start + entry.offset;
                Ok(Some(Box::new(move |offset, into| spool.read_at(start + offset, into))))
            }
            _ => Ok(None),
        }
    }
}
