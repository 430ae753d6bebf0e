//! The tensors that have a row for each token: embeddings, heads and the biases of heads.

use std::collections::{BTreeSet, HashMap};

use crate::{
    Result,
    error::invalid,
    prepare::models::{
        checkpoints::{component, ends_with_pieces, some_of},
        tying::{embedding, is_head, is_of_tokens},
    },
    tensors::{
        Entry, Part,
        folder::{CONFIG, Config},
    },
};

/// Further layers, which are never tied, or whose names are too common to say that they are.
const LAYERS: [&str; 6] = [
    "embed_tokens_per_layer",
    "head",
    "lm_head.linear",
    "lm_head.out_proj",
    "output_layer",
    "predictions",
];
/// BART's bias has the shape `[1, tokens]`.
const FLAT_BIAS: &str = "final_logits_bias";
/// Where a config has the size of its vocabulary.
pub(super) const SIZE_POINTERS: [&str; 2] = ["/vocab_size", "/text_config/vocab_size"];
/// A smaller vocabulary is too often the size of something else.
const TELLING_ROWS: usize = 5000;

fn axis(entry: &Entry) -> usize {
    match entry.shape[..] {
        [1, _] if ends_with_pieces(&entry.name, FLAT_BIAS) => 1,
        _ => 0,
    }
}

pub(super) fn rows(entry: &Entry) -> usize {
    entry.shape[axis(entry)]
}

pub(super) fn shape_with(entry: &Entry, rows: usize) -> Vec<usize> {
    let mut shape = entry.shape.clone();
    shape[axis(entry)] = rows;
    shape
}

/// Whether it has rows of floats, and is in the model's own folder, as the tokenizer is.
pub(super) fn has_rows(entry: &Entry) -> bool {
    matches!(entry.shape.len(), 1 | 2)
        && entry.len() > 0
        && entry.dtype.is_float()
        && component(&entry.name).is_empty()
}

fn is_named_for_tokens(entry: &Entry) -> bool {
    let layer = match entry.name.rsplit_once('.') {
        Some((layer, "weight" | "bias")) => layer,
        _ => return ends_with_pieces(&entry.name, FLAT_BIAS),
    };
    is_of_tokens(entry)
        || is_head(&format!("{layer}.weight"))
        || LAYERS.iter().any(|it| ends_with_pieces(layer, it))
}

/// Their names in any of the models. A tensor must have a known name, and as many rows as the model's
/// embedding has or its config says.
pub(super) fn names(models: &[&Part<'_>], warnings: &mut Vec<String>) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for part in models {
        // The first such tensor from each folder.
        let mut firsts = HashMap::new();
        for entry in part.entries.iter().filter(|it| has_rows(it) && is_named_for_tokens(it)) {
            if !has_size_of_vocabulary(part, entry)? {
                continue;
            }
            let folder = part.folder_of(entry).map(|folder| &folder.path);
            let first = *firsts.entry(folder).or_insert(entry);
            if rows(first) != rows(entry) {
                let problem = invalid!(
                    "{:?} has {} rows, but {:?} has {}, so they are not of one vocabulary",
                    first.name,
                    rows(first),
                    entry.name,
                    rows(entry)
                );
                return Err(problem.within(&*part.name).with_tensor(&entry.name));
            }
            names.insert(entry.name.clone());
        }
    }
    warnings.extend(of_unknown_names(models, &names));
    Ok(names)
}

fn has_size_of_vocabulary(part: &Part<'_>, entry: &Entry) -> Result<bool> {
    if embedding(part).is_some_and(|embedding| rows(embedding) == rows(entry)) {
        return Ok(true);
    }
    let Some(folder) = part.folder_of(entry) else { return Ok(false) };
    let config = Config::json_at(&folder.path.join(CONFIG))?;
    Ok(SIZE_POINTERS.iter().filter_map(|it| config.pointer(it)).any(|size| *size == rows(entry)))
}

/// A warning of other tensors that seem to have a place for each token.
fn of_unknown_names(models: &[&Part<'_>], known: &BTreeSet<String>) -> Option<String> {
    let mut unknown = BTreeSet::new();
    for part in models {
        let Some(size) = embedding(part).map(rows).filter(|&size| size >= TELLING_ROWS) else {
            continue;
        };
        let alike = part.entries.iter().filter(|entry| entry.shape.contains(&size));
        unknown.extend(alike.map(|entry| &entry.name).filter(|name| !known.contains(*name)));
    }
    let names = some_of(unknown.iter().map(|name| format!("{name:?}")));
    (!unknown.is_empty()).then(|| {
        format!("these have the size of the vocabulary, but are not matched by token: {names}")
    })
}
