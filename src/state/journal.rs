//! Makes the renames of a round one step.
//!
//! The journal lists a round's temporary files from its start. Once all are written and synced, it is replaced
//! by one that has their targets too. That rename decides: a round that is killed before it is undone, and one
//! that is killed after it is completed.

use std::{
    fmt,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::Path,
};

use aggplan_planner::stored::StoredFormat;
use serde_json::{Value, json};

use super::json_file;
use crate::{
    Error, Result,
    error::{JobOption, diagnostic, invalid, require},
    sink::{
        Pending, check_replaceable,
        temporary::{is_temporary, of_round, remove, replace, sync_folder},
        write_whole,
    },
    storage::is_folder,
};

pub(super) const NAME: &str = "journal.json";
const FORMAT: StoredFormat = StoredFormat { kind: "aggplan journal", version: 1 };

/// What was done about a round, of this number, that was killed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recovery {
    /// Its outputs and its state are now all in place.
    Completed(u64),
    /// Its outputs and its state are as they were before it.
    Undone(u64),
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completed(round) => write!(
                f,
                "round {round} was interrupted, and has now been completed; this run is one more"
            ),
            Self::Undone(round) => write!(f, "round {round} was interrupted, and has been undone"),
        }
    }
}

/// A round that has begun. Dropping it leaves the state as it was.
pub(crate) struct OpenRound<'s> {
    folder: &'s Path,
    pub number: u64,
    /// The state's own file as it is to be, until the round is decided.
    manifest: Option<Pending>,
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        let start = format!("{}: with ", path.display());
        Error::invalid(diagnostic!(start, JobOption::State, ", a path must be UTF-8"))
    })
}

/// What tells a file or a folder from last round's, and outlasts a rename.
fn marks(of: &Metadata) -> Value {
    let bytes = if of.is_file() { of.len() } else { 0 };
    json!({ "bytes": bytes, "inode": of.ino(), "modified": [of.mtime(), of.mtime_nsec()] })
}

/// Some file systems number their files anew, and a folder's time changes with what is in it.
fn is_same(listed: &Value, found: &Metadata) -> bool {
    let has_same = |key: &str| listed[key] == marks(found)[key];
    has_same("bytes") && (has_same("inode") || has_same("modified"))
}

impl<'s> OpenRound<'s> {
    pub(super) fn new<'t>(
        folder: &'s Path,
        number: u64,
        manifest: Pending,
        temporaries: impl Iterator<Item = &'t Path>,
    ) -> Result<Self> {
        let listed = |path: &Path| Ok(json!({ "temporary": text(path)? }));
        let files =
            temporaries.map(listed).chain([listed(manifest.temporary())]).collect::<Result<_>>()?;
        let round = Self { folder, number, manifest: Some(manifest) };
        round.write(false, files)?;
        Ok(round)
    }

    fn write(&self, is_decided: bool, files: Vec<Value>) -> Result<()> {
        let fields = json!({
            "round": self.number,
            "folder": text(self.folder)?,
            "decided": is_decided,
            "files": files,
        });
        write_whole(&self.folder.join(NAME), json_file::text(FORMAT, fields).as_bytes())
    }

    /// Decides the round, and then puts its outputs and its state in place. Each must have been synced.
    pub fn commit(mut self, pending: Vec<Pending>) -> Result<()> {
        let files = pending.iter().chain(&self.manifest).map(hand_over);
        self.write(true, files.collect::<Result<_>>()?)?;
        self.manifest = None;
        recover(self.folder).map(drop).map_err(|cause| {
            let number = self.number;
            Error::System(format!(
                "{cause}; round {number} is decided, and the next run with this state completes it"
            ))
        })
    }
}

impl Drop for OpenRound<'_> {
    fn drop(&mut self) {
        if self.manifest.is_some() {
            // If this fails, the next run does it.
            let _ = recover(self.folder);
        }
    }
}

