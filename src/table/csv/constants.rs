//! The columns that a file of CSV does not hold. Each is a partition, or else missing, in all its rows.

use aggplan_aggregators::MISSING;

use super::parser::Role;
use crate::{
    Result,
    table::{Batch, KeyColumn, KeyType, Origin, Reading, RowKeys, Schema, cell::Cell},
};

pub(super) struct Constants {
    numbers: Vec<(Role, f64)>,
    /// For each field of the keys, its bytes before the cells of a row replace them.
    pub key: Vec<Vec<u8>>,
    key_types: Vec<Option<KeyType>>,
}

impl Constants {
    /// `is_held` tells whether any file holds a column, whose keys are then text in all files.
    pub fn new<'r>(
        origin: &Origin,
        absent: impl Iterator<Item = &'r Role>,
        is_held: impl Fn(usize) -> bool,
        schema: &Schema,
        reading: &Reading,
    ) -> Result<Self> {
        let fields = reading.projection.keys.len();
        let mut numbers = Vec::new();
        // An empty cell is all that a CSV has for a null, so a file that lacks the column is in that group.
        let mut key = vec![Vec::new(); fields];
        let mut key_types = vec![Some(KeyType::Text); fields];
        for role in absent {
            let partition = origin.partition(&schema.columns[role.column].name);
            if role.is_number() {
                let number = partition.map(|it| it.number(origin, role.column, reading));
                numbers.push((role.clone(), number.unwrap_or(Ok(MISSING))?));
            }
            for &field in &role.keys {
                let cell = partition.map_or(Cell::Null, |it| it.cell());
                let mut column = KeyColumn::with_capacity(1);
                match cell {
                    _ if !is_held(role.column) => column.push(cell),
                    Cell::Null => continue,
                    _ => column.push_as_text(cell),
                }
                let only = RowKeys::of_columns(vec![column]);
                only.form.get(0).write(&mut key[field]);
                key_types[field] = only.types[0];
            }
        }
        Ok(Self { numbers, key, key_types })
    }

    /// Completes a batch that has the file's own columns.
    pub fn fill(&self, batch: &mut Batch, width: usize) {
        for (role, value) in &self.numbers {
            if let Some(column) = role.stack {
                for row in batch.values.chunks_exact_mut(width) {
                    row[column] = *value;
                }
            }
            for &input in &role.numbers {
                batch.numbers[input].resize(batch.rows, *value);
            }
        }
        batch.keys.types.clone_from(&self.key_types);
    }
}
