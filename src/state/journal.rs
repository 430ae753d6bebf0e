//! Makes the renames of a round one step.
//!
//! The journal lists a round's temporary files from its start. Once all are written and synced, it is replaced
//! by one that has their targets too. That rename decides: a round that is killed before it is undone, and one
//! that is killed after it is completed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{Recovery, read_json, write_json};
use crate::{
    Error, Result,
    error::{invalid, require},
    sink::{Pending, is_temporary, replace, sync_folder},
};

const NAME: &str = "journal.json";
const KIND: &str = "aggplan journal";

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

/// That of a file, and 0 for a folder.
fn len(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|it| if it.is_file() { it.len() } else { 0 })
}

impl<'s> OpenRound<'s> {
    pub(super) fn new<'t>(
        folder: &'s Path,
        number: u64,
        manifest: Pending,
        temporaries: impl Iterator<Item = &'t Path>,
    ) -> Result<Self> {
        let files = temporaries
            .map(|path| Ok(json!({ "temporary": text(path)? })))
            .collect::<Result<_>>()?;
        let round = Self { folder, number, manifest: Some(manifest) };
        round.write(false, files).map(|()| round)
    }

    fn write(&self, is_decided: bool, files: Vec<Value>) -> Result<()> {
        let fields = json!({ "round": self.number, "folder": text(self.folder)?, "decided": is_decided, "files": files });
        write_json(&self.folder.join(NAME), KIND, fields)?.commit()
    }

    pub fn commit(mut self, mut pending: Vec<Pending>) -> Result<()> {
        let described = |pending: &Pending| {
            let (temporary, target) = pending.paths();
            sync_folder(temporary.parent());
            Ok(
                json!({ "temporary": text(temporary)?, "target": text(target)?, "bytes": len(temporary) }),
            )
        };
        self.write(
            true,
            pending.iter().chain(&self.manifest).map(described).collect::<Result<_>>()?,
        )?;
        pending.extend(self.manifest.take());
        pending.iter_mut().for_each(Pending::keep);
        recover(self.folder).map(drop)
    }
}

impl Drop for OpenRound<'_> {
    fn drop(&mut self) {
        // If it stays, the next run undoes a round of which nothing is left.
        let _ = self.manifest.as_ref().map(|_| fs::remove_file(self.folder.join(NAME)));
    }
}

/// Completes or undoes the round of a folder's journal, if it has one.
pub(super) fn recover(folder: &Path) -> Result<Option<Recovery>> {
    let path = folder.join(NAME);
    let Some(journal) = read_json(&path, KIND)? else { return Ok(None) };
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
    for file in journal["files"].as_array().ok_or_else(damaged)?.iter().filter(|_| is_here) {
        let [temporary, target] =
            ["temporary", "target"].map(|key| file[key].as_str().map(PathBuf::from));
        let temporary = temporary.filter(|it| is_temporary(it)).ok_or_else(damaged)?;
        if !is_decided {
            let _ = fs::remove_file(&temporary).or_else(|_| fs::remove_dir_all(&temporary));
            continue;
        }
        let target = target.ok_or_else(damaged)?;
        replace(&temporary, &target).map_err(Error::io(&target))?;
        require!(
            len(&target) == file["bytes"].as_u64(),
            "{}: round {round} was interrupted, and what it wrote for this is gone",
            target.display()
        );
    }
    fs::remove_file(&path).map_err(Error::io(&path))?;
    sync_folder(Some(folder));
    Ok(Some(if is_decided { Recovery::Completed(round) } else { Recovery::Undone(round) }))
}
