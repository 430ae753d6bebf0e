//! What the planner and the runtime must agree on for a pass whose groups are partitioned.
//!
//! The sweep of such a pass folds no aggregate by groups. It writes their rows to disk, as *records* in
//! partitions that each have a range of the groups. Each partition is then finished by itself.

use crate::{Action, Graph, Instruction, Kind, NodeId, Op, Schedule};

/// The values that are folded at once when a partition is finished, unless one row has more.
pub const GATHERED_VALUES: usize = 2048;
/// What a thread that finishes partitions holds beside its room: a chunk, those values, and results.
pub(crate) const FINISHING_BYTES: u64 = 320 << 10;

const LEAST_PARTITIONS: u64 = 8;
const MOST_PARTITIONS: u64 = 256;
const LEAST_CHUNK_BYTES: u64 = 512;
/// Smaller chunks take longer to write than to fill, and larger ones gain nothing.
const USUAL_CHUNK_BYTES: u64 = 8 << 10;
const MOST_CHUNK_BYTES: u64 = 64 << 10;
/// What a partition holds beside its chunk while it is written.
const PARTITION_BYTES: u64 = 128;

/// How records are cut into partitions.
#[derive(Debug, Clone, Copy)]
pub struct Fanout {
    /// The most partitions.
    pub partitions: u64,
    /// What each of them writes at once.
    pub chunk_bytes: u64,
}

impl Fanout {
    /// One that takes about `room` bytes.
    pub fn within(room: u64) -> Self {
        let partitions = (room / USUAL_CHUNK_BYTES).clamp(LEAST_PARTITIONS, MOST_PARTITIONS);
        let chunk_bytes = (room / partitions).saturating_sub(PARTITION_BYTES);
        Self { partitions, chunk_bytes: chunk_bytes.clamp(LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES) }
    }

    /// The same chunks in as many partitions as have room, to cut one partition again.
    pub fn again(self, room: u64) -> Self {
        let partitions = room / (self.chunk_bytes + PARTITION_BYTES);
        Self { partitions: partitions.clamp(2, MOST_PARTITIONS), ..self }
    }

    /// The groups of each partition: a power of two, so that a shift finds the partition of a group.
    pub fn span(self, groups: u64) -> u64 {
        groups.div_ceil(self.partitions).next_power_of_two()
    }

    /// What it holds while records are written.
    pub(crate) fn bytes(self) -> u64 {
        self.partitions * (self.chunk_bytes + PARTITION_BYTES)
    }
}

impl Instruction {
    /// Whether it feeds an aggregate by groups that only the end of the sweep finishes.
    pub fn can_be_partitioned(&self, graph: &Graph) -> bool {
        matches!(self.action, Action::Aggregate { is_along: false, .. })
            && matches!(graph[self.node].op, Op::AcrossRows { is_grouped: true, .. })
    }

    fn operand_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.operands.iter().map(|operand| operand.node)
    }
}

impl Schedule {
    /// The instructions that can be partitioned, in sets that share their records.
    pub fn partitioned_sets(&self, graph: &Graph) -> Vec<Vec<&Instruction>> {
        // A scalar is delivered to a register, which only its own aggregate is given.
        let can_share = |one: &Instruction, other: &Instruction| {
            graph[one.node].kind != Kind::Scalar
                && graph.groups(one.node) == graph.groups(other.node)
                && one.operand_nodes().eq(other.operand_nodes())
        };
        let mut sets: Vec<Vec<&Instruction>> = Vec::new();
        for instruction in self.instructions().filter(|it| it.can_be_partitioned(graph)) {
            match sets.iter_mut().find(|set| can_share(set[0], instruction)) {
                Some(set) => set.push(instruction),
                None => sets.push(vec![instruction]),
            }
        }
        sets
    }
}
