//! The sweeps, block sizes, formats and exec types that are tried for one pass, valid or not.

use std::iter::successors;

use itertools::Itertools;

use crate::{
    Configuration, Constraint, Exec, Extra, Format, Instruction, Kind, NodeId, Op, Order, Sweep,
    geometry::{LEAF_COLUMNS, ONE_LEAF, TILE_COLUMNS, TILE_VALUES},
    search::{
        model::{PassProfile, Variant, cluster::OnCluster, footprint::DriverBytes},
        moves::{LogicalPass, Space},
        reading::{BlockShape, ROUND_BYTES},
    },
};

/// No block is longer than this along its sweep. The fixed cost of a read is long gone by then.
const LONGEST_BLOCK: u64 = 1 << 22;
/// A step has little to gain from its block size, so it tries few.
const LONGEST_STEP: u64 = 1 << 15;
/// Where a block by columns need not hold every row, it has about this many values. The narrowest
/// have fewer, for the tightest budgets.
pub(super) const USUAL_BLOCK_VALUES: u64 = 1 << 15;
/// With fewer, the accumulators move more bytes than the rows do.
const LEAST_BLOCK_ROWS: u64 = 4;
/// The widths of the panels into which a pass along the rows may cut them. Each is a whole number of tiles.
const PANEL_COLUMNS: [u64; 3] = [TILE_COLUMNS as u64, 4096, 32_768];
/// The fewest groups of a slice.
const LEAST_SLICE: u64 = 64;
/// The rooms for a partition that are tried. With more, few are cut again.
const PARTITION_BYTES: [u64; 5] = [64 << 10, 512 << 10, 4 << 20, 32 << 20, 256 << 20];
/// Tasks grow to this many values, as long as each thread still gets [`TASKS_PER_THREAD`].
const TASK_VALUES: u64 = 1 << 18;
const TASKS_PER_THREAD: u64 = 8;

/// How blocks are cut.
#[derive(Clone, Copy)]
struct Blocking {
    sweep: Sweep,
    format: Format,
    shape: BlockShape,
    /// The room for values.
    values: u64,
}

/// Where and in which tasks they are swept.
#[derive(Clone, Copy)]
struct Tasking {
    exec: Exec,
    threads: u64,
    task_length: u64,
    job_tasks: u64,
}

/// Each way to slice or to partition the groups of a pass, with and without the room for its selections.
pub(super) fn variants(space: &Space<'_>, pass: &LogicalPass) -> Vec<Variant> {
    let mut ways = Vec::new();
    if !must_partition(space, pass) {
        let sliced = |group_slices| Variant { group_slices, ..Variant::PLAIN };
        ways.extend(group_slices(space, pass).map(sliced));
    }
    let partitioned = |partition_bytes| Variant { partition_bytes, ..Variant::PLAIN };
    ways.extend(partition_rooms(space, pass).into_iter().map(partitioned));
    if !pass.computes.iter().any(|&id| space.topology.can_select_at_once(id)) {
        return ways;
    }
    ways.into_iter().flat_map(|way| [Variant { selects_at_once: true, ..way }, way]).collect()
}

/// Whether it has an aggregate by groups, and a constraint asks for partitions.
pub(super) fn must_partition(space: &Space<'_>, pass: &LogicalPass) -> bool {
    let is_grouped =
        |&id: &NodeId| matches!(space.graph[id].op, Op::AcrossRows { is_grouped: true, .. });
    space.placement.constraints.partition().is_some_and(|room| room > 0)
        && pass.computes.iter().any(is_grouped)
}

