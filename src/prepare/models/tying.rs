//! Tensors that are one tensor under several names, as a head that is its model's embedding.
//!
//! A checkpoint may store any of those names, or all. They stay one tensor if they are equal in every
//! model. Otherwise each model gets an entry for each, and the result has a head of its own.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use itertools::Itertools;

use super::checkpoints::{Checkpoints, component, ends_with_pieces, within_component};
use crate::{
    Error, Result,
    error::diagnostic,
    tensors::{Entry, Part, Store, folder::Tying},
};

/// An encoder and a decoder that may share one embedding, whatever the config says of the head.
const SHARED_EMBEDDINGS: [&str; 5] = [
    "shared.weight",
    "decoder.embed_tokens.weight",
    "text_decoder.embed_tokens.weight",
    "encoder.embed_tokens.weight",
    "text_encoder.embed_tokens.weight",
];
/// How the name of another model's embedding of tokens ends, the surest first.
const EMBEDDINGS: [&str; 10] = [
    "embed_tokens.weight",
    "wte.weight",
    "word_embeddings.weight",
    "word_embedding.weight",
    "embed_in.weight",
    "tok_embeddings.weight",
    "tokens_embed.weight",
    "token_embedding.weight",
    "embeddings.weight",
    "embedding.weight",
];
/// The heads of decoders, for which `tie_word_embeddings` decides nothing else.
const PLAIN_HEADS: [&str; 2] = ["lm_head.weight", "embed_out.weight"];
const OTHER_HEADS: [&str; 8] = [
    "decoder.weight",
    "proj_out.weight",
    "vocab_projector.weight",
    "generator_lm_head.weight",
    "output_projection.weight",
    "output.weight",
    "lm_loss.weight",
    "pred_layer.proj.weight",
];
/// The head of a masked language model has its bias twice, as `bias` and as this.
const HEAD_BIAS: &str = "decoder.bias";

pub(in crate::prepare) fn is_head(name: &str) -> bool {
    let is_in_layer = within_component(name).split('.').any(|piece| piece.parse::<u32>().is_ok());
    PLAIN_HEADS.iter().chain(&OTHER_HEADS).any(|it| ends_with_pieces(name, it)) && !is_in_layer
}

/// Whether a tensor has a row for each token.
pub(super) fn is_of_tokens(entry: &Entry) -> bool {
    let mut embeddings = SHARED_EMBEDDINGS.iter().chain(&EMBEDDINGS);
    entry.shape.len() == 2
        && (embeddings.any(|it| ends_with_pieces(&entry.name, it)) || is_head(&entry.name))
}

/// The embedding of tokens in a model's own folder.
pub(super) fn embedding<'p>(part: &'p Part<'_>) -> Option<&'p Entry> {
    let is_candidate = |entry: &&Entry| entry.shape.len() == 2 && component(&entry.name).is_empty();
    SHARED_EMBEDDINGS.iter().chain(&EMBEDDINGS).find_map(|ending| {
        part.entries.iter().filter(is_candidate).find(|it| ends_with_pieces(&it.name, ending))
    })
}

#[derive(Default)]
pub(crate) struct Ties<'j> {
    /// The names of each tensor that has several. The first is the one that results are computed under.
    pub(super) names: Vec<Vec<String>>,
    /// The components that are tied in the template, and not in the result.
    pub(super) untied: BTreeSet<String>,
    /// What was seen of borrowed values, which may be others by the next run.
    seen: Vec<Comparison<'j>>,
}

struct Comparison<'j> {
    part: Part<'j>,
    entries: [Entry; 2],
    were_same: bool,
}

