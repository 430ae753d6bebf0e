//! An output as a zip that is not compressed, which is written once all its values are there.

use std::{
    cell::RefCell,
    io::{self, Seek, SeekFrom, Write},
};

use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{OutputLayout, PendingFile};
use crate::{Error, Result, storage::Spool};

/// A file that keeps its first failure from the zip writer, which would try again as it is dropped, and print or panic.
struct DeferringFile<'p> {
    file: &'p PendingFile,
    at: u64,
    end: u64,
    failure: &'p RefCell<Option<Error>>,
}

impl Write for DeferringFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut failure = self.failure.borrow_mut();
        if failure.is_none() {
            *failure = self.file.write(self.at, bytes).err();
        }
        self.at += bytes.len() as u64;
        self.end = self.end.max(self.at);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for DeferringFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::Current(step) => self.at.saturating_add_signed(step),
            SeekFrom::End(step) => self.end.saturating_add_signed(step),
        };
        Ok(self.at)
    }
}

/// Writes the members that a format has.
pub(super) type Members = fn(&OutputLayout, &mut Archive<'_>) -> Result<()>;

pub(super) struct Archive<'a> {
    zip: ZipWriter<DeferringFile<'a>>,
    file: &'a PendingFile,
    failure: &'a RefCell<Option<Error>>,
    output: &'a OutputLayout,
    values: &'a Spool,
    starts: &'a [u64],
    go_on: &'a dyn Fn() -> Result<()>,
}

/// `values` has each segment from its place in `starts` on.
pub(super) fn write(
    members: Members,
    output: &OutputLayout,
    values: &Spool,
    starts: &[u64],
    file: &PendingFile,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let failure = &RefCell::new(None);
    let zip = ZipWriter::new(DeferringFile { file, at: 0, end: 0, failure });
    let mut archive = Archive { zip, file, failure, output, values, starts, go_on };
    members(output, &mut archive)?;
    archive.zip.finish().map_err(|cause| Error::io(&file.path)(cause.into()))?;
    failure.take().map_or(Ok(()), Err)
}

impl Archive<'_> {
    /// Starts a member of about so many bytes, at a multiple of `alignment`.
    pub fn start_member(&mut self, name: &str, bytes: u64, alignment: u16) -> Result<()> {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(bytes >= 1 << 31)
            .with_alignment(alignment);
        self.zip.start_file(name, options).map_err(|cause| Error::io(&self.file.path)(cause.into()))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.zip.write_all(bytes).map_err(Error::io(&self.file.path))?;
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Writes all the values of a segment.
    pub fn write_values(&mut self, segment: usize) -> Result<()> {
        let bytes = self.output.bytes(segment);
        let mut piece = Vec::new();
        for offset in (0..bytes).step_by(2 * Spool::BUFFER_BYTES as usize) {
            (self.go_on)()?;
            piece.resize((bytes - offset).min(2 * Spool::BUFFER_BYTES) as usize, 0);
            self.values.read_at(self.starts[segment] + offset, &mut piece)?;
            self.write(&piece)?;
        }
        Ok(())
    }
}
