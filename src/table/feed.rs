//! The table of one input, with the columns that a job takes from it and the pace at which it is read.

use std::sync::Arc;

use aggplan_planner::{Format, Sequence, geometry::TASKS_IN_FLIGHT};

use super::{
    Key, KeyWidth, Projection, Reading, Schema, Shape, Table, Use, ValueRules, reading::Log,
};
use crate::{Error, Result, Runtime, coordinator::Session};

/// Smaller pieces cost time, and larger ones leave the caches.
const LEAST_PIECE_BYTES: u64 = 4 << 10;
const MOST_PIECE_BYTES: u64 = 128 << 10;
/// A piece with its batch takes up to this many times its encoded bytes: "1," becomes an f64, and
/// its row has a line number.
const GROWTH: u64 = 12;
/// To decode one field of a key and to look it up, beside what its bytes take.
const KEY_OPERATIONS: f64 = 15.0;

#[derive(Clone)]
pub(crate) struct Feed {
    pub table: Arc<dyn Table>,
    /// The input that its stack is, by its place in the program and by its name.
    pub input: usize,
    pub input_name: String,
    pub projection: Projection,
}

/// What a program does with a table's columns.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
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

    /// One for each field of the keys.
    pub fn key_widths(&self) -> Arc<[Option<KeyWidth>]> {
        self.projection.keys.iter().map(|&column| self.table.key_width(column)).collect()
    }

    /// Its first file, and how many follow.
    pub fn name(&self) -> String {
        let Schema { name, parts, .. } = self.schema();
        if *parts > 1 { format!("{name} and {} more", parts - 1) } else { name.clone() }
    }

    /// About the bytes that a reading takes in.
    pub fn bytes(&self) -> u64 {
        self.table.bytes_of(&self.projection).unwrap_or(self.schema().bytes)
    }

    /// It with its keys alone, if those can be read without the other columns.
    pub fn keys_alone(&self) -> Option<Self> {
        let projection = Projection { keys: self.projection.keys.clone(), ..Projection::default() };
        self.table.bytes_of(&projection).map(|_| Self { projection, ..self.clone() })
    }

    /// Reads one column of the table by itself, and shows each row's value as a key, in order.
    pub fn visit_column(
        &self,
        runtime: &Runtime,
        column: usize,
        mut visit: impl FnMut(Key<'_>) + Send,
    ) -> Result<()> {
        let projection = Projection { keys: vec![column], ..Projection::default() };
        self.table.check(&projection)?;
        let feed = Self { projection, ..self.clone() };
        let reading = feed.reading(runtime, ValueRules::KEEPING_ALL_ROWS, &Usage::default());
        let session = Session::new(runtime, Vec::new());
        session.job(|| {
            reading.run(&session, &*feed.table, 1, |batch| {
                (0..batch.rows).for_each(|row| visit(batch.keys.form.get(row)));
                Ok::<_, Error>(())
            })
        })?;
        Ok(())
    }

    fn row_bytes(&self) -> u64 {
        self.schema().bytes / self.schema().rows.max(1)
    }

    fn piece_bytes(&self, budget: u64) -> u64 {
        let usual = (budget / 256)
            .clamp(LEAST_PIECE_BYTES, MOST_PIECE_BYTES)
            .min(self.schema().bytes.max(LEAST_PIECE_BYTES));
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
        let schema = self.schema();
        let piece = self.piece_bytes(budget);
        let state = self.table.state_bytes(&self.projection, Self::state_room(budget));
        let bytes = self.bytes();
        let keys = schema.rows as f64 * self.projection.keys.len() as f64;
        let on_one_thread = |working_bytes| Sequence {
            format: schema.format,
            bytes,
            operations: bytes as f64 * schema.operations + keys * KEY_OPERATIONS,
            is_once: schema.is_once,
            is_counted: false,
            splits: None,
            batch_rows: 1,
            most_threads: 1,
            working_bytes: [working_bytes, 0],
        };
        match schema.shape {
            Shape::Tensors(_) => on_one_thread(self.row_bytes() + LEAST_PIECE_BYTES),
            Shape::Sparse { .. } if schema.format == Format::Records => {
                on_one_thread(state + 4 * piece)
            }
            _ => Sequence {
                batch_rows: (piece / self.row_bytes().max(1)).max(1),
                most_threads: schema.bytes.div_ceil(piece).max(1) as usize,
                working_bytes: [state + 8 * piece, TASKS_IN_FLIGHT as u64 * GROWTH * piece],
                ..on_one_thread(0)
            },
        }
    }

    pub fn reading(&self, runtime: &Runtime, rules: ValueRules, usage: &Usage) -> Reading {
        let budget = runtime.0.budget.total;
        let piece = self.piece_bytes(budget);
        Reading {
            input: self.input_name.clone(),
            projection: self.projection.clone(),
            uses: usage.uses.clone(),
            needs_whole_rows: usage.needs_whole_rows,
            leaves_out_weightless: false,
            is_exact: usage.is_exact,
            rules,
            dictionary: None,
            splits: None,
            is_stopped: false.into(),
            level: runtime.0.registry.level(),
            piece_bytes: piece as usize,
            most_row_bytes: (4 * piece).max(budget / 16).clamp(1 << 20, 256 << 20) as usize,
            state_room: Self::state_room(budget),
            temp_dir: runtime.0.temp_dir.clone(),
            bytes_read: 0.into(),
            log: Log::new(self.schema()),
        }
    }
}
