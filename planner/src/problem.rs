//! Everything that the search is told. All of it comes from headers, except a sampled density.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    ClusterProfile, ColumnLevel, Constraints, Domain, Factored, Finishing, Format, Graph, Location,
    Machine, NodeId, Number, Order, Sequence, Staging,
};

/// A graph to plan, and the world that it will run in.
#[derive(Debug, Clone)]
pub struct Problem {
    /// The normalized program.
    pub graph: Graph,
    /// The sizes and places of its data.
    pub statistics: Statistics,
    /// What the registry says of its reductions.
    pub catalog: Catalog,
    /// The costs of the machine, for files of this job's size.
    pub machine: Machine,
    /// The most bytes that a plan may hold at once.
    pub budget: u64,
    /// The most threads that a pass may use.
    pub threads: usize,
    /// The cluster that a pass may use.
    pub cluster: Option<ClusterProfile>,
    /// Limits on the search.
    pub constraints: Constraints,
}

/// The sizes and places of a job's data.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    /// The part of the stack that the program works on.
    pub computed: Extent,
    /// The part that is carried.
    pub carried: Extent,
    /// For each input node, how it is stored.
    pub inputs: BTreeMap<NodeId, InputStatistics>,
    /// For each output node, where it goes.
    pub outputs: BTreeMap<NodeId, OutputStatistics>,
    /// What is held for the whole run: headers, and outputs that stay in memory.
    pub resident_bytes: u64,
    /// About what it takes to tell an executor the names, shapes and places of the inputs.
    pub header_bytes: u64,
    /// What is read and stored before the first pass, in place of being read by each.
    pub staging: Option<Staging>,
    /// What is made of the results after the last pass.
    pub finishing: Option<Finishing>,
    /// Whether its outermost loops are saved as they go, so that each must take the whole model at once.
    pub saves_loops: bool,
    /// The rows that have names, for explain.
    pub rows: NamedRows,
}

/// The first rows of a stack whose rows are files or clients of their own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NamedRows {
    /// Those that are named.
    pub first: Vec<NamedRow>,
    /// The number of the others.
    pub more: u64,
}

/// One row that a job takes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NamedRow {
    /// What people know it by, such as its file.
    pub name: String,
    /// The name of each `per_row` input, such as the weights, with its number for this row.
    pub numbers: Vec<(String, Number)>,
}

impl Statistics {
    /// Whether the inputs are the cores that a staging makes of low-rank tensors.
    pub fn is_of_cores(&self) -> bool {
        self.staging.as_ref().is_some_and(|staging| staging.source.format == Format::LowRank)
    }

    /// Whether a survey comes first, and passes then read the table themselves.
    pub fn is_surveyed(&self) -> bool {
        self.staging.as_ref().is_some_and(|staging| staging.is_survey)
    }

    /// The most bytes that the job holds before its first pass or after its last.
    pub fn peak_beside_passes(&self) -> Option<u64> {
        let of_staging = self.staging.as_ref().map(|it| it.peak_bytes);
        of_staging.max(self.finishing.as_ref().map(|it| it.peak_bytes))
    }

    /// The rows and columns of a domain.
    pub fn extent(&self, domain: Domain) -> &Extent {
        match domain {
            Domain::Computed => &self.computed,
            Domain::Carried => &self.carried,
        }
    }
}

/// The size of a stack.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// The number of rows.
    pub rows: u64,
    /// The width of each band: the tensors of one dtype, side by side. None is 0.
    pub bands: Vec<u64>,
    /// The number of values in each tensor, in the order of the columns.
    pub tensors: Vec<u64>,
}

impl Extent {
    /// The number of columns.
    pub fn columns(&self) -> u64 {
        self.bands.iter().sum()
    }

    /// The most columns that one number of a value of this level stands for.
    pub fn longest(&self, level: ColumnLevel) -> u64 {
        match level {
            ColumnLevel::None => self.columns(),
            ColumnLevel::Tensor(_) => self.tensors.iter().copied().max().unwrap_or(0),
            ColumnLevel::Column => 1,
        }
    }
}

