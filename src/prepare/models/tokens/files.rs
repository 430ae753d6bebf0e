//! The tokenizer files of a result.

use std::{
    io::{BufReader, Read},
    path::Path,
};

use itertools::Itertools;
use serde_json::{Value, json};

use super::merged::Merged;
use crate::{
    Result,
    sink::{Companions, FileCopy},
    storage::is_file,
    tensors::folder::{
        ADDED_TOKENS, CONFIG, Config, Matching, Splice, TOKENIZER, TOKENIZER_CONFIG, Tokens,
        tokenizer_files,
    },
};

const CLASS: &str = "/tokenizer_class";
/// The class that takes all it needs from `tokenizer.json`.
const GENERAL_CLASS: &str = "PreTrainedTokenizerFast";
const DECODER: &str = "/added_tokens_decoder";
/// Mistral's own format, which a library would prefer, and which cannot take added tokens.
const TEKKEN: &str = "tekken.json";

/// Gives the result the files of the tokenizer in `source`, in place of the template's.
pub(in crate::prepare::models) fn replace(
    template: &Path,
    source: &Path,
    companions: &mut Companions,
) -> Result<()> {
    for path in tokenizer_files(template)? {
        companions.remove(&path);
    }
    for path in tokenizer_files(source)? {
        let copy = FileCopy::of(&source.join(&path))?;
        companions.copies.insert(path, copy);
    }
    name_class(template, source, companions)
}

/// Keeps transformers from taking the class of the tokenizer from the template's config.
fn name_class(template: &Path, source: &Path, companions: &mut Companions) -> Result<()> {
    let config = Config::json_at(&template.join(CONFIG))?;
    let source_config = Config::json_at(&source.join(CONFIG))?;
    let settings = Config::json_at(&source.join(TOKENIZER_CONFIG))?;
    let named = |json: &Value| json.pointer(CLASS).filter(|class| class.is_string()).cloned();
    let mut class = named(&settings).or(named(&source_config));
    let is_other_type = config["model_type"] != source_config["model_type"];
    if class.is_none() && is_other_type && companions.copies.contains_key(TOKENIZER) {
        class = Some(GENERAL_CLASS.into());
    }
    if named(&settings).is_none()
        && let Some(class) = &class
    {
        companions.set(TOKENIZER_CONFIG, CLASS, &class.to_string())?;
    }
    if named(&config).is_some() {
        companions.edits.config.push((CLASS.into(), class.unwrap_or_default()));
    }
    Ok(())
}

/// Writes the added tokens into each file of the tokenizer in `source` that lists them.
pub(super) fn add_tokens(
    source: &Path,
    merged: &Merged,
    companions: &mut Companions,
) -> Result<()> {
    let tokens = &merged.tokens;
    if tokens.end() == merged.first_new {
        return Ok(());
    }
    let is_whole = is_file(&source.join(TOKENIZER))?;
    if is_whole {
        let listed = lines(tokens, |id, token, matching| {
            let mut fields = json!({ "id": id });
            describe(&mut fields, token, matching);
            fields.to_string()
        });
        let copy = with_list(&source.join(TOKENIZER), &format!("[{listed}]"))?;
        companions.copies.insert(TOKENIZER.into(), copy);
        companions.remove(TEKKEN);
    }
    let has_decoder = Config::json_at(&source.join(TOKENIZER_CONFIG))?.pointer(DECODER).is_some();
    if has_decoder {
        let listed = lines(tokens, |id, token, matching| {
            let mut fields = json!({});
            describe(&mut fields, token, matching);
            format!("\"{id}\": {fields}")
        });
        companions.set(TOKENIZER_CONFIG, DECODER, &format!("{{{listed}}}"))?;
    }
    if is_file(&source.join(ADDED_TOKENS))? || !is_whole && !has_decoder {
        let listed = lines(tokens, |id, token, _| format!("{}: {id}", json!(token)));
        companions.edits.files.insert(ADDED_TOKENS.into(), format!("{{{listed}}}\n"));
    }
    Ok(())
}

/// A line for each added token. The old ones are among them, since a library numbers them in their order.
fn lines(tokens: &Tokens, line: impl Fn(usize, &str, Matching) -> String) -> String {
    let added = tokens.added().iter();
    let mut lines = added.filter_map(|(&id, &matching)| Some(line(id, tokens.get(id)?, matching)));
    format!("\n    {}\n  ", lines.join(",\n    "))
}

/// The tokenizers library needs every one of these fields.
fn describe(fields: &mut Value, token: &str, matching: Matching) {
    fields["content"] = token.into();
    fields["single_word"] = matching.single_word.into();
    fields["lstrip"] = matching.lstrip.into();
    fields["rstrip"] = matching.rstrip.into();
    fields["normalized"] = matching.normalized.unwrap_or(!matching.special).into();
    fields["special"] = matching.special.into();
}

/// A `tokenizer.json` with this list of added tokens.
fn with_list(path: &Path, list: &str) -> Result<FileCopy> {
    let FileCopy { file, .. } = FileCopy::of(path)?;
    let bytes = BufReader::new(file.stream(0..file.len)?).bytes().map_while(Result::ok);
    let splice = Splice::setting(bytes, "/added_tokens", list);
    let splice = splice.ok_or_else(|| file.problem("it cannot be read as a JSON object"))?;
    Ok(FileCopy { file, splice })
}
