//! A file that is written under a temporary name beside its target, synced, and then renamed.

use std::{
    fs::{self, File, Permissions},
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use tempfile::NamedTempFile;

use crate::{Error, Result, error::require};

/// The disk gets a file in pieces of this size while the job goes on, so the last sync is short.
const WINDOW_BYTES: u64 = 1 << 20;

/// Dropping it removes the temporary file, and leaves the target as it was.
pub(crate) struct PendingFile {
    /// As the user spelled it.
    path: PathBuf,
    target: PathBuf,
    temporary: NamedTempFile,
}

/// The file that `path` leads to. Links are written through, as a plain write would.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Some(folder.canonicalize().ok()?.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.into())
}

pub(crate) fn check_distinct<'p>(paths: impl Iterator<Item = &'p Path>) -> Result<()> {
    match paths.duplicates_by(|path| resolved(path)).next() {
        Some(path) => {
            Err(crate::error::invalid!("{}: two outputs go to this file", path.display()))
        }
        None => Ok(()),
    }
}

impl PendingFile {
    pub fn create(path: &Path) -> Result<Self> {
        let (target, old) = (resolved(path), fs::metadata(path).ok());
        require!(
            old.as_ref().is_none_or(fs::Metadata::is_file),
            "{}: this is not a regular file",
            path.display()
        );
        let folder = target.parent().unwrap_or(Path::new("."));
        // A new file gets the permissions of any other, and a replaced one keeps its own.
        let permissions =
            old.as_ref().map_or(Permissions::from_mode(0o666), fs::Metadata::permissions);
        let create = |temporary: &Path| {
            File::options()
                .write(true)
                .create_new(true)
                .mode(permissions.mode() & 0o777)
                .open(temporary)
        };
        let temporary =
            tempfile::Builder::new().prefix(".aggplan-").suffix(".tmp").make_in(folder, create);
        let temporary = temporary.map_err(Error::io(path))?;
        if old.is_some() {
            temporary.as_file().set_permissions(permissions).map_err(Error::io(path))?;
        }
        Ok(Self { path: path.into(), target, temporary })
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let file = self.temporary.as_file();
        file.write_all_at(bytes, offset).map_err(|cause| Error::io(&self.path)(cause))?;
        // One window behind, where the other threads are done too.
        let (from, to) = (offset / WINDOW_BYTES, (offset + bytes.len() as u64) / WINDOW_BYTES);
        start_writeback(
            file,
            from.saturating_sub(1) * WINDOW_BYTES..to.saturating_sub(1) * WINDOW_BYTES,
        );
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        self.temporary.as_file().sync_all().map_err(Error::io(&self.path))
    }

    /// Replaces the target. Call [`sync`](Self::sync) first.
    pub fn commit(self) -> Result<()> {
        self.temporary
            .persist(&self.target)
            .map_err(|failure| Error::io(&self.path)(failure.error))?;
        // The new file is in place whatever happens now, and some file systems cannot sync a folder.
        let _ = self.target.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

/// On Linux this advice starts writing dirty pages without waiting, and leaves them cached.
#[cfg(target_os = "linux")]
fn start_writeback(file: &File, bytes: Range<u64>) {
    if let Some(len) = std::num::NonZeroU64::new(bytes.end - bytes.start) {
        let _ = rustix::fs::fadvise(file, bytes.start, Some(len), rustix::fs::Advice::DontNeed);
    }
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &File, _: Range<u64>) {}
