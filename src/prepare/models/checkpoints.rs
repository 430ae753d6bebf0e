//! The inputs of a job that are models, seen as one list.

use std::{collections::HashMap, fmt::Display, sync::Arc};

use itertools::Itertools;

use crate::{
    source::Tensors,
    tensors::{Entry, Part},
};

/// The input from which results take what is not computed. A job may give it to any program.
pub(in crate::prepare) const BASE: &str = "base";
const MOST_NAMED: usize = 3;

/// One input of named tensors with columns.
pub(super) struct Input<'c, 'j> {
    pub name: &'c str,
    pub is_stack: bool,
    pub tensors: &'c mut Tensors<'j>,
}

pub(super) struct Checkpoints<'c, 'j> {
    /// The first stack comes first.
    pub inputs: Vec<Input<'c, 'j>>,
    /// Which of them is the base, if any.
    pub base: Option<usize>,
    /// The model to keep from is the last of them, until the tensors that are not combined are taken out.
    pub kept: Option<usize>,
}

impl<'j> Checkpoints<'_, 'j> {
    /// The model whose names and files a result has: the one to keep from, or the base, or the first row.
    pub fn template(&self) -> &Part<'j> {
        &self.inputs[self.kept.or(self.base).unwrap_or(0)].tensors.parts[0]
    }

    pub fn base(&self) -> Option<&Part<'j>> {
        self.base.map(|base| &self.inputs[base].tensors.parts[0])
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part<'j>> {
        self.inputs.iter().flat_map(|input| input.tensors.parts.iter())
    }

    /// One part for each table of entries, which the checkpoints of one model share.
    pub fn distinct(&self) -> Vec<&Part<'j>> {
        self.parts().unique_by(|part| part.entries.as_ptr()).collect()
    }

    /// Goes through them in the order of [`parts`](Self::parts).
    pub fn replace_entries(&mut self, mut entries: impl FnMut(&Part<'j>) -> Arc<[Entry]>) {
        for Input { tensors, .. } in &mut self.inputs {
            let changed = |part: &Part<'j>| Part { entries: entries(part), ..part.clone() };
            tensors.parts = tensors.parts.iter().map(changed).collect();
        }
    }

    /// Parts that share their entries still do afterwards.
    pub fn retain(&mut self, keeps: impl Fn(&Entry) -> bool) {
        let kept = |part: &Part<'j>| -> Arc<[Entry]> {
            part.entries.iter().filter(|entry| keeps(entry)).cloned().collect()
        };
        let tables: HashMap<_, _> =
            self.distinct().into_iter().map(|part| (part.entries.as_ptr(), kept(part))).collect();
        self.replace_entries(|part| tables[&part.entries.as_ptr()].clone());
    }
}

/// The subfolder that a tensor is in, with its `/`.
pub(super) fn component(name: &str) -> &str {
    &name[..name.rfind('/').map_or(0, |slash| slash + 1)]
}

/// The name of a tensor within its subfolder.
pub(super) fn within_component(name: &str) -> &str {
    &name[component(name).len()..]
}

/// Whether a name ends with these whole pieces, so that `c_attn.bias` does not end with `attn.bias`.
pub(super) fn ends_with_pieces(name: &str, ending: &str) -> bool {
    name.strip_suffix(ending).is_some_and(|start| start.is_empty() || start.ends_with(['.', '/']))
}

/// The first few, and the number of the others.
pub(super) fn some_of(all: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = all.len().saturating_sub(MOST_NAMED);
    let named = all.take(MOST_NAMED).join(", ");
    if more == 0 { named } else { format!("{named} and {more} more") }
}