/// Renames a file or a folder so that only the journal answers for it, and returns its entry there.
fn hand_over(pending: &Pending) -> Result<Value> {
    let target = pending.target();
    let temporary = of_round(pending.temporary());
    fs::rename(pending.temporary(), &temporary).map_err(Error::io(target))?;
    sync_folder(temporary.parent());
    let mut file = marks(&fs::metadata(&temporary).map_err(Error::io(target))?);
    file["temporary"] = text(&temporary)?.into();
    file["target"] = text(target)?.into();
    Ok(file)
}

/// Completes or undoes the round of a folder's journal, if it has one.
pub(super) fn recover(folder: &Path) -> Result<Option<Recovery>> {
    let path = folder.join(NAME);
    let Some(fields) = json_file::read(&path, FORMAT)? else { return Ok(None) };
    let round = fields["round"].as_u64().ok_or_else(|| damaged(&path))?;
    let is_decided = fields["decided"].as_bool().ok_or_else(|| damaged(&path))?;
    let is_here = fields["folder"] == text(folder)?;
    require!(
        is_here || !is_decided,
        "{}: round {round} was interrupted while this folder was {}; move it back to complete it",
        folder.display(),
        fields["folder"]
    );
    let files = fields["files"].as_array().ok_or_else(|| damaged(&path))?;
    let journal = Journal { path: &path, round, files };
    if is_decided {
        journal.complete()?;
    } else if is_here {
        // The files that a copy of the folder lists are those of the original, and are left alone.
        journal.undo()?;
    }
    fs::remove_file(&path).map_err(Error::io(&path))?;
    sync_folder(Some(folder));
    Ok(Some(if is_decided { Recovery::Completed(round) } else { Recovery::Undone(round) }))
}

fn damaged(journal: &Path) -> Error {
    invalid!("{}: it is damaged", journal.display())
}

/// A journal that was read.
struct Journal<'j> {
    path: &'j Path,
    round: u64,
    files: &'j [Value],
}

impl<'j> Journal<'j> {
    /// Only a name of ours is taken, so that a damaged journal cannot have another file removed.
    fn temporary(&self, file: &'j Value) -> Result<&'j Path> {
        let path = file["temporary"].as_str().map(Path::new);
        path.filter(|path| is_temporary(path)).ok_or_else(|| damaged(self.path))
    }

    fn target(&self, file: &'j Value) -> Result<&'j Path> {
        file["target"].as_str().map(Path::new).ok_or_else(|| damaged(self.path))
    }

    fn undo(&self) -> Result<()> {
        for file in self.files {
            let temporary = self.temporary(file)?;
            remove(temporary);
            remove(&of_round(temporary));
        }
        Ok(())
    }

    /// Nothing is moved until all are known to be there.
    fn complete(&self) -> Result<()> {
        for file in self.files {
            self.check(file)?;
        }
        for file in self.files {
            let target = self.target(file)?;
            replace(self.temporary(file)?, target).map_err(Error::io(target))?;
        }
        Ok(())
    }

    /// Refuses a file that is neither waiting nor in place, and a folder that may no longer be replaced.
    fn check(&self, file: &'j Value) -> Result<()> {
        let temporary = self.temporary(file)?;
        let target = self.target(file)?;
        let exists = |path: &Path| path.try_exists().map_err(Error::io(path));
        if exists(temporary)? {
            if file["bytes"] == 0 && is_folder(target)? {
                check_replaceable(target, target, Some(temporary))?;
            }
            return Ok(());
        }
        let is_in_place =
            exists(target)? && is_same(file, &fs::metadata(target).map_err(Error::io(target))?);
        require!(
            is_in_place,
            "{}: round {} was interrupted, and what it wrote for this is gone; put that back, \
            or remove {} to go on from files that may be of different rounds",
            target.display(),
            self.round,
            self.path.display()
        );
        Ok(())
    }
}
