//! The size of the vocabulary and the ids of special tokens, in the configs of a result.

use std::path::Path;

use serde_json::Value;

use super::{indexed::SIZE_POINTERS, merged::Merged};
use crate::{
    Result,
    sink::Companions,
    tensors::folder::{CONFIG, Config, TOKENIZER_CONFIG, Tokens},
};

const GENERATION_CONFIG: &str = "generation_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
/// How the keys end whose values are ids, or lists or objects of them.
const ID_KEYS: [&str; 6] =
    ["_token_id", "_token_ids", "_token_index", "suppress_tokens", "bad_words_ids", "_to_id"];
/// Its value is pairs of a position and an id.
const FORCED_IDS: &str = "forced_decoder_ids";
/// An embedding refuses to load if this id is past its rows.
const PAD_ID: &str = "pad_token_id";

pub(super) struct Renumbering<'r> {
    pub template: &'r Path,
    /// The rows of the template's embedding.
    pub old_rows: Option<usize>,
    pub rows: usize,
    pub merged: &'r Merged,
    /// Without one, every id keeps its token.
    pub foreign: Option<Foreign<'r>>,
}

/// A tokenizer that takes the place of the template's.
pub(super) struct Foreign<'f> {
    pub folder: &'f Path,
    /// Those of the template.
    pub old_tokens: Tokens,
}

/// One value of a config, at any depth.
struct Setting<'s> {
    pointer: String,
    key: &'s str,
    value: &'s Value,
}

/// Adds the values of an object, but not those of a part of the model that has another vocabulary.
fn gather<'s>(object: &'s Value, pointer: &str, sizes: &[Value], all: &mut Vec<Setting<'s>>) {
    for (key, value) in object.as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        if value.get("vocab_size").is_none_or(|size| sizes.contains(size)) {
            gather(value, &pointer, sizes, all);
        }
        all.push(Setting { pointer, key, value });
    }
}

