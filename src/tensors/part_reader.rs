//! Reads single tensors of one part, outside any pass.

use std::{ops::Range, sync::atomic::Ordering::Relaxed};

use aggplan_aggregators::{Buffer, Level};

use super::{Entry, Factor, Part, decoder::Decoder};
use crate::{DType, Result, storage::OpenFiles};

/// Any number of threads can share one.
pub(crate) struct PartReader<'p> {
    part: &'p Part<'p>,
    files: OpenFiles,
    level: Level,
}

impl<'p> PartReader<'p> {
    pub fn new(part: &'p Part<'p>, level: Level) -> Self {
        Self { part, files: OpenFiles::new(part.file_count()), level }
    }

    fn decoding<T>(&self, work: impl FnOnce(&mut Decoder<'_>) -> Result<T>) -> Result<T> {
        let conversion = &mut Buffer::default();
        self.part.fetching(&self.files, 0, |fetch| {
            work(&mut Decoder { fetch, conversion, level: self.level })
        })
    }

    /// Reads values in the entry's own dtype, from the one at `start` on.
    pub fn bytes(&self, entry: &Entry, start: usize, into: &mut [u8]) -> Result<()> {
        self.decoding(|decoder| decoder.read(entry, start as u64, entry.dtype, into))
    }

    pub fn floats(&self, entry: &Entry, start: usize, into: &mut [f64]) -> Result<()> {
        let into = bytemuck::cast_slice_mut(into);
        self.decoding(|decoder| decoder.read(entry, start as u64, DType::F64, into))
    }

    /// Reads these places of all the vectors of a factor. Returns the values that a step to the next vector
    /// passes in `into`, and a step to the next place.
    pub fn factor(
        &self,
        factor: &Factor,
        places: Range<usize>,
        into: &mut Vec<f64>,
    ) -> Result<[usize; 2]> {
        self.decoding(|decoder| {
            let read =
                &mut |entry: &Entry, start, into: &mut [f64]| decoder.floats(entry, start, into);
            factor.read(0..factor.rank, places, into, read)
        })
    }

    /// Fails if a file was written to while it was read. Returns the bytes that were read from files.
    pub fn finish(&self) -> Result<u64> {
        self.files.verify()?;
        Ok(self.files.bytes_read.load(Relaxed))
    }
}
