//! Input files: read by position, and only while unchanged.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::lookup::exists;
use crate::{
    Error, Result,
    error::{invalid, require},
};

/// A file as it was when its header was read.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct InputFile {
    pub path: PathBuf,
    pub len: u64,
    inode: Option<u64>,
    modified: [i64; 2],
}

fn modified(metadata: &Metadata) -> [i64; 2] {
    [metadata.mtime(), metadata.mtime_nsec()]
}

/// The text of a file or a pipe that has at most so many bytes.
pub(crate) fn read_text(path: &Path, most_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes))
        .map_err(Error::io(path))?;
    require!(
        bytes.len() as u64 <= most_bytes,
        "{}: it is over the limit of {}",
        path.display(),
        aggplan_planner::Bytes(most_bytes)
    );
    String::from_utf8(bytes)
        .map_err(|cause| invalid!("{}: it is not UTF-8: {cause}", path.display()))
}

impl InputFile {
    /// Like [`read_text`], for a file that the user did not name, and that may be absent.
    pub fn text_if_any(path: &Path, most_bytes: u64) -> Result<Option<String>> {
        if !exists(path)? {
            return Ok(None);
        }
        // This refuses a pipe, which could make the read wait for ever.
        Self::open(path)?;
        read_text(path, most_bytes).map(Some)
    }

    pub fn open(path: &Path) -> Result<(Self, File)> {
        // Before opening, which would wait for ever on a pipe.
        let is_file = fs::metadata(path).map_err(Error::io(path))?.is_file();
        require!(is_file, "{}: this is not a regular file", path.display());
        let handle = File::open(path).map_err(Error::io(path))?;
        let metadata = handle.metadata().map_err(Error::io(path))?;
        let file = Self {
            path: path.into(),
            len: metadata.len(),
            inode: Some(metadata.ino()),
            modified: modified(&metadata),
        };
        Ok((file, handle))
    }

    /// Another machine has a working folder of its own, and may number the file otherwise.
    pub fn for_another_machine(&self) -> Result<Self> {
        Ok(Self {
            path: std::path::absolute(&self.path).map_err(Error::io(&self.path))?,
            inode: None,
            ..*self
        })
    }

    pub fn read(&self, handle: &File, offset: u64, into: &mut [u8]) -> Result<()> {
        handle.read_exact_at(into, offset).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof => self.problem("the file is truncated"),
            _ => Error::io(&self.path)(cause),
        })
    }

    pub fn problem(&self, what: impl std::fmt::Display) -> Error {
        invalid!("{}: {what}", self.path.display())
    }

    /// Some of its bytes, to be read in order.
    pub fn stream(&self, bytes: Range<u64>) -> Result<FileStream> {
        Ok(FileStream { file: self.clone().into(), handle: self.reopen()?.into(), rest: bytes })
    }

    pub fn reopen(&self) -> Result<File> {
        let handle = File::open(&self.path).map_err(Error::io(&self.path))?;
        self.verify(&handle)?;
        Ok(handle)
    }

    /// Fails if the file behind a handle is not the one whose header was read.
    pub(super) fn verify(&self, handle: &File) -> Result<()> {
        let now = handle.metadata().map_err(Error::io(&self.path))?;
        if self.is_as(&now) {
            Ok(())
        } else {
            Err(self.problem("the file changed after its header was read"))
        }
    }

    /// Whether its path still leads to the file whose header was read.
    pub fn is_unchanged(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|now| self.is_as(&now))
    }

    /// Waits until a further change would give it another time, since a file's clock moves in ticks.
    pub fn wait_for_next_tick(&self) {
        const LONGEST_TICK: Duration = Duration::from_millis(10);
        let written = fs::metadata(&self.path).and_then(|now| now.modified());
        if let Some(age) = written.ok().and_then(|time| time.elapsed().ok()) {
            std::thread::sleep(LONGEST_TICK.saturating_sub(age));
        }
    }

    fn is_as(&self, now: &Metadata) -> bool {
        now.len() == self.len
            && modified(now) == self.modified
            && self.inode.is_none_or(|inode| inode == now.ino())
    }
}

/// Some bytes of a file, in order. At their end it fails if the file has changed.
pub(crate) struct FileStream {
    pub file: Arc<InputFile>,
    handle: Arc<File>,
    rest: Range<u64>,
}

impl FileStream {
    /// Other bytes of the same file.
    #[cfg(feature = "parquet")]
    pub fn part(&self, bytes: Range<u64>) -> Self {
        Self { file: self.file.clone(), handle: self.handle.clone(), rest: bytes }
    }

    /// Some bytes of its file, in memory that is not zeroed first.
    #[cfg(feature = "parquet")]
    pub fn bytes_at(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        use rustix::{buffer::spare_capacity, io};
        let mut bytes = Vec::with_capacity(len.max(1));
        let read =
            io::retry_on_intr(|| io::pread(&self.handle, spare_capacity(&mut bytes), offset));
        let read = read.map_err(|cause| Error::io(&self.file.path)(cause.into()))?.min(len);
        // A read may end early.
        bytes.resize(len, 0);
        self.file.read(&self.handle, offset + read as u64, &mut bytes[read..])?;
        Ok(bytes)
    }

    pub fn verify(&self) -> Result<()> {
        self.file.verify(&self.handle)
    }
}

impl Read for FileStream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.rest.end.saturating_sub(self.rest.start).min(into.len() as u64);
        self.file
            .read(&self.handle, self.rest.start, &mut into[..len as usize])
            .map_err(io::Error::other)?;
        self.rest.start += len;
        if len == 0 {
            self.verify().map_err(io::Error::other)?;
        }
        Ok(len as usize)
    }
}
