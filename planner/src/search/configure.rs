//! Enumerates the block sizes and exec types of one pass, prunes them and prices the rest.

use std::{cmp::Reverse, collections::BTreeMap, iter::successors};

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    checks::{CHECKS, Candidate},
    cost,
    load::Load,
    memory::Footprint,
    scheduling::Draft,
    space::{Move, Space, State},
};
use crate::{
    Configuration, Cost, Exec, Format, Kind, NodeId, Order, Plan, Rejection, Search, Sweep,
    geometry::LEAF_COLUMNS,
};

/// No block is longer than this along its sweep. The fixed cost of a read is long gone by then.
const LONGEST_BLOCK: u64 = 1 << 22;
/// Where a block by columns need not hold every row, it has about this many values. The narrowest
/// have fewer, for the tightest budgets.
const STREAMED_VALUES: u64 = 1 << 15;
/// With fewer, the accumulators move more bytes than the rows do.
const LEAST_STREAMED_ROWS: u64 = 4;
/// Tasks grow to this many values, as long as each thread still gets [`TASKS_PER_THREAD`].
const TASK_VALUES: u64 = 1 << 18;
const TASKS_PER_THREAD: u64 = 8;

/// Orders plans: by time, then the preferred one, then by memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub seconds: OrderedFloat<f64>,
    /// How far the passes' properties are from those of what they read.
    mismatch: u32,
    peak_bytes: u64,
}

