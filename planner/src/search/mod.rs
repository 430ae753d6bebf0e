//! The search for the cheapest plan.
//!
//! `space` says which passes can follow a state, and `scheduling` turns one into kernel calls.
//! `configure` tries each at every block size and exec type, with `checks` to prune and `cost` and
//! `memory` to price. `memo` finds the cheapest path through the states.
//!
//! The memo is exact because the cost of a pass depends on the state before it and on nothing else.

mod assemble;
mod checks;
mod configure;
mod cost;
mod exhaustive;
mod first_fit;
mod load;
mod memo;
mod memory;
mod scheduling;
mod space;

use std::time::Instant;

use itertools::Itertools;

use crate::{Constraints, Plan, Problem};
use configure::Tally;
use memo::Aim;
use space::Space;

/// Why there is no plan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// Nothing fits the budget.
    Budget {
        /// The least budget that would do, a whole number of KiB.
        least: u64,
    },
    /// No budget would do, for this reason.
    Invalid(String),
}

impl Problem {
    /// The cheapest valid plan.
    pub fn optimize(&self) -> Result<Plan, Refusal> {
        self.optimize_under(&self.constraints).ok_or_else(|| self.refusal())
    }

    /// Valid plans, without any pruning: every sequence of passes, and every configuration of each
    /// pass at least once. Their number grows exponentially, so at most `limit` are returned.
    pub fn alternatives(&self, limit: usize) -> Vec<Plan> {
        exhaustive::plans(&Space::new(self, self.budget, &self.constraints), limit)
    }

    pub(crate) fn optimize_under(&self, constraints: &Constraints) -> Option<Plan> {
        let start = Instant::now();
        let space = Space::new(self, self.budget, constraints);
        let mut tally = Tally::default();
        let found = memo::search(&space, Aim::Cheapest, &mut tally)?;
        let mut plan = assemble::plan(&space, found.rounds);
        plan.search = tally.into_search(&plan, found.unexplored_bound);
        plan.search.seconds = start.elapsed().as_secs_f64();
        Some(plan)
    }

    /// Bisects for the least budget, so the one that it names is one at which a search succeeded.
    fn refusal(&self) -> Refusal {
        let attempt = |budget, tally: &mut Tally| {
            let found =
                memo::search(&Space::new(self, budget, &self.constraints), Aim::Any, tally)?;
            found.rounds.iter().map(|round| round.priced.cost.peak_bytes).max().or(Some(0))
        };
        let mut tally = Tally::default();
        let Some(peak) = attempt(u64::MAX, &mut tally) else {
            let reason = tally.reasons().join("; ");
            let constraints = self.constraints.iter().join(", ");
            return Refusal::Invalid(format!("no valid plan is left by {constraints}: {reason}"));
        };
        let fits = |kib: u64, tally: &mut Tally| attempt(kib.saturating_mul(1024), tally).is_some();
        let (mut too_few, mut enough) =
            (self.budget / 1024, peak.max(self.budget.saturating_add(1)).div_ceil(1024));
        while !fits(enough, &mut tally) {
            (too_few, enough) = (enough, enough.saturating_mul(2));
        }
        // Only a program past the limit of one search can use up the effort of so many.
        while enough - too_few > 1 && tally.effort < 25 * memo::EFFORT {
            let middle =
                too_few.max(16).saturating_mul(enough).isqrt().clamp(too_few + 1, enough - 1);
            *(if fits(middle, &mut tally) { &mut enough } else { &mut too_few }) = middle;
        }
        Refusal::Budget { least: enough.saturating_mul(1024) }
    }
}
