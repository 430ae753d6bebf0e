//! Which tokenizer the rows of each model's tensors belong to.

use std::{collections::HashMap, path::Path};

use super::{
    indexed,
    merged::{Merged, OwnIds},
};
use crate::{
    Result, Tokenizer,
    error::{invalid, require},
    job::TokenizerOptions,
    prepare::models::checkpoints::some_of,
    tensors::{
        Entry, Part,
        folder::{Matching, Vocabulary},
    },
};

/// The different tokenizers of a job's models, the template's first.
pub(super) struct Vocabularies<'v> {
    distinct: Vec<Distinct<'v>>,
    /// The place of each folder's tokenizer, if it has one.
    by_folder: HashMap<&'v Path, Option<usize>>,
}

struct Distinct<'d> {
    /// The first that has it.
    folder: &'d Path,
    vocabulary: Vocabulary,
    /// Those of each tensor that it numbers.
    rows: Vec<usize>,
}

pub(super) fn of_model(folder: &Path) -> Result<Vocabulary> {
    let vocabulary = Vocabulary::of_model(folder)?;
    vocabulary.ok_or_else(|| invalid!("{}: this folder has no tokenizer", folder.display()))
}

impl<'v> Vocabularies<'v> {
    /// `tensors` are all that have a row for each token, with their models.
    pub fn new(
        template: &'v Path,
        tensors: &[(&'v Part<'_>, &'v Entry)],
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let first =
            Distinct { folder: template, vocabulary: of_model(template)?, rows: Vec::new() };
        let mut all = Self { distinct: vec![first], by_folder: [(template, Some(0))].into() };
        let mut without = Vec::new();
        for &(part, entry) in tensors {
            let place = match part.folder_of(entry) {
                Some(folder) => all.take_in(&folder.path)?,
                None => None,
            };
            match place {
                Some(place) => all.distinct[place].rows.push(indexed::rows(entry)),
                None => without.push((part, entry)),
            }
        }
        let mut assumed = Vec::new();
        for (part, entry) in without {
            let known = &all.distinct[0].rows;
            require!(
                known.is_empty() || known.contains(&indexed::rows(entry)),
                "{}: it has no tokenizer, and {:?} has not as many rows as in {}, so its tokens are unknown",
                part.name,
                entry.name,
                template.display()
            );
            assumed.push(&part.name);
        }
        assumed.dedup();
        if !assumed.is_empty() {
            let models = some_of(assumed.iter());
            let template = template.display();
            warnings
                .push(format!("{models}: there is no tokenizer, so that of {template} is assumed"));
        }
        Ok(all)
    }

    fn take_in(&mut self, folder: &'v Path) -> Result<Option<usize>> {
        if let Some(&place) = self.by_folder.get(folder) {
            return Ok(place);
        }
        let mut place = None;
        if let Some(vocabulary) = Vocabulary::of_model(folder)? {
            place = self.distinct.iter().position(|it| it.vocabulary.has_same_files(&vocabulary));
            if place.is_none() {
                place = Some(self.distinct.len());
                self.distinct.push(Distinct { folder, vocabulary, rows: Vec::new() });
            }
        }
        self.by_folder.insert(folder, place);
        Ok(place)
    }

    /// Which of them numbers the rows of a tensor.
    pub fn place_of(&self, part: &Part<'_>, entry: &Entry) -> usize {
        let place = part.folder_of(entry).and_then(|it| *self.by_folder.get(&*it.path)?);
        place.unwrap_or(0)
    }

    /// The result's vocabulary, which starts as that of `source`, and the ids of its tokens in each of these.
    /// Only one other vocabulary is in memory at a time.
    pub fn merge(
        &self,
        source: &Path,
        options: &TokenizerOptions,
        warnings: &mut Vec<String>,
    ) -> Result<(Merged, Vec<OwnIds>)> {
        let start = of_model(source)?;
        let mut merged = Merged::new(start.all_tokens()?);
        let is_union = options.source == Tokenizer::Union;
        // In a union, a model that has the token of a rule also says how it is matched.
        if !is_union {
            add_tokens_of_rules(&mut merged, options)?;
        }
        let mut ids = Vec::new();
        for Distinct { folder, vocabulary, rows } in &self.distinct {
            if vocabulary.has_same_files(&start) {
                ids.push(OwnIds::same_up_to(merged.first_new));
                continue;
            }
            let tokens = vocabulary.all_tokens()?;
            if is_union {
                let pieces = merged.extend(&tokens, rows.iter().copied().max().unwrap_or(0))?;
                if pieces > 0 {
                    warnings.push(format!(
                        "{}: {pieces} of its ordinary tokens become added tokens, which can change how any text is split",
                        folder.display()
                    ));
                }
            }
            ids.push(merged.ids_in(&tokens));
        }
        if is_union {
            add_tokens_of_rules(&mut merged, options)?;
        }
        Ok((merged, ids))
    }
}

fn add_tokens_of_rules(merged: &mut Merged, options: &TokenizerOptions) -> Result<()> {
    // It is found in the text as it is written.
    let matching = Matching { normalized: Some(false), ..Matching::default() };
    for rule in &options.tokens {
        require!(!rule.token.is_empty(), "a token cannot be empty");
        merged.add(&rule.token, matching)?;
    }
    Ok(())
}
