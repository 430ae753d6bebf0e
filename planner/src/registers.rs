//! Gives the results of a schedule's instructions their registers, by a linear scan.

use std::collections::BTreeMap;

use crate::{Action, Instruction, NodeId, Operand, Place, Schedule};

impl Schedule {
    /// Renumbers registers, which were named after their nodes, so that few are in use at once.
    /// Each of the `lasting` tiles gets one of its own.
    pub(crate) fn allocate_registers(&mut self, lasting: &[NodeId]) {
        let mut vectors = Registers::new(Bank::Vectors);
        for (index, stage) in self.stages.iter().enumerate() {
            let at = |step| Time { stage: index, step };
            vectors.note_all_uses(&stage.on_vectors, |step| at(Step::OnVectors(step)));
            // A scan repeats, so its vectors stay until its end.
            for instruction in &stage.on_tiles {
                vectors.note_uses(instruction, |_| at(Step::EndOfScan));
            }
        }
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let at = |step| Time { stage: index, step };
            for (step, instruction) in stage.on_vectors.iter_mut().enumerate() {
                vectors.rename_operands(instruction);
                vectors.assign_result(instruction, at(Step::OnVectors(step)));
            }
            let mut tiles = Registers::new(Bank::Tiles);
            tiles.note_all_uses(&stage.on_tiles, |step| at(Step::OnTiles(step)));
            tiles.last_use.retain(|id, _| !lasting.contains(id));
            for (step, instruction) in stage.on_tiles.iter_mut().enumerate() {
                vectors.rename_operands(instruction);
                tiles.rename_operands(instruction);
                if instruction.action == Action::Compute {
                    tiles.assign_result(instruction, at(Step::OnTiles(step)));
                } else {
                    // An aggregate holds its vector from the start of the scan.
                    vectors.assign_result(instruction, at(Step::OnTiles(0)));
                }
            }
            self.tile_registers = self.tile_registers.max(tiles.busy_until.len());
        }
        self.vector_registers = vectors.busy_until.len();
        self.number_lasting(lasting);
    }

    fn number_lasting(&mut self, lasting: &[NodeId]) {
        self.lasting_registers = lasting.len();
        let first = self.tile_registers;
        let register = |id: NodeId| Some(first + lasting.iter().position(|&other| other == id)?);
        for instruction in self.stages.iter_mut().flat_map(|stage| &mut stage.on_tiles) {
            if instruction.action == Action::Compute {
                instruction.result = register(instruction.node).or(instruction.result);
            }
            for operand in &mut instruction.operands {
                operand.place = register(operand.node).map_or(operand.place, Place::Tile);
            }
        }
    }
}

/// A point in the work on one block. An earlier one is less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Time {
    stage: usize,
    step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    OnVectors(usize),
    OnTiles(usize),
    EndOfScan,
}

#[derive(Clone, Copy)]
enum Bank {
    Vectors,
    Tiles,
}

impl Bank {
    /// The register of an operand, if it is in this bank.
    fn register(self, place: &mut Place) -> Option<&mut usize> {
        match (self, place) {
            (Self::Vectors, Place::Vector(register)) | (Self::Tiles, Place::Tile(register)) => {
                Some(register)
            }
            _ => None,
        }
    }
}

/// The registers of one bank.
struct Registers {
    bank: Bank,
    last_use: BTreeMap<NodeId, Time>,
    assigned: BTreeMap<NodeId, usize>,
    /// For each register, the last use of the value that it holds.
    busy_until: Vec<Time>,
}

impl Registers {
    fn new(bank: Bank) -> Self {
        Self { bank, last_use: BTreeMap::new(), assigned: BTreeMap::new(), busy_until: Vec::new() }
    }

    /// A chain writes its results while it still reads its inputs, so those stay until its end.
    fn note_all_uses(&mut self, all: &[Instruction], at: impl Fn(usize) -> Time) {
        let mut first = 0;
        for chain in all.chunk_by(Instruction::is_chained_to) {
            let last = first + chain.len() - 1;
            for (step, instruction) in (first..).zip(chain) {
                let is_own = |id| chain.iter().any(|it| it.node == id);
                self.note_uses(instruction, |id| at(if is_own(id) { step } else { last }));
            }
            first = last + 1;
        }
    }

    fn note_uses(&mut self, instruction: &Instruction, time_of: impl Fn(NodeId) -> Time) {
        for &Operand { node, mut place } in &instruction.operands {
            if self.bank.register(&mut place).is_some() {
                self.last_use.insert(node, time_of(node));
            }
        }
    }

    fn rename_operands(&self, instruction: &mut Instruction) {
        for Operand { node, place } in &mut instruction.operands {
            if let (Some(register), Some(&assigned)) =
                (self.bank.register(place), self.assigned.get(node))
            {
                *register = assigned;
            }
        }
    }

    /// Gives the result the first register that is free, if a later instruction reads it.
    fn assign_result(&mut self, instruction: &mut Instruction, time: Time) {
        if !matches!(instruction.action, Action::Compute | Action::Aggregate { .. }) {
            return;
        }
        let Some(&last_use) = self.last_use.get(&instruction.node) else { return };
        let register = match self.busy_until.iter().position(|&until| until < time) {
            Some(free) => {
                self.busy_until[free] = last_use;
                free
            }
            None => {
                self.busy_until.push(last_use);
                self.busy_until.len() - 1
            }
        };
        self.assigned.insert(instruction.node, register);
        instruction.result = Some(register);
    }
}
