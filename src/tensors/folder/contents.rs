//! Which files of a folder are the model.
//!
//! All are, except other weights, training state, nested checkpoints and hidden files.

use std::{
    collections::HashSet,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{ADAPTER_CONFIG, CONFIG, Config, WeightFiles};
use crate::{
    Error, Result,
    error::{invalid, require},
    storage::{InputFile, is_folder},
    tensors::order,
};

const MOST_FILES: usize = 10_000;
const MOST_MANIFEST_BYTES: u64 = 1 << 20;
/// The files in which sentence-transformers and diffusers name a model's subfolders.
const MANIFESTS: [&str; 3] = ["modules.json", "router_config.json", "model_index.json"];
const ADAPTER_FILES: [&str; 3] = [ADAPTER_CONFIG, "adapter_model.safetensors", "adapter_model.bin"];
const WEIGHT_EXTENSIONS: [&str; 19] = [
    "safetensors",
    "bin",
    "pt",
    "pth",
    "ckpt",
    "distcp",
    "h5",
    "keras",
    "pb",
    "tflite",
    "msgpack",
    "ot",
    "onnx",
    "onnx_data",
    "gguf",
    "ggml",
    "mlmodel",
    "pdparams",
    "nemo",
];
/// Where publishers put the same model for another runtime.
const EXPORT_FOLDERS: [&str; 5] = ["onnx", "openvino", "coreml", "original", "metal"];
/// How the files start that let a training go on.
const TRAINING_STATE: [&str; 11] = [
    "optimizer.",
    "optimizer_",
    "scheduler.pt",
    "scheduler.bin",
    "scaler.pt",
    "rng_state",
    "random_states_",
    "trainer_state.",
    "training_args.",
    "events.out.tfevents",
    "zero_to_fp32.py",
];

/// What a walk finds, with its path in the model's folder.
enum Found {
    Component(String, WeightFiles),
    File(String),
    EmptyFolder(String),
    OtherWeights(String),
}

/// What a model has beside the weights of its row, by paths in its folder.
#[derive(Default)]
pub(crate) struct Contents {
    pub files: Vec<String>,
    pub empty_folders: Vec<String>,
    /// Files and folders that would still hold the old model, and so are not copied.
    pub other_weights: Vec<String>,
}

impl Contents {
    pub fn of(root: &Path) -> Result<Self> {
        let mut contents = Self::default();
        walk(root, &mut |found| {
            let (list, path) = match found {
                Found::Component(..) => return Ok(()),
                Found::File(path) => (&mut contents.files, path),
                Found::EmptyFolder(path) => (&mut contents.empty_folders, path),
                Found::OtherWeights(path) => (&mut contents.other_weights, path),
            };
            require!(
                list.len() < MOST_FILES,
                "{}: it is over the limit of 10,000 files for a model; move {path} and the like out of it",
                root.display()
            );
            list.push(path);
            Ok(())
        })?;
        Ok(contents)
    }
}

pub(super) struct Survey {
    /// The path and the files of each folder with weights, the model's own first.
    pub components: Vec<(String, WeightFiles)>,
    /// It changes when a file of the model comes, goes or is written to.
    pub fingerprint: u64,
}

/// Nothing, if the folder has no weights.
pub(super) fn survey(root: &Path) -> Result<Option<Survey>> {
    let mut components = Vec::new();
    let mut hasher = DefaultHasher::new();
    let mut take_in = |path: String| {
        let found = fs::metadata(root.join(&path)).ok();
        let marks = found.map(|it| (it.ino(), it.len(), it.modified().ok()));
        (path, marks).hash(&mut hasher);
    };
    walk(root, &mut |found| {
        match found {
            Found::Component(prefix, files) => {
                take_in(format!("{prefix}{}", files.single()));
                take_in(format!("{prefix}{}", files.index()));
                components.push((prefix, files));
            }
            Found::File(path) => take_in(path),
            Found::EmptyFolder(_) | Found::OtherWeights(_) => {}
        }
        Ok(())
    })?;
    if components.is_empty() {
        return Ok(None);
    }
    Ok(Some(Survey { components, fingerprint: hasher.finish() }))
}

/// The names in a folder, sorted.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(Error::io(folder))? {
        let name = entry.map_err(Error::io(folder))?.file_name();
        names.push(name.to_string_lossy().into_owned());
    }
    names.sort();
    Ok(names)
}

pub(crate) fn no_weights(root: &Path) -> Error {
    invalid!(
        "{}: this folder has neither model.safetensors nor pytorch_model.bin, nor an index of their shards, nor only the files of a table; for a folder of checkpoints, name its files",
        root.display()
    )
}

fn has_any(names: &[String], wanted: &[&str]) -> bool {
    names.iter().any(|name| wanted.contains(&&**name))
}

fn is_weights(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_tokenizer = name.contains("tokenizer") || name.contains("vocab");
    let is_piece = [".ckpt.", ".onnx.", ".onnx_data"].iter().any(|it| name.contains(it));
    let is_index = extension == "json" && name.contains(".index.");
    let is_archive = ["npz", "pkl"].contains(&extension)
        && (name.starts_with("model") || name.starts_with("weights"));
    (WEIGHT_EXTENSIONS.contains(&extension) && !(extension == "bin" && is_tokenizer))
        || is_piece
        || is_index
        || is_archive
        || ADAPTER_FILES.contains(&name)
}

