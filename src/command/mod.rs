//! The `aggplan` command.

mod arguments;
mod console;
mod job;
mod options;
mod printing;
mod profile;
mod progress;
mod wording;

use console::{Failure, tell, tell_all};
use std::{
    ffi::OsString,
    io::{self, BufWriter, Write},
    panic::{self, AssertUnwindSafe},
};
use wording::in_flags;

use crate::{
    Configuration, ExplainFormat, Job, Meter, Outputs, Plan, Recipe, Result, Runtime,
    configuration::StagePlan, coordinator::Interceptor,
};
use arguments::{Arguments, Command, Invocation, JobArguments};
use clap::Parser;
#[doc(hidden)]
pub use options::{Options, explain_format, program};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Runs a whole command line, the command's name first, and returns its exit status. It takes over the process:
/// its signals, its panic hook and its limit on open files. A line that does not parse ends the process.
pub fn main(words: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Arguments::parse_from(words);
    // The more files stay open, the fewer are reopened. A refusal only costs time.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let mut out = BufWriter::new(io::stdout().lock());
    // The Parquet library panics on some damaged files. That becomes an error, which is printed once.
    panic::set_hook(Box::new(|_| {}));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| execute(arguments.command, &mut out)))
        .unwrap_or_else(|panic| Err(crate::Error::of_panic(&*panic).into()));
    match outcome.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => 0,
        // A reader that has seen enough, such as `head`, needs no message.
        Err(Failure::Printing(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => 1,
        Err(failure) => {
            tell("error", &failure);
            1
        }
    }
}

fn execute(command: Command, out: &mut impl Write) -> Result<(), Failure> {
    match command {
        Command::Run(invocation) => {
            let (runtime, job) = set_up(&invocation, &mut run_stage)?;
            let plan = plan(&runtime, &job, &invocation.arguments)?;
            let outputs = watched(&plan, &[])?;
            if invocation.arguments.json {
                printing::json(&outputs, out)?;
            } else {
                printing::text(&outputs, out)?;
            }
        }
        Command::Explain { job: invocation, format, why, analyze } => {
            let mut earlier = String::new();
            let show_stage = &mut |plan: &Plan<'_>| {
                // Any other format has room for one plan only.
                if format == ExplainFormat::Text {
                    earlier += &format!("{}\n", plan.explanation().why(why));
                }
                if analyze { run_stage(plan) } else { Ok(StagePlan::OnlyShown) }
            };
            let (runtime, job) = set_up(&invocation, show_stage)?;
            out.write_all(earlier.as_bytes())?;
            let plan = plan(&runtime, &job, &invocation.arguments)?;
            let explanation = plan.explanation().format(format).why(why);
            if analyze {
                let outputs = watched(&plan, &[&Meter])?;
                write!(out, "{}", explanation.measured(outputs.report()))?;
            } else {
                write!(out, "{explanation}")?;
            }
        }
        Command::Calibrate { output, threads, temp_dir } => {
            let mut builder = Runtime::builder();
            if let Some(folder) = temp_dir {
                builder = builder.temp_dir(folder);
            }
            if let Some(threads) = threads {
                builder = builder.threads(threads.into());
            }
            out.write_all(profile::calibrate(&builder.build()?, output)?.as_bytes())?;
        }
        Command::Completions { shell } => out.write_all(&arguments::completions(shell))?,
        Command::Recipes { name: Some(name) } => {
            out.write_all(Recipe::named(&name)?.source().as_bytes())?
        }
        Command::Recipes { name: None } => {
            let width = Recipe::all().iter().map(|recipe| recipe.name().len()).max().unwrap_or(0);
            for recipe in Recipe::all() {
                writeln!(out, "{:width$}  {}", recipe.name(), recipe.summary())?;
            }
        }
    }
    Ok(())
}

/// `carry_out` gets the plan of each earlier stage of a configuration.
fn set_up(
    Invocation { program, arguments }: &Invocation,
    carry_out: &mut dyn FnMut(&Plan<'_>) -> Result<StagePlan>,
) -> Result<(Runtime, Job<'static>)> {
    let runtime = job::runtime(arguments)?.build()?;
    let mut warnings = Vec::new();
    let bare = if Configuration::is_named_by(program) {
        job::configured(program, arguments, &runtime, &mut warnings, carry_out)
    } else {
        job::program(program).map(Job::new)
    };
    let job = bare.and_then(|it| job::job(arguments, it, Vec::new(), in_flags, &mut warnings));
    // A state's round may have been completed, which the user must know even if the job is refused.
    tell_all("warning", &warnings);
    Ok((runtime, job::with_printed(job?, arguments)))
}

fn run_stage(plan: &Plan<'_>) -> Result<StagePlan> {
    tell_all("note", plan.notices());
    tell_all("warning", plan.warnings());
    watched(plan, &[]).map(|_| StagePlan::Ran)
}

fn plan<'j>(runtime: &Runtime, job: &'j Job<'_>, arguments: &JobArguments) -> Result<Plan<'j>> {
    let plan = runtime.optimize(job)?;
    tell_all("note", plan.notices());
    tell_all("warning", plan.warnings());
    job::save_plan(arguments, &plan)?;
    Ok(plan)
}

/// Runs a plan, and tells what the run has to say beyond what the plan did.
fn watched(plan: &Plan<'_>, interceptors: &[&dyn Interceptor]) -> Result<Outputs> {
    let outputs = progress::run(plan, interceptors)?;
    let report = outputs.report();
    tell_all("note", &report.notices);
    for warning in report.warnings.iter().filter(|warning| !plan.warnings().contains(warning)) {
        tell("warning", warning);
    }
    if let Some(round) = report.round {
        tell("note", &format_args!("this was round {round}"));
    }
    Ok(outputs)
}
