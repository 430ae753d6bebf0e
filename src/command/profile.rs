//! The machine profile that `aggplan calibrate` saves for later runs.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
};

use super::Result;
use crate::{Error, Machine, Runtime, sink::PendingFile, storage::read_text};

const MOST_BYTES: u64 = 1 << 20;

/// Where the XDG specification puts a user's settings.
fn saved_path() -> Option<PathBuf> {
    let folder = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(folder.or_else(|| Some(env::home_dir()?.join(".config")))?.join("aggplan/machine.json"))
}

fn read(path: &Path) -> Result<Machine> {
    let machine = Machine::from_json(&read_text(path, MOST_BYTES)?);
    Ok(machine
        .map_err(|cause| format!("{}: {cause}", path.display()))?
        .named(path.to_string_lossy()))
}

/// The profile in the file that is given, or else the saved one, or else the built-in one.
pub fn machine(given: Option<&Path>) -> Result<Machine> {
    match (given, saved_path().filter(|path| given.is_none() && path.exists())) {
        (Some(path), _) => read(path),
        (_, Some(path)) => read(&path)
            .map_err(|cause| format!("{cause}; delete it, or run `aggplan calibrate`").into()),
        (None, None) => Ok(Machine::default()),
    }
}

pub fn calibrate(runtime: &Runtime, output: Option<PathBuf>, out: &mut impl Write) -> Result<()> {
    let path = match output {
        Some(path) => path,
        None => {
            let path =
                saved_path().ok_or("there is no home folder for the profile; give --output")?;
            path.parent()
                .iter()
                .try_for_each(|it| fs::create_dir_all(it).map_err(Error::io(it)))?;
            path
        }
    };
    // A place that cannot be written is refused before the work.
    drop(PendingFile::create(&path)?);
    let text = runtime.calibrate()?.to_json();
    PendingFile::holding(&path, text.as_bytes())?.commit()?;
    super::tell("note", &format_args!("the profile is in {}", path.display()));
    Ok(out.write_all(text.as_bytes())?)
}
