//! The records of a stream that were read ahead. A usual sample stays in memory, and more goes to a file.

use std::{fs::File, os::unix::fs::FileExt, path::PathBuf};

use crate::{Error, Result};

const MEMORY_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Kept {
    /// Whether the stream has no further record.
    pub has_ended: bool,
    /// Where the file is made. Without a folder, all stays in memory.
    pub folder: Option<PathBuf>,
    records: Vec<Vec<u8>>,
    memory_bytes: usize,
    /// The later records, each after its length.
    file: Option<File>,
    file_bytes: u64,
}

/// How far the records in memory, and those in the file, have been read.
#[derive(Default)]
pub(super) struct Cursor {
    index: usize,
    offset: u64,
}

impl Kept {
    pub fn push(&mut self, record: Vec<u8>) -> Result<()> {
        let folder = match &self.folder {
            Some(folder) if self.memory_bytes > MEMORY_BYTES => folder,
            _ => {
                self.memory_bytes += record.len();
                self.records.push(record);
                return Ok(());
            }
        };
        let file = match self.file.take() {
            Some(file) => file,
            None => tempfile::tempfile_in(folder).map_err(Error::io(folder))?,
        };
        let framed = [&(record.len() as u64).to_ne_bytes()[..], &record].concat();
        self.file.insert(file).write_all_at(&framed, self.file_bytes).map_err(Error::io(folder))?;
        self.file_bytes += framed.len() as u64;
        Ok(())
    }

    pub fn is_at_end(&self, cursor: &Cursor) -> bool {
        cursor.index == self.records.len() && cursor.offset == self.file_bytes
    }

    pub fn next(&self, cursor: &mut Cursor) -> Result<Option<Vec<u8>>> {
        if let Some(record) = self.records.get(cursor.index) {
            cursor.index += 1;
            return Ok(Some(record.clone()));
        }
        let (Some(file), Some(folder)) = (&self.file, &self.folder) else { return Ok(None) };
        if self.is_at_end(cursor) {
            return Ok(None);
        }
        let mut len = [0; 8];
        file.read_exact_at(&mut len, cursor.offset).map_err(Error::io(folder))?;
        let mut record = vec![0; u64::from_ne_bytes(len) as usize];
        file.read_exact_at(&mut record, cursor.offset + 8).map_err(Error::io(folder))?;
        cursor.offset += 8 + record.len() as u64;
        Ok(Some(record))
    }
}
