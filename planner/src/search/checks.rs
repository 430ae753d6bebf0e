//! The validity checks. To add one, write its two functions and list it in [`CHECKS`].

use super::{
    cluster,
    load::Load,
    memory::Footprint,
    space::Space,
    sparse::{Obstacle, Sparse},
    streamed,
};
use crate::{Axis, Bytes, Configuration, Constraint, Count, Exec, Format, geometry::LANES};

/// One pass in one configuration.
pub(super) struct Candidate<'c> {
    pub space: &'c Space<'c>,
    pub load: &'c Load,
    pub configuration: Configuration,
    pub footprint: Footprint,
}

pub(super) struct Check {
    pub name: &'static str,
    pub rejects: fn(&Candidate<'_>) -> bool,
    /// Apart from `rejects`, because few of the rejected candidates are ever shown.
    pub reason: fn(&Candidate<'_>) -> String,
}

pub(super) const MEMORY: &str = "memory";

pub(super) const CHECKS: [Check; 10] = [
    Check { name: "format", rejects: is_not_array_on_cluster, reason: why_array },
    Check { name: "format", rejects: cannot_take_format, reason: why_not_format },
    Check { name: "rescan", rejects: reads_stream_again, reason: why_once },
    Check { name: "carried value", rejects: changes_carried_value, reason: why_carried },
    Check { name: "exec type", rejects: has_nothing_to_share, reason: why_one_thread },
    Check { name: "exec type", rejects: cannot_leave_process, reason: why_in_process },
    Check { name: "block size", rejects: splits_lanes, reason: why_lanes },
    Check { name: "block size", rejects: cuts_unlike_copy, reason: why_unlike_copy },
    Check { name: MEMORY, rejects: exceeds_budget, reason: why_too_large },
    Check { name: MEMORY, rejects: exceeds_cluster, reason: why_too_large_there },
];

impl Candidate<'_> {
    fn sparse(&self) -> Option<&Sparse> {
        self.load.sparse.as_ref().filter(|_| self.configuration.format == Format::Sparse)
    }
}

fn is_not_array_on_cluster(Candidate { configuration, .. }: &Candidate<'_>) -> bool {
    configuration.exec == Exec::Cluster && configuration.format != Format::Dense
}

fn why_array(Candidate { configuration, .. }: &Candidate<'_>) -> String {
    format!(
        "executors read ranges of dense arrays, and cannot take {} blocks",
        configuration.format
    )
}

fn cannot_take_format(candidate: &Candidate<'_>) -> bool {
    candidate.sparse().is_some_and(|sparse| sparse.obstacle.is_some())
        || candidate.load.streamed.is_some_and(|streamed| streamed.obstacle.is_some())
}

fn why_not_format(candidate: &Candidate<'_>) -> String {
    let format = candidate.configuration.format;
    match candidate.load.streamed.and_then(|streamed| streamed.obstacle) {
        Some(streamed::Obstacle::ByColumns) => format!("{format} cannot be swept by columns"),
        Some(streamed::Obstacle::NeedsCount(id)) => {
            format!(
                "`{}` needs the number of rows, which {format} does not tell",
                candidate.space.graph.label(id)
            )
        }
        None => why_not_sparse(candidate),
    }
}

fn reads_stream_again(Candidate { load, .. }: &Candidate<'_>) -> bool {
    load.streamed.is_some_and(|it| it.sequence.is_once && it.needed_again.is_some())
}

fn why_once(Candidate { space, load, .. }: &Candidate<'_>) -> String {
    let input = load.streamed.and_then(|it| it.needed_again).map(|id| space.graph.label(id));
    format!(
        "`{}` is needed again, and is a stream that can be read once",
        input.unwrap_or_default()
    )
}

fn why_not_sparse(candidate: &Candidate<'_>) -> String {
    match candidate.sparse().and_then(|sparse| sparse.obstacle) {
        Some(Obstacle::ByColumns) => "sparse rows cannot be swept by columns".into(),
        Some(Obstacle::Spilled) => "sparse rows need their per_column values in memory".into(),
        Some(Obstacle::Node(id)) => {
            format!("`{}` needs every value, zeros too", candidate.space.graph.label(id))
        }
        Some(Obstacle::Source) | None => {
            "only a first stack of floats of one dtype can be made sparse".into()
        }
    }
}

/// A carried value has one size, so it is in the same place at both ends. Only its format can differ.
fn changes_carried_value(candidate: &Candidate<'_>) -> bool {
    candidate.sparse().is_some_and(|sparse| sparse.carries.is_some())
}

fn why_carried(candidate: &Candidate<'_>) -> String {
    let carried = candidate.sparse().and_then(|sparse| sparse.carries);
    let label = carried.map(|id| candidate.space.graph.label(id)).unwrap_or_default();
    format!("`{label}` would be left sparse, but is dense at the head of its loop")
}

/// A single task goes to the pool only if a constraint leaves it no other place.
fn has_nothing_to_share(Candidate { space, configuration, .. }: &Candidate<'_>) -> bool {
    let is_demanded = || {
        space.setting.constraints.has(Constraint::Exec(Exec::Threads)) && space.problem.threads > 1
    };
    configuration.exec == Exec::Threads && configuration.threads == 1 && !is_demanded()
}

fn why_one_thread(Candidate { space, load, .. }: &Candidate<'_>) -> String {
    match load.by_rows {
        _ if space.problem.threads == 1 => "the runtime has one thread".into(),
        _ if load.streamed.is_some() => "its source is decoded by one thread".into(),
        true => format!(
            "its {} are one task, since a block or a leaf of a sum is never split",
            Count(load.rows).of("row")
        ),
        false => format!("its {} are one task", Count(load.columns).of("column")),
    }
}

fn cannot_leave_process(Candidate { load, .. }: &Candidate<'_>) -> bool {
    load.cluster.as_ref().is_some_and(|it| it.obstacle.is_some())
}

fn why_in_process(Candidate { space, load, .. }: &Candidate<'_>) -> String {
    match load.cluster.as_ref().and_then(|it| it.obstacle) {
        Some(cluster::Obstacle::HostFunction(id)) => format!(
            "the aggregator of `{}` is registered only in this process",
            space.graph.label(id)
        ),
        Some(cluster::Obstacle::HostSource(id)) => format!(
            "`{}` exists only in this process; executors read checkpoints and arrays in files",
            space.graph.label(id)
        ),
        Some(cluster::Obstacle::OneTask) | None => {
            "an aggregate needs all the rows in one task, so executors cannot share them".into()
        }
    }
}

/// What is small is sent with each task, and so matches any.
fn cuts_unlike_copy(Candidate { load, configuration, .. }: &Candidate<'_>) -> bool {
    load.cluster.as_ref().and_then(|it| it.copy).is_some_and(|(_, axis, length)| {
        let longest = load.lengths().max().unwrap_or(0);
        (axis == Axis::Rows, length.min(longest))
            != (load.by_rows, configuration.task_length.min(longest))
    })
}

fn why_unlike_copy(Candidate { space, load, configuration, .. }: &Candidate<'_>) -> String {
    let (id, axis, length) =
        load.cluster.as_ref().and_then(|it| it.copy).expect("it reads the copy");
    let (label, own) =
        (space.graph.label(id), if load.by_rows { Axis::Rows } else { Axis::Columns });
    format!(
        "`{label}` is on the cluster in blocks of {} {axis}, and tasks take {own} {} at a time",
        Count(length),
        Count(configuration.task_length)
    )
}

fn splits_lanes(Candidate { load, configuration, .. }: &Candidate<'_>) -> bool {
    let columns = configuration.block_columns;
    load.reducers != [0, 0]
        && columns < LANES as u64
        && load.bands.iter().any(|band| band.width > columns)
}

fn why_lanes(_: &Candidate<'_>) -> String {
    format!("a reduction within a row takes {LANES} columns at a time, which fixes its order")
}

fn exceeds_budget(Candidate { space, footprint, .. }: &Candidate<'_>) -> bool {
    footprint.peak() > space.setting.budget
}

fn why_too_large(Candidate { space, load, footprint, .. }: &Candidate<'_>) -> String {
    let partials = if load.cluster.is_some() { "tasks and their states" } else { "accumulators" };
    let parts = [
        ("kept values", footprint.resident),
        ("read buffers", footprint.buffers * footprint.threads),
        (partials, footprint.accumulators * footprint.threads + footprint.partials),
        ("scratch space", footprint.scratch * footprint.threads),
    ];
    let (largest, bytes) = parts.into_iter().fold(parts[0], |a, b| if b.1 > a.1 { b } else { a });
    format!(
        "it needs {}, of which {} for {largest}, and the budget is {}",
        Bytes(footprint.peak()),
        Bytes(bytes as u64),
        Bytes(space.setting.budget)
    )
}

fn exceeds_cluster(Candidate { space, load, configuration, footprint }: &Candidate<'_>) -> bool {
    footprint.executor > space.setting.budget as f64
        || load.cluster.as_ref().is_some_and(|it| it.oversized(configuration).is_some())
}

fn why_too_large_there(
    Candidate { space, load, configuration, footprint }: &Candidate<'_>,
) -> String {
    match load.cluster.as_ref().and_then(|it| it.oversized(configuration)) {
        Some((bytes, most)) => format!(
            "it sends {} at once, and the cluster takes {}",
            Bytes(bytes as u64),
            Bytes(most)
        ),
        None => format!(
            "an executor needs {}, and the budget is {}",
            Bytes(footprint.executor as u64),
            Bytes(space.setting.budget)
        ),
    }
}
