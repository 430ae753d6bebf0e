//! Matches the file names that people type to the files of a stack.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::{Result, error::invalid};

pub(super) struct Names<'n> {
    files: &'n [&'n str],
    keys: HashSet<String>,
}

/// From the file's own name up.
fn components(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit(['/', '\\']).filter(|part| !matches!(*part, "" | "."))
}

/// What all spellings of one file share: no folders, extension or letter case.
fn key(path: &str) -> String {
    let name = components(path).next().unwrap_or_default().to_lowercase();
    name.strip_suffix(".safetensors").or(name.strip_suffix(".npy")).unwrap_or(&name).into()
}

/// Greater for a better spelling of `file`, among those with its key.
fn likeness(file: &str, typed: &str) -> impl Ord + use<> {
    let pairs = || components(file).zip(components(typed));
    let folders = pairs().skip(1).take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
    let is_contradicted = folders + 1 < pairs().count();
    let is_whole = components(file).count() == components(typed).count();
    let same_case = pairs().filter(|(file, typed)| file.starts_with(typed)).count();
    (!is_contradicted, folders, is_whole, same_case)
}

impl<'n> Names<'n> {
    pub fn new(files: &'n [&'n str]) -> Self {
        Self { files, keys: files.iter().map(|file| key(file)).collect() }
    }

    pub fn may_match(&self, cell: &str) -> bool {
        self.keys.contains(&key(cell))
    }

    /// For each file, its position among these lines and names.
    pub fn find_in(&self, listed: &[(u64, &str)]) -> Result<Vec<usize>> {
        let by_key = (0..listed.len()).into_group_map_by(|&index| key(listed[index].1));
        let mut owners = HashMap::new();
        let find = |&file: &&'n str| {
            let candidates = by_key.get(&key(file)).into_iter().flatten().copied();
            match candidates.max_set_by_key(|&index| likeness(file, listed[index].1))[..] {
                [] => Err(invalid!("{file} is not listed")),
                [index] => match owners.insert(index, file).filter(|&other| other != file) {
                    Some(other) => Err(invalid!(
                        "line {} could be {other} or {file}; list each with its folder",
                        listed[index].0
                    )),
                    None => Ok(index),
                },
                [a, b, ..] => {
                    Err(invalid!("lines {} and {} could both be {file}", listed[a].0, listed[b].0))
                }
            }
        };
        self.files.iter().map(find).collect()
    }
}
