//! What was taken of a checkpoint, and the notes that tell the user.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{
    Diagnostic,
    error::{JobOption, diagnostic},
    tensors::Part,
};

const MOST_NAMED: usize = 8;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Choice {
    /// Whether the key that the user gave chose the tensors.
    pub is_asked: bool,
    /// The key that was taken without being asked for.
    pub(super) guessed_key: Option<String>,
    /// The other keys with tensors under them, [`quoted`].
    pub(super) other_keys: String,
    /// The values among the tensors that are no tensors, [`quoted`].
    pub(super) left_out: String,
}

/// The first few names, and the number of the others.
pub(super) fn quoted<'n>(mut names: impl Iterator<Item = &'n String>) -> String {
    let named = names.by_ref().take(MOST_NAMED).map(|name| format!("{name:?}")).join(", ");
    match names.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// One note for all the parts of which the same was taken or left.
pub(crate) fn notices<'p>(parts: impl Iterator<Item = &'p Part<'p>>) -> Vec<Diagnostic> {
    let mut names_by_choice = BTreeMap::<&Choice, Vec<&str>>::new();
    for part in parts {
        if let Some(choice) = &part.choice {
            names_by_choice.entry(choice).or_default().push(&part.name);
        }
    }
    let mut notices = Vec::new();
    for (choice, names) in names_by_choice {
        let files = match names.len() - 1 {
            0 => names[0].into(),
            more => format!("{} and {more} more", names[0]),
        };
        if let Some(key) = &choice.guessed_key {
            let taken = format!("{files}: the tensors under {key:?} are taken");
            notices.push(match &*choice.other_keys {
                "" => taken.into(),
                others => diagnostic!(taken, "; ", JobOption::Key, " can choose ", others),
            });
        }
        if !choice.left_out.is_empty() {
            let left_out = &choice.left_out;
            notices.push(format!("{files}: what is no tensor is left out: {left_out}").into());
        }
    }
    notices
}
