//! Turns a command line into a runtime and a job.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{
    Result,
    arguments::{JobArguments, ModelArguments},
    printing::{PREVIEW_VALUES, TABLE_VALUES},
    profile,
};
use crate::{
    Arrangement, BlockFormat, Constraint, InputFormat, Job, PinnedPlan, Program, Recipe, Runtime,
    RuntimeBuilder, Sink, Source, StateFolder, TableOptions, storage::read_text,
};

const MOST_NAMED_FILES: usize = 20;

pub fn runtime(arguments: &JobArguments) -> Result<RuntimeBuilder> {
    let mut builder = Runtime::builder();
    if let Some(memory) = arguments.memory {
        builder = builder.memory(memory.as_u64());
    }
    if let Some(threads) = arguments.threads {
        builder = builder.threads(threads.into());
    }
    builder = builder.machine(profile::machine(arguments.machine.as_deref())?);
    Ok(arguments.temp_dir.iter().fold(builder, RuntimeBuilder::temp_dir))
}

pub fn job<'a>(
    arguments: &JobArguments,
    program: Program,
    given: Vec<(String, Source<'a>)>,
    warnings: &mut Vec<String>,
) -> Result<Job<'a>> {
    let mut job =
        with_models(with_outputs(Job::new(program), arguments), &arguments.models, warnings)?;
    let stack = job.program().inputs()[job.program().first_stack()].name.clone();
    let files = Some(&stack).filter(|_| !arguments.files.is_empty());
    let names = arguments.inputs.iter().chain(&arguments.params).map(|(name, _)| name);
    if let Some(name) = names.chain(files).chain(given.iter().map(|it| &it.0)).duplicates().next() {
        return Err(format!("`{name}` is given twice").into());
    }
    if files.is_none()
        && (arguments.sort || arguments.last.is_some() || arguments.input_format.is_some())
    {
        return Err("--sort, --last and --input-format need the stack to be files".into());
    }
    let mut sources = given;
    if let Some(name) = files {
        sources.push((name.clone(), of_files(arguments, &mut job.notices, warnings)?));
    }
    for (name, value) in &arguments.inputs {
        sources.push((name.clone(), source(value).map_err(|cause| format!("-i {name}: {cause}"))?));
    }
    // The options for tables are the stack's, or else those of the other inputs.
    let (options, is_stack) = (arguments.table.options(), |name: &String| *name == stack);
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
        let source = if source.is_table() && is_stack(&name) == is_of_stack {
            source.table_options(options.clone())?
        } else {
            source
        };
        job = job.input(&name, arrangement.into_iter().fold(source, Source::arranged));
    }
    if arguments.force {
        job = job.force();
    }
    job = job.missing(arguments.table.missing);
    for (name, value) in &arguments.params {
        if job.program().parameters().iter().any(|it| it.name == *name && it.patterns.is_some()) {
            job = job.param(name, &**value);
            continue;
        }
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
    job = arguments.constrain.iter().copied().fold(job, Job::constrain);
    job = arguments.dtype.into_iter().fold(job, Job::dtype);
    job = arguments.resume_dir.iter().fold(job, Job::resume_dir);
    job = arguments.save_every.into_iter().fold(job, Job::save_every);
    if let Some(path) = &arguments.plan {
        job = job.pinned(PinnedPlan::read(path)?);
    }
    job = arguments.report.iter().fold(job, Job::report_file);
    if arguments.reproducible
        && arguments.constrain.contains(&Constraint::Format(BlockFormat::Sparse))
    {
        return Err("no valid plan is left: --reproducible forbids format=sparse".into());
    }
    Ok(if arguments.reproducible { job.reproducible() } else { job }
        .non_finite(arguments.non_finite.into()))
}

