//! An aggregate across rows that are so few that one tile has them all. Each tile gives its own results,
//! so no state is stored, read again or cleared.

use aggplan_aggregators::{Aggregator, Buffer, Tile};
use aggplan_planner::{Action, Instruction, NodeId, Op, geometry::has_all_rows_in_one_tile};

use super::contract::{Position, Reduction};
use crate::{
    Result,
    execute::{
        delivery::Delivery,
        kernels::Scratch,
        ranges::{Section, TileOrigin, len},
        round::Round,
        stop::Stop,
    },
};

pub(super) struct AtOnce {
    id: NodeId,
    is_scaled: bool,
    /// That of the block's band, from its first tile on.
    aggregator: Option<Aggregator>,
    origin: TileOrigin,
    width: usize,
    results: Buffer,
    is_suspect: bool,
}

impl AtOnce {
    /// There is one if the sweep and the aggregator allow it in every band.
    pub fn new(round: &Round<'_>, instruction: &Instruction) -> Option<Self> {
        let id = instruction.node;
        let node = &round[id];
        let Action::Aggregate { is_along: true, is_scaled, .. } = instruction.action else {
            return None;
        };
        let types = &round.env.structure.types;
        let block_rows = round.node.configuration.block_rows;
        let can_do_it = |band| types.description(id, band).is_some_and(|it| it.folds_at_once);
        let is_possible = matches!(node.op, Op::AcrossRows { is_grouped: false, .. })
            && node.kind.has_columns()
            && has_all_rows_in_one_tile(len(&round.whole.rows) as u64, block_rows)
            && !types.masked.contains(&id)
            && round.whole.columns.iter().all(|range| can_do_it(range.band));
        is_possible.then(|| Self {
            id,
            is_scaled,
            aggregator: None,
            origin: TileOrigin::default(),
            width: 0,
            results: Buffer::default(),
            is_suspect: false,
        })
    }
}

impl Reduction for AtOnce {
    fn begin(&mut self, _: &Round<'_>, section: &Section) {
        let area = section.area(0);
        if area.range.band != self.origin.band {
            self.aggregator = None;
        }
        self.origin = area.origin();
        self.width = area.range.width();
        self.is_suspect = false;
    }

    fn result_buffer(&mut self) -> Option<&mut Buffer> {
        Some(&mut self.results)
    }

    fn feed(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let env = round.env;
        let aggregator = match &mut self.aggregator {
            Some(aggregator) => aggregator,
            none => {
                let types = &env.structure.types;
                let intrinsic = types.intrinsic(env.graph, self.id, self.origin.band, 1);
                none.insert(env.registry().create(intrinsic)?)
            }
        };
        let mut inputs = operands;
        let mut factors = None;
        if self.is_scaled {
            round.run.observations.note_widening(self.id, &operands[1..]);
            let widened = scratch.operands[0].reuse_as(operands[0].rows());
            operands[1].widen(env.level(), widened);
            factors = Some(&*widened);
            inputs = &operands[..1];
        }
        let first = (position.origin.column - self.origin.column) as usize;
        let results = &mut self.results.reuse_as(self.width)[first..first + operands[0].columns()];
        let folded = aggregator.fold_at_once(inputs, factors, results);
        self.is_suspect |= folded.map_err(|cause| env.failure(self.id, cause))?;
        Ok(())
    }

    fn finish(&mut self, delivery: &mut Delivery<'_>) -> Result<(), Stop> {
        delivery.deliver_row(self.origin, bytemuck::cast_slice(&self.results), self.is_suspect)
    }
}
