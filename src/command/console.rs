//! What the command says beside its results, and why it fails.

use std::{
    fmt::Display,
    io::{self, Write},
};

use super::wording::in_flags;
use crate::Error;

/// Why the command ends with status 1.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", .0.diagnostic().worded(in_flags))]
    Job(#[from] Error),
    #[error("cannot print: {0}")]
    Printing(#[from] io::Error),
}

/// Writes a line to standard error. Unlike `eprintln!`, this does not panic when that is closed.
pub fn tell(label: &str, message: &dyn Display) {
    let _ = writeln!(io::stderr(), "{label}: {message}");
}

pub fn tell_all(label: &str, messages: &[String]) {
    for message in messages {
        tell(label, message);
    }
}
