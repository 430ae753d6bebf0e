//! The kernel calls of one plan node, with their operands given registers.
//!
//! A block goes through the stages in order. Each first works on the block's vectors, and then
//! scans its tiles. An aggregate that a scan finishes along the sweep is a vector for the next.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::NodeId;

/// What a plan node does with each block.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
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
}

/// Work on a block's vectors, and then one scan of its tiles.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stage {
    /// Run once.
    pub on_vectors: Vec<Instruction>,
    /// Run for each tile.
    pub on_tiles: Vec<Instruction>,
}

/// One kernel call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Instruction {
    /// The graph node that it is for.
    pub node: NodeId,
    /// What it does.
    pub action: Action,
    /// Each operand and its place. An aggregator's parameters are not among them.
    pub operands: Vec<(NodeId, Place)>,
    /// The register for its result, if a later instruction reads it.
    pub result: Option<usize>,
}

/// What an instruction does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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

impl Schedule {
    /// Every instruction, in order.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.stages.iter().flat_map(|stage| stage.on_vectors.iter().chain(&stage.on_tiles))
    }

    /// The output nodes that it writes, in order.
    pub fn outputs(&self) -> impl Iterator<Item = NodeId> {
        let written = self.instructions().flat_map(|step| match &step.action {
            Action::Aggregate { outputs, .. } => outputs,
            Action::Write => std::slice::from_ref(&step.node),
            _ => &[],
        });
        written.copied().sorted()
    }

    /// Whether it works on a stack, which makes it a pass.
    pub fn scans_stack(&self) -> bool {
        self.scans() > 0
    }

    /// How often it goes through the tiles of a block.
    pub fn scans(&self) -> usize {
        self.stages.iter().filter(|stage| !stage.on_tiles.is_empty()).count()
    }

    /// Renumbers registers, which were named after their nodes, so that few are in use at once.
    pub(crate) fn allocate_registers(&mut self) {
        let mut vectors = Registers::default();
        for (index, stage) in self.stages.iter().enumerate() {
            for (step, instruction) in stage.on_vectors.iter().enumerate() {
                vectors.note_uses(instruction, 2 * index * STAGE_LENGTH + step, vector);
            }
            // A scan repeats, so its vectors stay until its end.
            let end = (2 * index + 2) * STAGE_LENGTH - 1;
            stage.on_tiles.iter().for_each(|i| vectors.note_uses(i, end, vector));
        }
        for (index, stage) in self.stages.iter_mut().enumerate() {
            for (step, instruction) in stage.on_vectors.iter_mut().enumerate() {
                vectors.assign(instruction, 2 * index * STAGE_LENGTH + step, vector, true);
            }
            let mut tiles = Registers::default();
            for (step, instruction) in stage.on_tiles.iter().enumerate() {
                tiles.note_uses(instruction, step, tile);
            }
            for (step, instruction) in stage.on_tiles.iter_mut().enumerate() {
                let makes_tile = instruction.action == Action::Compute;
                vectors.assign(instruction, (2 * index + 1) * STAGE_LENGTH, vector, !makes_tile);
                tiles.assign(instruction, step, tile, makes_tile);
            }
            self.tile_registers = self.tile_registers.max(tiles.busy_until.len());
        }
        self.vector_registers = vectors.busy_until.len();
    }
}

/// More than the instructions of any stage.
const STAGE_LENGTH: usize = 4 * crate::language::Program::MAX_OPERATIONS;

type Bank = fn(&mut Place) -> Option<&mut usize>;

fn vector(place: &mut Place) -> Option<&mut usize> {
    if let Place::Vector(register) = place { Some(register) } else { None }
}

fn tile(place: &mut Place) -> Option<&mut usize> {
    if let Place::Tile(register) = place { Some(register) } else { None }
}

#[derive(Default)]
struct Registers {
    last_use: BTreeMap<NodeId, usize>,
    assigned: BTreeMap<NodeId, usize>,
    busy_until: Vec<usize>,
}

impl Registers {
    fn note_uses(&mut self, instruction: &Instruction, time: usize, bank: Bank) {
        for &(node, mut place) in &instruction.operands {
            if bank(&mut place).is_some() {
                self.last_use.insert(node, time);
            }
        }
    }

    fn assign(&mut self, instruction: &mut Instruction, time: usize, bank: Bank, has_result: bool) {
        for (node, place) in &mut instruction.operands {
            if let Some(register) = bank(place) {
                *register = self.assigned[node];
            }
        }
        let makes_value = matches!(instruction.action, Action::Compute | Action::Aggregate { .. });
        if let Some(&last) =
            self.last_use.get(&instruction.node).filter(|_| has_result && makes_value)
        {
            let register =
                self.busy_until.iter().position(|&until| until < time).unwrap_or_else(|| {
                    self.busy_until.push(0);
                    self.busy_until.len() - 1
                });
            self.busy_until[register] = last;
            self.assigned.insert(instruction.node, register);
            instruction.result = Some(register);
        }
    }
}
