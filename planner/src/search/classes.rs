//! The plan of a sweep by tensors. Each regime is searched once, for the widest pack that it has room for,
//! and each pack then goes to the cheapest of the regimes that are used. Those of one regime are a class.

use std::rc::Rc;

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    moves::Space,
    pack_problem::{self, PackProblem, PackSize},
    physical::{ClassPlan, Physical, ScopePlan, SweepPlan},
    reading::cost::Demand,
    state::State,
};
use crate::{Constraint, Cost, Exec, Op, Pack, Regime};

/// Small tensors are packed up to the first of these widths, or up to a later one if memory is short. The
/// first is about where setting up the passes of a pack no longer counts.
pub(super) const PACK_COLUMNS: [u64; 5] = [1 << 18, 1 << 16, 1 << 14, 1 << 12, 1 << 10];
/// After so many widths that do not fit, only half of the last one is tried.
const CLOSE_TRIES: usize = 4;
/// To set up one pass or step on a pack.
const CALLS_PER_NODE: f64 = 100.0;

/// Finds the plan of a pack, and tells whether more memory might have changed it.
pub(super) type Solver<'s> = &'s mut dyn FnMut(&Space<'_>, State) -> (Option<ScopePlan>, bool);

pub(super) struct Classifier<'c> {
    /// That of the move which sweeps by tensors.
    pub space: &'c Space<'c>,
    /// What is left of the budget.
    pub room: u64,
    pub solve: Solver<'c>,
    /// Whether more room might have given another plan.
    pub is_pinched: bool,
}

impl Classifier<'_> {
    pub fn best(&mut self) -> Option<SweepPlan> {
        let extent = &self.space.problem.statistics.computed;
        let mut best: Option<SweepPlan> = None;
        let mut last_count = 0;
        for pack_columns in PACK_COLUMNS {
            let packs = extent.packs(pack_columns);
            if packs.len() == std::mem::replace(&mut last_count, packs.len()) {
                continue;
            }
            let Some(plan) = self.of_packs(pack_columns, packs) else { continue };
            let holds_every_small_one = plan.classes.iter().all(|class| {
                class.problem.regime.is_held || class.packs.iter().all(|it| it.tensors.len() == 1)
            });
            best = best.into_iter().chain([plan]).min_by_key(|plan| plan.rank());
            if holds_every_small_one || !self.is_pinched {
                break;
            }
        }
        best
    }

    pub fn of_packs(&mut self, pack_columns: u64, packs: Vec<Pack>) -> Option<SweepPlan> {
        let mut classes = Vec::new();
        for packs in packs.chunk_by(|one, other| one.band == other.band) {
            let regimes = regimes(self.space, packs[0].band);
            let searched = regimes.into_iter().filter_map(|regime| self.search(regime, packs));
            // A class has costs of its own, so a regime that is cheapest for some packs may not pay.
            let choices = searched.collect_vec().into_iter().powerset();
            let plans = choices.filter_map(|regimes| assign(regimes, packs));
            let plans = plans.map(|of_band| sweep(self.space, pack_columns, of_band));
            classes.extend(plans.min_by_key(SweepPlan::rank)?.classes);
        }
        Some(SweepPlan { pack_columns, classes })
    }

    /// A regime with its plan for the widest of these packs that it can take.
    fn search(&mut self, regime: Regime, packs: &[Pack]) -> Option<Searched> {
        let band = packs[0].band;
        let all_columns: u64 = packs.iter().map(Pack::width).sum();
        // A pack that is more than a thread's share would keep the others waiting.
        let mut most = all_columns / regime.at_once as u64;
        let mut tries = 0;
        for columns in packs.iter().map(Pack::width).sorted_unstable().rev().dedup() {
            if columns > most {
                continue;
            }
            let held = if regime.is_held {
                pack_problem::held_bytes(self.space, band, columns)
            } else {
                0.0
            };
            if held * regime.at_once as f64 > self.room as f64 {
                self.is_pinched = true;
                continue;
            }
            let counts = packs.iter().filter(|it| it.width() <= columns).map(|it| it.tensors.len());
            let size = PackSize { band, columns, tensors: counts.max()? };
            let problem = PackProblem::new(self.space, size, regime, self.room);
            let (body, is_pinched) = match problem.filling_bytes() <= problem.problem.budget {
                true => problem.with_space(|space, head| (self.solve)(space, head)),
                false => (None, true),
            };
            self.is_pinched |= is_pinched;
            match body {
                Some(body) => return Some(Searched::new(problem, size, body)),
                None if !is_pinched => return None,
                None => tries += 1,
            }
            most = if tries < CLOSE_TRIES { columns } else { columns / 2 };
        }
        None
    }
}

/// The regimes that the constraints allow in a band.
pub(super) fn regimes(space: &Space<'_>, band: usize) -> Vec<Regime> {
    let constraints = space.placement.constraints;
    let mut counts = vec![1];
    if space.problem.threads > 1 && constraints.allow_exec(Exec::Threads) {
        counts.insert(0, space.problem.threads);
    }
    let mut holdings = vec![false];
    if !constraints.has(Constraint::NoCache) && pack_problem::held_bytes(space, band, 1) > 0.0 {
        holdings.insert(0, true);
    }
    let both = counts.into_iter().cartesian_product(holdings);
    both.map(|(at_once, is_held)| Regime { at_once, is_held }).collect()
}