fn is_training_state(name: &str) -> bool {
    let is_code = name.starts_with("optimizer") && name.ends_with(".py");
    name == "latest" || !is_code && TRAINING_STATE.iter().any(|start| name.starts_with(start))
}

fn own_weights(names: &[String]) -> Option<WeightFiles> {
    WeightFiles::usual(names)
        .or_else(|| WeightFiles::of_pytorch(names))
        .or_else(|| WeightFiles::of_adapter(names))
}

/// Whether a folder has weights, or a file that describes a model.
pub(super) fn has_files_of_model(root: &Path) -> Result<bool> {
    let names = names_in(root)?;
    Ok(own_weights(&names).is_some()
        || has_any(&names, &MANIFESTS)
        || has_any(&names, &[CONFIG, ADAPTER_CONFIG]))
}

fn walk(root: &Path, visit: &mut dyn FnMut(Found) -> Result<()>) -> Result<()> {
    let names = names_in(root)?;
    let weights = own_weights(&names);
    if weights.is_none() {
        require!(
            !has_any(&names, &[ADAPTER_CONFIG]),
            "{}: this adapter has neither adapter_model.safetensors nor adapter_model.bin",
            root.display()
        );
        // Without a manifest, subfolders with weights are several models and not one.
        if !has_any(&names, &MANIFESTS) {
            return Ok(());
        }
    }
    let mut manifests = String::new();
    for name in names.iter().filter(|name| MANIFESTS.contains(&&***name)) {
        manifests +=
            &InputFile::text_if_any(&root.join(name), MOST_MANIFEST_BYTES)?.unwrap_or_default();
    }
    Walk { root, manifests, entered: HashSet::new(), visit }.folder("", &names, weights)
}

struct Walk<'w> {
    root: &'w Path,
    /// The text of the files that name the model's subfolders.
    manifests: String,
    /// The subfolders on the way to the present one, to which a link may lead back.
    entered: HashSet<PathBuf>,
    visit: &'w mut dyn FnMut(Found) -> Result<()>,
}

impl Walk<'_> {
    fn folder(
        &mut self,
        prefix: &str,
        names: &[String],
        weights: Option<WeightFiles>,
    ) -> Result<()> {
        let folder = self.root.join(prefix);
        let of_row = weights.as_ref().map(|files| files.names(&folder)).unwrap_or_default();
        let is_adapter = weights.as_ref().is_some_and(WeightFiles::are_of_adapter);
        if let Some(files) = weights {
            (self.visit)(Found::Component(prefix.into(), files))?;
        }
        for name in names {
            let holds_shards = of_row.iter().any(|it| Path::new(it).starts_with(name));
            if name.starts_with('.') || holds_shards {
                continue;
            }
            let path = format!("{prefix}{name}");
            if is_folder(&folder.join(name))? {
                self.subfolder(&path, name)?;
            } else if is_training_state(name) {
                continue;
            } else if is_weights(name) && !(is_adapter && name == ADAPTER_CONFIG) {
                (self.visit)(Found::OtherWeights(path))?;
            } else {
                (self.visit)(Found::File(path))?;
            }
        }
        Ok(())
    }

    fn subfolder(&mut self, path: &str, name: &str) -> Result<()> {
        let folder = self.root.join(path);
        let real = folder.canonicalize().map_err(Error::io(&folder))?;
        let leads_back = self.entered.contains(&real)
            || self.root.canonicalize().is_ok_and(|root| root.starts_with(&real));
        if leads_back || ["__pycache__", "wandb", "lost+found"].contains(&name) {
            return Ok(());
        }
        let names = names_in(&folder)?;
        let prefix = format!("{path}/");
        if has_any(&names, &ADAPTER_FILES) {
            return (self.visit)(Found::OtherWeights(prefix));
        }
        if !self.manifests.contains(&format!("\"{path}\"")) {
            if EXPORT_FOLDERS.contains(&name) || name.ends_with(".mlpackage") {
                return (self.visit)(Found::OtherWeights(prefix));
            }
            if self.is_checkpoint(&folder, name, &names)? {
                return Ok(());
            }
        }
        if names.is_empty() {
            return (self.visit)(Found::EmptyFolder(prefix));
        }
        let weights = WeightFiles::of_subfolder(&names).or_else(|| WeightFiles::of_pytorch(&names));
        self.entered.insert(real.clone());
        self.folder(&prefix, &names, weights)?;
        self.entered.remove(&real);
        Ok(())
    }

    /// Whether a subfolder is another copy of the whole model, and so no part of it.
    fn is_checkpoint(&self, folder: &Path, name: &str, names: &[String]) -> Result<bool> {
        if name.starts_with("checkpoint")
            || order::has_counter(name)
            || names.iter().any(|name| is_training_state(name))
            || has_any(names, &["modules.json", "model_index.json"])
        {
            return Ok(true);
        }
        if !has_any(names, &[CONFIG]) || !names.iter().any(|name| is_weights(name)) {
            return Ok(false);
        }
        let model_type = |folder: &Path| -> Result<_> {
            Ok(Config::read(folder)?.and_then(|config| config.model_type()))
        };
        let of_root = model_type(self.root)?;
        let own = model_type(folder)?;
        Ok(of_root.is_some() && of_root == own)
    }
}
