//! What the search returns. All of it is plain data.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Constraints, Domain, Graph, Kind, NodeId, Schedule, Statistics};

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
    /// What narrowed the search.
    pub constraints: Constraints,
    /// The work, in the order in which it runs.
    pub nodes: Vec<PlanNode>,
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
    /// The graph nodes that it computes.
    pub computes: Vec<NodeId>,
    /// How it sweeps.
    pub configuration: Configuration,
    /// The copies that it reads.
    pub reads: Vec<Stored>,
    /// The copies that it leaves for later nodes.
    pub keeps: Vec<Stored>,
    /// The copies that nothing needs after it.
    pub releases: Vec<NodeId>,
    /// Its kernel calls.
    pub schedule: Schedule,
    /// Its estimates.
    pub cost: Cost,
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
    /// The axis that is cut into tasks.
    pub sweep: Sweep,
    /// The rows that are read at once.
    pub block_rows: u64,
    /// The columns that are read at once.
    pub block_columns: u64,
    /// How blocks are encoded.
    pub format: Format,
    /// Where tasks run.
    pub exec: Exec,
    /// How many tasks run at once.
    pub threads: usize,
    /// The rows or columns of one task: a power of two, and a whole number of leaves and blocks.
    pub task_length: u64,
}

impl Configuration {
    /// The values that are read at once.
    pub fn block(&self) -> u64 {
        self.block_rows.saturating_mul(self.block_columns)
    }
}

macro_rules! choices {
    ($($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident $name:literal,)* })*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum $enum {
            $($(#[$doc])* $variant,)*
        }

        impl fmt::Display for $enum {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }
    )*};
}

choices! {
    /// The axis along which a pass moves.
    Sweep {
        /// Some whole rows at a time, holding every `per_column` value whole.
        Rows "rows",
        /// Some whole columns at a time, holding every `per_row` value whole.
        Columns "columns",
    }
    /// How values are encoded.
    Format {
        /// Every value is stored.
        Dense "dense",
    }
    /// Where the tasks of a pass run.
    Exec {
        /// On the thread that runs the plan.
        Serial "serial",
        /// On the runtime's pool.
        Threads "threads",
    }
    /// Where a copy is.
    Location {
        /// In this process.
        Memory "memory",
        /// In files.
        Disk "disk",
    }
}

impl Sweep {
    /// The kind of vector that is finished block by block.
    pub fn along(self) -> Kind {
        match self {
            Self::Rows => Kind::PerRow,
            Self::Columns => Kind::PerColumn,
        }
    }

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Rows => Self::Columns,
            Self::Columns => Self::Rows,
        }
    }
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
    /// Whether no plan in the space is cheaper.
    pub optimal: bool,
    /// No plan in the space takes fewer seconds than this.
    pub lower_bound: f64,
    /// The candidates that were looked at.
    pub enumerated: u64,
    /// Those that a validity check rejected.
    pub invalid: u64,
    /// Those that were valid, and lost to another.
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
    /// The aggregates that it would have computed.
    pub aggregates: Vec<NodeId>,
    /// Why it is not valid.
    pub reason: String,
}
