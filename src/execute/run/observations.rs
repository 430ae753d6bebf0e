//! What a run comes across that its report is to tell.

use std::{collections::BTreeMap, sync::Mutex};

use aggplan_aggregators::Tile;
use aggplan_planner::NodeId;
use serde::{Deserialize, Serialize};

use crate::{
    DType,
    runtime::lock,
    table::{Dropped, Findings},
};

/// A loop could give a new one in each iteration.
const MOST_WARNINGS: usize = 100;

#[derive(Default)]
pub(crate) struct Observations {
    /// Those of the program, which are saved with its loops.
    pub warnings: Mutex<Vec<String>>,
    /// The rows that the table's last reading dropped, and what else it found.
    pub dropped: Mutex<Dropped>,
    pub findings: Mutex<Findings>,
    pub of_values: Mutex<ValueFindings>,
}

/// What any task may see, on an executor too.
#[derive(Default, Clone, Serialize, Deserialize)]
pub(crate) struct ValueFindings {
    /// For each output that is not finite, by its position, the first column where.
    pub odd_outputs: BTreeMap<usize, ColumnAt>,
    /// The first node for which an integer was rounded to an f64.
    pub rounds_integers: Option<NodeId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ColumnAt {
    pub band: usize,
    pub column: u64,
}

impl Observations {
    pub fn warn(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < MOST_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub(in crate::execute) fn note_odd(&self, output: usize, at: ColumnAt) {
        let mut seen = lock(&self.of_values);
        let first = seen.odd_outputs.entry(output).or_insert(at);
        *first = at.min(*first);
    }

    fn note_rounding(&self, id: NodeId) {
        let mut seen = lock(&self.of_values);
        let first = seen.rounds_integers.get_or_insert(id);
        *first = id.min(*first);
    }

    /// For operands that a node takes as f64.
    pub(in crate::execute) fn note_widening(&self, id: NodeId, operands: &[Tile<'_>]) {
        if operands.iter().any(has_integer_without_f64) {
            self.note_rounding(id);
        }
    }

    /// For the exact results of a node that is an f64.
    pub(in crate::execute) fn note_widened_results(&self, id: NodeId, integers: &[i128]) {
        if integers.iter().any(|&integer| has_no_f64(integer)) {
            self.note_rounding(id);
        }
    }

    /// Takes in what a task on an executor has seen.
    pub(in crate::execute) fn merge(&self, other: ValueFindings) {
        for (output, at) in other.odd_outputs {
            self.note_odd(output, at);
        }
        if let Some(id) = other.rounds_integers {
            self.note_rounding(id);
        }
    }
}

fn has_no_f64(integer: i128) -> bool {
    integer.unsigned_abs() > 1 << 53
}

#[inline]
fn has_integer_without_f64(tile: &Tile<'_>) -> bool {
    if !matches!(tile.dtype(), DType::I64 | DType::U64) {
        return false;
    }
    let tile = tile.reshaped(1, tile.rows() * tile.columns()).unwrap_or(*tile);
    (0..tile.rows()).any(|row| match tile.dtype() {
        DType::I64 => tile.row::<i64>(row).iter().any(|&it| has_no_f64(it.into())),
        _ => tile.row::<u64>(row).iter().any(|&it| has_no_f64(it.into())),
    })
}
