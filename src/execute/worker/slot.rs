//! One instruction of a worker, with what it carries from one call to the next.

use aggplan_aggregators::{Buffer, Tile, internal::Share};
use aggplan_planner::{Action, Instruction, Kind, Place};

use super::{
    chain::Chain,
    registers::{Bank, Registers},
};
use crate::{
    Result,
    execute::{
        delivery::{Delivery, write_tile},
        kernels::Scratch,
        ranges::Area,
        reductions::{self, Feeding, Position, Reduction},
        round::Round,
        stop::Stop,
    },
};

pub(super) struct Slot<'r> {
    pub instruction: &'r Instruction,
    /// If it is an aggregate.
    pub reduction: Option<Box<dyn Reduction>>,
    /// The chain that it starts.
    pub chain: Option<Chain<'r>>,
    /// Its share in asking for the next rows of the stack.
    pub lookahead: Option<Share>,
    /// Whether the scan that is under way runs it.
    pub is_active: bool,
}

impl<'r> Slot<'r> {
    /// One for each instruction, in the schedule's order.
    pub fn all(round: &'r Round<'r>) -> Result<Vec<Self>> {
        let mut slots = Vec::new();
        for chain in round.node.schedule.chains() {
            for instruction in chain {
                let reduction =
                    instruction.is_aggregate().then(|| reductions::create(round, instruction));
                let starts_chain = instruction.link.is_some_and(|link| link.is_first);
                slots.push(Self {
                    instruction,
                    reduction: reduction.transpose()?,
                    chain: starts_chain.then(|| Chain::new(round, chain)),
                    lookahead: None,
                    is_active: false,
                });
            }
        }
        if round.by_rows() {
            // The first aggregate of the stack asks for its own rows as it goes. The later ones share out the next rows.
            let later: Vec<_> =
                slots.iter_mut().filter(|slot| slot.aggregates_stack(round)).skip(1).collect();
            let turns = later.len();
            for (turn, slot) in later.into_iter().enumerate() {
                slot.lookahead = Some(Share::of(turn, turns));
            }
        }
        Ok(slots)
    }

    fn aggregates_stack(&self, round: &Round<'_>) -> bool {
        self.instruction.is_aggregate() && {
            let values = self.instruction.operands[0];
            matches!(values.place, Place::Read(_)) && round[values.node].kind == Kind::Stack
        }
    }

    pub fn feeding(&self) -> Option<Feeding> {
        self.reduction.as_ref().map(|reduction| reduction.describe())
    }

    /// The chain that it starts, if that serves for so many columns of a band.
    pub fn chain_for(&self, round: &Round<'_>, band: usize, columns: usize) -> Option<&Chain<'r>> {
        self.chain.as_ref().filter(|chain| chain.suits(round, band, columns))
    }

    /// Whether it makes values for later instructions, and has no other effect.
    pub fn only_computes(&self) -> bool {
        self.instruction.action == Action::Compute
    }

    /// Whether it is an aggregate that each block begins and finishes.
    pub fn is_along(&self) -> bool {
        matches!(self.instruction.action, Action::Aggregate { is_along: true, .. })
    }

    /// Runs it on one tile or vector.
    pub fn call(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
        result: Option<&mut Buffer>,
    ) -> Result<()> {
        if let Some(reduction) = &mut self.reduction {
            return reduction.feed(round, position, operands, scratch);
        }
        let id = self.instruction.node;
        let Position { origin, shape, .. } = *position;
        match self.instruction.action {
            Action::Write => write_tile(round.run, id, origin, &operands[0], scratch),
            Action::Keep => round.fillings[&id].write(origin.within(round[id].kind), &operands[0]),
            _ => round.run.compute(
                id,
                origin,
                shape,
                operands,
                scratch,
                result.expect("what is computed is used"),
            ),
        }
    }

    /// Exchanges the buffer that its reduction makes results in for their register, if there are both.
    pub fn exchange_results(&mut self, vectors: &mut Bank) {
        let own = self.reduction.as_mut().and_then(|reduction| reduction.result_buffer());
        if let (Some(own), Some(register)) = (own, self.instruction.result) {
            vectors.exchange(register, own);
        }
    }

    /// Finishes an aggregate along the sweep, once its scan has seen the whole block.
    pub fn finish_along(
        &mut self,
        round: &Round<'_>,
        block: &Area,
        registers: &mut Registers<'_>,
        scratch: &mut Scratch,
    ) -> Result<(), Stop> {
        let instruction = self.instruction;
        let is_along = self.is_along();
        let (Some(reduction), true) = (&mut self.reduction, is_along) else { return Ok(()) };
        let shape = round.shape_of(instruction.node, block);
        if reduction.describe() == Feeding::WholeBlock {
            let position = Position { origin: block.origin(), shape, range: 0, column_in_area: 0 };
            reduction.feed(round, &position, &registers.operands(instruction, block)?, scratch)?;
        }
        let has_filled_register = reduction.result_buffer().is_some();
        let unfilled = if has_filled_register { None } else { instruction.result };
        let mut result = registers.vectors.lend(unfilled);
        let register =
            result.as_mut().map(|lent| lent.buffer.reuse(shape.values() * size_of::<f64>()));
        reduction.finish(&mut Delivery { round, instruction, scratch, register })?;
        registers.vectors.put_back(result);
        Ok(())
    }
}
