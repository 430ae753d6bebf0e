//! The `aggplan` command.

mod arguments;
mod job;
mod options;
mod printing;
mod profile;
mod progress;

use std::{
    ffi::OsString,
    io::{self, BufWriter, Write},
    panic::{self, AssertUnwindSafe},
};

use crate::{
    Explanation, Job, Meter, Outputs, Plan, Recipe, Runtime, RuntimeBuilder,
    coordinator::Interceptor,
};
use arguments::{Arguments, Command, Invocation, JobArguments};
use clap::Parser;
#[doc(hidden)]
pub use options::{Options, explain_format, program};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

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
        Err(error) => {
            // A reader that has seen enough, such as `head`, needs no message.
            match error.downcast_ref::<io::Error>() {
                Some(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Some(error) => tell("error: cannot print", error),
                None => tell("error", &error),
            }
            1
        }
    }
}

/// Unlike `eprintln!`, this does not panic when standard error is closed.
fn tell(label: &str, message: &dyn std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{label}: {message}");
}

fn execute(command: Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Run(invocation) => run(&invocation, out),
        Command::Explain { job: invocation, format, why, analyze } => {
            let (runtime, job) = set_up(&invocation)?;
            let plan = plan(&runtime, &job, &invocation.arguments)?;
            let outputs = analyze.then(|| watched(&plan, &[&Meter])).transpose()?;
            let explanation = plan.explanation().format(format).why(why);
            let reports = outputs.iter().map(Outputs::report);
            Ok(write!(out, "{}", reports.fold(explanation, Explanation::measured))?)
        }
        Command::Calibrate { output, threads, temp_dir } => {
            let builder = temp_dir.into_iter().fold(Runtime::builder(), RuntimeBuilder::temp_dir);
            let builder =
                threads.map(usize::from).into_iter().fold(builder, RuntimeBuilder::threads);
            profile::calibrate(&builder.build()?, output, out)
        }
        Command::Completions { shell } => Ok(out.write_all(&arguments::completions(shell))?),
        Command::Recipes { name: Some(name) } => {
            Ok(out.write_all(Recipe::named(&name)?.source().as_bytes())?)
        }
        Command::Recipes { name: None } => {
            let width = Recipe::all().iter().map(|recipe| recipe.name().len()).max().unwrap_or(0);
            Ok(Recipe::all()
                .iter()
                .try_for_each(|it| writeln!(out, "{:width$}  {}", it.name(), it.summary()))?)
        }
    }
}

fn set_up(Invocation { program, arguments }: &Invocation) -> Result<(Runtime, Job<'static>)> {
    let (runtime, mut warnings) = (job::runtime(arguments)?.build()?, Vec::new());
    let job = job::job(arguments, job::program(program)?, Vec::new(), &mut warnings);
    warnings.iter().for_each(|warning| tell("warning", warning));
    Ok((runtime, job::with_printed(job?, arguments)))
}

fn plan<'j>(runtime: &Runtime, job: &'j Job<'_>, arguments: &JobArguments) -> Result<Plan<'j>> {
    let plan = runtime.optimize(job)?;
    plan.notices().iter().for_each(|notice| tell("note", notice));
    plan.warnings().iter().for_each(|warning| tell("warning", warning));
    job::save_plan(arguments, &plan)?;
    Ok(plan)
}

fn run(invocation: &Invocation, out: &mut impl Write) -> Result<()> {
    let ((runtime, job), arguments) = (set_up(invocation)?, &invocation.arguments);
    let plan = plan(&runtime, &job, arguments)?;
    let outputs = watched(&plan, &[])?;
    Ok(if arguments.json { printing::json(&outputs, out) } else { printing::text(&outputs, out) }?)
}

/// Runs a plan, and tells what the run has to say beyond what the plan did.
fn watched(plan: &Plan<'_>, interceptors: &[&dyn Interceptor]) -> Result<Outputs> {
    let outputs = progress::run(plan, interceptors).map_err(|error| error.to_string())?;
    outputs.report().notices.iter().for_each(|notice| tell("note", notice));
    let later =
        outputs.report().warnings.iter().filter(|warning| !plan.warnings().contains(warning));
    later.for_each(|warning| tell("warning", warning));
    outputs.report().round.inspect(|round| tell("note", &format_args!("this was round {round}")));
    Ok(outputs)
}
