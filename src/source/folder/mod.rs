//! A model folder as transformers, sentence-transformers and diffusers lay it out.
//!
//! Its row is the weights of all its components: the folder's own, and those of subfolders such as
//! `2_Dense/` or `unet/`. A tensor of a subfolder has that path before its name.

mod config;
mod contents;
mod vocabulary;
mod weights;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use config::{CONFIG, Config, Tying};
pub(crate) use contents::{Contents, names_in};
pub(crate) use vocabulary::{Tokens, Vocabulary};
pub(crate) use weights::WeightFiles;

use super::{
    Backing, Entry, Part, Store,
    limits::{MOST_TENSORS, TOO_MANY_TENSORS},
    safetensors::HeaderReader,
};
use crate::{Result, error::require};

/// The key of a safetensors file's metadata under which a folder that aggplan wrote lists its other files.
pub(crate) const WRITTEN_KEY: &str = "aggplan.written.v1";

#[derive(Debug)]
pub(crate) struct ModelFolder {
    /// As the user spelled it.
    pub given: PathBuf,
    /// The same, or the snapshot in it.
    pub path: PathBuf,
    pub components: Vec<Component>,
    fingerprint: u64,
}

/// The model's own folder or a subfolder, if it has weights.
#[derive(Debug)]
pub(crate) struct Component {
    /// Its path with a `/` at the end, or nothing for the model's own folder.
    pub prefix: String,
    pub files: WeightFiles,
    pub tying: Tying,
}

impl ModelFolder {
    /// Whether it has the same files as when it was opened. Its shards answer for themselves.
    pub fn is_unchanged(&self) -> bool {
        snapshot(&self.given).as_ref().unwrap_or(&self.given) == &self.path
            && contents::survey(&self.path).is_ok_and(|now| now.fingerprint == self.fingerprint)
    }

    /// The component that a tensor belongs to.
    pub fn component_of(&self, tensor: &str) -> Option<&Component> {
        let holding = self.components.iter().filter(|it| tensor.starts_with(&it.prefix));
        holding.max_by_key(|it| it.prefix.len())
    }
}

/// Of a model's own folder in the cache, the snapshot of its main branch.
fn snapshot(path: &Path) -> Option<PathBuf> {
    let commit = fs::read_to_string(path.join("refs/main"))
        .ok()
        .filter(|it| it.trim().bytes().all(|byte| byte.is_ascii_alphanumeric()))?;
    Some(path.join("snapshots").join(commit.trim())).filter(|snapshot| snapshot.is_dir())
}

/// The folder as one row, and the metadata of its first file.
pub(super) fn open(
    given: &Path,
    headers: &mut HeaderReader,
) -> Result<(Part<'static>, Arc<BTreeMap<String, String>>)> {
    let path = snapshot(given).unwrap_or(given.into());
    let mut components = Vec::new();
    let mut entries = Vec::new();
    let mut stores = Vec::new();
    let mut metadata = None;
    let survey = contents::survey(&path)?;
    for (prefix, files) in survey.components {
        let folder: PathBuf = path.join(&prefix).components().collect();
        let config = Config::read(&folder)?.unwrap_or_default();
        config.check_holds_weights(&folder)?;
        for shard in files.read(&folder, headers)? {
            entries.extend(shard.entries.into_iter().map(|entry| Entry {
                name: format!("{prefix}{}", entry.name),
                store: stores.len(),
                ..entry
            }));
            require!(entries.len() <= MOST_TENSORS, "{}: {TOO_MANY_TENSORS}", given.display());
            stores.push(Store::File(shard.file.into(), shard.data_start));
            metadata.get_or_insert(shard.metadata);
        }
        components.push(Component { prefix, files, tying: config.tying() });
    }
    let part = Part::new(given.display().to_string(), Backing::Stored(stores), entries.into());
    let folder =
        ModelFolder { given: given.into(), path, components, fingerprint: survey.fingerprint };
    Ok((Part { folder: Some(folder.into()), ..part }, metadata.unwrap_or_default()))
}
