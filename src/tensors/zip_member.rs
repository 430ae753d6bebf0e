//! The npy files in a zip, which are the arrays of an npz.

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

/// One array of an npz.
#[derive(Debug)]
pub(crate) struct ZipMember {
    file: Arc<InputFile>,
    pub name: String,
    /// Its bytes in the zip.
    pub(super) stored: Range<u64>,
    pub(super) is_deflated: bool,
    /// The CRC-32 of its npy file.
    pub checksum: u32,
}

pub(crate) fn zip_members(file: &InputFile) -> Result<Vec<Arc<ZipMember>>> {
    let damaged = |cause: zip::result::ZipError| {
        file.problem(format_args!("this is not an npz file: {cause}"))
    };
    let mut zip = ZipArchive::new(BufReader::new(file.reopen()?)).map_err(damaged)?;
    require!(zip.len() <= MOST_TENSORS, "{}: {TOO_MANY_TENSORS}", file.path.display());
    let shared = Arc::new(file.clone());
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let member = zip.by_index_raw(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(member.name_raw());
        // The crate names a method only if it is built to inflate it.
        #[expect(deprecated, reason = "nothing else gives the number of a method")]
        let method = member.compression().to_u16();
        require!(
            matches!(method, STORED | DEFLATED) && !member.encrypted(),
            "{}, array {name:?}: it is encrypted, or compressed in another way than by numpy.savez_compressed",
            file.path.display()
        );
        let start = member.data_start().unwrap_or(0);
        members.push(Arc::new(ZipMember {
            file: shared.clone(),
            name: name.strip_suffix(".npy").unwrap_or(&name).into(),
            stored: start..start.saturating_add(member.compressed_size()).min(file.len),
            is_deflated: method == DEFLATED,
            checksum: member.crc32(),
        }));
    }
    Ok(members)
}

impl ZipMember {
    pub fn place(&self) -> String {
        format!("{}, array {:?}", self.file.path.display(), self.name)
    }

    fn problem(&self, what: impl std::fmt::Display) -> Error {
        invalid!("{}: {what}", self.place()).with_tensor(&self.name)
    }

    /// Its npy file.
    pub fn bytes(&self) -> Result<Box<dyn Read + Send>> {
        let bytes = self.file.stream(self.stored.clone())?;
        Ok(if self.is_deflated { Box::new(DeflateDecoder::new(bytes)) } else { Box::new(bytes) })
    }

    /// Reads the header from the start of its [`bytes`](Self::bytes), and gives its length too.
    pub fn header(&self, reader: &mut dyn Read) -> Result<(Entry, u64)> {
        let (entry, header_bytes) = npy::read_entry(reader).map_err(|what| self.problem(what))?;
        let claimed = header_bytes + entry.bytes();
        let least_stored = if self.is_deflated { claimed / MOST_COMPRESSION } else { claimed };
        if least_stored > self.stored.end.saturating_sub(self.stored.start) {
            return Err(self.problem("it claims more values than the file holds"));
        }
        Ok((entry, header_bytes))
    }

    /// Hands on its npy file in pieces, and fails at the end if the checksum is wrong.
    pub fn read_whole(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (entry, header_bytes) = self.header(&mut self.bytes()?)?;
        let len = header_bytes + entry.bytes();
        let mut reader = self.bytes()?;
        let mut hasher = crc32fast::Hasher::new();
        let mut room = [0; PIECE_BYTES];
        for start in (0..len).step_by(PIECE_BYTES) {
            let piece = &mut room[..(len - start).min(PIECE_BYTES as u64) as usize];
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
