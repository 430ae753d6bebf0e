//! A round whose workers are on a cluster.
//!
//! The `driver` keeps the round's `Combiner`. An `executor` builds the same round from a `context`, and gives
//! one task to a `Sweeper`. What that would have written to sinks and kept values comes back with its state.

mod context;
mod driver;
mod executor;
mod states;
mod wire;

pub(super) use driver::HeldCopy;
pub use executor::{execute, load};
pub(super) use wire::{Reader, Writer};

use aggplan_planner::{NodeId, PlanNode};
use itertools::Itertools;

use super::Run;

impl Run<'_> {
    /// The outputs and the kept values of which each task of a pass makes a part.
    fn made_by_tasks(&self, node: &PlanNode) -> [Vec<NodeId>; 2] {
        let is_along = |&id: &NodeId| self.prepared.graph()[id].is_along(node.axis);
        let kept = node.keeps.iter().map(|it| it.node);
        [
            node.schedule.outputs().filter(is_along).collect_vec(),
            kept.filter(is_along).collect_vec(),
        ]
    }
}
