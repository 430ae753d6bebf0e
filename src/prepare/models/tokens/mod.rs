//! Gives all models one vocabulary, and the result the tokenizer that goes with it.
//!
//! `indexed` finds the tensors with a row for each token, and `vocabularies` their tokenizers. Those
//! make the `merged` vocabulary. `rows` then reorders each tensor, and `files` and `configs` edit the
//! result's folder.

mod configs;
mod files;
mod indexed;
mod matrix;
mod merged;
mod rows;
mod rules;
mod vocabularies;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use aggplan_planner::Count;
use configs::{Foreign, Renumbering};
use itertools::Itertools;
use matrix::Matrix;
use merged::{Merged, OwnIds};
use rows::{Alignment, Holder, Role};
use rules::Rules;
use vocabularies::Vocabularies;

use super::{checkpoints::Checkpoints, opening, tying::embedding};
use crate::{
    Error, Result, Runtime, Tokenizer,
    error::{JobOption, diagnostic, invalid, require},
    job::TokenizerOptions,
    sink::Companions,
    storage::Spool,
    tensors::folder::{CONFIG, Config},
    tensors::{Backing, Entry, Part, Store, folder::Vocabulary},
};
pub(super) use files::replace as replace_files;

const MOST_PADDING: usize = 1 << 16;

/// The tokenizer of a result.
pub(super) struct Aligned {
    /// The folder of the tokenizer that it starts from.
    pub source: PathBuf,
    /// The models that were opened for the rows of single tokens.
    pub donors: Vec<Part<'static>>,
    template: PathBuf,
    merged: Merged,
    /// Of the template's embedding.
    old_rows: Option<usize>,
    rows: usize,
}

/// Reorders the rows of every model. Of a tensor that is not chosen, only the template's are needed.
pub(super) fn align(
    runtime: &Runtime,
    options: &TokenizerOptions,
    checkpoints: &mut Checkpoints<'_, '_>,
    template: Option<&Path>,
    is_chosen: &dyn Fn(&Entry) -> bool,
    warnings: &mut Vec<String>,
) -> Result<Aligned> {
    let refusal = |problem: &str| Error::invalid(diagnostic!(JobOption::Tokenizer, problem));
    let template = template.ok_or_else(|| refusal(" needs models that are folders"))?;
    let multiple = options.pad_to_multiple_of.unwrap_or(1);
    require!((1..=MOST_PADDING).contains(&multiple), "pad_to_multiple_of must be from 1 to 65,536");
    let source = match &options.source {
        Tokenizer::Base | Tokenizer::Union => template.into(),
        Tokenizer::Model(model) => {
            folder_of(runtime, model).map_err(|error| error.within(JobOption::Tokenizer))?
        }
    };

    let parts = checkpoints.parts().collect_vec();
    let mut names = indexed::names(&parts, warnings)?;
    if checkpoints.kept.is_some() {
        // The result has no other tensors.
        names.retain(|name| checkpoints.template().entries.iter().any(|it| it.name == *name));
    }
    if names.is_empty() {
        return Err(refusal(" finds no embedding or head of tokens in these models"));
    }
    let tensors = parts.iter().flat_map(|&part| of_tokens(part, &names).map(move |it| (part, it)));
    let vocabularies = Vocabularies::new(template, &tensors.collect_vec(), warnings)?;
    let (merged, ids) = vocabularies.merge(&source, options, warnings)?;
    let rules = Rules::new(runtime, &options.tokens, &merged)?;
    let tokens = merged.tokens.end();
    let rows = tokens.next_multiple_of(multiple);
    let old_rows = embedding(checkpoints.template()).map(indexed::rows);

    let mut reordering = Reordering {
        runtime,
        vocabularies: &vocabularies,
        ids: &ids,
        rules: &rules,
        tokens,
        rows,
        spool: Spool::new(0, &runtime.0.temp_dir),
        entries: BTreeMap::new(),
        unowned: 0,
    };
    for name in &names {
        reordering.reorder(checkpoints, name, is_chosen)?;
    }
    let Reordering { spool, entries, unowned, .. } = reordering;
    if unowned > 0 {
        let count = Count(unowned as u64).of("token");
        warnings
            .push(format!("no model has a row for {count} of the tokenizer, so zeros are used"));
    }
    install(checkpoints, entries, &spool.sealed()?);
    Ok(Aligned { source, donors: rules.donors, template: template.into(), merged, old_rows, rows })
}

/// A folder with a tokenizer needs no weights.
fn folder_of(runtime: &Runtime, model: &Path) -> Result<PathBuf> {
    if model.is_dir() && Vocabulary::of_model(model)?.is_some() {
        return Ok(model.into());
    }
    let opened = opening::model(runtime, model)?;
    let folder = opened.parts[0].folder.as_ref().map(|folder| folder.path.clone());
    folder.ok_or_else(|| invalid!("{}: this is no folder, so it has no tokenizer", model.display()))
}

fn of_tokens<'p>(part: &'p Part<'_>, names: &BTreeSet<String>) -> impl Iterator<Item = &'p Entry> {
    part.entries.iter().filter(|entry| names.contains(&entry.name) && indexed::has_rows(entry))
}

