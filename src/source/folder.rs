//! A model folder as Hugging Face lays it out: `model.safetensors`, or shards and their index.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;

use super::{
    Backing, Entry, InputFile, Part, Store,
    limits::{Bounded, MOST_HEADER_BYTES, MOST_TENSORS, TOO_MANY_TENSORS},
    pickle,
    safetensors::HeaderReader,
};
use crate::{
    Result,
    error::{invalid, require},
};

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
pub(crate) const CONFIG: &str = "config.json";
const MOST_CONFIG_BYTES: u64 = 32 << 20;
/// The config and tokenizer files that transformers writes.
const COMPANIONS: [&str; 23] = [
    CONFIG,
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "normalizer.json",
    "bpe.codes",
    "source.spm",
    "target.spm",
    "tekken.json",
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
];

pub(crate) fn is_companion(name: &str) -> bool {
    COMPANIONS.contains(&name) || name.ends_with(".tiktoken")
}

#[derive(Debug)]
pub(crate) struct ModelFolder {
    pub path: PathBuf,
    /// Whether its config says that the head is the embedding.
    pub is_tied: bool,
    /// Whether its config names Python files of its own.
    pub has_code: bool,
}

#[derive(serde::Deserialize)]
struct Index {
    weight_map: Option<Bounded<String>>,
}

impl ModelFolder {
    /// Python writes `Infinity` and `NaN` into some configs, which are no JSON, so a config is read as text.
    fn new(path: &Path) -> Result<Self> {
        let config = Self::config(path)?.unwrap_or_default();
        let is_set = |key| Self::values(&config, key).any(|it| &config[it.1] != "null");
        require!(
            !is_set("quantization_config"),
            "{}: the model is quantized, so its tensors are codes and not weights; dequantize it first",
            path.display()
        );
        require!(
            !is_set("transformers_weights"),
            "{}: its config names its file of weights, which is not followed; give that file",
            path.display()
        );
        let has_code = is_set("auto_map");
        // transformers leaves the key out where it has its default.
        let is_tied = Self::values(&config, "tie_word_embeddings")
            .min_by_key(|it| it.0)
            .map_or(config.contains("\"model_type\""), |it| config[it.1].eq("true"));
        Ok(Self { path: path.into(), is_tied, has_code })
    }

    pub fn config(folder: &Path) -> Result<Option<String>> {
        InputFile::text_if_any(&folder.join(CONFIG), MOST_CONFIG_BYTES)
    }

    /// The depth and the place of each value of a key of a config, for values that are one word.
    pub fn values<'c>(
        config: &'c str,
        key: &str,
    ) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> + use<'c> {
        let ends = config
            .match_indices(&format!("\"{key}\""))
            .map(|(at, found)| at + found.len())
            .collect_vec();
        let (mut counted, mut depth) = (0, 0isize);
        ends.into_iter().filter_map(move |end| {
            let passed = &config[std::mem::replace(&mut counted, end)..end];
            depth += passed.matches('{').count() as isize - passed.matches('}').count() as isize;
            let value = config[end..].trim_start().strip_prefix(':')?.trim_start();
            let start = config.len() - value.len();
            let len = value
                .bytes()
                .take(256)
                .position(|it| it.is_ascii_whitespace() || b",}".contains(&it))?;
            Some((depth.max(0) as usize, start..start + len))
        })
    }

    /// The shard of each tensor that an index lists.
    pub fn shards(folder: &Path) -> Result<BTreeMap<String, String>> {
        let path = folder.join(INDEX);
        let text = InputFile::text_if_any(&path, MOST_HEADER_BYTES)?.unwrap_or_default();
        let index: Index =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| {
                invalid!("{}: it is not JSON with a weight_map: {cause}", path.display())
            })?;
        let listed =
            index.weight_map.map(|it| it.0).filter(|it| !it.is_empty()).ok_or_else(|| {
                invalid!("{}: it has no weight_map of tensors and files", path.display())
            })?;
        let leads_out = |name: &&String| {
            !Path::new(name)
                .components()
                .all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        };
        listed.values().find(leads_out).map_or(Ok(()), |name| {
            Err(invalid!("{}: the file {name:?} leads out of the folder", path.display()))
        })?;
        Ok(listed)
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
    let has = |name: &str| fs::symlink_metadata(path.join(name)).is_ok();
    let listed = match (
        InputFile::exists(&path.join(WEIGHTS))?,
        InputFile::exists(&path.join(INDEX))?,
    ) {
        (true, _) => BTreeMap::new(),
        (_, true) => ModelFolder::shards(&path)?,
        _ if has("pytorch_model.bin") => {
            return Err(pickle::refusal(&path.join("pytorch_model.bin"), &path.join(WEIGHTS)));
        }
        _ if has("pytorch_model.bin.index.json") => {
            return Err(invalid!(
                "{}: its shards are pickles, which are never loaded; load the model with transformers, and call save_pretrained",
                given.display()
            ));
        }
        _ if has("adapter_model.safetensors") => {
            return Err(invalid!(
                "{}: this is an adapter, and a mean of its factors is not the mean of what they add; merge it into its model first, or name its adapter_model.safetensors",
                given.display()
            ));
        }
        _ => {
            return Err(invalid!(
                "{}: this folder has neither {WEIGHTS} nor {INDEX}; for a folder of checkpoints or tables, name its files",
                given.display()
            ));
        }
    };
    let shards: BTreeSet<&str> =
        listed.values().map(String::as_str).chain(listed.is_empty().then_some(WEIGHTS)).collect();
    let (mut entries, mut stores, mut metadata) = (Vec::new(), Vec::new(), None);
    for shard in shards {
        let (file, handle) = InputFile::open(&path.join(shard))?;
        let header = headers.read(&file, &handle)?;
        let own = header
            .entries
            .iter()
            .filter(|entry| listed.get(&entry.name).is_none_or(|it| it == shard));
        entries.extend(own.map(|entry| Entry { store: stores.len(), ..entry.clone() }));
        stores.push(Store::File(file.into(), header.data_start));
        metadata.get_or_insert(header.metadata);
        require!(entries.len() <= MOST_TENSORS, "{}: {TOO_MANY_TENSORS}", given.display());
    }
    let found: BTreeSet<_> = entries.iter().map(|entry| &entry.name).collect();
    if let Some((name, shard)) = listed.iter().find(|it| !found.contains(it.0)) {
        return Err(invalid!(
            "{}: it lists the tensor {name:?} in {shard}, which does not have it",
            path.join(INDEX).display()
        ));
    }
    let part = Part::new(given.display().to_string(), Backing::Stored(stores), entries.into());
    Ok((
        Part { folder: Some(ModelFolder::new(&path)?.into()), ..part },
        metadata.unwrap_or_default(),
    ))
}
