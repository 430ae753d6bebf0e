//! What the names in a program's text stand for.

use std::collections::{BTreeMap, BTreeSet};

/// A function that the program defines.
#[derive(Clone)]
pub(super) struct Definition<'s> {
    pub parameters: Vec<&'s str>,
    /// The token after the parameters.
    pub body: usize,
}

/// The builder's variable for each name.
#[derive(Clone, Default)]
pub(super) struct Names<'s> {
    pub global: BTreeMap<&'s str, usize>,
    pub calls: Vec<Call<'s>>,
}

/// A call of a defined function whose body is being parsed.
#[derive(Clone, Default)]
pub(super) struct Call<'s> {
    pub function: &'s str,
    pub local: BTreeMap<&'s str, usize>,
    pub globals_read: BTreeSet<&'s str>,
}

impl<'s> Names<'s> {
    pub fn visible(&self) -> impl Iterator<Item = &'s str> {
        let local = self.calls.last().into_iter().flat_map(|call| call.local.keys());
        local.chain(self.global.keys()).copied()
    }
}
