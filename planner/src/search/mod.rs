//! The search for the cheapest plan.
//!
//! `outer` goes through the `strategies`: caches, spills and selection in rounds. In the `setting`
//! of one, `space` says which passes and loops can follow a state, and `scheduling` turns a pass
//! into kernel calls. `configure` tries each at every block size, format and exec type, with
//! `checks` to prune and `cost` and `memory` to price. `memo` finds the cheapest path through the
//! states, and a loop's body is such a search of its own.
//!
//! The memo is exact because the cost of a pass depends on the state before it and on nothing else.

mod assemble;
mod bound;
mod checks;
mod cluster;
mod configure;
mod cost;
mod exhaustive;
mod first_fit;
mod load;
mod memo;
mod memory;
mod outer;
mod pinned;
mod round;
mod scheduling;
mod setting;
mod space;
mod sparse;
mod strategies;
mod streamed;
mod tally;
mod topology;

use std::time::Instant;

use itertools::Itertools;
pub use pinned::Pinned;

use crate::{Constraint, Constraints, Plan, Problem};
use exhaustive::Remainders;
use memo::Aim;
use setting::Setting;
use space::Space;
use tally::{EFFORT, Tally};
use topology::Topology;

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
        self.optimize_under(self.constraints()).ok_or_else(|| self.refusal())
    }

    /// The plan that was pinned, or why it is not valid here.
    pub fn replay(&self, pinned: &Pinned) -> Result<Plan, String> {
        pinned.replay(&self.allowed(self.constraints()).collect_vec())
    }

    /// Valid plans, without any pruning: for every strategy, every sequence of passes, and every
    /// configuration of each pass at least once. Their number grows exponentially, so at most
    /// `limit` are returned, taken from the strategies in turn.
    pub fn alternatives(&self, limit: usize) -> Vec<Plan> {
        self.in_every_setting(|settings| {
            let share = limit.div_ceil(settings.len().max(1)).saturating_mul(2);
            let sequences =
                settings.iter().map(|it| exhaustive::sequences(&Space::new(it, 0, 0), share));
            let sequences = sequences.collect_vec();
            let each = settings.iter().zip(&sequences).map(|(setting, sequences)| {
                exhaustive::variants(sequences)
                    .enumerate()
                    .map(move |(turn, rounds)| (turn, setting, rounds))
            });
            let in_turn = each.kmerge_by(|one, other| one.0 < other.0).take(limit);
            in_turn.map(|(_, setting, rounds)| assemble::plan(setting, &rounds)).collect()
        })
    }

    /// The seconds of the cheapest of all plans, by trying every pass in every state of every
    /// strategy. It is the oracle for the search, and takes exponential time.
    pub fn least_seconds_by_brute_force(&self) -> Option<f64> {
        let of = |it: &Setting<'_>| {
            it.fill_seconds() + Remainders::default().of_scope(&Space::new(it, 0, 0))
        };
        self.in_every_setting(|all| all.iter().map(of).filter(|it| it.is_finite()).reduce(f64::min))
    }

    pub(crate) fn constraints(&self) -> &'p Constraints {
        &self.0[0].constraints
    }

    fn allowed(&self, constraints: &Constraints) -> impl Iterator<Item = &'p Problem> {
        let may_rewrite = !constraints.has(Constraint::NoRewrite);
        self.0.iter().copied().filter(move |problem| may_rewrite || problem.graph.rewrite.is_none())
    }

    fn topologies(&self, constraints: &Constraints) -> Vec<Topology<'p>> {
        self.allowed(constraints).map(Topology::new).collect()
    }

    fn in_every_setting<T>(&self, work: impl FnOnce(&[Setting<'_>]) -> T) -> T {
        let (topologies, limits) =
            (self.topologies(self.constraints()), (self.0[0].budget, self.constraints()));
        let strategies =
            topologies.iter().map(|it| (it, strategies::every(it, limits.1))).collect_vec();
        let settings = strategies.iter().flat_map(|(topology, strategies)| {
            strategies
                .iter()
                .map(move |strategy| Setting::new(topology, strategy, limits, Aim::Cheapest))
        });
        work(&settings.collect_vec())
    }

    pub(crate) fn optimize_under(&self, constraints: &Constraints) -> Option<Plan> {
        let start = Instant::now();
        let mut plan = outer::best(&self.topologies(constraints), self.0[0].budget, constraints)?;
        plan.search.seconds = start.elapsed().as_secs_f64();
        Some(plan)
    }

    /// Bisects for the least budget, so the one that it names is one at which a search succeeded.
    fn refusal(&self) -> Refusal {
        let constraints = self.constraints();
        let topologies = self.topologies(constraints);
        let strategies = topologies
            .iter()
            .flat_map(|it| strategies::leanest(it, constraints).into_iter().map(move |s| (it, s)));
        let strategies =
            strategies.sorted_by_key(|(_, it)| it.spills_from.unwrap_or(u64::MAX)).collect_vec();
        let attempt = |budget, tally: &mut Tally| {
            tally.most_effort = tally.effort + EFFORT;
            strategies.iter().find_map(|(topology, strategy)| {
                let setting = Setting::new(topology, strategy, (budget, constraints), Aim::Any);
                Some(memo::search(&Space::new(&setting, 0, 0), tally)?.rank.peak_bytes)
            })
        };
        let mut tally = Tally::default();
        let Some(peak) = attempt(u64::MAX, &mut tally) else {
            let reason = tally.reasons().join("; ");
            let reason = if reason.is_empty() {
                "a sparse pass and a k-th value go by whole rows".into()
            } else {
                reason
            };
            return Refusal::Invalid(format!(
                "no valid plan is left by {}: {reason}",
                constraints.iter().join(", ")
            ));
        };
        let fits = |kib: u64, tally: &mut Tally| attempt(kib.saturating_mul(1024), tally).is_some();
        let budget = self.0[0].budget;
        let (mut too_few, mut enough) =
            (budget / 1024, peak.max(budget.saturating_add(1)).div_ceil(1024));
        while !fits(enough, &mut tally) {
            (too_few, enough) = (enough, enough.saturating_mul(2));
        }
        // Only a program past the limit of one search can use up the effort of so many.
        while enough - too_few > 1 && tally.effort < 20 * EFFORT {
            let middle =
                too_few.max(16).saturating_mul(enough).isqrt().clamp(too_few + 1, enough - 1);
            *(if fits(middle, &mut tally) { &mut enough } else { &mut too_few }) = middle;
        }
        Refusal::Budget { least: enough.saturating_mul(1024) }
    }
}
