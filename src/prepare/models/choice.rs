//! The tensors that a job's patterns include and exclude.

use aggplan_planner::Globs;

use super::tying::Ties;
use crate::{
    Error, Job, Result,
    error::{JobOption, diagnostic},
    prepare::patterns,
};

pub(super) struct Choice {
    include: Globs,
    exclude: Globs,
}

impl Choice {
    pub fn new(job: &Job<'_>) -> Result<Self> {
        Ok(Self {
            include: Globs::new(&job.include).map_err(Error::invalid)?,
            exclude: Globs::new(&job.exclude).map_err(Error::invalid)?,
        })
    }

    pub fn takes_all(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    /// A pattern reaches a tied tensor by any of its names.
    pub fn takes(&self, name: &String, ties: &Ties<'_>) -> bool {
        let tied = ties.names.iter().find(|names| names.contains(name));
        let names = tied.map_or(std::slice::from_ref(name), Vec::as_slice);
        let is_matched = |globs: &Globs| names.iter().any(|name| globs.matches(name));
        (self.include.is_empty() || is_matched(&self.include)) && !is_matched(&self.exclude)
    }

    /// Refuses a pattern that matches none of these names.
    pub fn check(&self, names: &[&str]) -> Result<()> {
        for (option, globs) in
            [(JobOption::Include, &self.include), (JobOption::Exclude, &self.exclude)]
        {
            if let Some(problem) = patterns::idle(globs, names) {
                return Err(Error::invalid(diagnostic!(option, " ", problem)));
            }
        }
        Ok(())
    }
}
