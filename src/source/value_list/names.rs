//! Matches the file names that people type to the files of a stack.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use itertools::Itertools;

use crate::{
    Result,
    error::invalid,
    source::formats::{Holds, InputFormat},
};

/// Folders further up than this tell no files apart.
const MOST_COMPONENTS: usize = 8;

/// A name as a list has it.
pub(super) struct ListedName {
    pub line: u64,
    pub path: String,
}

/// The files of a stack.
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
    let holds_tensors = |format: InputFormat| !matches!(format.holds(), Holds::Table(_));
    match name.rsplit_once('.') {
        Some((stem, _)) if InputFormat::of_path(Path::new(&name)).is_some_and(holds_tensors) => {
            stem.into()
        }
        _ => name,
    }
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

    pub fn len(&self) -> usize {
        self.files.len()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// For each file, its position among the listed names.
    pub fn find_in(
        &self,
        listed: &[&ListedName],
        input: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<usize>> {
        let index = Index::new(listed);
        let mut found = Vec::with_capacity(self.files.len());
        let mut owners = HashMap::new();
        let mut of_other_folder = None;
        for (row, &file) in (0..).zip(self.files) {
            let endings = endings(file);
            let fitting = index.fitting(&endings);
            let candidates =
                fitting.or_else(|| index.in_other_folders(&endings)).unwrap_or_default();
            let position =
                closest_in_case(file, candidates, listed).map_err(|error| error.with_row(row))?;
            let ListedName { line, path } = listed[position];
            if let Some(other) = owners.insert(position, file)
                && other != file
            {
                return Err(invalid!(
                    "line {line} could be {other} or {file}; list each with its folder"
                ));
            }
            if fitting.is_none() {
                of_other_folder.get_or_insert_with(|| {
                    format!("`{input}` lists {path:?}, in another folder; it is taken for {file}")
                });
            }
            found.push(position);
        }
        warnings.extend(of_other_folder);
        Ok(found)
    }
}

/// The positions of listed names, by their [`endings`].
#[derive(Default)]
struct Index {
    /// By the longest ending alone.
    spelled: HashMap<String, Vec<usize>>,
    ending_in: HashMap<String, Vec<usize>>,
}

impl Index {
    fn new(listed: &[&ListedName]) -> Self {
        let mut index = Self::default();
        for (position, name) in listed.iter().enumerate() {
            let endings = endings(&name.path);
            index.spelled.entry(endings[endings.len() - 1].clone()).or_default().push(position);
            for ending in endings {
                index.ending_in.entry(ending).or_default().push(position);
            }
        }
        index
    }

    /// The names with the same path as a file, or else with more folders, or else with fewer.
    fn fitting(&self, endings: &[String]) -> Option<&[usize]> {
        let whole = endings.last()?;
        let with_fewer = || endings.iter().rev().find_map(|ending| self.spelled.get(ending));
        self.spelled.get(whole).or(self.ending_in.get(whole)).or_else(with_fewer).map(Vec::as_slice)
    }

    /// The names that share the longest ending with a file.
    fn in_other_folders(&self, endings: &[String]) -> Option<&[usize]> {
        endings.iter().rev().find_map(|ending| self.ending_in.get(ending)).map(Vec::as_slice)
    }
}

/// The one candidate that agrees with a file in the letter case of the most components.
fn closest_in_case(file: &str, candidates: &[usize], listed: &[&ListedName]) -> Result<usize> {
    let agreeing = |&position: &usize| {
        let pairs = components(file).zip(components(&listed[position].path));
        pairs.filter(|(own, typed)| own.starts_with(typed)).count()
    };
    match candidates.iter().copied().max_set_by_key(agreeing)[..] {
        [] => Err(invalid!("{file} is not listed")),
        [position] => Ok(position),
        [one, other, ..] => Err(invalid!(
            "lines {} and {} could both be {file}",
            listed[one].line,
            listed[other].line
        )),
    }
}
