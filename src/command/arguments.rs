//! The command line. What does not parse here ends with status 2.

use std::path::PathBuf;

use crate::{
    Adapters, Constraint, DType, ExplainFormat, InputFormat, Integers, Mismatch, Missing,
    NonFinite, Rank, Recipe, TableOptions,
};
use clap::{
    Args, CommandFactory, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use clap_complete::Shell;

/// Combines many tensors into one, within a memory budget.
#[derive(Parser)]
#[command(name = "aggplan", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

const EXAMPLES: &str = "Examples:
  aggplan run median updates/*.safetensors -o model.safetensors --memory 256MiB
  aggplan run mean updates/*.safetensors -i weights=samples.csv -o model.safetensors
  aggplan run config.yml -o merged/
  aggplan run stats penguins.csv -i by=@species
  aggplan explain clipped_mean updates/*.safetensors -i base=global.safetensors -p bound=1 --why";

#[derive(Subcommand)]
pub enum Command {
    /// Plans a job and runs it
    Run(Invocation),
    /// Shows the plan for a job
    Explain {
        #[command(flatten)]
        job: Invocation,
        /// The form of the explanation
        #[arg(long, default_value = "text", help_heading = "Explain", value_parser = one_of(ExplainFormat::NAMED))]
        format: ExplainFormat,
        /// Adds the runners-up, and what each validity check rejected
        #[arg(long, help_heading = "Explain")]
        why: bool,
        /// Runs the job, outputs and all, and puts what was measured beside each estimate
        #[arg(long, help_heading = "Explain")]
        analyze: bool,
    },
    /// Lists the recipes, or prints one with its help
    Recipes {
        /// The recipe to print
        name: Option<String>,
    },
    /// Measures this machine, and writes the profile that later runs use
    Calibrate {
        /// Writes the profile to this file, for --machine, and leaves the saved one as it is
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// The number of threads [default: one for each core]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
        threads: Option<u16>,
        /// A folder on the disk to measure [default: the system's temporary folder]
        #[arg(long, value_name = "DIR")]
        temp_dir: Option<PathBuf>,
    },
    /// Prints a script that completes this command in a shell
    Completions {
        /// The shell
        shell: Shell,
    },
}

/// The script for a shell, which also offers the names of the recipes.
pub fn completions(shell: Shell) -> Vec<u8> {
    let mut command = Arguments::command();
    let recipes = PossibleValuesParser::new(Recipe::all().iter().map(Recipe::name));
    for (subcommand, argument) in [("run", "program"), ("explain", "program"), ("recipes", "name")]
    {
        // `mut_arg` would move it behind the files.
        command = command.mut_subcommand(subcommand, |it| {
            it.mut_args(
                |it| if it.get_id() == argument { it.value_parser(recipes.clone()) } else { it },
            )
        });
    }
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "aggplan", &mut script);
    script
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Invocation {
    /// A recipe's name, an .agg file, or a configuration of mergekit as .yml
    pub program: PathBuf,
    #[command(flatten)]
    pub arguments: JobArguments,
}

/// What a binding gives beside its program.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
pub struct BareArguments {
    /// The configuration that the program is the last stage of.
    #[arg(long)]
    pub configuration: Option<PathBuf>,
    /// The seconds for which the job may wait for the memory of a runtime that it shares.
    #[arg(long, value_parser = seconds)]
    pub max_wait: Option<std::time::Duration>,
    /// What the status of that runtime calls the job.
    #[arg(long)]
    pub job_name: Option<String>,
    #[command(flatten)]
    pub arguments: JobArguments,
}

#[derive(Args)]
pub struct JobArguments {
    /// The program's first stack: checkpoints, model folders, adapters, arrays or tables, in order; - is standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// Another input: a file, numbers such as 0 or 10,20,30, or columns such as @a or @a,@b
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = named)]
    pub inputs: Vec<Assignment>,
    /// A parameter: a number, a list such as 0.5,0.2, true or false, or patterns such as '*.bias,*norm*'
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = named)]
    pub params: Vec<Assignment>,
    /// Writes an output, by default the first, as .safetensors, .npy, .npz, .pt, .parquet, .csv, .tsv or .fcv1; DIR/ is the folder of a model or an adapter
    #[arg(short, long = "output", value_name = "[NAME=]FILE")]
    pub outputs: Vec<String>,
    /// Replaces an output that looks like one of the FILEs, or takes over another program's --state
    #[arg(long)]
    pub force: bool,
    /// Prints all outputs as one JSON object
    #[arg(long)]
    pub json: bool,
    /// The float type of results: f16, bf16, f32 or f64
    #[arg(long, value_name = "TYPE", value_parser = float_type)]
    pub dtype: Option<DType>,
    /// Writes what happened, as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// What to do about a NaN or an infinity in an input
    #[arg(long, value_enum, default_value = "error", value_name = "RULE")]
    pub non_finite: Rule,
    /// Each .npy file is one row
    #[arg(long, conflicts_with = "concat")]
    pub stack: bool,
    /// Each .npy file holds many rows
    #[arg(long)]
    pub concat: bool,

    #[arg(long, value_name = "NAME", help = format!("The format of the FILEs, where their extension does not tell: {}", InputFormat::names()))]
    pub input_format: Option<InputFormat>,
    /// Where the tensors are in PyTorch training checkpoints, such as state_dict_ema [default: state_dict, or else model]
    #[arg(long, value_name = "NAME")]
    pub key: Option<String>,
    /// Orders the FILEs by the number after epoch, step, iter, round or checkpoint, or else by all numbers in their names
    #[arg(long)]
    pub sort: bool,
    /// Takes the last N FILEs in that order
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub last: Option<u32>,
    #[command(flatten)]
    pub table: TableArguments,
    #[command(flatten)]
    pub models: ModelArguments,

    /// The memory budget, such as 256MiB [default: half of what the process may use]
    #[arg(long, value_name = "SIZE", help_heading = "Resources")]
    pub memory: Option<bytesize::ByteSize>,
    /// The number of threads [default: one for each core]
    #[arg(long, value_name = "N", help_heading = "Resources", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// A machine profile, as JSON [default: what `aggplan calibrate` saved, or else a built-in one]
    #[arg(long, value_name = "FILE", help_heading = "Resources")]
    pub machine: Option<PathBuf>,

    /// Where values that do not fit the budget go [default: the system's temporary folder]
    #[arg(long, value_name = "DIR", help_heading = "Resources")]
    pub temp_dir: Option<PathBuf>,
    /// Saves the state of loops in this folder, and resumes from it
    #[arg(long, value_name = "DIR", help_heading = "Resources")]
    pub resume_dir: Option<PathBuf>,
    /// Saves after every N iterations [default: as often as is cheap]
    #[arg(long, value_name = "N", help_heading = "Resources", requires = "resume_dir", value_parser = clap::value_parser!(u64).range(1..))]
    pub save_every: Option<u64>,

    /// Narrows the search: sweep=rows|columns|panels|tensors, format=dense|sparse|low_rank, exec=serial|threads|cluster,
    /// block=ELEMENTS, partition=on|off|BYTES, cache=none, share=off or rewrite=off
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Plans", value_delimiter = ',')]
    pub constrain: Vec<Constraint>,
    /// Forbids whatever could let resources change a bit of the result
    #[arg(long, help_heading = "Plans")]
    pub reproducible: bool,
    /// Pins the plan to a file
    #[arg(long, value_name = "FILE", help_heading = "Plans")]
    pub save_plan: Option<PathBuf>,
    /// Takes a pinned plan in place of a search, after checking that it is still valid
    #[arg(long, value_name = "FILE", help_heading = "Plans")]
    pub plan: Option<PathBuf>,
}

#[derive(Args)]
pub struct ModelArguments {
    /// The tensors to combine. The others are copied from `base`, or else from the first FILE
    #[arg(long, value_name = "GLOB", help_heading = "Models")]
    pub include: Vec<String>,
    /// Tensors that are copied, and not combined
    #[arg(long, value_name = "GLOB", help_heading = "Models")]
    pub exclude: Vec<String>,
    /// For tensors that differ: fail; take missing ones and missing rows from `base` and cut surplus ones; or combine each over the FILEs that have it
    #[arg(long, default_value = "error", value_name = "RULE", help_heading = "Models", value_parser = one_of(&[("error", Mismatch::Error), ("base", Mismatch::Base), ("skip", Mismatch::Skip)]))]
    pub mismatch: Mismatch,
    /// Keeps integer tensors out of the computation, and says what results hold for them
    #[arg(long, value_name = "RULE", help_heading = "Models", value_parser = one_of(&[("median", Integers::Median), ("last", Integers::Last), ("max", Integers::Max)]))]
    pub integers: Option<Integers>,
    /// The model that supplies the config, the other files, and the tensors that are not combined
    #[arg(long, value_name = "MODEL", help_heading = "Models")]
    pub keep_from: Option<PathBuf>,
    /// Writes the result as the best LoRA adapter of this rank, or with `max` of the largest rank of the inputs
    #[arg(long, value_name = "R", help_heading = "Models")]
    pub rank: Option<Rank>,
    /// For LoRA tensors without an adapter_config.json: as the product B·A, or as plain tensors
    #[arg(long, value_name = "MEANING", help_heading = "Models", value_parser = one_of(&[("product", Adapters::Product), ("factors", Adapters::Factors)]))]
    pub adapters: Option<Adapters>,
    /// The result's vocabulary. Rows of embeddings and heads are matched by token
    #[arg(long, value_name = "base|union|MODEL", help_heading = "Models")]
    pub tokenizer: Option<String>,
    /// The result's chat template: auto (the commonest), alpaca, chatml, exaone, llama3, mistral, a .jinja file, or Jinja
    #[arg(long, value_name = "TEMPLATE", help_heading = "Models")]
    pub chat_template: Option<String>,
    /// The largest file in an output folder [default: 5GB]
    #[arg(long, value_name = "SIZE", help_heading = "Models")]
    pub shard_size: Option<bytesize::ByteSize>,
    /// A folder that feeds each output back to the input of the same name in the next run
    #[arg(long, value_name = "DIR", help_heading = "Models")]
    pub state: Option<PathBuf>,
}

fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name)).try_map(|word| {
        let choice = choices.iter().find(|(name, _)| *name == word);
        choice.map(|&(_, value)| value).ok_or("it is no choice")
    })
}

#[derive(Args)]
pub struct TableArguments {
    /// The columns to use [default: all numeric ones]
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Tables")]
    columns: Vec<String>,
    /// Columns to leave out
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Tables")]
    exclude_columns: Vec<String>,
    /// What to do about a missing value where the whole row is needed: fail, or leave that row out and say so
    #[arg(long, default_value = "error", value_name = "RULE", help_heading = "Tables", value_parser = one_of(&[("error", Missing::Error), ("drop", Missing::Drop)]))]
    pub missing: Missing,
    /// Another spelling of a missing value, beside an empty cell, NA, N/A and null
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Tables")]
    na: Vec<String>,
    /// What stands between the cells of a CSV: one character, or `tab`
    #[arg(long, value_name = "CHARACTER", value_parser = character, help_heading = "Tables")]
    delimiter: Option<char>,
    /// The decimal mark of a CSV: . or ,
    #[arg(long, value_name = "CHARACTER", value_parser = character, help_heading = "Tables")]
    decimal: Option<char>,
    /// The encoding of text, such as windows-1252 or utf-16 [default: UTF-8]
    #[arg(long, value_name = "NAME", help_heading = "Tables")]
    encoding: Option<String>,
    /// A CSV's first row is data, and its columns are named 0, 1 and so on
    #[arg(long, help_heading = "Tables")]
    no_header: bool,
    /// A CSV's first row is a header, even if it looks like data
    #[arg(long, conflicts_with = "no_header", help_heading = "Tables")]
    header: bool,
}

impl TableArguments {
    pub fn options(&self) -> TableOptions {
        TableOptions {
            columns: self.columns.clone(),
            exclude_columns: self.exclude_columns.clone(),
            na: self.na.clone(),
            delimiter: self.delimiter,
            decimal: self.decimal,
            encoding: self.encoding.clone(),
            header: (self.header || self.no_header).then_some(self.header),
        }
    }
}

fn character(text: &str) -> Result<char, &'static str> {
    let names = [
        ("tab", '\t'),
        ("\\t", '\t'),
        ("space", ' '),
        ("comma", ','),
        ("semicolon", ';'),
        ("point", '.'),
    ];
    match names.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        Some(&(_, character)) => Ok(character),
        None => text.parse().map_err(|_| "write one character, or `tab`"),
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Rule {
    /// Fail, naming the file and the tensor
    Error,
    /// Leave that row out, and say so
    Drop,
    /// Compute by the rules of IEEE 754
    Keep,
}

impl From<Rule> for NonFinite {
    fn from(rule: Rule) -> Self {
        match rule {
            Rule::Error => Self::Error,
            Rule::Drop => Self::Drop,
            Rule::Keep => Self::Keep,
        }
    }
}

/// `NAME=VALUE`.
#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    pub value: String,
}

fn named(text: &str) -> Result<Assignment, &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok(Assignment { name: name.trim().into(), value: value.into() })
}

fn float_type(text: &str) -> Result<DType, &'static str> {
    let name = text.to_lowercase().replace("float", "f");
    name.parse().ok().filter(|dtype: &DType| dtype.is_float()).ok_or("use f16, bf16, f32 or f64")
}

fn seconds(text: &str) -> Result<std::time::Duration, &'static str> {
    let duration = text.parse().ok().and_then(|it| std::time::Duration::try_from_secs_f64(it).ok());
    duration.ok_or("give a number of seconds")
}
