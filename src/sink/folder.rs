//! A model folder, which is written under a temporary name beside its target.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;
use serde_json::json;
use tempfile::TempDir;

use super::{
    OutputLayout, headers,
    pending::{resolved, write_ahead},
    temporary,
};
use crate::{
    DType, Error, Result,
    error::{invalid, require},
    source::{CONFIG, INDEX, InputFile, ModelFolder, WEIGHTS, is_companion},
};

/// What transformers has long used.
const SHARD_BYTES: u64 = 5_000_000_000;
/// Further shards are opened for each write.
const MOST_OPEN_SHARDS: usize = 16;

/// Where the config and the tokenizer come from.
#[derive(Clone)]
pub(crate) struct Companions {
    pub folder: Arc<ModelFolder>,
    /// Whether the result has a head of its own.
    pub is_untied: bool,
}

pub(crate) struct PendingFolder {
    /// As the user spelled it.
    pub(super) path: PathBuf,
    pub(super) target: PathBuf,
    pub(super) temporary: TempDir,
    _lock: File,
    shards: Vec<(PathBuf, Option<File>)>,
}

fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).and_then(|entries| {
        entries
            .map_ok(|it| it.file_name().to_string_lossy().into_owned())
            .collect::<Result<Vec<_>, _>>()
    });
    Ok(entries.map_err(Error::io(folder))?.into_iter().sorted().collect())
}

/// The tensors of each file, in their order.
fn shards(output: &OutputLayout, metadata_bytes: usize) -> Vec<Vec<usize>> {
    let (segments, mut shards, mut room) = (&output.layout.segments, Vec::<Vec<usize>>::new(), 0);
    for segment in (0..segments.len()).sorted_by_key(|&segment| segments[segment].position) {
        let widest = json!({ headers::tensor_name(output, segment): { "dtype": "BF16", "shape": output.shape(segment), "data_offsets": [u64::MAX, u64::MAX] } });
        let bytes = output.bytes(segment, u64::MAX) + widest.to_string().len() as u64;
        if bytes > room {
            shards.push(Vec::new());
            room = output
                .shard_bytes
                .unwrap_or(SHARD_BYTES)
                .saturating_sub(40 + metadata_bytes as u64);
        }
        room = room.saturating_sub(bytes);
        shards.last_mut().expect("one was just made").push(segment);
    }
    shards
}

/// A config with other values, and otherwise as it was.
fn edited(mut config: String, is_untied: bool, dtype: Option<DType>) -> String {
    let name = dtype.map(|dtype| format!("\"{}\"", dtype.name().replace('f', "float")));
    let tied = "tie_word_embeddings";
    if let (true, Some(brace)) =
        (is_untied && ModelFolder::values(&config, tied).all(|it| it.0 > 1), config.find('{'))
    {
        let comma = if config[brace + 1..].trim_start().starts_with('}') { "" } else { "," };
        config.insert_str(brace + 1, &format!("\n  \"{tied}\": false{comma}"));
    }
    for (key, value) in [
        (tied, is_untied.then_some("false")),
        ("torch_dtype", name.as_deref()),
        ("dtype", name.as_deref()),
    ] {
        for ((_, place), value) in ModelFolder::values(&config, key)
            .collect_vec()
            .into_iter()
            .rev()
            .cartesian_product(value)
        {
            if key == tied || config[place.clone()].contains("float") {
                config.replace_range(place, value);
            }
        }
    }
    config
}

/// Refuses to replace anything but a model, or nothing.
pub(crate) fn check_replaceable(target: &Path, shown: &Path) -> Result<()> {
    // If another run replaces the folder meanwhile, what was seen of it is a mix of two.
    for _ in 0..temporary::MOST_TRIES {
        let Some(handle) = target.is_dir().then(|| File::open(target).ok()).flatten() else {
            break;
        };
        let outcome = check_contents(target, shown);
        if temporary::is_at(&handle, target) {
            return outcome;
        }
    }
    check_contents(target, shown)
}

fn check_contents(target: &Path, shown: &Path) -> Result<()> {
    let path = shown.display();
    if !InputFile::exists(target)? {
        return Ok(());
    }
    require!(target.is_dir(), "{path}: this is not a folder");
    let (names, listed) = (names(target)?, ModelFolder::shards(target).unwrap_or_default());
    let has_weights = !listed.is_empty() || names.iter().any(|name| name == WEIGHTS);
    let is_of_model = |name: &String| {
        (name == WEIGHTS || name == INDEX || is_companion(name) || listed.values().contains(name))
            && has_weights
            && !target.join(name).is_dir()
    };
    names.iter().find(|name| !is_of_model(name)).map_or(Ok(()), |name| {
        Err(invalid!(
            "{path}: the folder holds {name:?}, which is not part of a model, so it is not replaced"
        ))
    })
}

