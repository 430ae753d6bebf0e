//! The search for the cheapest plan. Each layer uses only those below it.
//!
//! ```text
//! outer, refusal   go through the strategies of every form; `exhaustive` is their oracle, `pinned` replays
//! assemble         turns the chosen work into a Plan
//! scope            finds the cheapest way through the states of one scope, pruned by `bound`
//! memo             remembers moves, their best configurations and the plans of loops' bodies
//! configure        tries a logical pass at every block size, format and exec type; `physical` ranks them
//! checks           reject a configuration that is not valid
//! model            the buffers and the seconds of a configuration
//! moves            which passes and loops can follow a state, and their schedules
//! placement        where each value lies under one strategy of caches and spills
//! reading          how a stored value is read, and what that costs
//! topology         what holds of a graph whatever the strategy
//! ```
//!
//! The search is exact because the cost of a pass depends on the state before it and on nothing else.

mod assemble;
mod bound;
mod checks;
mod configure;
mod exhaustive;
mod memo;
mod model;
mod moves;
mod outer;
mod physical;
mod pinned;
mod placement;
mod reading;
mod refusal;
mod scope;
mod topology;

use std::time::Instant;

use itertools::Itertools;
pub use pinned::Pinned;
use placement::Limits;
pub use refusal::Refusal;
use topology::Topology;

use crate::{Constraint, Constraints, Plan, Problem};

/// One job as it was written, and in each form that a rewrite or a staging gives it. All have the first
/// one's budget and constraints.
#[derive(Debug, Clone)]
pub struct Forms<'p>(Vec<&'p Problem>);

impl<'p> Forms<'p> {
    /// Takes the problem as it was written, and the rewritten ones.
    pub fn new(written: &'p Problem, rewritten: impl IntoIterator<Item = &'p Problem>) -> Self {
        Self([written].into_iter().chain(rewritten).collect())
    }

    /// The cheapest valid plan.
    pub fn optimize(&self) -> Result<Plan, Refusal> {
        let plan = self.optimize_under(self.constraints());
        plan.ok_or_else(|| refusal::find(&self.topologies(self.constraints()), self.limits()))
    }

    /// The plan that was pinned, or why it is not valid here.
    pub fn replay(&self, pinned: &Pinned) -> Result<Plan, String> {
        pinned.replay(&self.allowed(self.constraints()).collect_vec())
    }

    /// Valid plans, without any pruning: for every strategy, every sequence of passes, and every
    /// configuration of each pass at least once. Their number grows exponentially, so at most
    /// `limit` are returned, taken from the strategies in turn.
    pub fn alternatives(&self, limit: usize) -> Vec<Plan> {
        exhaustive::plans(&self.topologies(self.constraints()), self.limits(), limit)
    }

    /// The seconds of the cheapest of all plans, by trying every pass in every state of every
    /// strategy. It is the oracle for the search, and takes exponential time.
    pub fn least_seconds_by_brute_force(&self) -> Option<f64> {
        exhaustive::least_seconds(&self.topologies(self.constraints()), self.limits())
    }

    pub(crate) fn optimize_under(&self, constraints: &Constraints) -> Option<Plan> {
        let start = Instant::now();
        let limits = Limits { budget: self.limits().budget, constraints };
        let mut plan = outer::best(&self.topologies(constraints), limits)?;
        plan.search.seconds = start.elapsed().as_secs_f64();
        Some(plan)
    }

    pub(crate) fn constraints(&self) -> &'p Constraints {
        &self.0[0].constraints
    }

    fn limits(&self) -> Limits<'p> {
        Limits { budget: self.0[0].budget, constraints: self.constraints() }
    }

    fn allowed(&self, constraints: &Constraints) -> impl Iterator<Item = &'p Problem> {
        let may_rewrite = !constraints.has(Constraint::NoRewrite);
        self.0.iter().copied().filter(move |problem| may_rewrite || problem.graph.rewrite.is_none())
    }

    fn topologies(&self, constraints: &Constraints) -> Vec<Topology<'p>> {
        self.allowed(constraints).map(Topology::new).collect()
    }
}
