//! Turns a command line into a runtime and a job.

use std::{fs::File, io::Read, path::Path};

use aggplan::{
    Arrangement, Constraint, Format, InputFormat, Job, Machine, PinnedPlan, Program, Recipe,
    Runtime, RuntimeBuilder, Sink, Source, TableOptions, language::Kind,
};
use itertools::Itertools;

use crate::{
    Result,
    arguments::JobArguments,
    printing::{PREVIEW_VALUES, TABLE_VALUES},
};

pub fn runtime(arguments: &JobArguments) -> Result<Runtime> {
    let mut builder = Runtime::builder();
    if let Some(memory) = arguments.memory {
        builder = builder.memory(memory.as_u64());
    }
    if let Some(threads) = arguments.threads {
        builder = builder.threads(threads.into());
    }
    if let Some(path) = &arguments.machine {
        let machine = Machine::from_json(&read_text(path)?);
        builder = builder.machine(machine.map_err(|cause| format!("{}: {cause}", path.display()))?);
    }
    Ok(arguments.temp_dir.iter().fold(builder, RuntimeBuilder::temp_dir).build()?)
}

pub fn job(arguments: &JobArguments) -> Result<Job<'static>> {
    let mut job = with_outputs(Job::new(program(&arguments.program)?), arguments);
    let stack = job
        .program()
        .inputs()
        .iter()
        .find(|input| input.kind == Kind::Stack)
        .map(|input| input.name.clone());
    let files = stack.as_ref().filter(|_| !arguments.files.is_empty());
    let names = arguments.inputs.iter().chain(&arguments.params).map(|(name, _)| name);
    if let Some(name) = names.chain(files).duplicates().next() {
        return Err(format!("`{name}` is given twice").into());
    }
    let mut sources = Vec::new();
    if let Some(name) = files {
        sources.push((name, of_files(arguments)?));
    }
    for (name, value) in &arguments.inputs {
        sources.push((name, source(value).map_err(|cause| format!("-i {name}: {cause}"))?));
    }
    // The options for tables are the stack's, or else those of the other inputs.
    let (options, is_stack) =
        (arguments.table.options(), |name: &String| Some(name) == stack.as_ref());
    let is_of_stack = sources.iter().any(|(name, source)| is_stack(name) && source.is_table());
    if options != TableOptions::default() && !sources.iter().any(|it| it.1.is_table()) {
        return Err(
            "the options for tables, such as --columns, need a table, such as a CSV or Parquet"
                .into(),
        );
    } else if is_of_stack && arguments.stack {
        return Err("a table holds many rows, so --stack does not apply".into());
    }
    let arrangement = arguments
        .stack
        .then_some(Arrangement::Stack)
        .or(arguments.concat.then_some(Arrangement::Concat));
    for (name, source) in sources {
        let source = if source.is_table() && is_stack(name) == is_of_stack {
            source.table_options(options.clone())?
        } else {
            source
        };
        job = job.input(name, arrangement.into_iter().fold(source, Source::arranged));
    }
    job = job.missing(arguments.table.missing());
    for (name, value) in &arguments.params {
        let number = value.trim().parse().ok().or(value
            .trim()
            .to_lowercase()
            .parse::<bool>()
            .ok()
            .map(f64::from));
        job = job.param(
            name,
            number.ok_or(format!("-p {name}: {value:?} is not a number, true or false"))?,
        );
    }
    for constraint in &arguments.constrain {
        job = job.constrain(constraint.clone()?);
    }
    job = arguments.dtype.into_iter().fold(job, Job::dtype);
    job = arguments.resume_dir.iter().fold(job, Job::resume_dir);
    job = arguments.save_every.into_iter().fold(job, Job::save_every);
    if let Some(path) = &arguments.plan {
        job = job.pinned(PinnedPlan::read(path)?);
    }
    job = arguments.report.iter().fold(job, Job::report);
    if arguments.reproducible
        && arguments.constrain.contains(&Ok(Constraint::Format(Format::Sparse)))
    {
        return Err("no valid plan is left: --reproducible forbids format=sparse".into());
    }
    Ok(if arguments.reproducible { job.reproducible() } else { job }
        .non_finite(arguments.non_finite.into()))
}

/// A bare word is a recipe, so a stray file of that name cannot take its place.
fn program(path: &Path) -> Result<Program> {
    let name = path.to_string_lossy();
    if InputFormat::of_path(path).is_some() && !name.ends_with(".txt") {
        return Err(format!("{name} is data; name a recipe or an .agg file before it").into());
    }
    if !name.contains(['.', '/']) {
        return Ok(Recipe::named(&name)?.program()?);
    }
    Ok(Program::parse_named(&name, &read_text(path)?)?)
}

/// Reads a little more than a program may have, and leaves refusing it to the parser.
fn read_text(path: &Path) -> Result<String> {
    let text = File::open(path)
        .and_then(|file| std::io::read_to_string(file.take(2 * Program::MAX_BYTES as u64)));
    Ok(text.map_err(|cause| format!("{}: {cause}", path.display()))?)
}

fn of_files(JobArguments { files, input_format, .. }: &JobArguments) -> Result<Source<'static>> {
    match (files.iter().any(|file| file == "-"), *input_format) {
        (true, _) if files.len() > 1 => Err("standard input, -, cannot be mixed with files".into()),
        (true, format) => Ok(Source::reader(
            "standard input",
            std::io::stdin(),
            format.unwrap_or(InputFormat::Csv),
        )),
        (false, Some(format)) => Ok(Source::files_as(files, format)?),
        (false, None) => Ok(Source::files(files)?),
    }
}

fn source(value: &str) -> Result<Source<'static>> {
    if let Some(names) = value.trim_start().strip_prefix('@') {
        return Ok(Source::columns(names.replace(", @", ",@").split(",@")));
    }
    let numbers: Vec<Option<f64>> =
        value.split(',').map(|number| number.trim().parse().ok()).collect();
    match numbers.iter().copied().collect::<Option<Vec<_>>>().as_deref() {
        Some(&[number]) => Ok(Source::number(number)),
        Some(numbers) => Ok(Source::numbers(numbers)),
        None if (value.is_empty() || numbers.iter().any(Option::is_some))
            && !Path::new(value).exists() =>
        {
            Err(format!("{value:?} is neither a file nor numbers such as 10,20,30").into())
        }
        None => Ok(Source::file(value)?),
    }
}

fn with_outputs(mut job: Job<'static>, arguments: &JobArguments) -> Job<'static> {
    let names = job.program().outputs().iter().map(|output| output.name.clone()).collect_vec();
    for output in &arguments.outputs {
        // A folder such as `lr=0.1/` is told from a name by writing `./` before it.
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || it == '_')
        };
        let (name, path) =
            output.split_once('=').filter(|(name, _)| is_name(name)).unwrap_or((&names[0], output));
        job = job.output(name, Sink::file(path));
    }
    let printed = match arguments {
        JobArguments { json: true, .. } => Sink::memory(),
        JobArguments { outputs, inputs, .. } if outputs.is_empty() => {
            Sink::head(if inputs.iter().any(|it| it.1.starts_with('@')) {
                TABLE_VALUES
            } else {
                PREVIEW_VALUES
            })
        }
        _ => return job,
    };
    names.iter().fold(job, |job, name| job.output(name, printed.clone()))
}
