//! Compares bytes without holding them all.

use std::path::Path;

use super::InputFile;
use crate::Result;

const PIECE_BYTES: u64 = 64 << 10;

/// Copies the bytes at an offset.
pub(crate) type ReadAt<'f> = Box<dyn Fn(u64, &mut [u8]) -> Result<()> + 'f>;

/// Reads no further than the first difference.
pub(crate) fn are_same_bytes(one: &ReadAt<'_>, other: &ReadAt<'_>, bytes: u64) -> Result<bool> {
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

/// The bytes of a file, with offsets that count from `start`.
pub(crate) fn file_from(file: &InputFile, start: u64) -> Result<ReadAt<'_>> {
    let handle = file.reopen()?;
    Ok(Box::new(move |offset, into| file.read(&handle, start + offset, into)))
}

pub(crate) fn are_same_files(one: &Path, other: &Path) -> Result<bool> {
    let (one, _) = InputFile::open(one)?;
    let (other, _) = InputFile::open(other)?;
    if one.len != other.len {
        return Ok(false);
    }
    are_same_bytes(&file_from(&one, 0)?, &file_from(&other, 0)?, one.len)
}
