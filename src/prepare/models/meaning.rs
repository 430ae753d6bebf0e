//! Refuses models in which the same place of a tensor means different things: another token, another
//! label, or a packed code.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use serde_json::Value;

use super::{checkpoints::component, tying::is_of_tokens};
use crate::{
    Diagnostic, Error, Result,
    error::{JobOption, diagnostic, invalid},
    tensors::{
        Entry, ModelFolder, Part,
        folder::{Config, Contents, Tokens, Vocabulary},
    },
};

/// What GPTQ, AWQ, MLX, bitsandbytes and compressed-tensors store beside a layer's codes.
const SCALES: [&str; 5] =
    [".scales", ".weight_scale", ".weight_scale_inv", ".SCB", ".weight.absmax"];
const CODES: [&str; 3] = [".weight", ".qweight", ".weight_packed"];

/// A model with all its tensors, before any is left out.
pub(super) struct Model<'m> {
    pub part: &'m Part<'m>,
    pub folder: &'m ModelFolder,
    pub contents: Contents,
}

/// The rows of each tensor that is combined, by its name.
pub(super) type Combined<'c> = BTreeMap<&'c str, usize>;

/// Refuses quantized layers, which a file without its config shows only by its tensors.
pub(super) fn check_not_packed(part: &Part<'_>) -> Result<()> {
    let layer = |entry: &'_ Entry, endings: &[&str]| {
        endings.iter().find_map(|ending| entry.name.strip_suffix(ending)).map(str::to_owned)
    };
    let scaled: HashSet<_> =
        part.entries.iter().filter_map(|entry| layer(entry, &SCALES)).collect();
    for entry in part.entries.iter().filter(|entry| !entry.dtype.is_float()) {
        if layer(entry, &CODES).is_some_and(|layer| scaled.contains(&layer)) {
            let problem = invalid!(
                "the model is quantized, so {:?} holds codes and not weights; dequantize it first",
                entry.name
            );
            return Err(problem.within(&*part.name).with_tensor(&entry.name));
        }
    }
    Ok(())
}

/// The tensors that have a row for each id, and how many of those rows are combined.
struct Indexed {
    names: Vec<String>,
    rows: usize,
}

impl Indexed {
    fn new<'e>(entries: impl Iterator<Item = &'e Entry>, combined: &Combined<'_>) -> Option<Self> {
        let all = entries.map(|entry| &*entry.name).unique().collect_vec();
        let names = all.iter().filter(|name| combined.contains_key(*name)).map(|it| it.to_string());
        let rows = all.iter().filter_map(|name| combined.get(name)).max();
        if all.is_empty() {
            return None;
        }
        Some(Self { names: names.collect(), rows: rows.copied().unwrap_or(0) })
    }

    /// The error for a conflict in these tensors. It offers to exclude them if others are left to combine.
    fn refusal(&self, conflict: String, combined: &Combined<'_>) -> Error {
        let Some(first) = self.names.first() else { return Error::invalid(conflict) };
        let mut problem = Diagnostic::from(conflict).with_tensor(first);
        if self.names.len() < combined.len() {
            let advice = JobOption::Exclude.set_to(self.names.join(","));
            problem = diagnostic!(problem, "; ", advice, " combines the other tensors");
        }
        Error::Invalid(problem)
    }
}

fn entries_in<'m>(models: &'m [Model<'m>], prefix: &'m str) -> impl Iterator<Item = &'m Entry> {
    let tables = models.iter().map(|model| &model.part.entries).unique_by(|it| it.as_ptr());
    tables.flat_map(|it| it.iter()).filter(move |entry| component(&entry.name) == prefix)
}

/// Refuses an id that is one token in one model and another in the next, if its rows are combined.
/// If the job `is_aligned` by token, that leaves only the tokenizers of subfolders.
pub(super) fn check_tokens(
    models: &[Model<'_>],
    combined: &Combined<'_>,
    is_aligned: bool,
    warnings: &mut Vec<String>,
) -> Result<()> {
    // Those that give the same ids their meaning, without the copies of the first.
    let mut alike = BTreeMap::<_, Vec<ModelVocabulary<'_>>>::new();
    for model in models {
        for vocabulary in Vocabulary::all_in(&model.folder.path, &model.contents) {
            if is_aligned && vocabulary.prefix.is_empty() {
                continue;
            }
            let key = (vocabulary.prefix.clone(), vocabulary.own_file.clone());
            let others = alike.entry(key).or_default();
            if !others.first().is_some_and(|first| first.vocabulary.has_same_files(&vocabulary)) {
                others.push(ModelVocabulary { model: &model.part.name, vocabulary });
            }
        }
    }
    for vocabularies in alike.values().filter(|vocabularies| vocabularies.len() > 1) {
        // diffusers keeps each tokenizer beside its encoder.
        let component = vocabularies[0].vocabulary.prefix.replace("tokenizer", "text_encoder");
        let of_tokens = entries_in(models, &component).filter(|entry| is_of_tokens(entry));
        compare_tokens(vocabularies, Indexed::new(of_tokens, combined), combined, warnings)?;
    }
    Ok(())
}

struct ModelVocabulary<'m> {
    model: &'m str,
    vocabulary: Vocabulary,
}

