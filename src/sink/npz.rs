//! An output as an npz that is not compressed.

use std::{
    cell::RefCell,
    io::{self, Seek, SeekFrom, Write},
};

use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{OutputLayout, PendingFile, headers};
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

/// `values` has each segment from its place in `starts` on.
pub(super) fn write(
    output: &OutputLayout,
    values: &Spool,
    starts: &[u64],
    file: &PendingFile,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let path = &file.path;
    let failure = RefCell::new(None);
    let check_written = || match failure.take() {
        Some(error) => Err(error),
        None => Ok(()),
    };
    let failed = |cause: zip::result::ZipError| Error::io(path)(cause.into());
    let mut zip = ZipWriter::new(DeferringFile { file, at: 0, end: 0, failure: &failure });
    let mut piece = Vec::new();
    for segment in output.segments_as_given() {
        let bytes = output.bytes(segment);
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(bytes >= 1 << 31);
        zip.start_file(format!("{}.npy", output.tensor_name(segment)), options).map_err(failed)?;
        zip.write_all(&headers::npy(output, segment)?).map_err(Error::io(path))?;
        for offset in (0..bytes).step_by(2 * Spool::BUFFER_BYTES as usize) {
            go_on()?;
            piece.resize((bytes - offset).min(2 * Spool::BUFFER_BYTES) as usize, 0);
            values.read_at(starts[segment] + offset, &mut piece)?;
            zip.write_all(&piece).map_err(Error::io(path))?;
            check_written()?;
        }
    }
    zip.finish().map_err(failed)?;
    check_written()
}
