//! The values of one array, in order, as f64. Indices are under 2^53, so f64 holds them.

use std::io::Read;

use aggplan_aggregators::{Buffer, Level, Tile};
use crc32fast::Hasher;

use super::origin::Bytes;
use crate::{
    Result,
    error::{invalid, require},
    tensors::Entry,
};

pub(super) struct ArrayReader {
    pub name: String,
    pub entry: Entry,
    reader: Bytes,
    checksum: Option<Checksum>,
    left: u64,
    /// The values that were last taken, in their own dtype and as f64.
    bytes: Buffer,
    values: Vec<f64>,
}

pub(super) struct Checksum {
    pub so_far: Hasher,
    /// What it must be at the end.
    pub wanted: u32,
}

impl ArrayReader {
    pub fn new(name: String, entry: Entry, reader: Bytes, checksum: Option<Checksum>) -> Self {
        let left = entry.len();
        Self { name, entry, reader, checksum, left, bytes: Buffer::default(), values: Vec::new() }
    }

    /// How many values have not been taken.
    pub fn left(&self) -> u64 {
        self.left
    }

    /// Its next values.
    pub fn take(&mut self, count: usize) -> Result<&[f64]> {
        require!(count as u64 <= self.left, "{}: it has too few values", self.name);
        self.left -= count as u64;
        let dtype = self.entry.dtype;
        let bytes = self.bytes.reuse(count * dtype.size());
        let stored = &mut bytes[..count * self.entry.stored_size()];
        self.reader
            .read_exact(stored)
            .map_err(|cause| invalid!("{}: it is damaged: {cause}", self.name))?;
        if let Some(Checksum { so_far, wanted }) = &mut self.checksum {
            so_far.update(stored);
            let is_wrong = self.left == 0 && so_far.clone().finalize() != *wanted;
            require!(!is_wrong, "{}: its checksum is wrong", self.name);
        }
        self.entry.encoding.values.decode(dtype, bytes);
        self.values.resize(count, 0.0);
        Tile::of_buffer(dtype, &self.bytes).widen(Level::baseline(), &mut self.values);
        Ok(&self.values)
    }

    /// The values that were last taken, in their own dtype.
    pub fn last_taken(&self) -> Tile<'_> {
        Tile::of_buffer(self.entry.dtype, &self.bytes)
    }

    /// Its next values, which must be integers from 0 and under `end`.
    pub fn indices(&mut self, count: usize, end: u64) -> Result<&[f64]> {
        require!(!self.entry.dtype.is_float(), "{}: it must hold integers", self.name);
        // Without a short cut, the comparisons are vectorized.
        let is_wrong = |value: f64| (value < 0.0) | (value >= end as f64);
        if self.take(count)?.iter().fold(false, |any, &value| any | is_wrong(value)) {
            let at = self.values.iter().position(|&value| is_wrong(value)).unwrap_or(0);
            let place = self.entry.len() - self.left - (count - at) as u64;
            return Err(invalid!(
                "{}: value {place} is {}, and must be from 0 and under {end}",
                self.name,
                self.values[at]
            ));
        }
        Ok(&self.values)
    }
}
