//! Turns adapters into rows like any other.
//!
//! With a base model, an adapter becomes that model with its changes. Without one, it becomes the changes
//! alone. Either way their values are made only when they are read.

mod changes;
mod gains;
mod growth;
mod lookup;
mod naming;
mod overlay;
mod targets;

use std::{collections::BTreeMap, path::Path, sync::Arc};

pub(crate) use growth::adds_tokens;
use itertools::Itertools;
pub(crate) use targets::{EXPERTS, Layer, Targets};

use super::{BASE, chat, checkpoints::some_of, tokens};
use crate::{
    Adapters, Error, Job, Result, Runtime,
    error::{JobOption, diagnostic, invalid},
    sink::Companions,
    source::Tensors,
    storage::InputFile,
    tensors::{
        ModelFolder, Part, Store,
        adapter::{Adapter, AdapterConfig},
    },
};

/// What a job knows of its adapters once they are rows, and needs to write one.
#[derive(Default)]
pub(crate) struct Adapted<'j> {
    /// Whether the rows are a base model with changes. If not, they are changes alone.
    pub has_base: bool,
    /// Whether some row of the first stack is a whole model, which may change any tensor.
    pub has_models: bool,
    pub targets: Targets,
    /// The base's, if there are whole models. A result of adapters alone keeps their names.
    pub naming: naming::Naming,
    pub configs: Vec<AdapterConfig>,
    /// That of the first adapter which has one.
    pub folder: Option<Arc<ModelFolder>>,
    /// Frozen tensors of the base, which a result repeats.
    pub frozen: Option<Part<'j>>,
    /// Whether it was concluded from borrowed values, which may be others by the next run.
    has_read_borrowed: bool,
    growth: Option<growth::Growth>,
}

/// An adapter, and where it is among the inputs.
struct Found {
    input: String,
    row: usize,
    adapter: Adapter,
}

/// The error for factors of which nothing says how to take them.
pub(in crate::prepare) fn ambiguity(name: &str) -> Error {
    Error::invalid(diagnostic!(
        format!("{name} holds the factors of a LoRA adapter, without an adapter_config.json; "),
        JobOption::Adapters.set_to("product"),
        " combines each product B·A, and ",
        JobOption::Adapters.set_to("factors"),
        " each factor by itself, which is right only if all rows share one frozen A"
    ))
}

fn needs_base(problem: String) -> Error {
    Error::invalid(diagnostic!(problem, "; give it with ", JobOption::Input.set_to("base=MODEL")))
        .with_input(BASE)
}

/// A model with an adapter's changes, as one row.
pub(crate) fn model_with_adapter<'j>(
    runtime: &Runtime,
    model: &Part<'j>,
    adapter: &Part<'j>,
) -> Result<Part<'j>> {
    let read = Adapter::read(adapter, runtime.0.registry.level())?;
    if !read.knows_its_scales() {
        return Err(invalid!("{}: it has no adapter_config.json", adapter.name));
    }
    let base = lookup::Base::new(model)?;
    overlay::row(runtime, adapter, &read, &base, &mut Targets::default())
}

impl<'j> Adapted<'j> {
    /// Replaces each adapter among the inputs. Nothing, if the job neither has one nor writes one.
    pub(super) fn new(
        runtime: &Runtime,
        job: &Job<'j>,
        inputs: &mut BTreeMap<String, Tensors<'j>>,
        notices: &mut Vec<String>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let found = if job.has_adapters() { find(runtime, job, inputs)? } else { Vec::new() };
        if found.is_empty() && job.rank.is_none() {
            return Ok(None);
        }
        let part = |found: &Found| inputs[&found.input].parts[found.row].clone();
        let parts = found.iter().map(part).collect_vec();
        let base =
            inputs.get(BASE).filter(|it| it.are_named && found.iter().all(|it| it.input != BASE));
        let base = base.and_then(|tensors| tensors.parts.first()).cloned();
        let stack = inputs.get(job.stack_name()).map_or(&[][..], |tensors| &tensors.parts);
        let is_adapter = |row| found.iter().any(|it| it.input == job.stack_name() && it.row == row);
        let model = (0..stack.len()).find(|&row| !is_adapter(row)).map(|row| &stack[row].name);
        if base.is_none() && (model.is_some() || found.is_empty()) {
            return Err(needs_base(match (model, parts.first()) {
                (Some(model), Some(adapter)) => format!(
                    "{} is an adapter and {model} is none, so they need the model that it changes",
                    adapter.name
                ),
                _ => "an adapter is made of the changes to a base model".into(),
            }));
        }
        if job.rank.is_some() || base.is_none() {
            refuse_another_base(job)?;
        }
        let mut stores = parts.iter().chain(&base).flat_map(Part::stores);
        let mut adapted = Self {
            has_base: base.is_some(),
            has_models: model.is_some(),
            folder: parts.iter().find_map(|part| part.folder.clone()),
            has_read_borrowed: stores.any(|store| matches!(store, Store::Borrowed(_))),
            ..Self::default()
        };
        let adapters = found.iter().map(|it| &it.adapter).collect_vec();
        let rows = match &base {
            Some(base) => adapted.on_base(runtime, base, &parts, &adapters, warnings)?,
            None => changes::rows(&parts, &adapters, &mut adapted)?,
        };
        for (Found { input, row, adapter }, made) in found.into_iter().zip(rows) {
            let tensors = inputs.get_mut(&input).expect("it was found there");
            Arc::make_mut(&mut tensors.parts)[row] = made;
            adapted.configs.extend(adapter.config);
        }
        if adapted.has_base && !adapted.has_models {
            adapted.growth = growth::fit_base(job, inputs, notices);
        }
        warnings.extend(of_several_bases(&adapted.configs));
        if job.rank.is_some() && adapted.has_models {
            warnings.extend(of_fused_experts(&adapted.targets));
        }
        Ok(Some(adapted))
    }

