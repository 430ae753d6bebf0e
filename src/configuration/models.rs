//! The models that a configuration names, each opened once.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::Value;

use super::{
    architecture::{Architecture, HEAD, is_before_layers},
    layer_kinds,
    stage::ModelName,
    yaml::Document,
};
use crate::{
    Result, Runtime, Source,
    error::invalid,
    prepare::{adds_tokens, model_with_adapter},
    source::{Content, Tensors},
    storage::{exists, may_exist},
    tensors::Part,
};

pub(super) struct Model {
    /// It as a source of its own.
    pub tensors: Tensors<'static>,
    /// Null if it has none.
    pub config: Value,
    pub architecture: Architecture,
    /// What an adapter has given it, and its config and tokenizer do not describe.
    pub addition: Option<Addition>,
}

pub(super) enum Addition {
    Tokens,
    Tensor(String),
}

impl Model {
    fn new(name: &str, source: &Source<'static>) -> Result<Self> {
        let tensors = match &source.content {
            Content::Tensors(tensors) if tensors.are_named => tensors,
            _ => return Err(invalid!("{name} is no model")),
        };
        let part = &tensors.parts[0];
        let mut config = part.config()?;
        layer_kinds::spell_out(&mut config);
        Ok(Self {
            architecture: Architecture::of(&part.entries, &config),
            tensors: Tensors { parts: [part.clone()].into(), ..tensors.clone() },
            config,
            addition: None,
        })
    }

    pub fn part(&self) -> &Part<'static> {
        &self.tensors.parts[0]
    }
}

/// `row` is the model with the adapter's changes.
fn addition(model: &Part<'_>, adapter: &Part<'_>, row: &Part<'_>) -> Result<Option<Addition>> {
    let Some(folder) = &model.folder else { return Ok(None) };
    let shapes: BTreeMap<_, _> = model.entries.iter().map(|it| (&it.name, &it.shape)).collect();
    let mut has_new_tokens = false;
    for entry in row.entries.iter() {
        match shapes.get(&entry.name) {
            Some(&shape) if *shape == entry.shape => {}
            // A head that was the embedding has that tensor's shape.
            None if entry.name == HEAD => {}
            Some(_) if entry.name == HEAD || is_before_layers(&entry.name) => has_new_tokens = true,
            _ => return Ok(Some(Addition::Tensor(entry.name.clone()))),
        }
    }
    if let Some(own) = &adapter.folder {
        has_new_tokens |= adds_tokens(own, folder)?;
    }
    Ok(has_new_tokens.then_some(Addition::Tokens))
}

pub(super) struct Models<'d> {
    document: &'d Document,
    runtime: &'d Runtime,
    by_name: BTreeMap<String, Model>,
}

impl<'d> Models<'d> {
    pub fn new(document: &'d Document, runtime: &'d Runtime) -> Self {
        Self { document, runtime, by_name: BTreeMap::new() }
    }

    /// Takes the result of a stage.
    pub fn add(&mut self, name: &str, source: &Source<'static>) -> Result<()> {
        self.by_name.insert(name.into(), Model::new(name, source)?);
        Ok(())
    }

    pub fn open(&mut self, name: &ModelName) -> Result<&Model> {
        if !self.by_name.contains_key(&name.text) {
            let model =
                self.read(&name.text).map_err(|cause| self.document.mistake(name.line, cause))?;
            self.by_name.insert(name.text.clone(), model);
        }
        Ok(self.get(name))
    }

    /// A model, or with `model+adapter` that model with the adapter's changes.
    fn read(&self, name: &str) -> Result<Model> {
        let path = self.path_of(name);
        let (model, adapter) = match name.rsplit_once('+') {
            Some(both) if !exists(&path)? => both,
            _ => return Model::new(name, &Source::file(path)?),
        };
        let model = match self.by_name.get(model) {
            Some(opened) => opened.tensors.clone(),
            None => self.read(model)?.tensors,
        };
        let adapter = Model::new(adapter, &Source::file(self.path_of(adapter))?)?;
        let row = model_with_adapter(self.runtime, &model.parts[0], adapter.part())?;
        let addition = addition(&model.parts[0], adapter.part(), &row)?;
        let parts = [Part { name: name.into(), ..row }].into();
        let source = Source { content: Content::Tensors(Tensors { parts, ..model }) };
        Ok(Model { addition, ..Model::new(name, &source)? })
    }

    /// One that has been opened.
    pub fn get(&self, name: &ModelName) -> &Model {
        &self.by_name[&name.text]
    }

    pub fn path(&self, name: &ModelName) -> PathBuf {
        self.path_of(&name.text)
    }

    /// A path is from the working folder, as in mergekit. If nothing is there, it may be from the configuration's.
    fn path_of(&self, name: &str) -> PathBuf {
        if let Some(path) = self.by_name.get(name).and_then(|model| model.part().path()) {
            return path.into();
        }
        let beside = self.document.path.with_file_name("").join(name);
        if !may_exist(name.as_ref()) && may_exist(&beside) { beside } else { name.into() }
    }
}
