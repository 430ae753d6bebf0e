//! Input files: read by position, within the limit on open files, and only while unchanged.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::{
    Error, Result,
    error::{invalid, require},
    runtime::descriptor_quota,
};

/// The limit is the process's, so the count is too.
static HELD_OPEN: AtomicUsize = AtomicUsize::new(0);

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
        let text = || Self::open(path).and_then(|_| read_text(path, most_bytes));
        Self::exists(path)?.then(text).transpose()
    }

    /// A link that leads nowhere exists, and a failure to look is no absence.
    pub fn exists(path: &Path) -> Result<bool> {
        match fs::symlink_metadata(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true).map_err(Error::io(path)),
        }
    }

    pub fn open(path: &Path) -> Result<(Self, File)> {
        // Before opening, which would wait for ever on a pipe.
        let is_file = fs::metadata(path).map_err(Error::io(path))?.is_file();
        require!(is_file, "{}: this is not a regular file", path.display());
        let handle = File::open(path).map_err(Error::io(path))?;
        let metadata = handle.metadata().map_err(Error::io(path))?;
        Ok((
            Self {
                path: path.into(),
                len: metadata.len(),
                inode: Some(metadata.ino()),
                modified: modified(&metadata),
            },
            handle,
        ))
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
        self.verify(&handle).map(|()| handle)
    }

    fn verify(&self, handle: &File) -> Result<()> {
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

/// At its end it fails if the file has changed.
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

/// The files of one input during one run. The first to be read stay open, as far as the quota goes,
/// and the others are opened for each block: on a repeated scan, replacing any would never pay.
pub(crate) struct OpenFiles {
    quota: usize,
    handles: Vec<OnceLock<Option<Held>>>,
    pub bytes_read: AtomicU64,
}

struct Held(File, Arc<InputFile>);

impl Drop for Held {
    fn drop(&mut self) {
        HELD_OPEN.fetch_sub(1, Relaxed);
    }
}

impl OpenFiles {
    pub fn new(files: usize) -> Self {
        let handles = (0..files).map(|_| OnceLock::new()).collect();
        Self { quota: descriptor_quota(), handles, bytes_read: AtomicU64::new(0) }
    }

    /// Fails if a file that stayed open was written to during the run.
    pub fn verify(&self) -> Result<()> {
        self.handles
            .iter()
            .filter_map(|held| held.get()?.as_ref())
            .try_for_each(|Held(handle, file)| file.verify(handle))
    }
}

/// The reads of one block from one part. A file that cannot stay open is opened once for all those in a row.
pub(super) struct Visit<'v> {
    files: &'v OpenFiles,
    open: Option<(usize, &'v Arc<InputFile>, File)>,
    bytes_read: u64,
}

impl<'v> Visit<'v> {
    pub fn new(files: &'v OpenFiles) -> Self {
        Self { files, open: None, bytes_read: 0 }
    }

    pub fn read(
        &mut self,
        (index, file): (usize, &'v Arc<InputFile>),
        offset: u64,
        into: &mut [u8],
    ) -> Result<()> {
        self.bytes_read += into.len() as u64;
        match (self.files.handles[index].get(), &self.open) {
            (Some(Some(Held(handle, _))), _) => file.read(handle, offset, into),
            (_, Some((open, _, handle))) if *open == index => file.read(handle, offset, into),
            _ => {
                self.close()?;
                file.read(&self.open.insert((index, file, file.reopen()?)).2, offset, into)
            }
        }
    }

    fn close(&mut self) -> Result<()> {
        let Some((index, file, handle)) = self.open.take() else { return Ok(()) };
        file.verify(&handle)?;
        self.files.handles[index].get_or_init(|| {
            let claim = |held| (held < self.files.quota).then_some(held + 1);
            HELD_OPEN.fetch_update(Relaxed, Relaxed, claim).ok().map(|_| Held(handle, file.clone()))
        });
        Ok(())
    }

    pub fn end(mut self) -> Result<()> {
        if self.bytes_read > 0 {
            self.files.bytes_read.fetch_add(self.bytes_read, Relaxed);
        }
        self.close()
    }
}
