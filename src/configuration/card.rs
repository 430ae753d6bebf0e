//! The files of a result that say how it was made.

use std::path::Path;

use itertools::Itertools;

use super::{stage::Stage, yaml::Document};

const CARD: &str = "README.md";

/// A model card, and the configuration under the name that mergekit gives it.
pub(super) fn files(document: &Document, stages: &[Stage]) -> [(String, String); 2] {
    let configuration = format!("{}\n", document.text.trim_matches('\n'));
    let card = card(&configuration, stages);
    [(CARD.into(), card), ("mergekit_config.yml".into(), configuration)]
}

/// Adds to the card and the notes that some parameters, such as `density=0.3`, replace those of the configuration.
#[cfg(feature = "command")]
pub(crate) fn record_replaced(job: &mut crate::Job<'_>, parameters: &[String]) {
    if parameters.is_empty() {
        return;
    }
    job.notices.push(format!("in place of its own, it takes {}", parameters.join(", ")));
    let listed = parameters.iter().map(|it| as_code(it)).join(", ");
    let card = job.folder_edits.files.entry(CARD.into()).or_default();
    *card += &format!("\nThese parameters of the recipe replaced the configuration's: {listed}.\n");
}

fn card(configuration: &str, stages: &[Stage]) -> String {
    let is_result = |name: &&str| stages.iter().any(|stage| stage.name.as_deref() == Some(name));
    let names = stages.iter().flat_map(Stage::merged_models).map(|model| &*model.text);
    let names = names.filter(|name| !is_result(name)).unique().collect_vec();
    let on_hub = names.iter().filter_map(|name| name_on_hub(name)).unique().collect_vec();
    let last = &stages[stages.len() - 1];

    let mut text = String::from("---\n");
    if !on_hub.is_empty() {
        text += "base_model:\n";
        text.extend(on_hub.iter().map(|name| format!("- {name}\n")));
    }
    text += "tags:\n- merge\n---\n\n# A merged model\n\n";
    text += &format!(
        "aggplan {} made this model with the method `{}`",
        env!("CARGO_PKG_VERSION"),
        last.method.name
    );
    if let Some(base) = &last.base {
        text += &format!(" and the base {}", as_code(&base.text));
    }
    text += ", from these models. Their licenses apply to it.\n\n";
    text.extend(names.iter().map(|name| format!("- {}\n", as_code(name))));
    let fence = "`".repeat(longest_backticks(configuration).max(2) + 1);
    text + &format!("\n## Configuration\n\n{fence}yaml\n{configuration}{fence}\n")
}

/// The Hub refuses a card whose `base_model` is a path.
fn name_on_hub(name: &str) -> Option<&str> {
    let repository = name.split('@').next()?;
    let is_word = |piece: &str| {
        piece.starts_with(|first: char| first.is_ascii_alphanumeric())
            && piece.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    let (owner, model) = repository.split_once('/')?;
    (is_word(owner) && is_word(model) && !Path::new(name).exists()).then_some(repository)
}

/// Markdown shows it as it is, whatever it holds.
fn as_code(text: &str) -> String {
    let line = text.replace(['\n', '\r'], " ");
    match longest_backticks(text) {
        0 => format!("`{line}`"),
        count => format!("{0} {line} {0}", "`".repeat(count + 1)),
    }
}

fn longest_backticks(text: &str) -> usize {
    text.split(|it| it != '`').map(str::len).max().unwrap_or(0)
}
