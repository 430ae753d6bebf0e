//! The file `loop-N.state`: one line of JSON, then the bytes of each carried value, then the CRC-32 of all that.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use aggplan_aggregators::Buffer;
use aggplan_planner::stored::StoredFormat;
use crc32fast::Hasher;
use serde_json::Value as Json;

use crate::{
    Error, Result,
    error::{invalid, require},
    execute::ranges::{cut, len},
    prepare::RESUME_BYTES,
    sink::{Pending, PendingFile, commit},
    storage::InputFile,
};

const FORMAT: StoredFormat = StoredFormat { kind: "aggplan loop", version: 1 };
const MOST_HEADER_BYTES: u64 = 4 << 20;
const CHECKSUM_BYTES: u64 = 4;
/// Values are written and read in pieces, of which a plan has room for three.
pub(super) const PIECE_BYTES: u64 = RESUME_BYTES / 3;

pub(super) struct StateWriter {
    file: PendingFile,
    hasher: Hasher,
    len: u64,
}

impl StateWriter {
    pub fn new(path: &Path, header: Json) -> Result<Self> {
        let mut writer = Self { file: PendingFile::create(path)?, hasher: Hasher::new(), len: 0 };
        writer.append(format!("{}\n", FORMAT.stamp(header)).as_bytes())?;
        Ok(writer)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write(self.len, bytes)?;
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
        Ok(())
    }

    pub fn commit(self) -> Result<()> {
        self.file.write(self.len, &self.hasher.finalize().to_le_bytes())?;
        self.file.sync()?;
        commit(vec![Pending::File(self.file)])
    }
}

pub(super) struct StateReader<'p> {
    path: &'p Path,
    file: File,
    pub header: Json,
    /// That of the next value.
    offset: u64,
}

impl<'p> StateReader<'p> {
    /// Checks the whole file.
    pub fn open(path: &'p Path) -> Result<Self> {
        let name = path.display();
        let (InputFile { len: file_len, .. }, file) = InputFile::open(path)?;
        let mut line = Vec::new();
        BufReader::new((&file).take(MOST_HEADER_BYTES))
            .read_until(b'\n', &mut line)
            .map_err(Error::io(path))?;
        let header: Json = serde_json::from_slice(&line).unwrap_or_default();
        FORMAT.check(&header).map_err(|problem| invalid!("{name}: the saved state {problem}"))?;

        let mut reader = Self { path, file, header, offset: 0 };
        let mut hasher = Hasher::new();
        let mut piece = Buffer::default();
        for range in cut(0..file_len - CHECKSUM_BYTES, PIECE_BYTES) {
            reader.read(piece.reuse(len(&range)))?;
            hasher.update(&piece);
        }
        let mut checksum = [0; CHECKSUM_BYTES as usize];
        reader.read(&mut checksum)?;
        require!(
            hasher.finalize().to_le_bytes() == checksum,
            "{name}: the saved state is damaged: its checksum is wrong"
        );
        Ok(Self { offset: line.len() as u64, ..reader })
    }

    pub fn read(&mut self, into: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(into, self.offset).map_err(Error::io(self.path))?;
        self.offset += into.len() as u64;
        Ok(())
    }
}
