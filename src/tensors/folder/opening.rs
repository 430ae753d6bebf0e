//! A model folder as one row.

use std::path::{Path, PathBuf};

use super::{Component, Config, ModelFolder, contents, snapshot};
use crate::{
    Result,
    error::require,
    tensors::{
        Backing, Entry, HeaderReader, Metadata, Part, Store,
        limits::{MOST_TENSORS, TOO_MANY_TENSORS},
    },
};

/// The weights of all its components, and the metadata of its first file.
pub(crate) fn open(given: &Path, headers: &mut HeaderReader) -> Result<(Part<'static>, Metadata)> {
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
