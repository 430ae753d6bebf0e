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
/// How often a step is tried that another run with the same target can spoil.
pub(super) const MOST_TRIES: usize = 1000;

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

/// Clears what killed runs left for a target, and makes a temporary one. `make` gives it with a handle
/// to lock, or nothing if it was gone before it could be opened.
pub(super) fn create<T: AsRef<Path>>(
    target: &Path,
    make: impl Fn(&mut tempfile::Builder<'_, '_>, &Path) -> io::Result<Option<(T, File)>>,
) -> io::Result<(T, File)> {
    let folder = target.parent().unwrap_or(Path::new("."));
    let prefix = prefix(target);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(&prefix) && name.ends_with(END) && !name.contains(".round.") {
            let _ = clear(&entry, target);
        }
    }
    // Until it is locked, a new one looks left over, so another run may clear it.
    for _ in 0..MOST_TRIES {
        let made = make(tempfile::Builder::new().prefix(&prefix).suffix(END), folder)?;
        // Where nothing can be locked, nothing is cleared.
        if let Some((made, handle)) = made
            && (handle.lock().is_err() || is_at(&handle, made.as_ref()))
        {
            return Ok((made, handle));
        }
    }
    Err(io::Error::other("its temporary file is removed as soon as it is made"))
}

/// Whether an open file or folder is still the one that a path leads to.
pub(super) fn is_at(handle: &File, path: &Path) -> bool {
    match (handle.metadata(), fs::metadata(path)) {
        (Ok(open), Ok(named)) => open.dev() == named.dev() && open.ino() == named.ino(),
        _ => false,
    }
}

fn clear(entry: &fs::DirEntry, target: &Path) -> io::Result<()> {
    let path = entry.path();
    let kind = entry.file_type()?;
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
            // An earlier try may have moved one away before another run filled its place.
            remove(&old);
            fs::rename(target, &old)?;
        }
        if let Err(cause) = fs::rename(temporary, target) {
            let _ = fs::rename(&old, target);
            return Err(cause);
        }
    }
    sync_folder(target.parent());
    let _ = fs::remove_dir_all(old);
    Ok(())
}

/// Some file systems cannot sync a folder, and what was renamed is in place whatever happens now.
pub(crate) fn sync_folder(folder: Option<&Path>) {
    if let Some(folder) = folder
        && let Ok(handle) = File::open(folder)
    {
        let _ = handle.sync_all();
    }
}
