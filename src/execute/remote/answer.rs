//! How a task ended. If it ended well, its partial results and its parts of values follow this in the message.

use aggplan_planner::Constraint;
use serde::{Deserialize, Serialize};

use crate::{
    Diagnostic, Error, Result,
    execute::{run::ValueFindings, stop::Stop},
    table::Findings,
};

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub bytes_read: u64,
    /// Those of its reading of a table.
    pub findings: Findings,
    pub outcome: Result<ValueFindings, SentStop>,
}

/// A [`Stop`] that any executor would come to.
#[derive(Serialize, Deserialize)]
pub(super) enum SentStop {
    Failed(SentError),
    Suspect(Option<SentError>),
    Unsound(Constraint),
}

#[derive(Serialize, Deserialize)]
pub(super) enum SentError {
    Invalid(Diagnostic),
    NonFinite(Diagnostic),
    Overflow(Diagnostic),
}

impl SentError {
    /// What may go better on another try, such as a failed read, stays an error of the task.
    pub fn of(error: Error) -> Result<Self> {
        match error {
            Error::Invalid(message) => Ok(Self::Invalid(message)),
            Error::NonFinite(message) => Ok(Self::NonFinite(message)),
            Error::Overflow(message) => Ok(Self::Overflow(message)),
            other => Err(other),
        }
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Invalid(message) => Error::Invalid(message),
            Self::NonFinite(message) => Error::NonFinite(message),
            Self::Overflow(message) => Error::Overflow(message),
        }
    }
}

impl SentStop {
    pub fn of(stop: Stop) -> Result<Self> {
        Ok(match stop {
            Stop::Failed(error) => Self::Failed(SentError::of(error)?),
            Stop::Suspect(error) => Self::Suspect(error.map(SentError::of).transpose()?),
            Stop::Unsound(constraint) => Self::Unsound(constraint),
        })
    }

    pub fn into_stop(self) -> Stop {
        match self {
            Self::Failed(error) => Stop::Failed(error.into_error()),
            Self::Suspect(error) => Stop::Suspect(error.map(SentError::into_error)),
            Self::Unsound(constraint) => Stop::Unsound(constraint),
        }
    }
}
