//! Enumerates the sweeps, block sizes, formats and exec types of one pass, prunes them and prices
//! the rest.

use std::{cmp::Reverse, iter::successors};

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{
    bound::Floor,
    checks::Candidate,
    cluster::{self, OnCluster},
    cost,
    load::Load,
    memory::Footprint,
    round::Priced,
    scheduling::Draft,
    setting::Prefix,
    space::Space,
    tally::Tally,
};
use crate::{
    Configuration, Constraint, Cost, Exec, Extra, Format, Instruction, Kind, Op, Order, Sweep,
    geometry::{LEAF_COLUMNS, ONE_LEAF, TILE_COLUMNS, fill_block},
};

/// No block is longer than this along its sweep. The fixed cost of a read is long gone by then.
const LONGEST_BLOCK: u64 = 1 << 22;
/// A step has little to gain from its block size, so it tries few.
const LONGEST_STEP: u64 = 1 << 15;
/// Where a block by columns need not hold every row, it has about this many values. The narrowest
/// have fewer, for the tightest budgets.
const STREAMED_VALUES: u64 = 1 << 15;
/// With fewer, the accumulators move more bytes than the rows do.
const LEAST_STREAMED_ROWS: u64 = 4;
/// The widths of the panels into which a pass along the rows may cut them. Each is a whole number of tiles.
const PANEL_COLUMNS: [u64; 3] = [TILE_COLUMNS as u64, 4096, 32_768];
/// The fewest groups of a slice.
const LEAST_SLICE: u64 = 64;
/// Tasks grow to this many values, as long as each thread still gets [`TASKS_PER_THREAD`].
const TASK_VALUES: u64 = 1 << 18;
const TASKS_PER_THREAD: u64 = 8;

/// A block's sweep, format, rows, columns and room for values.
type Shape = (Sweep, Format, u64, u64, u64);

