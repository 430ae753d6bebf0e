//! A model whose head is its embedding stores only the embedding.

use super::change_entries;
use crate::source::{Entry, Part, Tensors};

const HEAD: &str = "lm_head.weight";
/// How the name of the embedding of tokens ends, the surest first.
const EMBEDDINGS: [&str; 9] = [
    "shared.weight",
    "embed_tokens.weight",
    "wte.weight",
    "word_embeddings.weight",
    "embed_in.weight",
    "tok_embeddings.weight",
    "backbone.embeddings.weight",
    "tokens_embed.weight",
    "embedding.weight",
];

fn has_head(part: &Part<'_>) -> bool {
    part.entries.iter().any(|entry| entry.name == HEAD)
}

fn is_tied(part: &Part<'_>) -> bool {
    part.folder.as_ref().is_some_and(|folder| folder.is_tied)
}

fn embedding<'p>(part: &'p Part<'_>) -> Option<&'p Entry> {
    let is_of_tokens = |entry: &Entry, ending: &str| {
        entry.shape.len() == 2
            && entry
                .name
                .strip_suffix(ending)
                .is_some_and(|start| start.is_empty() || start.ends_with('.'))
    };
    EMBEDDINGS
        .iter()
        .find_map(|ending| part.entries.iter().find(|entry| is_of_tokens(entry, ending)))
}

/// If any model stores a head, gives one to each that is tied. Returns whether any is not tied.
pub(super) fn untie(mut inputs: Vec<&mut Tensors<'_>>) -> bool {
    let with_heads =
        || inputs.iter().flat_map(|tensors| tensors.parts.iter()).filter(|part| has_head(part));
    let (is_stored, is_untied) =
        (with_heads().next().is_some(), with_heads().any(|part| !is_tied(part)));
    for tensors in
        inputs.iter_mut().filter(|tensors| is_stored && tensors.parts.iter().any(is_tied))
    {
        change_entries(tensors, |part| {
            let head = embedding(part)
                .filter(|_| is_tied(part) && !has_head(part))
                .map(|entry| Entry { name: HEAD.into(), ..entry.clone() });
            part.entries.iter().cloned().chain(head).collect()
        });
    }
    is_untied
}
