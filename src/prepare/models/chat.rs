//! The chat template of a result.

use std::{cmp::Reverse, path::Path};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    Error, Result,
    error::{JobOption, diagnostic},
    sink::Companions,
    tensors::folder::{
        CHAT_TEMPLATE, Config, OLD_CHAT_TEMPLATE, TOKENIZER_CONFIG, is_chat_template,
        tokenizer_files,
    },
};

/// The word for the template that most models have.
const AUTO: &str = "auto";
const KEY: &str = "chat_template";
const BUILT_IN: [(&str, &str); 5] = [
    ("alpaca", include_str!("chat_templates/alpaca.jinja")),
    ("chatml", include_str!("chat_templates/chatml.jinja")),
    ("exaone", include_str!("chat_templates/exaone.jinja")),
    ("llama3", include_str!("chat_templates/llama3.jinja")),
    ("mistral", include_str!("chat_templates/mistral.jinja")),
];

/// The template that a word or a text stands for. `auto` finds none if no model has one.
pub(super) fn chosen(given: &str, models: &[&Path]) -> Result<Option<String>> {
    if given == AUTO {
        return commonest(models);
    }
    if let Some((_, template)) = BUILT_IN.iter().find(|(name, _)| *name == given) {
        return Ok(Some(template.to_string()));
    }
    if given.contains("{{") || given.contains("{%") {
        return Ok(Some(given.into()));
    }
    let names = BUILT_IN.iter().map(|(name, _)| name).join(", ");
    Err(Error::invalid(diagnostic!(
        JobOption::ChatTemplate,
        format!(": {given:?} is neither a template in Jinja nor one of {AUTO}, {names}")
    )))
}

/// Of several that are as common, the first.
fn commonest(models: &[&Path]) -> Result<Option<String>> {
    let mut templates = Vec::new();
    for model in models {
        templates.extend(of_model(model)?);
    }
    let counts = templates.iter().counts();
    Ok(templates.iter().min_by_key(|template| Reverse(counts[template])).cloned())
}

/// A model's default template. As in transformers, the file of its own comes first.
pub(super) fn of_model(root: &Path) -> Result<Option<String>> {
    if let Some(file) = Config::read_file(&root.join(CHAT_TEMPLATE))? {
        return Ok(Some(file.text().into()));
    }
    for name in [TOKENIZER_CONFIG, OLD_CHAT_TEMPLATE] {
        let settings = Config::json_at(&root.join(name))?;
        let template = match &settings[KEY] {
            Value::Array(named) => {
                let default = named.iter().find(|it| it["name"] == "default");
                default.and_then(|it| it["template"].as_str())
            }
            only => only.as_str(),
        };
        if let Some(template) = template {
            return Ok(Some(template.into()));
        }
    }
    Ok(None)
}

/// Gives a result this template. `tokenizer` is the folder that its tokenizer comes from.
pub(super) fn write(
    template: String,
    tokenizer: Option<&Path>,
    companions: &mut Companions,
) -> Result<()> {
    if let Some(root) = tokenizer {
        if of_model(root)?.as_ref() == Some(&template) {
            return Ok(());
        }
        // The others are of the old format, and a library might prefer them.
        for path in tokenizer_files(root)?.iter().filter(|path| is_chat_template(path)) {
            companions.remove(path);
        }
    }
    // Older libraries read only the config.
    companions.set(TOKENIZER_CONFIG, &format!("/{KEY}"), &json!(template).to_string())?;
    companions.edits.files.insert(CHAT_TEMPLATE.into(), template);
    Ok(())
}