impl Space<'_> {
    /// The cheapest valid configuration.
    pub(super) fn best(&self, draft: &Draft, tally: &mut Tally) -> Option<Priced> {
        let key = (self.setting.number, self.outside_kib);
        let known = draft.last_priced.get().filter(|known| known.0 == key);
        let (_, best, is_pinched) = known.unwrap_or_else(|| {
            let was_pinched = std::mem::take(&mut tally.is_pinched);
            let valid = match self.setting.constraints.block() {
                Some(_) => self.valid(draft, tally),
                None => self.checked(draft, tally, Some(Floor::of(self, draft, false)), |all| all),
            };
            let is_pinched = std::mem::replace(&mut tally.is_pinched, was_pinched);
            (key, valid.into_iter().min_by_key(Priced::rank), is_pinched)
        });
        draft.last_priced.set(Some((key, best, is_pinched)));
        tally.is_pinched |= is_pinched;
        best
    }

    /// The configurations that the checks and the constraints leave.
    pub(super) fn valid(&self, draft: &Draft, tally: &mut Tally) -> Vec<Priced> {
        let valid = self.checked(draft, tally, None, |all| all);
        let wanted = self.setting.constraints.block().filter(|_| draft.schedule.scans_stack());
        let Some(wanted) = wanted else { return valid };
        valid
            .into_iter()
            .min_set_by_key(|priced| distance(priced.configuration.block_values, wanted))
    }

    /// Those that pass the checks, of the configurations that `select` leaves. With a `floor`, a dense
    /// one that cannot beat an earlier one is left out.
    pub(super) fn checked(
        &self,
        draft: &Draft,
        tally: &mut Tally,
        floor: Option<Floor>,
        select: impl Fn(Vec<Configuration>) -> Vec<Configuration>,
    ) -> Vec<Priced> {
        let (is_pass, mut valid) = (draft.schedule.scans_stack(), Vec::new());
        let (mut least, mut least_too_large) = (f64::INFINITY, f64::INFINITY);
        let stacks = draft.schedule.reads.iter().filter(|&&id| self.graph[id].kind == Kind::Stack);
        let stacks = stacks.map(|&id| {
            let storage = self.setting.storage(id, Prefix::AsNothing);
            (storage.order == Order::Columns, self.setting.stored(id, storage).properties.block)
        });
        let stacks = stacks.collect_vec();
        let cluster = self.setting.cluster().filter(|_| is_pass).map(|profile| (1, Some(profile)));
        for (group_slices, cluster) in
            self.group_slices(draft).map(|slices| (slices, None)).chain(cluster)
        {
            let prefixes = self.setting.prefixes().take(if is_pass { 2 } else { 1 });
            let loads = match cluster {
                Some(profile) if floor.is_some() && profile.job_seconds > least => continue,
                Some(profile) => vec![(cluster::load(self, draft, profile), 1.0)],
                None => prefixes
                    .map(|(prefix, weight)| (Load::of(self, draft, prefix, group_slices), weight))
                    .collect_vec(),
            };
            let (load, mut all) = (&loads[0].0, select(self.configurations(&loads[0].0, is_pass)));
            // The likely winners come first, so that the floor rules out the most.
            all.sort_by_key(|it| {
                (
                    Reverse((it.format, it.threads)),
                    it.block_values.ilog2().abs_diff(STREAMED_VALUES.ilog2()),
                )
            });
            for configuration in all {
                tally.enumerated += u64::from(is_pass);
                let floor = floor.as_ref().filter(|_| configuration.format == Format::Dense);
                if floor.is_some_and(|it| {
                    it.seconds(&self.problem.machine, load, &configuration) > least
                }) {
                    continue;
                }
                let candidate = Candidate {
                    space: self,
                    load,
                    configuration,
                    footprint: Footprint::of(load, &configuration),
                };
                let price = || self.price(&loads, &configuration, &candidate.footprint);
                let Some((check, rule)) = candidate.objection() else {
                    let cost = price();
                    least = least.min(cost.seconds);
                    valid.push(Priced {
                        configuration,
                        cost,
                        mismatch: mismatch(&stacks, load, &configuration),
                    });
                    continue;
                };
                let seconds = if check.is_about_budget { price().seconds } else { f64::INFINITY };
                least_too_large = least_too_large.min(seconds);
                if is_pass {
                    tally.reject((check, rule), draft, &candidate, seconds);
                }
            }
        }
        tally.is_pinched |= least_too_large < least
            || least_too_large.is_finite() && self.setting.constraints.block().is_some();
        valid
    }

    /// The numbers of slices into which a draft may cut its groups. Each is a sweep of its own, so no
    /// group may need another, and the size of a group must not depend on its rows.
    fn group_slices(&self, draft: &Draft) -> impl Iterator<Item = u64> {
        let graph = self.graph;
        let of_step = |step: &Instruction| {
            let is_apart = match graph[step.node].op {
                Op::AcrossRows { .. } => {
                    self.problem.catalog[&step.node].iter().all(|info| info.mergeable)
                }
                Op::AlongExtra(_) => false,
                ref op => !op.is_aggregate(),
            };
            let nodes = step.operands.iter().map(|&(id, _)| id).chain([step.node]).collect_vec();
            nodes.into_iter().filter_map(move |id| match graph[id].extra? {
                Extra::Groups(groups) if is_apart && graph[id].kind == Kind::PerColumn => {
                    Some(groups)
                }
                _ => Some(0),
            })
        };
        let has_groups =
            draft.schedule.instructions().any(|step| graph[step.node].breadth() >= 2 * LEAST_SLICE);
        let mut lengths =
            draft.schedule.instructions().take_while(|_| has_groups).flat_map(of_step);
        let groups = lengths
            .all_equal_value()
            .ok()
            .filter(|_| self.topology.sequence.is_none())
            .unwrap_or(0);
        successors(Some(1), move |&slices| {
            (groups / slices >= 2 * LEAST_SLICE).then_some(2 * slices)
        })
    }

    /// With a prefix in a cache, a pass costs its share of what it would with everything there.
    fn price(
        &self,
        loads: &[(Load, f64)],
        configuration: &Configuration,
        footprint: &Footprint,
    ) -> Cost {
        let (machine, (load, weight)) = (&self.problem.machine, &loads[0]);
        let uncached = cost::price(machine, load, configuration, footprint);
        let Some((cached, share)) = loads.get(1) else { return uncached };
        let cached =
            cost::price(machine, cached, configuration, &Footprint::of(cached, configuration));
        let mix = |uncached: f64, cached: f64| weight * uncached + share * cached;
        let seconds = mix(uncached.seconds, cached.seconds);
        // A block that reaches past the prefix is read from the input.
        let is_never_inside = self.setting.caches.iter().any(|cache| {
            let (rows, bands) = self.topology.extent(cache.caching.node);
            let is_too_wide =
                |((all, _), &part): ((u64, u64), &u64)| part < all.min(configuration.block_columns);
            self.graph[cache.caching.node].kind == Kind::Stack
                && configuration.format == Format::Dense
                && (cache.rows < rows.min(configuration.block_rows)
                    || bands.zip(&cache.bands).any(is_too_wide))
        });
        match is_never_inside {
            true => Cost { seconds: seconds.max(uncached.seconds), ..uncached },
            false => Cost {
                seconds,
                bytes_read: mix(uncached.bytes_read as f64, cached.bytes_read as f64) as u64,
                ..uncached
            },
        }
    }

    /// The ways to cut blocks that are so long along the sweep.
    fn shapes(&self, load: &Load, is_pass: bool, length: u64, shapes: &mut Vec<Shape>) {
        let (rows, columns) = (length.min(load.rows), load.columns.max(1));
        let can_cut_both = is_pass && !load.holds_block && load.streamed.is_none();
        let must_cut_both =
            load.has_spilled_hold || self.setting.constraints.has(Constraint::Sweep(Sweep::Panels));
        let whole = if load.by_rows { Sweep::Rows } else { Sweep::Columns };
        let sweep = if can_cut_both && must_cut_both { Sweep::Panels } else { whole };
        let dense = |sweep, rows: u64, columns: u64| {
            (
                sweep,
                load.streamed.map_or(Format::Dense, |it| it.sequence.format),
                rows,
                columns,
                rows.saturating_mul(columns),
            )
        };
        if load.by_rows {
            shapes.push(dense(sweep, rows, columns));
            let is_cut = |&&width: &&u64| {
                can_cut_both
                    && rows * width <= LONGEST_BLOCK
                    && load.bands.iter().any(|band| band.width > width)
            };
            shapes.extend(
                PANEL_COLUMNS.iter().filter(is_cut).map(|&width| dense(Sweep::Panels, rows, width)),
            );
        } else {
            let streamed = (STREAMED_VALUES / length).min(length * length).max(LEAST_STREAMED_ROWS);
            let rows = if load.holds_block { load.rows } else { streamed.min(load.rows) };
            shapes.push(dense(sweep, rows, length.min(load.lengths().max().unwrap_or(1))));
        }
        // One is enough to be told that a pass cannot be sparse.
        if let Some(sparse) = load.sparse.as_ref().filter(|it| it.obstacle.is_none() || length == 1)
        {
            let mut orders = load.reads.iter().map(|read| read.storage.order);
            let longest = orders.find_map(|it| {
                if let Order::SparseRows(longest) = it { Some(longest.max(1)) } else { None }
            });
            let converted = longest.unwrap_or(
                fill_block(rows, columns, Order::AdjacentRows, Format::Sparse).0 * columns,
            );
            let expected = (2.0 * sparse.density).min(1.0) * rows as f64 * columns as f64;
            shapes.push((whole, Format::Sparse, rows, columns, converted.max(expected as u64)));
        }
    }

    fn configurations(&self, load: &Load, is_pass: bool) -> Vec<Configuration> {
        let (constraints, mut shapes) = (self.setting.constraints, Vec::new());
        let (longest, growth) = match &load.cluster {
            // One is enough to be told that a pass cannot go there.
            Some(OnCluster { obstacle: Some(_), .. }) => (1, 2),
            Some(_) => (LONGEST_BLOCK, 4),
            None if is_pass => (LONGEST_BLOCK, 2),
            None => (LONGEST_STEP, 8),
        };
        let longest = load.streamed.map_or(longest, |it| it.sequence.batch_rows.min(longest));
        let longest = load.lengths().max().unwrap_or(1).min(longest);
        // With many threads and little memory, fewer threads may fit where all do not.
        let pools = successors(Some(self.problem.threads), |&threads| {
            (threads > 2).then(|| threads.div_ceil(2))
        });
        let execs = pools.map(|threads| (Exec::Threads, threads)).chain([(Exec::Serial, 1)]);
        let execs = execs
            .filter(|&(exec, _)| constraints.allow_exec(exec) || !is_pass && exec == Exec::Serial);
        let mut configurations = Vec::with_capacity(64);
        for length in
            successors(Some(1u64), |&length| (length < longest).then_some(growth * length))
        {
            self.shapes(load, is_pass, length, &mut shapes);
            for (sweep, format, block_rows, block_columns, block_values) in shapes.drain(..) {
                if is_pass && !(constraints.allow_sweep(sweep) && constraints.allow_format(format))
                {
                    continue;
                }
                let with = |exec, threads: u64, task_length, job_tasks| Configuration {
                    sweep,
                    block_rows,
                    block_columns,
                    block_values,
                    format,
                    exec,
                    threads: threads as usize,
                    task_length,
                    job_tasks,
                    group_slices: load.group_slices,
                };
                if let Some(cluster) = &load.cluster {
                    let cuts =
                        cluster.cuts(load, shortest_task(load).max(length), self.setting.budget);
                    let cuts = cuts.take(if cluster.obstacle.is_some() { 1 } else { usize::MAX });
                    configurations.extend(cuts.map(|(length, tasks)| {
                        with(Exec::Cluster, tasks.min(cluster.profile.slots()), length, tasks)
                    }));
                    continue;
                }
                configurations.extend(execs.clone().map(|(exec, threads)| {
                    let task_length = if load.streamed.is_some() {
                        ONE_LEAF
                    } else {
                        task_length(load, length, threads as u64)
                    };
                    let most = load.streamed.map_or_else(
                        || load.tasks(task_length),
                        |it| it.sequence.most_threads as u64,
                    );
                    with(exec, most.clamp(1, threads as u64), task_length, 0)
                }));
            }
        }
        configurations.dedup();
        configurations
    }
}

