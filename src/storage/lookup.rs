//! What lies at a path. `Path::exists`, `is_dir` and `is_file` take a failure to look for a no, which would lose files silently.

use std::{
    fs::{self, FileType},
    io::{self, ErrorKind},
    path::Path,
};

use crate::{Error, Result};

fn is_absence(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Nothing, if nothing is there. Links are followed.
fn kind_at(path: &Path) -> Result<Option<FileType>> {
    match fs::metadata(path) {
        Ok(found) => Ok(Some(found.file_type())),
        Err(cause) if is_absence(&cause) => Ok(None),
        Err(cause) => Err(Error::io(path)(cause)),
    }
}

pub(crate) fn is_folder(path: &Path) -> Result<bool> {
    Ok(kind_at(path)?.is_some_and(|kind| kind.is_dir()))
}

pub(crate) fn is_file(path: &Path) -> Result<bool> {
    Ok(kind_at(path)?.is_some_and(|kind| kind.is_file()))
}

/// A link that leads nowhere exists.
pub(crate) fn exists(path: &Path) -> Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(_) => Ok(true),
        Err(cause) if is_absence(&cause) => Ok(false),
        Err(cause) => Err(Error::io(path)(cause)),
    }
}

/// For a caller that goes on to read the path, and so meets a failure that lasts.
pub(crate) fn may_exist(path: &Path) -> bool {
    exists(path).unwrap_or(true)
}
