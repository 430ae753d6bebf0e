//! What a rewrite is told beside the graph.

use crate::NodeId;

/// What a rewrite may know of a job's first stack.
#[derive(Debug, Clone, Copy)]
pub struct Subject {
    /// Its node.
    pub node: NodeId,
    /// Its rows.
    pub rows: u64,
    /// Its columns.
    pub columns: u64,
    /// Whether all its tensors hold floats.
    pub is_of_floats: bool,
}
