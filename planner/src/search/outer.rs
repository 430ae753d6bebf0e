//! The outer enumeration: searches the strategies of every form, the most promising first, until
//! none can beat the best plan.
//!
//! Three facts prune it. No plan is cheaper than the best one of its strategy with unlimited memory.
//! A prefix is priced on the line between no cache and a whole one, so it is bounded by those two.
//! And spilling pays only where the budget got in the way.

use ordered_float::OrderedFloat;

use super::{
    assemble, bound,
    configure::tally::Tally,
    memo::Memo,
    model::floor::SLACK,
    moves::Space,
    physical::ScopePlan,
    placement::{
        Limits, Placement,
        strategies::{self, Between, Plain},
    },
    scope::{Aim, Searcher},
    topology::Topology,
};
use crate::{Plan, Strategy};

/// A plain strategy, and those that spill what it keeps.
struct Family {
    /// Its place among the forms.
    form: usize,
    plain: Plain,
    /// None of them takes fewer seconds.
    least: f64,
    /// Whether `least` is the optimum with unlimited memory, and so as high as it can get.
    is_tight: bool,
    /// What is left to search, the next one last.
    open: Vec<Strategy>,
}

struct Form<'t> {
    topology: &'t Topology<'t>,
    memo: Memo,
    /// Once the effort is used up, each form still gets one quick plan, since one form may have used it all.
    has_had_late_try: bool,
}

struct Best {
    seconds: f64,
    form: usize,
    strategy: Strategy,
    plan: ScopePlan,
}

struct Outer<'t> {
    limits: Limits<'t>,
    forms: Vec<Form<'t>>,
    families: Vec<Family>,
    tally: Tally,
    best: Option<Best>,
    /// No plan that the effort did not reach takes fewer seconds.
    unexplored: f64,
}

