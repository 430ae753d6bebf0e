//! A model folder as transformers, sentence-transformers and diffusers lay it out.
//!
//! Its row is the weights of all its components: the folder's own, and those of subfolders such as
//! `2_Dense/` or `unet/`. A tensor of a subfolder has that path before its name.

mod config;
mod contents;
mod hub;
mod opening;
mod splice;
mod tokenizer;
mod vocabulary;
mod weights;

use std::path::{Path, PathBuf};

pub(crate) use config::{ADAPTER_CONFIG, CONFIG, Config, Tying};
pub(crate) use contents::{Contents, names_in, no_weights};
pub(crate) use opening::open;
pub(crate) use splice::Splice;
pub(crate) use tokenizer::{
    ADDED_TOKENS, CHAT_TEMPLATE, OLD_CHAT_TEMPLATE, TOKENIZER, TOKENIZER_CONFIG, is_chat_template,
    tokenizer_files,
};
pub(crate) use vocabulary::{Matching, Tokens, Vocabulary};
pub(crate) use weights::{ADAPTER_STEM, WeightFiles};

use self::hub::HubName;
use crate::{Error, Result, storage::is_folder};

/// The key of a safetensors file's metadata under which a folder that aggplan wrote lists its other files.
pub(crate) const WRITTEN_KEY: &str = "aggplan.written.v1";

#[derive(Debug)]
pub(crate) struct ModelFolder {
    /// As the user spelled it: a path, or a name on the Hub.
    pub given: PathBuf,
    /// Where its files are.
    pub path: PathBuf,
    pub components: Vec<Component>,
    fingerprint: u64,
}

/// The model's own folder or a subfolder, if it has weights.
#[derive(Debug)]
pub(crate) struct Component {
    /// Its path with a `/` at the end, or nothing for the model's own folder.
    pub prefix: String,
    /// How a result names them.
    pub files: WeightFiles,
    pub tying: Tying,
}

impl ModelFolder {
    /// Whether it has the same files as when it was opened. Its shards answer for themselves.
    pub fn is_unchanged(&self) -> bool {
        let now = contents::survey(&self.path).ok().flatten();
        locate(&self.given).is_ok_and(|path| path == self.path)
            && now.is_some_and(|now| now.fingerprint == self.fingerprint)
    }

    pub fn is_adapter(&self) -> bool {
        self.components.first().is_some_and(|first| first.files.are_of_adapter())
    }

    /// The component that a tensor belongs to.
    pub fn component_of(&self, tensor: &str) -> Option<&Component> {
        let holding = self.components.iter().filter(|it| tensor.starts_with(&it.prefix));
        holding.max_by_key(|it| it.prefix.len())
    }
}

/// Whether a path is meant as the folder of a model, or stands for one on the Hub.
pub(crate) fn is_model(given: &Path) -> Result<bool> {
    if is_folder(given)? {
        return Ok(contents::has_files_of_model(given)? || hub::main_snapshot(given).is_some());
    }
    Ok(HubName::of(given).is_some())
}

/// Where the files of a model are. That is a snapshot for a name on the Hub and for a model's folder
/// in the cache, and otherwise the path itself, which must exist.
pub(crate) fn locate(given: &Path) -> Result<PathBuf> {
    if let Some(name) = HubName::of(given) {
        return name.snapshot();
    }
    given.metadata().map_err(Error::io(given))?;
    Ok(hub::main_snapshot(given).unwrap_or_else(|| given.into()))
}