/// It comes before any source is opened, since recovering a state may replace the base.
fn with_models<'a>(
    mut job: Job<'a>,
    models: &ModelArguments,
    warnings: &mut Vec<String>,
) -> Result<Job<'a>> {
    if let Some(state) = models.state.as_ref().map(StateFolder::open).transpose()? {
        warnings.extend(state.recovery().map(|recovery| recovery.to_string()));
        job = job.state(state);
    }
    job = models.include.iter().fold(job, |job, patterns| job.include(patterns));
    job = models.exclude.iter().fold(job, |job, patterns| job.exclude(patterns));
    job = models.shard_size.iter().fold(job, |job, size| job.shard_size(size.as_u64()));
    Ok(models.integers.into_iter().fold(job, Job::integers).mismatch(models.mismatch))
}

/// A bare word is a recipe, so a stray file of that name cannot take its place.
pub fn program(path: &Path) -> Result<Program> {
    let name = path.to_string_lossy();
    if InputFormat::of_path(path).is_some() && !name.ends_with(".txt") {
        return Err(format!("{name} is data; name a recipe or an .agg file before it").into());
    }
    if !name.contains(['.', '/']) {
        return Ok(Recipe::named(&name)?.program()?);
    }
    Ok(Program::parse_named(&name, &read_text(path, Program::MAX_BYTES as u64)?)?)
}

/// The FILEs as `--sort` and `--last` leave them.
fn chosen_files(
    arguments: &JobArguments,
    notices: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> Result<Vec<PathBuf>> {
    let mut files = arguments.files.clone();
    if arguments.sort || arguments.last.is_some() {
        crate::tensors::order::sort_by_numbers(&mut files)?;
    }
    let Some(last) = arguments.last else { return Ok(files) };
    match files.len().checked_sub(last as usize) {
        Some(earlier) => {
            files.drain(..earlier);
            notices.push(format!("--last {last} takes {}", in_brief(&files)));
        }
        None => warnings.push(format!(
            "--last {last} takes all the files, of which there are only {}",
            files.len()
        )),
    }
    Ok(files)
}

fn in_brief(files: &[PathBuf]) -> String {
    match files {
        [first, .., last] if files.len() > MOST_NAMED_FILES => {
            format!("the files from {} to {}", first.display(), last.display())
        }
        _ => files.iter().map(|file| file.display()).join(", "),
    }
}

fn of_files(
    arguments: &JobArguments,
    notices: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> Result<Source<'static>> {
    let files = chosen_files(arguments, notices, warnings)?;
    match (files.iter().any(|file| file == "-"), arguments.input_format) {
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

fn with_outputs<'a>(mut job: Job<'a>, arguments: &JobArguments) -> Job<'a> {
    let names = job.program().outputs().iter().map(|output| output.name.clone()).collect_vec();
    for output in &arguments.outputs {
        // A folder such as `lr=0.1/` is told from a name by writing `./` before it.
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || it == '_')
        };
        let (name, path) =
            output.split_once('=').filter(|(name, _)| is_name(name)).unwrap_or((&names[0], output));
        let is_folder = path.ends_with('/')
            || Path::new(path).is_dir() && InputFormat::of_path(path.as_ref()).is_none();
        job = job.output(name, if is_folder { Sink::folder(path) } else { Sink::file(path) });
    }
    job
}

/// Adds the outputs that the command prints.
pub fn with_printed(job: Job<'static>, arguments: &JobArguments) -> Job<'static> {
    let names = job.program().outputs().iter().map(|output| output.name.clone()).collect_vec();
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

pub fn save_plan(arguments: &JobArguments, plan: &crate::Plan<'_>) -> crate::Result<()> {
    let Some(path) = &arguments.save_plan else { return Ok(()) };
    let job = plan.prepared().job;
    let others = job.outputs.iter().filter_map(|it| it.1.path()).chain(job.report.as_deref());
    crate::sink::check_distinct(others.chain([&**path]))?;
    if !job.is_forced {
        crate::sink::check_spares_rows(path, &job.input_paths())?;
    }
    plan.pin().write(path)
}
