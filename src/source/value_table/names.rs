//! Matches the file names that people type to the files of a stack.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::{Result, error::invalid};

/// Folders further up than this tell no files apart.
const MOST_COMPONENTS: usize = 8;

pub(super) struct Names<'n> {
    files: &'n [&'n str],
    keys: HashSet<String>,
}

/// From the file's own name up.
fn components(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).take(MOST_COMPONENTS)
}

/// What all spellings of one file share: no folders, extension or letter case.
fn key(path: &str) -> String {
    let name = components(path).next().unwrap_or_default().to_lowercase();
    [".safetensors", ".fcv1", ".npy", ".npz"]
        .iter()
        .find_map(|extension| name.strip_suffix(extension))
        .unwrap_or(&name)
        .into()
}

/// The key, and then the key with one more folder each time.
fn endings(path: &str) -> Vec<String> {
    let mut folders = components(path).skip(1);
    std::iter::successors(Some(key(path)), |ending| {
        Some(format!("{}/{ending}", folders.next()?.to_lowercase()))
    })
    .collect()
}

impl<'n> Names<'n> {
    pub fn new(files: &'n [&'n str]) -> Self {
        Self { files, keys: files.iter().map(|file| key(file)).collect() }
    }

    pub fn may_match(&self, cell: &str) -> bool {
        self.keys.contains(&key(cell))
    }

    /// For each file, its position among these lines and names.
    pub fn find_in(
        &self,
        listed: &[(u64, &str)],
        input: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<usize>> {
        let named = || (0..listed.len()).filter(|&index| self.may_match(listed[index].1));
        let spelled = named()
            .filter_map(|index| Some((endings(listed[index].1).pop()?, index)))
            .into_group_map();
        let ending_in = named().flat_map(|index| {
            endings(listed[index].1).into_iter().map(move |ending| (ending, index))
        });
        let (ending_in, mut owners, mut elsewhere) =
            (ending_in.into_group_map(), HashMap::new(), None);
        let find = |&file: &&'n str| {
            // The same path, then one that has more folders, then one that has fewer.
            let endings = endings(file);
            let whole = &endings[endings.len() - 1];
            let fitting = spelled.get(whole).or(ending_in.get(whole));
            let fitting =
                fitting.or_else(|| endings.iter().rev().find_map(|ending| spelled.get(ending)));
            let lines =
                fitting.or_else(|| endings.iter().rev().find_map(|ending| ending_in.get(ending)));
            let same_case = |&index: &usize| {
                components(file)
                    .zip(components(listed[index].1))
                    .filter(|(file, typed)| file.starts_with(typed))
                    .count()
            };
            let index = match lines.into_iter().flatten().copied().max_set_by_key(same_case)[..] {
                [] => return Err(invalid!("{file} is not listed")),
                [index] => index,
                [a, b, ..] => {
                    return Err(invalid!(
                        "lines {} and {} could both be {file}",
                        listed[a].0,
                        listed[b].0
                    ));
                }
            };
            if let Some(other) = owners.insert(index, file).filter(|&other| other != file) {
                return Err(invalid!(
                    "line {} could be {other} or {file}; list each with its folder",
                    listed[index].0
                ));
            }
            elsewhere = elsewhere.or(fitting.is_none().then_some((listed[index].1, file)));
            Ok(index)
        };
        let found = self.files.iter().map(find).collect();
        warnings.extend(elsewhere.map(|(typed, file)| {
            format!("`{input}` lists {typed:?}, in another folder; it is taken for {file}")
        }));
        found
    }
}
