//! Keeps input files open between reads, within the process's limit on open files.

use std::{
    fs::File,
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use super::InputFile;
use crate::{Result, runtime::descriptor_quota};

/// The limit is the process's, so the count is too.
static HELD_OPEN: AtomicUsize = AtomicUsize::new(0);

/// The files of one input during one run. The first to be read stay open, as far as the quota goes,
/// and the others are opened for each block: on a repeated scan, replacing any would never pay.
pub(crate) struct OpenFiles {
    /// For each file that has been read, its handle unless the quota was used up.
    handles: Vec<OnceLock<Option<HeldFile>>>,
    pub bytes_read: AtomicU64,
}

/// A file that counts against the quota until it is dropped.
struct HeldFile {
    file: Arc<InputFile>,
    handle: File,
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        HELD_OPEN.fetch_sub(1, Relaxed);
    }
}

impl OpenFiles {
    pub fn new(files: usize) -> Self {
        let handles = (0..files).map(|_| OnceLock::new()).collect();
        Self { handles, bytes_read: AtomicU64::new(0) }
    }

    /// Fails if a file that stayed open was written to during the run.
    pub fn verify(&self) -> Result<()> {
        for held in self.handles.iter().filter_map(|held| held.get()?.as_ref()) {
            held.file.verify(&held.handle)?;
        }
        Ok(())
    }

    /// Has the system start to read some bytes of a file, if that is open.
    pub fn ask_ahead(&self, index: usize, bytes: Range<u64>) {
        if let Some(Some(held)) = self.handles[index].get() {
            start_reading(&held.handle, bytes);
        }
    }

    /// Keeps a file open, if the quota allows one more.
    fn hold(&self, file: &Arc<InputFile>, handle: File) -> Option<HeldFile> {
        let one_more = |held| (held < descriptor_quota()).then_some(held + 1);
        HELD_OPEN.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(HeldFile { file: file.clone(), handle })
    }
}

/// Linux takes this advice for only so many bytes at a time as it reads ahead by itself.
#[cfg(target_os = "linux")]
fn start_reading(file: &File, bytes: Range<u64>) {
    const STEP: u64 = 128 << 10;
    for start in bytes.clone().step_by(STEP as usize) {
        let len = std::num::NonZeroU64::new(STEP.min(bytes.end - start));
        let _ = rustix::fs::fadvise(file, start, len, rustix::fs::Advice::WillNeed);
    }
}

#[cfg(not(target_os = "linux"))]
fn start_reading(_: &File, _: Range<u64>) {}

/// The reads of one block from one part. A file that cannot stay open is opened once for all those in a row.
pub(crate) struct Visit<'v> {
    files: &'v OpenFiles,
    open: Option<VisitedFile<'v>>,
    bytes_read: u64,
}

struct VisitedFile<'v> {
    index: usize,
    file: &'v Arc<InputFile>,
    handle: File,
}

impl<'v> Visit<'v> {
    pub fn new(files: &'v OpenFiles) -> Self {
        Self { files, open: None, bytes_read: 0 }
    }

    /// `index` is the file's place among those of its input.
    pub fn read(
        &mut self,
        index: usize,
        file: &'v Arc<InputFile>,
        offset: u64,
        into: &mut [u8],
    ) -> Result<()> {
        self.bytes_read += into.len() as u64;
        if let Some(Some(held)) = self.files.handles[index].get() {
            return file.read(&held.handle, offset, into);
        }
        if let Some(open) = &self.open
            && open.index == index
        {
            return file.read(&open.handle, offset, into);
        }
        self.close()?;
        let open = self.open.insert(VisitedFile { index, file, handle: file.reopen()? });
        file.read(&open.handle, offset, into)
    }

    fn close(&mut self) -> Result<()> {
        let Some(VisitedFile { index, file, handle }) = self.open.take() else { return Ok(()) };
        file.verify(&handle)?;
        self.files.handles[index].get_or_init(|| self.files.hold(file, handle));
        Ok(())
    }

    pub fn end(mut self) -> Result<()> {
        if self.bytes_read > 0 {
            self.files.bytes_read.fetch_add(self.bytes_read, Relaxed);
        }
        self.close()
    }
}
