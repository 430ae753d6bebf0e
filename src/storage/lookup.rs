//! What lies at a path. `Path::is_dir` and `is_file` take a failure to look for a no, which would lose files silently.

use std::{
    fs::{self, FileType},
    io::ErrorKind,
    path::Path,
};

use crate::{Error, Result};

/// Nothing, if nothing is there. Links are followed.
fn kind_at(path: &Path) -> Result<Option<FileType>> {
    match fs::metadata(path) {
        Ok(found) => Ok(Some(found.file_type())),
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(cause) => Err(Error::io(path)(cause)),
    }
}

pub(crate) fn is_folder(path: &Path) -> Result<bool> {
    Ok(kind_at(path)?.is_some_and(|kind| kind.is_dir()))
}

pub(crate) fn is_file(path: &Path) -> Result<bool> {
    Ok(kind_at(path)?.is_some_and(|kind| kind.is_file()))
}
