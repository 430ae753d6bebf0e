//! The `aggplan` command. It uses nothing but the library's public API.

mod arguments;
mod job;
mod printing;
mod progress;

use std::{
    io::{self, BufWriter, Write},
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
};

use aggplan::{Job, Plan, Recipe, Runtime};
use arguments::{Arguments, Command, JobArguments};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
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
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // A reader that has seen enough, such as `head`, needs no message.
            match error.downcast_ref::<io::Error>() {
                Some(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Some(error) => tell("error: cannot print", error),
                None => tell("error", &error),
            }
            ExitCode::FAILURE
        }
    }
}

/// Unlike `eprintln!`, this does not panic when standard error is closed.
fn tell(label: &str, message: &dyn std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{label}: {message}");
}

fn execute(command: Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Run(arguments) => run(&arguments, out),
        Command::Explain { job: arguments, format, why } => {
            let (runtime, job) = (job::runtime(&arguments)?, job::job(&arguments)?);
            let plan = plan(&runtime, &job, &arguments)?;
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

fn plan<'j>(runtime: &Runtime, job: &'j Job<'_>, arguments: &JobArguments) -> Result<Plan<'j>> {
    let plan = runtime.optimize(job)?;
    plan.notices().iter().for_each(|notice| tell("note", notice));
    plan.warnings().iter().for_each(|warning| tell("warning", warning));
    arguments.save_plan.iter().try_for_each(|path| plan.pin().write(path))?;
    Ok(plan)
}

fn run(arguments: &JobArguments, out: &mut impl Write) -> Result<()> {
    let (runtime, job) = (job::runtime(arguments)?, job::job(arguments)?);
    let plan = plan(&runtime, &job, arguments)?;
    let outputs = progress::run(&plan).map_err(|error| error.to_string())?;
    let later =
        outputs.report().warnings.iter().filter(|warning| !plan.warnings().contains(warning));
    later.for_each(|warning| tell("warning", warning));
    outputs.report().round.inspect(|round| tell("note", &format_args!("this was round {round}")));
    Ok(if arguments.json { printing::json(&outputs, out) } else { printing::text(&outputs, out) }?)
}
