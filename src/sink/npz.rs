//! An output as an npz that is not compressed.

use std::{io::Write, path::Path};

use itertools::Itertools;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{OutputLayout, PendingFile, headers};
use crate::{Error, Result, stage::Spool};

pub(super) fn is_npz(path: &Path) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case("npz"))
}

/// `values` has each tensor from its start on.
pub(super) fn write(
    output: &OutputLayout,
    (values, starts): (&Spool, &[u64]),
    (file, path): (&PendingFile, &Path),
    go_on: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let (mut zip, mut piece, segments) =
        (ZipWriter::new(file.handle()), Vec::new(), &output.layout.segments);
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
        }
    }
    zip.finish().map(drop).map_err(failed)
}
