//! Matches the names of tensors as transformers does when it loads a checkpoint.
//!
//! A model that was saved without its head lacks the prefix of the others, such as `transformer.`. Older
//! checkpoints also spell some names otherwise, and store buffers that are now computed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use aggplan_planner::Count;
use itertools::Itertools;

use super::checkpoints::{Checkpoints, component, ends_with_pieces, some_of, within_component};
use crate::tensors::Entry;

/// Each old ending, and today's.
const RENAMED: [(&str, &str); 4] = [
    ("LayerNorm.gamma", "LayerNorm.weight"),
    ("LayerNorm.beta", "LayerNorm.bias"),
    (".weight_g", ".parametrizations.weight.original0"),
    (".weight_v", ".parametrizations.weight.original1"),
];

/// The endings of tensors that transformers passes over.
const STALE: [&str; 13] = [
    "position_ids",
    "embeddings.token_type_ids",
    "rotary_emb.inv_freq",
    "attn.bias",
    "attn.masked_bias",
    "attn.causal_mask",
    "attention.bias",
    "attention.masked_bias",
    "crossattention.bias",
    "crossattention.masked_bias",
    "encoder.version",
    "decoder.version",
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",
];

pub(super) fn modern(name: &str) -> String {
    let renamed =
        RENAMED.iter().find_map(|(old, new)| Some(format!("{}{new}", name.strip_suffix(old)?)));
    renamed.unwrap_or_else(|| name.into())
}

/// The first piece that some names have before the `bare` ones, if it accounts for most of those.
fn prefix<'n>(longer: &[&'n str], bare: &[&str]) -> Option<&'n str> {
    let known: HashSet<_> = bare.iter().copied().collect();
    let pieces = longer.iter().filter_map(|name| name.split_once('.'));
    let counts = pieces.filter(|(_, rest)| known.contains(rest)).counts_by(|(first, _)| first);
    // Two towers of the same names leave it open which one is meant.
    let (first, count) =
        counts.into_iter().max_set_by_key(|&(_, count)| count).into_iter().exactly_one().ok()?;
    (2 * count >= bare.len()).then_some(first)
}

/// The names of some entries that others lack: by component, and there by their modern spelling.
fn unmatched<'e>(
    own: &'e [Entry],
    other: &[Entry],
) -> BTreeMap<&'e str, BTreeMap<String, &'e str>> {
    let known: HashSet<_> = other.iter().map(|entry| &entry.name).collect();
    let mut found = BTreeMap::<_, BTreeMap<_, _>>::new();
    for entry in own.iter().filter(|entry| !known.contains(&entry.name)) {
        let spelling = modern(within_component(&entry.name));
        found.entry(component(&entry.name)).or_default().insert(spelling, &*entry.name);
    }
    found
}

/// The template's name for each tensor that has another.
pub(super) fn renamings<'e>(own: &'e [Entry], template: &'e [Entry]) -> BTreeMap<&'e str, &'e str> {
    let mut wanted_by_component = unmatched(template, own);
    let mut renamings = BTreeMap::new();
    for (component, mut surplus) in unmatched(own, template) {
        let Some(wanted) = wanted_by_component.get_mut(component) else { continue };
        surplus.retain(|modern, name| match wanted.remove(modern) {
            Some(new) => {
                renamings.insert(*name, new);
                false
            }
            None => true,
        });
        let own_names = surplus.keys().map(String::as_str).collect_vec();
        let wanted_names = wanted.keys().map(String::as_str).collect_vec();
        let removed = prefix(&without_stale(&own_names), &without_stale(&wanted_names));
        let added = prefix(&without_stale(&wanted_names), &without_stale(&own_names));
        for (modern, name) in &surplus {
            let new = match (removed, added) {
                (Some(removed), _) => {
                    modern.strip_prefix(&format!("{removed}.")).and_then(|bare| wanted.get(bare))
                }
                (None, Some(added)) => wanted.get(&format!("{added}.{modern}")),
                (None, None) => None,
            };
            if let Some(new) = new {
                renamings.insert(*name, *new);
            }
        }
    }
    renamings
}

fn may_be_stale(name: &str) -> bool {
    STALE.iter().any(|ending| ends_with_pieces(name, ending))
}

fn without_stale<'n>(names: &[&'n str]) -> Vec<&'n str> {
    names.iter().copied().filter(|name| !may_be_stale(name)).collect()
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Renaming {
    old: String,
    new: String,
}

/// Gives every model the template's names.
pub(super) fn rename(checkpoints: &mut Checkpoints<'_, '_>, notices: &mut Vec<String>) {
    if checkpoints.distinct().len() == 1 {
        return;
    }
    let template = checkpoints.template().clone();
    // For each first renaming, the models that have it.
    let mut told = BTreeMap::<Renaming, Vec<String>>::new();
    let mut changed = HashMap::new();
    for part in checkpoints.distinct() {
        let renamings = renamings(&part.entries, &template.entries);
        let Some((old, new)) = renamings.iter().find(|(old, _)| !may_be_stale(old)) else {
            continue;
        };
        let renamed = part.entries.iter().map(|entry| {
            let name = renamings.get(&*entry.name).map_or(&*entry.name, |new| new);
            Entry { name: name.into(), ..entry.clone() }
        });
        let example = Renaming { old: old.to_string(), new: new.to_string() };
        changed.insert(part.entries.as_ptr(), (renamed.collect::<std::sync::Arc<_>>(), example));
    }
    if changed.is_empty() {
        return;
    }
    checkpoints.replace_entries(|part| match changed.get(&part.entries.as_ptr()) {
        Some((entries, example)) => {
            told.entry(example.clone()).or_default().push(part.name.clone());
            entries.clone()
        }
        None => part.entries.clone(),
    });
    for (Renaming { old, new }, models) in told {
        notices.push(format!(
            "tensors of {} are matched with those of {} under other names, such as {old:?} with {new:?}",
            some_of(models.iter()),
            template.name
        ));
    }
}

/// Leaves out the buffers that only some models still store.
pub(super) fn drop_stale(checkpoints: &mut Checkpoints<'_, '_>, notices: &mut Vec<String>) {
    let distinct = checkpoints.distinct();
    let mut holders = BTreeMap::<&str, usize>::new();
    if distinct.len() == 1 {
        return;
    }
    for part in &distinct {
        let mut candidates = part.entries.iter().filter(|it| may_be_stale(&it.name)).peekable();
        if candidates.peek().is_none() {
            continue;
        }
        // A bias beside a weight is a layer's own, and no mask.
        let layers: HashSet<_> =
            part.entries.iter().filter_map(|entry| entry.name.strip_suffix(".weight")).collect();
        for entry in candidates {
            if !entry.name.strip_suffix(".bias").is_some_and(|layer| layers.contains(layer)) {
                *holders.entry(&entry.name).or_default() += 1;
            }
        }
    }
    let stale: BTreeSet<String> = holders
        .into_iter()
        .filter(|&(_, count)| count < distinct.len())
        .map(|(name, _)| name.into())
        .collect();
    let Some(example) = stale.first() else { return };
    notices.push(format!(
        "left out {} that only some models store and transformers does not load, such as {example:?}",
        Count(stale.len() as u64).of("buffer")
    ));
    checkpoints.retain(|entry| !stale.contains(&entry.name));
}
