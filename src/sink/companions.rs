//! The files of an output folder beside its weights: the template's, and how they are changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::Path,
    sync::Arc,
};

use serde_json::Value;

use crate::{
    Result,
    storage::InputFile,
    tensors::{
        ModelFolder,
        folder::{Config, Splice, WeightFiles},
    },
};

/// Changes to the files of an output folder.
#[derive(Debug, Clone, Default)]
pub(crate) struct FolderEdits {
    /// By its path in the folder, the text of each file that is added or replaced.
    pub files: BTreeMap<String, String>,
    /// JSON pointers into the folder's `config.json`, if it has one, with their new values.
    pub config: Vec<(String, Value)>,
}

#[derive(Default)]
pub(crate) struct Companions {
    /// The model that gives a result its subfolders and its files.
    pub folder: Option<Arc<ModelFolder>>,
    /// How the files of its own weights are named, if not as that model's are.
    pub weights: Option<WeightFiles>,
    /// The prefixes of the components that are tied there, and have a head of their own in the result.
    pub untied: BTreeSet<String>,
    /// The files of that model which the result does not take.
    pub dropped: BTreeSet<String>,
    /// The files that come from elsewhere, or are too large to be edited as a text.
    pub copies: BTreeMap<String, FileCopy>,
    /// These have the last word.
    pub edits: FolderEdits,
}

/// A file with at most one change.
pub(crate) struct FileCopy {
    pub file: InputFile,
    pub splice: Splice,
}

impl FileCopy {
    pub fn of(path: &Path) -> Result<Self> {
        let (file, _) = InputFile::open(path)?;
        Ok(Self { file, splice: Splice::default() })
    }

    pub(super) fn bytes(&self) -> Result<impl Read> {
        let before = self.file.stream(0..self.splice.place.start)?;
        let after = self.file.stream(self.splice.place.end..self.file.len)?;
        Ok(before.chain(self.splice.text.as_bytes()).chain(after))
    }
}

impl Companions {
    /// A JSON file of the result, as it is so far.
    pub fn json(&self, path: &str) -> Result<Option<Config>> {
        if let Some(text) = self.edits.files.get(path) {
            return Ok(Some(Config::of_text(text.clone())));
        }
        if let Some(copy) = self.copies.get(path) {
            return Config::read_file(&copy.file.path);
        }
        match &self.folder {
            Some(folder) if !self.dropped.contains(path) => {
                Config::read_file(&folder.path.join(path))
            }
            _ => Ok(None),
        }
    }

    /// Sets a value in a JSON file of the result, which is made if there is none.
    pub fn set(&mut self, path: &str, pointer: &str, value: &str) -> Result<()> {
        let mut json = self.json(path)?.unwrap_or_else(|| Config::of_text("{\n}\n".into()));
        json.set(pointer, value).map_err(|error| error.within(path))?;
        self.edits.files.insert(path.into(), json.text().into());
        Ok(())
    }

    pub fn remove(&mut self, path: &str) {
        self.copies.remove(path);
        self.dropped.insert(path.into());
    }

    /// Makes these edits after all earlier ones.
    pub fn apply(&mut self, edits: &FolderEdits) {
        self.edits.files.extend(edits.files.clone());
        self.edits.config.extend_from_slice(&edits.config);
    }

    pub(super) fn heap_bytes(&self) -> u64 {
        let splices = self.copies.values().map(|copy| &copy.splice.text);
        self.edits.files.values().chain(splices).map(|text| text.len() as u64).sum()
    }
}
