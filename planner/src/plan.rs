//! What the search returns. All of it is plain data.

use serde::{Deserialize, Serialize};

use crate::{
    Axis, Cache, Caching, Change, ClusterProfile, Constraints, Dispatch, Domain, Exec, Format,
    Graph, Location, NodeId, Order, Pack, PlannedBuffer, Regime, Schedule, Statistics, Sweep,
    copies::SparseStack, pins::Pin,
};

/// How to run a graph.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// What is computed.
    pub graph: Graph,
    /// What it was planned for.
    pub statistics: Statistics,
    /// The most bytes that it was allowed.
    pub budget: u64,
    /// The name of the machine profile that priced it.
    pub profile: String,
    /// What narrowed the search.
    pub constraints: Constraints,
    /// The decisions that made it, and the stack that they could take as sparse.
    pub(crate) pins: Vec<Pin>,
    pub(crate) sparse: Option<SparseStack>,
    /// The time of the staging that comes first, if the statistics have one.
    pub staging_seconds: f64,
    /// The time of the finishing that comes last, if they have one.
    pub finishing_seconds: f64,
    /// The work that makes or moves a copy.
    pub conversions: Vec<Conversion>,
    /// The cluster that it could use.
    pub cluster: Option<ClusterProfile>,
    /// Every pass and step, those of a loop's body once.
    pub nodes: Vec<PlanNode>,
    /// The order in which they run.
    pub work: Vec<Work>,
    /// The estimates for all of it.
    pub cost: Cost,
    /// How it was found.
    pub search: Search,
}

impl Plan {
    /// The nodes that scan a stack. The others are steps, which work on vectors alone.
    pub fn passes(&self) -> impl Iterator<Item = &PlanNode> {
        self.nodes.iter().filter(|node| node.schedule.scans_stack())
    }

    /// Every loop, each before those inside it.
    pub fn loops(&self) -> Vec<&Loop> {
        let mut loops = Vec::new();
        let mut pending = Vec::from_iter(self.work.iter().rev());
        while let Some(work) = pending.pop() {
            match work {
                Work::Loop(found) => {
                    loops.push(found);
                    pending.extend(found.body.iter().rev());
                }
                Work::Tensors(sweep) => {
                    pending.extend(sweep.classes.iter().flat_map(|class| &class.body).rev())
                }
                _ => {}
            }
        }
        loops
    }

    /// The classes of its sweep by tensors, if it has one.
    pub fn tensor_classes(&self) -> &[TensorClass] {
        let sweep = self.work.iter().find_map(|work| match work {
            Work::Tensors(sweep) => Some(&sweep.classes[..]),
            _ => None,
        });
        sweep.unwrap_or_default()
    }

    /// The estimates for its staging, which are 0 without one.
    pub(crate) fn staging_cost(&self) -> Cost {
        self.statistics.staging.as_ref().map_or_else(Cost::default, |staging| Cost {
            seconds: self.staging_seconds,
            peak_bytes: staging.peak_bytes,
            bytes_read: staging.source.bytes,
        })
    }

    /// The estimates for its finishing, which are 0 without one.
    pub(crate) fn finishing_cost(&self) -> Cost {
        self.statistics.finishing.as_ref().map_or_else(Cost::default, |finishing| Cost {
            seconds: self.finishing_seconds,
            peak_bytes: finishing.peak_bytes,
            bytes_read: finishing.bytes_read,
        })
    }

    /// Whether a pass takes its stack as sparse though it is stored dense, or the other way round.
    pub(crate) fn changes_format(&self, pass: &PlanNode) -> bool {
        let is_sparse = self
            .statistics
            .inputs
            .values()
            .any(|input| matches!(input.order, Order::SparseRows(_)));
        pass.schedule.scans_stack() && is_sparse != (pass.configuration.format == Format::Sparse)
    }

    /// Whether a rewrite or a change of format may round otherwise than another plan would.
    pub fn may_change_rounding(&self) -> bool {
        self.graph.rewrite.is_some()
            || self.statistics.is_of_cores()
            || self.passes().any(|it| self.changes_format(it))
    }
}

/// One thing that a plan does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// The plan node with this id.
    Node(usize),
    /// A loop.
    Loop(Loop),
    /// The conversion at this position.
    Convert(usize),
    /// Frees a copy of an input.
    Release(Caching),
    /// A sweep by tensors.
    Tensors(TensorSweep),
}

/// Work that is done on one [`Pack`] after the other, since no value crosses from one tensor to another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorSweep {
    /// Its packs, by how they are worked on.
    pub classes: Vec<TensorClass>,
    /// The copies that nothing needs after it.
    pub releases: Vec<NodeId>,
}

/// The packs of one band that have the same plan.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorClass {
    /// Its position in its sweep.
    pub id: usize,
    /// The packs, in the order in which they are started.
    pub packs: Vec<Pack>,
    /// How they are worked on.
    pub regime: Regime,
    /// The inputs that a pack holds, at the size of the widest.
    pub held: Vec<Cache>,
    /// The work on one pack.
    pub body: Vec<Work>,
    /// The estimates for all of its packs.
    pub cost: Cost,
}

/// Work that makes or moves a copy, with its estimates.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conversion {
    /// What it does.
    pub change: Change,
    /// What that takes.
    pub cost: Cost,
}

