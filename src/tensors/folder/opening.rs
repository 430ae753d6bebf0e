//! A model folder as one row.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::{Component, Config, ModelFolder, contents, hub::HubName, locate};
use crate::{
    Error, Result,
    error::require,
    tensors::{
        Backing, Entry, HeaderReader, Metadata, Part, Unreadable,
        limits::{MOST_TENSORS, TOO_MANY_TENSORS},
    },
};

/// The weights of all its components, and the metadata of its first file.
pub(crate) fn open(given: &Path, headers: &mut HeaderReader) -> Result<(Part<'static>, Metadata)> {
    let path = locate(given)?;
    let opened = open_at(given, &path, headers);
    let Some(name) = HubName::of(given) else {
        return opened?.ok_or_else(|| contents::no_weights(&path));
    };
    // A snapshot has only the files that were asked for.
    match opened {
        Ok(opened) => opened.ok_or_else(|| name.absence("the cache lacks its weights")),
        Err(Error::Io { path: file, cause }) if cause.kind() == ErrorKind::NotFound => {
            let file = file.strip_prefix(&path).unwrap_or(&file);
            Err(name.absence(&format!("the cache lacks its {}", file.display())))
        }
        Err(error) => Err(error.within(given.display().to_string())),
    }
}

/// Nothing, if it has no weights.
fn open_at(
    given: &Path,
    path: &Path,
    headers: &mut HeaderReader,
) -> Result<Option<(Part<'static>, Metadata)>> {
    let Some(survey) = contents::survey(path)? else { return Ok(None) };
    let mut components = Vec::new();
    let mut entries = Vec::new();
    let mut stores = Vec::new();
    let mut unreadable = Vec::new();
    let mut metadata = None;
    let mut choice = None;
    for (prefix, files) in survey.components {
        let folder: PathBuf = path.join(&prefix).components().collect();
        let config = Config::read(&folder)?.unwrap_or_default();
        config.check_holds_weights(&folder)?;
        let mut own = Vec::new();
        for shard in files.read(&folder, headers)? {
            own.extend(shard.part.entries.iter().map(|entry| Entry {
                name: format!("{prefix}{}", entry.name),
                store: stores.len() + entry.store,
                ..entry.clone()
            }));
            let count = entries.len() + own.len();
            require!(count <= MOST_TENSORS, "{}: {TOO_MANY_TENSORS}", given.display());
            unreadable.extend(shard.part.unreadable.iter().map(|it| Unreadable {
                name: format!("{prefix}{}", it.name),
                problem: it.problem.clone(),
            }));
            stores.extend_from_slice(shard.part.stores());
            metadata.get_or_insert(shard.metadata);
            choice = choice.or(shard.part.choice);
        }
        // Scales may be in another shard than their codes.
        let scaled = config.quantization().attach_scales(&own);
        let scaled = scaled.map_err(|error| error.within(folder.display().to_string()))?;
        entries.extend(scaled.unwrap_or(own));
        components.push(Component { prefix, files: files.as_written(), tying: config.tying() });
    }
    let folder = ModelFolder {
        given: given.into(),
        path: path.into(),
        components,
        fingerprint: survey.fingerprint,
    };
    let part = Part {
        folder: Some(folder.into()),
        unreadable: unreadable.into(),
        choice,
        ..Part::new(given.display().to_string(), Backing::Stored(stores), entries.into())
    };
    Ok(Some((part, metadata.unwrap_or_default())))
}
