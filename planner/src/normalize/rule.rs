//! What a rule of normalization is. Each is a file, and an entry in the normalizer's `RULES`.

use crate::{Graph, NodeId, Op};

/// A rule looks at a node that is about to be added, and may give a simpler one in its place.
pub(super) type Rule = fn(&Graph, &Op, &[NodeId]) -> Option<Simpler>;

pub(super) enum Simpler {
    /// A node that the graph has already.
    Existing(NodeId),
    /// Another operator and its operands, to which the rules apply again.
    New(Op, Vec<NodeId>),
}
