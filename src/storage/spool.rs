//! Temporary bytes: in memory up to a limit, and beyond that in a file without a name.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use aggplan_planner::Location;

use crate::{Error, Result, storage::zeroed_words};

pub(crate) struct Spool {
    folder: PathBuf,
    /// The most bytes that stay in memory.
    room: u64,
    len: u64,
    /// All its bytes, while there is no file.
    words: Vec<u64>,
    file: Option<File>,
    /// The last bytes, which the file does not have yet.
    tail: Vec<u8>,
}

impl Spool {
    /// What it holds beside its room while it is written, and what a [`reader`](Self::reader) does.
    pub const BUFFER_BYTES: u64 = 32 << 10;

    /// An empty spool, which moves to a file in `folder` once it has more than `room` bytes.
    pub fn new(room: u64, folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            room,
            len: 0,
            words: Vec::new(),
            file: None,
            tail: Vec::new(),
        }
    }

    /// A spool of so many zero bytes, in a file in `folder` if the location is the disk, and else in memory.
    pub fn zeroed(bytes: u64, location: Location, folder: &Path) -> Result<Self> {
        if location != Location::Disk {
            return Ok(Self {
                len: bytes,
                words: zeroed_words(bytes)?,
                ..Self::new(bytes, folder)
            });
        }
        let file = tempfile::tempfile_in(folder).map_err(Error::io(folder))?;
        file.set_len(bytes).map_err(Error::io(folder))?;
        Ok(Self { len: bytes, file: Some(file), ..Self::new(0, folder) })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn location(&self) -> Location {
        if self.file.is_some() { Location::Disk } else { Location::Memory }
    }

    pub fn memory_bytes(&self) -> u64 {
        8 * self.words.len() as u64
    }

    pub fn in_memory(&self) -> Option<&[u8]> {
        if self.file.is_some() {
            return None;
        }
        Some(&bytemuck::cast_slice(&self.words)[..self.len as usize])
    }

    pub fn in_memory_mut(&mut self) -> Option<&mut [u8]> {
        if self.file.is_some() {
            return None;
        }
        Some(&mut bytemuck::cast_slice_mut(&mut self.words)[..self.len as usize])
    }

    /// Moves all its bytes to a file or to memory.
    pub fn move_to(&mut self, location: Location) -> Result<()> {
        if location == Location::Disk {
            return self.spill();
        }
        let mut loaded = Self::zeroed(self.len, location, &self.folder)?;
        self.read_at(0, loaded.in_memory_mut().expect("it is in memory"))?;
        *self = loaded;
        Ok(())
    }

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_at(self.len, bytes)
    }

    /// Bytes that are appended may stay unreadable until the next [`flush`](Self::flush).
    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let end = offset + bytes.len() as u64;
        let is_short_append = offset == self.len && (bytes.len() as u64) < Self::BUFFER_BYTES / 2;
        if self.file.is_none() && end <= self.room {
            if self.words.is_empty() {
                self.words = zeroed_words(self.room)?;
            }
            let all: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words);
            all[offset as usize..end as usize].copy_from_slice(bytes);
        } else if is_short_append {
            self.append_to_tail(bytes)?;
        } else {
            self.spill()?;
            self.write_file(offset, bytes)?;
        }
        self.len = self.len.max(end);
        Ok(())
    }

    fn append_to_tail(&mut self, bytes: &[u8]) -> Result<()> {
        let is_full = (self.tail.len() + bytes.len()) as u64 > Self::BUFFER_BYTES;
        if self.file.is_none() || is_full {
            self.spill()?;
        }
        self.tail.reserve_exact(Self::BUFFER_BYTES as usize - self.tail.len());
        self.tail.extend_from_slice(bytes);
        Ok(())
    }

    fn write_file(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        file.write_all_at(bytes, offset).map_err(Error::io(&self.folder))
    }

    /// Moves all that is in memory to the file.
    pub fn spill(&mut self) -> Result<()> {
        if self.file.is_none() {
            self.file = Some(tempfile::tempfile_in(&self.folder).map_err(Error::io(&self.folder))?);
            let words = std::mem::take(&mut self.words);
            self.write_file(0, &bytemuck::cast_slice(&words)[..self.len as usize])?;
        }
        self.flush()
    }

    /// Makes all that was written readable.
    pub fn flush(&mut self) -> Result<()> {
        self.write_file(self.len - self.tail.len() as u64, &self.tail)?;
        self.tail.clear();
        Ok(())
    }

    /// Ends the writing, and frees the room that was not used.
    pub fn sealed(mut self) -> Result<Arc<Self>> {
        self.flush()?;
        self.words.truncate(self.len.div_ceil(8) as usize);
        self.words.shrink_to_fit();
        Ok(Arc::new(Self { tail: Vec::new(), ..self }))
    }

    pub fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match &self.file {
            Some(file) => file.read_exact_at(into, offset).map_err(Error::io(&self.folder))?,
            None => into.copy_from_slice(
                &bytemuck::cast_slice(&self.words)[offset as usize..][..into.len()],
            ),
        }
        Ok(())
    }

    /// Also counts the bytes, if they come from the file.
    pub fn read_counted(&self, offset: u64, into: &mut [u8], bytes_read: &AtomicU64) -> Result<()> {
        if self.file.is_some() {
            bytes_read.fetch_add(into.len() as u64, Relaxed);
        }
        self.read_at(offset, into)
    }

    pub fn reader(&self) -> SpoolReader<'_> {
        let capacity = Self::BUFFER_BYTES.min(self.len) as usize;
        SpoolReader { bytes: BufReader::with_capacity(capacity, Cursor { spool: self, offset: 0 }) }
    }

    /// Appends a string that [`SpoolReader::string`] reads.
    pub fn append_string(&mut self, string: &[u8]) -> Result<()> {
        self.append(&(string.len() as u32).to_ne_bytes())?;
        self.append(string)
    }
}

impl std::fmt::Debug for Spool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Spool({} bytes in {})", self.len, self.location())
    }
}

struct Cursor<'s> {
    spool: &'s Spool,
    offset: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = (self.spool.len - self.offset).min(into.len() as u64);
        self.spool.read_at(self.offset, &mut into[..len as usize]).map_err(io::Error::other)?;
        self.offset += len;
        Ok(len as usize)
    }
}

/// Reads a spool from its start.
pub(crate) struct SpoolReader<'s> {
    bytes: BufReader<Cursor<'s>>,
}

impl SpoolReader<'_> {
    pub fn read(&mut self, into: &mut [u8]) -> Result<()> {
        let folder = &self.bytes.get_ref().spool.folder;
        self.bytes
            .read_exact(into)
            .map_err(|cause| cause.downcast().unwrap_or_else(Error::io(folder)))
    }

    pub fn string(&mut self, into: &mut Vec<u8>) -> Result<()> {
        let mut len = [0; 4];
        self.read(&mut len)?;
        into.resize(u32::from_ne_bytes(len) as usize, 0);
        self.read(into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zeroed_spool_keeps_its_length_wherever_it_is() {
        for location in [Location::Memory, Location::Disk] {
            let mut spool = Spool::zeroed(5, location, &std::env::temp_dir()).unwrap();
            spool.write_at(2, &[7, 8]).unwrap();
            let mut bytes = [1; 5];
            spool.read_at(0, &mut bytes).unwrap();
            assert_eq!(bytes, [0, 0, 7, 8, 0]);
            assert_eq!(spool.len(), 5);
            assert_eq!(spool.in_memory().is_some(), location == Location::Memory);
        }
    }
}