impl<'j> Ties<'j> {
    /// Whether the same tensors are still equal.
    pub fn still_hold(&self) -> Result<bool> {
        for Comparison { part, entries: [one, other], were_same } in &self.seen {
            if part.has_same_values(one, other)? != *were_same {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn remember(&mut self, part: &Part<'j>, family: &Family) -> Result<()> {
        if !part.stores().iter().any(|store| matches!(store, Store::Borrowed(_))) {
            return Ok(());
        }
        let entries = family.names.iter().filter_map(|name| stored(part, name)).collect_vec();
        for (at, &one) in entries.iter().enumerate() {
            for &other in &entries[..at] {
                let were_same = part.has_same_values(one, other)?;
                let entries = [one.clone(), other.clone()];
                self.seen.push(Comparison { part: part.clone(), entries, were_same });
            }
        }
        Ok(())
    }

    /// Each tensor with a name under which a result repeats it.
    pub fn copies(&self) -> impl Iterator<Item = (&str, &str)> {
        self.names.iter().flat_map(|all| all[1..].iter().map(|copy| (&*all[0], &**copy)))
    }
}

/// The names, in any of the models, that may be one tensor.
struct Family {
    component: String,
    /// The embeddings come first.
    names: Vec<String>,
    embeddings: usize,
}

fn families(models: &[&Part<'_>]) -> Vec<Family> {
    let mut by_component = BTreeMap::<&str, BTreeSet<&str>>::new();
    let mut families = BTreeMap::new();
    for part in models {
        for entry in part.entries.iter() {
            let component = component(&entry.name);
            if is_of_tokens(entry) {
                by_component.entry(component).or_default().insert(&entry.name);
            } else if let Some(head) = entry.name.strip_suffix(HEAD_BIAS)
                && (head.ends_with("predictions.") || head.ends_with("lm_head."))
            {
                let names = vec![format!("{head}bias"), entry.name.clone()];
                families.insert(
                    &*entry.name,
                    Family { component: component.into(), names, embeddings: 1 },
                );
            }
        }
    }
    let mut families = families.into_values().collect_vec();
    for (component, all) in by_component {
        let ending_in = |endings: &[&str]| {
            let found = endings.iter().cartesian_product(&all);
            found
                .filter(|(ending, name)| ends_with_pieces(name, ending))
                .map(|(_, name)| *name)
                .collect_vec()
        };
        let mut names = ending_in(&SHARED_EMBEDDINGS);
        if names.is_empty() {
            names.extend(ending_in(&EMBEDDINGS).first());
        }
        let embeddings = names.len();
        // A layer of another shape only happens to have a head's name.
        let fits = |head: &&str| {
            models.iter().all(|part| {
                let embedding = names.iter().find_map(|name| stored(part, name));
                embedding
                    .zip(stored(part, head))
                    .is_none_or(|(one, other)| one.shape == other.shape)
            })
        };
        let heads = all.iter().copied().filter(|name| is_head(name)).filter(fits).collect_vec();
        if embeddings > 0 && embeddings + heads.len() > 1 {
            let names = names.into_iter().chain(heads).map_into().collect();
            families.push(Family { component: component.into(), names, embeddings });
        }
    }
    families
}

fn stored<'p>(part: &'p Part<'_>, name: &str) -> Option<&'p Entry> {
    part.entries.iter().find(|entry| entry.name == name)
}

/// How one model has the names of a family.
struct Member<'m> {
    part: &'m Part<'m>,
    tying: Tying,
    /// For each name, its own entry or else the one that it would be tied to.
    entries: Vec<Option<&'m Entry>>,
}

impl<'m> Member<'m> {
    fn new(part: &'m Part<'m>, family: &Family) -> Self {
        let component = part.folder.as_ref().and_then(|it| it.component_of(&family.names[0]));
        let tying = component.map(|it| it.tying).unwrap_or_default();
        let own = family.names.iter().map(|name| stored(part, name)).collect_vec();
        let linked = if tying.is_tied == Some(false) { family.embeddings } else { own.len() };
        let source = own[..linked].iter().find_map(|entry| *entry);
        let entry = |at: usize| if at < linked { own[at].or(source) } else { own[at] };
        Self { part, tying, entries: (0..own.len()).map(entry).collect() }
    }

    /// Nothing, if it lacks one of the two.
    fn has_same(&self, one: usize, other: usize) -> Result<Option<bool>> {
        let both = self.entries[one].zip(self.entries[other]);
        both.map(|(one, other)| self.part.has_same_values(one, other)).transpose()
    }
}

/// The places of a family's names, put together where they are equal in every model.
fn classes(family: &Family, members: &[Member<'_>]) -> Result<Vec<Vec<usize>>> {
    let mut told = members.iter().filter_map(|member| member.tying.is_tied).peekable();
    let heads_are_own = told.peek().is_some() && told.all(|is_tied| !is_tied);
    let mut classes = Vec::<Vec<usize>>::new();
    'names: for at in 0..family.names.len() {
        if at < family.embeddings || !heads_are_own {
            for class in &mut classes {
                let sames = members.iter().map(|member| member.has_same(class[0], at));
                if sames.process_results(|mut sames| sames.all(|same| same != Some(false)))? {
                    class.push(at);
                    continue 'names;
                }
            }
        }
        classes.push(vec![at]);
    }
    Ok(classes)
}

/// Whether the template's config must be untied for a tensor that is not the embedding in every model.
/// Refuses a result that no config describes.
fn needs_untying(
    family: &Family,
    at: usize,
    members: &[Member<'_>],
    template: &Member<'_>,
) -> Result<bool> {
    let name = &family.names[at];
    let has_encoder = family.embeddings > 1
        || ends_with_pieces(&family.names[0], SHARED_EMBEDDINGS[0])
        || members.iter().any(|member| member.tying.is_encoder_decoder);
    if !has_encoder && PLAIN_HEADS.iter().any(|it| ends_with_pieces(name, it)) {
        return Ok(template.tying.is_tied == Some(true));
    }
    if has_encoder {
        let told = members.iter().filter(|member| member.tying.scales_outputs.is_some());
        let kinds = told.unique_by(|member| member.tying.scales_outputs);
        if let Some((one, other)) = kinds.collect_tuple() {
            let problem = diagnostic!(
                format!(
                    "{} and {} differ in tie_word_embeddings, ",
                    one.part.name, other.part.name
                ),
                format!(
                    "which changes more than {name:?} in such a model, so they cannot be combined"
                )
            );
            return Err(Error::invalid(problem).with_tensor(name));
        }
    }
    if template.tying.is_tied == Some(true) {
        let mut tied = None;
        let mut own = None;
        for member in members {
            match member.has_same(0, at)? {
                Some(true) => tied = tied.or(Some(&member.part.name)),
                Some(false) => own = own.or(Some(&member.part.name)),
                None => {}
            }
        }
        if let Some(tied) = tied
            && let Some(own) = own
        {
            let problem = diagnostic!(
                format!("{name:?} is tied to {:?} in {tied}, ", family.names[0]),
                format!("but a tensor of its own in {own}; "),
                "tie_word_embeddings changes more than that in such a model, so they cannot be combined"
            );
            return Err(Error::invalid(problem).with_tensor(name));
        }
    }
    Ok(false)
}

/// What becomes of one model's entries.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Change {
    removed: Vec<String>,
    added: Vec<Entry>,
}

/// Gives all models the same names for what is tied: those that the template stores.
pub(super) fn settle<'j>(checkpoints: &mut Checkpoints<'_, 'j>) -> Result<Ties<'j>> {
    let mut ties = Ties::default();
    let families = families(&checkpoints.distinct());
    if families.is_empty() {
        return Ok(ties);
    }
    let mut changes = vec![Change::default(); checkpoints.parts().count()];
    for family in &families {
        for part in checkpoints.parts() {
            ties.remember(part, family)?;
        }
        let members = checkpoints.parts().map(|part| Member::new(part, family)).collect_vec();
        let template = Member::new(checkpoints.template(), family);
        for class in classes(family, &members)? {
            let is_own = class[0] > 0;
            if is_own && needs_untying(family, class[0], &members, &template)? {
                ties.untied.insert(family.component.clone());
            }
            let (mut kept, mut dropped): (Vec<usize>, Vec<usize>) =
                class.iter().partition(|&&at| stored(template.part, &family.names[at]).is_some());
            if kept.is_empty() {
                kept.push(dropped.remove(0));
            }
            for (member, change) in members.iter().zip(&mut changes) {
                change.removed.extend(dropped.iter().map(|&at| family.names[at].clone()));
                // Without a config, only equal copies in the others show that a missing name is tied.
                if is_own && member.tying.is_tied.is_none() {
                    continue;
                }
                for &at in &kept {
                    let name = family.names[at].clone();
                    if stored(member.part, &name).is_none()
                        && let Some(source) = member.entries[at]
                    {
                        change.added.push(Entry { name, ..source.clone() });
                    }
                }
            }
            if class.len() > 1 {
                ties.names.push(
                    kept.iter().chain(&dropped).map(|&at| family.names[at].clone()).collect(),
                );
            }
        }
    }
    apply(checkpoints, changes);
    Ok(ties)
}

fn apply(checkpoints: &mut Checkpoints<'_, '_>, changes: Vec<Change>) {
    let mut tables = HashMap::new();
    let mut changed = Vec::new();
    for (part, change) in checkpoints.parts().zip(&changes) {
        let table = tables.entry((part.entries.as_ptr(), change)).or_insert_with(|| {
            let kept = part.entries.iter().filter(|entry| !change.removed.contains(&entry.name));
            kept.chain(&change.added).cloned().collect::<Arc<[Entry]>>()
        });
        changed.push(table.clone());
    }
    let mut changed = changed.into_iter();
    checkpoints.replace_entries(|_| changed.next().expect("there is one for each part"));
}
