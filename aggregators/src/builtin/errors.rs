//! The errors that several built-in aggregators give.

use crate::{Error, ErrorKind, error::invalid};

/// What an aggregator of whole columns says to a planner, which has only rows to give.
pub(super) fn takes_no_rows(uri: &str) -> Error {
    invalid!("`{uri}` takes columns of keys and values; in a program, use `by =`")
}

pub(super) fn no_contributions() -> Error {
    Error::new(ErrorKind::FailedPrecondition, "there are no contributions")
}

pub(super) fn unfinished() -> Error {
    let message = "the selection needs its rows again, for as long as `next_round` says so";
    Error::new(ErrorKind::FailedPrecondition, message)
}
