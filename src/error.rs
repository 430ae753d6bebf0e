use std::{io, path::PathBuf};

use aggplan_planner::{BindError, ConstraintError, MachineError, language::ProgramError};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job was refused or failed. Existing output is untouched after any of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program has a mistake.
    #[error(transparent)]
    Program(#[from] ProgramError),
    /// An input, a parameter or an option is not valid. The message names it.
    #[error("{0}")]
    Invalid(String),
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
    NonFinite(String),
    /// A result does not fit its dtype. The message says where.
    #[error("{0}")]
    Overflow(String),
    /// No plan fits the memory budget.
    #[error(
        "the memory budget is too small for this job; the least that would do is --memory {}KiB",
        least_bytes / 1024
    )]
    #[non_exhaustive]
    Budget {
        /// The least budget that would do.
        least_bytes: u64,
    },
    /// An [`ExampleIterator`](crate::ExampleIterator) failed, with this error.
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

impl Error {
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
}

impl From<BindError> for Error {
    fn from(error: BindError) -> Self {
        match &error {
            BindError::MissingInput(name) => invalid!("{error}; give it with -i {name}=VALUE"),
            BindError::MissingParameter(name) => invalid!("{error}; give it with -p {name}=VALUE"),
            _ => invalid!("{error}"),
        }
    }
}

macro_rules! invalid_from {
    ($($error:ty),*) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                Self::Invalid(error.to_string())
            }
        }
    )*};
}

invalid_from!(ConstraintError, MachineError);

impl From<aggplan_aggregators::Error> for Error {
    fn from(error: aggplan_aggregators::Error) -> Self {
        match error.kind() {
            aggplan_aggregators::ErrorKind::Overflow => Self::Overflow(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { $crate::Error::Invalid(format!($($message)+)) };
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

pub(crate) use {invalid, require};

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
