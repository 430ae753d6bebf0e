//! The copies of values that a plan makes, moves and releases.

use serde::{Deserialize, Serialize};

use crate::{Axis, ClusterCopy, Format, Location, NodeId};

/// One copy of an input, by its properties.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caching {
    /// The input. On the cluster, the other large inputs along the cut go with it.
    pub node: NodeId,
    /// How much of it, from its start.
    pub eighths: u8,
    /// How its values are encoded.
    pub format: Format,
    /// Where it is.
    pub location: Location,
    /// The axis along which it is cut into blocks. Without one, each band is one array.
    pub cut: Option<Axis>,
}

impl Caching {
    /// All of an input, dense and in memory.
    pub(crate) fn whole(node: NodeId) -> Self {
        Self { node, eighths: 8, format: Format::Dense, location: Location::Memory, cut: None }
    }

    pub(crate) fn is_prefix(&self) -> bool {
        self.eighths < 8
    }
}

/// A copy of an input in this process, with its size.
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

/// Work that gives a value a copy with other properties.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Fills a cache.
    Cache(Cache),
    /// Has the executors of the cluster keep a copy.
    ClusterCopy(ClusterCopy),
    /// Spills a kept value, or loads one that was spilled.
    Move {
        /// The value.
        node: NodeId,
        /// Its size.
        bytes: u64,
        /// Where it goes.
        to: Location,
    },
}

/// The stack that passes may take in the sparse format.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct SparseStack {
    pub node: NodeId,
    /// The share of its values that are expected not to be 0.
    pub density: f64,
}
