//! What a validity check is, and what it looks at.

use crate::{
    Configuration,
    search::{
        model::{PassProfile, footprint::Footprint, sparse::Sparse},
        moves::Space,
    },
};

/// One pass in one configuration.
pub(in crate::search) struct Candidate<'c> {
    pub space: &'c Space<'c>,
    pub profile: &'c PassProfile,
    pub configuration: Configuration,
    pub footprint: Footprint,
}

impl Candidate<'_> {
    pub(super) fn sparse(&self) -> Option<&Sparse> {
        self.profile.sparse_in(&self.configuration)
    }
}

pub(in crate::search) struct Check {
    pub name: &'static str,
    /// Whether a larger budget could let a candidate pass.
    pub is_about_budget: bool,
    pub(super) rules: &'static [Rule],
}

pub(in crate::search) struct Rule {
    pub(super) rejects: fn(&Candidate<'_>) -> bool,
    /// Apart from `rejects`, because few of the rejected candidates are ever shown.
    pub reason: fn(&Candidate<'_>) -> String,
}
