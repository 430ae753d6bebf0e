//! Algebraic rewrites. They may or may not pay, so each makes another graph for the search to price.

mod algebra;
mod gram;

use std::fmt;

use serde::{Deserialize, Serialize};

/// A rewrite that made a graph. Its results may differ from the program's own by rounding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rewrite {
    /// Loops work on the products of the rows with each other, and not on the rows.
    Gram,
}

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("the Gram form, in which loops work on the products of the rows with each other")
    }
}
