//! An adapter as a row: the tensors of a base model, with what the adapter adds and replaces.

use std::collections::HashMap;

use super::{
    gains,
    lookup::{Base, HEAD},
    targets::{Layer, Targets, bias_product, store_of_one},
};
use crate::{
    Error, Result, Runtime,
    error::invalid,
    prepare::models::tying::{embedding, is_head},
    tensors::{
        Entry, LowRank, Part,
        adapter::{Adapter, Module, ModuleKind, in_model},
        folder::tokenizer_files,
    },
};

/// The row while it is put together. Its stores are the adapter's, and then the base's.
struct Overlay<'o, 'j> {
    row: Part<'j>,
    entries: Vec<Entry>,
    positions: HashMap<String, usize>,
    /// The number of the adapter's stores.
    first_of_base: usize,
    base: &'o Base<'o, 'j>,
    adapter: &'o Adapter,
    targets: &'o mut Targets,
}

pub(super) fn row<'j>(
    runtime: &Runtime,
    part: &Part<'j>,
    adapter: &Adapter,
    base: &Base<'_, 'j>,
    targets: &mut Targets,
) -> Result<Part<'j>> {
    // A tokenizer beside the adapter numbers the rows of the embeddings that it saved.
    let mut own = part.clone();
    let files = part.folder.as_ref().map(|folder| tokenizer_files(&folder.path)).transpose()?;
    if files.is_none_or(|files| files.is_empty()) {
        own.folder.clone_from(&base.part.folder);
    }
    let row = Part {
        folder: base.part.folder.clone(),
        ..Part::assembled(part.name.clone(), &[&own, base.part], [].into_iter())
    };
    let first_of_base = part.stores().len();
    let entries: Vec<_> =
        base.part.entries.iter().map(|it| it.after_stores(first_of_base)).collect();
    let positions = entries.iter().map(|entry| entry.name.clone()).zip(0..).collect();
    let mut overlay = Overlay { row, entries, positions, first_of_base, base, adapter, targets };
    overlay.apply(runtime).map_err(|error| error.within(&*part.name))?;
    Ok(Part { entries: overlay.entries.into(), ..overlay.row })
}

impl Overlay<'_, '_> {
    fn apply(&mut self, runtime: &Runtime) -> Result<()> {
        let adapter = self.adapter;
        for entry in &adapter.whole {
            self.replace(entry)?;
        }
        let mut to_normalize = Vec::new();
        for module in &adapter.modules {
            let (position, is_transposed) = self.add_product(module)?;
            if let Some(magnitudes) = &module.magnitudes {
                to_normalize.push(gains::Wanted {
                    position,
                    magnitudes,
                    is_for_rows: !is_transposed,
                });
            }
            if let Some(bias) = &module.bias {
                self.add_bias(module, bias)?;
            }
        }
        self.keep_old_head();
        gains::attach(runtime, &mut self.row, &mut self.entries, &to_normalize)
    }

    fn set(&mut self, entry: Entry) -> usize {
        let position = *self.positions.entry(entry.name.clone()).or_insert(self.entries.len());
        match self.entries.get_mut(position) {
            Some(old) => *old = entry,
            None => self.entries.push(entry),
        }
        position
    }

    /// Takes a tensor that the adapter holds whole. The base may lack it, as it does a new classifier.
    fn replace(&mut self, saved: &Entry) -> Result<()> {
        // PEFT keeps the base's own beside a module that it saves.
        if saved.name.contains(".original_module.") {
            return Ok(());
        }
        let path = in_model(&saved.name);
        let old = self.base.find(&path)?;
        let tied_head = || if path == HEAD { self.base.tied_embedding() } else { None };
        if saved.name.ends_with(".base_layer.weight")
            && let Some(old) = old.or_else(tied_head)
            && self.row.has_same_values(saved, &old.after_stores(self.first_of_base))?
        {
            return Ok(());
        }
        let name = old.map_or(&path, |old| &old.name);
        let like = old.or(embedding(self.base.part)).map(Entry::result_dtype);
        let stands_for = like.filter(|dtype| dtype.is_float() && saved.dtype.is_float());
        self.targets.add_saved(name, &path, &saved.name);
        self.set(Entry { name: name.clone(), stands_for, ..saved.clone() });
        Ok(())
    }

    /// What the row has so far of a tensor that the adapter's model has under this name.
    fn current(&self, name: &str) -> Result<Option<Entry>> {
        let found = self.base.find(name)?.map_or(name, |entry| &entry.name);
        Ok(self.positions.get(found).map(|&at| self.entries[at].clone()))
    }

