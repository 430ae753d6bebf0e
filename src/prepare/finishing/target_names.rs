//! How the config of an adapter that is written names its layers.
//!
//! A whole path is exact. But where transformers has renamed or fused a layer, PEFT finds it only by the last piece.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde_json::Value;

use crate::{
    prepare::models::adapters::{Adapted, EXPERTS, Layer},
    tensors::adapter::in_model,
};

/// What a mixture of experts calls the layer that chooses among them.
const ROUTER: &str = "gate";
/// The keys of a config that take some layers out of its `target_modules`.
const RESTRICTIONS: [&str; 2] = ["layers_to_transform", "exclude_modules"];

/// One layer. Its name and its pattern may be those of others too.
pub(super) struct Target<'a> {
    /// For `target_modules`. A layer within another one has none, as it is a target with that.
    pub name: Option<&'a str>,
    /// For `rank_pattern`.
    pub pattern: String,
    pub rank: usize,
}

fn last_piece(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

/// `layers` come with their ranks.
pub(super) fn of<'a>(adapted: &Adapted<'_>, layers: &[(&'a Layer, usize)]) -> Vec<Target<'a>> {
    let ranked = layers.iter().filter_map(|(layer, rank)| Some((layer.stem.as_deref()?, *rank)));
    let ranked = ranked.collect_vec();
    let stems = ranked.iter().map(|&(stem, _)| stem).collect();
    let mut short_names = listed_names(adapted, &stems);
    let of_experts = stems.iter().filter(|stem| stem.contains(EXPERTS));
    short_names.extend(of_experts.map(|stem| last_piece(stem)));
    if adapted.targets.layers.keys().any(|name| name.contains(EXPERTS)) {
        short_names.insert(ROUTER);
    }
    let mut ranks = HashMap::<_, HashSet<_>>::new();
    for &(stem, rank) in &ranked {
        ranks.entry(last_piece(stem)).or_default().insert(rank);
    }
    let target = |(stem, rank): (&'a str, usize)| {
        let last = last_piece(stem);
        let is_short = short_names.contains(last);
        let name = if is_short { last } else { stem };
        let pattern = if !is_short || ranks[last].len() > 1 {
            format!("^{}", regex_lite::escape(stem))
        } else if last == ROUTER {
            // Since transformers 5, PEFT looks up the router by the name of its weight.
            format!(r"{ROUTER}(\.weight)?")
        } else {
            regex_lite::escape(last)
        };
        Target { name: (in_model(stem) == stem).then_some(name), pattern, rank }
    };
    ranked.into_iter().map(target).collect()
}

/// The names by which an input targets all layers of a kind, if all of those are `written`.
fn listed_names<'a>(adapted: &'a Adapted<'_>, written: &HashSet<&str>) -> HashSet<&'a str> {
    let mut names = HashSet::new();
    for config in &adapted.configs {
        let is_restricted = RESTRICTIONS.iter().any(|key| config.is_set(key));
        if let Some(Value::Array(listed)) = config.json.get("target_modules")
            && !is_restricted
        {
            names.extend(listed.iter().filter_map(Value::as_str));
        }
    }
    for stem in adapted.targets.layers.values().filter_map(|layer| layer.stem.as_deref()) {
        if !written.contains(stem) {
            names.remove(last_piece(stem));
        }
    }
    names
}
