//! A model folder as transformers, sentence-transformers and diffusers lay it out.
//!
//! Its row is the weights of all its components: the folder's own, and those of subfolders such as
//! `2_Dense/` or `unet/`. A tensor of a subfolder has that path before its name.

mod config;
mod contents;
mod opening;
mod vocabulary;
mod weights;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(crate) use config::{CONFIG, Config, Tying};
pub(crate) use contents::{Contents, names_in};
pub(crate) use opening::open;
pub(crate) use vocabulary::{Tokens, Vocabulary};
pub(crate) use weights::WeightFiles;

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
    let text = fs::read_to_string(path.join("refs/main")).ok()?;
    let commit = text.trim();
    if !commit.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return None;
    }
    let snapshot = path.join("snapshots").join(commit);
    snapshot.is_dir().then_some(snapshot)
}