/// The rooms for a partition with which a pass may partition its groups. Without a constraint it has
/// some only if its states could be large.
fn partition_rooms(space: &Space<'_>, pass: &LogicalPass) -> Vec<u64> {
    let Space { graph, topology, placement, .. } = *space;
    let least = placement.constraints.partition();
    let is_wanted = |instruction: &Instruction| {
        let id = instruction.node;
        instruction.can_be_partitioned(graph)
            && (least.is_some()
                || graph[id].breadth() >= 2 * LEAST_SLICE
                || topology.needs_one_task(id))
    };
    // What is folded of a stream can be saved, and partitions cannot.
    let is_stream = topology.sequence.is_some_and(|sequence| sequence.is_once);
    if least == Some(0) || is_stream || !pass.schedule.instructions().any(is_wanted) {
        return Vec::new();
    }
    let least = least.unwrap_or(0).max(PARTITION_BYTES[0]);
    let larger = PARTITION_BYTES.into_iter().filter(|&room| room > least);
    [least].into_iter().chain(larger).collect()
}

/// The numbers of slices into which a pass may cut its groups. Each is a sweep of its own, so no
/// group may need another, and the size of a group must not depend on its rows.
fn group_slices(space: &Space<'_>, pass: &LogicalPass) -> impl Iterator<Item = u64> {
    let groups = sliceable_groups(space, pass).unwrap_or(0);
    successors(Some(1), move |&slices| (groups / slices >= 2 * LEAST_SLICE).then_some(2 * slices))
}

/// The number of groups, if every extra axis of a pass is of those, and they are all worked on apart.
fn sliceable_groups(space: &Space<'_>, pass: &LogicalPass) -> Option<u64> {
    let graph = space.graph;
    let has_many = |instruction: &Instruction| graph[instruction.node].breadth() >= 2 * LEAST_SLICE;
    if space.topology.sequence.is_some() || !pass.schedule.instructions().any(has_many) {
        return None;
    }
    let mut counts = Vec::new();
    for instruction in pass.schedule.instructions() {
        let keeps_groups_apart = match &graph[instruction.node].op {
            Op::AcrossRows { .. } => !space.topology.needs_one_task(instruction.node),
            Op::AlongExtra(_) | Op::AcrossExtra { .. } => false,
            op => !op.is_aggregate(),
        };
        let operands = instruction.operands.iter().map(|operand| operand.node);
        let is_broad = |&id: &NodeId| graph[id].is_broad();
        for id in operands.chain([instruction.node]).filter(is_broad) {
            match (graph[id].kind, graph[id].extra) {
                (Kind::PerColumn, Some(Extra::Groups(count))) if keeps_groups_apart => {
                    counts.push(count)
                }
                _ => return None,
            }
        }
    }
    counts.into_iter().all_equal_value().ok()
}

/// The configurations that the constraints allow. Those hold for passes, and not for steps.
pub(super) fn configurations(space: &Space<'_>, profile: &PassProfile) -> Vec<Configuration> {
    let constraints = space.placement.constraints;
    let is_pass = profile.kernels.scans > 0;
    let mut all = Vec::with_capacity(64);
    let mut blockings = Vec::new();
    let mut taskings = Vec::new();
    for length in block_lengths(profile) {
        blockings.clear();
        add_blockings(space, profile, length, &mut blockings);
        if is_pass {
            blockings.retain(|it| {
                constraints.allow_sweep(it.sweep) && constraints.allow_format(it.format)
            });
        }
        taskings.clear();
        match &profile.cluster {
            Some(cluster) => add_cluster_taskings(space, profile, cluster, length, &mut taskings),
            None => add_taskings(space, profile, length, &mut taskings),
        }
        for (blocking, tasking) in blockings.iter().cartesian_product(&taskings) {
            all.push(Configuration {
                sweep: blocking.sweep,
                block_rows: blocking.shape.rows,
                block_columns: blocking.shape.columns,
                block_values: blocking.values,
                format: blocking.format,
                exec: tasking.exec,
                threads: tasking.threads as usize,
                task_length: tasking.task_length,
                job_tasks: tasking.job_tasks,
                group_slices: profile.region.group_slices,
                partition_bytes: profile.partitioned.as_ref().map_or(0, |it| it.room),
                selects_at_once: profile.region.selects_at_once,
            });
        }
    }
    all.dedup();
    all
}