pub(super) fn best(topologies: &[Topology<'_>], limits: Limits<'_>) -> Option<Plan> {
    let form = |topology| Form { topology, memo: Memo::default(), has_had_late_try: false };
    let mut outer = Outer {
        limits,
        forms: topologies.iter().map(form).collect(),
        families: families(topologies, limits),
        tally: Tally::default(),
        best: None,
        unexplored: f64::INFINITY,
    };
    while let Some(family) = outer.most_promising() {
        outer.work_on(family);
    }
    let best = outer.best?;
    let placement = Placement::new(&topologies[best.form], &best.strategy, limits);
    let plan = assemble::plan(&placement, &best.plan.work);
    Some(Plan { search: outer.tally.into_search(&plan, outer.unexplored), ..plan })
}

fn families(topologies: &[Topology<'_>], limits: Limits<'_>) -> Vec<Family> {
    let mut families = Vec::new();
    for (form, topology) in topologies.iter().enumerate() {
        let earlier = families.len();
        for mut plain in strategies::plain(topology, limits.constraints) {
            plain.between = plain.between.map(|between| between.after(earlier));
            let placement = Placement::new(topology, &plain.strategy, limits);
            let space = Space::of_program(&placement);
            let least = match plain.between {
                Some(_) => 0.0,
                None => {
                    placement.fill_seconds()
                        + bound::of_rest(&space, &Memo::default(), &space.head())
                }
            };
            let fits =
                placement.resident_bytes <= limits.budget as f64 || placement.caches.is_empty();
            let open = if fits { vec![plain.strategy.clone()] } else { Vec::new() };
            families.push(Family { form, plain, least, is_tight: false, open });
        }
    }
    families
}

impl Outer<'_> {
    fn to_beat(&self) -> f64 {
        self.best.as_ref().map_or(f64::INFINITY, |best| best.seconds)
    }

    fn bound(&self, family: usize) -> f64 {
        let least = |family: usize| self.families[family].least;
        match self.families[family].plain.between {
            Some(Between { none, all, share }) => (1.0 - share) * least(none) + share * least(all),
            None => least(family),
        }
    }

    /// The family with the least bound, unless none can beat the best plan.
    fn most_promising(&self) -> Option<usize> {
        let open =
            (0..self.families.len()).filter(|&family| !self.families[family].open.is_empty());
        let family = open.min_by_key(|&family| OrderedFloat(self.bound(family)))?;
        (self.bound(family) < self.to_beat() * SLACK).then_some(family)
    }

    /// Whether the effort is used up, or half of it is and the plan can no longer be proved the best.
    fn is_late(&self) -> bool {
        let Tally { effort, most_effort, .. } = self.tally;
        effort > most_effort || effort > most_effort / 2 && self.unexplored < self.to_beat()
    }

    /// Gives a family up, sharpens its bound, or searches its next strategy.
    fn work_on(&mut self, family: usize) {
        let is_late = self.is_late();
        if is_late && self.best.is_some() {
            let form = &mut self.forms[self.families[family].form];
            if std::mem::replace(&mut form.has_had_late_try, true) {
                self.unexplored = self.unexplored.min(self.bound(family));
                self.families[family].open.clear();
                return;
            }
        }
        match self.loose_bound(family) {
            Some(loose) if !is_late => self.tighten(loose),
            _ => self.search_next(family, is_late),
        }
    }

    /// A family whose bound is worth sharpening before this one is searched.
    fn loose_bound(&self, family: usize) -> Option<usize> {
        let Family { plain, open, .. } = &self.families[family];
        let spills = open.last().is_some_and(|strategy| strategy.spills_from.is_some());
        let bounding = match plain.between {
            Some(Between { none, all, .. }) => vec![none, all],
            None if spills => vec![family],
            None => Vec::new(),
        };
        bounding.into_iter().find(|&other| !self.families[other].is_tight)
    }

    /// Finds the optimum with unlimited memory.
    fn tighten(&mut self, family: usize) {
        let family = &mut self.families[family];
        let form = &mut self.forms[family.form];
        // The nearest valid block changes with the budget, so the bound is for every block.
        let constraints = &self.limits.constraints.without_block();
        let limits = Limits { budget: u64::MAX, constraints };
        let placement = Placement::new(form.topology, &family.plain.strategy, limits);
        let mut searcher = Searcher::new(&mut form.memo, &mut self.tally, Aim::Cheapest);
        let plan = searcher.search(&Space::of_program(&placement));
        family.least = plan.map_or(f64::MAX, |plan| plan.lower_bound + placement.fill_seconds());
        family.is_tight = true;
    }

    fn search_next(&mut self, family: usize, is_late: bool) {
        let least = self.bound(family);
        let to_beat = self.to_beat();
        let family = &mut self.families[family];
        let form = &mut self.forms[family.form];
        let strategy = family.open.pop().expect("the family is open");
        let placement = Placement::new(form.topology, &strategy, self.limits);
        let filling = placement.fill_seconds();
        self.tally.is_pinched = false;
        let searcher = Searcher::new(&mut form.memo, &mut self.tally, Aim::Cheapest);
        let plan = search_below(searcher, &placement, to_beat - filling);

        let is_plain = strategy.spills_from.is_none();
        let is_pinched = self.tally.is_pinched;
        if !is_pinched {
            family.open.clear();
        } else if is_plain && !(is_late && self.best.is_some()) {
            family.open = strategies::spilling(form.topology, &strategy);
            family.open.reverse();
        }
        let Some(plan) = plan else { return };
        if is_plain && !is_pinched {
            family.least = plan.lower_bound + filling;
            family.is_tight = true;
        }
        if is_late && (is_pinched || !plan.is_optimal()) {
            self.unexplored = self.unexplored.min(least);
        } else if !plan.is_optimal() {
            self.unexplored = self.unexplored.min(least.max(plan.lower_bound + filling));
        }
        let seconds = plan.rank.seconds.0 + filling;
        if seconds < to_beat {
            self.best = Some(Best { seconds, form: family.form, strategy, plan });
        }
    }
}

/// Gives up once the loops that are solved show that the plan cannot take fewer seconds than these.
fn search_below(
    mut searcher: Searcher<'_>,
    placement: &Placement<'_>,
    seconds: f64,
) -> Option<ScopePlan> {
    let space = Space::of_program(placement);
    // An inner loop has an earlier node, and the most iterations.
    for &repeat in placement.topology.iterations.keys() {
        searcher.body(&space, repeat, 0)?;
        if searcher.lower_bound(&space, &space.head()) * SLACK > seconds {
            return None;
        }
    }
    searcher.search(&space)
}
