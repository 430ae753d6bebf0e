//! The search for the cheapest plan. Each layer uses only those below it.
//!
//! ```text
//! lean             trades a hundredth of the time for memory
//! outer, refusal   go through the forms of a job; `exhaustive` is their oracle, `pinned` replays
//! assemble         turns the chosen work into a Plan
//! scope            finds the cheapest way through the states of one scope, pruned by `bound`
//! memo             remembers moves, their best configurations and the plans of loops' bodies
//! classes          plans a sweep by tensors, from the plans of one pack that `pack_problem` describes
//! transition       what one decision does to a state
//! configure        tries a logical pass at every block size, format and exec type; `physical` ranks them
//! checks           reject a configuration that is not valid
//! model            the buffers and the seconds of a configuration
//! state            what is done and which copies there are; all that can be decided there
//! moves            which passes and loops can follow what is done, and their schedules
//! placement        where each value lies for one move, and the copies that can be made
//! reading          how a stored value is read, and what that costs
//! topology         what holds of a graph whatever its copies; `split` finds what each tensor can do alone
//! scalars          the memory and the time of what a run works out between its rounds
//! runs             the stretches of an axis that no task spans
//! ```
//!
//! The search is exact because the cost of a pass depends on the state before it and on nothing else.

mod assemble;
mod bound;
mod checks;
mod classes;
mod configure;
mod exhaustive;
mod lean;
mod memo;
mod model;
mod moves;
mod outer;
mod pack_problem;
mod physical;
mod pinned;
mod placement;
mod reading;
mod refusal;
mod runs;
mod scalars;
mod scope;
mod split;
mod state;
mod topology;
mod transition;

use std::time::Instant;

use itertools::Itertools;
use ordered_float::OrderedFloat;
pub use pinned::Pinned;
use placement::Limits;
pub use refusal::Refusal;
use split::Split;
use topology::Topology;

use crate::{Constraint, Constraints, Cost, Exec, Format, Plan, Problem, Search, Sweep};

/// An earlier plan is no longer good if it would take over so many times as long as another.
const STILL_GOOD: f64 = 1.1;

/// One job as it was written, and in each form that a rewrite or a staging gives it. All have the first
/// one's budget and constraints.
#[derive(Debug, Clone)]
pub struct Forms<'p>(Vec<&'p Problem>);

/// The decisions of a plan, for the same program on inputs of other sizes.
#[derive(Debug, Clone)]
pub struct Precedent {
    decisions: Pinned,
    cost: Cost,
    budget: u64,
    constraints: Constraints,
}

impl Precedent {
    /// Whether a plan with its decisions is priced as it was, so that a search would choose it again.
    pub fn is_of(&self, plan: &Plan) -> bool {
        plan.cost == self.cost && plan.budget == self.budget && plan.constraints == self.constraints
    }
}

fn kept(plan: Plan) -> Plan {
    let lower_bound = plan.cost.seconds / STILL_GOOD;
    Plan { search: Search { is_kept: true, lower_bound, ..Search::default() }, ..plan }
}

impl Plan {
    /// Its decisions, for [`Forms::follow`].
    pub fn precedent(&self) -> Precedent {
        Precedent {
            decisions: self.pinned(0).for_any_size(),
            cost: self.cost,
            budget: self.budget,
            constraints: self.constraints.clone(),
        }
    }
}

impl<'p> Forms<'p> {
    /// Takes the problem as it was written, and the rewritten ones.
    pub fn new(written: &'p Problem, rewritten: impl IntoIterator<Item = &'p Problem>) -> Self {
        Self([written].into_iter().chain(rewritten).collect())
    }

    /// Of the valid plans that are nearly the fastest, the one with the least memory.
    pub fn optimize(&self) -> Result<Plan, Refusal> {
        let plan = self.optimize_under(self.constraints());
        plan.ok_or_else(|| refusal::find(&self.topologies(self.constraints()), self.limits()))
    }

    /// The fastest valid plan, whatever its memory.
    pub fn fastest(&self) -> Result<Plan, Refusal> {
        let topologies = self.topologies(self.constraints());
        let plan = outer::best(&topologies, self.limits(), f64::INFINITY);
        plan.ok_or_else(|| refusal::find(&topologies, self.limits()))
    }

    /// A plan with the decisions of an earlier one, if any of those still fits and is still good.
    pub fn follow(&self, precedents: &[Precedent]) -> Option<Plan> {
        let mut replayed = Vec::new();
        for precedent in precedents {
            let Ok(plan) = self.replay(&precedent.decisions) else { continue };
            if precedent.is_of(&plan) {
                return Some(kept(plan));
            }
            replayed.push(plan);
        }
        let plan = replayed.into_iter().min_by_key(|plan| OrderedFloat(plan.cost.seconds))?;
        // The bounds rule out most plans at once, which makes this much less than a search.
        let topologies = self.topologies(self.constraints());
        let better = outer::best(&topologies, self.limits(), plan.cost.seconds / STILL_GOOD);
        better.is_none().then(|| kept(plan))
    }

    /// The plan that was pinned, or why it is not valid here.
    pub fn replay(&self, pinned: &Pinned) -> Result<Plan, String> {
        pinned.replay(&self.allowed(self.constraints()).collect_vec())
    }

    /// Up to `limit` valid plans, drawn without any pruning: of every form, with any sequence of moves and any
    /// configuration of each pass. They are the same in every run.
    pub fn alternatives(&self, limit: usize) -> Vec<Plan> {
        exhaustive::plans(&self.topologies(self.constraints()), self.limits(), limit)
    }

    /// The seconds of the cheapest of all plans, by trying every move in every state of every
    /// form. It is the oracle for the search, and takes exponential time.
    pub fn least_seconds_by_brute_force(&self) -> Option<f64> {
        exhaustive::least_seconds(&self.topologies(self.constraints()), self.limits())
    }

    pub(crate) fn optimize_under(&self, constraints: &Constraints) -> Option<Plan> {
        let start = Instant::now();
        let limits = Limits { budget: self.limits().budget, constraints };
        let topologies = self.topologies(constraints);
        let fastest = outer::best(&topologies, limits, f64::INFINITY)?;
        let mut plan = lean::leanest(&topologies, limits, fastest);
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
        let is_allowed = move |problem: &&Problem| {
            (may_rewrite || problem.graph.rewrite.is_none())
                && constraints.allow_cores(problem.statistics.is_of_cores())
        };
        self.0.iter().copied().filter(is_allowed)
    }

    fn topologies(&self, constraints: &Constraints) -> Vec<Topology<'p>> {
        self.allowed(constraints).flat_map(|problem| topologies(problem, constraints)).collect()
    }
}

/// A form with the whole model at once, and with a sweep by tensors where that can pay or is demanded.
fn topologies<'p>(problem: &'p Problem, constraints: &Constraints) -> Vec<Topology<'p>> {
    let is_demanded = constraints.has(Constraint::Sweep(Sweep::Tensors));
    let is_allowed = constraints.allow_sweep(Sweep::Tensors)
        && constraints.allow_format(Format::Dense)
        && !constraints.has(Constraint::Exec(Exec::Cluster));
    let has_tensors = problem.statistics.computed.tensors.len() > 1;
    let split = if is_allowed && (has_tensors || is_demanded) { Split::of(problem) } else { None };
    match split {
        Some(split) if is_demanded => vec![Topology::around(problem, split)],
        Some(split) if split.has_passes_to_save => {
            vec![Topology::new(problem), Topology::around(problem, split)]
        }
        _ => vec![Topology::new(problem)],
    }
}
