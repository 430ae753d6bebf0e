//! The choices that hold for a whole plan.

use serde::{Deserialize, Serialize};

use crate::{Axis, Format, Location, NodeId};

/// What the outer enumeration picks, before the passes are searched.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Strategy {
    /// The inputs that get a copy.
    pub caches: Vec<Caching>,
    /// Kept values of this many bytes or more go to temporary files.
    pub spills_from: Option<u64>,
    /// Whether aggregates that can select in rounds do so, in place of holding their rows.
    pub selects_in_rounds: bool,
    /// Whether a pass by rows reads large `per_column` inputs where they lie, in place of holding a copy.
    pub reads_in_place: bool,
    /// If the executors of a cluster keep a copy of the inputs, the axis along which it is cut.
    pub cluster_copy: Option<Axis>,
}

/// How much of an input is copied, where to and in which format.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caching {
    /// The input.
    pub node: NodeId,
    /// How much of it, from its start. With 0 and the sparse format, each pass converts what it reads.
    pub eighths: u8,
    /// Where the copy is.
    pub location: Location,
    /// For a sparse copy, the share of values that are expected not to be 0.
    pub density: Option<f64>,
}

impl Caching {
    /// The format of the copy.
    pub fn format(&self) -> Format {
        if self.density.is_some() { Format::Sparse } else { Format::Dense }
    }
}

/// A copy of an input. It is filled before the first node that reads it, and stays to the end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cache {
    /// What was chosen.
    pub caching: Caching,
    /// The first rows, which it has.
    pub rows: u64,
    /// The first columns of each band, which it has.
    pub bands: Vec<u64>,
    /// Its room for values. A sparse one takes rows until that is full.
    pub values: u64,
    /// Its size.
    pub bytes: u64,
    /// How many threads fill it.
    pub threads: usize,
    /// The time to fill it.
    pub seconds: f64,
    /// The bytes that are read from files to fill it.
    pub bytes_read: u64,
}
