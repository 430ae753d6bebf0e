//! A base that lacks what all its adapters saved: a new head, or the rows of new tokens.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::{Map, Value};

use super::lookup::HEAD;
use crate::{
    Error, Job, Mismatch, Result,
    prepare::models::{
        BASE,
        checkpoints::{ends_with_pieces, some_of},
        tokens,
        tying::embedding,
    },
    sink::Companions,
    source::Tensors,
    tensors::{
        Entry, ModelFolder, Part, Tail,
        adapter::AdapterConfig,
        folder::{CONFIG, Config, Vocabulary, tokenizer_files},
    },
};

/// The last layers of classifiers, which have a row for each label.
const CLASSIFIERS: [&str; 3] = ["score.weight", "classifier.weight", "classifier.out_proj.weight"];
/// PEFT's tasks that add a head, with how the names of transformers' classes for them end.
const TASKS: [(&str, &str); 3] = [
    ("SEQ_CLS", "ForSequenceClassification"),
    ("TOKEN_CLS", "ForTokenClassification"),
    ("QUESTION_ANS", "ForQuestionAnswering"),
];

/// The sizes that are no longer those of the base's config.
pub(super) struct Growth {
    tokens: Option<usize>,
    labels: Option<usize>,
}

/// Gives the base what it lacks from the first row, where that cannot change a result: if there is no other
/// row, or the program has no base. A job that says how to treat such differences is left alone.
pub(super) fn fit_base(
    job: &Job<'_>,
    inputs: &mut BTreeMap<String, Tensors<'_>>,
    notices: &mut Vec<String>,
) -> Option<Growth> {
    let rows = inputs.get(job.stack_name())?.parts.clone();
    let reads_base = job.program.inputs().iter().any(|input| input.name == BASE);
    let is_told =
        job.mismatch != Mismatch::Error || job.tokenizer.is_some() || job.keep_from.is_some();
    if is_told || reads_base && rows.len() > 1 {
        return None;
    }
    let base = &mut Arc::make_mut(&mut inputs.get_mut(BASE)?.parts)[0];
    let old: HashMap<_, _> = base.entries.iter().map(|entry| (&*entry.name, entry)).collect();
    let old_embedding = embedding(base);
    let mut entries = Vec::new();
    let mut changed = Vec::new();
    let mut labels = None;
    for new in rows[0].entries.iter() {
        // A head that is not stored is the embedding.
        let own = old.get(&*new.name).copied();
        let tied = old_embedding.filter(|it| new.name == HEAD && it.shape == new.shape);
        let is_in_all = || {
            rows.iter().all(|row| {
                row.entries.iter().any(|it| it.name == new.name && it.shape == new.shape)
            })
        };
        if own.or(tied).is_some_and(|it| it.shape == new.shape) || !is_in_all() {
            entries.extend(own.cloned());
            continue;
        }
        changed.push(format!("{:?}", new.name));
        if CLASSIFIERS.iter().any(|it| ends_with_pieces(&new.name, it)) {
            labels = new.shape.first().copied();
        }
        entries.push(grown(own, new.after_stores(base.stores().len())));
    }
    if changed.is_empty() {
        return None;
    }
    notices.push(format!(
        "the adapters hold what {} lacks or has in another shape: {}",
        base.name,
        some_of(changed.iter())
    ));
    let old_rows = old_embedding.map(|it| it.shape[0]);
    let stores = Part::assembled(String::new(), &[base, &rows[0]], [].into_iter()).backing;
    *base = Part { entries: entries.into(), backing: stores, ..base.clone() };
    let tokens = embedding(base).map(|it| it.shape[0]).filter(|&rows| Some(rows) != old_rows);
    Some(Growth { tokens, labels })
}

/// The base's rows and then the new ones, or else the new tensor.
fn grown(old: Option<&Entry>, new: Entry) -> Entry {
    // The base has nothing of what the adapter adds to it.
    let new = match new.low_rank.as_ref().and_then(|made| made.addend.as_ref()) {
        Some(addend) => addend.after_stores(new.store),
        None => new,
    };
    match old {
        Some(old) if can_go_on(old, &new) => Entry {
            shape: new.shape.clone(),
            tail: Some(Tail { start: old.len(), entry: new }.into()),
            ..old.clone()
        },
        _ => new,
    }
}

/// Whether a tensor is the first rows of a longer one, and its dtype holds the others.
fn can_go_on(old: &Entry, new: &Entry) -> bool {
    old.shape.get(1..) == new.shape.get(1..)
        && old.len() < new.len()
        && old.encoding.is_row_major()
        && old.dtype.widest(new.dtype) == Some(old.dtype)
}

/// Whether an adapter has a tokenizer with more tokens than its base's. They may fit the padding of the embedding.
pub(crate) fn adds_tokens(adapter: &ModelFolder, base: &ModelFolder) -> Result<bool> {
    match (Vocabulary::of_model(&adapter.path), Vocabulary::of_model(&base.path)) {
        (Ok(Some(own)), Ok(Some(old))) if !own.has_same_files(&old) => {
            let old_count = old.tokens()?.end();
            Ok(own.tokens()?.end() > old_count)
        }
        (Err(failure @ Error::Io { .. }), _) | (_, Err(failure @ Error::Io { .. })) => Err(failure),
        // Some kinds of tokenizer do not tell their tokens.
        _ => Ok(false),
    }
}

impl Growth {
    /// `adapter` is the folder of the first adapter, which may have the tokenizer.
    pub fn edit_vocabulary(
        &self,
        adapter: Option<&ModelFolder>,
        companions: &mut Companions,
    ) -> Result<()> {
        let Some((base, rows)) = companions.folder.clone().zip(self.tokens) else { return Ok(()) };
        if let Some(adapter) = adapter
            && !tokenizer_files(&adapter.path)?.is_empty()
        {
            tokens::replace_files(&base.path, &adapter.path, companions)?;
        }
        tokens::set_size(&base.path, rows, companions)
    }

    /// Names the class that has the adapter's head, and gives it its labels.
    pub fn edit_head(
        &self,
        adapter: Option<&AdapterConfig>,
        companions: &mut Companions,
    ) -> Result<()> {
        let Some(base) = &companions.folder else { return Ok(()) };
        let config = Config::json_at(&base.path.join(CONFIG))?;
        let edits = &mut companions.edits.config;
        let task = adapter.and_then(|it| it.json.get("task_type")?.as_str());
        if let Some((_, ending)) = TASKS.iter().find(|(name, _)| Some(*name) == task)
            && let Some(class) = config["architectures"][0].as_str()
        {
            let bare = class.trim_end_matches("Model").trim_end_matches("LMHead");
            let family = class.rsplit_once("For").map_or(bare, |(family, _)| family);
            edits.push(("/architectures".into(), vec![format!("{family}{ending}")].into()));
        }
        if let Some(count) = self.labels
            && config.is_object()
        {
            // These are transformers' names for labels that have none.
            let label = |id| format!("LABEL_{id}");
            let names: Map<_, Value> =
                (0..count).map(|id| (id.to_string(), label(id).into())).collect();
            let ids: Map<_, Value> = (0..count).map(|id| (label(id), id.into())).collect();
            edits.push(("/id2label".into(), names.into()));
            edits.push(("/label2id".into(), ids.into()));
        }
        Ok(())
    }
}
