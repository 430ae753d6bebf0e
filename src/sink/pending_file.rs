//! A file that is written under a temporary name beside its target.

use std::{
    fs::{self, File, Permissions},
    io,
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::TempPath;

use super::temporary;
use crate::{Error, Result, error::require};

/// The disk gets a file in pieces of this size while the job goes on, so the last sync is short.
const WRITEBACK_BYTES: u64 = 1 << 20;
/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Dropping it removes the temporary file, and leaves the target as it was.
pub(crate) struct PendingFile {
    /// As the user spelled it.
    pub(super) path: PathBuf,
    pub(super) target: PathBuf,
    temporary: TempPath,
    handle: File,
}

/// The file that `path` leads to. Links are written through, as a plain write would.
pub(super) fn resolved(path: &Path) -> PathBuf {
    let followed = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let in_folder = || {
        let end = std::iter::successors(Some(path.into()), followed).take(MOST_LINKS).last()?;
        let folder =
            end.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Some(folder.canonicalize().ok()?.join(end.file_name()?))
    };
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.into())
}

/// Writes some bytes, and has the disk start on those that came before them.
pub(super) fn write_ahead(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, offset)?;
    // One piece behind, where the other threads are done too.
    let behind = |position: u64| (position / WRITEBACK_BYTES).saturating_sub(1) * WRITEBACK_BYTES;
    start_writeback(file, behind(offset)..behind(offset + bytes.len() as u64));
    Ok(())
}

impl PendingFile {
    pub fn create(path: &Path) -> Result<Self> {
        let target = resolved(path);
        let old = fs::metadata(path).ok();
        require!(
            old.as_ref().is_none_or(fs::Metadata::is_file),
            "{}: this is not a regular file",
            path.display()
        );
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
        let made = temporary::create(&target, |builder, folder| {
            let (handle, temporary) = builder.make_in(folder, create)?.into_parts();
            Ok(Some((temporary, handle)))
        });
        let (temporary, handle) = made.map_err(Error::io(path))?;
        if old.is_some() {
            handle.set_permissions(permissions).map_err(Error::io(path))?;
        }
        Ok(Self { path: path.into(), target, temporary, handle })
    }

    /// One that has these bytes, and is synced.
    pub fn holding(path: &Path, bytes: &[u8]) -> Result<Self> {
        let file = Self::create(path)?;
        file.write(0, bytes)?;
        file.sync()?;
        Ok(file)
    }

    pub fn temporary(&self) -> &Path {
        &self.temporary
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        write_ahead(&self.handle, offset, bytes).map_err(|cause| Error::io(&self.path)(cause))
    }

    pub(super) fn appender(&self) -> Appender<'_> {
        Appender { file: self, len: 0 }
    }

    pub fn sync(&self) -> Result<()> {
        self.handle.sync_all().map_err(Error::io(&self.path))
    }
}

/// Writes a file from its start.
pub(super) struct Appender<'a> {
    file: &'a PendingFile,
    len: u64,
}

impl io::Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(self.len, bytes).map_err(io::Error::other)?;
        self.len += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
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