/// A body that runs again and again, and ends in the state in which it starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Loop {
    /// Its node in the graph.
    pub node: NodeId,
    /// One iteration.
    pub body: Vec<Work>,
    /// How many iterations it is priced at.
    pub iterations: u64,
    /// Whether that number is a guess, since the data decide when it ends.
    pub is_estimate: bool,
    /// The values that it carries, as they are at its head and at its end.
    pub carries: Vec<Stored>,
    /// The copies that nothing needs after it.
    pub releases: Vec<NodeId>,
    /// The invariants that each iteration computes again from the inputs, so that they take no memory.
    pub recomputes: Vec<NodeId>,
    /// The time of its first iteration, with the conversions just before it.
    pub first_seconds: f64,
    /// The time of each later one.
    pub steady_seconds: f64,
}

/// One sweep over the data, and one round of the coordinator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlanNode {
    /// Its position in the plan.
    pub id: usize,
    /// The plan nodes whose results it reads.
    pub children: Vec<usize>,
    /// The columns that it sweeps.
    pub domain: Domain,
    /// The axis that is cut into tasks.
    pub axis: Axis,
    /// The graph nodes that it was chosen for.
    pub targets: Vec<NodeId>,
    /// The graph nodes that it computes.
    pub computes: Vec<NodeId>,
    /// How it sweeps.
    pub configuration: Configuration,
    /// The copies that it reads.
    pub reads: Vec<Stored>,
    /// Those of them that are of low rank, and that it makes dense tile by tile.
    pub densifies: Vec<Densifying>,
    /// The copies that it leaves for later nodes.
    pub keeps: Vec<Stored>,
    /// The copies that nothing needs after it.
    pub releases: Vec<NodeId>,
    /// Its kernel calls.
    pub schedule: Schedule,
    /// The memory that it takes, beside the copies that are kept.
    pub buffers: Vec<PlannedBuffer>,
    /// The caches that it reads. It reads any other input from its source.
    pub cached: Vec<Caching>,
    /// How it goes to the cluster, if it does.
    pub dispatch: Option<Dispatch>,
    /// Its estimates, for one run.
    pub cost: Cost,
    /// How often it is expected to run.
    pub runs: f64,
    /// How often one run goes through its blocks: once for each slice of the groups and round of a selection.
    pub sweeps: f64,
    /// What it writes to partitions.
    pub partitioned_bytes: u64,
}

/// The conversion of a low-rank input within a pass.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Densifying {
    /// The input.
    pub node: NodeId,
    /// How much of the pass's time that takes.
    pub seconds: f64,
}

/// A stored copy of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stored {
    /// The value.
    pub node: NodeId,
    /// Its size.
    pub bytes: u64,
    /// How it is stored.
    pub properties: Properties,
}

/// The interesting properties of a stored copy: those that change the cost of reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Properties {
    /// How many values lie side by side, on average.
    pub block: u64,
    /// How they are encoded.
    pub format: Format,
    /// Where they are.
    pub location: Location,
}

/// How a plan node sweeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Configuration {
    /// How blocks follow each other.
    pub sweep: Sweep,
    /// The rows that are read at once.
    pub block_rows: u64,
    /// The columns that are read at once.
    pub block_columns: u64,
    /// The most values of a block. A sparse one has fewer rows if they do not fit.
    pub block_values: u64,
    /// How blocks are encoded.
    pub format: Format,
    /// Where tasks run.
    pub exec: Exec,
    /// How many tasks run at once.
    pub threads: usize,
    /// The rows or columns of one task: a power of two, and a whole number of leaves and blocks.
    pub task_length: u64,
    /// On the cluster, the tasks of one job. Otherwise 0.
    pub job_tasks: u64,
    /// It runs once for each of so many slices of the groups, if they do not fit at once.
    pub group_slices: u64,
    /// If its groups are partitioned, the room of each thread that finishes partitions. Otherwise 0.
    pub partition_bytes: u64,
    /// Whether a selection within long rows has the room to take them only once.
    pub selects_at_once: bool,
}

/// Estimates for a plan or one of its nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cost {
    /// The time that it takes.
    pub seconds: f64,
    /// An upper bound on the bytes that it holds at once.
    pub peak_bytes: u64,
    /// The bytes that it reads from files.
    pub bytes_read: u64,
}

/// What the search did. A candidate is one pass in one configuration.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Search {
    /// Whether the plan was pinned, so that nothing was searched.
    pub is_pinned: bool,
    /// Whether it keeps the decisions that were made for earlier inputs.
    pub is_kept: bool,
    /// Whether the fastest plan in the space was found.
    pub optimal: bool,
    /// The estimates for that plan, if this one is nearly as fast in less memory.
    pub fastest: Option<Cost>,
    /// No plan in the space takes fewer seconds than this.
    pub lower_bound: f64,
    /// The candidates that were looked at.
    pub enumerated: u64,
    /// Those that a validity check rejected.
    pub invalid: u64,
    /// Those that lost to another.
    pub dominated: u64,
    /// The time that the search took.
    pub seconds: f64,
    /// What each check rejected.
    pub rejections: Vec<Rejection>,
}

/// The candidates of one sweep that one validity check rejected.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejection {
    /// The name of the check.
    pub check: String,
    /// How many there were.
    pub count: u64,
    /// The most promising of them.
    pub example: Configuration,
    /// The first few aggregates that it would have computed.
    pub aggregates: Vec<String>,
    /// Why it is not valid.
    pub reason: String,
}
