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

use super::{Json, PIECE_BYTES, cut};
use crate::{
    Error, Result,
    error::{invalid, require},
    sink::{Pending, PendingFile, commit},
    storage::InputFile,
};

const FORMAT: StoredFormat = StoredFormat { kind: "aggplan loop", version: 1 };
const MOST_HEADER_BYTES: u64 = 4 << 20;

pub(super) struct Writer {
    file: PendingFile,
    hasher: Hasher,
    len: u64,
}

impl Writer {
    pub fn new(path: &Path, header: Json) -> Result<Self> {
        let mut writer = Self { file: PendingFile::create(path)?, hasher: Hasher::new(), len: 0 };
        writer.append(format!("{}\n", FORMAT.stamp(header)).as_bytes()).map(|()| writer)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
        self.file.write(self.len - bytes.len() as u64, bytes)
    }

    pub fn commit(self) -> Result<()> {
        self.file.write(self.len, &self.hasher.finalize().to_le_bytes())?;
        self.file.sync()?;
        commit(vec![Pending::File(self.file)])
    }
}

/// Checks a whole file. Returns it, its header, and where the values start.
pub(super) fn read(path: &Path) -> Result<(File, Json, u64)> {
    let name = path.display();
    let ((InputFile { len, .. }, file), mut line) = (InputFile::open(path)?, Vec::new());
    BufReader::new((&file).take(MOST_HEADER_BYTES))
        .read_until(b'\n', &mut line)
        .map_err(Error::io(path))?;
    let header: Json = serde_json::from_slice(&line).unwrap_or_default();
    FORMAT.check(&header).map_err(|problem| invalid!("{name}: the saved state {problem}"))?;
    let (mut hasher, mut piece, mut checksum) = (Hasher::new(), Buffer::default(), [0; 4]);
    for range in cut(0..len - 4, PIECE_BYTES) {
        file.read_exact_at(piece.reuse((range.end - range.start) as usize), range.start)
            .map_err(Error::io(path))?;
        hasher.update(&piece);
    }
    file.read_exact_at(&mut checksum, len - 4).map_err(Error::io(path))?;
    require!(
        hasher.finalize().to_le_bytes() == checksum,
        "{name}: the saved state is damaged: its checksum is wrong"
    );
    Ok((file, header, line.len() as u64))
}
