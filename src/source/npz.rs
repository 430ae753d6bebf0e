//! NumPy's npz: a zip of npy files, compressed or not.

use std::{
    io::{BufReader, Read},
    ops::Range,
    sync::Arc,
};

use flate2::read::DeflateDecoder;
use zip::ZipArchive;

use super::{
    Backing, Entry, InputFile, Part, Store,
    limits::{MOST_TENSORS, TOO_MANY_TENSORS},
    npy,
    part::Unreadable,
};
use crate::{
    Result,
    error::{invalid, require},
};

const PIECE_BYTES: usize = 64 << 10;
const STORED: u16 = 0;
const DEFLATED: u16 = 8;
/// Deflate shrinks nothing further.
const MOST_COMPRESSION: u64 = 1040;
/// Of all the compressed arrays of a checkpoint, which go to a temporary file.
const MOST_INFLATED_BYTES: u64 = 256 << 30;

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
    require!(zip.len() <= MOST_TENSORS, "{}: {TOO_MANY_TENSORS}", file.path.display());
    let indices = 0..zip.len();
    let member = |index| {
        let member = zip.by_index_raw(index).map_err(damaged)?;
        let (start, name) =
            (member.data_start().unwrap_or(0), String::from_utf8_lossy(member.name_raw()));
        // The crate names a method only if it is built to inflate it.
        #[expect(deprecated, reason = "nothing else gives the number of a method")]
        let method = member.compression().to_u16();
        require!(
            matches!(method, STORED | DEFLATED) && !member.encrypted(),
            "{}, array {name:?}: it is encrypted, or compressed in another way than by numpy.savez_compressed",
            file.path.display()
        );
        Ok(Arc::new(Member {
            file: shared.clone(),
            name: name.strip_suffix(".npy").unwrap_or(&name).into(),
            stored: start..start.saturating_add(member.compressed_size()).min(file.len),
            is_deflated: method == DEFLATED,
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
pub(super) fn checkpoint(file: InputFile, members: Vec<Arc<Member>>) -> Result<Part<'static>> {
    let (name, mut inflated) = (file.path.display().to_string(), 0);
    let (mut entries, mut stores) = (Vec::new(), vec![Store::File(file.into(), 0)]);
    let mut unreadable = Vec::new();
    let mut readable = Vec::new();
    for member in members {
        match npy::read_entry(&mut member.bytes()?) {
            Err(npy::Problem::NoNumbers(problem)) => {
                unreadable.push(Unreadable { name: member.name.clone(), problem });
            }
            _ => readable.push(member),
        }
    }
    for member in &readable {
        let (entry, header_bytes) = member.header(&mut member.bytes()?)?;
        inflated += if member.is_deflated { entry.bytes() } else { 0 };
        require!(
            inflated <= MOST_INFLATED_BYTES,
            "{name}: inflated, it is over the limit of 256 GiB"
        );
        let (store, offset) = if member.is_deflated {
            (stores.len(), 0)
        } else {
            (0, member.stored.start + header_bytes)
        };
        stores.extend(member.is_deflated.then(|| Store::Deflated(member.clone(), header_bytes)));
        entries.push(Entry { name: member.name.clone(), store, offset, ..entry });
    }
    readable.retain(|member| !member.is_deflated);
    Ok(Part {
        unverified: readable.into(),
        unreadable: unreadable.into(),
        ..Part::new(name, Backing::Stored(stores), entries.into())
    })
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

    /// Hands on its npy file in pieces, and fails at the end if the checksum is wrong.
    pub fn read_whole(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (entry, header_bytes) = self.header(&mut self.bytes()?)?;
        let (mut reader, mut hasher) = (self.bytes()?, crc32fast::Hasher::new());
        let (mut room, len) = ([0; PIECE_BYTES], header_bytes + entry.bytes());
        for start in (0..len).step_by(PIECE_BYTES) {
            let piece = &mut room[..(len - start).min(PIECE_BYTES as u64) as usize];
            reader
                .read_exact(piece)
                .map_err(|cause| invalid!("{}: it is damaged: {cause}", self.place()))?;
            hasher.update(piece);
            take(piece)?;
        }
        require!(hasher.finalize() == self.checksum, "{}: its checksum is wrong", self.place());
        Ok(())
    }
}
