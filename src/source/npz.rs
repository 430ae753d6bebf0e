//! NumPy's npz: a zip of npy files, compressed or not.

use std::{
    io::{BufReader, Read},
    ops::Range,
    sync::Arc,
};

use flate2::read::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use super::{Entry, InputFile, Store, npy};
use crate::{
    Result,
    error::{invalid, require},
    stage::Spool,
};

/// Deflate shrinks nothing further.
const MOST_COMPRESSION: u64 = 1040;

/// One array of an npz.
#[derive(Debug)]
pub(crate) struct Member {
    file: Arc<InputFile>,
    pub name: String,
    stored: Range<u64>,
    is_deflated: bool,
    /// The CRC-32 of its npy file.
    pub checksum: u32,
}

pub(crate) fn members(file: &InputFile) -> Result<Vec<Arc<Member>>> {
    let damaged = |cause: zip::result::ZipError| {
        file.problem(format_args!("this is not an npz file: {cause}"))
    };
    let (mut zip, shared) =
        (ZipArchive::new(BufReader::new(file.reopen()?)).map_err(damaged)?, Arc::new(file.clone()));
    let indices = 0..zip.len();
    let member = |index| {
        let member = zip.by_index_raw(index).map_err(damaged)?;
        let (start, name) =
            (member.data_start().unwrap_or(0), String::from_utf8_lossy(member.name_raw()));
        Ok(Arc::new(Member {
            file: shared.clone(),
            name: name.strip_suffix(".npy").unwrap_or(&name).into(),
            stored: start..start.saturating_add(member.compressed_size()).min(file.len),
            is_deflated: member.compression() != CompressionMethod::Stored,
            checksum: member.crc32(),
        }))
    };
    indices.map(member).collect()
}

/// Whether it is what SciPy's `save_npz` writes.
pub(super) fn is_sparse(members: &[Arc<Member>]) -> bool {
    ["format", "shape", "data"].iter().all(|name| members.iter().any(|member| member.name == *name))
}

/// Its arrays as the tensors of a checkpoint.
pub(super) fn tensors(
    file: InputFile,
    members: &[Arc<Member>],
) -> Result<(Vec<Entry>, Vec<Store<'static>>)> {
    let (mut entries, mut stores) = (Vec::new(), vec![Store::File(file.into(), 0)]);
    for member in members {
        let (entry, header_bytes) = member.header(&mut member.bytes()?)?;
        let (store, offset) = if member.is_deflated {
            (stores.len(), 0)
        } else {
            (0, member.stored.start + header_bytes)
        };
        stores.extend(member.is_deflated.then(|| Store::Deflated(member.clone(), header_bytes)));
        entries.push(Entry { name: member.name.clone(), store, offset, ..entry });
    }
    Ok((entries, stores))
}

impl Member {
    pub fn place(&self) -> String {
        format!("{}, array {:?}", self.file.path.display(), self.name)
    }

    /// Its npy file.
    pub fn bytes(&self) -> Result<Box<dyn Read + Send>> {
        let bytes = self.file.stream(self.stored.clone())?;
        Ok(if self.is_deflated { Box::new(DeflateDecoder::new(bytes)) } else { Box::new(bytes) })
    }

    /// Reads the header from the start of its [`bytes`](Self::bytes), and gives its length too.
    pub fn header(&self, reader: &mut impl Read) -> Result<(Entry, u64)> {
        let (entry, header_bytes) =
            npy::read_entry(reader).map_err(|problem| invalid!("{}: {problem}", self.place()))?;
        let least =
            (header_bytes + entry.bytes()) / if self.is_deflated { MOST_COMPRESSION } else { 1 };
        require!(
            least <= self.stored.end.saturating_sub(self.stored.start),
            "{}: it claims more values than the file holds",
            self.place()
        );
        Ok((entry, header_bytes))
    }

    /// Appends its npy file.
    pub fn inflate(&self, into: &mut Spool) -> Result<()> {
        let (entry, header_bytes) = self.header(&mut self.bytes()?)?;
        let (mut reader, mut hasher, mut piece, len) = (
            self.bytes()?,
            crc32fast::Hasher::new(),
            vec![0; 1 << 18],
            header_bytes + entry.bytes(),
        );
        for start in (0..len).step_by(piece.len()) {
            piece.truncate((len - start) as usize);
            reader
                .read_exact(&mut piece)
                .map_err(|cause| invalid!("{}: it is damaged: {cause}", self.place()))?;
            hasher.update(&piece);
            into.append(&piece)?;
        }
        require!(hasher.finalize() == self.checksum, "{}: its checksum is wrong", self.place());
        Ok(())
    }
}
