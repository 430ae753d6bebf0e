//! An output as an npz that is not compressed.

use std::{
    cell::Cell,
    io::{self, Seek, SeekFrom, Write},
    path::Path,
};

use itertools::Itertools;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{OutputLayout, PendingFile, headers};
use crate::{Error, Result, storage::Spool};

pub(super) fn is_npz(path: &Path) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case("npz"))
}

/// A file that keeps its first failure from the zip writer, which would try again as it is dropped, and print or panic.
struct Place<'p> {
    file: &'p PendingFile,
    at: u64,
    end: u64,
    outcome: &'p Cell<Result<()>>,
}

impl Write for Place<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outcome
            .set(self.outcome.replace(Ok(())).and_then(|()| self.file.write(self.at, bytes)));
        self.at += bytes.len() as u64;
        self.end = self.end.max(self.at);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Place<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::Current(step) => self.at.saturating_add_signed(step),
            SeekFrom::End(step) => self.end.saturating_add_signed(step),
        };
        Ok(self.at)
    }
}

/// `values` has each tensor from its start on.
pub(super) fn write(
    output: &OutputLayout,
    (values, starts): (&Spool, &[u64]),
    (file, path): (&PendingFile, &Path),
    go_on: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let (outcome, mut piece, segments) = (Cell::new(Ok(())), Vec::new(), &output.layout.segments);
    let mut zip = ZipWriter::new(Place { file, at: 0, end: 0, outcome: &outcome });
    let failed = |cause: zip::result::ZipError| Error::io(path)(cause.into());
    for segment in (0..segments.len()).sorted_by_key(|&segment| segments[segment].position) {
        let bytes = output.bytes(segment, u64::MAX);
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(bytes >= 1 << 31);
        zip.start_file(format!("{}.npy", headers::tensor_name(output, segment)), options)
            .map_err(failed)?;
        zip.write_all(&headers::npy(output, segment)?).map_err(Error::io(path))?;
        for offset in (0..bytes).step_by(2 * Spool::BUFFER_BYTES as usize) {
            piece.resize((bytes - offset).min(2 * Spool::BUFFER_BYTES) as usize, 0);
            go_on().and_then(|()| values.read_at(starts[segment] + offset, &mut piece))?;
            zip.write_all(&piece).map_err(Error::io(path))?;
            outcome.replace(Ok(()))?;
        }
    }
    zip.finish().map_err(failed)?;
    outcome.into_inner()
}
