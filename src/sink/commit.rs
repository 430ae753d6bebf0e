//! Puts finished files and folders in the places of their targets.
//!
//! [`commit`] puts all in place or, after an error, none. A kill can still leave only some in place. A run
//! with a state therefore lists them in a journal first, which it then completes with [`replace`].

use std::{fs, io, path::Path};

use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    io::Errno,
};

use super::{
    pending::Pending,
    pending_file::PendingFile,
    temporary::{MOST_TRIES, replace, sync_folder},
};
use crate::{Error, Result};

/// How one got to its place.
enum Move {
    /// The old one has the temporary name, and is dropped under it.
    Exchanged,
    New,
    /// The old one is gone.
    Replaced,
}

/// Each must have been synced.
pub(crate) fn commit(all: Vec<Pending>) -> Result<()> {
    let mut moves = Vec::new();
    let mut outcome = Ok(());
    for (position, pending) in all.iter().enumerate() {
        let is_last = position + 1 == all.len();
        match put_in_place(pending, is_last) {
            Ok(done) => moves.push(done),
            Err(cause) => {
                outcome = Err(Error::io(pending.given_path())(cause));
                break;
            }
        }
    }
    for (pending, done) in all.iter().zip(moves) {
        if outcome.is_err() {
            undo(pending, done);
        }
        sync_folder(pending.target().parent());
    }
    outcome
}

/// Replaces a file by one that has these bytes, or else leaves it as it was.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    commit(vec![Pending::File(PendingFile::holding(path, bytes)?)])
}

fn exchange(one: &Path, other: &Path) -> Result<(), Errno> {
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)
}

fn put_in_place(pending: &Pending, is_last: bool) -> io::Result<Move> {
    use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotFound};
    // Nothing can fail after the last, so its old file need not be kept, and a kill leaves none behind.
    if is_last && !pending.is_folder() {
        fs::rename(pending.temporary(), pending.target())?;
        return Ok(Move::Replaced);
    }
    // Another run may make or move the target between the look at it and the rename.
    for _ in 1..MOST_TRIES {
        match try_to_put_in_place(pending) {
            Err(cause) if matches!(cause.kind(), AlreadyExists | DirectoryNotEmpty | NotFound) => {}
            outcome => return outcome,
        }
    }
    try_to_put_in_place(pending)
}

fn try_to_put_in_place(pending: &Pending) -> io::Result<Move> {
    let temporary = pending.temporary();
    let target = pending.target();
    let old = match fs::metadata(target) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            fs::rename(temporary, target)?;
            return Ok(Move::New);
        }
        old => old?,
    };
    if old.is_dir() != pending.is_folder() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    match exchange(temporary, target) {
        Ok(()) => Ok(Move::Exchanged),
        // The file system cannot exchange.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::PERM) => {
            replace(temporary, target)?;
            Ok(Move::Replaced)
        }
        Err(cause) => Err(cause.into()),
    }
}

/// A failure here is not reported, since the one that made the undoing necessary is.
fn undo(pending: &Pending, done: Move) {
    match done {
        Move::Exchanged => _ = exchange(pending.temporary(), pending.target()),
        Move::New => _ = fs::rename(pending.target(), pending.temporary()),
        Move::Replaced => {}
    }
}
