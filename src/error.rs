//! Why a job was refused or failed.
//!
//! A message never spells an option itself. It holds an [`Advice`] in that place, which each front end words.

mod advice;
mod kind;
mod message;

use std::{io, path::PathBuf};

pub(crate) use advice::JobOption;
pub use advice::{Advice, Wording};
use aggplan_planner::{BindError, ConstraintError, MachineError, language::ProgramError};
pub use kind::ErrorKind;
pub use message::Diagnostic;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job was refused or failed. Existing output is untouched after any of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program has a mistake.
    #[error(transparent)]
    Program(#[from] ProgramError),
    /// An input, a parameter or an option is not valid, or a `require` fails. [`Error::kind`] tells which.
    #[error("{0}")]
    Invalid(Diagnostic),
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// An input holds a NaN or an infinity. The message says where.
    #[error("{0}")]
    NonFinite(Diagnostic),
    /// A result does not fit its dtype. The message says where.
    #[error("{0}")]
    Overflow(Diagnostic),
    /// No plan fits the memory budget.
    #[error("{}", budget_refusal(*least_bytes))]
    #[non_exhaustive]
    Budget {
        /// The least budget that would do.
        least_bytes: u64,
    },
    /// The job's memory was not free in time, or is held by unfinished [`Arrivals`](crate::Arrivals).
    #[error("{0}")]
    Timeout(Diagnostic),
    /// A part of the user's own failed, such as an iterator or a reader. [`Error::own`] finds its error.
    #[error("{0}")]
    Source(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A [`Cluster`](crate::cluster::Cluster) could not run a job, with this error.
    #[error("the cluster failed: {0}")]
    Cluster(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The run was cancelled through its [`Monitor`](crate::Monitor).
    #[error("the run was cancelled")]
    Cancelled,
    /// The system refused memory or a thread, or an aggregator panicked.
    #[error("{0}")]
    System(String),
}

/// What a part of the user's own may fail with.
pub(crate) type OwnError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
struct PlacedError {
    place: String,
    #[source]
    cause: OwnError,
}

fn budget_refusal(least_bytes: u64) -> Diagnostic {
    diagnostic!(
        "the memory budget is too small for this job; the least that would do is ",
        JobOption::Memory.set_to(format!("{}KiB", least_bytes / 1024))
    )
}

impl Error {
    /// Its message, with the input, the row, the tensor or column, and the options that it is about.
    pub fn diagnostic(&self) -> Diagnostic {
        match self {
            Self::Invalid(it) | Self::NonFinite(it) | Self::Overflow(it) | Self::Timeout(it) => {
                it.clone()
            }
            Self::Budget { least_bytes } => budget_refusal(*least_bytes),
            other => other.to_string().into(),
        }
    }

    /// What kind of error it is, to match on.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Program(_) => ErrorKind::Program,
            Self::Invalid(it) | Self::NonFinite(it) => it.kind(),
            Self::Io { .. } => ErrorKind::Io,
            Self::Overflow(_) => ErrorKind::Overflow,
            Self::Budget { .. } => ErrorKind::Budget,
            Self::Timeout(_) => ErrorKind::Timeout,
            Self::Source(_) => ErrorKind::Source,
            Self::Cluster(_) => ErrorKind::Cluster,
            Self::Cancelled => ErrorKind::Cancelled,
            Self::System(_) => ErrorKind::System,
        }
    }

    /// The error of this type that caused it, if a part of the user's own returned one.
    pub fn own<T: std::error::Error + 'static>(&self) -> Option<&T> {
        let first = std::error::Error::source(self);
        std::iter::successors(first, |cause| cause.source()).find_map(|cause| cause.downcast_ref())
    }

    /// The error of a part of the user's own, after a `place` that says what it was doing.
    pub(crate) fn of_own_part(place: String, cause: impl Into<OwnError>) -> Self {
        Self::Source(Box::new(PlacedError { place, cause: cause.into() }))
    }

    /// The error for a panic that was caught.
    #[doc(hidden)]
    pub fn of_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<&str>().copied();
        let text = text.or(panic.downcast_ref::<String>().map(String::as_str));
        Self::System(format!("a task panicked: {}", text.unwrap_or("no message")))
    }

    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn invalid(message: impl Into<Diagnostic>) -> Self {
        Self::Invalid(message.into())
    }

    /// Changes its diagnostic, if it is of a kind that holds one.
    pub(crate) fn amended(self, amend: impl FnOnce(Diagnostic) -> Diagnostic) -> Self {
        match self {
            Self::Invalid(it) => Self::Invalid(amend(it)),
            Self::NonFinite(it) => Self::NonFinite(amend(it)),
            Self::Overflow(it) => Self::Overflow(amend(it)),
            other => other,
        }
    }

    /// Starts its message with `place` and a colon. Unlike formatting it, this keeps its fields and its advice.
    pub(crate) fn within(self, place: impl Into<Diagnostic>) -> Self {
        self.amended(|cause| diagnostic!(place, ": ", cause))
    }

    pub(crate) fn with_input(self, input: &str) -> Self {
        self.amended(|it| it.with_input(input))
    }

    pub(crate) fn with_row(self, row: u64) -> Self {
        self.amended(|it| it.with_row(row))
    }

    pub(crate) fn with_row_name(self, name: &str) -> Self {
        self.amended(|it| it.with_row_name(name))
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.amended(|it| it.with_kind(kind))
    }

    pub(crate) fn with_parameter(self, name: &str) -> Self {
        self.amended(|it| it.with_parameter(name))
    }

    pub(crate) fn with_tensor(self, tensor: &str) -> Self {
        self.amended(|it| it.with_tensor(tensor))
    }

    pub(crate) fn with_column(self, column: &str) -> Self {
        self.amended(|it| it.with_column(column))
    }
}

