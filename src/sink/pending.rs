//! A file that is written under a temporary name beside its target, synced, and then renamed.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use tempfile::NamedTempFile;

use crate::{Error, Result, error::require};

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
            use std::os::unix::fs::OpenOptionsExt;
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
        self.temporary
            .as_file()
            .write_all_at(bytes, offset)
            .map_err(|cause| Error::io(&self.path)(cause))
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
