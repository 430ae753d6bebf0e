use std::{cell::RefCell, ffi::OsString, path::Path};

use clap::{CommandFactory, FromArgMatches};
use itertools::Itertools;

use super::{
    arguments::{BareArguments, JobArguments},
    job,
};
use crate::{
    Error, ExplainFormat, Job, Plan, Program, Result, RuntimeBuilder, Source, error::invalid,
};

fn own(error: Box<dyn std::error::Error>) -> Error {
    error.downcast().map_or_else(|other| invalid!("{other}"), |own| *own)
}

/// A recipe by its name, or the program in a file, as the command's first argument gives it.
pub fn program(name_or_path: impl AsRef<Path>) -> Result<Program> {
    job::program(name_or_path.as_ref()).map_err(own)
}

/// A form of explanation by the name that `--format` has for it.
pub fn explain_format(name: &str) -> Result<ExplainFormat> {
    let names = || ExplainFormat::NAMED.iter().map(|it| it.0).join(", ");
    let found = ExplainFormat::NAMED.iter().find(|it| it.0.eq_ignore_ascii_case(name));
    found.map(|it| it.1).ok_or_else(|| invalid!("`{name}` is not a format; use {}", names()))
}

/// The files and options of `aggplan run`, so that a binding means by each what the command does.
pub struct Options(JobArguments);

impl Options {
    /// Reads the words that would follow the program.
    pub fn parse(words: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        // Building the parser takes longer than a small job.
        thread_local!(static PARSER: RefCell<clap::Command> = BareArguments::command().into());
        let words = words.into_iter().map(Into::into).collect::<Vec<OsString>>();
        let matches = PARSER.with_borrow_mut(|parser| parser.try_get_matches_from_mut(words));
        let parsed = matches.and_then(|it| BareArguments::from_arg_matches(&it)).map_err(|error| {
            let text = error.to_string();
            let lines = text.lines().take_while(|line| !line.starts_with("Usage:")).map(str::trim);
            let lines: Vec<_> = lines
                .filter(|line| !line.is_empty() && !line.contains("as a value, use"))
                .collect();
            invalid!("{}", lines.join("; ").trim_start_matches("error: "))
        });
        Ok(Self(parsed?.arguments))
    }

    /// The settings of the runtime that they ask for.
    pub fn runtime(&self) -> Result<RuntimeBuilder> {
        job::runtime(&self.0).map_err(own)
    }

    /// The job of a program, with these further inputs. What the command would warn of is added to `warnings`.
    pub fn job<'a>(
        &self,
        program: Program,
        inputs: Vec<(String, Source<'a>)>,
        warnings: &mut Vec<String>,
    ) -> Result<Job<'a>> {
        job::job(&self.0, program, inputs, warnings).map_err(own)
    }

    /// Pins a plan, if they ask for that.
    pub fn save(&self, plan: &Plan<'_>) -> Result<()> {
        job::save_plan(&self.0, plan)
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options").finish_non_exhaustive()
    }
}
