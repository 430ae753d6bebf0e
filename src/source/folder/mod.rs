//! Finds the files of a table in its folder. Each entry is data, or is known to hold none, or is an error.

mod logs;
mod names;

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::formats::{Holds, InputFormat};
use crate::{
    Error, Result,
    error::{JobOption, diagnostic, invalid, require},
    storage::is_folder,
    table::{Compression, Partition},
    tensors,
};

const MOST_FILES: usize = 1_000_000;
const MOST_NOTICES: usize = 3;

/// A file of rows below a table's folder.
pub(super) struct FoundFile {
    pub path: PathBuf,
    pub partitions: Vec<Partition>,
}

/// What is known of the folders of one input.
#[derive(Default)]
pub(super) struct Folders {
    /// Those that were given and those that links lead to, without links in their paths.
    pub roots: Vec<PathBuf>,
    pub notices: Vec<String>,
    /// The path by which each file and folder was reached, by its path without links.
    reached: HashMap<PathBuf, PathBuf>,
}

fn real_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(Error::io(path))
}

fn sorted_names(folder: &Path) -> Result<Vec<OsString>> {
    let entries = fs::read_dir(folder).map_err(Error::io(folder))?;
    let names = entries.map_ok(|entry| entry.file_name());
    let mut names: Vec<_> = names.try_collect().map_err(Error::io(folder))?;
    names.sort_by_cached_key(|name| (names::natural_key(name), name.clone()));
    Ok(names)
}

impl Folders {
    /// The files below a folder, in their natural order. A `format` overrides their extensions.
    pub fn files(&mut self, root: &Path, format: Option<InputFormat>) -> Result<Vec<FoundFile>> {
        let real = real_path(root)?;
        // One partition of such a table has dead files too.
        for outer in real.ancestors().skip(1) {
            logs::check_has_no_log(outer)?;
        }
        self.roots.push(real.clone());
        let mut paths = Vec::new();
        self.walk(root, real, &mut paths)?;
        check_formats(root, &paths, format)?;
        check_no_compressed_copy(&paths)?;
        paths.into_iter().map(|path| found(root, path)).collect()
    }

    /// Refuses a file that was given by name, if one of the folders holds it too.
    pub fn check_lack(&self, file: &Path) -> Result<()> {
        if self.reached.is_empty() {
            return Ok(());
        }
        self.check_is_new(file, &real_path(file)?)
    }

    /// Frees what only the search needed.
    pub fn finished(self) -> Self {
        Self { reached: HashMap::new(), ..self }
    }

    fn check_is_new(&self, path: &Path, real: &Path) -> Result<()> {
        let Some(earlier) = self.reached.get(real) else { return Ok(()) };
        Err(invalid!(
            "{}: it is also reached as {}, so its rows would count twice",
            path.display(),
            earlier.display()
        ))
    }

    fn reach(&mut self, path: &Path, real: PathBuf) -> Result<()> {
        self.check_is_new(path, &real)?;
        require!(
            self.reached.len() < MOST_FILES,
            "{}: its table is over the limit of 1,000,000 files and folders",
            path.display()
        );
        self.reached.insert(real, path.into());
        Ok(())
    }

    fn walk(&mut self, folder: &Path, real: PathBuf, files: &mut Vec<PathBuf>) -> Result<()> {
        self.reach(folder, real.clone())?;
        logs::check_has_no_log(folder)?;
        for name in sorted_names(folder)? {
            let path = folder.join(&name);
            let text = name.to_string_lossy();
            if names::is_hidden(&text) {
                self.pass_over(folder, &text)?;
                continue;
            }
            // A partition's value may end like a marker.
            if names::is_marker(&text) && !(text.contains('=') && is_folder(&path)?) {
                continue;
            }
            let metadata = fs::metadata(&path).map_err(Error::io(&path))?;
            let is_link = fs::symlink_metadata(&path).map_err(Error::io(&path))?.is_symlink();
            let real = if is_link { real_path(&path)? } else { real.join(&name) };
            if metadata.is_dir() {
                if is_link {
                    self.roots.push(real.clone());
                }
                self.walk(&path, real, files)?;
            } else if metadata.len() > 0 || !metadata.is_file() {
                self.reach(&path, real)?;
                files.push(path);
            }
        }
        Ok(())
    }

    /// Leaves out a hidden entry, with a note if someone may have meant it as data.
    fn pass_over(&mut self, folder: &Path, name: &str) -> Result<()> {
        if name.starts_with("_committed_") {
            return logs::check_commit(folder, name);
        }
        let path = folder.join(name);
        let may_be_data = name.starts_with('_') && (is_folder(&path)? || is_table(&path));
        if may_be_data && self.notices.len() < MOST_NOTICES {
            self.notices.push(format!("{} is left out, as its name starts with _", path.display()));
        }
        Ok(())
    }
}

fn is_table(path: &Path) -> bool {
    InputFormat::of_path(path).is_some_and(|format| matches!(format.holds(), Holds::Table(_)))
}

fn check_formats(root: &Path, files: &[PathBuf], format: Option<InputFormat>) -> Result<()> {
    if let Some(format) = format {
        let is_of_table = matches!(format.holds(), Holds::Table(_));
        return if is_of_table && !files.is_empty() { Ok(()) } else { Err(no_rows(root)) };
    }
    let Some(stray) = files.iter().find(|file| !is_table(file)) else {
        return if files.is_empty() { Err(no_rows(root)) } else { Ok(()) };
    };
    if files.iter().any(|file| !is_table(file) && InputFormat::of_path(file).is_some()) {
        return Err(no_rows(root));
    }
    Err(Error::invalid(diagnostic!(
        format!("{}: its extension tells no format of a table; ", stray.display()),
        format!("move it out of {}, start its name with _, or give ", root.display()),
        JobOption::InputFormat
    )))
}

fn no_rows(root: &Path) -> Error {
    tensors::folder::no_weights(root)
}

/// `gzip -k` and `zstd` leave the file that they compressed.
fn check_no_compressed_copy(files: &[PathBuf]) -> Result<()> {
    let mut plain_paths = HashSet::new();
    for file in files {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let plain = file.with_file_name(Compression::split(&name).0);
        if let Some(plain) = plain_paths.replace(plain) {
            return Err(invalid!(
                "{}: {} is there in another form too, so its rows would count twice; remove one",
                file.display(),
                plain.display()
            ));
        }
    }
    Ok(())
}

fn found(root: &Path, path: PathBuf) -> Result<FoundFile> {
    let folders = path.parent().and_then(|folder| folder.strip_prefix(root).ok());
    let partitions = Partition::all_of(folders.unwrap_or(Path::new("")))
        .map_err(|error| error.within(path.display().to_string()))?;
    Ok(FoundFile { path, partitions })
}