    fn weight(&self, module: &Module) -> Result<Entry> {
        let path = &module.path;
        let name = match module.kind {
            ModuleKind::Kohya => self.base.find_kohya(path)?.map(|entry| entry.name.clone()),
            _ => Some(format!("{path}.weight")),
        };
        // The second is how PyTorch's attention calls its first layer.
        for name in name.into_iter().chain([format!("{path}.in_proj_weight")]) {
            if let Some(weight) = self.current(&name)? {
                return Ok(weight);
            }
            if name == HEAD
                && let Some(embedding) = self.base.tied_embedding()
            {
                return Ok(Entry { name, ..embedding.after_stores(self.first_of_base) });
            }
        }
        let base = &self.base.part.name;
        if is_head(&format!("{path}.weight")) {
            return Err(invalid!(
                "it changes {path:?}, which {base} does not store; only a decoder's head can be untied from its embedding"
            ));
        }
        Err(invalid!("it changes {path:?}, which {base} does not have"))
    }

    /// Returns the position of the weight, and whether that has a row for each input.
    fn add_product(&mut self, module: &Module) -> Result<(usize, bool)> {
        let weight = self.weight(module)?;
        let is_transposed = self.is_transposed(module, &weight)?;
        let mut layer = Layer::of(module, is_transposed);
        if layer.stem.is_none() && !weight.name.contains('/') {
            layer.stem = weight.name.strip_suffix(".weight").map(str::to_owned);
        }
        let product = Some(layer.product(module));
        self.targets.add_layer(&weight.name, layer);
        let made = LowRank { addend: Some(weight.clone()), product, gains: None };
        let entry = Entry::of_low_rank(&weight.name, &weight.shape, weight.result_dtype(), made)?;
        Ok((self.set(entry), is_transposed))
    }

    /// PEFT goes by the kind of each layer, and saves `fan_in_fan_out` only for the last one.
    fn is_transposed(&self, module: &Module, weight: &Entry) -> Result<bool> {
        let fits = |rows: usize, columns: usize| {
            weight.shape.first() == Some(&rows) && weight.len() == rows as u64 * columns as u64
        };
        let is_embedding = module.kind == ModuleKind::Embedding;
        let plain = fits(module.outputs(), module.inputs()) && !is_embedding;
        let transposed = fits(module.inputs(), module.outputs()) && weight.shape.len() == 2;
        if !weight.dtype.is_float() {
            return Err(problem(
                weight,
                format!("is {}, so nothing can be added to it", weight.dtype),
            ));
        }
        if !plain && !transposed {
            let product = [module.outputs(), module.inputs()];
            let what =
                format!("has the shape {:?}, and its factors make {product:?}", weight.shape);
            return Err(problem(weight, what));
        }
        let is_told = self.adapter.config.as_ref().is_some_and(|it| it.is_set("fan_in_fan_out"));
        Ok(!plain || transposed && (is_told || self.base.is_transposed(weight)))
    }

    fn add_bias(&mut self, module: &Module, added: &Entry) -> Result<()> {
        let bias = self.current(&format!("{}.bias", module.path))?;
        let Some(bias) = bias.filter(|it| it.len() == added.len() && it.dtype.is_float()) else {
            let base = &self.base.part.name;
            return Err(invalid!("it adds to the bias of {:?}, which {base} lacks", module.path));
        };
        let product = Some(bias_product(module, added, self.row.add_store(store_of_one()))?);
        let made = LowRank { addend: Some(bias.clone()), product, gains: None };
        self.set(Entry::of_low_rank(&bias.name, &bias.shape, bias.result_dtype(), made)?);
        Ok(())
    }

    /// A module that PEFT saves is a copy, so a head that was tied to it keeps the old values.
    fn keep_old_head(&mut self) {
        let Some(config) = &self.adapter.config else { return };
        let Some(old) = self.base.tied_embedding() else { return };
        let is_copy = self.targets.saved.get(&old.name).is_some_and(|saved| {
            !saved.key.contains(".base_layer.") && config.is_set("modules_to_save")
        });
        let new = &self.entries[self.positions[&old.name]];
        if is_copy
            && new.store < self.first_of_base
            && new.shape == old.shape
            && !config.is_set("ensure_weight_tying")
            && !self.positions.contains_key(HEAD)
        {
            self.set(Entry { name: HEAD.into(), ..old.after_stores(self.first_of_base) });
        }
    }
}

fn problem(weight: &Entry, what: String) -> Error {
    invalid!("the base's {:?} {what}", weight.name).with_tensor(&weight.name)
}