/// How an input is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InputStatistics {
    /// Its shape, dtypes and files in a few words, for explain.
    pub summary: String,
    /// Its shape and dtypes, which a pinned plan is tied to. That stores this text, so its spelling is fixed.
    pub shape: String,
    /// The share of its values that are not 0, if it could be made sparse and was sampled.
    pub density: Option<f64>,
    /// Its source, if that is read in order and its rows are only an estimate.
    pub sequence: Option<Sequence>,
    /// What it takes to make its values, if some are stored as factors.
    pub factored: Option<Factored>,
    /// Where it is.
    pub location: Location,
    /// Whether it is in files that another process can open.
    pub is_shared: bool,
    /// Which values lie side by side.
    pub order: Order,
    /// The bytes of one value, in each band. A `per_row` input has one band.
    pub value_bytes: Vec<u64>,
    /// The places within its bands at which a row goes on somewhere else.
    pub breaks: u64,
    /// Whether values change dtype or order as they are read.
    pub is_converted: bool,
    /// The share of its files that cannot stay open.
    pub reopened: f64,
    /// What reading it takes beside the work of this machine, if it is behind a reader of the user's.
    pub access: Option<Access>,
}

/// What one read of a remote source takes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// The seconds until its first byte.
    pub latency: f64,
    /// The bytes in a second from then on.
    pub bandwidth: f64,
}

/// Where an output goes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputStatistics {
    /// Its destinations in a few words, for explain.
    pub summary: String,
    /// Its size.
    pub bytes: u64,
    /// The number of files that it is written to.
    pub files: u64,
    /// Whether its values go to a temporary file first.
    pub is_spooled: bool,
}

/// The descriptions of a graph's reductions. The planner knows nothing else of how they work.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    /// For each aggregate across rows, one for each band.
    pub aggregates: BTreeMap<NodeId, Vec<AggregateInfo>>,
    /// For each reduction within rows.
    pub reducers: BTreeMap<NodeId, ReducerInfo>,
}

/// What a reduction within rows says of itself, for the job's sizes.
#[derive(Debug, Clone, PartialEq)]
pub struct ReducerInfo {
    /// Whether the columns of a result can be cut into tasks.
    pub mergeable: bool,
    /// The most columns that it expects to need only once.
    pub columns_at_once: u64,
    /// The further bytes for each column of a row with which it needs longer runs only once too.
    pub bytes_at_once: f64,
    /// Whether it takes sparse rows.
    pub takes_sparse: bool,
    /// A block that cuts rows must be at least so wide.
    pub lanes: u64,
    /// The cost of each value in a sweep by rows, where a vectorized addition costs 1.
    pub operations_by_rows: f64,
    /// The same in a sweep by columns, which is never more.
    pub operations_by_columns: f64,
    /// The cost of starting on one row of a tile.
    pub starting_operations: f64,
    /// The further cost of ending one row of a run.
    pub ending_operations: f64,
    /// What it holds for each row. A run of several leaves holds one more partial result for each
    /// binary digit of their number.
    pub row_bytes: u64,
    /// How many of those bytes it reads and writes for each tile.
    pub folded_bytes: u64,
    /// The bytes of the partial result of one row.
    pub partial_bytes: u64,
    /// The bytes of one column of its packed partners.
    pub partner_bytes: u64,
    /// The bytes of each value of its result, before rounding.
    pub result_bytes: u64,
}

/// What an aggregator says of itself, for one dtype and the job's number of rows.
#[derive(Debug, Clone, PartialEq)]
pub struct AggregateInfo {
    /// Whether partial states can be combined. If not, one aggregator takes every row.
    pub mergeable: bool,
    /// The bytes of one aggregator, at any width.
    pub fixed_bytes: u64,
    /// Its further bytes for each column.
    pub column_bytes: u64,
    /// What it allocates for the length of one call.
    pub scratch_bytes: u64,
    /// The bytes of each value of its result, before rounding.
    pub result_bytes: u64,
    /// Whether it needs no state when it is given all its rows in one tile.
    pub reads_tiles_in_place: bool,
    /// The cost of each input value, where a vectorized addition costs 1.
    pub operations: f64,
    /// Whether one aggregator holds all its groups. The bytes are still those of each.
    pub holds_groups: bool,
    /// Whether it passes over missing values, for which it sorts the rows of each tile.
    pub is_masked: bool,
    /// Whether it takes sparse tiles.
    pub takes_sparse: bool,
    /// Its further bytes for each column if it does, to count the values that are not 0.
    pub sparse_bytes: u64,
    /// Whether it can multiply rows of floats by their factors itself.
    pub takes_factors: bool,
    /// Whether it needs no state for the few rows that one tile of a sweep by columns can have.
    pub folds_at_once: bool,
    /// Whether it is registered only in this process.
    pub is_host_only: bool,
    /// How often it expects to be given its rows.
    pub rounds: u32,
    /// Another aggregator with the same result and less state, which takes more rounds.
    pub in_rounds: Option<Box<AggregateInfo>>,
}
