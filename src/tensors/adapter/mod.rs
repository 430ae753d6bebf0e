//! LoRA adapters, as PEFT and kohya save them and as federated clients send them.
//!
//! An adapter changes the weight of each of its modules by `scale * up * down`, and may replace other
//! tensors whole. Nothing here knows a base model.

mod config;
mod keys;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use aggplan_aggregators::Level;
pub(crate) use config::AdapterConfig;
use itertools::Itertools;
use keys::{Key, Role};
pub(crate) use keys::{PEFT_PREFIX, are_factors, in_model, rank_axis};

use super::{
    Entry, Part, PartReader,
    folder::{ADAPTER_CONFIG, ADAPTER_STEM},
};
use crate::{
    Result,
    error::{invalid, require},
    storage::may_exist,
};

pub(crate) struct Adapter {
    pub modules: Vec<Module>,
    /// Its tensors that are no factors.
    pub whole: Vec<Entry>,
    pub config: Option<AdapterConfig>,
}

/// One layer that an adapter changes.
pub(crate) struct Module {
    /// Its path in the model. kohya's has a prefix, and underscores for dots.
    pub path: String,
    /// That path as its keys spell it, without PEFT's prefix.
    pub stem: String,
    pub kind: ModuleKind,
    /// A, with the rank as its first axis.
    pub down: Entry,
    /// B, with the rank as its second axis.
    pub up: Entry,
    pub scale: f64,
    /// Whether its files give that scale. Otherwise it is 1.
    pub is_scale_known: bool,
    /// kohya's number from which the scale follows.
    pub alpha: Option<Entry>,
    /// DoRA's norm for each output.
    pub magnitudes: Option<Entry>,
    /// What is scaled and added to the layer's bias.
    pub bias: Option<Entry>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ModuleKind {
    Layer,
    Embedding,
    /// A layer in a file of kohya, which says all that there is to know without a config.
    Kohya,
}

impl Module {
    pub fn rank(&self) -> usize {
        self.down.shape[0]
    }

    pub fn outputs(&self) -> usize {
        self.up.shape[0]
    }

    /// Those of a convolution count once for each place of its kernel.
    pub fn inputs(&self) -> usize {
        self.down.shape[1..].iter().product()
    }
}

impl Part<'_> {
    /// The config that makes it an adapter: that of its folder, or the one beside its file.
    pub fn adapter_config(&self) -> Option<PathBuf> {
        let folder = match &self.folder {
            Some(folder) => folder.is_adapter().then_some(&*folder.path)?,
            None => {
                let file =
                    self.path().filter(|it| it.file_stem() == Some(ADAPTER_STEM.as_ref()))?;
                file.parent().unwrap_or(Path::new(""))
            }
        };
        Some(folder.join(ADAPTER_CONFIG)).filter(|path| may_exist(path))
    }

    /// Whether it is an adapter, or has the tensors of one.
    pub fn has_factors(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.is_adapter())
            || self.adapter_config().is_some()
            || are_factors(&self.entries)
    }
}

impl Adapter {
    pub fn read(part: &Part<'_>, level: Level) -> Result<Self> {
        let config = part.adapter_config().map(|path| AdapterConfig::read(&path)).transpose()?;
        Self::with_config(part, config, level).map_err(|error| error.within(&*part.name))
    }

    /// Whether its files say how its factors are scaled.
    pub fn knows_its_scales(&self) -> bool {
        self.modules.iter().all(|module| module.is_scale_known)
    }