/// Compares the ids whose rows are combined, or all ids if it is not known which tensors are `indexed`.
fn compare_tokens(
    vocabularies: &[ModelVocabulary<'_>],
    indexed: Option<Indexed>,
    combined: &Combined<'_>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let mut known = Tokens::default();
    // For each id, which vocabulary was the first to have it.
    let mut owners = Vec::<u32>::new();
    for (ModelVocabulary { model, vocabulary }, number) in vocabularies.iter().zip(0..) {
        let tokens = match vocabulary.tokens() {
            Ok(tokens) => tokens,
            Err(cause) => {
                warnings.push(format!("the tokenizers differ, and cannot be compared: {cause}"));
                continue;
            }
        };
        owners.resize(owners.len().max(tokens.end()), 0);
        let end = indexed.as_ref().map_or(tokens.end(), |it| it.rows.min(tokens.end()));
        for (id, owner) in owners.iter_mut().enumerate().take(end) {
            let Some(own) = tokens.get(id) else { continue };
            let Some(first) = known.get(id) else {
                known.set(id, own);
                *owner = number;
                continue;
            };
            if first != own {
                let owner = vocabularies[*owner as usize].model;
                let conflict = format!(
                    "the tokenizers differ: the token id {id} is {first:?} in {owner}, but {own:?} in {model}"
                );
                return Err(match indexed {
                    Some(indexed) if vocabulary.prefix.is_empty() => {
                        let advice = JobOption::Tokenizer.set_to("union");
                        indexed.refusal(conflict, combined).amended(|problem| {
                            diagnostic!(problem, "; ", advice, " matches the rows by token")
                        })
                    }
                    Some(indexed) => indexed.refusal(conflict, combined),
                    None => Error::invalid(conflict),
                });
            }
        }
    }
    Ok(())
}

/// Refuses a row of a classifier that has one label in one model and another in the next.
pub(super) fn check_labels(
    models: &[Model<'_>],
    combined: &Combined<'_>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    for component in &models[0].folder.components {
        let mut known = BTreeMap::<usize, (String, &str)>::new();
        let mut counts = HashSet::new();
        let mut conflicts = BTreeMap::new();
        for model in models {
            let labels = labels(model.folder, &component.prefix)?;
            counts.insert(labels.len());
            // This is what transformers calls a label that has been given no name.
            for (id, own) in labels.into_iter().filter(|(id, own)| *own != format!("LABEL_{id}")) {
                let name = &*model.part.name;
                let (first, owner) = known.entry(id).or_insert_with(|| (own.clone(), name));
                if first.to_lowercase() != own.to_lowercase() {
                    conflicts.entry(id).or_insert_with(|| {
                        format!(
                            "id2label differs: {id} is {first:?} in {owner}, but {own:?} in {name}"
                        )
                    });
                }
            }
        }
        let Some((id, conflict)) = conflicts.pop_first() else { continue };
        match Indexed::new(classifiers(models, &component.prefix, &counts).into_iter(), combined) {
            Some(indexed) if id < indexed.rows => {
                return Err(indexed.refusal(conflict, combined));
            }
            Some(_) => {}
            None => warnings.push(conflict),
        }
    }
    Ok(())
}

fn labels(folder: &ModelFolder, prefix: &str) -> Result<BTreeMap<usize, String>> {
    let config = Config::read(&folder.path.join(prefix))?.unwrap_or_default();
    let json = config.to_json().unwrap_or_default();
    let text = |label: &Value| label.as_str().map_or_else(|| label.to_string(), str::to_owned);
    let pairs = json["id2label"].as_object().into_iter().flatten();
    Ok(pairs.filter_map(|(id, label)| Some((id.parse().ok()?, text(label)))).collect())
}

/// The tensors with a row for each label, if there are so many. A detector has one more, for no object.
fn classifiers<'m>(
    models: &'m [Model<'m>],
    prefix: &'m str,
    counts: &HashSet<usize>,
) -> Vec<&'m Entry> {
    let has_rows = |entry: &Entry, more: usize| {
        entry.shape.first().is_some_and(|&rows| rows > more && counts.contains(&(rows - more)))
    };
    let is_named = |entry: &&Entry| entry.name.contains("class") || entry.name.contains("score");
    let named =
        entries_in(models, prefix).filter(is_named).filter(|it| has_rows(it, 0) || has_rows(it, 1));
    let named = named.collect_vec();
    if !named.is_empty() {
        return named;
    }
    entries_in(models, prefix).filter(|it| has_rows(it, 0) && !it.name.contains("embed")).collect()
}
