//! The `aggplan` command, and its options for bindings. It uses nothing but the library's public API.

mod arguments;
mod job;
mod options;
mod printing;
mod progress;

use std::{
    ffi::OsString,
    io::{self, BufWriter, Write},
    panic::{self, AssertUnwindSafe},
};

use crate::{Job, Plan, Recipe, Runtime};
use arguments::{Arguments, Command, Invocation, JobArguments};
use clap::Parser;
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
        .unwrap_or_else(|panic| {
            let message = panic
                .downcast_ref::<&str>()
                .copied()
                .or(panic.downcast_ref::<String>().map(String::as_str));
            Err(format!("aggplan panicked: {}", message.unwrap_or("no message")).into())
        });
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
        Command::Explain { job: invocation, format, why } => {
            let (runtime, job) = set_up(&invocation)?;
            let plan = plan(&runtime, &job, &invocation.arguments)?;
            let text =
                if why { plan.explain_why(format.into()) } else { plan.explain_as(format.into()) };
            Ok(out.write_all(text.as_bytes())?)
        }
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
    arguments.save_plan.iter().try_for_each(|path| plan.pin().write(path))?;
    Ok(plan)
}

fn run(invocation: &Invocation, out: &mut impl Write) -> Result<()> {
    let ((runtime, job), arguments) = (set_up(invocation)?, &invocation.arguments);
    let plan = plan(&runtime, &job, arguments)?;
    let outputs = progress::run(&plan).map_err(|error| error.to_string())?;
    let later =
        outputs.report().warnings.iter().filter(|warning| !plan.warnings().contains(warning));
    later.for_each(|warning| tell("warning", warning));
    outputs.report().round.inspect(|round| tell("note", &format_args!("this was round {round}")));
    Ok(if arguments.json { printing::json(&outputs, out) } else { printing::text(&outputs, out) }?)
}
