//! Models that are named as on the Hugging Face Hub, and found in its local cache. Nothing is downloaded.
//!
//! The cache has a folder `models--ORG--NAME` for each. In it, `refs/BRANCH` holds a commit, and
//! `snapshots/COMMIT/` has the files of that commit that were downloaded.

use std::{
    env,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::names_in;
use crate::{
    Error, Result,
    error::invalid,
    storage::{InputFile, may_exist},
};

const DEFAULT_REVISION: &str = "main";
/// The variables that may say where the cache is, each with the path from there. The first that is set counts.
const CACHE_VARIABLES: [(&str, &str); 4] = [
    ("HF_HUB_CACHE", ""),
    ("HUGGINGFACE_HUB_CACHE", ""),
    ("HF_HOME", "hub"),
    ("XDG_CACHE_HOME", "huggingface/hub"),
];
/// As git abbreviates a commit.
const LEAST_COMMIT_DIGITS: usize = 7;
const MOST_REF_BYTES: u64 = 1024;
/// Of the endings with two letters, those that are extensions. Others are languages, as in `whisper-tiny.en`.
const SHORT_EXTENSIONS: [&str; 3] = ["pt", "pq", "gz"];

/// `ORG/NAME[@REVISION]`
pub(super) struct HubName<'n> {
    repository: &'n str,
    revision: Option<&'n str>,
}

impl<'n> HubName<'n> {
    /// Nothing, if something is at this path, or if it is more likely a file that is missing.
    pub fn of(given: &'n Path) -> Option<Self> {
        if may_exist(given) {
            return None;
        }
        let name = Self::parse(given.to_str()?)?;
        (name.folder().is_dir() || name.is_unlike_a_path()).then_some(name)
    }

    fn parse(text: &'n str) -> Option<Self> {
        let (repository, revision) = match text.split_once('@') {
            Some((repository, revision)) => (repository, Some(revision)),
            None => (text, None),
        };
        let is_repository = repository.split('/').count() <= 2
            && repository.split('/').all(is_word)
            && !repository.contains("--");
        // A branch may have slashes, as `refs/pr/1` has, but must not lead out of the cache.
        let is_step = |step: &str| !step.is_empty() && !step.starts_with('.');
        let is_revision = revision.is_none_or(|it| it.split('/').all(is_step));
        (is_repository && is_revision).then_some(Self { repository, revision })
    }

    fn is_unlike_a_path(&self) -> bool {
        let Some((owner, _)) = self.repository.split_once('/') else { return false };
        match self.revision {
            Some(revision) => !has_extension(revision),
            None => !has_extension(self.repository) && !Path::new(owner).is_dir(),
        }
    }

    /// Its folder in the cache.
    fn folder(&self) -> PathBuf {
        cache().join(format!("models--{}", self.repository.replace('/', "--")))
    }

    pub fn snapshot(&self) -> Result<PathBuf> {
        let revision = self.revision.unwrap_or(DEFAULT_REVISION);
        snapshot(&self.folder(), revision).ok_or_else(|| {
            let cache = cache();
            let cache = cache.display();
            self.absence(&format!("no such file or folder, nor a model in the cache {cache}"))
        })
    }

    /// An error that says how to get what is missing.
    pub fn absence(&self, problem: &str) -> Error {
        let Self { repository, revision } = self;
        let (suffix, option) = match revision {
            Some(revision) => (format!("@{revision}"), format!(" --revision {revision}")),
            None => Default::default(),
        };
        invalid!("{repository}{suffix}: {problem}; get it with `hf download {repository}{option}`")
    }
}

fn is_word(word: &str) -> bool {
    let is_inner = |letter: char| letter == '-' || letter == '.';
    let is_allowed =
        |letter: char| letter.is_ascii_alphanumeric() || letter == '_' || is_inner(letter);
    !word.is_empty() && word.chars().all(is_allowed) && word.trim_matches(is_inner) == word
}

/// Versions such as `v0.1` and `Qwen2.5-7B` are no extensions.
fn has_extension(name: &str) -> bool {
    let Some((_, ending)) = name.rsplit_once('.') else { return false };
    let is_word = ending.starts_with(|first: char| first.is_ascii_alphabetic())
        && ending.chars().all(|letter| letter.is_ascii_alphanumeric());
    is_word && (ending.len() > 2 || SHORT_EXTENSIONS.contains(&ending))
}

fn cache() -> PathBuf {
    let home = env::home_dir().unwrap_or_default();
    for (variable, below) in CACHE_VARIABLES {
        let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) else { continue };
        let path = Path::new(&value).join(below);
        return match path.strip_prefix("~") {
            Ok(in_home) => home.join(in_home),
            Err(_) => path.components().collect(),
        };
    }
    home.join(".cache/huggingface/hub")
}

/// Of a model's own folder in the cache, the snapshot of its main branch.
pub(super) fn main_snapshot(folder: &Path) -> Option<PathBuf> {
    snapshot(folder, DEFAULT_REVISION)
}

/// The snapshot of a branch, a tag or a commit.
fn snapshot(folder: &Path, revision: &str) -> Option<PathBuf> {
    let snapshots = folder.join("snapshots");
    let reference = folder.join("refs").join(revision);
    let commit = if may_exist(&reference) {
        InputFile::text_if_any(&reference, MOST_REF_BYTES).ok()??.trim().into()
    } else if revision.len() >= LEAST_COMMIT_DIGITS {
        let commits = names_in(&snapshots).ok()?.into_iter();
        commits.filter(|commit| commit.starts_with(revision)).exactly_one().ok()?
    } else {
        return None;
    };
    let is_commit = !commit.is_empty() && commit.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let snapshot = snapshots.join(commit);
    (is_commit && snapshot.is_dir()).then_some(snapshot)
}
