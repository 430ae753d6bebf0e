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
        /// The output format
        #[arg(long, default_value = "text", help_heading = "Explain", value_parser = one_of(ExplainFormat::NAMED))]
        format: ExplainFormat,
        /// Adds the best alternative plans, and what each validity check rejected
        #[arg(long, help_heading = "Explain")]
        why: bool,
        /// Runs the job, writes its outputs, and shows a measurement beside each estimate
        #[arg(long, help_heading = "Explain")]
        analyze: bool,
    },
    /// Lists the recipes, or prints one recipe's source and help
    Recipes {
        /// The recipe to print
        name: Option<String>,
    },
    /// Measures this machine, and writes the profile that later runs use
    Calibrate {
        /// Writes the profile to this file, for --machine, instead of replacing the saved profile
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// The number of threads [default: one per core]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
        threads: Option<u16>,
        /// A folder on the disk to measure [default: the system's temporary folder]
        #[arg(long, value_name = "DIR")]
        temp_dir: Option<PathBuf>,
    },
    /// Prints a shell completion script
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
    /// A recipe name, an .agg file, or a mergekit configuration (.yml or .yaml)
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
    /// The rows of the first stack, in order: checkpoints, model folders, adapters, arrays or tables; - is standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// Binds another input to a file, numbers such as 0 or 10,20,30, or table columns such as @a or @a,@b
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = named)]
    pub inputs: Vec<Assignment>,
    /// Sets a parameter to a number, true, false, a list such as 0.5,0.2, or patterns such as '*.bias,*norm*'
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = named)]
    pub params: Vec<Assignment>,
    /// Writes an output, by default the first, as .safetensors, .npy, .npz, .pt, .parquet, .csv, .tsv or .fcv1; DIR/ is a
    /// model or adapter folder. Without -o, all outputs are printed
    #[arg(short, long = "output", value_name = "[NAME=]FILE")]
    pub outputs: Vec<String>,
    /// Allows an output that looks like one of the FILEs or is inside an input table folder, or a --state folder written
    /// by another program
    #[arg(long)]
    pub force: bool,
    /// Prints all outputs in full, as one JSON object
    #[arg(long)]
    pub json: bool,
    /// The dtype of float outputs that do not declare one: f16, bf16, f32 or f64
    #[arg(long, value_name = "TYPE", value_parser = float_type)]
    pub dtype: Option<DType>,
    /// Writes a JSON report: the plan, duration, dropped rows and warnings
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// How to handle a NaN or an infinity in an input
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
    /// The state dict to read from PyTorch training checkpoints, such as state_dict_ema [default: state_dict, or else
    /// model]
    #[arg(long, value_name = "NAME")]
    pub key: Option<String>,
    /// Sorts the FILEs by the number after round, epoch, step, iter or checkpoint, and then by all numbers in their paths
    #[arg(long)]
    pub sort: bool,
    /// Sorts the FILEs as --sort does, and takes the last N
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub last: Option<u32>,
    #[command(flatten)]
    pub table: TableArguments,
    #[command(flatten)]
    pub models: ModelArguments,

    /// The memory budget, such as 256MiB [default: half of what the process may use]
    #[arg(long, value_name = "SIZE", help_heading = "Resources")]
    pub memory: Option<bytesize::ByteSize>,
    /// The number of threads [default: one per core]
    #[arg(long, value_name = "N", help_heading = "Resources", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// A machine profile, as JSON [default: what `aggplan calibrate` saved, or else a built-in one]
    #[arg(long, value_name = "FILE", help_heading = "Resources")]
    pub machine: Option<PathBuf>,

    /// Where values spill if they exceed the budget [default: the system's temporary folder, or a folder on disk if that
    /// is a tmpfs]
    #[arg(long, value_name = "DIR", help_heading = "Resources")]
    pub temp_dir: Option<PathBuf>,
    /// Checkpoints loops in this folder, and resumes from it
    #[arg(long, value_name = "DIR", help_heading = "Resources")]
    pub resume_dir: Option<PathBuf>,
    /// Checkpoints every N iterations [default: as often as is cheap]
    #[arg(long, value_name = "N", help_heading = "Resources", requires = "resume_dir", value_parser = clap::value_parser!(u64).range(1..))]
    pub save_every: Option<u64>,

    /// Restricts the plan search: sweep=rows|columns|panels|tensors, format=dense|sparse|low_rank,
    /// exec=serial|threads|cluster, block=ELEMENTS, partition=on|off|BYTES, cache=none, share=off or rewrite=off
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Plans", value_delimiter = ',')]
    pub constrain: Vec<Constraint>,
    /// Forbids format conversions and rewrites, so that resources change no bit of the result
    #[arg(long, help_heading = "Plans")]
    pub reproducible: bool,
    /// Writes the plan to a file, for --plan
    #[arg(long, value_name = "FILE", help_heading = "Plans")]
    pub save_plan: Option<PathBuf>,
    /// Runs a pinned plan instead of searching, after checking that it is still valid
    #[arg(long, value_name = "FILE", help_heading = "Plans")]
    pub plan: Option<PathBuf>,
}

