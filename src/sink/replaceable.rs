//! Which folders an output may replace: those in which nothing but a model would be lost.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    path::Path,
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::temporary::{MOST_TRIES, is_at};
use crate::{
    Error, Result,
    error::{invalid, require},
    storage::{are_same_files, exists, is_folder},
    tensors::folder::{ADAPTER_CONFIG, CONFIG, WRITTEN_KEY, WeightFiles, names_in},
};

/// The files that transformers writes beside any model's weights.
const USUAL_FILES: [&str; 23] = [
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

fn is_usual(name: &str) -> bool {
    USUAL_FILES.contains(&name) || name.ends_with(".tiktoken")
}

/// What a run put into a folder beyond weights and the usual files. It is kept in the metadata of the
/// first file of weights, so that the next run can tell those files from the user's.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Written {
    /// The subfolders with weights.
    components: BTreeSet<String>,
    /// The size of each other file.
    files: BTreeMap<String, u64>,
}

impl Written {
    pub fn add_component(&mut self, prefix: &str) {
        if !prefix.is_empty() {
            self.components.insert(prefix.into());
        }
    }

    /// The usual files need no entry where there are weights beside them.
    pub fn add_file(&mut self, path: &str, bytes: u64, is_beside_weights: bool) {
        let name = path.rsplit('/').next().unwrap_or(path);
        if !(is_beside_weights && is_usual(name)) {
            self.files.insert(path.into(), bytes);
        }
    }

    /// Keeps only the files that an earlier run wrote too, or that this folder lacks. The others are the user's,
    /// even though a result that takes the place of its own template has copies of them.
    pub fn leave_to_user(&mut self, folder: &Path) -> Result<()> {
        let earlier = Self::of(folder).unwrap_or_default();
        for path in self.files.keys().cloned().collect_vec() {
            let old = folder.join(&path);
            if !exists(&old)? {
                continue;
            }
            let bytes = fs::symlink_metadata(&old).map_err(Error::io(&old))?.len();
            if earlier.files.get(&path) != Some(&bytes) {
                self.files.remove(&path);
            }
        }
        Ok(())
    }

    pub fn put_into(&self, metadata: &mut BTreeMap<String, String>) {
        if *self != Self::default() {
            metadata.insert(WRITTEN_KEY.into(), serde_json::json!(self).to_string());
        }
    }

    /// That of the first file of weights in a folder or below it, in the order in which they are written.
    fn of(folder: &Path) -> Option<Self> {
        let names = names_in(folder).ok()?;
        let first = names.iter().filter(|name| name.ends_with(".safetensors")).min();
        if let Some(name) = first {
            let text = WeightFiles::metadata(&folder.join(name), WRITTEN_KEY).ok()??;
            return serde_json::from_str(&text).ok();
        }
        let paths = names.iter().map(|name| folder.join(name));
        paths.filter(|path| path.is_dir() && !path.is_symlink()).find_map(|path| Self::of(&path))
    }
}

/// Refuses to replace anything but a model, or nothing. `replacement` is the folder that would take its place.
pub(crate) fn check_replaceable(
    target: &Path,
    shown: &Path,
    replacement: Option<&Path>,
) -> Result<()> {
    // If another run replaces the folder meanwhile, what was seen of it is a mix of two.
    for _ in 1..MOST_TRIES {
        if !exists(target)? {
            return Ok(());
        }
        if !target.is_dir() {
            continue;
        }
        let Ok(handle) = File::open(target) else { continue };
        let outcome = check_contents(target, shown, replacement);
        if is_at(&handle, target) {
            return outcome;
        }
    }
    require!(target.is_dir(), "{}: this is not a folder", shown.display());
    check_contents(target, shown, replacement)
}

fn check_contents(target: &Path, shown: &Path, replacement: Option<&Path>) -> Result<()> {
    let old = OldFolder { target, replacement, written: Written::of(target).unwrap_or_default() };
    match old.first_foreign_file("")? {
        Some(foreign) => {
            let is_adapter = replacement.is_some_and(|new| new.join(ADAPTER_CONFIG).exists());
            Err(invalid!(
                "{}: the folder holds {foreign:?}, which is not part of {}, so it is not replaced",
                shown.display(),
                if is_adapter { "an adapter" } else { "a model" }
            ))
        }
        None => Ok(()),
    }
}

struct OldFolder<'f> {
    target: &'f Path,
    replacement: Option<&'f Path>,
    written: Written,
}

impl OldFolder<'_> {
    fn first_foreign_file(&self, prefix: &str) -> Result<Option<String>> {
        let folder = self.target.join(prefix);
        let names = names_in(&folder)?;
        let weights = self.weights(prefix, &names)?;
        let is_adapter = weights.as_ref().is_some_and(WeightFiles::are_of_adapter);
        let weights = weights.map(|files| files.names(&folder));
        for name in &names {
            let path = format!("{prefix}{name}");
            let found =
                fs::symlink_metadata(folder.join(name)).map_err(Error::io(folder.join(name)))?;
            if found.is_dir() {
                match self.first_foreign_file(&format!("{path}/"))? {
                    None => continue,
                    foreign => return Ok(foreign),
                }
            }
            let is_of_model = is_adapter && name == ADAPTER_CONFIG
                || weights.as_ref().is_some_and(|it| it.contains(name) || is_usual(name));
            let was_written = self.written.files.get(&path) == Some(&found.len());
            if !is_of_model && !was_written && !self.stays(&path) {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// The weights of a subfolder may be another model, unless a run wrote them or now has new ones for it.
    fn weights(&self, prefix: &str, names: &[String]) -> Result<Option<WeightFiles>> {
        let new = self.new_names(prefix)?;
        if prefix.is_empty() {
            // An adapter is no model's next version, nor a model an adapter's.
            let of_adapter = WeightFiles::of_adapter(names);
            return Ok(match new.map(|names| WeightFiles::of_adapter(&names)) {
                Some(Some(_)) => of_adapter,
                Some(None) => WeightFiles::usual(names),
                None => WeightFiles::usual(names).or(of_adapter),
            });
        }
        let has_new = new.is_some_and(|names| WeightFiles::of_subfolder(&names).is_some());
        if has_new || self.written.components.contains(prefix) {
            Ok(WeightFiles::of_subfolder(names))
        } else {
            Ok(None)
        }
    }

    /// The names in that part of the new folder, if it has the part.
    fn new_names(&self, prefix: &str) -> Result<Option<Vec<String>>> {
        match self.replacement.map(|folder| folder.join(prefix)) {
            Some(part) if is_folder(&part)? => names_in(&part).map(Some),
            _ => Ok(None),
        }
    }

    /// Whether the new folder has the same file, as when a base is replaced by its next version.
    fn stays(&self, path: &str) -> bool {
        self.replacement.is_some_and(|new| {
            are_same_files(&self.target.join(path), &new.join(path)).unwrap_or(false)
        })
    }
}
