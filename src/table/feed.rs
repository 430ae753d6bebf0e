//! The table of one input, with the columns that a job takes from it and the pace at which it is read.

use std::sync::Arc;

use aggplan_planner::{Format, Sequence, geometry::TASKS_IN_FLIGHT};

use super::{Projection, Reading, Schema, Shape, Table, Use, reading::Log};
use crate::{Job, Runtime};

/// Smaller pieces cost time, and larger ones leave the caches.
const PIECE_BYTES: [u64; 2] = [4 << 10, 128 << 10];
/// A piece with its batch takes up to this many times its encoded bytes: "1," becomes an f64, and
/// its row has a line number.
const GROWTH: u64 = 12;

#[derive(Clone)]
pub(crate) struct Feed {
    pub table: Arc<dyn Table>,
    /// The input that its stack is.
    pub input: usize,
    pub projection: Projection,
}

/// What a program does with a table's columns.
#[derive(Clone, Default)]
pub(crate) struct Usage {
    /// For each of the projection's numbers.
    pub uses: Vec<Use>,
    pub needs_whole_rows: bool,
    /// Whether it has an exact aggregate.
    pub is_exact: bool,
}

impl Feed {
    pub fn schema(&self) -> &Schema {
        self.table.schema()
    }

    pub fn names(&self, columns: &[usize]) -> Arc<[String]> {
        columns.iter().map(|&column| self.schema().columns[column].name.clone()).collect()
    }

    /// Its first file, and how many follow.
    pub fn name(&self) -> String {
        let Schema { name, parts, .. } = self.schema();
        if *parts > 1 { format!("{name} and {} more", parts - 1) } else { name.clone() }
    }

    fn row_bytes(&self) -> u64 {
        self.schema().bytes / self.schema().rows.max(1)
    }

    fn piece_bytes(&self, budget: u64) -> u64 {
        let usual = (budget / 256)
            .clamp(PIECE_BYTES[0], PIECE_BYTES[1])
            .min(self.schema().bytes.max(PIECE_BYTES[0]));
        match self.schema().shape {
            Shape::Sparse { has_known_size: true, .. } => usual,
            _ => usual.max(self.row_bytes()).max(4 * self.projection.stack.len() as u64),
        }
    }

    fn state_room(budget: u64) -> u64 {
        budget / 3
    }

    /// What the planner must know of a reading within this budget.
    pub fn sequence(&self, budget: u64) -> Sequence {
        let (schema, piece) = (self.schema(), self.piece_bytes(budget));
        let state = self.table.state_bytes(&self.projection, Self::state_room(budget));
        let (batch_rows, most_threads, working_bytes) = match schema.shape {
            // A contribution, and the copy of it that is swept.
            Shape::Tensors(_) => (1, 1, [2 * self.row_bytes() + PIECE_BYTES[0], 0]),
            Shape::Sparse { .. } if schema.format == Format::Records => {
                (1, 1, [state + 4 * piece, 0])
            }
            _ => (
                piece / self.row_bytes().max(1),
                schema.bytes.div_ceil(piece),
                [state + 8 * piece, TASKS_IN_FLIGHT as u64 * GROWTH * piece],
            ),
        };
        Sequence {
            format: schema.format,
            bytes: schema.bytes,
            operations: schema.bytes as f64 * schema.operations,
            is_once: schema.is_once,
            batch_rows: batch_rows.max(1),
            most_threads: most_threads.max(1) as usize,
            working_bytes,
        }
    }

    pub fn reading(&self, runtime: &Runtime, job: &Job<'_>, usage: &Usage) -> Reading {
        let (budget, piece) = (runtime.0.budget.total, self.piece_bytes(runtime.0.budget.total));
        Reading {
            projection: self.projection.clone(),
            uses: usage.uses.clone(),
            needs_whole_rows: usage.needs_whole_rows,
            leaves_out_weightless: false,
            is_exact: usage.is_exact,
            missing: job.missing,
            non_finite: job.non_finite,
            level: runtime.0.registry.level(),
            piece_bytes: piece as usize,
            most_row_bytes: (4 * piece).max(budget / 16).clamp(1 << 20, 256 << 20) as usize,
            state: (Self::state_room(budget), runtime.0.temp_dir.clone()),
            bytes_read: 0.into(),
            log: Log::new(self.schema()),
        }
    }
}
