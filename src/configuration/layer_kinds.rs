//! Layers whose kind depends on their number, so that a slice cannot simply move them.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::Value;

use super::architecture::{InLayer, Layers, lists_by_layer};
use crate::tensors::Entry;

const LAYER_TYPES: &str = "layer_types";
/// In these models the last of every so many layers attends to all tokens, unless the config gives another period.
const PERIODS: [(&str, u64); 3] = [("gemma2", 2), ("gemma3_text", 6), ("cohere2", 4)];
/// No model is deeper, so a larger count is no reason to make a list.
const MOST_LAYERS: u64 = 10_000;

/// Adds the `layer_types` that transformers derives for a config without them, since a list can be rearranged.
pub(super) fn spell_out(config: &mut Value) {
    if let Some(inner) = config.get_mut("text_config") {
        spell_out(inner);
    }
    if config[LAYER_TYPES].is_null()
        && let Some(types) = layer_types(config)
    {
        config[LAYER_TYPES] = types.into();
    }
}

fn layer_types(config: &Value) -> Option<Vec<&'static str>> {
    let count = config["num_hidden_layers"].as_u64().filter(|&count| count <= MOST_LAYERS)?;
    let (period, first_number) = match config["global_attn_every_n_layers"].as_u64() {
        // ModernBERT starts with such a layer.
        Some(period) => (period, 0),
        None => {
            let (_, usual) = PERIODS.iter().find(|(name, _)| config["model_type"] == *name)?;
            (config["sliding_window_pattern"].as_u64().unwrap_or(*usual), 1)
        }
    };
    let kind = |number: u64| {
        if number.is_multiple_of(period) { "full_attention" } else { "sliding_attention" }
    };
    Some((first_number..first_number + count).map(kind).collect())
}

/// Why a model's layers with this prefix cannot be put in the order of `sources`, if they cannot.
///
/// A tensor that only some layers have is bound to their places, unless a list of the config tells those layers apart.
pub(super) fn misplaced(
    entries: &[Entry],
    config: &Value,
    prefix: &str,
    layers: &Layers,
    sources: &[usize],
) -> Option<String> {
    let pointer = layers.count_pointers.first()?;
    let lists = lists_by_layer(config, pointer, layers.count);
    let described = |layer: usize| {
        let item = |list| config.pointer(&format!("{list}/{layer}")).map(Value::to_string);
        lists.iter().map(item).collect_vec()
    };
    let tensors = entries.iter().filter_map(|entry| InLayer::of(&entry.name));
    let tensors = tensors.filter(|tensor| tensor.prefix == prefix).collect_vec();
    let numbers = tensors.iter().map(|tensor| tensor.number).unique();
    let alike = numbers.into_group_map_by(|&number| described(number));
    let by_name = tensors.iter().map(|tensor| (tensor.rest, tensor.number)).into_group_map();
    for (name, holders) in by_name.into_iter().sorted() {
        let holders = BTreeSet::from_iter(holders);
        // Places past the end are taken to be like the last.
        let has = |layer: usize| holders.contains(&layer.min(layers.count - 1));
        if alike.values().all(|group| group.iter().map(|&layer| has(layer)).all_equal()) {
            continue;
        }
        if let Some((place, &source)) =
            sources.iter().enumerate().find(|&(place, &source)| has(place) != has(source))
        {
            let name = name.trim_start_matches('.');
            return Some(format!(
                "layer {source} cannot become layer {place}: only one of the two has {name:?}, and the config cannot say so"
            ));
        }
    }
    None
}
