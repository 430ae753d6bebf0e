//! Algebraic rewrites. They may or may not pay, so each makes another graph for the search to price.

mod algebra;
mod gram;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Graph, NodeId};

/// What a rewrite may know of a job's first stack.
#[derive(Debug, Clone, Copy)]
pub struct Subject {
    /// Its node.
    pub node: NodeId,
    /// Its rows.
    pub rows: u64,
    /// Its columns.
    pub columns: u64,
    /// Whether all its tensors hold floats.
    pub is_of_floats: bool,
}

type Rule = fn(&Graph, Subject) -> Option<Graph>;

/// Each module has a `DESCRIPTION` for explain, and `apply`, which gives the new graph if there is one.
macro_rules! rewrites {
    ($($variant:ident => $module:ident,)*) => {
        /// A rewrite that made a graph. Its results may differ from the program's own by rounding.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum Rewrite {
            $(#[doc = concat!("See the module `", stringify!($module), "`.")] $variant,)*
        }

        impl fmt::Display for Rewrite {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $module::DESCRIPTION,)* })
            }
        }

        const REWRITES: &[(Rewrite, Rule)] = &[$((Rewrite::$variant, $module::apply),)*];
    };
}

rewrites! {
    Gram => gram,
}

impl Graph {
    /// This graph as each rewrite that applies makes it.
    pub fn rewritten(&self, stack: Subject) -> impl Iterator<Item = Graph> {
        REWRITES.iter().filter_map(move |&(rewrite, apply)| {
            let mut graph = apply(self, stack)?;
            graph.rewrite = Some(rewrite);
            Some(graph)
        })
    }
}
