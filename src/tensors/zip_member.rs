//! The files in a zip: the arrays of an npz, or the pickle and the storages of a PyTorch file.

use std::{
    io::{BufReader, Read},
    ops::Range,
    sync::Arc,
};

use flate2::read::DeflateDecoder;
use zip::ZipArchive;

use super::{
    Entry,
    limits::{MOST_TENSORS, TOO_MANY_TENSORS},
    npy,
};
use crate::{
    Error, Result,
    error::{invalid, require},
    storage::InputFile,
};

const PIECE_BYTES: usize = 64 << 10;
/// The numbers of zip's methods of compression.
const STORED: u16 = 0;
const DEFLATED: u16 = 8;
/// Deflate shrinks nothing further.
const MOST_COMPRESSION: u64 = 1040;

/// The formats that are zips.
#[derive(Debug, Clone, Copy)]
pub(super) enum Archive {
    Npz,
    PyTorch,
}

#[derive(Debug)]
pub(crate) struct ZipMember {
    file: Arc<InputFile>,
    archive: Archive,
    /// That of an array is without `.npy`.
    pub name: String,
    /// Its bytes in the zip.
    pub(super) stored: Range<u64>,
    pub(super) is_deflated: bool,
    /// How many bytes the zip says that it inflates to.
    pub(super) len: u64,
    /// The CRC-32 of those.
    pub checksum: u32,
}

/// The arrays of an npz.
pub(crate) fn zip_members(file: &InputFile) -> Result<Vec<Arc<ZipMember>>> {
    Archive::Npz.members(file)
}

impl Archive {
    pub fn members(self, file: &InputFile) -> Result<Vec<Arc<ZipMember>>> {
        let (not_a_zip, usual_compression) = match self {
            Self::Npz => ("this is not an npz file", "by numpy.savez_compressed"),
            Self::PyTorch => ("this PyTorch file is truncated or damaged", "by deflate"),
        };
        let damaged =
            |cause: zip::result::ZipError| file.problem(format_args!("{not_a_zip}: {cause}"));
        let mut zip = ZipArchive::new(BufReader::new(file.reopen()?)).map_err(damaged)?;
        require!(zip.len() <= MOST_TENSORS, "{}: {TOO_MANY_TENSORS}", file.path.display());
        let shared = Arc::new(file.clone());
        let mut members = Vec::new();
        for index in 0..zip.len() {
            let found = zip.by_index_raw(index).map_err(damaged)?;
            let name = String::from_utf8_lossy(found.name_raw());
            // The crate names a method only if it is built to inflate it.
            #[expect(deprecated, reason = "nothing else gives the number of a method")]
            let method = found.compression().to_u16();
            require!(
                matches!(method, STORED | DEFLATED) && !found.encrypted(),
                "{}: it is encrypted, or compressed in another way than {usual_compression}",
                self.place(file, &name)
            );
            let start = found.data_start().unwrap_or(0);
            members.push(Arc::new(ZipMember {
                file: shared.clone(),
                archive: self,
                name: name.strip_suffix(".npy").unwrap_or(&name).into(),
                stored: start..start.saturating_add(found.compressed_size()).min(file.len),
                is_deflated: method == DEFLATED,
                len: found.size(),
                checksum: found.crc32(),
            }));
        }
        Ok(members)
    }

    fn place(self, file: &InputFile, name: &str) -> String {
        let noun = match self {
            Self::Npz => "array",
            Self::PyTorch => "member",
        };
        format!("{}, {noun} {name:?}", file.path.display())
    }
}

impl ZipMember {
    pub fn place(&self) -> String {
        self.archive.place(&self.file, &self.name)
    }

    pub(super) fn problem(&self, what: impl std::fmt::Display) -> Error {
        let problem = invalid!("{}: {what}", self.place());
        match self.archive {
            Archive::Npz => problem.with_tensor(&self.name),
            Archive::PyTorch => problem,
        }
    }

    /// Its bytes, inflated.
    pub fn bytes(&self) -> Result<Box<dyn Read + Send>> {
        let bytes = self.file.stream(self.stored.clone())?;
        Ok(if self.is_deflated { Box::new(DeflateDecoder::new(bytes)) } else { Box::new(bytes) })
    }

    /// Reads an npy header from the start of its [`bytes`](Self::bytes), and gives its length too.
    pub fn header(&self, reader: &mut dyn Read) -> Result<(Entry, u64)> {
        let (entry, header_bytes) = npy::read_entry(reader).map_err(|what| self.problem(what))?;
        self.check_holds(header_bytes + entry.bytes())?;
        Ok((entry, header_bytes))
    }

    /// Fails if it cannot have so many bytes.
    pub(super) fn check_holds(&self, claimed: u64) -> Result<()> {
        let least_stored = if self.is_deflated { claimed / MOST_COMPRESSION } else { claimed };
        if least_stored > self.stored.end.saturating_sub(self.stored.start) {
            return Err(self.problem("it claims more values than the file holds"));
        }
        Ok(())
    }

    /// Hands on its bytes in pieces, and fails at the end if the checksum is wrong.
    pub fn read_whole(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut reader = self.bytes()?;
        let mut hasher = crc32fast::Hasher::new();
        let mut room = [0; PIECE_BYTES];
        for start in (0..self.len).step_by(PIECE_BYTES) {
            let piece = &mut room[..(self.len - start).min(PIECE_BYTES as u64) as usize];
            reader
                .read_exact(piece)
                .map_err(|cause| self.problem(format!("it is damaged: {cause}")))?;
            hasher.update(piece);
            take(piece)?;
        }
        if hasher.finalize() != self.checksum {
            return Err(self.problem("its checksum is wrong"));
        }
        Ok(())
    }
}
