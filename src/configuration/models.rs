//! The models that a configuration names, each opened once.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::Value;

use super::{architecture::Architecture, stage::ModelName, yaml::Document};
use crate::{
    Result, Runtime, Source,
    error::invalid,
    prepare::model_with_adapter,
    source::{Content, Tensors},
    storage::{exists, may_exist},
    tensors::{Part, folder::Config},
};

pub(super) struct Model {
    /// It as a source of its own.
    pub tensors: Tensors<'static>,
    /// Null if it has none.
    pub config: Value,
    pub architecture: Architecture,
}

impl Model {
    fn new(name: &str, source: &Source<'static>) -> Result<Self> {
        let tensors = match &source.content {
            Content::Tensors(tensors) if tensors.are_named => tensors,
            _ => return Err(invalid!("{name} is no model")),
        };
        let part = &tensors.parts[0];
        let config = part.folder.as_ref().map(|folder| Config::read(&folder.path)).transpose()?;
        let config = config.flatten().and_then(|it| it.to_json().ok()).unwrap_or_default();
        Ok(Self {
            architecture: Architecture::of(&part.entries, &config),
            tensors: Tensors { parts: [part.clone()].into(), ..tensors.clone() },
            config,
        })
    }

    pub fn part(&self) -> &Part<'static> {
        &self.tensors.parts[0]
    }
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
            let opened = self.source(&name.text).and_then(|source| self.add(&name.text, &source));
            opened.map_err(|cause| self.document.mistake(name.line, cause))?;
        }
        Ok(self.get(name))
    }

    /// A model, or with `model+adapter` that model with the adapter's changes.
    fn source(&self, name: &str) -> Result<Source<'static>> {
        let path = self.path_of(name);
        let (model, adapter) = match name.rsplit_once('+') {
            Some(both) if !exists(&path)? => both,
            _ => return Source::file(path),
        };
        let model = match self.by_name.get(model) {
            Some(opened) => opened.tensors.clone(),
            None => Model::new(model, &self.source(model)?)?.tensors,
        };
        let adapter = Model::new(adapter, &Source::file(self.path_of(adapter))?)?;
        let row = model_with_adapter(self.runtime, &model.parts[0], adapter.part())?;
        let parts = [Part { name: name.into(), ..row }].into();
        Ok(Source { content: Content::Tensors(Tensors { parts, ..model }) })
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
