//! The `adapter_config.json` of an adapter that is written. Each alpha is its rank, so each scale is 1.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::target_names::{self, Target};
use crate::prepare::models::{
    adapters::{Adapted, Layer},
    is_head,
};

/// What the first adapter says of its model and its training still holds.
const INHERITED: [&str; 5] =
    ["auto_mapping", "base_model_name_or_path", "lora_dropout", "revision", "task_type"];

/// `layers` come with their ranks, and `whole` are the paths of the tensors that it holds whole.
/// `is_untied` says that the base's head is its embedding, and the result's is not.
pub(super) fn text(
    adapted: &Adapted<'_>,
    layers: &[(&Layer, usize)],
    whole: &[String],
    is_untied: bool,
) -> String {
    let counts = layers.iter().map(|&(_, rank)| rank).counts();
    let usual = counts.into_iter().max_by_key(|&(rank, count)| (count, rank)).map(|(rank, _)| rank);
    let mut targets = Vec::new();
    let mut patterns = Map::new();
    for Target { name, pattern, rank } in target_names::of(adapted, layers) {
        targets.extend(name);
        if Some(rank) != usual {
            patterns.insert(pattern, json!(rank));
        }
    }
    let mut saved_modules = saved_modules(adapted, whole);
    // Unless the head is a module of its own, PEFT loads it over the embedding.
    if is_untied
        && let Some(head) = whole.iter().find(|path| is_head(path))
        && !saved_modules.iter().any(|module| is_in(head, module))
    {
        saved_modules.push(head.trim_end_matches(".weight"));
    }
    let is_free_bias = |path: &String| {
        path.ends_with(".bias") && !saved_modules.iter().any(|module| is_in(path, module))
    };
    let mut config = json!({
        "peft_type": "LORA",
        "r": usual,
        "lora_alpha": usual,
        "rank_pattern": patterns,
        "alpha_pattern": patterns,
        "target_modules": targets.into_iter().unique().collect_vec(),
        "modules_to_save": (!saved_modules.is_empty()).then_some(&saved_modules),
        "bias": if whole.iter().any(is_free_bias) { "all" } else { "none" },
        "fan_in_fan_out": layers.iter().any(|(layer, _)| layer.is_transposed && !layer.is_embedding),
        "inference_mode": true,
    });
    if !adapted.targets.biases.is_empty() {
        config["lora_bias"] = true.into();
    }
    // PEFT would tie the factors of an embedding to the head too, which has its own here.
    let keeps_tying =
        !is_untied && adapted.configs.iter().all(|it| it.is_set("ensure_weight_tying"));
    if keeps_tying && !saved_modules.is_empty() && layers.iter().all(|(it, _)| !it.is_embedding) {
        config["ensure_weight_tying"] = true.into();
    }
    for key in INHERITED {
        if let Some(value) = adapted.configs.first().and_then(|first| first.json.get(key)) {
            config[key] = value.clone();
        }
    }
    format!("{config:#}\n")
}

/// Those that an input lists, and of which something is written. PEFT refuses any other.
fn saved_modules<'a>(adapted: &'a Adapted<'_>, whole: &[String]) -> Vec<&'a str> {
    let lists = adapted.configs.iter().filter_map(|it| it.json.get("modules_to_save")?.as_array());
    let listed = lists.flatten().filter_map(Value::as_str).unique();
    listed.filter(|module| whole.iter().any(|path| is_in(path, module))).collect()
}

/// PEFT finds a module to save by the end of its path.
fn is_in(tensor: &str, module: &str) -> bool {
    tensor.contains(&format!("{module}."))
}
