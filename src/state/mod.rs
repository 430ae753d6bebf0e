//! A folder that carries outputs from one run to the next. It knows a program's names, and no job.

mod journal;
mod json_file;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use aggplan_planner::stored::StoredFormat;
use itertools::Itertools;
pub(crate) use journal::OpenRound;
pub use journal::Recovery;
use serde_json::json;

use crate::{
    Error, Program, Result, Source,
    error::{JobOption, diagnostic, invalid, require},
    sink::{Pending, PendingFile, temporary},
    source::{Content, Tensors},
};

const MANIFEST: &str = "state.json";
const FORMAT: StoredFormat = StoredFormat { kind: "aggplan state", version: 2 };

/// The state of a server optimizer, or of any program whose outputs are its next inputs.
/// See [`Job::state`](crate::Job::state).
///
/// The files of a run and its state are committed as one. The folder is locked until the last clone is dropped.
#[derive(Debug, Clone)]
pub struct StateFolder {
    folder: Arc<Folder>,
}

#[derive(Debug)]
struct Folder {
    path: PathBuf,
    recovery: Option<Recovery>,
    is_new: bool,
    lock: File,
    process: u32,
    /// The lock keeps other processes out, and this keeps out other runs of this one.
    is_in_use: AtomicBool,
}

/// One run's use of a folder, until it is dropped.
pub(crate) struct Turn {
    folder: Arc<Folder>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.folder.is_in_use.store(false, Ordering::Release);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // This removes only a folder that is empty.
        if self.is_new {
            let _ = fs::remove_dir(&self.path);
        }
        // Closing would leave it locked while a forked child has the descriptor.
        if self.process == std::process::id() {
            let _ = self.lock.unlock();
        }
    }
}

/// What a folder says of itself.
#[derive(Default, serde::Deserialize)]
struct Manifest {
    rounds: u64,
    /// The names of the outputs that it has.
    outputs: Vec<String>,
    /// The name of the program that wrote it, which version 1 lacks.
    program: Option<String>,
    /// The names of the stack's columns, if it was a table. Version 1 lacks them.
    #[serde(default)]
    columns: Vec<String>,
}

/// A recipe and a file of the same name count as one program, wherever the file is and however it is edited.
fn program_name(program: &Program) -> &str {
    let file = program.name().rsplit('/').next().unwrap_or_default();
    file.strip_suffix(".agg").unwrap_or(file)
}

/// Whether a name is that of an input and of an output.
pub(crate) fn is_fed_back(program: &Program, name: &str) -> bool {
    program.outputs().iter().any(|output| {
        output.name == name
            && program.inputs().iter().any(|it| it.name == name && it.kind == output.kind)
    })
}

fn fed_back(program: &Program) -> Vec<&str> {
    program
        .outputs()
        .iter()
        .map(|output| &*output.name)
        .filter(|name| is_fed_back(program, name))
        .sorted()
        .collect()
}

