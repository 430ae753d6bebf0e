//! The kinds of errors, for a caller that must act on them.

use serde::{Deserialize, Serialize};

/// What an [`Error`](crate::Error) is about. Its [`Diagnostic`](crate::Diagnostic) names the row or the parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program has a mistake.
    Program,
    /// One row is refused, for its tensors, its weight or a value. The others might do.
    Row,
    /// A `require` of the program fails.
    Requirement,
    /// A parameter is unknown, missing or not of its type.
    Parameter,
    /// A pinned plan is not valid for the job.
    StalePin,
    /// Anything else is wrong with an input or an option.
    Input,
    /// A file could not be read or written.
    Io,
    /// A result does not fit its dtype.
    Overflow,
    /// No plan fits the memory budget.
    Budget,
    /// Other jobs hold the memory. A later try may succeed.
    Timeout,
    /// A part of the user's own failed.
    Source,
    /// The cluster failed.
    Cluster,
    /// The run was cancelled.
    Cancelled,
    /// The system refused something, or code panicked.
    System,
}
