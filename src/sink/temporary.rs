//! Temporary files and folders beside their targets: their names, and what becomes of those of a killed run.
//!
//! A run holds a lock on each of its own, which ends with its process. So one that can be locked is left over.

use std::{
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

const START: &str = ".aggplan-";
const END: &str = ".tmp";
/// The extension of a folder that has been moved out of the way.
const OLD: &str = "old.tmp";
/// The extension of what the journal of a state folder answers for.
const OF_ROUND: &str = "round.tmp";

/// Only a run with the same target clears one, since some network disks do not share their locks.
fn prefix(target: &Path) -> String {
    format!("{START}{:08x}-", crc32fast::hash(target.file_name().unwrap_or_default().as_bytes()))
}

pub(crate) fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(START) && name.ends_with(END)
}

/// The name under which it is safe from [`create`].
pub(crate) fn of_round(temporary: &Path) -> PathBuf {
    temporary.with_extension(OF_ROUND)
}

/// What cannot be removed only takes room.
pub(crate) fn remove(temporary: &Path) {
    let _ = fs::remove_file(temporary).or_else(|_| fs::remove_dir_all(temporary));
}

/// Clears what killed runs left for a target, and makes a temporary one. `make` gives it with a handle to lock.
pub(super) fn create<T>(
    target: &Path,
    make: impl Fn(&mut tempfile::Builder<'_, '_>, &Path) -> io::Result<(T, File)>,
) -> io::Result<(T, File)> {
    let (folder, prefix) = (target.parent().unwrap_or(Path::new(".")), prefix(target));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(&prefix) && name.ends_with(END) && !name.contains(".round.") {
            let _ = clear(&entry, target);
        }
    }
    loop {
        let (made, handle) = make(tempfile::Builder::new().prefix(&prefix).suffix(END), folder)?;
        // Another run may have cleared it before it was locked. Where nothing can be locked, none does.
        if handle.lock().is_err() || handle.metadata()?.nlink() > 0 {
            return Ok((made, handle));
        }
    }
}

fn clear(entry: &fs::DirEntry, target: &Path) -> io::Result<()> {
    let (path, kind) = (entry.path(), entry.file_type()?);
    if !kind.is_file() && !kind.is_dir() {
        return Ok(());
    }
    let handle = File::open(&path)?;
    handle.try_lock()?;
    if path.to_string_lossy().ends_with(&format!(".{OLD}")) && !target.try_exists()? {
        return fs::rename(path, target);
    }
    remove(&path);
    Ok(())
}

/// Puts a temporary file or folder in the place of its target, for good. After a kill it can be called again.
pub(crate) fn replace(temporary: &Path, target: &Path) -> io::Result<()> {
    let old = temporary.with_extension(OLD);
    if temporary.try_exists()? {
        if fs::metadata(temporary)?.is_dir() && target.try_exists()? {
            fs::rename(target, &old)?;
        }
        fs::rename(temporary, target).inspect_err(|_| drop(fs::rename(&old, target)))?;
    }
    sync_folder(target.parent());
    let _ = fs::remove_dir_all(old);
    Ok(())
}

/// Some file systems cannot sync a folder, and what was renamed is in place whatever happens now.
pub(crate) fn sync_folder(folder: Option<&Path>) {
    let _ = folder.map(|folder| File::open(folder)?.sync_all());
}
