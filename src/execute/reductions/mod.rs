//! Gives each aggregate of a schedule the one [`Reduction`] contract.
//!
//! The arithmetic is the registry's: an accumulator for an aggregate across rows, and a reducer for one
//! within rows. A new one of either needs nothing here.

mod across_rows;
mod at_once;
mod contract;
mod gather;
mod gather_columns;
mod in_place;
mod partitioned;
mod strip;
mod within_rows;

use aggplan_planner::{Action, Instruction, Op};
pub(super) use contract::{Feeding, Position, Reduction, SparseOperands};

use super::{ranges::len, round::Round};
use crate::Result;

/// That of an instruction which is an aggregate. It holds nothing until it is fed.
pub(super) fn create(round: &Round<'_>, instruction: &Instruction) -> Result<Box<dyn Reduction>> {
    let is_in_place = matches!(instruction.action, Action::Aggregate { is_in_place: true, .. });
    let has_all_rows = len(&round.whole.rows) as u64 <= round.node.configuration.block_rows;
    Ok(match &round[instruction.node].op {
        Op::WithinRows(reduction) => {
            Box::new(within_rows::WithinRows::new(round, instruction, reduction)?)
        }
        Op::Gather => Box::new(gather::Gather::new(round, instruction)),
        Op::GatherColumns => gather_columns::create(round, instruction.node),
        _ if round.is_partitioned() && instruction.can_be_partitioned(round.env.graph) => {
            Box::new(partitioned::Partitioned::new(round, instruction))
        }
        _ if is_in_place => Box::new(in_place::InPlace::new(round, instruction)),
        _ if has_all_rows && instruction.folds_at_once() => {
            Box::new(at_once::AtOnce::new(round, instruction))
        }
        _ => Box::new(across_rows::AcrossRows::new(round, instruction)),
    })
}
