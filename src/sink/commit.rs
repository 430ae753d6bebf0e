//! Puts all the files of a run in place, or else none.

use std::{fs, io, path::Path};

use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    io::Errno,
};

use super::{
    Pending,
    temporary::{MOST_TRIES, replace, sync_folder},
};
use crate::{Error, Result};

/// How one got to its place.
enum Move {
    /// The old one has the temporary name, and is dropped under it.
    Exchanged,
    New,
    /// The file system cannot exchange, so the old one is gone.
    Replaced,
}

fn exchange(one: &Path, other: &Path) -> Result<(), Errno> {
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)
}

/// Another run may make or move the target between the look at it and the rename.
fn put_in_place(pending: &Pending) -> io::Result<Move> {
    use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotFound};
    for _ in 1..MOST_TRIES {
        match try_to_put_in_place(pending) {
            Err(cause) if matches!(cause.kind(), AlreadyExists | DirectoryNotEmpty | NotFound) => {}
            outcome => return outcome,
        }
    }
    try_to_put_in_place(pending)
}

fn try_to_put_in_place(pending: &Pending) -> io::Result<Move> {
    let (temporary, target) = pending.paths();
    let old = match fs::metadata(target) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            return fs::rename(temporary, target).map(|()| Move::New);
        }
        old => old?,
    };
    if old.is_dir() != matches!(pending, Pending::Folder(_)) {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    match exchange(temporary, target) {
        Ok(()) => Ok(Move::Exchanged),
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::PERM) => {
            replace(temporary, target).map(|()| Move::Replaced)
        }
        Err(cause) => Err(cause.into()),
    }
}

/// Each must have been synced.
pub(crate) fn commit_all(all: Vec<Pending>) -> Result<()> {
    let mut moves = Vec::new();
    let outcome = all.iter().try_for_each(|pending| {
        put_in_place(pending).map(|it| moves.push(it)).map_err(Error::io(pending.given_path()))
    });
    for ((temporary, target), done) in all.iter().map(Pending::paths).zip(moves) {
        match (done, &outcome) {
            (Move::Exchanged, Err(_)) => _ = exchange(temporary, target),
            (Move::New, Err(_)) => _ = fs::rename(target, temporary),
            _ => {}
        }
        sync_folder(target.parent());
    }
    outcome
}
