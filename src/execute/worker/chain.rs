//! A chain of the schedule, bound to the places that its kernel works in.

use aggplan_aggregators::{Buffer, Tile};
use aggplan_planner::{
    CHAIN_INPUTS, Instruction, Op, Operand,
    geometry::{LEAST_STRIP_VALUES, STRIP_VALUES},
};
use itertools::Itertools;

use super::registers::Lent;
use crate::execute::{
    kernels::chain::{self, MOST_PLACES, Part, Step},
    ranges::{TileOrigin, TileShape},
    round::Round,
};

pub(super) struct Chain<'r> {
    instructions: &'r [Instruction],
    /// What it takes from outside.
    pub inputs: Vec<Operand>,
    /// The places of those that have a number for each tensor.
    for_each_tensor: Vec<usize>,
    /// The inputs and its local values, which have a strip each. The places of its results follow.
    strips: usize,
    /// The registers of those results.
    pub results: Vec<usize>,
    steps: Vec<Step<'r>>,
}

impl<'r> Chain<'r> {
    pub fn new(round: &'r Round<'r>, instructions: &'r [Instruction]) -> Self {
        let maker = |operand: &Operand| instructions.iter().find(|it| it.node == operand.node);
        let operands = instructions.iter().flat_map(|instruction| &instruction.operands);
        let inputs = operands.filter(|it| maker(it).is_none()).copied().unique().collect_vec();
        let registers = |are_local: bool| {
            let own = instructions.iter().filter(|it| it.is_local() == are_local);
            own.map(|it| it.result.expect("what is computed is used")).unique().collect_vec()
        };
        let locals = registers(true);
        let results = registers(false);
        let strips = inputs.len() + locals.len();
        let place_of_result = |instruction: &Instruction| {
            let (first, registers) =
                if instruction.is_local() { (inputs.len(), &locals) } else { (strips, &results) };
            Some(first + registers.iter().position(|&it| Some(it) == instruction.result)?)
        };
        let place = |operand: &Operand| match maker(operand) {
            Some(instruction) => place_of_result(instruction),
            None => inputs.iter().position(|input| input == operand),
        };
        let step = |instruction: &Instruction| Step {
            op: &round[instruction.node].op,
            operands: instruction.operands.iter().filter_map(place).collect(),
            result: place_of_result(instruction).expect("it has a register"),
            is_whole: !instruction.is_local(),
        };
        let steps: Vec<_> = instructions.iter().map(step).collect();
        let expansions = steps.iter().filter(|step| *step.op == Op::Expand);
        let for_each_tensor = expansions.map(|step| step.operands[0]).unique().collect();
        Self { instructions, inputs, for_each_tensor, strips, results, steps }
    }

    pub fn len(&self) -> usize {
        self.instructions.len()
    }

    /// Whether it serves for so many columns of a band. If not, each instruction takes all of a tile in turn:
    /// integers need exact arithmetic, and short rows would spend their time on starting each step.
    pub fn suits(&self, round: &Round<'_>, band: usize, columns: usize) -> bool {
        let results = self.instructions.iter().map(|instruction| instruction.node);
        let mut values = results.chain(self.inputs.iter().map(|input| input.node));
        columns >= LEAST_STRIP_VALUES && values.all(|id| round.env.dtype(id, band).is_float())
    }

    /// Computes one tile or vector.
    pub fn run(
        &self,
        round: &Round<'_>,
        origin: TileOrigin,
        shape: TileShape,
        inputs: &[Tile<'_>],
        strips: &mut Buffer,
        results: &mut [Lent],
    ) {
        let env = round.env;
        let strip_values = shape.values().min(STRIP_VALUES);
        let strips = strips.reuse_as(self.strips * strip_values).chunks_mut(strip_values);
        let results = results.iter_mut().map(|it| it.buffer.reuse_as(shape.values()));
        let mut rooms: [&mut [f64]; MOST_PLACES] = Default::default();
        for (room, values) in rooms.iter_mut().zip(strips.chain(results)) {
            *room = values;
        }
        let TileShape { rows, columns: width } = shape;
        let whole = Part { inputs, rows, width, columns: 0..width, tensor: 0, place: 0 };
        if !self
            .steps
            .iter()
            .any(|step| matches!(step.op, Op::Expand | Op::PerTensor(_) | Op::UpTo))
        {
            return chain::run(env.level(), &self.steps, &whole, &mut rooms);
        }
        for piece in env.layout().pieces(origin.band, origin.column..origin.column + width as u64) {
            let mut own = [Tile::of_row::<f64>(&[]); CHAIN_INPUTS];
            own[..inputs.len()].copy_from_slice(inputs);
            let at = piece.segment - env.first_tensor();
            for &place in &self.for_each_tensor {
                own[place] = inputs[place].part(0..inputs[place].rows(), at..at + 1);
            }
            let part = Part {
                inputs: &own[..inputs.len()],
                columns: piece.column..piece.column + piece.len,
                tensor: piece.segment,
                place: piece.start,
                ..whole
            };
            chain::run(env.level(), &self.steps, &part, &mut rooms);
        }
    }
}