    fn with_config(part: &Part<'_>, config: Option<AdapterConfig>, level: Level) -> Result<Self> {
        let mut by_module = BTreeMap::<&str, BTreeMap<Role, (Key<'_>, &Entry)>>::new();
        let mut whole = Vec::new();
        let mut alphas = Vec::new();
        for entry in part.entries.iter() {
            keys::refuse_variant(&entry.name)?;
            match Key::of(&entry.name) {
                Some(key) if key.role == Role::Alpha => alphas.push((key, entry)),
                Some(key) => {
                    let roles = by_module.entry(key.module).or_default();
                    if let Some((_, other)) = roles.insert(key.role, (key, entry)) {
                        let problem = invalid!(
                            "it holds several adapters, with {:?} and {:?}; save each by itself",
                            other.name,
                            entry.name
                        );
                        return Err(problem.with_tensor(&entry.name));
                    }
                }
                None if config.is_some() && keys::is_spare(&entry.name, &part.entries) => {}
                None => whole.push(entry.clone()),
            }
        }
        // Only beside factors is a tensor of that name one of theirs.
        for (key, entry) in alphas {
            match by_module.get_mut(key.module) {
                Some(roles) => drop(roles.insert(key.role, (key, entry))),
                None => whole.push(entry.clone()),
            }
        }
        require!(!by_module.is_empty(), "it has no factors of LoRA, such as `lora_A.weight`");
        let reader = PartReader::new(part, level);
        let file = if part.folder.is_none() { part.path() } else { None };
        let file = file.filter(|it| it.extension() == Some("safetensors".as_ref()));
        let in_header = file.map(AdapterConfig::in_header).transpose()?.unwrap_or_default();
        let mut configs = Vec::from_iter(config.iter().map(|config| ("", config)));
        configs.extend(in_header.iter().rev().map(|(prefix, config)| (&**prefix, config)));
        let of_module = |roles| module(roles, &configs, &reader);
        let modules = by_module.values().map(of_module).try_collect()?;
        reader.finish()?;
        Ok(Self { modules, whole, config })
    }
}

/// Each of the `configs` is for the modules with its prefix, and the first that fits wins.
fn module(
    roles: &BTreeMap<Role, (Key<'_>, &Entry)>,
    configs: &[(&str, &AdapterConfig)],
    reader: &PartReader<'_>,
) -> Result<Module> {
    let entry = |role| roles.get(&role).map(|&(_, entry)| entry.clone());
    let (key, any) = roles.values().next().expect("a module has a tensor");
    let problem = |what: String| invalid!("{:?} {what}", any.name).with_tensor(&any.name);
    let (Some(down), Some(up)) = (entry(Role::Down), entry(Role::Up)) else {
        return Err(problem("needs both factors of its module, and one is missing".into()));
    };
    if let Some((_, odd)) = roles.values().find(|(_, entry)| !entry.dtype.is_float())
        && roles.get(&Role::Alpha).is_none_or(|(_, alpha)| alpha.name != odd.name)
    {
        return Err(problem(format!("has a factor of {}, and needs floats", odd.dtype)));
    }
    let fits = match (&down.shape[..], &up.shape[..]) {
        ([rank, _, ..], [_, up_rank, kernel @ ..]) => {
            rank == up_rank && kernel.iter().all(|&it| it == 1) && down.len() > 0 && up.len() > 0
        }
        _ => false,
    };
    if !fits {
        let shapes = format!("{:?} and {:?}", down.shape, up.shape);
        return Err(problem(format!("has factors of the shapes {shapes}, which make no product")));
    }
    let mut module = Module {
        path: in_model(key.module),
        stem: key.module.strip_prefix(PEFT_PREFIX).unwrap_or(key.module).into(),
        kind: key.kind,
        down,
        up,
        scale: 1.0,
        is_scale_known: key.kind == ModuleKind::Kohya || roles.contains_key(&Role::Alpha),
        alpha: entry(Role::Alpha),
        magnitudes: entry(Role::Magnitudes),
        bias: entry(Role::Bias),
    };
    for vector in module.magnitudes.iter().chain(&module.bias) {
        if vector.len() != module.outputs() as u64 {
            return Err(problem(format!(
                "has {} outputs, unlike {:?}",
                module.outputs(),
                vector.name
            )));
        }
    }
    let config = configs.iter().find(|(prefix, _)| module.path.starts_with(prefix));
    if let Some((prefix, config)) = config {
        module.scale = config.scale(&module.path[prefix.len()..], module.rank())?;
        module.is_scale_known = true;
        if config.has_magnitudes() != module.magnitudes.is_some() {
            return Err(problem("does not fit `use_dora` in its config".into()));
        }
    } else if let Some(alpha) = &module.alpha {
        if alpha.len() != 1 || alpha.dtype == crate::DType::String {
            return Err(problem("has an alpha that is not one number".into()));
        }
        let mut value = [0.0];
        reader.floats(alpha, 0, &mut value)?;
        module.scale = value[0] / module.rank() as f64;
    }
    Ok(module)
}