    fn on_base(
        &mut self,
        runtime: &Runtime,
        base: &Part<'j>,
        parts: &[Part<'j>],
        adapters: &[&Adapter],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Part<'j>>> {
        let base = lookup::Base::new(base)?;
        let mut rows = Vec::new();
        for (part, adapter) in parts.iter().zip(adapters) {
            rows.push(overlay::row(runtime, part, adapter, &base, &mut self.targets)?);
        }
        if self.has_models {
            self.targets.add_likely_layers(&base);
            self.targets.rename(base.naming);
            self.naming = base.naming;
        }
        if let Some(embedding) = base.tied_embedding()
            && self.targets.layers.get(&embedding.name).is_some_and(|layer| layer.is_embedding)
            && rows.iter().any(|row| row.entries.iter().all(|it| it.name != lookup::HEAD))
        {
            warnings.push(format!(
                "the head of {} is its embedding, so an adapter that changes {:?} changes both once it is merged, as in PEFT",
                base.part.name, embedding.name
            ));
        }
        Ok(rows)
    }

    /// Gives a model that is written the config and the tokenizer for what its base has gained.
    pub(super) fn edit(&self, job: &Job<'_>, companions: &mut Companions) -> Result<()> {
        if self.is_folded(job)
            && let (Some(adapter), Some(base)) = (&self.folder, companions.folder.clone())
            && adds_tokens(adapter, &base)?
        {
            tokens::replace_files(&base.path, &adapter.path, companions)?;
        }
        let Some(growth) = &self.growth else { return Ok(()) };
        growth.edit_vocabulary(self.folder.as_deref(), companions)?;
        growth.edit_head(self.configs.first(), companions)
    }

    /// Whether the result is a model made of adapters alone, and the job names no other source of its tokenizer.
    fn is_folded(&self, job: &Job<'_>) -> bool {
        let is_told = job.tokenizer.is_some() || job.keep_from.is_some();
        self.has_base && !self.has_models && job.rank.is_none() && !is_told
    }

    /// The chat template that the first adapter was trained with, if a model that is written would lack it.
    pub(super) fn chat_template(
        &self,
        job: &Job<'_>,
        base: &Path,
        notices: &mut Vec<String>,
    ) -> Result<Option<String>> {
        if !self.is_folded(job) {
            return Ok(None);
        }
        let Some(adapter) = &self.folder else { return Ok(None) };
        let own = chat::of_model(&adapter.path)?;
        if own.is_none() || own == chat::of_model(base)? {
            return Ok(None);
        }
        notices.push(format!("the model has the chat template of {}", adapter.given.display()));
        Ok(own)
    }

    pub(super) fn still_holds(&self) -> bool {
        !self.has_read_borrowed
            && self.configs.iter().map(|config| &config.file).all(InputFile::is_unchanged)
    }
}

/// PEFT converts the factors of single experts only for the families that it knows.
fn of_fused_experts(targets: &Targets) -> Option<String> {
    let name = targets.layers.keys().find(|name| name.contains(EXPERTS))?;
    Some(format!(
        "transformers 5 fuses experts such as {name:?}; PEFT loads their factors for models like Mixtral, Qwen and DeepSeek, and skips those of others"
    ))
}

/// An adapter holds changes to its base, so it cannot say what these options do to that base.
fn refuse_another_base(job: &Job<'_>) -> Result<()> {
    let option = match (&job.keep_from, &job.tokenizer) {
        (Some(_), _) => JobOption::KeepFrom,
        (_, Some(_)) => JobOption::Tokenizer,
        _ => return Ok(()),
    };
    Err(Error::invalid(diagnostic!(
        option,
        " needs a result that is a model; give ",
        JobOption::Input.set_to("base=MODEL"),
        ", and no ",
        JobOption::Rank
    )))
}

/// Those of the first stack come first, since a result is named as the first adapter is.
fn find(
    runtime: &Runtime,
    job: &Job<'_>,
    inputs: &BTreeMap<String, Tensors<'_>>,
) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for (input, tensors) in inputs.iter().sorted_by_key(|(name, _)| *name != job.stack_name()) {
        for (row, part) in tensors.parts.iter().enumerate().filter(|(_, it)| it.has_factors()) {
            let of_row =
                |error: Error| error.with_input(input).amended(|it| part.about_row(row as u64, it));
            let adapter = Adapter::read(part, runtime.0.registry.level()).map_err(of_row)?;
            if !adapter.knows_its_scales() && job.adapters != Some(Adapters::Product) {
                return Err(ambiguity(&part.name).with_input(input));
            }
            found.push(Found { input: input.clone(), row, adapter });
        }
    }
    Ok(found)
}

/// A warning, if the configs name different models. A path may differ from machine to machine.
fn of_several_bases(configs: &[AdapterConfig]) -> Option<String> {
    let names = configs.iter().filter_map(|it| it.json.get("base_model_name_or_path")?.as_str());
    let last_piece =
        |name: &&str| name.trim_end_matches('/').rsplit('/').next().map(str::to_lowercase);
    let names = names.filter(|name| !name.is_empty()).unique_by(last_piece).collect_vec();
    (names.len() > 1).then(|| {
        format!("the adapters were trained on different models: {}", some_of(names.iter()))
    })
}