/// A regime, and its plan for packs up to some size.
#[derive(Clone)]
pub(super) struct Searched {
    problem: Rc<PackProblem>,
    size: PackSize,
    body: Rc<ScopePlan>,
    /// The seconds of a pack for each of its columns, and whatever its width.
    column_seconds: f64,
    pack_seconds: f64,
    /// To allocate the memory of one pack, which is then used again.
    allocating: f64,
    /// The most memory of one pack.
    peak_bytes: u64,
}

impl Searched {
    pub fn new(problem: PackProblem, size: PackSize, body: ScopePlan) -> Self {
        let machine = &problem.problem.machine;
        let held = problem.held();
        let allocating: f64 =
            held.iter().map(|it| it.bytes as f64 / machine.large_page_bandwidth).sum();
        let filling = held.iter().map(|cache| cache.seconds).sum::<f64>() - allocating;
        let buffers =
            body.rank.peak_bytes.saturating_sub(held.iter().map(|it| it.bytes).sum()) as f64;
        let rounds = rounds(&body.work) + held.len() as f64;
        let threads = problem.problem.threads as f64;
        let waking = if threads > 1.0 { threads * machine.thread_seconds } else { 0.0 };
        Self {
            column_seconds: (body.rank.seconds.0 + filling) / size.columns as f64,
            pack_seconds: rounds * (CALLS_PER_NODE * machine.call_seconds + waking),
            allocating: allocating + buffers * problem.seconds_per_new_byte,
            peak_bytes: body.rank.peak_bytes.max(problem.filling_bytes()),
            problem: problem.into(),
            size,
            body: body.into(),
        }
    }

    /// The time that a pack takes on the threads that it has.
    fn seconds(&self, pack: &Pack) -> f64 {
        self.pack_seconds + self.column_seconds * pack.width() as f64
    }

    /// What a pack adds to the time of the sweep.
    fn share(&self, pack: &Pack) -> f64 {
        let PackProblem { problem, regime, .. } = &*self.problem;
        self.seconds(pack) / problem.machine.speedup(regime.at_once as f64)
    }

    fn takes(&self, pack: &Pack) -> bool {
        pack.width() <= self.size.columns && pack.tensors.len() <= self.size.tensors
    }
}

/// How many rounds some work is expected to run.
fn rounds(work: &[Physical]) -> f64 {
    let of_one = |physical: &Physical| match physical {
        Physical::Pass { .. } => 1.0,
        Physical::Loop { iterations, body, .. } => *iterations as f64 * rounds(&body.work),
        _ => 0.0,
    };
    work.iter().map(of_one).sum()
}

/// Gives each pack to its cheapest regime, unless one has none.
pub(super) fn assign(regimes: Vec<Searched>, packs: &[Pack]) -> Option<Vec<(Searched, Vec<Pack>)>> {
    let mut classes = regimes.into_iter().map(|regime| (regime, Vec::new())).collect_vec();
    for pack in packs {
        let possible = classes.iter_mut().filter(|(regime, _)| regime.takes(pack));
        let (_, own) = possible.min_by_key(|(regime, _)| OrderedFloat(regime.share(pack)))?;
        own.push(pack.clone());
    }
    classes.retain(|(_, packs)| !packs.is_empty());
    Some(classes)
}

/// Prices some classes.
pub(super) fn sweep(
    space: &Space<'_>,
    pack_columns: u64,
    classes: Vec<(Searched, Vec<Pack>)>,
) -> SweepPlan {
    let goals = &space.topology.split().expect("the job is split").goals;
    let outputs = goals.ones().filter(|&id| matches!(space.graph[id].op, Op::Output(_)));
    let outputs = outputs.map(|id| &space.problem.statistics.outputs[&id]);
    let written: f64 = outputs.map(|output| output.bytes as f64 * output.files as f64).sum();
    let column_bytes = written / space.problem.statistics.computed.columns() as f64;
    let classes =
        classes.into_iter().map(|(regime, packs)| class(space, regime, packs, column_bytes));
    SweepPlan { pack_columns, classes: classes.collect() }
}

/// `column_bytes` is what is written of each column.
fn class(
    space: &Space<'_>,
    searched: Searched,
    mut packs: Vec<Pack>,
    column_bytes: f64,
) -> ClassPlan {
    let machine = &space.problem.machine;
    let Regime { at_once, is_held } = searched.problem.regime;
    if at_once > 1 {
        // The widest come first, so that the threads end together.
        packs.sort_by_key(|pack| std::cmp::Reverse(pack.width()));
    }
    let columns: u64 = packs.iter().map(Pack::width).sum();
    let mut demand = Demand::default();
    demand.thread_seconds = packs.iter().map(|pack| searched.seconds(pack)).sum();
    demand.thread_seconds += searched.allocating * at_once as f64;
    demand.disk_bytes = pack_problem::input_bytes(space, searched.size.band, columns);
    let last = packs.last().map_or(0.0, |pack| searched.seconds(pack));
    let waiting =
        if at_once > 1 { last / 2.0 + machine.thread_seconds * at_once as f64 } else { 0.0 };
    let writing = column_bytes * columns as f64 / machine.write_bandwidth;
    let cost = Cost {
        seconds: demand.seconds(machine, at_once.min(packs.len()) as f64) + waiting + writing,
        peak_bytes: searched.peak_bytes * at_once as u64,
        bytes_read: if is_held { demand.disk_bytes as u64 } else { 0 },
    };
    let Searched { problem, size, body, .. } = searched;
    ClassPlan { problem, size, body, runs: columns as f64 / size.columns as f64, packs, cost }
}