impl From<BindError> for Error {
    fn from(error: BindError) -> Self {
        match &error {
            BindError::MissingInput(name) => {
                let advice = JobOption::Input.set_to(format!("{name}=VALUE"));
                Self::invalid(diagnostic!(format!("{error}; give it with "), advice))
                    .with_input(name)
            }
            BindError::MissingParameter(name) => {
                let advice = JobOption::Param.set_to(format!("{name}=VALUE"));
                Self::invalid(diagnostic!(format!("{error}; give it with "), advice))
                    .with_parameter(name)
            }
            BindError::Failed(_) => invalid!("{error}").with_kind(ErrorKind::Requirement),
            _ => invalid!("{error}"),
        }
    }
}

macro_rules! invalid_from {
    ($($error:ty),*) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                Self::invalid(error.to_string())
            }
        }
    )*};
}

invalid_from!(ConstraintError, MachineError);

impl From<aggplan_aggregators::Error> for Error {
    fn from(error: aggplan_aggregators::Error) -> Self {
        match error.kind() {
            _ if std::error::Error::source(&error).is_some() => Self::Source(error.into()),
            aggplan_aggregators::ErrorKind::Overflow => Self::Overflow(error.to_string().into()),
            _ => Self::invalid(error.to_string()),
        }
    }
}

/// A [`Diagnostic`] of several pieces: texts, options, and other diagnostics, whose fields it takes over.
macro_rules! diagnostic {
    ($($piece:expr),+ $(,)?) => { $crate::Diagnostic::default()$(.followed_by($piece))+ };
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { $crate::Error::invalid(format!($($message)+)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)+).into());
        }
    }};
}

pub(crate) use {diagnostic, invalid, require};

/// Finds `name` among `known`, or says what there is.
pub(crate) fn position<'k>(
    noun: &str,
    name: &str,
    known: impl Iterator<Item = &'k str> + Clone,
) -> Result<usize> {
    use itertools::Itertools;
    known.clone().position(|known| known == name).ok_or_else(|| {
        let hint = match aggplan_planner::suggestion(name, known.clone()) {
            Some(likely) => format!("did you mean `{likely}`?"),
            None if known.clone().next().is_none() => "the program has none".into(),
            None => format!("choose from {}", known.take(20).join(", ")),
        };
        invalid!("there is no {noun} `{name}`; {hint}")
    })
}
