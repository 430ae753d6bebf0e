//! Turns a command line into a runtime and a job.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{
    arguments::{Assignment, JobArguments, ModelArguments},
    printing::{PREVIEW_VALUES, TABLE_VALUES},
    profile,
};
use crate::{
    Arrangement, BlockFormat, Configuration, Constraint, Error, InputFormat, Job, PinnedPlan, Plan,
    Program, Recipe, Result, Runtime, RuntimeBuilder, Sink, Source, StateFolder, TableOptions,
    Wording,
    configuration::{StagePlan, record_replaced},
    error::{JobOption, diagnostic, invalid, require},
    sink::{check_distinct, check_spares_rows},
    source::Opening,
    storage::read_text,
    tensors::order::sort_by_numbers,
};

const MOST_NAMED_FILES: usize = 20;
const MOST_TEMPLATE_BYTES: u64 = 1 << 20;

pub fn runtime(arguments: &JobArguments) -> Result<RuntimeBuilder> {
    let mut builder = Runtime::builder();
    if let Some(memory) = arguments.memory {
        builder = builder.memory(memory.as_u64());
    }
    if let Some(threads) = arguments.threads {
        builder = builder.threads(threads.into());
    }
    if let Some(folder) = &arguments.temp_dir {
        builder = builder.temp_dir(folder);
    }
    Ok(builder.machine(profile::machine(arguments.machine.as_deref())?))
}

/// `given` are the inputs that a binding has in memory. Notices and warnings spell options in this `wording`.
pub fn job<'a>(
    arguments: &JobArguments,
    bare: Job<'a>,
    given: Vec<(String, Source<'a>)>,
    wording: Wording,
    warnings: &mut Vec<String>,
) -> Result<Job<'a>> {
    let job = Job { wording, ..bare };
    let job = with_outputs(job, arguments);
    let job = with_models(job, &arguments.models, warnings)?;
    let inputs = Inputs { files: &arguments.files, assigned: &arguments.inputs, sources: given };
    let job = with_inputs(job, arguments, inputs, warnings)?;
    let job = with_parameters(job, arguments)?;
    with_options(job, arguments)
}

/// The job of a configuration, before the command line adds to it. `carry_out` gets the plan of each earlier stage.
pub fn configured(
    path: &Path,
    arguments: &JobArguments,
    runtime: &Runtime,
    warnings: &mut Vec<String>,
    carry_out: &mut dyn FnMut(&Plan<'_>) -> Result<StagePlan>,
) -> Result<Job<'static>> {
    require!(
        arguments.files.is_empty(),
        "{} names its models, so it takes no files",
        path.display()
    );
    let configuration = Configuration::read(path)?;
    warnings.extend_from_slice(configuration.warnings());
    let mut job = configuration.job_after(runtime, carry_out)?;
    let replaced = arguments.params.iter().map(|it| format!("{}={}", it.name, it.value));
    record_replaced(&mut job, &replaced.collect_vec());
    Ok(job)
}

/// It comes before any source is opened, since recovering a state may replace the base.
fn with_models<'a>(
    mut job: Job<'a>,
    models: &ModelArguments,
    warnings: &mut Vec<String>,
) -> Result<Job<'a>> {
    if let Some(folder) = &models.state {
        let state = StateFolder::open(folder)?;
        if let Some(recovery) = state.recovery() {
            warnings.push(recovery.to_string());
        }
        job = job.state(state);
    }
    for patterns in &models.include {
        job = job.include(patterns);
    }
    for patterns in &models.exclude {
        job = job.exclude(patterns);
    }
    if let Some(model) = &models.keep_from {
        job = job.keep_from(model);
    }
    if let Some(rank) = models.rank {
        job = job.rank(rank);
    }
    if let Some(meaning) = models.adapters {
        job = job.adapters(meaning);
    }
    if let Some(word) = &models.tokenizer {
        job = job.tokenizer(&**word);
    }
    match &models.chat_template {
        Some(path) if path.ends_with(".jinja") => {
            job = job.chat_template(&read_text(path.as_ref(), MOST_TEMPLATE_BYTES)?);
        }
        Some(template) => job = job.chat_template(template),
        None => {}
    }
    if let Some(size) = models.shard_size {
        job = job.shard_size(size.as_u64());
    }
    if let Some(rule) = models.integers {
        job = job.integers(rule);
    }
    Ok(job.mismatch(models.mismatch))
}

