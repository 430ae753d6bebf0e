//! A folder that carries outputs from one run to the next.

mod journal;

use std::{
    collections::BTreeMap,
    fmt,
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
use serde_json::{Value, json};

use crate::{
    Error, Program, Result, Source,
    error::{JobOption, diagnostic, invalid, require},
    sink::{Pending, PendingFile, temporary},
    source::{Content, Tensors},
    storage::InputFile,
};

const MANIFEST: &str = "state.json";
const FORMAT: StoredFormat = StoredFormat { kind: "aggplan state", version: 2 };
const MOST_JSON_BYTES: u64 = 4 << 20;

/// The state of a server optimizer, or of any program whose outputs are its next inputs. See [`Job::state`](crate::Job::state).
///
/// The files of a run and its state are committed as one. The folder is locked until the last clone is dropped.
#[derive(Debug, Clone)]
pub struct StateFolder(Arc<Folder>);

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
pub(crate) struct Turn(Arc<Folder>);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.is_in_use.store(false, Ordering::Release);
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // This removes only a folder that is empty.
        let _ = self.is_new.then(|| fs::remove_dir(&self.path));
        // Closing would leave it locked while a forked child has the descriptor.
        let _ = (self.process == std::process::id()).then(|| self.lock.unlock());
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
}

/// A recipe and a file of the same name count as one program, wherever the file is and however it is edited.
fn program_name(program: &Program) -> &str {
    let file = program.name().rsplit('/').next().unwrap_or_default();
    file.strip_suffix(".agg").unwrap_or(file)
}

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

fn read_json(path: &Path, format: StoredFormat) -> Result<Option<Value>> {
    let Some(text) = InputFile::text_if_any(path, MOST_JSON_BYTES)? else { return Ok(None) };
    let file = serde_json::from_str(&text).unwrap_or_default();
    format.check(&file).map_err(|problem| invalid!("{}: it {problem}", path.display()))?;
    Ok(Some(file))
}

/// The file is synced, and left to be committed.
fn write_json(path: &Path, format: StoredFormat, fields: Value) -> Result<PendingFile> {
    PendingFile::holding(path, format!("{:#}\n", format.stamp(fields)).as_bytes())
}

impl StateFolder {
    /// Opens or makes the folder, and first completes or undoes a round that was killed. That may replace
    /// the outputs of that round, so open the state before any source.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let (given, is_new) = (folder.as_ref(), !folder.as_ref().exists());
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
        Ok(Self(Arc::new(Folder {
            path,
            recovery,
            is_new,
            lock,
            process: std::process::id(),
            is_in_use: false.into(),
        })))
    }

    /// What [`open`](Self::open) did about a round that was killed.
    pub fn recovery(&self) -> Option<Recovery> {
        self.0.recovery
    }

    /// The number of rounds that have finished.
    pub fn rounds(&self) -> Result<u64> {
        Ok(self.manifest()?.rounds)
    }

    fn manifest(&self) -> Result<Manifest> {
        let path = self.0.path.join(MANIFEST);
        let Some(file) = read_json(&path, FORMAT)? else { return Ok(Manifest::default()) };
        let needs_name = file["version"] != 1;
        serde_json::from_value::<Manifest>(file)
            .ok()
            .filter(|it| (1..u64::MAX).contains(&it.rounds))
            .filter(|it| it.program.is_some() || !needs_name)
            .ok_or_else(|| invalid!("{}: it is damaged", path.display()))
    }

    /// Two runs at once would each make the same round, so the second is refused.
    pub(crate) fn take_turn(&self) -> Result<Turn> {
        let was_in_use = self.0.is_in_use.swap(true, Ordering::Acquire);
        require!(!was_in_use, "{}: another run is using this state", self.0.path.display());
        Ok(Turn(self.0.clone()))
    }

    /// The files that are not outputs.
    pub(crate) fn own_files(&self) -> [PathBuf; 2] {
        [MANIFEST, journal::NAME].map(|name| self.0.path.join(name))
    }

    pub(crate) fn file(&self, output: &str) -> PathBuf {
        self.0.path.join(format!("{output}.safetensors"))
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
        journal::recover(&self.0.path)?;
        let manifest = self.manifest()?;
        self.check_fits(&manifest, program, is_forced)?;
        let folder = self.0.path.display();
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
        let folder = self.0.path.display();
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
        temporaries: impl Iterator<Item = &'t Path>,
    ) -> Result<OpenRound<'_>> {
        let number = self.rounds()? + 1;
        let manifest = write_json(
            &self.0.path.join(MANIFEST),
            FORMAT,
            json!({ "rounds": number, "outputs": fed_back(program), "program": program_name(program) }),
        )?;
        OpenRound::new(&self.0.path, number, Pending::File(manifest), temporaries)
    }
}
