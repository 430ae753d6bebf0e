//! Finds the tensor of a base model that an adapter means.
//!
//! The adapter's model may have had a head, and so a prefix, that the checkpoint lacks, or the other way
//! round. kohya also writes underscores for dots, so names are compared in that spelling.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::Value;

use super::naming::Naming;
use crate::{
    Result,
    error::invalid,
    prepare::models::{checkpoints::ends_with_pieces, names::modern, tying::embedding},
    tensors::{Entry, Part},
};

/// The head of a decoder, which a checkpoint leaves out if it is the embedding.
pub(super) const HEAD: &str = "lm_head.weight";

/// kohya's prefixes, each with what the names of that part of a model may start with.
const KOHYA_PARTS: [(&str, &[&str]); 6] = [
    ("lora_unet_", &["unet/", "transformer/", "model.diffusion_model."]),
    ("lora_transformer_", &["transformer/"]),
    ("lora_te_", &["text_encoder/", "cond_stage_model."]),
    ("lora_te1_", &["text_encoder/", "conditioner.embedders.0."]),
    ("lora_te2_", &["text_encoder_2/", "conditioner.embedders.1."]),
    ("lora_", &[]),
];
/// The layers that GPT-2 and its kin store with a row for each input.
const TRANSPOSED: [&str; 4] = ["c_attn.weight", "c_fc.weight", "c_proj.weight", "q_attn.weight"];

pub(super) struct Base<'b, 'j> {
    pub part: &'b Part<'j>,
    pub naming: Naming,
    /// Null if it has none.
    config: Value,
    /// Each tensor under its name in the file and in the loaded model, and under each end of those.
    by_ending: HashMap<String, Vec<&'b Entry>>,
    has_transposed_layers: bool,
}

fn spelled(name: &str) -> String {
    modern(name).replace(['.', '/'], "_")
}

/// A name, and what follows each of its dots and slashes.
fn endings(name: &str) -> impl Iterator<Item = &str> {
    let starts = name.match_indices(['.', '/']).map(|(at, _)| at + 1);
    [0].into_iter().chain(starts).map(|start| &name[start..])
}

impl<'b, 'j> Base<'b, 'j> {
    pub fn new(part: &'b Part<'j>) -> Result<Self> {
        let config = part.config()?;
        let naming = Naming::of(&config);
        let mut by_ending = HashMap::<_, Vec<_>>::new();
        for entry in part.entries.iter() {
            let names = [modern(&entry.name), modern(&naming.tensor(&entry.name))];
            for ending in names.iter().flat_map(|name| endings(name)).unique() {
                by_ending.entry(spelled(ending)).or_default().push(entry);
            }
        }
        // `c_fc` widens, so its shape shows which way the model stores such layers.
        let has_transposed_layers = part.entries.iter().any(|entry| {
            ends_with_pieces(&entry.name, "c_fc.weight")
                && matches!(entry.shape[..], [rows, columns] if rows < columns)
        });
        Ok(Self { part, naming, config, by_ending, has_transposed_layers })
    }

    /// Whether the model itself shows that a weight has a row for each input.
    pub fn is_transposed(&self, weight: &Entry) -> bool {
        self.has_transposed_layers && TRANSPOSED.iter().any(|it| ends_with_pieces(&weight.name, it))
    }

    /// The embedding of a decoder that is its head too, and is stored once.
    pub fn tied_embedding(&self) -> Option<&'b Entry> {
        let folder = self.part.folder.as_ref()?;
        let class = self.config["architectures"][0].as_str()?;
        let embedding = embedding(self.part)?;
        let is_decoder = class.contains("CausalLM") || class.contains("LMHead");
        // A decoder with towers has its head beside `model`, as a plain one has.
        let has_towers = class.contains("ConditionalGeneration")
            && self.config["text_config"].is_object()
            && self.naming.tensor(&embedding.name).starts_with("model.");
        let is_tied = folder.components[0].tying.is_tied == Some(true);
        let is_stored = self.by_ending.contains_key(&spelled(HEAD));
        ((is_decoder || has_towers) && is_tied && !is_stored).then_some(embedding)
    }

    /// The tensor that the adapter's model has under this name.
    pub fn find(&self, name: &str) -> Result<Option<&'b Entry>> {
        match self.find_as_spelled(name)? {
            // The adapter may be older than the base's files.
            None => self.find_as_spelled(&self.naming.tensor(name)),
            found => Ok(found),
        }
    }

    fn find_as_spelled(&self, name: &str) -> Result<Option<&'b Entry>> {
        let shorter = name.split_once('.').and_then(|(_, rest)| self.exactly(rest));
        match self.exactly(name).or(shorter) {
            Some(entry) => Ok(Some(entry)),
            None => self.only(name, self.ending_in(name)),
        }
    }

    /// The weight of a module of kohya.
    pub fn find_kohya(&self, module: &str) -> Result<Option<&'b Entry>> {
        for (prefix, starts) in KOHYA_PARTS {
            let Some(path) = module.strip_prefix(prefix) else { continue };
            let name = format!("{path}.weight");
            let all = self.ending_in(&name);
            let is_of_part = |entry: &&Entry| starts.iter().any(|it| entry.name.starts_with(it));
            let has_part = self.part.entries.iter().any(|entry| is_of_part(&entry));
            let found = if has_part {
                self.only(module, &all.iter().copied().filter(is_of_part).collect_vec())?
            } else if let Some(entry) = self.exactly(&name) {
                Some(entry)
            } else {
                self.only(module, all)?
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn ending_in(&self, name: &str) -> &[&'b Entry] {
        let name = spelled(name);
        // Since transformers 5, CLIP's text encoder is saved without this level.
        let flat = || self.by_ending.get(&name.replacen("text_model_", "", 1));
        self.by_ending.get(&name).or_else(flat).map_or(&[], Vec::as_slice)
    }

    fn exactly(&self, name: &str) -> Option<&'b Entry> {
        let all = self.ending_in(name).iter().copied();
        let is_name = |own: &str| spelled(own) == spelled(name);
        let whole = all
            .filter(|it| is_name(&it.name) || is_name(&self.naming.tensor(&it.name)))
            .collect_vec();
        whole.iter().find(|entry| entry.name == name).or(whole.iter().exactly_one().ok()).copied()
    }

    fn only(&self, name: &str, found: &[&'b Entry]) -> Result<Option<&'b Entry>> {
        match found {
            [one, other, ..] => Err(invalid!(
                "{name:?} could be {:?} or {:?} of {}",
                one.name,
                other.name,
                self.part.name
            )),
            _ => Ok(found.first().copied()),
        }
    }
}