/// The inputs of one job.
pub struct Inputs<'i, 'a> {
    /// Those of the first stack.
    pub files: &'i [PathBuf],
    pub assigned: &'i [Assignment],
    /// Those that a binding has in memory.
    pub sources: Vec<(String, Source<'a>)>,
}

/// Of the `arguments`, it takes only those that say how inputs are read.
pub fn with_inputs<'a>(
    mut job: Job<'a>,
    arguments: &JobArguments,
    Inputs { files, assigned: assignments, mut sources }: Inputs<'_, 'a>,
    warnings: &mut Vec<String>,
) -> Result<Job<'a>> {
    let stack = job.stack_name().to_owned();
    let has_files = !files.is_empty();
    let assigned = assignments.iter().chain(&arguments.params).map(|it| &it.name);
    let names =
        assigned.chain(has_files.then_some(&stack)).chain(sources.iter().map(|(name, _)| name));
    if let Some(name) = names.duplicates().next() {
        return Err(invalid!("`{name}` is given twice"));
    }
    if has_files {
        let files = chosen_files(files.into(), arguments, &mut job, warnings)?;
        let opening = Opening { format: arguments.input_format, key: arguments.key.clone() };
        let source = of_files(files, &opening).map_err(|error| error.with_input(&stack))?;
        sources.push((stack.clone(), source));
    } else if arguments.sort || arguments.last.is_some() || arguments.input_format.is_some() {
        return Err(Error::invalid(diagnostic!(
            JobOption::Sort,
            ", ",
            JobOption::Last,
            " and ",
            JobOption::InputFormat,
            " need the stack to be files"
        )));
    }
    for Assignment { name, value } in assignments {
        let source = source(value, arguments.key.as_deref()).map_err(|cause| {
            Error::invalid(diagnostic!(JobOption::Input.set_to(name), ": ", cause.diagnostic()))
                .with_input(name)
        })?;
        sources.push((name.clone(), source));
    }
    if let Some(key) = &arguments.key
        && !sources.iter().any(|(_, source)| source.is_chosen_by_key())
    {
        let problem = " needs a PyTorch training checkpoint, and these inputs are only tensors";
        return Err(Error::invalid(diagnostic!(JobOption::Key.set_to(key), problem)));
    }

    let options = arguments.table.options();
    if options != TableOptions::default() && !sources.iter().any(|(_, source)| source.is_table()) {
        return Err(Error::invalid(diagnostic!(
            "the options for tables, such as ",
            JobOption::Columns,
            ", need a table, such as a CSV or Parquet"
        )));
    }
    let is_stack_a_table = sources.iter().any(|(name, source)| *name == stack && source.is_table());
    if is_stack_a_table && arguments.stack {
        return Err(Error::invalid(diagnostic!(
            "a table holds many rows, so ",
            JobOption::Stack,
            " does not apply"
        )));
    }
    for (name, mut source) in sources {
        // The options for tables are the stack's, or else those of the other inputs.
        if source.is_table() && (name == stack || !is_stack_a_table) {
            source = source.table_options(options.clone())?;
        }
        if arguments.stack {
            source = source.arranged(Arrangement::Stack);
        } else if arguments.concat {
            source = source.arranged(Arrangement::Concat);
        }
        job = job.input(&name, source);
    }
    Ok(job)
}

/// A last comma makes a list of one number.
fn list_of_numbers(text: &str) -> Option<Vec<f64>> {
    let text = text.trim_end();
    let numbers = text.strip_suffix(',').unwrap_or(text).split(',');
    numbers.map(|number| number.trim().parse().ok()).collect()
}

fn with_parameters<'a>(mut job: Job<'a>, arguments: &JobArguments) -> Result<Job<'a>> {
    for Assignment { name, value } in &arguments.params {
        if job.program().parameters().iter().any(|it| it.name == *name && it.patterns.is_some()) {
            job = job.param(name, &**value);
        } else if let Ok(number) = value.trim().parse::<f64>() {
            job = job.param(name, number);
        } else if let Some(list) = list_of_numbers(value) {
            job = job.param(name, list);
        } else if let Ok(truth) = value.trim().to_lowercase().parse::<bool>() {
            job = job.param(name, truth);
        } else {
            let problem = format!(": {value:?} is not a number, a list of numbers, true or false");
            return Err(Error::invalid(diagnostic!(JobOption::Param.set_to(name), problem))
                .with_parameter(name));
        }
    }
    Ok(job)
}

