//! The file of a saved loop or a saved round: one line of JSON, then bytes, then the CRC-32 of all that.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use aggplan_aggregators::Buffer;
use aggplan_planner::stored::StoredFormat;
use crc32fast::Hasher;
use serde_json::Value as Json;

use super::{Pending, PendingFile, commit};
use crate::{
    Error, Result,
    error::{invalid, require},
    storage::InputFile,
};

const MOST_HEADER_BYTES: u64 = 4 << 20;
const CHECKSUM_BYTES: u64 = 4;
const PIECE_BYTES: u64 = 32 << 10;

pub(crate) struct StateWriter {
    file: PendingFile,
    hasher: Hasher,
    len: u64,
}

impl StateWriter {
    pub fn new(path: &Path, format: StoredFormat, header: Json) -> Result<Self> {
        let mut writer = Self { file: PendingFile::create(path)?, hasher: Hasher::new(), len: 0 };
        writer.append(format!("{}\n", format.stamp(header)).as_bytes())?;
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

pub(crate) struct StateReader {
    path: PathBuf,
    file: File,
    pub header: Json,
    /// That of the next value.
    offset: u64,
    /// That of the checksum.
    end: u64,
}

impl StateReader {
    /// Checks the whole file.
    pub fn open(path: &Path, format: StoredFormat) -> Result<Self> {
        let name = path.display();
        let (InputFile { len: file_len, .. }, file) = InputFile::open(path)?;
        let mut line = Vec::new();
        BufReader::new((&file).take(MOST_HEADER_BYTES))
            .read_until(b'\n', &mut line)
            .map_err(Error::io(path))?;
        let header: Json = serde_json::from_slice(&line).unwrap_or_default();
        format.check(&header).map_err(|problem| invalid!("{name}: the saved state {problem}"))?;

        let mut reader = Self {
            path: path.into(),
            file,
            header,
            offset: 0,
            end: file_len.saturating_sub(CHECKSUM_BYTES),
        };
        let mut hasher = Hasher::new();
        let mut piece = Buffer::default();
        while reader.bytes_left() > 0 {
            reader.read(piece.reuse(reader.bytes_left().min(PIECE_BYTES) as usize))?;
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

    pub fn bytes_left(&self) -> u64 {
        self.end.saturating_sub(self.offset)
    }

    pub fn read(&mut self, into: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(into, self.offset).map_err(Error::io(&self.path))?;
        self.offset += into.len() as u64;
        Ok(())
    }
}