/// The tensors that have been put into the result's order.
struct Reordering<'r> {
    runtime: &'r Runtime,
    vocabularies: &'r Vocabularies<'r>,
    /// For each of the vocabularies.
    ids: &'r [OwnIds],
    rules: &'r Rules,
    tokens: usize,
    rows: usize,
    spool: Spool,
    /// The new entries of each part, by its place among all.
    entries: BTreeMap<usize, Vec<Entry>>,
    /// The most tokens that have no row in some tensor.
    unowned: usize,
}

impl Reordering<'_> {
    fn reorder(
        &mut self,
        checkpoints: &Checkpoints<'_, '_>,
        name: &str,
        is_chosen: &dyn Fn(&Entry) -> bool,
    ) -> Result<()> {
        let level = self.runtime.0.registry.level();
        let mut holders = Vec::new();
        let mut parts = Vec::new();
        let mut seen = HashSet::new();
        for (place, (part, mut role)) in checkpoints.parts().zip(roles(checkpoints)).enumerate() {
            let found = part.entries.iter().find(|it| it.name == name && indexed::has_rows(it));
            let Some(entry) = found else { continue };
            if role == Role::Row && part.folder_of(entry).is_some_and(|it| !seen.insert(&it.path)) {
                role = Role::Other;
            }
            let ids = &self.ids[self.vocabularies.place_of(part, entry)];
            holders.push(Holder { matrix: Matrix::new(part, entry, level)?, ids, role });
            parts.push((place, part));
        }
        let mut donors = Vec::new();
        for (holder, &(place, part)) in holders.iter().zip(&parts) {
            let own = holder.matrix.entry();
            if !is_chosen(own) && !std::ptr::eq(part, checkpoints.template()) {
                continue;
            }
            if donors.first().is_none_or(|it: &Matrix<'_>| it.width != holder.matrix.width) {
                donors = self.rules.matrices(part, &holder.matrix, level)?;
            }
            let alignment = Alignment {
                holders: &holders,
                rules: &self.rules.by_id,
                donors: &donors,
                tokens: self.tokens,
                rows: self.rows,
            };
            let entry = alignment.entry(holder, &mut self.spool, part.stores().len());
            let entry = entry.map_err(|error| error.within(&*part.name))?;
            if entry != *own {
                self.unowned = self.unowned.max(alignment.unowned());
                self.entries.entry(place).or_default().push(entry);
            }
        }
        holders.iter().map(|holder| &holder.matrix).try_for_each(Matrix::verify)
    }
}

/// That of each part, in their order.
fn roles(checkpoints: &Checkpoints<'_, '_>) -> Vec<Role> {
    let mut roles = Vec::new();
    for (place, input) in checkpoints.inputs.iter().enumerate() {
        let role = match place {
            0 => Role::Row,
            _ if checkpoints.base == Some(place) => Role::Base,
            _ if checkpoints.kept == Some(place) => Role::Kept,
            _ => Role::Other,
        };
        roles.extend(input.tensors.parts.iter().map(|_| role));
    }
    roles
}

/// Puts the new entries in the place of the old ones, and gives the spool to the parts that read it.
fn install(
    checkpoints: &mut Checkpoints<'_, '_>,
    entries: BTreeMap<usize, Vec<Entry>>,
    spool: &Arc<Spool>,
) {
    let inputs = checkpoints.inputs.iter_mut();
    let parts = inputs.flat_map(|input| Arc::make_mut(&mut input.tensors.parts));
    for (place, part) in parts.enumerate() {
        let Some(new) = entries.get(&place) else { continue };
        let replaced =
            |old: &Entry| new.iter().find(|it| it.name == old.name).unwrap_or(old).clone();
        part.entries = part.entries.iter().map(replaced).collect();
        if let Backing::Stored(stores) = &mut part.backing
            && new.iter().any(|it| it.store == stores.len() || it.tail.is_some())
        {
            stores.push(Store::Spool(spool.clone(), 0));
        }
    }
}

/// Gives the result's config this size of its vocabulary, wherever the template's has one.
pub(super) fn set_size(template: &Path, rows: usize, companions: &mut Companions) -> Result<()> {
    let config = Config::json_at(&template.join(CONFIG))?;
    for pointer in indexed::SIZE_POINTERS.into_iter().filter(|it| config.pointer(it).is_some()) {
        companions.edits.config.push((pointer.into(), rows.into()));
    }
    Ok(())
}

impl Aligned {
    /// Gives the result the files of this tokenizer, and configs that agree with it.
    pub fn edit(&self, companions: &mut Companions, warnings: &mut Vec<String>) -> Result<()> {
        let Self { source, template, merged, .. } = self;
        let real = |path: &Path| path.canonicalize().map_err(Error::io(path));
        let mut foreign = None;
        if real(source)? != real(template)? {
            files::replace(template, source, companions)?;
            let old_tokens = vocabularies::of_model(template)?.all_tokens()?;
            foreign = Some(Foreign { folder: source, old_tokens });
        }
        files::add_tokens(source, merged, companions)?;
        let renumbering =
            Renumbering { template, old_rows: self.old_rows, rows: self.rows, merged, foreign };
        renumbering.edit(companions, warnings)
    }
}
