//! An aggregate across rows that gets them all together, so that no state is stored, read again or cleared.

use aggplan_aggregators::{Aggregator, Buffer, ROWS_AT_ONCE, Tile};
use aggplan_planner::{Action, Instruction, NodeId, geometry};

use super::contract::{Feeding, Position, Reduction};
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

const _: () = assert!(geometry::MOST_ROWS_AT_ONCE == ROWS_AT_ONCE as u64);

pub(super) struct AtOnce {
    id: NodeId,
    feeding: Feeding,
    is_scaled: bool,
    /// That of the block's band, from its first tile on.
    aggregator: Option<Aggregator>,
    origin: TileOrigin,
    width: usize,
    results: Buffer,
    is_suspect: bool,
}

impl AtOnce {
    pub fn new(round: &Round<'_>, instruction: &Instruction) -> Self {
        let has_few_rows = geometry::fit_in_one_tile(len(&round.whole.rows) as u64);
        Self {
            feeding: if has_few_rows {
                Feeding::Tiles { partners: None }
            } else {
                Feeding::WholeBlock
            },
            id: instruction.node,
            is_scaled: matches!(instruction.action, Action::Aggregate { is_scaled: true, .. }),
            aggregator: None,
            origin: TileOrigin::default(),
            width: 0,
            results: Buffer::default(),
            is_suspect: false,
        }
    }
}

impl Reduction for AtOnce {
    fn describe(&self) -> Feeding {
        self.feeding
    }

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
