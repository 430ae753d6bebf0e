//! The options that messages name, and how the Rust library spells them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a front end spells an option, such as `--missing drop` or `missing="drop"`.
pub type Wording = fn(&Advice) -> String;

macro_rules! job_options {
    ($($variant:ident $name:literal $in_rust:literal,)*) => {
        /// Something that the user can set, in any front end.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub(crate) enum JobOption {
            $($variant,)*
        }

        impl JobOption {
            /// The option with this [name](Advice::option).
            #[cfg(feature = "command")]
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The item that sets it in Rust.
            fn in_rust(self) -> &'static str {
                match self { $(Self::$variant => $in_rust,)* }
            }
        }
    };
}

job_options! {
    Input "input" "Job::input",
    Param "param" "Job::param",
    Output "output" "Job::output",
    Force "force" "Job::force",
    Dtype "dtype" "Job::dtype",
    Report "report" "Job::report_file",
    NonFinite "non_finite" "Job::non_finite",
    Stack "stack" "Arrangement::Stack",
    Concat "concat" "Arrangement::Concat",
    InputFormat "input_format" "Source::files_as",
    Key "key" "Source::files_with_key",
    Sort "sort" "sorting the paths",
    Last "last" "taking the last paths",
    Columns "columns" "TableOptions::columns",
    ExcludeColumns "exclude_columns" "TableOptions::exclude_columns",
    Missing "missing" "Job::missing",
    Na "na" "TableOptions::na",
    Delimiter "delimiter" "TableOptions::delimiter",
    Decimal "decimal" "TableOptions::decimal",
    Encoding "encoding" "TableOptions::encoding",
    Header "header" "TableOptions::header",
    Include "include" "Job::include",
    Exclude "exclude" "Job::exclude",
    Mismatch "mismatch" "Job::mismatch",
    Integers "integers" "Job::integers",
    KeepFrom "keep_from" "Job::keep_from",
    Adapters "adapters" "Job::adapters",
    Rank "rank" "Job::rank",
    Tokenizer "tokenizer" "Job::tokenizer",
    ChatTemplate "chat_template" "Job::chat_template",
    ShardSize "shard_size" "Job::shard_size",
    State "state" "Job::state",
    Memory "memory" "RuntimeBuilder::memory",
    Threads "threads" "RuntimeBuilder::threads",
    Machine "machine" "RuntimeBuilder::machine",
    TempDir "temp_dir" "RuntimeBuilder::temp_dir",
    ResumeDir "resume_dir" "Job::resume_dir",
    SaveEvery "save_every" "Job::save_every",
    Constrain "constrain" "Job::constrain",
    Reproducible "reproducible" "Job::reproducible",
    SavePlan "save_plan" "Plan::pin",
    Plan "plan" "Job::pinned",
}

impl JobOption {
    /// Advises this value, which is written as [`Advice::value`] says.
    pub fn set_to(self, value: impl Into<String>) -> Advice {
        Advice { option: self, value: Some(value.into()) }
    }
}

/// An option that a message names, perhaps with the value to give it. It displays in Rust's words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advice {
    option: JobOption,
    value: Option<String>,
}

impl Advice {
    /// The option's name, such as `missing` or `non_finite`.
    pub fn option(&self) -> &'static str {
        self.option.name()
    }

    /// The value, such as `drop`, `64KiB` or `false`. For `input` and `param` it is a name, perhaps
    /// with a placeholder, such as `base=MODEL`.
    pub fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }
}

impl From<JobOption> for Advice {
    fn from(option: JobOption) -> Self {
        Self { option, value: None }
    }
}

/// The variant of an enum that a value such as `drop` or `tfrecord.gz` stands for.
fn variant(value: &str) -> String {
    let name = value.replace(".gz", "Gzip").replace(".zst", "Zstd");
    name[..1].to_uppercase() + &name[1..]
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = self.option.in_rust();
        let Some(value) = self.value() else { return f.write_str(item) };
        match self.option {
            JobOption::Input | JobOption::Param => {
                let (name, _) = value.split_once('=').unwrap_or((value, ""));
                write!(f, "{item}({name:?}, ..)")
            }
            JobOption::Output => write!(f, "Sink::folder({value:?})"),
            JobOption::Missing => write!(f, "{item}(Missing::{})", variant(value)),
            JobOption::NonFinite => write!(f, "{item}(NonFinite::{})", variant(value)),
            JobOption::Mismatch => write!(f, "{item}(Mismatch::{})", variant(value)),
            JobOption::Adapters => write!(f, "{item}(Adapters::{})", variant(value)),
            JobOption::Dtype => write!(f, "{item}(DType::{})", value.to_uppercase()),
            JobOption::InputFormat => write!(f, "InputFormat::{}", variant(value)),
            JobOption::Memory => write!(f, "{item}({} << 10)", value.trim_end_matches("KiB")),
            JobOption::Delimiter | JobOption::Decimal => {
                write!(f, "{item} = Some('{}')", value.escape_debug())
            }
            JobOption::Key => write!(f, "{item}(.., {value:?})"),
            JobOption::Encoding => write!(f, "{item} = Some({value:?})"),
            JobOption::Header => write!(f, "{item} = Some({value})"),
            _ => write!(f, "{item}({value:?})"),
        }
    }
}
