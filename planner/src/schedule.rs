//! The kernel calls of one plan node, with their operands given registers.
//!
//! A block goes through the stages in order. Each first works on the block's vectors, and then
//! scans its tiles. An aggregate that a scan finishes along the sweep is a vector for the next.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Graph, NodeId};

/// What a plan node does with each block.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schedule {
    /// The stored values of which each block reads its own part.
    pub reads: Vec<NodeId>,
    /// The vectors across the sweep. Every block needs all of each, but perhaps a panel at a time.
    pub holds: Vec<NodeId>,
    /// The work.
    pub stages: Vec<Stage>,
    /// The registers that are as long as a block.
    pub vector_registers: usize,
    /// The registers that are as large as a tile.
    pub tile_registers: usize,
    /// Further ones, which are numbered after those. They have room for each tile of a block, so that a
    /// later scan need not compute it again.
    pub lasting_registers: usize,
    /// The most strips that a chain works in.
    pub strips: usize,
}

/// Work on a block's vectors, and then one scan of its tiles.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stage {
    /// Run once.
    pub on_vectors: Vec<Instruction>,
    /// Run for each tile.
    pub on_tiles: Vec<Instruction>,
}

/// One kernel call.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Instruction {
    /// The graph node that it is for.
    pub node: NodeId,
    /// What it does.
    pub action: Action,
    /// What it reads. The known parameters of a reduction are not among them.
    pub operands: Vec<Operand>,
    /// The register for its result, if a later instruction reads it.
    pub result: Option<usize>,
    /// Its place in a chain of element-wise work, if it can be in one.
    pub link: Option<Link>,
}

/// The place of an instruction in a chain, which takes each strip of values through all its instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Link {
    /// Whether it starts the chain.
    pub is_first: bool,
    /// Whether only the chain reads its result, which then needs no more room than a strip.
    pub is_local: bool,
}

/// A value that an instruction reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operand {
    /// Its graph node.
    pub node: NodeId,
    /// Where it is.
    pub place: Place,
}

/// What an instruction does.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// An element-wise operation.
    Compute,
    /// Feeds an aggregate.
    Aggregate {
        /// Whether it is finished with each block, and not at the end of the sweep.
        is_along: bool,
        /// Whether it takes the whole block at once, in place of tiles.
        is_in_place: bool,
        /// Whether it needs no state, in blocks that have all the rows.
        folds_at_once: bool,
        /// Whether it is the aggregator that takes several rounds, in place of the usual one.
        is_in_rounds: bool,
        /// Whether the operands are a stack and a factor for each row, in place of their product.
        is_scaled: bool,
        /// Whether its result stays for later plan nodes.
        is_kept: bool,
        /// The outputs that are its result as it is, which are rounded from its exact value.
        outputs: Vec<NodeId>,
    },
    /// Writes its operand to an output.
    Write,
    /// Copies its operand for later plan nodes.
    Keep,
}

/// Where an operand is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// Among the scalars that are known.
    Scalar,
    /// At this position of [`Schedule::holds`].
    Held(usize),
    /// At this position of [`Schedule::reads`].
    Read(usize),
    /// In this vector register.
    Vector(usize),
    /// In this tile register.
    Tile(usize),
}

impl Instruction {
    /// Whether it feeds an aggregate.
    pub fn is_aggregate(&self) -> bool {
        matches!(self.action, Action::Aggregate { .. })
    }

    /// Whether it feeds an aggregate that needs no state, in blocks that have all the rows.
    pub fn folds_at_once(&self) -> bool {
        matches!(self.action, Action::Aggregate { folds_at_once: true, .. })
    }

    /// Whether it is in a chain, and only that reads its result.
    pub fn is_local(&self) -> bool {
        self.link.is_some_and(|link| link.is_local)
    }

    /// Whether the next instruction is in the same chain.
    pub(crate) fn is_chained_to(&self, next: &Self) -> bool {
        self.link.is_some() && next.link.is_some_and(|link| !link.is_first)
    }

    /// The output nodes that it writes.
    pub fn outputs(&self) -> &[NodeId] {
        match &self.action {
            Action::Aggregate { outputs, .. } => outputs,
            Action::Write => std::slice::from_ref(&self.node),
            Action::Compute | Action::Keep => &[],
        }
    }
}

impl Schedule {
    /// Every instruction, in order.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.stages.iter().flat_map(|stage| stage.on_vectors.iter().chain(&stage.on_tiles))
    }

    /// Every instruction, in order: those of a chain together, and any other alone.
    pub fn chains(&self) -> impl Iterator<Item = &[Instruction]> {
        let lists = self.stages.iter().flat_map(|stage| [&stage.on_vectors, &stage.on_tiles]);
        lists.flat_map(|all| all.chunk_by(Instruction::is_chained_to))
    }

    /// The output nodes that it writes, in order.
    pub fn outputs(&self) -> impl Iterator<Item = NodeId> {
        let written = self.instructions().flat_map(Instruction::outputs);
        written.copied().sorted_unstable()
    }

    /// Whether a reduction of it has a result for each tensor. A sweep by columns then cuts its
    /// tasks from the start of each tensor, and not from that of each band.
    pub fn reduces_tensors(&self, graph: &Graph) -> bool {
        self.instructions().any(|instruction| {
            instruction.is_aggregate() && graph[instruction.node].op.is_within_tensors()
        })
    }

    /// Whether it works on a stack, which makes it a pass.
    pub fn scans_stack(&self) -> bool {
        self.scans() > 0
    }

    /// How often it goes through the tiles of a block.
    pub fn scans(&self) -> usize {
        self.stages.iter().filter(|stage| !stage.on_tiles.is_empty()).count()
    }
}