#[derive(Args)]
pub struct ModelArguments {
    /// The tensors to combine. The others are copied from --keep-from, or else `base`, or else the first FILE
    #[arg(long, value_name = "GLOB", help_heading = "Models")]
    pub include: Vec<String>,
    /// Tensors to copy instead of combining
    #[arg(long, value_name = "GLOB", help_heading = "Models")]
    pub exclude: Vec<String>,
    /// How to handle models whose tensors differ. error: fail. base: take missing tensors and rows from `base`, and drop
    /// extra ones. skip: combine each tensor over the FILEs that have it
    #[arg(long, default_value = "error", value_name = "RULE", help_heading = "Models", value_parser = one_of(&[("error", Mismatch::Error), ("base", Mismatch::Base), ("skip", Mismatch::Skip)]))]
    pub mismatch: Mismatch,
    /// Keeps integer tensors out of the computation. Results hold their median, last or largest value
    #[arg(long, value_name = "RULE", help_heading = "Models", value_parser = one_of(&[("median", Integers::Median), ("last", Integers::Last), ("max", Integers::Max)]))]
    pub integers: Option<Integers>,
    /// The model that supplies the config, the other files, and the tensors that are not combined
    #[arg(long, value_name = "MODEL", help_heading = "Models")]
    pub keep_from: Option<PathBuf>,
    /// Writes the result as the best LoRA adapter of this rank; `max` is the largest input rank
    #[arg(long, value_name = "R", help_heading = "Models")]
    pub rank: Option<Rank>,
    /// How to read LoRA tensors without an adapter_config.json: as the product B·A, or as plain tensors
    #[arg(long, value_name = "MEANING", help_heading = "Models", value_parser = one_of(&[("product", Adapters::Product), ("factors", Adapters::Factors)]))]
    pub adapters: Option<Adapters>,
    /// The result's vocabulary. Rows of embeddings and heads are matched by token
    #[arg(long, value_name = "base|union|MODEL", help_heading = "Models")]
    pub tokenizer: Option<String>,
    /// The result's chat template: auto (the commonest), alpaca, chatml, exaone, llama3, mistral, a .jinja file, or Jinja
    #[arg(long, value_name = "TEMPLATE", help_heading = "Models")]
    pub chat_template: Option<String>,
    /// The maximum shard size in an output folder [default: 5GB]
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
    /// How to handle a missing value where a complete row is needed: fail, or drop the row with a warning
    #[arg(long, default_value = "error", value_name = "RULE", help_heading = "Tables", value_parser = one_of(&[("error", Missing::Error), ("drop", Missing::Drop)]))]
    pub missing: Missing,
    /// Adds a spelling for missing values, besides an empty cell, NA, N/A, #N/A, `<NA>` and null
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Tables")]
    na: Vec<String>,
    /// The CSV delimiter: one character, or `tab` [default: detected]
    #[arg(long, value_name = "CHARACTER", value_parser = character, help_heading = "Tables")]
    delimiter: Option<char>,
    /// The CSV decimal mark: . or , [default: detected]
    #[arg(long, value_name = "CHARACTER", value_parser = character, help_heading = "Tables")]
    decimal: Option<char>,
    /// The text encoding, such as windows-1252 or utf-16 [default: UTF-8]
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
    /// Drop the row, with a warning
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
