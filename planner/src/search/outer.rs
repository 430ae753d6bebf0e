//! The outer enumeration: searches the strategies of every form, the most promising first, until
//! none can beat the best plan.
//!
//! Three facts prune it. No plan is cheaper than the best one of its strategy with unlimited memory.
//! A prefix is priced on the line between no cache and a whole one, so it is bounded by those two.
//! And spilling pays only where the budget got in the way.

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    assemble,
    bound::lower_bound,
    memo::{self, Aim, Found, SLACK},
    setting::Setting,
    space::Space,
    strategies::{self, Plain},
    tally::Tally,
    topology::Topology,
};
use crate::{Constraints, Plan, Strategy};

/// A plain strategy, and the fewest seconds that it or any that spills can take.
struct Family<'t> {
    /// Its place among the forms.
    form: usize,
    topology: &'t Topology<'t>,
    plain: Plain,
    least: f64,
    /// Whether `least` is the optimum with unlimited memory, and so as high as it can get.
    is_tight: bool,
    /// What is left to search, the next one last.
    open: Vec<Strategy>,
}

pub(super) fn best(
    topologies: &[Topology<'_>],
    budget: u64,
    constraints: &Constraints,
) -> Option<Plan> {
    let (mut families, mut tally) = (families(topologies, budget, constraints), Tally::default());
    let mut best: Option<(f64, &Topology<'_>, Strategy, Found)> = None;
    let mut unexplored = f64::INFINITY;
    // Once the effort is used up, each form still gets one quick plan, since one form may have used it all.
    let mut has_had_late_try = vec![false; topologies.len()];
    loop {
        let open = (0..families.len()).filter(|&at| !families[at].open.is_empty());
        let Some((least, at)) = open.map(|at| (OrderedFloat(bound(&families, at)), at)).min()
        else {
            break;
        };
        let to_beat = best.as_ref().map_or(f64::INFINITY, |best| best.0);
        let is_late = tally.effort > tally.most_effort / 2 && unexplored < to_beat
            || tally.effort > tally.most_effort;
        if least.0 >= to_beat * SLACK {
            break;
        } else if is_late && best.is_some() && has_had_late_try[families[at].form] {
            unexplored = unexplored.min(least.0);
            families[at].open.clear();
            continue;
        }
        let ends = families[at].plain.between.map_or([at; 2], |(from, to, _)| [from, to]);
        let is_first = families[at].open.last().is_some_and(|it| it.spills_from.is_none());
        let is_worth_a_bound = !is_late && (ends != [at; 2] || !is_first);
        if let Some(end) = ends.into_iter().find(|&end| is_worth_a_bound && !families[end].is_tight)
        {
            tighten(&mut families[end], constraints, &mut tally);
            continue;
        }
        has_had_late_try[families[at].form] |= is_late && best.is_some();
        let family = &mut families[at];
        let strategy = family.open.pop()?;
        let setting =
            Setting::new(family.topology, &strategy, (budget, constraints), Aim::Cheapest);
        tally.is_pinched = false;
        let filling = setting.fill_seconds();
        let found = search_below(&setting, to_beat - filling, &mut tally);
        if !tally.is_pinched {
            family.open.clear();
        } else if is_first && !(is_late && best.is_some()) {
            family.open =
                strategies::spilling(family.topology, &strategy).into_iter().rev().collect();
        }
        let Some(found) = found else { continue };
        if is_first && !tally.is_pinched {
            (family.least, family.is_tight) = (found.lower_bound + filling, true);
        }
        if !found.is_optimal() || is_late && tally.is_pinched {
            unexplored = unexplored.min(least.0.max(if is_late {
                0.0
            } else {
                found.lower_bound + filling
            }));
        }
        if found.rank.seconds.0 + filling < to_beat {
            best = Some((found.rank.seconds.0 + filling, family.topology, strategy.clone(), found));
        }
    }
    let (_, topology, strategy, found) = best?;
    let mut plan = assemble::plan(
        &Setting::new(topology, &strategy, (budget, constraints), Aim::Cheapest),
        &found.rounds,
    );
    plan.search = tally.into_search(&plan, unexplored);
    Some(plan)
}

/// Gives up once the loops that are solved show that the plan cannot take fewer seconds than these.
fn search_below(setting: &Setting<'_>, seconds: f64, tally: &mut Tally) -> Option<Found> {
    let space = Space::new(setting, 0, 0);
    // An inner loop has an earlier node, and the most iterations.
    for &repeat in setting.topology.iterations.keys() {
        space.body(repeat, 0, tally)?;
        if lower_bound(&space, &space.head()) * SLACK > seconds {
            return None;
        }
    }
    memo::search(&space, tally)
}

fn families<'t>(
    topologies: &'t [Topology<'t>],
    budget: u64,
    constraints: &Constraints,
) -> Vec<Family<'t>> {
    let mut families = Vec::new();
    for (form, topology) in topologies.iter().enumerate() {
        let first = families.len();
        for mut plain in strategies::plain(topology, constraints) {
            plain.between =
                plain.between.map(|(from, to, share)| (first + from, first + to, share));
            let setting =
                Setting::new(topology, &plain.strategy, (budget, constraints), Aim::Cheapest);
            let space = Space::new(&setting, 0, 0);
            let least = match plain.between {
                Some(_) => 0.0,
                None => setting.fill_seconds() + lower_bound(&space, &space.head()),
            };
            let fits = setting.resident_bytes <= budget as f64 || setting.caches.is_empty();
            let open = fits.then(|| plain.strategy.clone()).into_iter().collect_vec();
            families.push(Family { form, topology, plain, least, is_tight: false, open });
        }
    }
    families
}

fn bound(families: &[Family<'_>], at: usize) -> f64 {
    let line = |(from, to, share): (usize, usize, f64)| {
        (1.0 - share) * families[from].least + share * families[to].least
    };
    families[at].plain.between.map_or(families[at].least, line)
}

fn tighten(family: &mut Family<'_>, constraints: &Constraints, tally: &mut Tally) {
    // The nearest valid block changes with the budget, so the bound is for every block.
    let constraints = constraints.without_block();
    let setting = Setting::new(
        family.topology,
        &family.plain.strategy,
        (u64::MAX, &constraints),
        Aim::Cheapest,
    );
    let found = memo::search(&Space::new(&setting, 0, 0), tally);
    family.least = found.map_or(f64::MAX, |found| found.lower_bound + setting.fill_seconds());
    family.is_tight = true;
}