/// The rows or columns that a block may have along the sweep.
fn block_lengths(profile: &PassProfile) -> impl Iterator<Item = u64> {
    let (mut longest, growth) = match &profile.cluster {
        // One is enough to be told that a pass cannot go there.
        Some(OnCluster { obstacle: Some(_), .. }) => (1, 2),
        Some(_) => (LONGEST_BLOCK, 4),
        None if profile.kernels.scans > 0 => (LONGEST_BLOCK, 2),
        None => (LONGEST_STEP, 8),
    };
    longest = longest.min(profile.region.longest_run());
    if let Some(streamed) = &profile.streamed {
        longest = longest.min(streamed.sequence.batch_rows);
    }
    successors(Some(1), move |&length| (length < longest).then_some(growth * length))
}

/// The ways to cut blocks that are so long along the sweep.
fn add_blockings(space: &Space<'_>, profile: &PassProfile, length: u64, all: &mut Vec<Blocking>) {
    let PassProfile { region, kernels, .. } = profile;
    let rows = length.min(region.rows);
    let columns = region.columns.max(1);
    let can_cut_both = kernels.scans > 0 && !kernels.holds_block && profile.streamed.is_none();
    let must_cut_both = profile.reads().any(|read| read.is_held)
        || space.placement.constraints.has(Constraint::Sweep(Sweep::Panels));
    let whole = region.axis().sweep();
    let sweep = if can_cut_both && must_cut_both { Sweep::Panels } else { whole };
    let dense = |sweep, rows: u64, columns: u64| Blocking {
        sweep,
        format: profile.streamed.map_or(Format::Dense, |streamed| streamed.sequence.format),
        shape: BlockShape { rows, columns },
        values: rows.saturating_mul(columns),
    };
    if region.by_rows {
        all.push(dense(sweep, rows, columns));
        for width in PANEL_COLUMNS {
            if can_cut_both && rows * width <= LONGEST_BLOCK && region.cuts_band(width) {
                all.push(dense(Sweep::Panels, rows, width));
            }
        }
    } else {
        let some_rows = (USUAL_BLOCK_VALUES / length).min(length * length).max(LEAST_BLOCK_ROWS);
        let rows = if kernels.holds_block { region.rows } else { some_rows.min(region.rows) };
        let columns = length.min(region.longest_run());
        all.push(dense(sweep, rows, columns));
        // To hold all the rows of a file would mean reading those of weight 0 too.
        let is_at_hand =
            profile.reads().all(|read| read.kind != Kind::Stack || !read.storage.is_buffered());
        let can_fold_at_once = profile.states.bands.iter().any(|band| band.at_once.count > 0.0);
        if can_fold_at_once && is_at_hand && rows < region.rows {
            all.push(dense(sweep, region.rows, columns));
        }
    }
    // One is enough to be told that a pass cannot be sparse.
    if let Some(sparse) = &profile.sparse
        && (sparse.obstacle.is_none() || length == 1)
    {
        let shape = BlockShape { rows, columns };
        let expected = (2.0 * sparse.density).min(1.0) * rows as f64 * columns as f64;
        let values = least_sparse_room(profile, shape).max(expected as u64);
        all.push(Blocking { sweep: whole, format: Format::Sparse, shape, values });
    }
}

/// A sparse block has room for the longest stored row, or for all of the dense rows that are converted at once.
fn least_sparse_room(profile: &PassProfile, shape: BlockShape) -> u64 {
    for read in profile.reads() {
        if let Order::SparseRows(longest) = read.storage.order {
            return longest.max(1);
        }
    }
    BlockShape::to_fill(shape.rows, shape.columns, Order::AdjacentRows, Format::Sparse).rows
        * shape.columns
}

