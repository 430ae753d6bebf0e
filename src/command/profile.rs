//! The machine profile that `aggplan calibrate` saves for later runs.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::console::tell;
use crate::{
    Error, Machine, Result, Runtime,
    error::invalid,
    sink::{PendingFile, write_whole},
    storage::read_text,
};

const MOST_BYTES: u64 = 1 << 20;

/// Where the XDG specification puts a user's settings.
fn saved_path() -> Option<PathBuf> {
    let folder = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(folder.or_else(|| Some(env::home_dir()?.join(".config")))?.join("aggplan/machine.json"))
}

fn read(path: &Path) -> Result<Machine> {
    let machine = Machine::from_json(&read_text(path, MOST_BYTES)?)
        .map_err(|cause| invalid!("{}: {cause}", path.display()))?;
    Ok(machine.named(path.to_string_lossy()))
}

/// The profile in the file that is given, or else the saved one, or else the built-in one.
pub fn machine(given: Option<&Path>) -> Result<Machine> {
    if let Some(path) = given {
        return read(path);
    }
    match saved_path() {
        Some(path) if path.exists() => {
            read(&path).map_err(|cause| invalid!("{cause}; delete it, or run `aggplan calibrate`"))
        }
        _ => Ok(Machine::default()),
    }
}

/// Measures the machine, writes its profile to `output` or else saves it, and returns its text.
pub fn calibrate(runtime: &Runtime, output: Option<PathBuf>) -> Result<String> {
    let path = match output {
        Some(path) => path,
        None => {
            let no_home = || invalid!("there is no home folder for the profile; give --output");
            let path = saved_path().ok_or_else(no_home)?;
            if let Some(folder) = path.parent() {
                fs::create_dir_all(folder).map_err(Error::io(folder))?;
            }
            path
        }
    };
    // A place that cannot be written is refused before the work.
    drop(PendingFile::create(&path)?);
    let text = runtime.calibrate()?.to_json();
    write_whole(&path, text.as_bytes())?;
    tell("note", &format_args!("the profile is in {}", path.display()));
    Ok(text)
}
