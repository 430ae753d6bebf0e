//! Algebraic rewrites. They may or may not pay, so each makes another graph for the search to price.

mod algebra;
mod covariance;
mod gram;
mod product_order;
mod replacing;
mod subject;

pub use subject::Subject;

use crate::{Graph, Rewrite};

/// Gives the new graph, if the rewrite applies.
type Apply = fn(&Graph, Subject) -> Option<Graph>;

const REWRITES: &[(Rewrite, Apply)] = &[
    (Rewrite::Gram, gram::apply),
    (Rewrite::Covariance, covariance::apply),
    (Rewrite::ProductOrder, product_order::apply),
];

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