impl Rank {
    pub fn then(self, rounds: &[Round]) -> Self {
        rounds.iter().map(|round| round.priced.rank()).fold(self, |rank, next| Self {
            seconds: rank.seconds + next.seconds,
            mismatch: rank.mismatch + next.mismatch,
            peak_bytes: rank.peak_bytes.max(next.peak_bytes),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Priced {
    pub configuration: Configuration,
    pub cost: Cost,
    mismatch: u32,
}

impl Priced {
    pub fn rank(&self) -> Rank {
        let Cost { seconds, peak_bytes, .. } = self.cost;
        Rank { seconds: seconds.into(), mismatch: self.mismatch, peak_bytes }
    }
}

/// A pass or a step with its configuration.
#[derive(Clone)]
pub(super) struct Round {
    pub draft: Draft,
    pub priced: Priced,
}

/// Counts the candidates, and remembers what each check rejected.
#[derive(Default)]
pub(super) struct Tally {
    /// Trying one pass costs 100, the size of the graph, and the instructions of the pass.
    pub effort: usize,
    enumerated: u64,
    rejections: BTreeMap<(&'static str, Sweep), (Promise, Rejection)>,
}

/// The lesser of two rejected candidates computes more, or else would have been faster.
type Promise = (Reverse<usize>, OrderedFloat<f64>);

impl Tally {
    pub fn reasons(&self) -> impl Iterator<Item = String> {
        let rejections = self.rejections.values().map(|(_, rejection)| rejection);
        rejections.map(|it| format!("the {} check finds that {}", it.check, it.reason)).unique()
    }

    pub fn into_search(self, plan: &Plan, unexplored_bound: f64) -> Search {
        let rejections =
            self.rejections.into_values().map(|(_, rejection)| rejection).collect_vec();
        let invalid = rejections.iter().map(|rejection| rejection.count).sum();
        Search {
            optimal: unexplored_bound >= plan.cost.seconds,
            lower_bound: unexplored_bound.min(plan.cost.seconds),
            enumerated: self.enumerated,
            invalid,
            dominated: self.enumerated - invalid - plan.passes().count() as u64,
            seconds: 0.0,
            rejections,
        }
    }
}

impl Space<'_> {
    pub(super) fn least_effort_of_pass(&self) -> usize {
        100 + self.graph.ids().len()
    }

    /// Like [`advance`](Self::advance), and counts the effort.
    pub(super) fn attempt(
        &self,
        state: &State,
        sweep: Sweep,
        targets: &[NodeId],
        tally: &mut Tally,
    ) -> Option<Move> {
        tally.effort += self.least_effort_of_pass();
        let step = self.advance(state, sweep, targets)?;
        tally.effort += step.drafts.iter().flat_map(|draft| draft.schedule.instructions()).count();
        Some(step)
    }

    /// Each draft of a move in its best valid configuration.
    pub(super) fn configured(&self, step: &mut Move, tally: &mut Tally) -> Option<Vec<Round>> {
        let best = |draft: Draft| {
            let priced = self.valid(&draft, tally).into_iter().min_by_key(Priced::rank)?;
            Some(Round { draft, priced })
        };
        step.drafts.drain(..).map(best).collect()
    }

    /// The configurations that the checks and the constraints leave.
    pub(super) fn valid(&self, draft: &Draft, tally: &mut Tally) -> Vec<Priced> {
        let (load, is_pass) = (Load::of(self, draft), draft.schedule.scans_stack());
        let mut valid = Vec::new();
        for configuration in self.configurations(&load, is_pass) {
            let footprint = Footprint::of(&load, &configuration);
            let cost = cost::price(&self.problem.machine, &load, &configuration, &footprint);
            let candidate = Candidate { space: self, load: &load, configuration, footprint };
            tally.enumerated += u64::from(is_pass);
            match CHECKS.iter().find(|check| (check.rejects)(&candidate)) {
                None => {
                    let mismatch = self.mismatch(draft, &configuration);
                    valid.push(Priced { configuration, cost, mismatch });
                }
                Some(check) if is_pass => {
                    let aggregates =
                        draft.computes.iter().filter(|&&id| self.graph[id].op.is_aggregate());
                    let promise = (Reverse(draft.computes.len()), cost.seconds.into());
                    let rejection = |count| Rejection {
                        check: check.name.into(),
                        count,
                        example: configuration,
                        aggregates: aggregates.clone().copied().collect(),
                        reason: (check.reason)(&candidate),
                    };
                    let entry = tally.rejections.entry((check.name, draft.sweep));
                    let shown = entry.or_insert_with(|| (promise, rejection(0)));
                    shown.1.count += 1;
                    if promise < shown.0 {
                        *shown = (promise, rejection(shown.1.count));
                    }
                }
                Some(_) => {}
            }
        }
        let Some(wanted) = self.constraints.block().filter(|_| is_pass) else { return valid };
        let distance =
            |priced: &Priced| (priced.configuration.block() as f64 / wanted as f64).log2().abs();
        valid.into_iter().min_set_by_key(|priced| OrderedFloat(distance(priced)))
    }

    fn configurations(&self, load: &Load<'_>, is_pass: bool) -> Vec<Configuration> {
        let longest = load.lengths().max().unwrap_or(1).min(LONGEST_BLOCK);
        let lengths = successors(Some(1u64), |&length| (length < longest).then_some(2 * length));
        // With many threads and little memory, fewer threads may fit where all do not.
        let pools = successors(Some(self.problem.threads), |&threads| {
            (threads > 2).then(|| threads.div_ceil(2))
        });
        let execs = pools.map(|threads| (Exec::Threads, threads)).chain([(Exec::Serial, 1)]);
        let execs = execs.filter(|&(exec, _)| {
            self.constraints.allow_exec(exec) || !is_pass && exec == Exec::Serial
        });
        let configure = |(length, (exec, threads)): (u64, (Exec, usize))| {
            let (block_rows, block_columns) = match load.sweep {
                Sweep::Rows => (length, load.columns.max(1)),
                Sweep::Columns if load.holds_block => (load.rows, length.min(longest)),
                Sweep::Columns => {
                    let rows = (STREAMED_VALUES / length).min(length * length);
                    (rows.max(LEAST_STREAMED_ROWS), length.min(longest))
                }
            };
            let task_length = task_length(load, length, threads as u64);
            Configuration {
                sweep: load.sweep,
                block_rows: block_rows.min(load.rows),
                block_columns,
                format: Format::Dense,
                exec,
                threads: load.tasks(task_length).clamp(1, threads as u64) as usize,
                task_length,
            }
        };
        lengths.cartesian_product(execs.collect_vec()).map(configure).dedup().collect()
    }

    /// The preferred pass sweeps along the order in which its stack is stored, in blocks of the
    /// size that the stack has.
    fn mismatch(&self, draft: &Draft, configuration: &Configuration) -> u32 {
        let reads = draft.schedule.reads.iter().zip(&draft.reads_copy);
        let stacks = reads.filter(|&(&id, _)| self.graph[id].kind == Kind::Stack);
        let distances = stacks.map(|(&id, &is_copy)| {
            let by_columns =
                !is_copy && self.input(id).is_some_and(|input| input.order == Order::Columns);
            let is_across = by_columns != (configuration.sweep == Sweep::Columns);
            let block = self.stored(id, is_copy).properties.block;
            64 * u32::from(is_across) + block.ilog2().abs_diff(configuration.block().ilog2())
        });
        distances.sum()
    }
}

fn task_length(load: &Load<'_>, block_length: u64, threads: u64) -> u64 {
    let (least, breadth) = match load.sweep {
        Sweep::Columns if load.reducers == [0, 0] => (1, load.rows),
        Sweep::Columns => (LEAF_COLUMNS as u64, load.rows),
        Sweep::Rows => {
            let leaves = load.leaves().map(|(band, leaf)| match band {
                _ if band.whole.count > 0.0 => load.rows.next_power_of_two(),
                _ if band.mergeable.count > 0.0 => leaf,
                _ => 1,
            });
            (leaves.max().unwrap_or(1), load.columns.max(1))
        }
    };
    let mut length = block_length.max(least);
    while length.saturating_mul(breadth) < TASK_VALUES
        && load.tasks(2 * length) >= TASKS_PER_THREAD * threads
    {
        length *= 2;
    }
    length
}