impl StateFolder {
    /// Opens or makes the folder, and first completes or undoes a round that was killed. That may replace
    /// the outputs of that round, so open the state before any source.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let given = folder.as_ref();
        let is_new = !given.exists();
        let path = fs::create_dir_all(given)
            .and_then(|()| given.canonicalize())
            .map_err(Error::io(given))?;
        let lock = File::open(&path).map_err(Error::io(given))?;
        lock.try_lock().map_err(|cause| match cause {
            fs::TryLockError::WouldBlock => {
                invalid!("{}: another run is using this state", given.display())
            }
            fs::TryLockError::Error(cause) => Error::io(given)(cause),
        })?;
        let recovery = journal::recover(&path)?;
        for entry in fs::read_dir(&path).map_err(Error::io(given))? {
            let entry = entry.map_err(Error::io(given))?.path();
            require!(
                temporary::is_temporary(&entry) || path.join(MANIFEST).exists(),
                "{}: it is not a state folder, and holds {:?}",
                given.display(),
                entry.file_name().unwrap_or_default()
            );
        }
        let process = std::process::id();
        let folder = Folder { path, recovery, is_new, lock, process, is_in_use: false.into() };
        Ok(Self { folder: folder.into() })
    }

    /// What [`open`](Self::open) did about a round that was killed.
    pub fn recovery(&self) -> Option<Recovery> {
        self.folder.recovery
    }

    /// The number of rounds that have finished.
    pub fn rounds(&self) -> Result<u64> {
        Ok(self.manifest()?.rounds)
    }

    /// The names of the columns of the last round's table. There are none if it had no table.
    pub(crate) fn columns(&self) -> Result<Vec<String>> {
        Ok(self.manifest()?.columns)
    }

    fn manifest(&self) -> Result<Manifest> {
        let path = self.folder.path.join(MANIFEST);
        let Some(file) = json_file::read(&path, FORMAT)? else { return Ok(Manifest::default()) };
        let needs_name = file["version"] != 1;
        serde_json::from_value::<Manifest>(file)
            .ok()
            .filter(|it| (1..u64::MAX).contains(&it.rounds))
            .filter(|it| it.program.is_some() || !needs_name)
            .ok_or_else(|| invalid!("{}: it is damaged", path.display()))
    }

    /// Two runs at once would each make the same round, so the second is refused.
    pub(crate) fn take_turn(&self) -> Result<Turn> {
        let was_in_use = self.folder.is_in_use.swap(true, Ordering::Acquire);
        require!(!was_in_use, "{}: another run is using this state", self.folder.path.display());
        Ok(Turn { folder: self.folder.clone() })
    }

    /// The files that are not outputs.
    pub(crate) fn own_files(&self) -> [PathBuf; 2] {
        [MANIFEST, journal::NAME].map(|name| self.folder.path.join(name))
    }

    pub(crate) fn file(&self, output: &str) -> PathBuf {
        self.folder.path.join(format!("{output}.safetensors"))
    }

    /// What the last round left for a program, by the names of its inputs. With `is_forced` it may take
    /// over the state of another program. An input that `is_given` otherwise is refused.
    pub(crate) fn inputs(
        &self,
        program: &Program,
        is_forced: bool,
        is_given: &dyn Fn(&str) -> bool,
    ) -> Result<BTreeMap<String, Tensors<'static>>> {
        // A rename of the last round may have failed.
        journal::recover(&self.folder.path)?;
        let manifest = self.manifest()?;
        self.check_fits(&manifest, program, is_forced)?;
        let folder = self.folder.path.display();
        let mut inputs = BTreeMap::new();
        for name in manifest.outputs {
            if is_given(&name) {
                return Err(
                    invalid!("`{name}` is given, but {folder} has it too").with_input(&name)
                );
            }
            let Content::Tensors(mut tensors) = Source::file(self.file(&name))?.content else {
                return Err(invalid!("{folder}: `{name}` is damaged").with_input(&name));
            };
            // An array has no name of its own, so it was stored under that of its output.
            if matches!(&tensors.parts[0].entries[..], [only] if only.name == name) {
                tensors.are_named = false;
                tensors.arrangement = None;
            }
            inputs.insert(name, tensors);
        }
        Ok(inputs)
    }

    /// Refuses a program that cannot go on from this state.
    fn check_fits(&self, manifest: &Manifest, program: &Program, is_forced: bool) -> Result<()> {
        let wanted = fed_back(program);
        let folder = self.folder.path.display();
        if wanted.is_empty() {
            return Err(Error::invalid(diagnostic!(
                JobOption::State,
                " needs a program with an output that has the name and the kind of an input"
            )));
        }
        if manifest.rounds > 0 && manifest.outputs != wanted {
            return Err(Error::invalid(diagnostic!(
                format!("{folder}: it holds {}, ", manifest.outputs.join(" and ")),
                format!("and this program needs {}; choose another ", wanted.join(" and ")),
                JobOption::State
            )));
        }
        let own = program_name(program);
        if let Some(owner) = &manifest.program
            && owner != own
            && !is_forced
        {
            return Err(Error::invalid(diagnostic!(
                format!(
                    "{folder}: it is the state of `{owner}`, and this is `{own}`; choose another "
                ),
                JobOption::State,
                ", or give ",
                JobOption::Force,
                " to take it over"
            )));
        }
        Ok(())
    }

    pub(crate) fn begin<'t>(
        &self,
        program: &Program,
        columns: &[String],
        temporaries: impl Iterator<Item = &'t Path>,
    ) -> Result<OpenRound<'_>> {
        let number = self.rounds()? + 1;
        let mut fields = json!({
            "rounds": number,
            "outputs": fed_back(program),
            "program": program_name(program),
        });
        if !columns.is_empty() {
            fields["columns"] = columns.into();
        }
        let text = json_file::text(FORMAT, fields);
        require!(
            text.len() as u64 <= json_file::MOST_BYTES,
            "{}: the names of the columns are over the limit of 4 MiB",
            self.folder.path.display()
        );
        let manifest = PendingFile::holding(&self.folder.path.join(MANIFEST), text.as_bytes())?;
        OpenRound::new(&self.folder.path, number, Pending::File(manifest), temporaries)
    }
}
