//! Which tensors are combined, if a job has a model to keep from.
//!
//! The result has that model's config, so it has exactly that model's tensors.

use std::collections::{BTreeSet, HashMap, HashSet};

use aggplan_planner::Count;
use itertools::Itertools;

use super::checkpoints::{Checkpoints, some_of};
use crate::{
    Mismatch, Result,
    error::require,
    tensors::{Entry, Part},
};

/// The names of the template's chosen tensors that the other models have in the same shape.
pub(super) fn combined(
    checkpoints: &Checkpoints<'_, '_>,
    is_chosen: impl Fn(&Entry) -> bool,
    mismatch: Mismatch,
    notices: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> Result<HashSet<String>> {
    let kept = checkpoints.template();
    let mut models = checkpoints.distinct();
    models.retain(|part| !std::ptr::eq(*part, kept));
    let tables: Vec<_> = models.iter().map(|part| shapes(part)).collect();
    // What a row lacks is then filled in from the base.
    let filling = checkpoints.base().filter(|_| mismatch == Mismatch::Base).map(shapes);
    let deciding = filling.as_ref().map_or(&tables[..], std::slice::from_ref);
    let others = checkpoints.parts().filter(|part| part.path() != kept.path());
    let others = others.unique_by(|part| part.entries.as_ptr());
    let elsewhere: HashSet<_> = others.flat_map(|part| shapes(part).into_keys()).collect();

    let mut combined = HashSet::new();
    let mut own = Vec::new();
    let mut unlike = Vec::new();
    for entry in kept.entries.iter().filter(|entry| is_chosen(entry)) {
        let name = &*entry.name;
        if deciding.iter().all(|table| table.get(name) == Some(&&entry.shape[..])) {
            combined.insert(entry.name.clone());
        } else if elsewhere.contains(name) {
            unlike.push(name);
        } else {
            own.push(name);
        }
    }
    let model = &kept.name;
    require!(
        !combined.is_empty() || own.is_empty() && unlike.is_empty(),
        "{model}: none of its tensors is in every model with the same shape, so nothing would be combined"
    );

    let known = shapes(kept);
    let entries = models.iter().flat_map(|part| part.entries.iter());
    let surplus = entries.filter(|entry| !known.contains_key(&*entry.name) && is_chosen(entry));
    let surplus: BTreeSet<_> = surplus.map(|entry| &*entry.name).collect();
    if !own.is_empty() {
        notices.push(format!("kept what only {model} has: {}", told(own)));
    }
    if !surplus.is_empty() {
        notices.push(format!("left out what {model} lacks: {}", told(Vec::from_iter(surplus))));
    }
    if !unlike.is_empty() {
        warnings.push(format!(
            "kept from {model}, and not combined, what some model lacks or has in another shape: {}",
            told(unlike)
        ));
    }
    Ok(combined)
}

fn shapes<'p>(part: &'p Part<'_>) -> HashMap<&'p str, &'p [usize]> {
    part.entries.iter().map(|entry| (&*entry.name, &entry.shape[..])).collect()
}

fn told(names: Vec<&str>) -> String {
    let count = Count(names.len() as u64).of("tensor");
    format!("{count} ({})", some_of(names.iter().map(|name| format!("{name:?}"))))
}