/// How far apart two sizes are.
pub(super) fn distance(size: u64, other: u64) -> OrderedFloat<f64> {
    (size as f64 / other as f64).log2().abs().into()
}

/// The preferred pass sweeps along the order in which its stack is stored, in blocks of the size
/// that the stack has. `stacks` has whether each lies by columns, and its block.
fn mismatch(stacks: &[(bool, u64)], load: &Load, configuration: &Configuration) -> u32 {
    let distances = stacks.iter().map(|&(by_columns, block)| {
        64 * u32::from(by_columns == load.by_rows)
            + block.ilog2().abs_diff(configuration.block_values.ilog2())
    });
    distances.sum()
}

/// A task never splits a leaf.
fn shortest_task(load: &Load) -> u64 {
    let leaves = load.leaves().map(|(band, _)| match band {
        _ if band.whole.count > 0.0 => load.rows.next_power_of_two(),
        _ => band.longest_leaf,
    });
    match load.by_rows {
        true => leaves.max().unwrap_or(1),
        false if load.reduces_within_rows() => LEAF_COLUMNS as u64,
        false => 1,
    }
}

fn task_length(load: &Load, block_length: u64, threads: u64) -> u64 {
    let breadth = if load.by_rows { load.columns.max(1) } else { load.rows };
    let mut length = block_length.max(shortest_task(load));
    while length.saturating_mul(breadth) < TASK_VALUES
        && load.tasks(2 * length) >= TASKS_PER_THREAD * threads
    {
        length *= 2;
    }
    length
}
