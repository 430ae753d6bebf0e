//! The command's options, for the bindings.

use std::{
    cell::RefCell,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{
    CommandFactory, FromArgMatches,
    error::{ContextKind, ErrorKind},
};
use itertools::Itertools;

use super::{
    arguments::{Assignment, BareArguments, JobArguments},
    job,
};
use crate::{
    Diagnostic, Error, ExplainFormat, Job, Plan, Program, Result, RuntimeBuilder, Source, Wording,
    configuration::StagePlan,
    error::{JobOption, diagnostic, invalid},
};

/// A recipe by its name, or the program in a file, as the command's first argument gives it.
pub fn program(name_or_path: impl AsRef<Path>) -> Result<Program> {
    job::program(name_or_path.as_ref())
}

/// A form of explanation by the name that `--format` has for it.
pub fn explain_format(name: &str) -> Result<ExplainFormat> {
    match ExplainFormat::NAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some(&(_, format)) => Ok(format),
        None => {
            let names = ExplainFormat::NAMED.iter().map(|(known, _)| known).join(", ");
            Err(invalid!("`{name}` is not a format; use {names}"))
        }
    }
}

/// The files and options of `aggplan run`, so that a binding means by each what the command does.
pub struct Options {
    arguments: JobArguments,
    configuration: Option<PathBuf>,
    max_wait: Option<Duration>,
    job_name: Option<String>,
    wording: Wording,
}

impl Options {
    /// Reads the words that would follow the program. The job's warnings will spell options in this `wording`.
    pub fn parse(
        words: impl IntoIterator<Item = impl Into<OsString>>,
        wording: Wording,
    ) -> Result<Self> {
        // Building the parser takes longer than a small job.
        thread_local!(static PARSER: RefCell<clap::Command> = BareArguments::command().into());
        let words = words.into_iter().map(Into::into).collect::<Vec<OsString>>();
        let matches = PARSER.with_borrow_mut(|parser| parser.try_get_matches_from_mut(words));
        let parsed = matches.and_then(|it| BareArguments::from_arg_matches(&it));
        let BareArguments { arguments, configuration, max_wait, job_name } =
            parsed.map_err(|error| Error::Invalid(refusal(&error)))?;
        Ok(Self { arguments, configuration, max_wait, job_name, wording })
    }

    /// The settings of the runtime that they ask for.
    pub fn runtime(&self) -> Result<RuntimeBuilder> {
        job::runtime(&self.arguments)
    }

    /// The job of a program, with these further inputs. What the command would warn of is added to `warnings`.
    pub fn job<'a>(
        &self,
        program: Program,
        inputs: Vec<(String, Source<'a>)>,
        warnings: &mut Vec<String>,
    ) -> Result<Job<'a>> {
        let bare = match &self.configuration {
            Some(path) => {
                let run = &mut |plan: &Plan<'_>| plan.run().map(|_| StagePlan::Ran);
                job::configured(path, &self.arguments, &self.runtime()?.build()?, warnings, run)?
            }
            None => Job::new(program),
        };
        let mut job = job::job(&self.arguments, bare, inputs, self.wording, warnings)?;
        if let Some(memory) = self.arguments.memory {
            job = job.memory_cap(memory.as_u64());
        }
        if let Some(wait) = self.max_wait {
            job = job.max_wait(wait);
        }
        if let Some(name) = &self.job_name {
            job = job.named(name);
        }
        Ok(job)
    }

    /// Refuses the settings that a job cannot have for itself on a runtime that it shares. Its memory is then a cap.
    pub fn check_for_shared_runtime(&self) -> Result<()> {
        let JobArguments { threads, temp_dir, machine, .. } = &self.arguments;
        let option = if threads.is_some() {
            JobOption::Threads
        } else if temp_dir.is_some() {
            JobOption::TempDir
        } else if machine.is_some() {
            JobOption::Machine
        } else {
            return Ok(());
        };
        Err(Error::invalid(diagnostic!(
            option,
            " belongs to the shared runtime, and not to a job of it"
        )))
    }

    /// Gives the job of a prepared plan other inputs, which are read as these options say: the files of its
    /// first stack, names with values as `--input` takes them, and sources.
    pub fn with_inputs<'a>(
        &self,
        job: Job<'a>,
        files: &[PathBuf],
        assigned: Vec<(String, String)>,
        sources: Vec<(String, Source<'a>)>,
        warnings: &mut Vec<String>,
    ) -> Result<Job<'a>> {
        let assigned =
            &assigned.into_iter().map(|(name, value)| Assignment { name, value }).collect_vec();
        job::with_inputs(job, &self.arguments, job::Inputs { files, assigned, sources }, warnings)
    }

    /// Pins a plan, if they ask for that.
    pub fn save(&self, plan: &Plan<'_>) -> Result<()> {
        job::save_plan(&self.arguments, plan)
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options").finish_non_exhaustive()
    }
}

/// The option that the parser shows as `--temp-dir <DIR>`, or its bare name if there is no such option.
fn option_of(shown: &str) -> Diagnostic {
    let flag = shown.split([' ', '=', ',']).next().unwrap_or_default();
    let name = flag.trim_start_matches('-').replace('-', "_");
    match JobOption::named(&name) {
        Some(option) => option.into(),
        None if name == "no_header" => JobOption::Header.set_to("false").into(),
        None => format!("`{name}`").into(),
    }
}

/// What the parser objects to, without the flags that a binding's user never typed.
fn refusal(error: &clap::Error) -> Diagnostic {
    let context = |kind| error.get(kind).map(ToString::to_string).filter(|it| !it.is_empty());
    let Some(option) = context(ContextKind::InvalidArg).as_deref().map(option_of) else {
        return error.kind().to_string().into();
    };
    match error.kind() {
        ErrorKind::UnknownArgument => match context(ContextKind::SuggestedArg) {
            Some(likely) => diagnostic!(
                "there is no option ",
                option,
                "; did you mean ",
                option_of(&likely),
                "?"
            ),
            None => diagnostic!("there is no option ", option),
        },
        ErrorKind::ArgumentConflict => {
            let other = context(ContextKind::PriorArg).unwrap_or_default();
            diagnostic!(option, " cannot be used with ", option_of(&other))
        }
        ErrorKind::MissingRequiredArgument => diagnostic!("another option needs ", option),
        _ => {
            let Some(value) = context(ContextKind::InvalidValue) else {
                return diagnostic!(option, " needs a value");
            };
            let reason = match std::error::Error::source(error) {
                Some(cause) => format!(": {cause}"),
                None => context(ContextKind::ValidValue)
                    .map(|it| format!("; use {it}"))
                    .unwrap_or_default(),
            };
            diagnostic!(format!("{value:?} is not a value for "), option, reason)
        }
    }
}
