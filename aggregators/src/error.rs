//! The crate's one error type.

use alloc::string::String;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// What went wrong, with a kind to branch on and a message to show.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A malformed intrinsic, input or serialized state.
    InvalidArgument,
    /// There is no result yet, as for a mean of nothing.
    FailedPrecondition,
    /// No factory has this URI, or a contribution lacks a tensor.
    NotFound,
    /// A factory has this URI already.
    AlreadyExists,
    /// A result does not fit its dtype.
    Overflow,
    /// It has reported, was merged into another, or was aborted.
    Aborted,
    /// This aggregator cannot do that, as a mean cannot be partitioned.
    Unimplemented,
}

impl Error {
    /// Makes an error.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The kind of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Returns [`ErrorKind::InvalidArgument`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)+));
        }
    };
}

macro_rules! invalid {
    ($($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::InvalidArgument, alloc::format!($($message)+))
    };
}

pub(crate) use {invalid, require};