fn with_options<'a>(mut job: Job<'a>, arguments: &JobArguments) -> Result<Job<'a>> {
    if arguments.force {
        job = job.force();
    }
    for &constraint in &arguments.constrain {
        job = job.constrain(constraint);
    }
    if let Some(dtype) = arguments.dtype {
        job = job.dtype(dtype);
    }
    if let Some(folder) = &arguments.resume_dir {
        job = job.resume_dir(folder);
    }
    if let Some(iterations) = arguments.save_every {
        job = job.save_every(iterations);
    }
    if let Some(path) = &arguments.plan {
        job = job.pinned(PinnedPlan::read(path)?);
    }
    if let Some(path) = &arguments.report {
        job = job.report_file(path);
    }
    if arguments.reproducible {
        if arguments.constrain.contains(&Constraint::Format(BlockFormat::Sparse)) {
            return Err(Error::invalid(diagnostic!(
                "no valid plan is left: ",
                JobOption::Reproducible,
                " forbids format=sparse"
            )));
        }
        job = job.reproducible();
    }
    Ok(job.missing(arguments.table.missing).non_finite(arguments.non_finite.into()))
}

/// A bare word is a recipe, so a stray file of that name cannot take its place.
pub fn program(path: &Path) -> Result<Program> {
    if Configuration::is_named_by(path) {
        return Configuration::read(path)?.program();
    }
    let name = path.to_string_lossy();
    if InputFormat::of_path(path).is_some() && !name.ends_with(".txt") {
        return Err(invalid!("{name} is data; name a recipe or an .agg file before it"));
    }
    if !name.contains(['.', '/']) {
        return Recipe::named(&name)?.program();
    }
    Ok(Program::parse_named(&name, &read_text(path, Program::MAX_BYTES as u64)?)?)
}

/// The FILEs as `--sort` and `--last` leave them.
fn chosen_files(
    mut files: Vec<PathBuf>,
    arguments: &JobArguments,
    job: &mut Job<'_>,
    warnings: &mut Vec<String>,
) -> Result<Vec<PathBuf>> {
    if arguments.sort || arguments.last.is_some() {
        sort_by_numbers(&mut files)?;
    }
    let Some(last) = arguments.last else { return Ok(files) };
    let option = (job.wording)(&JobOption::Last.set_to(last.to_string()));
    match files.len().checked_sub(last as usize) {
        Some(earlier) => {
            files.drain(..earlier);
            job.notices.push(format!("{option} takes {}", in_brief(&files)));
        }
        None => warnings
            .push(format!("{option} takes all the files, of which there are only {}", files.len())),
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

fn of_files(files: Vec<PathBuf>, opening: &Opening) -> Result<Source<'static>> {
    if files.iter().any(|file| file == "-") {
        require!(files.len() == 1, "standard input, -, cannot be mixed with files");
        let format = opening.format.unwrap_or(InputFormat::Csv);
        return Ok(Source::reader("standard input", std::io::stdin(), format));
    }
    Source::of_files(&mut files.into_iter(), opening)
}

/// The value of an input: columns, numbers or a file.
fn source(value: &str, key: Option<&str>) -> Result<Source<'static>> {
    if let Some(names) = value.trim_start().strip_prefix('@') {
        return Ok(Source::columns(names.replace(", @", ",@").split(",@")));
    }
    let items = value.split(',').count();
    let numbers: Vec<f64> = value.split(',').filter_map(|item| item.trim().parse().ok()).collect();
    if numbers.len() == items {
        return Ok(if items == 1 { Source::number(numbers[0]) } else { Source::numbers(&numbers) });
    }
    let is_meant_as_numbers = value.is_empty() || !numbers.is_empty();
    require!(
        !is_meant_as_numbers || Path::new(value).exists(),
        "{value:?} is neither a file nor numbers such as 10,20,30"
    );
    match key {
        Some(key) => Source::files_with_key([value], key),
        None => Source::file(value),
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
pub fn with_printed(mut job: Job<'static>, arguments: &JobArguments) -> Job<'static> {
    let printed = if arguments.json {
        Sink::memory()
    } else if !arguments.outputs.is_empty() {
        return job;
    } else if arguments.inputs.iter().any(|input| input.value.starts_with('@')) {
        Sink::head(TABLE_VALUES)
    } else {
        Sink::head(PREVIEW_VALUES)
    };
    let names = job.program().outputs().iter().map(|output| output.name.clone()).collect_vec();
    for name in names {
        job = job.output(&name, printed.clone());
    }
    job
}

pub fn save_plan(arguments: &JobArguments, plan: &Plan<'_>) -> Result<()> {
    let Some(path) = &arguments.save_plan else { return Ok(()) };
    let job = plan.job();
    let others =
        job.outputs.iter().filter_map(|(_, sink)| sink.path()).chain(job.report.as_deref());
    check_distinct(others.chain([&**path]))?;
    if !job.is_forced {
        check_spares_rows(path, &job.input_paths())?;
    }
    plan.pin().write(path)
}
