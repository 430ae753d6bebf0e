//! An aggregate across rows that is given all its rows in one tile, and so needs no state.

use aggplan_aggregators::Tile;
use aggplan_planner::{Instruction, NodeId};

use super::contract::{Feeding, Position, Reduction, check_size};
use crate::{
    Result,
    execute::{
        delivery::Delivery,
        kernels::Scratch,
        ranges::{Section, TileOrigin},
        round::Round,
        stop::Stop,
    },
};

pub(super) struct InPlace {
    id: NodeId,
    /// For each column: one, or one for each number of a list.
    results: usize,
    origin: TileOrigin,
}

impl InPlace {
    pub fn new(round: &Round<'_>, instruction: &Instruction) -> Self {
        let id = instruction.node;
        let results = round.env.graph.results(id).unwrap_or(1) as usize;
        Self { id, results, origin: TileOrigin::default() }
    }
}

impl Reduction for InPlace {
    fn describe(&self) -> Feeding {
        Feeding::WholeBlock
    }

    fn begin(&mut self, _: &Round<'_>, section: &Section) {
        self.origin = section.area(0).origin();
    }

    /// Leaves the result in the scratch space, from where it is delivered next.
    fn feed(
        &mut self,
        round: &Round<'_>,
        _: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let env = round.env;
        let columns = operands[0].columns();
        let intrinsic =
            env.structure.types.intrinsic(env.graph, self.id, self.origin.band, columns);
        let results = std::slice::from_mut(&mut scratch.result);
        let finished = env.registry().create(intrinsic)?.unrounded_of(operands, results);
        finished.map_err(|cause| env.failure(self.id, cause))?;
        check_size(round, self.id, &scratch.result, columns * self.results)?;
        scratch.result.transpose(0, columns);
        Ok(())
    }

    fn finish(&mut self, delivery: &mut Delivery<'_>) -> Result<(), Stop> {
        delivery.deliver(self.origin, self.results)
    }
}