impl Renumbering<'_> {
    pub fn edit(&self, companions: &mut Companions, warnings: &mut Vec<String>) -> Result<()> {
        let config = Config::json_at(&self.template.join(CONFIG))?;
        let declared = SIZE_POINTERS.iter().filter_map(|pointer| config.pointer(pointer)).cloned();
        let sizes: Vec<_> = declared.chain(self.old_rows.map(Value::from)).collect();
        let mut settings = Vec::new();
        gather(&config, "", &sizes, &mut settings);
        for pointer in size_pointers(&config, &settings, &sizes) {
            companions.edits.config.push((pointer, self.rows.into()));
        }
        companions.edits.config.extend(self.new_ids(CONFIG, &settings, warnings)?);

        let generation = Config::json_at(&self.template.join(GENERATION_CONFIG))?;
        let mut settings = Vec::new();
        gather(&generation, "", &sizes, &mut settings);
        for (pointer, value) in self.new_ids(GENERATION_CONFIG, &settings, warnings)? {
            companions.set(GENERATION_CONFIG, &pointer, &value.to_string())?;
        }
        Ok(())
    }

    /// The pointer and the new value of each setting of a file whose ids change.
    fn new_ids(
        &self,
        file: &str,
        settings: &[Setting<'_>],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(String, Value)>> {
        let mut changes = Vec::new();
        for setting @ &Setting { key, value, .. } in settings {
            let is_of_ids = key == FORCED_IDS || ID_KEYS.iter().any(|it| key.ends_with(it));
            if !is_of_ids || value.is_null() {
                continue;
            }
            let mut new = match &self.foreign {
                Some(foreign) => self.in_foreign(foreign, file, setting)?,
                None => value.clone(),
            };
            if key == PAD_ID && new.as_u64().is_some_and(|id| id >= self.rows as u64) {
                new = Value::Null;
            }
            if new.is_null() {
                warnings.push(format!("{file}: {key} is now null, since its token is gone"));
            }
            if new != *value {
                changes.push((setting.pointer.clone(), new));
            }
        }
        Ok(changes)
    }

    /// The token that the new tokenizer has in this role, or else the same tokens under their new ids.
    fn in_foreign(
        &self,
        foreign: &Foreign<'_>,
        file: &str,
        setting: &Setting<'_>,
    ) -> Result<Value> {
        let own_file = Config::json_at(&foreign.folder.join(file))?;
        let own = own_file.pointer(&setting.pointer).or(own_file.get(setting.key));
        if let Some(id) = self.named_id(foreign, setting.key)? {
            // A chat model stops at any of several tokens.
            let has_it = |own: &&Value| own.as_array().is_some_and(|all| all.contains(&id));
            return Ok(own.filter(has_it).cloned().unwrap_or(id.clone()));
        }
        let renumbered = if setting.key == FORCED_IDS {
            self.renumbered_pairs(foreign, setting.value)
        } else {
            self.renumbered(foreign, setting.value)
        };
        Ok(renumbered.or(own.cloned()).unwrap_or_default())
    }

    /// For a key such as `eos_token_id`, the id of the tokenizer's `eos_token`.
    fn named_id(&self, foreign: &Foreign<'_>, key: &str) -> Result<Option<Value>> {
        let Some(role) = key.strip_suffix("_id") else { return Ok(None) };
        for file in [TOKENIZER_CONFIG, SPECIAL_TOKENS] {
            let named = &Config::json_at(&foreign.folder.join(file))?[role];
            if let Some(token) = named.as_str().or(named["content"].as_str()) {
                return Ok(self.merged.id_of(token).map(Value::from));
            }
        }
        Ok(None)
    }

    /// Nothing, if its token is gone, or all the tokens of a list are.
    fn renumbered(&self, foreign: &Foreign<'_>, value: &Value) -> Option<Value> {
        match value {
            Value::Array(all) if !all.is_empty() => {
                // An inner list is a phrase, which means something else without one of its tokens.
                let whole = |item: &Value| match item.as_array() {
                    Some(phrase) => phrase.iter().map(|it| self.renumbered(foreign, it)).collect(),
                    None => self.renumbered(foreign, item),
                };
                let left: Vec<_> = all.iter().filter_map(whole).collect();
                (!left.is_empty()).then(|| left.into())
            }
            Value::Object(all) => {
                let renumbered =
                    |(key, id): (&String, _)| Some((key.clone(), self.renumbered(foreign, id)?));
                Some(all.iter().filter_map(renumbered).collect())
            }
            _ => match value.as_u64().and_then(|id| foreign.old_tokens.get(id as usize)) {
                Some(token) => self.merged.id_of(token).map(Value::from),
                // Such as -1 for none.
                None => Some(value.clone()),
            },
        }
    }

    fn renumbered_pairs(&self, foreign: &Foreign<'_>, pairs: &Value) -> Option<Value> {
        let renumbered = |pair: &Value| {
            Some(Value::from([pair[0].clone(), self.renumbered(foreign, &pair[1])?]))
        };
        pairs.as_array()?.iter().map(renumbered).collect()
    }
}

/// Where a config has the size of the vocabulary, or should have it.
fn size_pointers(config: &Value, settings: &[Setting<'_>], sizes: &[Value]) -> Vec<String> {
    let is_size = |setting: &&Setting<'_>| {
        setting.key.contains("vocab_size")
            && setting.key != "type_vocab_size"
            && sizes.contains(setting.value)
    };
    let mut pointers: Vec<_> =
        settings.iter().filter(is_size).map(|it| it.pointer.clone()).collect();
    // transformers has left out a size that was the default.
    let [outer, inner] = SIZE_POINTERS;
    if config["text_config"].is_object() && config.pointer(inner).is_none() {
        pointers.push(inner.into());
    } else if pointers.is_empty() {
        pointers.push(outer.into());
    }
    pointers
}
