//! The crate's one error type.

use alloc::{string::String, sync::Arc};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// What went wrong, with a kind to branch on and a message to show.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<Arc<dyn core::error::Error + Send + Sync>>,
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
        Self { kind, message: message.into(), cause: None }
    }

    /// Wraps the error of an aggregator of your own, which then reaches the caller as a source of this one.
    pub fn caused_by(
        kind: ErrorKind,
        cause: impl core::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self { kind, message: alloc::format!("{cause}"), cause: Some(Arc::new(cause)) }
    }

    /// The kind of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl core::fmt::Display for Error {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(&self.message)
    }
}

impl core::error::Error for Error {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        Some(self.cause.as_deref()?)
    }
}

/// Causes cannot be compared.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.message == other.message
    }
}

impl Eq for Error {}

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
