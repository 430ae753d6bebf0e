//! Searches the forms of a job, the most promising first, until none can beat the best plan.

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    assemble,
    configure::tally::Tally,
    memo::Memo,
    model::floor::SLACK,
    moves::Space,
    physical::ScopePlan,
    placement::{Limits, Offers, Placement},
    scope::{Aim, Searcher},
    topology::Topology,
};
use crate::Plan;

struct Form<'f> {
    placement: Placement<'f>,
    memo: Memo,
    /// No plan of it takes fewer seconds, its fixed ones aside.
    least: f64,
}

struct Best<'f> {
    seconds: f64,
    placement: Placement<'f>,
    plan: ScopePlan,
}

/// The fastest plan, if it takes fewer seconds than `ceiling`.
pub(super) fn best(topologies: &[Topology<'_>], limits: Limits<'_>, ceiling: f64) -> Option<Plan> {
    let fits = |topology: &&Topology<'_>| {
        topology.problem.statistics.peak_beside_passes().unwrap_or(0) <= limits.budget
    };
    let topologies = topologies.iter().filter(fits).collect_vec();
    let offers = topologies.iter().map(|it| Offers::of(it, limits.constraints)).collect_vec();
    let mut tally = Tally::default();
    let forms = topologies
        .iter()
        .zip(&offers)
        .map(|(topology, offers)| Form::new(Placement::new(topology, offers, limits), &mut tally));
    let forms =
        forms.sorted_by_key(|form| OrderedFloat(form.least + form.placement.fixed_seconds()));
    let mut best: Option<Best<'_>> = None;
    let mut unexplored = f64::INFINITY;
    for mut form in forms {
        let fixed = form.placement.fixed_seconds();
        let to_beat = best.as_ref().map_or(ceiling, |best| best.seconds) - fixed;
        tally.unexplored = f64::INFINITY;
        if let Some(plan) = form.search(&mut tally, to_beat) {
            let seconds = plan.rank.seconds.0 + fixed;
            best = Some(Best { seconds, placement: form.placement, plan });
        }
        unexplored = unexplored.min(tally.unexplored + fixed);
    }
    let best = best?;
    let plan = assemble::plan(best.placement, &best.plan.work);
    Some(Plan { search: tally.into_search(&plan, unexplored), ..plan })
}

impl<'f> Form<'f> {
    fn new(placement: Placement<'f>, tally: &mut Tally) -> Self {
        let mut memo = Memo::default();
        let space = Space::of_program(placement);
        let least =
            Searcher::new(&mut memo, tally, Aim::Cheapest).lower_bound(&space, &space.head());
        Self { placement, memo, least }
    }

    /// Its best plan, if that takes fewer seconds than `to_beat`.
    fn search(&mut self, tally: &mut Tally, to_beat: f64) -> Option<ScopePlan> {
        if self.least * SLACK > to_beat {
            return None;
        }
        let placement = self.placement;
        let mut searcher = Searcher::new(&mut self.memo, tally, Aim::Cheapest);
        searcher.bound_loops(&Space::of_program(placement));

        // A prefix costs what lies on the line between no copy and a whole one. So it can win only where
        // one of those is short of memory.
        let Placement { offers, offered, .. } = placement;
        let prefixes = offered.among(offers.prefixes);
        let wholes = offered.without(prefixes);
        let mut best = None;
        if prefixes.iter().all(|prefix| !offers.rivals(wholes, prefix).is_empty()) {
            let space = Space::of_program(Placement { offered: wholes, ..placement });
            let (plan, is_pinched) = searcher.pinching(|it| it.search(&space, to_beat));
            if prefixes.is_empty() || !is_pinched {
                return plan;
            }
            best = plan;
        }
        let to_beat = best.as_ref().map_or(to_beat, |plan| plan.rank.seconds.0);
        searcher.search(&Space::of_program(placement), to_beat).or(best)
    }
}
