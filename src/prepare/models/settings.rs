//! Warns of configs that differ in what a model computes, since a result has only one of them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{checkpoints::some_of, meaning::Model};
use crate::{
    Result,
    tensors::folder::{CONFIG, Config},
};

/// Keys that tell how a model was trained, saved or asked to generate, or that are checked elsewhere.
const IGNORED: [&str; 32] = [
    "num_hidden_layers",
    "n_layer",
    "n_layers",
    "architectures",
    "auto_map",
    "custom_pipelines",
    "name_or_path",
    "transformers_version",
    "dtype",
    "torch_dtype",
    "use_cache",
    "gradient_checkpointing",
    "initializer_range",
    "initializer_factor",
    "init_std",
    "finetuning_task",
    "problem_type",
    "task_specific_params",
    "id2label",
    "label2id",
    "num_labels",
    "tie_word_embeddings",
    "vocab_size",
    "max_length",
    "min_length",
    "num_beams",
    "do_sample",
    "temperature",
    "top_k",
    "top_p",
    "suppress_tokens",
    "begin_suppress_tokens",
];
/// Parts of further such keys.
const IGNORED_PARTS: [&str; 7] =
    ["dropout", "pdrop", "layerdrop", "pad_token_id", "bos_token_id", "eos_token_id", "forced_"];
/// transformers has moved the settings of rotary embeddings from the first of these to the second.
const ROPE_KEYS: [&str; 2] = ["rope_scaling", "rope_parameters"];

fn is_ignored(key: &str) -> bool {
    key.starts_with('_')
        || IGNORED.contains(&key)
        || IGNORED_PARTS.iter().any(|it| key.contains(it))
}

/// Adds each value under its dotted path, with one spelling for the settings of rotary embeddings.
fn flatten(path: &str, object: &Value, settings: &mut BTreeMap<String, Value>) {
    let outside_rope = path.strip_suffix("rope_scaling.");
    for (key, value) in object.as_object().into_iter().flatten() {
        match (&**key, outside_rope) {
            (key, _) if is_ignored(key) => {}
            (key, _) if ROPE_KEYS.contains(&key) => {
                flatten(&format!("{path}rope_scaling."), value, settings)
            }
            ("type" | "rope_type", Some(_)) if value == "default" => {}
            ("type", Some(_)) => _ = settings.insert(format!("{path}rope_type"), value.clone()),
            ("rope_theta" | "partial_rotary_factor", Some(outside)) => {
                settings.insert(format!("{outside}{key}"), value.clone());
            }
            _ if value.is_object() => flatten(&format!("{path}{key}."), value, settings),
            _ => _ = settings.insert(format!("{path}{key}"), value.clone()),
        }
    }
}

fn settings(config: &Config) -> serde_json::Result<BTreeMap<String, Value>> {
    let mut settings = BTreeMap::new();
    flatten("", &config.to_json()?, &mut settings);
    Ok(settings)
}

/// Each setting that differs, with both its values.
fn differences(own: &Config, template: &Config) -> serde_json::Result<Vec<String>> {
    let own = settings(own)?;
    let template = settings(template)?;
    let keys: BTreeSet<_> = own.keys().chain(template.keys()).collect();
    let mut found = Vec::new();
    for key in keys {
        let (one, other) = match (own.get(key), template.get(key)) {
            (Some(one), Some(other)) => (one, other),
            // Versions of a library write different defaults, so a missing key mostly means nothing.
            _ if !key.contains("rope_scaling.") => continue,
            (one, other) => (one.unwrap_or(&Value::Null), other.unwrap_or(&Value::Null)),
        };
        let is_same_number = one.is_number() && one.as_f64() == other.as_f64();
        // Lists with an item for each layer cannot be compared between models of different depths.
        let lengths = one.as_array().map(Vec::len).zip(other.as_array().map(Vec::len));
        let are_of_other_depths = key.contains("layer") && lengths.is_some_and(|(a, b)| a != b);
        if one != other && !is_same_number && !are_of_other_depths {
            found.push(format!("{key} is {one}, not {other}"));
        }
    }
    Ok(found)
}

/// Compares each config of the first model, those of its subfolders too, with the others'.
pub(super) fn compare(models: &[Model<'_>], warnings: &mut Vec<String>) -> Result<()> {
    let first = &models[0];
    for path in &first.contents.files {
        let Some(prefix) = path.strip_suffix(CONFIG) else { continue };
        if !prefix.is_empty() && !prefix.ends_with('/') {
            continue;
        }
        let Some(template) = Config::read(&first.folder.path.join(prefix))? else { continue };
        // The models that differ in each way.
        let mut differing = BTreeMap::<String, Vec<&str>>::new();
        for model in &models[1..] {
            let Some(own) = Config::read(&model.folder.path.join(prefix))? else { continue };
            if own == template {
                continue;
            }
            let found = differences(&own, &template)
                .unwrap_or_else(|cause| vec![format!("one of them is not JSON: {cause}")]);
            if !found.is_empty() {
                differing.entry(found.join("; ")).or_default().push(&model.part.name);
            }
        }
        for (found, names) in differing {
            let names = some_of(names.iter());
            warnings.push(format!(
                "{path} of {names} differs from that of {}: {found}",
                first.part.name
            ));
        }
    }
    Ok(())
}
