//! The files of one folder's weights: a single file, or shards and their index.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path},
};

use itertools::Itertools;

use crate::{
    Result,
    error::{invalid, require},
    storage::{InputFile, OpenFile, exists},
    tensors::{
        HeaderReader, Metadata, Part,
        limits::{Bounded, MOST_HEADER_BYTES},
        pytorch,
    },
};

/// What transformers and diffusers call their weights.
const STEMS: [&str; 2] = ["model", "diffusion_pytorch_model"];
/// The same in PyTorch's format.
const PYTORCH_STEMS: [&str; 2] = ["pytorch_model", "diffusion_pytorch_model"];
/// What PEFT calls the file of weights, before its extension.
pub(crate) const ADAPTER_STEM: &str = "adapter_model";
/// A download may hold only a variant, such as `model.fp16.safetensors`.
const VARIANTS: [&str; 6] = ["", ".fp32", ".bf16", ".fp16", ".ema", ".non_ema"];

/// How the files of one folder's weights are named.
#[derive(Debug, Clone)]
pub(crate) struct WeightFiles {
    stem: String,
    variant: &'static str,
    format: Format,
}

#[derive(Debug, Clone, Copy)]
enum Format {
    Safetensors,
    PyTorch,
}

pub(super) struct Shard {
    pub part: Part<'static>,
    pub metadata: Metadata,
}

impl Shard {
    fn tensor_names(&self) -> impl Iterator<Item = &String> {
        let unreadable = self.part.unreadable.iter().map(|it| &it.name);
        self.part.entries.iter().map(|entry| &entry.name).chain(unreadable)
    }
}

#[derive(serde::Deserialize)]
struct Index {
    weight_map: Option<Bounded<String>>,
}

impl Default for WeightFiles {
    fn default() -> Self {
        Self { stem: STEMS[0].into(), variant: "", format: Format::Safetensors }
    }
}

impl WeightFiles {
    /// The safetensors that a library would load from a folder with these files.
    pub fn usual(names: &[String]) -> Option<Self> {
        Self::among(names, STEMS, Format::Safetensors)
    }

    /// What a library falls back on where there are no safetensors.
    pub(super) fn of_pytorch(names: &[String]) -> Option<Self> {
        Self::among(names, PYTORCH_STEMS, Format::PyTorch)
    }

    /// Those that PEFT would load.
    pub fn of_adapter(names: &[String]) -> Option<Self> {
        let formats = [Format::Safetensors, Format::PyTorch].into_iter();
        formats
            .map(|format| Self { format, ..Self::adapter() })
            .find(|it| names.contains(&it.single()))
    }

    /// Those of an adapter that is written.
    pub fn adapter() -> Self {
        Self { stem: ADAPTER_STEM.into(), ..Self::default() }
    }

    pub fn are_of_adapter(&self) -> bool {
        self.stem == ADAPTER_STEM
    }

    fn among(names: &[String], stems: [&str; 2], format: Format) -> Option<Self> {
        let all = VARIANTS.into_iter().cartesian_product(stems);
        all.map(|(variant, stem)| Self { stem: stem.into(), variant, format })
            .find(|files| names.contains(&files.single()) || names.contains(&files.index()))
    }

    /// The usual ones, or else the only safetensors file, which a model's own code may load.
    pub fn of_subfolder(names: &[String]) -> Option<Self> {
        Self::usual(names).or_else(|| {
            let stems = names.iter().filter_map(|name| name.strip_suffix(".safetensors"));
            Some(Self { stem: stems.exactly_one().ok()?.into(), ..Self::default() })
        })
    }

    /// The same weights as safetensors, which is how a result has them.
    pub(super) fn as_written(&self) -> Self {
        let stem = match self.format {
            Format::PyTorch if self.stem == PYTORCH_STEMS[0] => STEMS[0],
            _ => &self.stem,
        };
        Self { stem: stem.into(), variant: self.variant, format: Format::Safetensors }
    }

    fn extension(&self) -> &'static str {
        match self.format {
            Format::Safetensors => "safetensors",
            Format::PyTorch => "bin",
        }
    }

    /// Whether what loads them knows an index.
    pub fn may_be_sharded(&self) -> bool {
        STEMS.contains(&&*self.stem)
    }

    pub fn single(&self) -> String {
        format!("{}{}.{}", self.stem, self.variant, self.extension())
    }

    pub fn index(&self) -> String {
        format!("{}.{}.index{}.json", self.stem, self.extension(), self.variant)
    }

    /// `number` counts from 1.
    pub fn shard(&self, number: usize, count: usize) -> String {
        format!("{}{}-{number:05}-of-{count:05}.{}", self.stem, self.variant, self.extension())
    }

    /// The names that they may have in a folder. A damaged index lists none.
    pub fn names(&self, folder: &Path) -> BTreeSet<String> {
        let listed = self.listed(folder).unwrap_or_default();
        listed.into_values().chain([self.single(), self.index()]).collect()
    }

    /// The shard of each tensor that the index lists.
    fn listed(&self, folder: &Path) -> Result<BTreeMap<String, String>> {
        let path = folder.join(self.index());
        let shown = path.display();
        let text = InputFile::text_if_any(&path, MOST_HEADER_BYTES)?.unwrap_or_default();
        let index: Index = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| invalid!("{shown}: it is not JSON with a weight_map: {cause}"))?;
        let listed = index.weight_map.map(|Bounded(listed)| listed).unwrap_or_default();
        require!(!listed.is_empty(), "{shown}: it has no weight_map of tensors and files");
        for name in listed.values() {
            let stays_inside = Path::new(name)
                .components()
                .all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
            require!(stays_inside, "{shown}: the file {name:?} leads out of the folder");
        }
        Ok(listed)
    }

    pub(super) fn read(&self, folder: &Path, headers: &mut HeaderReader) -> Result<Vec<Shard>> {
        let single = self.single();
        let is_single = exists(&folder.join(&single))?;
        let listed = if is_single { BTreeMap::new() } else { self.listed(folder)? };
        let names: BTreeSet<_> =
            if is_single { [&single].into() } else { listed.values().collect() };
        let mut shards = Vec::new();
        for name in names {
            let (file, handle) = InputFile::open(&folder.join(name))?;
            let (part, metadata) = match self.format {
                Format::Safetensors => {
                    let header = headers.read(&OpenFile::local(&file, &handle))?;
                    (Part::of_file(file, &header), header.metadata)
                }
                Format::PyTorch => pytorch::checkpoint(file, None)?,
            };
            let is_listed_here = |tensor: &String| listed.get(tensor).is_none_or(|it| it == name);
            let entries = part.entries.iter().filter(|it| is_listed_here(&it.name)).cloned();
            shards.push(Shard { part: Part { entries: entries.collect(), ..part }, metadata });
        }
        let found: BTreeSet<_> = shards.iter().flat_map(Shard::tensor_names).collect();
        for (name, shard) in &listed {
            require!(
                found.contains(name),
                "{}: it lists the tensor {name:?} in {shard}, which does not have it",
                folder.join(self.index()).display()
            );
        }
        Ok(shards)
    }

    /// One value of the metadata of a safetensors file.
    pub fn metadata(path: &Path, key: &str) -> Result<Option<String>> {
        let (file, handle) = InputFile::open(path)?;
        Ok(HeaderReader::default()
            .read(&OpenFile::local(&file, &handle))?
            .metadata
            .get(key)
            .cloned())
    }
}
