//! Makes the renames of a round one step.
//!
//! The journal lists a round's temporary files from its start. Once all are written and synced, it is replaced
//! by one that has their targets too. That rename decides: a round that is killed before it is undone, and one
//! that is killed after it is completed.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use aggplan_planner::stored::StoredFormat;
use serde_json::{Value, json};

use super::{Recovery, read_json, write_json};
use crate::{
    Error, Result,
    error::{invalid, require},
    sink::{
        Pending, check_replaceable,
        temporary::{is_temporary, of_round, remove, replace, sync_folder},
    },
};

pub(super) const NAME: &str = "journal.json";
const FORMAT: StoredFormat = StoredFormat { kind: "aggplan journal", version: 1 };

/// A round that has begun. Dropping it leaves the state as it was.
pub(crate) struct OpenRound<'s> {
    folder: &'s Path,
    pub number: u64,
    /// The state's own file as it is to be, until the round is decided.
    manifest: Option<Pending>,
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| invalid!("{}: with --state, a path must be UTF-8", path.display()))
}

/// What tells a file or a folder from last round's, and outlasts a rename.
fn marks(of: &Metadata) -> Value {
    json!({ "bytes": if of.is_file() { of.len() } else { 0 }, "inode": of.ino(), "modified": [of.mtime(), of.mtime_nsec()] })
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
            temporaries.map(listed).chain([listed(manifest.paths().0)]).collect::<Result<_>>()?;
        let round = Self { folder, number, manifest: Some(manifest) };
        round.write(false, files).map(|()| round)
    }

    fn write(&self, is_decided: bool, files: Vec<Value>) -> Result<()> {
        let fields = json!({ "round": self.number, "folder": text(self.folder)?, "decided": is_decided, "files": files });
        write_json(&self.folder.join(NAME), FORMAT, fields)?.commit()
    }

    pub fn commit(mut self, pending: Vec<Pending>) -> Result<()> {
        let handed_over = |pending: &Pending| {
            let (own, target) = pending.paths();
            let temporary = of_round(own);
            fs::rename(own, &temporary).map_err(Error::io(target))?;
            sync_folder(temporary.parent());
            let mut file = marks(&fs::metadata(&temporary).map_err(Error::io(target))?);
            (file["temporary"], file["target"]) = (text(&temporary)?.into(), text(target)?.into());
            Ok(file)
        };
        let files = pending.iter().chain(&self.manifest).map(handed_over);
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
        // If this fails, the next run does it.
        let _ = self.manifest.as_ref().map(|_| recover(self.folder));
    }
}

/// Completes or undoes the round of a folder's journal, if it has one.
pub(super) fn recover(folder: &Path) -> Result<Option<Recovery>> {
    let path = folder.join(NAME);
    let Some(journal) = read_json(&path, FORMAT)? else { return Ok(None) };
    let (damaged, is_here) =
        (|| invalid!("{}: it is damaged", path.display()), journal["folder"] == text(folder)?);
    let (round, is_decided) = (
        journal["round"].as_u64().ok_or_else(damaged)?,
        journal["decided"].as_bool().ok_or_else(damaged)?,
    );
    require!(
        is_here || !is_decided,
        "{}: round {round} was interrupted while this folder was {}; move it back to complete it",
        folder.display(),
        journal["folder"]
    );
    let mut moves = Vec::new();
    for file in journal["files"].as_array().ok_or_else(damaged)?.iter().filter(|_| is_here) {
        let [temporary, target] =
            ["temporary", "target"].map(|key| file[key].as_str().map(PathBuf::from));
        let temporary = temporary.filter(|it| is_temporary(it)).ok_or_else(damaged)?;
        if !is_decided {
            remove(&temporary);
            remove(&of_round(&temporary));
            continue;
        }
        let target = target.ok_or_else(damaged)?;
        let exists = |path: &Path| path.try_exists().map_err(Error::io(path));
        if !exists(&temporary)? {
            require!(
                exists(&target)?
                    && is_same(file, &fs::metadata(&target).map_err(Error::io(&target))?),
                "{}: round {round} was interrupted, and what it wrote for this is gone; put that back, or remove {} to go on from files that may be of different rounds",
                target.display(),
                path.display()
            );
        } else if file["bytes"] == 0 && target.is_dir() {
            check_replaceable(&target, &target, Some(&temporary))?;
        }
        moves.push((temporary, target));
    }
    for (temporary, target) in moves {
        replace(&temporary, &target).map_err(Error::io(&target))?;
    }
    fs::remove_file(&path).map_err(Error::io(&path))?;
    sync_folder(Some(folder));
    Ok(Some(if is_decided { Recovery::Completed(round) } else { Recovery::Undone(round) }))
}
