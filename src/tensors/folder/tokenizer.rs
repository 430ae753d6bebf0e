//! The files of the tokenizer in a model's own folder.

use std::path::Path;

use super::names_in;
use crate::{
    Result,
    storage::{is_file, is_folder},
};

pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const ADDED_TOKENS: &str = "added_tokens.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
/// Where processors once kept their template.
pub(crate) const OLD_CHAT_TEMPLATE: &str = "chat_template.json";
/// The subfolder of the templates that have names, such as one for tools.
const NAMED_CHAT_TEMPLATES: &str = "additional_chat_templates";
const SETTINGS: [&str; 4] =
    [TOKENIZER_CONFIG, ADDED_TOKENS, "special_tokens_map.json", "normalizer.json"];

/// Whether a file has tokens, or the rules that split a text into them.
pub(super) fn holds_tokens(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    [TOKENIZER, "merges.txt", "bpe.codes", "tekken.json"].contains(&name)
        || ["model", "spm", "tiktoken"].contains(&extension)
        || name.starts_with("tokenizer.model")
        || name.contains("vocab") && ["json", "txt"].contains(&extension)
}

pub(crate) fn is_chat_template(path: &str) -> bool {
    [CHAT_TEMPLATE, OLD_CHAT_TEMPLATE].contains(&path) || path.starts_with(NAMED_CHAT_TEMPLATES)
}

/// Their paths in the folder, with those of its chat templates and of the tokenizer's own code.
pub(crate) fn tokenizer_files(root: &Path) -> Result<Vec<String>> {
    let mut paths = names_in(root)?;
    paths.retain(|name| {
        let is_code = name.starts_with("tokenization_") && name.ends_with(".py");
        holds_tokens(name) || SETTINGS.contains(&&**name) || is_chat_template(name) || is_code
    });
    let named = root.join(NAMED_CHAT_TEMPLATES);
    if is_folder(&named)? {
        paths.extend(names_in(&named)?.iter().map(|name| format!("{NAMED_CHAT_TEMPLATES}/{name}")));
    }
    let mut files = Vec::new();
    for path in paths {
        if is_file(&root.join(&path))? {
            files.push(path);
        }
    }
    Ok(files)
}