fn add_taskings(
    space: &Space<'_>,
    profile: &PassProfile,
    block_length: u64,
    all: &mut Vec<Tasking>,
) {
    let constraints = space.placement.constraints;
    let tasking = |exec, threads: u64| {
        let (task_length, most_threads) = match (&profile.streamed, &profile.partitioned) {
            (Some(streamed), _) => (ONE_LEAF, streamed.sequence.most_threads as u64),
            (None, Some(partitioned)) => (ONE_LEAF, partitioned.count),
            (None, None) => {
                let length = task_length(profile, block_length, threads);
                (length, profile.region.pieces(length))
            }
        };
        Tasking { exec, threads: most_threads.clamp(1, threads), task_length, job_tasks: 0 }
    };
    if constraints.allow_exec(Exec::Threads) {
        // With many threads and little memory, fewer threads may fit where all do not.
        let fewer = |&threads: &u64| (threads > 2).then(|| threads.div_ceil(2));
        let pools = successors(Some(space.problem.threads as u64), fewer);
        all.extend(pools.map(|threads| tasking(Exec::Threads, threads)));
    }
    if constraints.allow_exec(Exec::Serial) || profile.kernels.scans == 0 {
        all.push(tasking(Exec::Serial, 1));
    }
}

/// Each length of a task, with all tasks in one job and with as many as fit the budget. The driver waits for
/// all the states of a job, so it cuts a pass into as few jobs as it can.
fn add_cluster_taskings(
    space: &Space<'_>,
    profile: &PassProfile,
    cluster: &OnCluster,
    block_length: u64,
    all: &mut Vec<Tasking>,
) {
    let region = &profile.region;
    let longest = region.longest_run();
    let slots = cluster.profile.slots();
    let room = (space.placement.budget / 1024 * 1024) as f64 - profile.resident_bytes - ROUND_BYTES;
    let shortest = shortest_task(profile).max(block_length);
    for task_length in successors(Some(shortest), |&length| (length < longest).then(|| 2 * length))
    {
        let fills_tile = task_length.saturating_mul(region.length_across()) >= TILE_VALUES as u64;
        if !fills_tile && task_length < longest {
            continue;
        }
        let in_jobs_of = |job_tasks: u64| Tasking {
            exec: Exec::Cluster,
            threads: job_tasks.min(slots),
            task_length,
            job_tasks,
        };
        let tasks = region.pieces(task_length).max(1);
        all.push(in_jobs_of(tasks));
        if cluster.obstacle.is_some() {
            return;
        }
        let driver = DriverBytes::of(profile, cluster, task_length);
        let allowed = cluster.profile.most_job_bytes as f64 / cluster.answer_bytes(task_length);
        let most = ((room - driver.fixed) / driver.of_task).min(allowed) as u64;
        let cores = u64::from(cluster.profile.cores);
        let fitting = if most < slots { most.max(cores) } else { most / slots * slots };
        if most < tasks && fitting < tasks {
            all.push(in_jobs_of(fitting));
        }
        // An executor that leaves cores idle holds less.
        let few = successors(Some(1), |&count| Some(2 * count));
        all.extend(few.take_while(|&count| count < cores.min(tasks)).map(in_jobs_of));
    }
}

/// A task never splits a leaf.
fn shortest_task(profile: &PassProfile) -> u64 {
    let PassProfile { region, states, .. } = profile;
    if !region.by_rows {
        return if states.reducers.count() > 0 { LEAF_COLUMNS as u64 } else { 1 };
    }
    let all_rows = region.rows.next_power_of_two();
    let leaves = states
        .all_bands()
        .map(|band| if band.whole.count > 0.0 { all_rows } else { band.longest_leaf });
    leaves.max().unwrap_or(1)
}

fn task_length(profile: &PassProfile, block_length: u64, threads: u64) -> u64 {
    let region = &profile.region;
    let mut length = block_length.max(shortest_task(profile));
    while length.saturating_mul(region.length_across().max(1)) < TASK_VALUES
        && region.pieces(2 * length) >= TASKS_PER_THREAD * threads
    {
        length *= 2;
    }
    length
}
