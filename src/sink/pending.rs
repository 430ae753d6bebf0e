//! A file or a folder that is written under a temporary name beside its target, until it is committed.

use std::path::Path;

use super::{
    folder::PendingFolder,
    pending_file::PendingFile,
    target::{Sink, Target},
};
use crate::Result;

/// Dropping it removes what was written, and leaves the target as it was.
pub(crate) enum Pending {
    File(PendingFile),
    Folder(PendingFolder),
}

impl Sink {
    /// Makes its temporary file or folder, if it has one.
    pub(crate) fn pending(&self) -> Result<Option<Pending>> {
        Ok(match &self.target {
            Target::File(path) => Some(Pending::File(PendingFile::create(path)?)),
            Target::Folder(path) => Some(Pending::Folder(PendingFolder::create(path)?)),
            Target::Memory { .. } => None,
        })
    }
}

impl Pending {
    pub fn temporary(&self) -> &Path {
        match self {
            Self::File(file) => file.temporary(),
            Self::Folder(folder) => folder.temporary.path(),
        }
    }

    /// What it is to replace, with links followed.
    pub fn target(&self) -> &Path {
        match self {
            Self::File(file) => &file.target,
            Self::Folder(folder) => &folder.target,
        }
    }

    /// Its target as the user spelled it.
    pub(super) fn given_path(&self) -> &Path {
        match self {
            Self::File(file) => &file.path,
            Self::Folder(folder) => &folder.path,
        }
    }

    pub(super) fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_))
    }

    /// A file is its own only shard.
    pub(super) fn write(&self, shard: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        match self {
            Self::File(file) => file.write(offset, bytes),
            Self::Folder(folder) => folder.write(shard, offset, bytes),
        }
    }

    pub fn sync(&self) -> Result<()> {
        match self {
            Self::File(file) => file.sync(),
            Self::Folder(folder) => folder.sync(),
        }
    }
}