impl PendingFolder {
    pub fn create(path: &Path) -> Result<Self> {
        let target = resolved(path);
        let made = temporary::create(&target, |builder, folder| {
            let made = builder.permissions(fs::Permissions::from_mode(0o777)).tempdir_in(folder)?;
            match File::open(&made) {
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
                handle => Ok(Some((made, handle?))),
            }
        });
        let (temporary, _lock) = made.map_err(Error::io(path))?;
        let made = Self { path: path.into(), target, temporary, _lock, shards: Vec::new() };
        if let Some(old) = fs::metadata(&made.target).ok().filter(fs::Metadata::is_dir) {
            fs::set_permissions(made.temporary.path(), old.permissions())
                .map_err(Error::io(path))?;
        }
        check_replaceable(&made.target, path).map(|()| made)
    }

    /// Writes all but the values. Returns the shard and the offset of each tensor.
    pub fn lay_out(&mut self, output: &OutputLayout) -> Result<Vec<(usize, u64)>> {
        let mut metadata = BTreeMap::clone(&output.layout.metadata);
        // transformers refuses a file that does not say this.
        metadata.entry("format".into()).or_insert("pt".into());
        let (shards, mut places, mut listed) = (
            shards(output, json!(metadata).to_string().len()),
            vec![(0, 0); output.layout.segments.len()],
            BTreeMap::new(),
        );
        for (at, segments) in shards.iter().enumerate() {
            let name = if shards.len() == 1 {
                WEIGHTS.into()
            } else {
                format!("model-{:05}-of-{:05}.safetensors", at + 1, shards.len())
            };
            let (header, path) = (
                headers::safetensors(output, segments, &metadata)?,
                self.temporary.path().join(&name),
            );
            let file = File::create_new(&path).map_err(Error::io(&self.path))?;
            self.shards.push((path, (at < MOST_OPEN_SHARDS).then_some(file)));
            header.pieces.iter().try_for_each(|(offset, bytes)| self.write(at, *offset, bytes))?;
            for (&segment, offset) in segments.iter().zip(header.offsets) {
                places[segment] = (at, offset);
                listed.insert(headers::tensor_name(output, segment), name.clone());
            }
        }
        if shards.len() > 1 {
            let total: u64 = (0..places.len()).map(|segment| output.bytes(segment, u64::MAX)).sum();
            self.put(
                INDEX,
                &format!(
                    "{:#}\n",
                    json!({ "metadata": { "total_size": total }, "weight_map": listed })
                ),
            )?;
        }
        output
            .companions
            .iter()
            .try_for_each(|companions| self.take_over(companions, output))
            .map(|()| places)
    }

    fn put(&self, name: &str, text: &str) -> Result<()> {
        fs::write(self.temporary.path().join(name), text).map_err(Error::io(&self.path))
    }

    fn take_over(
        &self,
        Companions { folder, is_untied }: &Companions,
        output: &OutputLayout,
    ) -> Result<()> {
        for name in names(&folder.path)?.iter().filter(|name| is_companion(name) && *name != CONFIG)
        {
            let source = folder.path.join(name);
            if !fs::metadata(&source).map_err(Error::io(&source))?.is_file() {
                continue;
            }
            // Not `fs::copy`, which would pass on the permissions of a cache that is read-only.
            let mut from = File::open(&source).map_err(Error::io(&source))?;
            File::create_new(self.temporary.path().join(name))
                .and_then(|mut to| std::io::copy(&mut from, &mut to))
                .map_err(Error::io(&self.path))?;
        }
        let dtype =
            output.dtypes.iter().copied().filter(|dtype| dtype.is_float()).all_equal_value().ok();
        ModelFolder::config(&folder.path)?.map_or(Ok(()), |config| {
            self.put(CONFIG, &edited(config, *is_untied && folder.is_tied, dtype))
        })
    }

    pub fn write(&self, shard: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        let written = match &self.shards[shard] {
            (_, Some(file)) => write_ahead(file, offset, bytes),
            (path, None) => File::options()
                .write(true)
                .open(path)
                .and_then(|file| write_ahead(&file, offset, bytes)),
        };
        written.map_err(|cause| Error::io(&self.path)(cause))
    }

    /// Also looks again at what is to be replaced.
    pub fn sync(&self) -> Result<()> {
        let paths = names(self.temporary.path())?
            .into_iter()
            .chain([".".into()])
            .map(|name| self.temporary.path().join(name));
        paths
            .into_iter()
            .try_for_each(|path| File::open(path)?.sync_all())
            .map_err(Error::io(&self.path))?;
        check_replaceable(&self.target, &self.path)
    }
}
